#include "codec/source/retry.h"

enum { FIRST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 1000 };

/* The kernel repeats a failed readahead page by page. Just after a timeout, allow those reads only
 * a moment each, or one read(2) would wait for several timeouts. */
enum { AFTERMATH_MS = 3000, AFTERMATH_TIMEOUT_MS = 1000 };

static bool is_transient(const struct error *err)
{
    return err->code == ECONNRESET || err->code == ETIMEDOUT;
}

/* Keeps the last attempt's error, which says more than that time ran out. */
static int attempt_until(struct retry *retry, uint64_t timeout,
                         int (*attempt)(void *, struct error *), void *context, struct error *err)
{
    uint64_t deadline = 0;
    for (uint64_t pause = FIRST_PAUSE_MS;; pause = min_u64(2 * pause, LONGEST_PAUSE_MS)) {
        struct error waiting;
        if (attempt(context, err) == 0)
            return 0;
        if (!is_transient(err))
            return -1;
        retry->failing = true;
        deadline = deadline ? deadline : clock_ms() + timeout;
        if (wait_ms(pause, &waiting) != 0 || interrupt_check(&waiting) != 0) {
            if (!is_transient(&waiting))
                *err = waiting;
            return -1;
        }
        if (clock_ms() >= deadline)
            return -1;
        retry->retries++;
    }
}

int retry_run(struct retry *retry, int (*attempt)(void *context, struct error *), void *context,
              struct error *err)
{
    uint64_t expired_at = retry->expired_at;
    bool aftermath = expired_at && clock_ms() < expired_at + AFTERMATH_MS;
    uint64_t timeout = min_u64(retry->timeout_ms, aftermath ? AFTERMATH_TIMEOUT_MS : UINT64_MAX);
    uint64_t outer_timeout = interrupt_after(timeout);
    int result = attempt_until(retry, timeout, attempt, context, err);
    interrupt_after(outer_timeout);

    if (result == 0) {
        retry->failing = false;
        retry->expired_at = 0;
    } else if (is_transient(err)) {
        if (!aftermath)
            retry->expired_at = clock_ms();
        err->code = ETIMEDOUT;
        return fail_within(err, "gave up after the timeout");
    }
    return result;
}

uint64_t retry_silence_ms(const struct retry *retry)
{
    return max_u64(retry->timeout_ms / 3, 1000);
}

int retry_describe(struct retry *retry, json_t *status, struct error *err)
{
    return json_put(status, "connection",
                    json_pack("{ss so}", "state", retry->failing ? "down" : "up", "retries",
                              json_from_u64(retry->retries)),
                    err);
}
