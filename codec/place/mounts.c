#include "codec/place/mounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "codec/base/io.h"
#include "codec/base/wait.h"

#define KNOWN_MS 100

bool stat_without_waiting(int folder, const char *name, dev_t *device, ino_t *inode)
{
    struct statx status;
    if (statx(folder, name, AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0, &status) != 0)
        return false;
    *device = makedev(status.stx_dev_major, status.stx_dev_minor);
    *inode = status.stx_ino;
    return true;
}

static bool is_listed_as_ours(dev_t device)
{
    AUTO_BYTES struct bytes table = {0};
    struct short_text number;
    struct error ignored;
    snprintf(number.text, sizeof number.text, "%u:%u", major(device), minor(device));
    if (read_file("/proc/self/mountinfo", 256 * MIB, &table, &ignored) != 0)
        return false;
    for (struct span lines = bytes_span(&table); lines.size;) {
        struct span line = span_split(&lines, '\n');
        span_split(&line, ' ');
        span_split(&line, ' ');
        if (span_is(span_split(&line, ' '), number.text))
            return memmem(line.data, line.size, " - fuse.hurray ", strlen(" - fuse.hurray "));
    }
    return false;
}

/* Every file of a listing may be on the same other filesystem. */
bool is_hurray_mount(dev_t device)
{
    static _Thread_local dev_t other;
    static _Thread_local uint64_t known_until;
    if (major(device) || (device == other && clock_ms() < known_until))
        return false;
    if (is_listed_as_ours(device))
        return true;
    other = device;
    known_until = clock_ms() + KNOWN_MS;
    return false;
}
