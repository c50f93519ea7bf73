#include "fs/fuse/readahead.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "codec/base/io.h"

#define DEVICES "/sys/class/bdi"
#define LEAST_FOR_EROFS MIB /* Two of a stream's extents, so that one is always in flight. */

static void set_readahead(const char *prefix, unsigned number, uint64_t size)
{
    char path[128];
    snprintf(path, sizeof path, DEVICES "/%s%u/read_ahead_kb", prefix, number);
    AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "%" PRIu64, size / KIB);
}

void readahead_set_mount(const char *mount_point, uint64_t size)
{
    struct statx status;
    if (statx(AT_FDCWD, mount_point, AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
        status.stx_dev_major == 0)
        set_readahead("0:", status.stx_dev_minor, size);
}

/* Gives the highest number, and how many are above `floor`. */
static unsigned scan_erofs(unsigned floor, unsigned *above)
{
    AUTO_LISTING struct listing devices = {0};
    struct error ignored;
    uint64_t highest = 0;
    *above = 0;
    listing_read(DEVICES, &devices, &ignored);
    for (size_t i = 0; i < devices.count; i++) {
        struct span name = span_of(devices.entries[i]->d_name);
        uint64_t number;
        if (span_skip(&name, "erofs-") && parse_number(name, 10, &number)) {
            highest = max_u64(highest, number);
            *above += number > floor;
        }
    }
    return (unsigned)highest;
}

unsigned readahead_last_erofs(void)
{
    unsigned count;
    return scan_erofs(0, &count);
}

/* A partition has its disk's. */
static uint64_t readahead_of(int fd)
{
    static const char *const places[] = {"queue", "../queue"};
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(places) && fstat(fd, &status) == 0; i++) {
        AUTO_BYTES struct bytes text = {0};
        struct error ignored;
        char path[PATH_MAX];
        uint64_t kibibytes;
        if (path_format(path, &ignored, "/sys/dev/block/%u:%u/%s/read_ahead_kb",
                        major(status.st_dev), minor(status.st_dev), places[i]) ||
            read_file(path, KIB, &text, &ignored))
            continue;
        struct span lines = bytes_span(&text);
        if (parse_number(span_split(&lines, '\n'), 10, &kibibytes))
            return kibibytes * KIB;
    }
    return 0;
}

void readahead_set_erofs(unsigned before, int source)
{
    unsigned added;
    unsigned highest = scan_erofs(before, &added);
    if (added == 1)
        set_readahead("erofs-", highest, max_u64(2 * readahead_of(source), LEAST_FOR_EROFS));
}
