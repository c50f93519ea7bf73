#include "fs/system/readahead.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "codec/base/io.h"

#define DEVICES "/sys/class/bdi"

static bool read_setting(const char *path, uint64_t *size)
{
    AUTO_BYTES struct bytes text = {0};
    struct error ignored;
    uint64_t kibibytes;
    if (read_file(path, KIB, &text, &ignored) != 0)
        return false;
    struct span lines = bytes_span(&text);
    if (!parse_number(span_split(&lines, '\n'), 10, &kibibytes))
        return false;
    *size = kibibytes * KIB;
    return true;
}

static uint64_t set_readahead(const char *prefix, unsigned number, uint64_t size)
{
    char path[128];
    snprintf(path, sizeof path, DEVICES "/%s%u/read_ahead_kb", prefix, number);
    AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "%" PRIu64, size / KIB);
    return read_setting(path, &size) ? size : DEFAULT_READAHEAD;
}

uint64_t readahead_set_mount(const char *mount_point, uint64_t size)
{
    struct statx status;
    if (statx(AT_FDCWD, mount_point, AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0 ||
        status.stx_dev_major != 0)
        return DEFAULT_READAHEAD;
    return set_readahead("0:", status.stx_dev_minor, size);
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

bool readahead_set_erofs(unsigned before, uint64_t *size)
{
    unsigned added;
    unsigned highest = scan_erofs(before, &added);
    *size = added == 1 ? set_readahead("erofs-", highest, *size) : DEFAULT_READAHEAD;
    return added <= 1;
}

/* A partition has its disk's. */
uint64_t readahead_of_disk(int fd)
{
    static const char *const places[] = {"queue", "../queue"};
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(places) && fstat(fd, &status) == 0; i++) {
        char path[128];
        uint64_t size;
        snprintf(path, sizeof path, "/sys/dev/block/%u:%u/%s/read_ahead_kb", major(status.st_dev),
                 minor(status.st_dev), places[i]);
        if (read_setting(path, &size))
            return size;
    }
    return 0;
}
