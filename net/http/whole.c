#include "net/http/whole.h"

struct download {
    struct route *route;
    const struct version *pinned;
    struct filling *filling;
    struct consumer copy;
    uint64_t size, farthest;
    bool ends_unmarked;
};

static int accept_whole(void *context, const struct answer *answer, struct error *err)
{
    struct download *download = context;
    if (answer->status != 200)
        return fail(err, EPROTO, "the server answers HTTP %ld when asked for the whole object",
                    answer->status);
    if (download->pinned)
        TRY(answer_check_version(answer, download->pinned, err));
    download->size = 0;
    download->ends_unmarked = answer->ends_unmarked;
    download->copy = filling_start(download->filling);
    return answer->total == NOT_SET ? 0 : filling_expect(download->filling, answer->total, err);
}

static int take_whole(void *context, struct span piece, struct error *err)
{
    struct download *download = context;
    download->size += piece.size;
    return download->copy.take(download->copy.context, piece, err);
}

/* Only getting farther than ever is headway, or a link that always breaks would keep us for good.
 */
static int try_download(struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct download *download = attempt->context;
    struct request request = {.accept = accept_whole, .take = take_whole, .context = download};
    int result = route_get(download->route, request, attempt, &answer, err);
    attempt->made_headway = download->size > download->farthest;
    download->farthest = max_u64(download->farthest, download->size);
    /* An answer without a length ends with its connection, also when that breaks. */
    if (result == 0 && download->pinned && download->size < download->pinned->size)
        return fail(err, ECONNRESET, "the server's answer ends before the object does");
    return result;
}

int whole_produce(struct route *route, const struct version *pinned, struct filling *filling,
                  atomic_bool *may_be_cut, struct error *err)
{
    struct download download = {.route = route, .pinned = pinned, .filling = filling};
    TRY(retry_run(&route->target->retry, try_download, &download, err));
    *may_be_cut = !pinned && download.ends_unmarked;
    return pinned && download.size != pinned->size ? fail_changed(err) : 0;
}
