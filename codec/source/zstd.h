/* Reading zstd: by frame if the file is seekable, otherwise from start to end. */
#pragma once

#include "codec/source/seek_table.h"

/* Whether the first four bytes are those of a frame, which may be a skippable one. */
bool is_zstd(struct span start);
/* Whether this starts a frame that ends in a checksum of its content. */
bool zstd_has_checksum(struct span frame);

/* Decodes the first `*size` bytes, or fewer if there are no more. */
int zstd_peek(struct source *file, void *out, size_t *size, struct error *err);

/* Whether there is a table, and its frames are small enough to keep in memory. */
bool seekable_suits(const struct seek_table *table);
/* Replaces `*source` by a decoder that owns it. Takes over the table's frames, also on failure. */
int seekable_source_wrap(struct source **source, const struct seek_table *table, struct error *err);

/* Decodes pieces as they come, and hands the result to `output`. */
struct inflater;

/* Copies `output`. */
int inflater_new(const struct consumer *output, struct inflater **out, struct error *err);
int inflater_take(struct inflater *inflater, struct span piece, struct error *err);
/* Fails if the input stopped inside a frame. */
int inflater_end(const struct inflater *inflater, struct error *err);
void inflater_free(struct inflater *inflater);
DEFINE_AUTO(inflater_free)
