/* One request and its answer. */
#pragma once

#include "net/http/answer.h"
#include "net/http/target.h"

enum { MAX_REDIRECTS = 10 };

/* What a request's callback returns, besides 0 and -1, if it wants no more of the answer. */
enum { ENOUGH = 1 };

/* A request's body: the start of a file. */
struct payload {
    int fd;
    uint64_t size;
    char digest[65]; /* Its SHA-256, in hexadecimal. */
};

struct request {
    const char *method;               /* NULL for GET. */
    const char *object, *query, *url; /* As in `struct aim`. */
    struct extent range;              /* Empty for the whole object. */
    const struct payload *payload;    /* Or NULL. */
    bool is_paged;                    /* The answer may link to a next page. */

    /* Optional: `accept` sees an answer that is a success, before `take` gets any of its body. If
     * either returns ENOUGH the request ends as a success; if it fails with EAGAIN, it is retried.
     */
    int (*accept)(void *context, const struct answer *, struct error *);
    int (*take)(void *context, struct span piece, struct error *);
    void *context;
};

/* Makes one attempt, for retry_run() on the target's `retry`. Fails unless the answer is a success,
 * but fills in `answer`, which starts zeroed, either way. Follows a bucket to its region, and no
 * other redirect. */
int request_send(struct target *target, const struct request *request, struct attempt *attempt,
                 struct answer *answer, struct error *err);
/* The same, but follows every redirect as it comes, and counts those in `redirects`. */
int request_follow(struct target *target, struct request request, struct attempt *attempt,
                   struct answer *answer, unsigned *redirects, struct error *err);

static inline int fail_redirects(struct error *err)
{
    return fail(err, ELOOP, "more than %d redirects", MAX_REDIRECTS);
}
