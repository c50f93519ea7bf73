/* Copies items from one volume into another, which then shares their sources. No data moves. Every
 * transform of a volume is made of this. */
#pragma once

#include "codec/volume/builder.h"
#include "codec/volume/kept.h"

#define NOT_COPIED UINT32_MAX

enum naming {
    NAMES_KEPT,
    NAMES_FOR_ALL, /* Unnamed ones become "000003", or in a composite "HEAD.3". */
    NAMES_DROPPED,
};

struct graft {
    struct builder *builder;
    struct volume *from;
    uint32_t first_source;
    uint32_t *copies; /* For each item: the number of its copy, or NOT_COPIED. */

    /* The caller may change these between items. They do not apply to folders. */
    enum naming naming;
    size_t dropped;     /* Bytes taken from the start of each name, */
    struct span prefix; /* and what is put there. */
};

#define AUTO_GRAFT __attribute__((cleanup(graft_free)))

/* Borrows `from`, and passes on its sources, its origins, its time and what it has to tell. */
int graft_begin(struct graft *graft, struct builder *builder, struct volume *from,
                struct error *err);
void graft_free(struct graft *graft);

/* Copies an item with all that is inside it. A link becomes an empty folder. */
int graft_item(struct graft *graft, uint32_t index, struct error *err);
int graft_all(struct graft *graft, struct error *err);
/* Copies the item alone. The caller adds something for each of its members, and then leaves it. */
int graft_enter(struct graft *graft, uint32_t index, struct error *err);
int graft_leave(struct graft *graft, uint32_t index, struct error *err);
/* After the items have been published: copies the kept files into the folder `under`, which is
 * empty or ends in a slash. Linked ones are left out. */
int graft_files(struct graft *graft, struct span under, struct error *err);
int graft_file(struct graft *graft, struct kept file, struct span under, struct error *err);
/* The number that a source of `from` has now. */
uint32_t graft_source(const struct graft *graft, uint32_t number);
