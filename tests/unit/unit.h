/* What the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/format/layout.h"
#include "codec/values/values.h"
#include "tests/support/exercise.h"

#undef fail /* cmocka has one of its own. */
#include <cmocka.h>

/* Both use a `struct error err` of the caller's. */
#define OK(call) check_ok(call, &err, __FILE__, __LINE__)
#define REFUSED(call, words) check_refused(call, &err, words, __FILE__, __LINE__)

void check_ok(int result, const struct error *err, const char *file, int line);
void check_refused(int result, const struct error *err, const char *words, const char *file,
                   int line);

#define U64(...) ((const uint64_t[]){__VA_ARGS__})
#define SHAPE(...) (uint32_t) COUNT_OF(U64(__VA_ARGS__)), U64(__VA_ARGS__)
#define INDICES(...) span_at(U64(__VA_ARGS__), sizeof U64(__VA_ARGS__))

/* A valid descriptor in any of the twelve layouts, with buffers of just the size it needs. */
void example(struct descriptor *d, uint8_t type, uint8_t layout);
void row_major(struct descriptor *d, uint8_t type, uint32_t rank, const uint64_t *shape);

/* Appends a tensor to a stream. Buffers that are not given are zeros. */
void put_tensor(struct bytes *stream, const struct descriptor *d, const struct span *buffers);
/* Decodes and validates. */
int read_descriptor(struct span wire, struct descriptor *d, struct error *err);
int read_stream(const struct bytes *stream, struct volume **out, struct error *err);
/* Appends the logical values of item 0. */
int read_values(const struct bytes *stream, struct bytes *out, struct error *err);
/* Writes a volume, named for its positions if it becomes a container, and appends the result. */
int write_again(struct volume *volume, bool as_stream, struct bytes *out, struct error *err);

uint64_t next_random(uint64_t *state);
