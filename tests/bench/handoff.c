/* Times items on their way from a producer to a consumer that is waiting for them:
 *
 *     bench-handoff mount  ITEM SIZE FIFO MOUNT     the consumer waits in .hurray/arrivals
 *     bench-handoff folder ITEM SIZE STAGE FOLDER   it waits in inotify for a rename
 *
 * ITEM is a stream of one tensor with SIZE bytes. Prints the seconds of each, from before the first
 * byte is written until the last has been read. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/wait.h>

#include "codec/base/io.h"
#include "codec/base/wait.h"

enum { ITEMS = 100, KEPT_FILES = 7, PAUSE_US = 10000 };

struct way {
    bool is_mount;
    const char *source, *place;
    struct span stream, data;
};

static void insist(bool fact, const char *what)
{
    if (fact)
        return;
    perror(what);
    exit(EXIT_FAILURE);
}

static void item_path(char path[PATH_MAX], const char *folder, int number)
{
    snprintf(path, PATH_MAX, "%s/%06d.bin", folder, number);
}

static void consume(const struct way *way, int done)
{
    AUTO(free) uint8_t *got = calloc(1, way->data.size);
    char path[PATH_MAX];
    struct error err;
    uint64_t now = 0;
    snprintf(path, sizeof path, "%s/.hurray/arrivals", way->place);
    int events = way->is_mount ? open(path, O_RDONLY) : inotify_init();
    insist(got && events >= 0, path);
    insist(way->is_mount || inotify_add_watch(events, way->place, IN_MOVED_TO) >= 0, way->place);
    for (int number = 0; write(done, &now, sizeof now) > 0 && number < ITEMS; number++) {
        insist(read(events, path, sizeof path) > 0, "waiting");
        item_path(path, way->place, number);
        AUTO(close) int fd = open(path, O_RDONLY);
        insist(read_at(fd, got, way->data.size, 0, &err) == 0, path);
        now = clock_us();
        insist(memcmp(got, way->data.data, way->data.size) == 0, "comparing");
        memset(got, 0, way->data.size);
    }
}

static void produce_file(const struct way *way, int number)
{
    char staged[PATH_MAX];
    char path[PATH_MAX];
    struct error err;
    item_path(staged, way->source, number);
    item_path(path, way->place, number);
    int fd = open(staged, O_WRONLY | O_CREAT | O_EXCL, 0600);
    insist(write_all(fd, way->data, &err) == 0 && close(fd) == 0 && rename(staged, path) == 0,
           path);
}

static void remove_file(const struct way *way, int number)
{
    char path[PATH_MAX];
    item_path(path, way->place, number);
    if (!way->is_mount && number >= 0)
        unlink(path);
}

static void produce(const struct way *way, int done)
{
    AUTO(close) int fifo = way->is_mount ? open(way->source, O_WRONLY) : -1;
    struct error err;
    uint64_t end;
    insist(read(done, &end, sizeof end) > 0, "the consumer");
    for (int number = 0; number < ITEMS; number++) {
        usleep(PAUSE_US);
        uint64_t start = clock_us();
        if (way->is_mount)
            insist(write_all(fifo, way->stream, &err) == 0, way->source);
        else
            produce_file(way, number);
        insist(read(done, &end, sizeof end) > 0, "the consumer");
        printf("%f\n", (double)(end - start) / 1e6);
        remove_file(way, number - KEPT_FILES);
    }
    for (int number = ITEMS - KEPT_FILES; number < ITEMS; number++)
        remove_file(way, number);
}

int main(int argc, char **argv)
{
    AUTO_BYTES struct bytes item = {0};
    struct error err;
    uint64_t size = 0;
    int done[2];
    int status;
    insist(argc == 6 && read_file(argv[2], GIB, &item, &err) == 0 &&
               parse_number(span_of(argv[3]), 10, &size) && size <= item.size && pipe(done) == 0,
           "usage");
    struct way way = {strcmp(argv[1], "mount") == 0, argv[4], argv[5], bytes_span(&item),
                      span_at(item.data + item.size - size, size)};
    pid_t consumer = fork();
    close(done[consumer ? 1 : 0]);
    if (!consumer) {
        consume(&way, done[1]);
        return EXIT_SUCCESS;
    }
    produce(&way, done[0]);
    return wait(&status) == consumer && !status ? EXIT_SUCCESS : EXIT_FAILURE;
}
