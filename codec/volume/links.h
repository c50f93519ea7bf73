/* A directory is a volume whose folders are links to other volumes. Each is opened when it is first
 * followed, and stays that version. */
#pragma once

#include "codec/volume/builder.h"

/* Opens the volumes behind a directory's links. */
struct opener {
    int (*open)(struct opener *, struct span name, unsigned how, struct volume **out,
                struct error *);
    void (*close)(struct opener *);
};

struct link {
    struct span name;
    unsigned how;          /* For the opener. */
    struct volume *target; /* NULL until it is opened. */
};

/* Takes over the opener, also on failure. It may be NULL if every link comes with its target. */
int links_new(struct volume *volume, struct opener *opener, struct error *err);
void links_free(struct links *links);

/* Copies the name, shares the target, and gives the link's number. */
int link_add(struct volume *volume, struct link link, uint32_t *number, struct error *err);
/* The same, and adds a folder of that name for it. */
int link_add_folder(struct builder *builder, struct link link, uint32_t *number, struct error *err);
/* The result belongs to the volume. After a failure the next call tries again. */
int link_follow(struct volume *volume, uint32_t number, struct volume **out, struct error *err);

/* Whoever can do without a file is told why it is left out. If there is nobody, that is an error.
 */
struct witness {
    void (*tell)(void *context, const struct error *why);
    void *context;
};

/* `err` holds the reason. Worth 0 if the work can go on. */
int pass_over(const struct witness *witness, struct error *err);

/* Gives a volume in which links are folders, with the items and the files of their targets. That
 * is `volume` itself, shared, if it has no links. The items of a foreign file count as kept, so
 * that a directory's own model has those of its Hurray files alone. */
int volume_flatten(struct volume *volume, const struct witness *witness, struct volume **out,
                   struct error *err);
