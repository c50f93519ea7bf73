#include "net/http/range.h"

struct fetch {
    struct route *route;
    const struct version *version;
    struct landing *landing;
    uint64_t offset;
    size_t end; /* The position in the landing to which the present answer reaches. */
};

/* A cache in the way may answer one request with a 200, and not the next. */
static int accept_range(void *context, const struct answer *answer, struct error *err)
{
    struct fetch *fetch = context;
    const struct landing *landing = fetch->landing;
    uint64_t wanted = fetch->offset + landing->filled;
    TRY(answer_check_version(answer, fetch->version, err));
    if (answer->status != 206) {
        fetch->end = landing->size;
        return answer->status == 200 && wanted == 0
                   ? 0
                   : fail(err, EAGAIN, "the server has stopped honouring ranges");
    }
    if (answer->range.offset != wanted || answer->range.size > landing->size - landing->filled)
        return fail(err, EPROTO, "the server sends another range than was asked for");
    fetch->end = landing->filled + answer->range.size;
    return 0;
}

static int take_range(void *context, struct span piece, struct error *err)
{
    struct fetch *fetch = context;
    struct landing *landing = fetch->landing;
    struct cursor in = {piece, false};
    size_t position = landing->filled;
    (void)err;
    while (in.rest.size && position < fetch->end) {
        struct room room = landing_room(landing, position);
        size_t size = min_u64(min_u64(room.size, in.rest.size), fetch->end - position);
        memcpy(room.data, cursor_take(&in, size).data, size);
        position += size;
    }
    if (position > landing->filled)
        landing_advance(landing, position);
    return in.rest.size ? ENOUGH : 0;
}

/* A server may send less than the range, and is then asked for the rest. */
static int try_fetch(struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct fetch *fetch = attempt->context;
    struct request request = {.accept = accept_range, .take = take_range, .context = fetch};
    for (size_t filled; (filled = fetch->landing->filled) < fetch->landing->size;) {
        request.range = (struct extent){fetch->offset + filled, fetch->landing->size - filled};
        int result = route_get(fetch->route, request, attempt, &answer, err);
        attempt->made_headway |= fetch->landing->filled > filled;
        if (result != 0)
            return answer.status == 416 ? fail_changed(err) : -1;
        if (fetch->landing->filled == filled)
            return fail(err, ECONNRESET, "the server's answer is empty");
    }
    return 0;
}

int range_fetch(struct route *route, const struct version *version, struct landing *landing,
                uint64_t offset, struct error *err)
{
    struct fetch fetch = {route, version, landing, .offset = offset};
    return retry_run(&route->target->retry, try_fetch, &fetch, err);
}
