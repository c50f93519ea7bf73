/* What the files of values/ share. A range is always `count` elements from the `first` in the
 * logical tensor's row-major order. */
#pragma once

#include "codec/base/sort.h"
#include "codec/format/address.h"
#include "codec/format/gguf_types.h"
#include "codec/values/array.h"

struct values;

/* A valid item, decoded. It is large: recursive code keeps it on the heap. */
struct tensor {
    struct values *values;
    const struct volume *volume;
    uint32_t index;
    const struct item *item;
    struct descriptor d;
};

/* The caller frees `*out`. */
int tensor_open(struct values *values, uint32_t index, struct tensor **out, struct error *err);
/* The type in which its values come out: float32 if it is quantized. */
const struct dtype *tensor_type(const struct descriptor *d);
/* Buffer 0, in the type in which it is stored. */
struct array tensor_data(const struct tensor *tensor);
/* Reads a range in tensor_type(). If `stored` is not NULL, it tells which elements are stored. */
int tensor_read(const struct tensor *tensor, uint64_t first, size_t count, void *out, bool *stored,
                struct error *err);
/* The same, element by element, for any but a composite or GGUF's blocks. */
int tensor_gather(const struct tensor *tensor, uint64_t first, size_t count, void *out,
                  bool *stored, struct error *err);

/* The index of the element at `position` in row-major order. */
void unravel(uint64_t position, const uint64_t *shape, uint32_t rank, uint64_t *index);
/* Moves `index` on by `count` elements, which do not cross the end of its row. */
void advance_index(uint64_t *index, const uint64_t *shape, uint32_t rank, uint64_t count);

/* What is worked out once for a tensor and then kept: the outcome of checking its index buffers,
 * and a table if it needs one. */
struct prepared {
    struct pair *pairs;
    size_t count;
    size_t mapped; /* The size of its mapping, if the table lives in a scratch file. */
    void *state;   /* Or NULL: anything else, which may change. */
    void (*free_state)(void *state);
};

typedef int preparer(const struct tensor *tensor, struct prepared *prepared, struct error *err);

/* Calls `prepare` on first use; other threads wait for it. */
int tensor_prepare(const struct tensor *tensor, preparer *prepare, const struct prepared **out,
                   struct error *err);
/* Makes room for `count` pairs: in memory up to a budget, on the disk beyond it. */
int prepared_reserve(struct prepared *prepared, size_t count, struct error *err);
void prepared_free(struct prepared *prepared);

/* Each gives the positions in buffer 0 of a range's elements. A paged range is paged_used(). */
void dense_positions(const struct addressing *plan, uint64_t first, size_t count,
                     int64_t *positions);
int sparse_positions(const struct tensor *tensor, uint64_t first, size_t count, int64_t *positions,
                     struct error *err);
int paged_positions(const struct tensor *tensor, uint64_t first, size_t count, int64_t *positions,
                    struct error *err);
/* Appends a pair for each entry that a sparse tensor has in a range, in order: its place in the
 * tensor, and its position in buffer 0. */
int sparse_entries(const struct tensor *tensor, uint64_t first, uint64_t count, struct bytes *out,
                   struct error *err);
/* The length of axis 0 in a block-paged tensor's values. Reads nothing. */
uint64_t paged_tokens(const struct tensor *tensor);
/* How many elements from the start of a range lie in pages of a sequence. The rest are zero. */
int paged_used(const struct tensor *tensor, uint64_t first, size_t count, size_t *used,
               struct error *err);

/* Turns the `codes` of a range into its values. `positions` is NULL if they are contiguous. */
int dequantize(const struct tensor *tensor, uint64_t first, size_t count, const void *codes,
               const int64_t *positions, float *out, struct error *err);

/* Whether rows of it are better turned than gathered. It is not empty. */
bool is_transposed(const struct descriptor *d);
/* Each is tensor_read() for one kind of tensor. */
int transposed_read(const struct tensor *tensor, uint64_t first, size_t count, void *out,
                    struct error *err);
int gguf_read(const struct tensor *tensor, const struct gguf_type *type, uint64_t first,
              size_t count, float *out, struct error *err);
int merge_members(const struct tensor *head, uint64_t first, size_t count, void *out,
                  struct error *err);

/* Each checks buffer contents against the specification. */
int sparse_verify(const struct tensor *tensor, struct error *err);
int paged_verify(const struct tensor *tensor, struct error *err);
int parameters_verify(const struct tensor *tensor, struct error *err);
