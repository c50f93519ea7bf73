#include "codec/source/source.h"

#include "codec/base/io.h"

#define POUR_PIECE (256 * KIB)
#define POUR_CHECKED_PIECE MIB        /* The largest block that has one checksum. */
#define POUR_COMPUTED_PIECE (4 * MIB) /* Enough to share out among cores. */
#define POUR_FILE_PIECE (16 * MIB)

void source_init(struct source *source, const struct source_ops *ops, uint64_t size)
{
    source->ops = ops;
    source->bare = source;
    source->size = size;
    source->owners = 1;
    source->keepers = 0;
    source->overread = 0;
    source->concurrency = 1;
}

struct source *source_share(struct source *source)
{
    source->owners++;
    return source;
}

void source_close(struct source *source)
{
    if (source && --source->owners == 0)
        source->ops->close(source);
}

/* In this order, so that it never seems abandoned in between. */
struct source *source_keep(struct source *source)
{
    source_share(source)->keepers++;
    return source;
}

bool source_is_abandoned(const struct source *source)
{
    unsigned keepers = source->keepers;
    return source->owners == keepers;
}

void source_unkeep(struct source *source)
{
    source->keepers--;
    source_close(source);
}

void source_free(struct source *source)
{
    free(source);
}

int source_check(struct source *source, struct error *err)
{
    return source->ops->check ? source->ops->check(source, err) : 0;
}

bool source_hold(struct source *source)
{
    return source->ops->hold ? source->ops->hold(source) : !source->ops->check;
}

void source_release(struct source *source)
{
    if (source->ops->release)
        source->ops->release(source);
}

int source_describe(struct source *source, json_t *status, struct error *err)
{
    return source->ops->describe ? source->ops->describe(source, status, err) : 0;
}

int source_shun(struct source *source, const struct extent *ranges, size_t count, struct error *err)
{
    return source->ops->shun ? source->ops->shun(source, ranges, count, err) : 0;
}

bool source_forget(struct source *source, struct extent range)
{
    return source->ops->forget && range.size &&
           range_fits(range.offset, range.size, source->size) && source->ops->forget(source, range);
}

int source_audit(struct source *source, struct extent range, bool *covered, struct error *err)
{
    *covered = !range.size;
    return range.size && source->ops->audit ? source->ops->audit(source, range, covered, err) : 0;
}

struct backing source_backing(struct source *source)
{
    return source->ops->backing ? source->ops->backing(source) : (struct backing){BACKING_NONE, -1};
}

struct backing backing_in_cache(struct source *source)
{
    (void)source;
    return (struct backing){BACKING_CACHE, -1};
}

int source_file(struct source *source)
{
    return source_backing(source).fd;
}

static int check_range(const struct source *source, uint64_t size, uint64_t offset,
                       struct error *err)
{
    REQUIRE(range_fits(offset, size, source->size), err,
            "%" PRIu64 " bytes at %" PRIu64 " lie past the end of the source", size, offset);
    return 0;
}

int source_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                struct error *err)
{
    *loan = (struct loan){0};
    TRY(check_range(source, size, offset, err));
    if (!size || !source->ops->lend)
        return 0;
    TRY(source->ops->lend(source, size, offset, loan, err));
    if (loan->size && !loan->lender)
        loan->lender = source;
    return 0;
}

void loan_end(struct loan *loan)
{
    if (loan->lender && loan->lender->ops->reclaim)
        loan->lender->ops->reclaim(loan->lender, loan);
    *loan = (struct loan){0};
}

int source_finish_read(struct source *source, struct loan *loan, void *out, size_t size,
                       uint64_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        uint8_t *to = (uint8_t *)out + done;
        if (!loan->size && source->ops->fetch)
            return source->ops->fetch(source,
                                      &(struct landing){&to, size - done, size - done, 0, NULL},
                                      offset + done, err);
        if (!loan->size)
            return source->ops->read(source, to, size - done, offset + done, err);
        if (loan->data)
            memcpy(to, loan->data, loan->size);
        else
            TRY(read_at(loan->fd, to, loan->size, loan->offset, err));
        TRY(source_check(loan->lender, err));
        done += loan->size;
        loan_end(loan);
        TRY(source_lend(source, size - done, offset + done, loan, err));
    }
    return 0;
}

int source_read(struct source *source, void *out, size_t size, uint64_t offset, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    TRY(source_lend(source, size, offset, &loan, err));
    return source_finish_read(source, &loan, out, size, offset, err);
}

int source_read_unchecked(struct source *source, void *out, size_t size, uint64_t offset,
                          struct error *err)
{
    int fd = source->ops->check && source->bare == source ? source_file(source) : -1;
    if (fd < 0)
        return source_read(source, out, size, offset, err);
    TRY(check_range(source, size, offset, err));
    return read_at(fd, out, size, offset, err);
}

int source_append(struct source *source, size_t size, uint64_t offset, struct bytes *out,
                  struct error *err)
{
    TRY(check_range(source, size, offset, err));
    void *room = bytes_grow(out, size);
    return room ? source_read(source, room, size, offset, err) : fail_memory(err);
}

/* Hands on what the source lends of the range; `moved` stays 0 if the bytes must be copied. */
static int pour_loan(const struct loan *loan, const struct consumer *consumer, size_t *moved,
                     struct error *err)
{
    if (loan->data) {
        *moved = loan->size;
        return consumer->take(consumer->context, span_at(loan->data, loan->size), err);
    }
    if (!loan->size || !consumer->take_file)
        return 0;
    ssize_t taken = consumer->take_file(consumer->context, loan->fd, loan->offset, loan->size);
    *moved = taken > 0 ? (size_t)taken : 0;
    return source_check(loan->lender, err);
}

static size_t copied_at_once(struct source *source, const struct loan *loan)
{
    if (loan->size)
        return POUR_PIECE;
    return source_backing(source).kind == BACKING_NONE ? POUR_COMPUTED_PIECE : POUR_CHECKED_PIECE;
}

int source_pour(struct source *source, uint64_t size, uint64_t offset,
                const struct consumer *consumer, struct error *err)
{
    AUTO_BYTES struct bytes copy = {0};
    while (size) {
        AUTO_LOAN struct loan loan = {0};
        size_t moved = 0;
        TRY(interrupt_check(err));
        TRY(source_lend(source, min_u64(size, POUR_FILE_PIECE), offset, &loan, err));
        TRY(pour_loan(&loan, consumer, &moved, err));
        if (!moved) {
            moved = min_u64(size, copied_at_once(source, &loan));
            loan_end(&loan);
            copy.size = 0;
            TRY(source_append(source, moved, offset, &copy, err));
            TRY(consumer->take(consumer->context, bytes_span(&copy), err));
        }
        offset += moved;
        size -= moved;
    }
    return 0;
}

static int discard(void *context, struct span piece, struct error *err)
{
    (void)context;
    (void)piece;
    (void)err;
    return 0;
}

int slice_read_through(struct slice slice, struct error *err)
{
    return source_pour(slice.source, slice.size, slice.offset, &(struct consumer){.take = discard},
                       err);
}

static int write_piece(void *context, struct span piece, struct error *err)
{
    struct file_position *position = context;
    TRY(write_at(position->fd, piece, position->offset, err));
    position->offset += piece.size;
    return 0;
}

struct consumer consumer_into_file(struct file_position *position)
{
    return (struct consumer){.take = write_piece, .context = position};
}
