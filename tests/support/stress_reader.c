/* stress-reader MOUNT REFERENCE OPERATIONS NAME...
 *
 * 64 threads read, map, stat and list the named files of a mount, and compare every byte with the
 * copies in REFERENCE. Prints "running" once all have made a start. Exits with 0, or with 1 if a
 * call failed, which an unmount may cause, or with 2 if anything was wrong, which nothing may. */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "codec/base/wait.h"

enum { THREADS = 64, LONGEST = 96 << 10 };
enum outcome { FINE, CALL_FAILED, WRONG };

struct file {
    const char *name;
    struct bytes content;
};

static struct {
    int mount;
    struct file *files;
    size_t file_count;
    long entries;
    uint64_t operations;
    _Atomic uint64_t next;
    atomic_int failed, wrong;
} run;

static _Thread_local sigjmp_buf after_fault;

static void on_bus_error(int number)
{
    siglongjmp(after_fault,
               number); /* NOLINT(bugprone-signal-handler,cert-sig30-c): synchronous. */
}

static enum outcome judge(bool right, const char *what, const struct file *file, uint64_t offset)
{
    if (!right)
        fprintf(stderr, "wrong %s: %s at %" PRIu64 "\n", what, file->name, offset);
    return right ? FINE : WRONG;
}

/* A short read is no fault: the error that cut it short comes with the next. An early end is one.
 */
static enum outcome check_read(int fd, const struct file *file, size_t offset, size_t size)
{
    uint8_t got[LONGEST];
    for (size_t end = offset + size; offset < end;) {
        ssize_t count = pread(fd, got, end - offset, (off_t)offset);
        if (count < 0)
            return CALL_FAILED;
        if (judge(count && memcmp(got, file->content.data + offset, (size_t)count) == 0, "read",
                  file, offset))
            return WRONG;
        offset += (size_t)count;
    }
    return FINE;
}

static long count_entries(void)
{
    int fd = openat(run.mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    long count = 0;
    if (!folder) {
        close_at_exit(&fd);
        return -1;
    }
    while (errno = 0, readdir(folder))
        count++;
    count = errno ? -1 : count;
    closedir(folder);
    return count;
}

static enum outcome check_listing(const struct file *file)
{
    long count = count_entries();
    return count < 0 ? CALL_FAILED : judge(count == run.entries, "listing", file, (uint64_t)count);
}

static enum outcome compare_mapped(const uint8_t *mapping, const struct file *file, size_t offset,
                                   size_t size)
{
    if (sigsetjmp(after_fault, 1))
        return CALL_FAILED;
    return judge(memcmp(mapping + offset, file->content.data + offset, size) == 0, "mapping", file,
                 offset);
}

/* The folder is listed while the mapping is live, which must not disturb it. */
static enum outcome check_mapping(int fd, const struct file *file, size_t offset, size_t size)
{
    uint8_t *mapping =
        mmap(NULL, file->content.size, PROT_READ, offset % 2 ? MAP_SHARED : MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        return CALL_FAILED;
    enum outcome outcome = compare_mapped(mapping, file, offset, size / 2);
    outcome = outcome ? outcome : check_listing(file);
    outcome = outcome ? outcome : compare_mapped(mapping, file, offset, size);
    munmap(mapping, file->content.size);
    return outcome;
}

static enum outcome operate(uint64_t number)
{
    const struct file *file = &run.files[hash_number(1, number) % run.file_count];
    size_t offset = hash_number(2, number) % file->content.size;
    size_t size = min_u64(file->content.size - offset, 1 + hash_number(3, number) % LONGEST);
    struct stat status;
    AUTO(close) int fd = openat(run.mount, file->name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstatat(run.mount, file->name, &status, 0) != 0)
        return CALL_FAILED;
    if (judge((size_t)status.st_size == file->content.size, "size", file, 0))
        return WRONG;
    if (number % 16 == 0) /* So that requests keep reaching the daemon. */
        posix_fadvise(fd, (off_t)offset, 4L * LONGEST, POSIX_FADV_DONTNEED);
    return (number % 4 == 1 ? check_mapping : check_read)(fd, file, offset, size);
}

static void *work(void *unused)
{
    enum outcome outcome = FINE;
    for (uint64_t number; !outcome && (number = run.next++) < run.operations;) {
        outcome = operate(number);
        if (number == 8 * THREADS && puts("running") >= 0)
            fflush(stdout);
    }
    run.failed |= outcome == CALL_FAILED;
    run.wrong |= outcome == WRONG;
    return unused;
}

static int prepare(int argc, char **argv, struct error *err)
{
    REQUIRE(argc > 4 && parse_number(span_of(argv[3]), 10, &run.operations), err, "usage");
    run.mount = open(argv[1], O_PATH | O_CLOEXEC);
    run.entries = count_entries();
    REQUIRE(run.entries > 0, err, "cannot list %s", argv[1]);
    NEW(run.files, (size_t)argc, err);
    for (int i = 4; i < argc; i++) {
        struct file *file = &run.files[run.file_count++];
        char path[PATH_MAX];
        file->name = argv[i];
        TRY(path_format(path, err, "%s/%s", argv[2], file->name));
        TRY(read_file(path, GIB, &file->content, err));
    }
    return 0;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    struct error err;
    if (prepare(argc, argv, &err) != 0) {
        fprintf(stderr, "%s\n", err.text);
        return WRONG;
    }
    signal(SIGBUS, on_bus_error);
    for (size_t i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, work, NULL) != 0)
            return WRONG;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return run.wrong ? WRONG : run.failed;
}
