/* The protocol has no listing, range read or removal. Ours are ordinary messages for keys under
 * ".hurray/", which carry uint8 tensors. docs/protocol.md describes them for other peers. */
#pragma once

#include "codec/base/bytes.h"

#define RESERVED_PREFIX ".hurray/"
#define CATALOG_KEY RESERVED_PREFIX "catalog"  /* May be followed by "/PATH". */
#define RANGE_KEY RESERVED_PREFIX "range/"     /* GENERATION/ITEM/BUFFER/OFFSET/LENGTH/VOLUME */
#define CHECKED_KEY RESERVED_PREFIX "checked/" /* The same, but it needs no confirmation. */
#define CHANGES_KEY                                                                                \
    RESERVED_PREFIX "changes/"           /* VERSION/PATH: the catalog, unless it is that one. */
#define HOLD_KEY RESERVED_PREFIX "hold/" /* GENERATION/VOLUME */
#define RELEASE_KEY                                                                                \
    RESERVED_PREFIX "release"             /* All that has had no HOLD_KEY since the last one.      \
                                           */
#define STORE_KEY RESERVED_PREFIX "store" /* Whether the next two may be used. */
#define CONTAINER_KEY RESERVED_PREFIX "container/" /* KEY: the bytes of a stored container. */
#define REMOVE_KEY RESERVED_PREFIX "remove/"       /* KEY */

#define MAX_CATALOG_SIZE GIB

/* A catalog is a run of records: a type of one byte, a 32-bit size, and the content. */
enum { RECORD_HEADER_SIZE = 5 };
enum record_type {
    RECORD_VOLUME = 1, /* u16-counted generation, i64 time, id. Numbers the items that follow. */
    RECORD_ITEM,       /* u16-counted name, descriptor. */
    RECORD_KV,         /* A container's KV section. */
    RECORD_FOLDER,     /* Its name. What follows is inside it. */
    RECORD_FOLDER_END,
    RECORD_ABOUT,      /* u8 format, and a KV section or nothing. Of the volume alone. */
    RECORD_ATTACHMENT, /* u16-counted path, u64 size. Ranges number it like one more item. */
    RECORD_CHECKED,    /* Empty. The server answers CHECKED_KEY. */
    RECORD_HELD,       /* A generation that the server now keeps for this connection. */
    RECORD_LEFT_OUT,   /* Text: a source that cannot be read, and why. */
    RECORD_VERSION,    /* Of the catalog, for CHANGES_KEY. */
    RECORD_SUMS,       /* u32 item, u8 bits of the block size, the checksums of its blocks. */
    RECORD_VOUCHED,    /* Empty. The server checks all of the volume's data before it sends it. */
};

/* A record whose content is a counted string, or nothing if `counted` is NULL, and then the rest.
 */
static inline void record_put(struct bytes *out, enum record_type type, const struct span *counted,
                              struct span rest)
{
    bytes_number(out, type, 1);
    bytes_number(out, (counted ? 2 + counted->size : 0) + rest.size, 4);
    if (counted)
        bytes_counted(out, *counted, 2);
    bytes_put(out, rest);
}
