/* A volume is one version of one file, model or directory: its items, the sources in which their
 * buffers lie, and its metadata. Items are numbered in pre-order and never change or move once they
 * are published; a live volume only gains more. Safe to read from many threads. */
#pragma once

#include "codec/base/hash.h"
#include "codec/format/descriptor.h"
#include "codec/source/source.h"
#include "codec/volume/stamp.h"

/* The parent of the top-level items. One more than it is item 0, as for any parent. */
#define VOLUME_ROOT UINT32_MAX

enum { MAX_ITEMS = 1 << 24, MAX_NAME_SIZE = UINT16_MAX };
enum { DEFAULT_MAX_DEPTH = 64, HIGHEST_MAX_DEPTH = 256 };

enum {
    ITEM_COMPOSITE = 1 << 0,
    ITEM_FOLDER = 1 << 1,  /* Not stored: it stands for a file or a directory. */
    ITEM_DAMAGED = 1 << 2, /* Breaks a rule, or is a torn composite. Only in permissive mode. */
    ITEM_OPAQUE = 1 << 3,  /* Has no defined values. */
    ITEM_LINK = 1 << 4,    /* A folder whose members are those of another volume; see links.h. */
    ITEM_KEPT = 1 << 5,    /* Part of a kept file; see kept.h. */
    ITEM_GGUF = 1 << 6,    /* It has a plain type, and was read from a GGUF file. */
};

/* Kept small, with the descriptor still encoded: there may be millions. */
struct item {
    const uint8_t *bytes; /* The descriptor, then the name. */
    uint64_t data_offset; /* Of buffer 0 in its source. */
    uint32_t source;      /* The number of that source, or of its link. */
    uint32_t parent, position;
    uint32_t end; /* The first item that is not this one or inside it. */
    uint32_t descriptor_size, table_offset;
    uint16_t name_size; /* 0: unnamed. */
    uint8_t buffer_count, flags;
    uint8_t alignment_bits; /* Each further buffer starts at a multiple of 2 to this power. */
    uint8_t original_type;  /* The tag of the float type that it was quantized from, or 0. */
};

/* A server sends these numbers. */
enum volume_format {
    FORMAT_STREAM,
    FORMAT_CONTAINER,
    FORMAT_FOREIGN,   /* One file in another format, or a sharded set. */
    FORMAT_FOLDER,    /* A folder that was read as a whole. */
    FORMAT_DIRECTORY, /* Links to the sources in a folder. */
    FORMAT_REMOTE,
};

/* Whatever adds items after the volume was opened. */
struct feed {
    /* Optional: tries to add the top-level item of this name. Its absence is no failure. */
    int (*demand)(struct feed *, struct span name, struct error *);
    /* For a live stream: waits until it has had a top-level item at this position, or has ended. */
    int (*await)(struct feed *, uint32_t position, struct error *);
    int (*describe)(struct feed *, json_t *status, struct error *);
    void (*close)(struct feed *); /* NULL if it is part of the source. */
    struct window *window;        /* Or NULL. It has the items instead; see readers/window.h. */
};

/* Items lie in chunks that double in size at first, as there may be thousands of small volumes. */
enum { FIRST_CHUNK_BITS = 2, LAST_CHUNK_BITS = 18 };
enum { ITEM_CHUNKS = LAST_CHUNK_BITS - FIRST_CHUNK_BITS + (MAX_ITEMS >> LAST_CHUNK_BITS) };

struct volume {
    atomic_uint owners;
    struct source *source; /* Number 0, from which it was read; NULL if there are several. */
    int64_t modified;
    struct short_text version; /* Changes whenever the bytes do; empty if nothing tells. */
    struct stamp stamp;        /* Of what it was read from. */
    struct feed *feed;
    atomic_bool growing;
    _Atomic uint32_t count;
    _Atomic enum volume_format format; /* A pipe shows late what it holds. */

    /* For the user. */
    const char *advice;        /* Or NULL. */
    uint64_t hidden, excluded; /* Entries of a folder that were left out. */
    uint64_t flattened_kv;     /* Volumes that it was flattened from, without their metadata. */

    /* A feed may set these late, so they are read under the mutex, or once it has ended. */
    pthread_mutex_t mutex;
    const char *format_name;
    bool is_one_tensor; /* Which is named for its file. */
    uint8_t container_minor;
    struct span kv;            /* The validated KV section, or nothing. */
    char *damage;              /* The first fault that permissive mode let pass, or NULL. */
    struct bytes more_sources; /* struct source *, from number 1 on. */
    bool was_folder;           /* Its kept files are all of one. */
    struct bytes kept, parts;  /* See kept.h. */

    struct bytes links;   /* struct link *; see links.h. */
    struct bytes origins; /* int: O_PATH descriptors of the local files behind it, if asked for. */
    struct bytes lenders; /* struct volume *, which some of its sources cannot do without. */

    struct table names;
    uint64_t seed;
    struct arena arena;
    struct item *chunks[ITEM_CHUNKS];
};

/* It is empty, and has one owner. */
int volume_new(struct volume **out, struct error *err);
/* Adds an owner, and returns the volume. Each owner closes it, and the last one frees it. */
struct volume *volume_share(struct volume *volume);
void volume_close(struct volume *volume);
DEFINE_AUTO(volume_close)

/* Takes over `source`, also on failure. It may be NULL. */
int volume_add_source(struct volume *volume, struct source *source, uint32_t *number,
                      struct error *err);
/* For a reader: takes over a source that adds checks to number 0, also on failure. It takes the
 * place of that one, unless the volume is live and so in use already. */
int volume_add_layer(struct volume *volume, struct source *layer, uint32_t *number,
                     struct error *err);
uint32_t volume_source_count(const struct volume *volume);
/* Borrows one. It may be NULL, if no item lies in it. */
struct source *volume_source(const struct volume *volume, uint32_t number);
/* Fails if any of its sources has changed. */
int volume_check(const struct volume *volume, struct error *err);
/* Fails if any of its sources fails a source_audit(). */
int volume_audit(const struct volume *volume, struct error *err);
/* Whether it still shows the local file or model that has this stamp now. */
bool volume_is_current(const struct volume *volume, struct stamp now);
/* Notes that it shows this open file, which stays the caller's. Does nothing for -1. */
int volume_add_origin(struct volume *volume, int fd, struct error *err);

struct chunk_place {
    uint32_t chunk, size, position;
};

static inline struct chunk_place chunk_of(uint32_t index)
{
    uint32_t count = index + (1U << FIRST_CHUNK_BITS);
    uint32_t bits = (uint32_t)min_u64(31 - (unsigned)__builtin_clz(count), LAST_CHUNK_BITS);
    return (struct chunk_place){bits - FIRST_CHUNK_BITS + (count >> bits) - 1, 1U << bits,
                                count & ((1U << bits) - 1)};
}

static inline struct item *volume_item(const struct volume *volume, uint32_t index)
{
    struct chunk_place place = chunk_of(index);
    return &volume->chunks[place.chunk][place.position];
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

/* Where a buffer lies in the item's source; and the same with that source. */
struct extent item_buffer(const struct item *item, unsigned buffer);
struct slice volume_buffer(const struct volume *volume, const struct item *item, unsigned buffer);
/* The sizes of its buffers, added up. */
uint64_t item_data_size(const struct item *item);
/* Cannot fail: it worked when the item was added. */
void item_decode(const struct item *item, struct descriptor *d);

struct totals {
    uint64_t tensors, composites, buffers, data_size;
};

/* Of the items from `first` to before `end`. */
struct totals volume_totals(const struct volume *volume, uint32_t first, uint32_t end);

/* Keeps a copy of the first advice that is not NULL. It is about what lies at `path`, unless that
 * is empty. */
int volume_advise(struct volume *volume, struct span path, const char *text, struct error *err);
/* Keeps a copy of the first fault that it is told of. */
int volume_note_damage(struct volume *volume, const char *text, struct error *err);

/* For a volume that may be live. The bytes last as long as it does. */
struct span volume_kv(struct volume *volume);
/* Copies a valid section. */
int volume_set_kv(struct volume *volume, struct span section, struct error *err);
/* Names are unique within a scope: the nearest folder around `parent`, or the root. */
uint32_t volume_scope(const struct volume *volume, uint32_t parent);
bool volume_find_name(struct volume *volume, uint32_t scope, struct span name, uint32_t *index);
/* Finds the member of `parent` at that position. */
bool volume_find_position(const struct volume *volume, uint32_t parent, uint64_t position,
                          uint32_t *index);

/* Appends an item's key: its name, or else its parent's key and its position ("000001/000000"),
 * after the names of the folders around it. */
void volume_key(const struct volume *volume, uint32_t index, struct bytes *out);
/* The reverse, for a volume without folders. */
bool volume_find_key(struct volume *volume, struct span key, uint32_t *index);

struct printable_key {
    char text[1024];
};

/* The key for a terminal, as text_printable() gives it. */
struct printable_key volume_printable_key(const struct volume *volume, uint32_t index);
/* Puts the item's key before an error, unless it is there. Worth -1. */
int volume_blame(const struct volume *volume, uint32_t index, struct error *err);

/* For the builder: looks among the first `limit` items, published or not. */
bool volume_find_name_below(struct volume *volume, uint32_t scope, struct span name, uint32_t limit,
                            uint32_t *index);
int volume_register_name(struct volume *volume, uint32_t index, struct error *err);
