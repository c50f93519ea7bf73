#include "codec/source/retry.h"

enum { FIRST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 1000 };

/* The kernel repeats a failed readahead page by page. Just after a timeout, allow those reads only
 * a moment each, or one read(2) would wait for several timeouts. */
enum { AFTERMATH_MS = 3000, AFTERMATH_TIMEOUT_MS = 1000 };

struct attempt attempt_within(uint64_t timeout_ms, void *context)
{
    return (struct attempt){context, max_u64(timeout_ms / 3, 1000), .timeout_ms = timeout_ms};
}

void retry_hold(struct retry *retry, uint64_t duration_ms)
{
    uint64_t until = size_add(clock_ms(), duration_ms);
    uint64_t known = retry->held_until;
    while (known < until && !atomic_compare_exchange_weak(&retry->held_until, &known, until))
        continue;
}

static int await_release(struct retry *retry, uint64_t deadline, struct error *err)
{
    for (uint64_t now, until; (now = clock_ms()) < (until = retry->held_until);) {
        if (until > deadline)
            return fail(err, ETIMEDOUT,
                        "the server asks us to wait for %" PRIu64 " s, which is past the timeout",
                        divide_up(until - now, 1000));
        TRY(wait_ms(until - now, err));
    }
    return 0;
}

/* Keeps the last attempt's error, which says more than that time ran out. */
static int attempt_until(struct retry *retry, uint64_t timeout,
                         int (*run)(struct attempt *, struct error *), void *context,
                         struct error *err)
{
    uint64_t deadline = 0;
    for (uint64_t pause = FIRST_PAUSE_MS;; pause = min_u64(2 * pause, LONGEST_PAUSE_MS)) {
        struct attempt attempt = attempt_within(timeout, context);
        TRY(await_release(retry, deadline ? deadline : clock_ms() + retry->timeout_ms, err));
        if (run(&attempt, err) == 0)
            return 0;
        if (!attempt.peer_is_busy && err->code != ECONNRESET && err->code != ETIMEDOUT)
            return -1;
        retry->failing = true;
        if (!deadline || attempt.made_headway) {
            deadline = clock_ms() + timeout - (err->code == ETIMEDOUT ? attempt.silence_ms : 0);
            pause = FIRST_PAUSE_MS;
        }
        TRY(wait_ms(pause, err));
        if (attempt.timeout_spent || (clock_ms() >= deadline && !attempt.made_headway)) {
            err->code = ETIMEDOUT;
            return fail_within(err, "gave up after the timeout");
        }
        retry->retries++;
    }
}

int retry_run(struct retry *retry, int (*run)(struct attempt *, struct error *), void *context,
              struct error *err)
{
    uint64_t expired_at = retry->expired_at;
    bool aftermath = expired_at && clock_ms() < expired_at + AFTERMATH_MS;
    uint64_t timeout = min_u64(retry->timeout_ms, aftermath ? AFTERMATH_TIMEOUT_MS : UINT64_MAX);
    if (attempt_until(retry, timeout, run, context, err) != 0) {
        if (err->code == ETIMEDOUT && !aftermath)
            retry->expired_at = clock_ms();
        return -1;
    }
    retry->failing = false;
    retry->expired_at = 0;
    return 0;
}

int retry_describe(struct retry *retry, json_t *status, struct error *err)
{
    return json_put(status, "connection",
                    json_pack("{ss so}", "state", retry->failing ? "down" : "up", "retries",
                              json_from_u64(retry->retries)),
                    err);
}
