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

struct fake_port {
    struct port port;
    uint8_t memory[WINDOW_SIZE];
};

static int fake_open(struct fabric *fabric, int socket, enum port_role role, struct port **out,
                     struct error *err)
{
    struct fake_port *fake;
    (void)socket;
    (void)role;
    NEW_RAW(fake, 1, err);
    fake->port = (struct port){fabric, fake->memory, {.address = span_of("here")}};
    *out = &fake->port;
    return 0;
}

static int fake_read(struct port *port, const struct window *window, size_t size, bool *done,
                     struct error *err)
{
    memset(port->memory, 0, size);
    *done = true;
    return window->key ? fail(err, ECOMM, "wrong key") : 0;
}

static void fake_attend(struct port *port)
{
    (void)port;
}

static void fake_close(struct port *port)
{
    free(port);
}

struct fabric *fake_fabric_new(void)
{
    static const struct fabric_ops ops = {fake_open, fake_read, fake_attend, fake_close};
    struct fabric *fabric = allocate_zeroed(1, sizeof *fabric);
    if (!fabric)
        abort();
    *fabric = (struct fabric){&ops, "fake", .most_ports = 2, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return fabric;
}
