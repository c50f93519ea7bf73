/* The latest items of a live stream. They lie in segments, each a volume with its own spool, which
 * goes once its items have left and nobody has it open. Positions count from the start of the
 * stream. One thread adds to it, and any may read. */
#pragma once

#include "codec/volume/volume.h"

struct window;

/* It keeps `size` bytes of items, and always the latest. Takes over `scratch`, also on failure. */
int window_new(uint64_t size, int scratch, struct window **out, struct error *err);
/* The lines of index.jsonl from the start of the stream. Those of items that left long ago fail
 * with ESTALE. The window lives as long as this, which is the caller's to close. */
struct source *window_index(struct window *window);

/* Shares the volume, whose builder goes on at the end of the window. */
int window_add_segment(struct window *window, struct volume *segment, struct error *err);
/* Takes in what the newest segment has published, and lets the oldest items go. */
int window_advance(struct window *window, struct error *err);
/* Whether the newest segment has had its share. */
bool window_wants_segment(const struct window *window);

struct window_state {
    uint32_t first, end;  /* Positions. */
    uint64_t index_start; /* Of the first item's line. */
};

/* Each tells of this moment. */
struct window_state window_state(struct window *window);
struct totals window_totals(struct window *window);
bool window_has_segment(struct window *window, const struct volume *segment);
/* Finds the first top-level item at or after `position`. Shares its segment, or gives NULL. */
struct volume *window_find(struct window *window, uint64_t position, uint32_t *index);
