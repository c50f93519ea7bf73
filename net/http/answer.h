/* What a server has said, and what that means. */
#pragma once

#include <curl/curl.h>

#include "net/http/document.h"
#include "net/http/fields.h"

struct answer {
    long status;         /* 0 if there was none. */
    struct extent range; /* What the body of a 206 holds. */
    uint64_t total;      /* The size of the whole object, or NOT_SET. */
    bool ends_unmarked;  /* The body has neither a length nor chunks, so a break looks like its end.
                          */

    /* A fingerprint of the strong ETag, or else of the weak one and the date; or empty. */
    struct short_text validator;
    bool validator_is_strong; /* No other bytes can have it. */
    time_t modified;          /* Or -1. */

    uint64_t retry_after_ms, quota_wait_ms;
    char *etag, *location, *region; /* NULL where there is none. */
    char *next;                     /* The URL of the next page, likewise. */
    struct document document;       /* The body, if nobody took it; or the Hub's error. */
};

/* One version of an object. */
struct version {
    struct short_text validator; /* Empty unless it is strong. */
    uint64_t size;
    time_t modified;
};

#define AUTO_ANSWER __attribute__((cleanup(answer_free)))

/* Leaves it zeroed. */
void answer_free(struct answer *answer);
/* Reads a transfer's status and headers. Fails if they announce a body that we cannot use. */
int answer_read(CURL *transfer, struct answer *out, struct error *err);
/* Fills in `next`, which answer_read() does not. */
int answer_read_next(CURL *transfer, struct answer *out, struct error *err);
/* For one that came by a redirect to `url`. Other objects may have the same validator, unless that
 * is a hash of the content, and the redirect may move to one. So this adds the URL's path to it. */
int answer_tie_to_path(struct answer *answer, const char *url, struct error *err);

static inline int fail_changed(struct error *err)
{
    return fail(err, ESTALE, "the object has changed on the server; mount it again");
}

/* The version of an object that a listing gives with this ETag. */
int version_of_etag(const char *etag, uint64_t size, struct version *out, struct error *err);
/* Without a date, its time is now. */
struct version answer_version(const struct answer *answer);
/* Fails with ESTALE if a success is of another version, and with EAGAIN if it names none. A version
 * without a validator is that of an address whose bytes never change, and goes by its size. */
int answer_check_version(const struct answer *answer, const struct version *version,
                         struct error *err);
bool answer_is_success(const struct answer *answer);
bool answer_is_redirect(const struct answer *answer);
/* The same request may well get a better one. */
bool answer_is_transient(const struct answer *answer);
/* S3 says that the keys have expired, or no longer exist. */
bool answer_blames_old_keys(const struct answer *answer);
/* Makes the error for one that is no success, and returns -1. */
int answer_fail(const struct answer *answer, struct error *err);
