/* A volume says which items exist and where their buffers lie in a source. Items are numbered in
 * pre-order and never change or move once they are published; a live volume only gains more. */
#pragma once

#include "codec/base/hash.h"
#include "codec/format/descriptor.h"
#include "codec/source/source.h"

/* The parent of the top-level items. One more than it is item 0, as for any parent. */
#define VOLUME_ROOT UINT32_MAX

enum { MAX_ITEMS = 1 << 24, ITEMS_PER_CHUNK = 1 << 12, MAX_NAME_SIZE = UINT16_MAX };
enum { DEFAULT_MAX_DEPTH = 64, HIGHEST_MAX_DEPTH = 256 };

enum {
    ITEM_COMPOSITE = 1 << 0,
    ITEM_FOLDER = 1 << 1,  /* Not stored: it stands for a served file or directory. */
    ITEM_DAMAGED = 1 << 2, /* Breaks a rule, or is a torn composite. Only in permissive mode. */
    ITEM_OPAQUE = 1 << 3,  /* Has no defined values. */
};

/* Kept small, with the descriptor still encoded: there may be millions. */
struct item {
    const uint8_t *bytes; /* The descriptor, then the name. */
    uint64_t data_offset; /* Of buffer 0 in the source. */
    uint32_t parent, position;
    uint32_t end; /* The first item that is not this one or inside it. */
    uint32_t descriptor_size, table_offset;
    uint16_t name_size; /* 0: unnamed. */
    uint8_t buffer_count, flags;
    uint8_t alignment_bits; /* Each further buffer starts at a multiple of 2 to this power. */
};

enum volume_format { FORMAT_STREAM, FORMAT_CONTAINER, FORMAT_REMOTE };

/* Whatever adds items after the volume was opened. */
struct feed {
    /* Optional: tries to add the top-level item of this name. Its absence is no failure. */
    int (*demand)(struct feed *, struct span name, struct error *);
    int (*describe)(struct feed *, json_t *status, struct error *);
    void (*close)(struct feed *); /* NULL if it is part of the source. */
};

struct volume {
    struct source *source;
    bool in_place; /* Offsets in the source are offsets in the user's own file. */
    int64_t modified;
    struct short_text version; /* Changes whenever the bytes do; empty if nothing tells. */
    struct feed *feed;
    atomic_bool growing;
    const char *advice; /* For the user, or NULL. */
    _Atomic uint32_t count;
    _Atomic enum volume_format format; /* A pipe shows late that it holds a container. */

    /* A feed may set these late, so they are read under the mutex or before it starts. */
    pthread_mutex_t mutex;
    uint8_t container_minor;
    struct span kv;      /* The validated KV section, or nothing. */
    struct error damage; /* The first fault that permissive mode let pass; code 0 if none. */

    struct table names;
    uint64_t seed;
    struct arena arena;
    struct item *chunks[MAX_ITEMS / ITEMS_PER_CHUNK];
};

int volume_new(struct volume **out, struct error *err);
/* Closes its feed and its source too. */
void volume_free(struct volume *volume);
DEFINE_AUTO(volume_free)

static inline struct item *volume_item(const struct volume *volume, uint32_t index)
{
    return &volume->chunks[index / ITEMS_PER_CHUNK][index % ITEMS_PER_CHUNK];
}

static inline uint32_t volume_end(const struct volume *volume, uint32_t parent)
{
    return parent == VOLUME_ROOT ? volume->count : volume_item(volume, parent)->end;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here. */
#define VOLUME_EACH_MEMBER(volume, parent, member)                                                 \
    for (uint32_t member = (parent) + 1; member < volume_end(volume, parent);                      \
         member = volume_item(volume, member)->end)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct span item_descriptor(const struct item *item)
{
    return span_at(item->bytes, item->descriptor_size);
}

static inline struct span item_name(const struct item *item)
{
    return span_at(item->bytes + item->descriptor_size, item->name_size);
}

struct extent {
    uint64_t offset, size;
};

struct extent item_buffer(const struct item *item, unsigned buffer);
/* The sizes of its buffers, added up. */
uint64_t item_data_size(const struct item *item);
/* Cannot fail: it worked when the item was added. */
void item_decode(const struct item *item, struct descriptor *d);

struct span volume_kv(struct volume *volume);
/* Names are unique within a scope: the nearest folder around `parent`, or the root. */
uint32_t volume_scope(const struct volume *volume, uint32_t parent);
bool volume_find_name(struct volume *volume, uint32_t scope, struct span name, uint32_t *index);
bool volume_find_position(const struct volume *volume, uint32_t parent, uint64_t position,
                          uint32_t *index);

/* Appends an item's key: its name, or else its parent's key and its position ("000001/000000"),
 * after the names of the folders around it. */
void volume_key(const struct volume *volume, uint32_t index, struct bytes *out);
/* The reverse, for a volume without folders. */
bool volume_find_key(struct volume *volume, struct span key, uint32_t *index);
/* Puts the item's key before an error. Worth -1. */
int volume_blame(const struct volume *volume, uint32_t index, struct error *err);

/* For the builder: looks among the first `limit` items, published or not. */
bool volume_find_name_below(struct volume *volume, uint32_t scope, struct span name, uint32_t limit,
                            uint32_t *index);
int volume_register_name(struct volume *volume, uint32_t index, struct error *err);
