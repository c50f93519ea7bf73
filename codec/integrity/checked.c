#include "codec/integrity/checked.h"

#include <stdio.h>

#include "codec/base/sort.h"
#include "codec/integrity/layer.h"
#include "codec/integrity/pages.h"

#define LONGEST_LOAN MIB

/* One that is not empty. */
struct buffer {
    struct extent place;
    const uint8_t *sums, *name;
    uint16_t name_size;
    uint8_t number, block_bits;
};

struct coverage {
    struct bytes buffers; /* struct buffer, in order. */
    struct arena arena;
    uint64_t salt;
    bool vouched;
    char label[100];
};

/* A read within one buffer. */
struct reading {
    struct source *source;
    const struct coverage *coverage;
    const struct buffer *buffer;
    struct extent wanted;
    struct extent window; /* What is read for it: whole blocks, or remembered pages. */
    uint64_t damage;      /* Where the block starts that did not match, or NOT_SET. */
};

static uint64_t end_of(struct extent range)
{
    return range.offset + range.size;
}

static struct extent overlap(struct extent a, struct extent b)
{
    uint64_t start = max_u64(a.offset, b.offset);
    return (struct extent){start, max_u64(start, min_u64(end_of(a), end_of(b))) - start};
}

/* Cuts the range to the buffer in which it starts. Between buffers it is cut to the gap, and the
 * reading has no buffer. */
static struct reading reading_of(struct source *source, uint64_t size, uint64_t offset)
{
    const struct coverage *coverage = layer_sums(source);
    const struct buffer *all = LIST_ITEMS(struct buffer, &coverage->buffers);
    size_t count = LIST_COUNT(struct buffer, &coverage->buffers);
    size_t next = count_up_to(all, count, sizeof *all, offset);
    struct reading r = {source, coverage, .wanted = {offset, size}, .damage = NOT_SET};
    if (next && offset < end_of(all[next - 1].place)) {
        r.buffer = &all[next - 1];
        r.wanted = overlap(r.wanted, r.buffer->place);
    } else if (next < count) {
        r.wanted.size = min_u64(size, all[next].place.offset - offset);
    }
    return r;
}

static struct extent unit_at(const struct reading *r, uint64_t size, uint64_t offset)
{
    offset -= (offset - r->buffer->place.offset) % size;
    return overlap((struct extent){offset, size}, r->buffer->place);
}

static struct extent block_at(const struct reading *r, uint64_t offset)
{
    return unit_at(r, (uint64_t)1 << r->buffer->block_bits, offset);
}

static struct page_place page_at(const struct reading *r, uint64_t offset)
{
    return (struct page_place){r->coverage->salt, offset};
}

/* The least that can be checked around a byte. */
static struct extent least_at(const struct reading *r, uint64_t offset)
{
    struct extent page = unit_at(r, CHECKED_PAGE, offset);
    return pages_known(page_at(r, page.offset)) ? page : block_at(r, offset);
}

static void widen(struct reading *r, struct extent first, struct extent last)
{
    r->window = (struct extent){first.offset, end_of(last) - first.offset};
}

/* `data` is the window's. The pages of a block that is not all wanted are remembered. */
static bool is_sound(struct reading *r, const uint8_t *data)
{
    for (struct cursor in = {span_at(data, r->window.size), false}; in.rest.size;) {
        uint64_t offset = end_of(r->window) - in.rest.size;
        struct extent block = block_at(r, offset);
        struct span part = cursor_take(&in, overlap(block, r->window).size);
        uint64_t number = (offset - r->buffer->place.offset) >> r->buffer->block_bits;
        if (part.size < block.size ? !pages_match(page_at(r, offset), part)
                                   : (uint32_t)sum_of(0, part) !=
                                         load_le(r->buffer->sums + number * SUM_SIZE, SUM_SIZE)) {
            r->damage = block.offset;
            return false;
        }
        if (part.size == block.size && block.size > CHECKED_PAGE &&
            overlap(block, r->wanted).size < block.size)
            pages_remember(page_at(r, offset), part);
    }
    return true;
}

static int fail_damaged(const struct reading *r, struct error *err)
{
    const struct buffer *buffer = r->buffer;
    const char *label = r->coverage->label;
    char name[200];
    char which[24] = "";
    text_printable(name, sizeof name, span_at(buffer->name, buffer->name_size));
    if (buffer->number)
        snprintf(which, sizeof which, " of buffer %u", buffer->number);
    error_set(err, EDAMAGED,
              "item %s: the %" PRIu64 " bytes at offset %" PRIu64 "%s do not match their checksum",
              name, block_at(r, r->damage).size, r->damage - buffer->place.offset, which);
    if (*label)
        snprintf(strchr(err->text, '\0'), sizeof err->text - strlen(err->text),
                 " (byte %" PRIu64 " of %s)", r->damage, label);
    return -1;
}

/* `loan` is what was lent of the window's start. Only what is wanted counts as used: the rest is
 * about to be read by someone else. */
static int copy_window(const struct reading *r, struct loan *loan, uint8_t *out, struct error *err)
{
    struct source *bare = r->source->bare;
    struct extent rest = r->window;
    while (loan->data) {
        struct extent lent = {rest.offset, loan->size};
        out = mempcpy(out, loan->data, lent.size);
        loan->size = overlap(lent, r->wanted).size;
        loan_end(loan);
        rest = (struct extent){end_of(lent), rest.size - lent.size};
        TRY(source_lend(bare, rest.size, rest.offset, loan, err));
    }
    return source_finish_read(bare, loan, out, rest.size, rest.offset, err);
}

/* Cuts the window to the whole blocks that were lent or, if there are none, to its first. */
static void fit_to_loan(struct reading *r, size_t lent)
{
    if (lent < r->window.size) {
        uint64_t end = max_u64(block_at(r, r->window.offset + lent).offset,
                               end_of(block_at(r, r->window.offset)));
        r->window.size = min_u64(r->window.size, end - r->window.offset);
        r->wanted = overlap(r->wanted, r->window);
    }
}

/* Lends nothing if the window is not sound. What lies in memory is checked where it lies. */
static int lend_window(struct reading *r, struct loan *out, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    AUTO(free) uint8_t *copy = NULL;
    size_t skipped = r->wanted.offset - r->window.offset;
    TRY(source_lend(r->source->bare, r->window.size, r->window.offset, &loan, err));
    if (loan.data)
        fit_to_loan(r, loan.size);
    if (loan.data && loan.size >= r->window.size) {
        loan.size = 0;
        if (is_sound(r, loan.data)) {
            *out = (struct loan){r->wanted.size, loan.data + skipped, .lender = loan.lender,
                                 .token = loan.token};
            loan.lender = NULL;
        }
        return 0;
    }
    NEW_RAW(copy, r->window.size, err);
    TRY(copy_window(r, &loan, copy, err));
    if (is_sound(r, copy)) {
        *out = (struct loan){r->wanted.size, copy + skipped, .lender = r->source, .token = copy};
        copy = NULL;
    }
    return 0;
}

/* A page may have been forgotten meanwhile, and a cache may have kept a bad download. */
static int lend_checked(struct reading *r, struct loan *loan, struct error *err)
{
    r->wanted.size = min_u64(r->wanted.size, LONGEST_LOAN);
    widen(r, least_at(r, r->wanted.offset), least_at(r, end_of(r->wanted) - 1));
    TRY(lend_window(r, loan, err));
    if (loan->size)
        return 0;
    widen(r, block_at(r, r->wanted.offset), block_at(r, end_of(r->wanted) - 1));
    source_forget(r->source->bare, r->window);
    TRY(lend_window(r, loan, err));
    return loan->size ? 0 : fail_damaged(r, err);
}

/* A file's pages could change after their check, so they are copied, by `read`. */
static int checked_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    struct reading r = reading_of(source, size, offset);
    if (!r.buffer)
        return source_lend(source->bare, r.wanted.size, offset, loan, err);
    return source_file(source->bare) >= 0 ? 0 : lend_checked(&r, loan, err);
}

static void checked_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    free(loan->token);
}

/* Reads the start of what is wanted, and cuts that to it. Whole blocks need no second copy. */
static int read_some(struct reading *r, uint8_t *out, struct error *err)
{
    struct source *bare = r->source->bare;
    AUTO_LOAN struct loan loan = {0};
    if (!r->buffer)
        return source_read(bare, out, r->wanted.size, r->wanted.offset, err);
    struct extent first = block_at(r, r->wanted.offset);
    struct extent last = block_at(r, end_of(r->wanted) - 1);
    if (overlap(first, r->wanted).size < first.size) {
        r->wanted = overlap(first, r->wanted);
    } else {
        if (end_of(last) > end_of(r->wanted))
            r->wanted.size = last.offset - first.offset;
        r->window = r->wanted;
        TRY(source_read(bare, out, r->window.size, r->window.offset, err));
        if (is_sound(r, out))
            return 0;
    }
    TRY(lend_checked(r, &loan, err));
    memcpy(out, loan.data, loan.size);
    return 0;
}

static int checked_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    for (size_t done = 0; done < size;) {
        struct reading r = reading_of(source, min_u64(size - done, LONGEST_LOAN), offset + done);
        TRY(read_some(&r, (uint8_t *)out + done, err));
        done += r.wanted.size;
    }
    return 0;
}

static int checked_audit(struct source *source, struct extent range, bool *covered,
                         struct error *err)
{
    struct reading r = reading_of(source, range.size, range.offset);
    *covered = r.coverage->vouched || (r.buffer && r.wanted.size == range.size);
    return *covered ? 0 : source_audit(source->bare, range, covered, err);
}

static void coverage_free(void *sums)
{
    struct coverage *coverage = sums;
    bytes_free(&coverage->buffers);
    arena_free(&coverage->arena);
}

static const struct source_ops checked_ops = {
    LAYER_OPS,
    .read = checked_read,
    .lend = checked_lend,
    .reclaim = checked_reclaim,
    .audit = checked_audit,
};

int checked_new(struct source *bare, struct span label, struct source **out, struct error *err)
{
    TRY(layer_new(bare, &checked_ops, sizeof(struct coverage), coverage_free, out, err));
    struct coverage *coverage = layer_sums(*out);
    coverage->salt = hash_seed();
    text_printable(coverage->label, sizeof coverage->label, label);
    return 0;
}

int checked_add(struct source *source, const struct item *item, struct block_sums sums,
                struct error *err)
{
    struct coverage *coverage = layer_sums(source);
    struct cursor list = {{arena_copy(&coverage->arena, sums.list), sums.list.size}, false};
    const uint8_t *name = arena_copy(&coverage->arena, item_name(item));
    if (!list.rest.data || !name)
        return fail_memory(err);
    REQUIRE(sums.block_bits >= SMALLEST_BLOCK_BITS && sums.block_bits <= LARGEST_BLOCK_BITS, err,
            "its checksums are for blocks of a size that is not allowed");
    for (uint8_t number = 0; number < item->buffer_count; number++) {
        struct buffer new = {item_buffer(item, number), .name = name, .name_size = item->name_size,
                             .number = number, .block_bits = (uint8_t)sums.block_bits};
        size_t count = LIST_COUNT(struct buffer, &coverage->buffers);
        if (!new.place.size)
            continue;
        new.sums = cursor_take(&list, block_count(new.place.size, new.block_bits) * SUM_SIZE).data;
        REQUIRE(!list.overrun, err, "it has fewer checksums than blocks");
        REQUIRE(!count || end_of(LIST_ITEMS(struct buffer, &coverage->buffers)[count - 1].place) <=
                              new.place.offset,
                err, "its checksums are out of order");
        LIST_ADD(&coverage->buffers, new);
    }
    REQUIRE(!list.rest.size, err, "it has more checksums than blocks");
    return bytes_check(&coverage->buffers, err);
}

void checked_vouch(struct source *source)
{
    ((struct coverage *)layer_sums(source))->vouched = true;
}

bool source_is_checked(const struct source *source)
{
    return source && source->ops == &checked_ops;
}

bool checked_find_sums(struct slice buffer, struct block_sums *out)
{
    if (!source_is_checked(buffer.source))
        return false;
    const struct buffer *found = reading_of(buffer.source, buffer.size, buffer.offset).buffer;
    if (!found || found->place.offset != buffer.offset || found->place.size != buffer.size)
        return false;
    *out = (struct block_sums){
        found->block_bits, {found->sums, block_count(buffer.size, found->block_bits) * SUM_SIZE}};
    return true;
}
