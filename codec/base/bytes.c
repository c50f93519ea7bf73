#include "codec/base/bytes.h"

#include <stdarg.h>
#include <stdio.h>

int span_compare(struct span a, struct span b)
{
    size_t common = min_u64(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && span_compare(a, b) == 0;
}

bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of(text));
}

bool span_is_zeros(struct span span)
{
    for (size_t i = 0; i < span.size; i++)
        if (span.data[i])
            return false;
    return true;
}

bool span_ends_with(struct span span, const char *suffix)
{
    size_t size = strlen(suffix);
    return span.size >= size && span_is(span_at(span.data + span.size - size, size), suffix);
}

static struct span span_advance(struct span *span, size_t size)
{
    struct span head = span_at(span->data, size);
    if (size)
        *span = span_at(span->data + size, span->size - size);
    return head;
}

bool span_has_suffix(struct span name, const char *suffix)
{
    size_t size = strlen(suffix);
    return name.size >= size &&
           strncasecmp((const char *)name.data + name.size - size, suffix, size) == 0;
}

bool span_skip(struct span *span, const char *prefix)
{
    size_t size = strlen(prefix);
    if (span->size < size || !span_is(span_at(span->data, size), prefix))
        return false;
    span_advance(span, size);
    return true;
}

struct span span_split(struct span *span, char separator)
{
    const uint8_t *found = span->size ? memchr(span->data, separator, span->size) : NULL;
    struct span head = span_advance(span, found ? (size_t)(found - span->data) : span->size);
    span_advance(span, found ? 1 : 0);
    return head;
}

struct span cursor_take(struct cursor *cursor, size_t size)
{
    cursor->overrun |= size > cursor->rest.size;
    return span_advance(&cursor->rest, cursor->overrun ? 0 : size);
}

uint64_t cursor_number(struct cursor *cursor, size_t width)
{
    struct span span = cursor_take(cursor, width);
    if (span.size == 8)
        return load_le(span.data, 8);
    uint64_t value = 0;
    for (size_t i = 0; i < span.size; i++)
        value |= (uint64_t)span.data[i] << (8 * i);
    return value;
}

struct span cursor_counted(struct cursor *cursor, size_t width)
{
    return cursor_take(cursor, cursor_number(cursor, width));
}

void cursor_copy(struct cursor *cursor, void *out, size_t size)
{
    struct span span = cursor_take(cursor, size);
    if (span.size)
        memcpy(out, span.data, size);
    else
        memset(out, 0, size);
}

bool cursor_zeros(struct cursor *cursor, size_t size)
{
    return span_is_zeros(cursor_take(cursor, size));
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

int bytes_check(const struct bytes *bytes, struct error *err)
{
    return bytes->failed ? fail_memory(err) : 0;
}

void *bytes_grow(struct bytes *bytes, size_t size)
{
    size_t needed = size_add(bytes->size, size);
    if (!bytes->failed && (needed > bytes->capacity || !bytes->data)) {
        size_t capacity = max_u64(max_u64(needed, 128), size_mul(bytes->capacity, 2));
        uint8_t *data = capacity <= PTRDIFF_MAX ? realloc(bytes->data, capacity) : NULL;
        bytes->failed = !data;
        if (data) {
            bytes->data = data;
            bytes->capacity = capacity;
        }
    }
    if (bytes->failed)
        return NULL;
    bytes->size = needed;
    return bytes->data + needed - size;
}

void bytes_put(struct bytes *bytes, struct span span)
{
    void *room = bytes_grow(bytes, span.size);
    if (room && span.size)
        memcpy(room, span.data, span.size);
}

void bytes_fill(struct bytes *bytes, uint8_t value, size_t size)
{
    void *room = bytes_grow(bytes, size);
    if (room)
        memset(room, value, size);
}

void bytes_number(struct bytes *bytes, uint64_t value, size_t width)
{
    bytes_put(bytes, span_at(&value, width));
}

void bytes_counted(struct bytes *bytes, struct span span, size_t width)
{
    bytes_number(bytes, span.size, width);
    bytes_put(bytes, span);
}

void bytes_printf(struct bytes *bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = bytes_grow(bytes, size_add(size, 1));
    if (!room)
        return;
    va_start(arguments, format);
    vsnprintf(room, size + 1, format, arguments);
    va_end(arguments);
    bytes->size--;
}

uint8_t *arena_take(struct arena *arena, size_t size)
{
    if (size > arena->room || !arena->next) {
        /* Most arenas hold one small thing, so chunks start small. */
        size_t count = LIST_COUNT(uint8_t *, &arena->chunks);
        size_t chunk_size = max_u64(size, count ? 256U << min_u64(count, 8) : 1);
        uint8_t *chunk = malloc(chunk_size);
        if (chunk)
            LIST_ADD(&arena->chunks, chunk);
        if (!chunk || arena->chunks.failed) {
            free(chunk);
            return NULL;
        }
        arena->next = chunk;
        arena->room = chunk_size;
    }
    arena->next += size;
    arena->room -= size;
    return arena->next - size;
}

const uint8_t *arena_copy(struct arena *arena, struct span span)
{
    uint8_t *copy = arena_take(arena, span.size);
    if (copy && span.size)
        memcpy(copy, span.data, span.size);
    return copy;
}

void arena_free(struct arena *arena)
{
    LIST_EACH(uint8_t *, chunk, &arena->chunks)
        free(*chunk);
    bytes_free(&arena->chunks);
}
