#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/socket.h>

#include "codec/base/io.h"

static char folder[PATH_MAX];

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void)
{
    const char *parent = getenv("TMPDIR");
    if (*folder)
        return folder;
    snprintf(folder, sizeof folder, "%s/hurray-fuzz-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder) || atexit(remove_folder) != 0)
        abort();
    return folder;
}

void fuzz_volume(struct span bytes)
{
    for (int permissive = 0; permissive <= 1; permissive++) {
        AUTO(volume_close) struct volume *volume = NULL;
        struct error err;
        uint32_t digest;
        if (volume_from_memory(bytes, (struct read_rules){.permissive = permissive}, &volume,
                               &err) == 0) {
            exercise_volume(volume, &digest, &err);
            return;
        }
    }
}

static void *read_all(void *argument)
{
    char ignored[4096];
    while (read(((struct scripted_peer *)argument)->fd, ignored, sizeof ignored) > 0)
        continue;
    return NULL;
}

int scripted_peer_begin(struct scripted_peer *peer, struct span input)
{
    struct error err;
    int ends[2];
    input.size = min_u64(input.size, 64 * KIB); /* So that it fits the socket. */
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 || write_all(ends[1], input, &err) != 0)
        abort();
    peer->fd = ends[1];
    if (shutdown(peer->fd, SHUT_WR) != 0 || thread_start(&peer->reader, read_all, peer, &err) != 0)
        abort();
    return ends[0];
}

void scripted_peer_end(struct scripted_peer *peer)
{
    pthread_join(peer->reader, NULL);
    close(peer->fd);
}
