#include "net/http/whole.h"

#include "codec/readers/open.h"

struct download {
    struct route *route;
    const struct consumer *consumer;
    int (*begin)(void *context, struct error *);
    struct version version; /* Its size counts what has come. */
    uint64_t farthest;
};

static int accept_whole(void *context, const struct answer *answer, struct error *err)
{
    struct download *download = context;
    if (answer->status != 200)
        return fail(err, EPROTO, "the server answers HTTP %ld when asked for the whole object",
                    answer->status);
    download->version = answer_version(answer);
    download->version.size = 0;
    return download->begin(download->consumer->context, err);
}

static int take_whole(void *context, struct span piece, struct error *err)
{
    struct download *download = context;
    download->version.size += piece.size;
    return download->consumer->take(download->consumer->context, piece, err);
}

/* Only getting farther than ever is headway, or a link that always breaks would keep us for good.
 */
static int try_download(struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct download *download = attempt->context;
    struct request request = {.accept = accept_whole, .take = take_whole, .context = download};
    int result = route_get(download->route, request, attempt, &answer, err);
    attempt->made_headway = download->version.size > download->farthest;
    download->farthest = max_u64(download->farthest, download->version.size);
    return result;
}

int whole_produce(struct route *route, const struct consumer *consumer,
                  int (*begin)(void *context, struct error *), struct version *out,
                  struct error *err)
{
    struct download download = {.route = route, .consumer = consumer, .begin = begin};
    TRY(retry_run(&route->target.retry, try_download, &download, err));
    *out = download.version;
    return 0;
}

struct spool {
    int fd;
    uint64_t size, limit;
};

static int spool_begin(void *context, struct error *err)
{
    struct spool *spool = context;
    spool->size = 0;
    return ftruncate(spool->fd, 0) != 0 ? fail_errno(err, "cannot write") : 0;
}

static int spool_take(void *context, struct span piece, struct error *err)
{
    struct spool *spool = context;
    TRY(cache_check_limit(spool->size + piece.size, spool->limit, err));
    TRY(write_at(spool->fd, piece, spool->size, err));
    spool->size += piece.size;
    return 0;
}

int whole_spool(struct route *route, const struct cache_options *cache, struct source **out,
                struct version *version, struct error *err)
{
    AUTO(close) int fd = -1;
    struct spool spool = {0};
    int finished;
    TRY(cache_open_spool(cache, &fd, &spool.limit, err));
    spool.fd = fd;
    TRY(whole_produce(route, &(struct consumer){spool_take, NULL, &spool}, spool_begin, version,
                      err));
    /* Extents take no file that is open for writing. */
    TRY(open_local(path_of_fd(fd).text, &finished, err));
    return file_source_adopt(finished, FILE_PRIVATE, out, err);
}
