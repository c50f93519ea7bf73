/* A directory is a volume whose folders are links to other volumes. Each is opened when it is first
 * followed, and stays that version. */
#pragma once

#include "codec/volume/builder.h"

struct link;

/* Opens the volumes behind a directory's links, which share it. */
struct opener {
    int (*open)(struct opener *, const struct link *, struct volume **out, struct error *);
    void (*free)(struct opener *);
    atomic_uint owners;
};

void opener_close(struct opener *opener);
DEFINE_AUTO(opener_close)

/* Later versions of a directory share the links whose targets have not changed. */
struct link {
    atomic_uint owners;
    struct opener *opener;
    unsigned how;                  /* For the opener. */
    struct volume *_Atomic target; /* NULL until it is opened. */
    bool opening;
    struct span name;
};

/* Copies the name, and shares the opener or else the target, whichever is not NULL. */
int link_new(struct span name, struct opener *opener, unsigned how, struct volume *target,
             struct link **out, struct error *err);
struct link *link_share(struct link *link);
void link_close(struct link *link);
DEFINE_AUTO(link_close)
/* The result belongs to the link. After a failure the next call tries again. */
int link_follow(struct link *link, struct volume **out, struct error *err);

/* Shares the link, and gives its number. */
int link_add(struct volume *volume, struct link *link, uint32_t *number, struct error *err);
/* The same, and adds a folder of its name for it. */
int link_add_folder(struct builder *builder, struct link *link, uint32_t *number,
                    struct error *err);

static inline struct link *volume_link(const struct volume *volume, uint32_t number)
{
    return LIST_ITEMS(struct link *, &volume->links)[number];
}

/* Whoever can do without a file is told why it is left out. With nobody, that is an error. */
struct witness {
    void (*tell)(void *context, const struct error *why);
    void *context;
};

/* Whether an error says nothing about the file that was being opened. */
bool is_our_trouble(const struct error *err);
/* `err` holds the reason. Worth 0 if the work can go on. */
int pass_over(const struct witness *witness, struct error *err);

/* Gives a volume in which links are folders, with the items and the files of their targets. That
 * is `volume` itself, shared, if it has no links. The items of a foreign file count as kept, so
 * that a directory's own model has those of its Hurray files alone. */
int volume_flatten(struct volume *volume, const struct witness *witness, struct volume **out,
                   struct error *err);
