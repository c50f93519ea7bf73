/* Borrowed bytes, a bounds-checked reader of them, and a growing buffer. The reader and the
 * buffer remember a failure, so a run of calls needs one check at its end. */
#pragma once

#include "codec/base/number.h"
#include "codec/base/scope.h"

struct span {
    const uint8_t *data;
    size_t size;
};

/* The arguments of a "%.*s". */
#define SPAN_FORMAT(span) (int)(span).size, (span).data ? (const char *)(span).data : ""

static inline struct span span_at(const void *data, size_t size)
{
    return (struct span){data, size};
}

static inline struct span span_of(const char *text)
{
    return span_at(text, strlen(text));
}

bool span_equal(struct span a, struct span b);
/* As memcmp(); a prefix comes first. */
int span_compare(struct span a, struct span b);
bool span_is(struct span span, const char *text);
bool span_is_zeros(struct span span);
bool span_ends_with(struct span span, const char *suffix);
/* The same for a file name, in either case. */
bool span_has_suffix(struct span name, const char *suffix);
/* Removes `prefix` if the span starts with it. */
bool span_skip(struct span *span, const char *prefix);
/* Removes the text up to the first `separator` (or all of it) with the separator; returns it. */
struct span span_split(struct span *span, char separator);

struct cursor {
    struct span rest;
    bool overrun; /* A read went past the end. It and all later ones gave zeros. */
};

/* Borrows the next bytes, or gives an empty span if there are too few. */
struct span cursor_take(struct cursor *cursor, size_t size);
void cursor_copy(struct cursor *cursor, void *out, size_t size);
/* A little-endian number of up to 8 bytes. */
uint64_t cursor_number(struct cursor *cursor, size_t width);
/* Bytes that follow their count, itself `width` bytes wide. */
struct span cursor_counted(struct cursor *cursor, size_t width);
/* Skips `size` bytes and tells whether all were zero. */
bool cursor_zeros(struct cursor *cursor, size_t size);

struct bytes {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* Memory ran out. Later additions were dropped. */
};

#define AUTO_BYTES __attribute__((cleanup(bytes_free)))

void bytes_free(struct bytes *bytes);
/* Fails if any addition was dropped. */
int bytes_check(const struct bytes *bytes, struct error *err);
/* Appends `size` uninitialised bytes and returns them, or NULL. */
void *bytes_grow(struct bytes *bytes, size_t size);
void bytes_put(struct bytes *bytes, struct span span);
void bytes_fill(struct bytes *bytes, uint8_t value, size_t size);
/* Little-endian, in up to 8 bytes; a width of 0 appends nothing. */
void bytes_number(struct bytes *bytes, uint64_t value, size_t width);
/* After their count, itself `width` bytes wide. */
void bytes_counted(struct bytes *bytes, struct span span, size_t width);
/* Keeps a NUL after the text, outside `size`. */
PRINTF_LIKE(2) void bytes_printf(struct bytes *bytes, const char *format, ...);

static inline struct span bytes_span(const struct bytes *bytes)
{
    return span_at(bytes->data, bytes->size);
}

/* A `struct bytes` also serves as a list of any one type. */
#define LIST_ADD(list, element) bytes_put(list, span_at(&(element), sizeof(__typeof__(element))))
#define LIST_COUNT(type, list) ((list)->size / sizeof(type))
#define LIST_ITEMS(type, list) ((type *)(void *)(list)->data)
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `name` form a declaration. */
#define LIST_EACH(type, name, list)                                                                \
    for (type *name = LIST_ITEMS(type, list);                                                      \
         (size_t)((uint8_t *)name - (list)->data) < (list)->size; name++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Memory that never moves, and is freed all at once. */
struct arena {
    struct bytes chunks;
    uint8_t *next;
    size_t room;
};

/* Each returns unaligned memory, or NULL. */
uint8_t *arena_take(struct arena *arena, size_t size);
const uint8_t *arena_copy(struct arena *arena, struct span span);
void arena_free(struct arena *arena);
