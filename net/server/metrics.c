#include "net/server/metrics.h"

#include <microhttpd.h>

enum { MAX_SCRAPERS = 32, SILENCE_SECONDS = 10 };

static void put_heading(struct bytes *out, const char *name, const char *type, const char *help)
{
    bytes_printf(out, "# HELP hurray_%s %s\n# TYPE hurray_%s %s\n", name, help, name, type);
}

static void put_number(struct bytes *out, const char *name, uint64_t value, const char *help)
{
    put_heading(out, name, span_ends_with(span_of(name), "_total") ? "counter" : "gauge", help);
    bytes_printf(out, "hurray_%s %" PRIu64 "\n", name, value);
}

static void render(struct service *service, struct bytes *out)
{
    static const char *const kinds[REQUEST_KINDS] = {"item", "range", "listing",
                                                     "hold", "put",   "remove"};
    const struct counters *counters = &service->counters;
    struct library *library = service->library;
    put_number(out, "connections", counters->connections, "Connections that are open.");
    put_number(out, "connections_total", counters->connections_ever, "Connections accepted.");
    put_heading(out, "requests_total", "counter", "Requests, whatever their outcome.");
    for (size_t kind = 0; kind < REQUEST_KINDS; kind++)
        bytes_printf(out, "hurray_requests_total{kind=\"%s\"} %" PRIu64 "\n", kinds[kind],
                     counters->requests[kind]);
    put_number(out, "refusals_total", counters->refusals, "Requests and greetings refused.");
    put_number(out, "errors_total", counters->errors, "Requests that the server failed at.");
    put_number(out, "sent_bytes_total", counters->sent, "Bytes sent to clients.");
    put_number(out, "received_bytes_total", counters->received, "Bytes received from clients.");
    if (service->fabric)
        put_number(out, "rdma_bytes_total", service->fabric->bytes,
                   "Bytes sent and received over RDMA.");
    put_heading(out, "listing_seconds", "summary", "Time spent walking for listings.");
    bytes_printf(out, "hurray_listing_seconds_sum %.6f\nhurray_listing_seconds_count %" PRIu64 "\n",
                 (double)service->listings.walked_us / 1e6, service->listings.walks);
    put_number(out, "open_volumes", library->offers.count, "Versions of files and models open.");
    put_number(out, "held_volumes", library->offers.held, "Those that are kept for a client.");
    if (!library->store)
        return;
    put_number(out, "uploads_total", counters->uploads, "Items and folders stored.");
    put_number(out, "removals_total", counters->removals, "Items and folders removed.");
    put_number(out, "store_bytes", store_used(library->store), "Room taken in the store.");
    put_number(out, "store_limit_bytes", library->store->limit, "The store's limit.");
}

static enum MHD_Result answer(void *service, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    AUTO_BYTES struct bytes text = {0};
    unsigned status = strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0
                          ? MHD_HTTP_METHOD_NOT_ALLOWED
                      : strcmp(url, "/metrics") != 0 && strcmp(url, "/") != 0 ? MHD_HTTP_NOT_FOUND
                                                                              : MHD_HTTP_OK;
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    if (status == MHD_HTTP_OK)
        render(service, &text);
    struct MHD_Response *response =
        text.failed ? NULL
                    : MHD_create_response_from_buffer(text.size, text.data, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

int metrics_start(struct service *service, int listener, struct metrics **out, struct error *err)
{
    *out = (struct metrics *)MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, service,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_SCRAPERS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_SECONDS, MHD_OPTION_END);
    return *out ? 0 : fail(err, EIO, "cannot start the HTTP server");
}

void metrics_stop(struct metrics *metrics)
{
    MHD_stop_daemon((struct MHD_Daemon *)metrics);
}
