/* A place lists and opens files. Paths in it are relative, and its top is "". Everything that knows
 * about models and directories works on any place. Safe to use from many threads. */
#pragma once

#include "codec/readers/open.h"

enum { MAX_FOLDER_DEPTH = 32 };
enum { MAX_REREADS = 16 }; /* Of a folder that is replaced while it is read. */

struct place_entry {
    const char *name;
    bool is_folder;
    const char *flaw;   /* Why it can be neither listed nor opened, or NULL. */
    struct stamp stamp; /* Of a file, if the listing is `stamped`; otherwise 0. */
    uint64_t size;      /* Likewise. */
};

struct place_listing {
    bool stamped;         /* Set it before listing. It may cost a look at each file. */
    struct bytes entries; /* struct place_entry, in natural order (2 before 10). */
    struct arena names;
    uint64_t hidden, excluded; /* Entries that are not among them. */
    int64_t modified;
    int origin; /* As in struct opened. */
};

#define AUTO_PLACE_LISTING __attribute__((cleanup(place_listing_free)))
#define PLACE_LISTING_NONE ((struct place_listing){.origin = -1})
#define PLACE_LISTING_STAMPED ((struct place_listing){.stamped = true, .origin = -1})

struct place;

/* Both fail with ENOENT if there is no such path, and with ENOTDIR or EISDIR if it is a file where
 * a folder is wanted, or the reverse. */
struct place_ops {
    /* Calls place_listing_add() for each entry that place_wants(). */
    int (*list)(struct place *, const char *folder, struct place_listing *, struct error *);
    int (*open)(struct place *, const char *path, struct opened *, struct error *);
    void (*close)(struct place *);
};

struct place {
    const struct place_ops *ops;
    atomic_uint owners;
    struct open_options options; /* What they point to must outlive the place. */
    unsigned concurrency;        /* Files that are worth opening and reading at once; 0 is 1. */
    bool judges_by_name;         /* A look at each file would cost too much. */
};

/* Adds an owner, and returns the place. Each owner closes it, and the last one frees it. */
struct place *place_share(struct place *place);
void place_close(struct place *place);
DEFINE_AUTO(place_close)

/* Their errors name the path. */
int place_list(struct place *place, const char *folder, struct place_listing *out,
               struct error *err);
int place_open(struct place *place, const char *path, struct opened *out, struct error *err);
void place_listing_free(struct place_listing *listing);
/* Empties it for another attempt; and what to say after the last. */
void place_listing_clear(struct place_listing *listing);
int fail_restless(struct error *err);

/* Either may be empty. */
int path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *err);
/* Gives NULL if there is none. */
const struct place_entry *listing_find(const struct place_listing *listing, const char *name);
struct stamp listing_stamp(const struct place_listing *listing);
bool listing_has_file(const struct place_listing *listing, const char *name);
/* Tells the place's witness of an entry's flaw. Worth 0 if the work can go on without it. */
int place_pass_over(struct place *place, const char *path, const char *flaw, struct error *err);
/* Gives the reader that a file is for, or NULL. Judges by the name if it can, and otherwise by the
 * first bytes: it fails if those cannot be read. `file` is NULL unless it is open already. */
int place_reader_of(struct place *place, const char *path, const struct opened *file,
                    const struct file_reader **out, struct error *err);

/* For `list`. Hidden and excluded entries are not wanted, and are counted. */
bool place_wants(const struct place *place, const char *folder, const char *name,
                 struct place_listing *listing);
int place_listing_add(struct place_listing *listing, struct place_entry entry, struct error *err);
