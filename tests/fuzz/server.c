/* The input is all that a client sends. The store starts empty, so it can PUT and then ask. */
#include "net/server/session.h"
#include "tests/fuzz/fuzz.h"

static void empty_store(const struct store *store)
{
    AUTO_LISTING struct listing files = {0};
    struct error err;
    char path[PATH_MAX];
    listing_read(store->path, &files, &err);
    for (size_t i = 0; i < files.count; i++)
        if (path_format(path, &err, "%s/%s", store->path, files.entries[i]->d_name) == 0)
            unlink(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(free) struct store *store = NULL;
    AUTO(library_close) struct library *library = NULL;
    AUTO(free) struct fabric *fabric = fake_fabric_new();
    struct scripted_peer client;
    struct connection *c;
    struct error err;
    atomic_bool greeted;
    if (store_open(fuzz_folder(), MIB, &store, &err) ||
        library_open(NULL, store, &(struct location_options){0}, &library, &err) ||
        connection_new(scripted_peer_begin(&client, span_at(data, size)), NULL, NULL, 1000, &c,
                       &err))
        abort();
    struct service service = {.library = library, .fabric = fabric, .transcode_limit = 64 * KIB};
    listings_init(&service.listings, library, 2);
    session_run(&service, c, &greeted);
    connection_free(c);
    scripted_peer_end(&client);
    empty_store(store);
    return 0;
}
