#include <syslog.h>

#include "fs/cli/commands.h"
#include "fs/system/service.h"
#include "net/server/metrics.h"
#include "net/server/server.h"
#include "net/server/walk.h"

#define DEFAULT_ADDRESS "hurray://127.0.0.1:" DEFAULT_PORT

enum { SPARE_FILES = 256, FILES_OF_A_PORT = 16 };

DEFINE_AUTO(tls_free)

static bool checks_clients(const struct arguments *arguments)
{
    return arguments->client_ca || arguments->location.credentials.psk_file;
}

static int listen_as_asked(const struct arguments *arguments, struct endpoint *endpoint,
                           struct tls **tls, int *listener, struct error *err)
{
    struct credentials credentials = arguments->location.credentials;
    credentials.ca = arguments->client_ca;
    if (endpoint->tls)
        TRY(tls_new(&credentials, true, tls, err));
    else if (checks_clients(arguments) || credentials.cert)
        return fail(err, EINVAL, "keys and certificates need --listen hurrays://...");
    return endpoint_listen(endpoint, checks_clients(arguments) || arguments->insecure, listener,
                           err);
}

/* Its ports get up to a quarter of the descriptors. */
static int open_fabric(const struct arguments *arguments, const struct endpoint *endpoint,
                       struct fabric **out, struct error *err)
{
    struct rdma_options rdma = {arguments->location.rdma.provider, arguments->insecure};
    uint64_t ports =
        min_u64(arguments->rdma_limit / WINDOW_SIZE, arguments->file_limit / 4 / FILES_OF_A_PORT);
    return fabric_new(&rdma, endpoint->tls, (unsigned)ports, out, err);
}

/* Another quarter is for the served files. */
static size_t most_connections(const struct arguments *arguments, const struct fabric *fabric)
{
    uint64_t files = max_u64(arguments->file_limit, 4 * (uint64_t)SPARE_FILES) / 4 * 3;
    files -= SPARE_FILES + (fabric ? FILES_OF_A_PORT * (uint64_t)fabric->most_ports : 0);
    return min_u64(arguments->max_connections, files);
}

/* PORT and :PORT are on loopback, as the server itself is by default. */
static int serve_metrics(const char *address, struct service *service, struct endpoint *endpoint,
                         struct metrics **out, struct error *err)
{
    struct span rest = span_of(address);
    char url[PATH_MAX];
    uint64_t port;
    int listener;
    span_skip(&rest, "http://");
    bool is_port = span_skip(&rest, ":") || parse_number(rest, 10, &port);
    TRY(path_format(url, err, "hurray://%s%.*s", is_port ? "127.0.0.1:" : "", SPAN_FORMAT(rest)));
    if (endpoint_parse(url, endpoint, err) != 0 || !strstr(url + strlen("hurray:"), endpoint->port))
        return fail(err, EINVAL, "--metrics takes PORT, HOST:PORT or [IPV6]:PORT");
    TRY(endpoint_listen(endpoint, true, &listener, err));
    return metrics_start(service, listener, out, err);
}

static void log_address(const char *what, const char *scheme, const struct endpoint *endpoint,
                        const char *path)
{
    bool bracketed = strchr(endpoint->host, ':');
    if (endpoint->unix_socket)
        service_log(LOG_INFO, "%s on hurray+unix://%s", what, endpoint->path);
    else
        service_log(LOG_INFO, "%s on %s://%s%s%s:%s%s", what, scheme, bracketed ? "[" : "",
                    endpoint->host, bracketed ? "]" : "", endpoint->port, path);
}

struct lookout {
    struct library *library;
    atomic_bool *stopping;
};

/* It may take long to find out, so clients are served meanwhile. */
static uint64_t warn_if_empty(void *context)
{
    struct lookout *lookout = context;
    if (walk_finds_nothing(lookout->library, lookout->stopping))
        service_log(LOG_WARNING, "there is nothing to serve yet: no tensors and no model folder");
    return CHORE_DONE;
}

static int run_service(struct arguments *arguments, struct service *service, struct error *err)
{
    AUTO(free) struct fabric *fabric = NULL;
    AUTO(metrics_stop) struct metrics *metrics = NULL;
    AUTO(tls_free) struct tls *tls = NULL;
    AUTO(close) int listener = -1;
    struct lookout lookout = {.library = service->library};
    __attribute__((cleanup(chore_stop))) struct chore looking;
    struct endpoint endpoint;
    struct endpoint scraped;
    lookout.stopping = &looking.stopping;
    chore_init(&looking, warn_if_empty, &lookout);
    const char *address = arguments->listen ? arguments->listen : DEFAULT_ADDRESS;
    arguments->subject = address;
    TRY(endpoint_parse(address, &endpoint, err));
    TRY(open_fabric(arguments, &endpoint, &fabric, err));
    service->fabric = fabric;
    arguments->subject = arguments->metrics;
    if (arguments->metrics)
        TRY(serve_metrics(arguments->metrics, service, &scraped, &metrics, err));
    arguments->subject = address;
    TRY(listen_as_asked(arguments, &endpoint, &tls, &listener, err));
    log_address("listening", endpoint.tls ? "hurrays" : "hurray", &endpoint, "");
    if (metrics)
        log_address("metrics", "http", &scraped, "/metrics");
    if (fabric && !fabric->ops)
        service_log(LOG_WARNING, "serving without RDMA: %s", fabric->fallback.text);
    service_notify_ready();

    int result = arguments->count ? chore_start(&looking, err) : 0;
    if (result == 0)
        result = server_run(service, listener, tls, most_connections(arguments, fabric), err);
    if (endpoint.unix_socket)
        unlink(endpoint.path);
    return result;
}

int command_serve(struct arguments *arguments, struct error *err)
{
    AUTO(free) struct store *store = NULL;
    AUTO(library_close) struct library *library = NULL;
    struct location_options source = arguments->location;
    if (!arguments->count && !arguments->store)
        return fail(err, EINVAL, "serve needs a SOURCE, a --store, or both");
    if (arguments->store)
        TRY(store_open(arguments->store, arguments->store_limit, &store, err));
    source.credentials = (struct credentials){.ca = source.credentials.ca,
                                              .token_file = source.credentials.token_file};
    source.open.witness = (struct witness){.tell = service_log_omission};
    TRY(library_open(arguments->subject, store, &source, &library, err));

    struct service service = {.library = library,
                              .trusts_everyone = checks_clients(arguments) || arguments->insecure,
                              .transcode_limit = arguments->transcode_limit,
                              .log = service_log};
    listings_init(&service.listings, library,
                  min_u64(arguments->max_held, arguments->file_limit / 8));
    return run_service(arguments, &service, err);
}
