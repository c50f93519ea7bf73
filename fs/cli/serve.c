#include <syslog.h>

#include "fs/cli/commands.h"
#include "fs/system/service.h"
#include "net/server/server.h"
#include "net/server/store.h"

#define DEFAULT_ADDRESS "hurray://127.0.0.1:" DEFAULT_PORT

enum { SPARE_FILES = 256 };

DEFINE_AUTO(tls_free)

static int listen_as_asked(const struct arguments *arguments, struct endpoint *endpoint,
                           struct tls **tls, int *listener, struct error *err)
{
    struct credentials credentials = arguments->location.credentials;
    credentials.ca = arguments->client_ca;
    bool checks_clients = credentials.ca || credentials.psk_file;
    TRY(endpoint_parse(arguments->listen ? arguments->listen : DEFAULT_ADDRESS, endpoint, err));
    if (endpoint->tls)
        TRY(tls_new(&credentials, true, tls, err));
    else if (checks_clients || credentials.cert)
        return fail(err, EINVAL, "keys and certificates need --listen hurrays://...");
    return endpoint_listen(endpoint, checks_clients || arguments->insecure, listener, err);
}

static void announce(const struct endpoint *endpoint)
{
    bool bracketed = strchr(endpoint->host, ':');
    if (endpoint->unix_socket)
        service_log(LOG_INFO, "listening on hurray+unix://%s", endpoint->path);
    else
        service_log(LOG_INFO, "listening on hurray%s://%s%s%s:%s", endpoint->tls ? "s" : "",
                    bracketed ? "[" : "", endpoint->host, bracketed ? "]" : "", endpoint->port);
    service_notify_ready();
}

int command_serve(struct arguments *arguments, struct error *err)
{
    AUTO(free) struct store *store = NULL;
    AUTO(library_close) struct library *library = NULL;
    AUTO(tls_free) struct tls *tls = NULL;
    AUTO(close) int listener = -1;
    struct location_options source = arguments->location;
    struct endpoint endpoint;
    if (!arguments->count && !arguments->store)
        return fail(err, EINVAL, "serve needs a PATH, a --store, or both");
    /* A quarter of the descriptors is for the served files. */
    uint64_t sockets =
        max_u64(arguments->file_limit, 4 * (uint64_t)SPARE_FILES) / 4 * 3 - SPARE_FILES;

    if (arguments->store)
        TRY(store_open(arguments->store, arguments->store_limit, &store, err));
    source.credentials = (struct credentials){.ca = source.credentials.ca,
                                              .token_file = source.credentials.token_file};
    source.open.witness = (struct witness){.tell = service_log_omission};
    TRY(library_open(arguments->subject, store, &source, &library, err));
    arguments->subject = arguments->listen ? arguments->listen : DEFAULT_ADDRESS;
    TRY(listen_as_asked(arguments, &endpoint, &tls, &listener, err));
    announce(&endpoint);

    struct service service = {.library = library, .transcode_limit = arguments->transcode_limit};
    int result =
        server_run(&service, listener, tls, min_u64(arguments->max_connections, sockets), err);
    if (endpoint.unix_socket)
        unlink(endpoint.path);
    return result;
}
