/* The input is a byte that picks a request, and then all that a server sends in answer. */
#include "net/client/download.h"
#include "net/client/remote.h"
#include "tests/fuzz/fuzz.h"

static void download_item(struct peer *peer)
{
    AUTO(volume_close) struct volume *volume = NULL;
    struct download download = {.request = {.key = span_of("key"), .flags = PARALLEL_OK}};
    struct error err;
    uint32_t digest;
    if (open_scratch(fuzz_folder(), &download.fd, &err) != 0)
        abort();
    if (peer_download(peer, &download, &err) != 0)
        close(download.fd);
    else if (volume_open_fd(download.fd, span_of(""), &(struct open_options){0}, &volume, &err) ==
             0)
        exercise_volume(volume, &digest, &err);
    bytes_free(&download.descriptors);
}

static bool has_failed(void *context)
{
    const struct lease *lease = context;
    return lease->retry.failing || lease->peer->retry.failing;
}

/* A second listing builds on the first. */
static void mount_listing(struct peer *peer)
{
    AUTO(lease_close) struct lease *lease = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(volume_close) struct volume *later = NULL;
    struct open_options options = {.cache = {.dir = fuzz_folder(), .size = MIB}};
    struct error err;
    uint32_t digest;
    if (lease_new(peer, &lease, &err) != 0)
        abort();
    interrupt_set((struct interrupt){has_failed, lease});
    if (listing_fetch(lease, &options, NULL, false, &volume, &err) == 0)
        exercise_volume(volume, &digest, &err);
    if (volume && listing_fetch(lease, &options, volume, true, &later, &err) == 0)
        exercise_volume(later, &digest, &err);
    interrupt_set((struct interrupt){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scripted_peer server;
    struct error err;
    struct peer *peer = size ? allocate_zeroed(1, sizeof *peer) : NULL;
    if (!peer)
        return 0;
    /* The script is its only connection. Once that fails, nothing is tried again. */
    peer->endpoint = (struct endpoint){.unix_socket = true, .path = "/dev/null"};
    peer->owners = 1;
    peer->retry.timeout_ms = 1000;
    interrupt_set(interrupt_on_flag(&peer->retry.failing));
    if (connection_new(scripted_peer_begin(&server, span_at(data + 1, size - 1)), NULL, NULL, 1000,
                       &peer->idle[peer->idle_count++], &err) != 0)
        abort();
    peer->idle[0]->rdma.fabric = peer->fabric = fake_fabric_new();
    if (data[0] % 2)
        mount_listing(peer);
    else
        download_item(peer);
    interrupt_set((struct interrupt){0});
    peer_close(peer);
    scripted_peer_end(&server);
    return 0;
}
