/* Every reader fills its volume through a builder, which binds members to their heads, applies
 * every structural rule, and publishes a top-level item only when it is whole. One thread at a
 * time may use it. */
#pragma once

#include "codec/format/composite.h"
#include "codec/volume/volume.h"

struct read_rules {
    bool permissive;
    uint64_t max_depth; /* 0: DEFAULT_MAX_DEPTH. */
    /* Optional: told of every fault that permissive mode lets pass. */
    void (*report)(void *context, const struct error *fault);
    void *context;
};

struct builder {
    struct volume *volume;
    struct read_rules rules;
    const struct cache_options *cache; /* For a reader, which may have to decompress. */
    uint32_t count;                    /* Items added, published or not. */
    uint32_t top_level;                /* Positions used at the top. */
    struct bytes open;                 /* The composites and folders that are not complete. */
    unsigned depth;                    /* How many of them are composites. */
    struct descriptor descriptor;      /* Of the item that was added last. */
};

/* Borrows a volume that has no items yet. */
int builder_new(struct volume *volume, struct read_rules rules, struct builder **out,
                struct error *err);
/* Starts the volume too. The caller closes it, also on failure. */
int builder_new_volume(struct read_rules rules, struct volume **volume, struct builder **out,
                       struct error *err);
void builder_free(struct builder *builder);
DEFINE_AUTO(builder_free)

struct new_item {
    struct span descriptor, name;
    uint64_t data_offset;
    uint8_t alignment_bits;
    uint32_t source;
    bool decoded; /* The builder's `descriptor` holds it already. */
};

/* Copies the item. The caller sees to it that its buffers lie in that source. */
int builder_add(struct builder *builder, const struct new_item *item, struct error *err);
/* The same, with `d` for its descriptor. */
int builder_add_descriptor(struct builder *builder, const struct descriptor *d,
                           struct new_item item, struct error *err);

/* Copies an item of another volume as it is, flaws included. A composite's members follow, and then
 * builder_end_copy(). */
int builder_copy(struct builder *builder, const struct item *item, struct span name,
                 uint32_t source, struct error *err);
int builder_end_copy(struct builder *builder, struct error *err);

/* The parent that the next item will have, and its position there. */
uint32_t builder_next_place(const struct builder *builder, uint32_t *position);

/* `err` holds a fault. In strict mode this is worth -1; in permissive mode it is noted. */
int builder_tolerate(struct builder *builder, struct error *err);
/* The same for an item that cannot be framed: it keeps its position, and tears its composite. */
int builder_skip(struct builder *builder, struct error *err);

/* Items between these two calls go into a folder, where their names have a scope of their own. A
 * folder whose name is taken gets dots added. */
int builder_open_folder(struct builder *builder, struct span name, struct error *err);
int builder_close_folder(struct builder *builder, struct error *err);

/* Whether an item in the open folder, or at the top, has this name. */
bool builder_has_name(const struct builder *builder, struct span name);

/* Says that no more members will come: a composite that is still open is torn. */
int builder_finish(struct builder *builder, struct error *err);
/* Forgets what is not published, to go on after a failure. */
void builder_abandon(struct builder *builder);
