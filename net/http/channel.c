#include "net/http/channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    BUFFER_SIZE = 512 << 10, /* Few system calls, and still in the cache when it is copied. */
    SLICE_MS = 100,
};

static void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    curl_easy_cleanup(channel->transfer);
    curl_multi_cleanup(channel->driver);
    curl_slist_free_all(channel->headers);
    free(channel);
}

DEFINE_AUTO(channel_free)

/* Megabytes that wait in the kernel for a slow link would look like silence. */
static int on_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context, (void)purpose;
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){128 << 10}, sizeof(int));
    return CURL_SOCKOPT_OK;
}

int channel_take(struct channels *channels, struct channel **out, struct error *err)
{
    AUTO(channel_free) struct channel *channel = NULL;
    for (size_t i = 0; !channel && i < COUNT_OF(channels->idle); i++)
        channel = atomic_exchange(&channels->idle[i], NULL);
    if (!channel) {
        NEW(channel, 1, err);
        if (!(channel->transfer = curl_easy_init()) || !(channel->driver = curl_multi_init()))
            return fail_memory(err);
    }
    CURL *transfer = channel->transfer;
    curl_easy_setopt(transfer, CURLOPT_USERAGENT, "hurrayfs/" HURRAYFS_VERSION);
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    /* With one transfer on a connection, HTTP/2 only adds a copy and a window. */
    curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    /* Silence would allow any coding. Unlike a header of ours, this stays out of S3's signature,
     * so a proxy may rewrite it. */
    curl_easy_setopt(transfer, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(transfer, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(transfer, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    curl_easy_setopt(transfer, CURLOPT_SOCKOPTFUNCTION, on_socket);
    *out = TAKE(channel);
    return 0;
}

void channel_give_back(struct channels *channels, struct channel *channel)
{
    curl_easy_reset(channel->transfer);
    curl_slist_free_all(TAKE(channel->headers));
    for (size_t i = 0; channel && i < COUNT_OF(channels->idle); i++)
        channel = atomic_exchange(&channels->idle[i], channel);
    channel_free(channel);
}

void channels_free(struct channels *channels)
{
    for (size_t i = 0; i < COUNT_OF(channels->idle); i++)
        channel_free(channels->idle[i]);
}

int channel_add_header(struct channel *channel, struct error *err, const char *format, ...)
{
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0)
        return fail_memory(err);
    struct curl_slist *longer = curl_slist_append(channel->headers, line);
    free(line);
    if (!longer)
        return fail_memory(err);
    channel->headers = longer;
    return 0;
}

static int explain(CURLcode code, const char *detail, struct error *err)
{
    static const CURLcode link_failures[] = {
        CURLE_COULDNT_RESOLVE_PROXY,
        CURLE_COULDNT_RESOLVE_HOST,
        CURLE_COULDNT_CONNECT,
        CURLE_PARTIAL_FILE,
        CURLE_OPERATION_TIMEDOUT,
        CURLE_GOT_NOTHING,
        CURLE_SEND_ERROR,
        CURLE_RECV_ERROR,
        CURLE_SSL_CONNECT_ERROR,
    };
    int meaning = EIO;
    for (size_t i = 0; i < COUNT_OF(link_failures); i++)
        meaning = code == link_failures[i] ? ECONNRESET : meaning;
    return fail(err, meaning, "%s", *detail ? detail : curl_easy_strerror(code));
}

static curl_off_t bytes_moved(CURL *transfer)
{
    curl_off_t down = 0;
    curl_off_t up = 0;
    long headers = 0;
    curl_easy_getinfo(transfer, CURLINFO_SIZE_DOWNLOAD_T, &down);
    curl_easy_getinfo(transfer, CURLINFO_SIZE_UPLOAD_T, &up);
    curl_easy_getinfo(transfer, CURLINFO_HEADER_SIZE, &headers);
    return down + up + headers;
}

/* libcurl's own loop sleeps for a second at a time, and its own timeout goes by an average. */
static int drive(struct channel *channel, uint64_t silence_ms, const char *detail,
                 struct error *err)
{
    curl_off_t moved = 0;
    for (uint64_t moved_at = clock_ms();;) {
        int count;
        CURLMcode trouble = curl_multi_perform(channel->driver, &count);
        const CURLMsg *end = curl_multi_info_read(channel->driver, &count);
        if (end)
            return end->data.result ? explain(end->data.result, detail, err) : 0;
        TRY(interrupt_check(err));
        curl_off_t before = moved;
        if ((moved = bytes_moved(channel->transfer)) != before)
            moved_at = clock_ms();
        else if (clock_ms() - moved_at >= silence_ms)
            return fail(err, ETIMEDOUT, "the server has been silent for %" PRIu64 " s",
                        silence_ms / 1000);
        if (trouble || (trouble = curl_multi_poll(channel->driver, NULL, 0, SLICE_MS, NULL)))
            return fail(err, EIO, "libcurl: %s", curl_multi_strerror(trouble));
    }
}

int channel_run(struct channel *channel, uint64_t silence_ms, struct error *err)
{
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(channel->transfer, CURLOPT_HTTPHEADER, channel->headers);
    if (curl_multi_add_handle(channel->driver, channel->transfer) != CURLM_OK)
        return fail_memory(err);
    curl_easy_setopt(channel->transfer, CURLOPT_ERRORBUFFER, detail);
    int result = drive(channel, silence_ms, detail, err);
    curl_multi_remove_handle(channel->driver, channel->transfer);
    curl_easy_setopt(channel->transfer, CURLOPT_ERRORBUFFER, NULL);
    return result;
}
