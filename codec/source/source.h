/* A source is bytes with random access: a file, a decompressor, a cache, a server. Sources stack,
 * and all are safe to use from many threads. A read gives every byte asked for, or an error. */
#pragma once

#include "codec/base/json.h"
#include "codec/base/wait.h"
#include "codec/source/landing.h"

/* The most that a volume may address, so that offsets in bits fit an int64_t. */
#define MAX_SOURCE_SIZE ((uint64_t)1 << 56)

struct source;

/* Bytes where they already lie, to be used without a copy: in memory or, if `data` is NULL, in a
 * file. They stay there until the loan ends. A cache goes by `size` at that time to tell how much
 * has been used, so whoever only looked at some of them lowers it first. */
struct loan {
    size_t size; /* 0 if the source has nothing to lend. */
    const uint8_t *data;
    int fd;
    uint64_t offset;
    struct source *lender;
    void *token;
};

struct extent {
    uint64_t offset, size;
};

struct slice {
    struct source *source;
    uint64_t offset, size;
};

/* A source's answer to "which local file holds these bytes?". */
struct backing {
    enum {
        BACKING_NONE,     /* The bytes are decoded, computed or fetched for each read. */
        BACKING_ORIGINAL, /* The user's own file, at the same offsets. */
        BACKING_COPY,     /* A file of ours, at the same offsets. */
        BACKING_CACHE,    /* Files of the disk cache, which only we can read. */
    } kind;
    int fd; /* Borrowed; -1 if it is not to be had. */
};

/* All but `close` are optional, though a source must read or fetch what it does not lend. */
struct source_ops {
    int (*read)(struct source *, void *out, size_t size, uint64_t offset, struct error *);
    /* A slow source's read: fills all of the landing, and advances it as bytes arrive. */
    int (*fetch)(struct source *, struct landing *, uint64_t offset, struct error *);
    /* Lends the start of the range, or nothing. */
    int (*lend)(struct source *, size_t size, uint64_t offset, struct loan *, struct error *);
    void (*reclaim)(struct source *, struct loan *);
    /* Fails if the bytes are no longer those that were opened. */
    int (*check)(struct source *, struct error *);
    /* For a source with a `check`: keeps writers out until `release`, or returns false. */
    bool (*hold)(struct source *);
    void (*release)(struct source *);
    struct backing (*backing)(struct source *);
    /* See the functions of these names. */
    int (*shun)(struct source *, const struct extent *ranges, size_t count, struct error *);
    bool (*forget)(struct source *, struct extent range);
    int (*audit)(struct source *, struct extent range, bool *covered, struct error *);
    /* For a source that checks what it reads from its file: gives one that does the same to
     * `other`, which is another way to that file. The result borrows both. */
    int (*check_alike)(struct source *, struct source *other, struct source **out, struct error *);
    /* Adds its keys to status.json. */
    int (*describe)(struct source *, json_t *status, struct error *);
    void (*close)(struct source *);
};

struct source {
    const struct source_ops *ops;
    struct source *bare;   /* The same bytes without the checks that it adds; often itself. */
    _Atomic uint64_t size; /* Only a live stream's grows. */
    atomic_uint owners;
    atomic_uint keepers;  /* Those of the owners who only keep something about it. */
    size_t overread;      /* Unwanted bytes that cost less than one more read. */
    unsigned concurrency; /* Reads that are worth having in flight. */
};

/* Gives it one owner. `ops` is borrowed. */
void source_init(struct source *source, const struct source_ops *ops, uint64_t size);
/* Adds an owner, and returns the source. Each owner closes it, and the last one frees it. */
struct source *source_share(struct source *source);
void source_close(struct source *source);
DEFINE_AUTO(source_close)
/* The same for a cache of something about the source, which lets go once it is abandoned. */
struct source *source_keep(struct source *source);
bool source_is_abandoned(const struct source *source);
void source_unkeep(struct source *source);
/* The `close` of a source that is one allocation and owns nothing else. */
void source_free(struct source *source);

/* Fails with EBADMSG if the range lies past the end, and as source_check() does. */
int source_read(struct source *source, void *out, size_t size, uint64_t offset, struct error *err);
/* For many small reads, each of which costs less than its check. Call source_check() after the
 * last, before using any of them. */
int source_read_unchecked(struct source *source, void *out, size_t size, uint64_t offset,
                          struct error *err);
/* Appends the range to `out`. */
int source_append(struct source *source, size_t size, uint64_t offset, struct bytes *out,
                  struct error *err);
/* Fails if the bytes may no longer be those that were opened. */
int source_check(struct source *source, struct error *err);
/* Whether the bytes that it lends are sure not to change until source_release(). Writers wait for
 * that, so it is for moments. Only a source_check() tells that they have not changed already. */
bool source_hold(struct source *source);
void source_release(struct source *source);
DEFINE_AUTO(source_release)
/* Adds its keys, and those of the sources beneath it, to status.json. */
int source_describe(struct source *source, json_t *status, struct error *err);

/* Says that nobody is going to read these ranges, which ascend, so that nothing is fetched ahead in
 * them. They can still be read. */
int source_shun(struct source *source, const struct extent *ranges, size_t count,
                struct error *err);
/* Says that the range was found to be wrong, so that every cache drops it. Returns whether reading
 * it again may now give other bytes. */
bool source_forget(struct source *source, struct extent range);
/* Checks those checksums of the range that are too coarse for a read to check. `covered` tells
 * whether all of the range has checksums of either kind; ask after reading it. */
int source_audit(struct source *source, struct extent range, bool *covered, struct error *err);

/* A source that does not say has BACKING_NONE. */
struct backing source_backing(struct source *source);
/* The `backing` of a source on the disk cache. */
struct backing backing_in_cache(struct source *source);
/* The open file that holds all of the source, which is borrowed, or -1. */
int source_file(struct source *source);

#define AUTO_LOAN __attribute__((cleanup(loan_end)))

/* Lends the start of the range, or nothing. What is lent is good only if source_check() of the
 * lender succeeds after its use. */
int source_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                struct error *err);
/* Takes an empty or an ended loan too. */
void loan_end(struct loan *loan);
/* Reads a range after all, when what source_lend() gave for it was not enough. */
int source_finish_read(struct source *source, struct loan *loan, void *out, size_t size,
                       uint64_t offset, struct error *err);

/* Takes a range in order, a piece at a time. */
struct consumer {
    int (*take)(void *context, struct span piece, struct error *);
    /* Optional: moves some bytes straight from a file and returns how many. After 0 or -1 they
     * come through `take`, which then reports whatever was wrong. */
    ssize_t (*take_file)(void *context, int fd, uint64_t offset, size_t size);
    void *context;
};

struct file_position {
    int fd;
    uint64_t offset;
};

/* Writes from a position onward, and moves it along. */
struct consumer consumer_into_file(struct file_position *position);

/* Hands the range to the consumer, without a copy where it can be lent. */
int source_pour(struct source *source, uint64_t size, uint64_t offset,
                const struct consumer *consumer, struct error *err);
/* Reads all of it, and keeps nothing. */
int slice_read_through(struct slice slice, struct error *err);
