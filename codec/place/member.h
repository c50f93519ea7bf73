/* One file of a folder that is being read as a whole. */
#pragma once

#include "codec/place/place.h"
#include "codec/volume/graft.h"

struct member {
    const char *path; /* From the folder. Borrowed. */
    struct opened file;
    struct volume *volume; /* NULL if it holds no tensors. */
    struct graft graft;
};

void member_free(struct member *member);
DEFINE_AUTO(member_free)

/* Hands out the files of one folder. */
struct members {
    struct place *place;
    const char *folder;
    json_t *numbers;      /* Of the files that were read ahead, by their paths. */
    struct member **read; /* By those numbers; NULL once it is handed out. */
};

void members_free(struct members *members);
/* Reads the tensors of the files whose paths are the keys of `paths` all at once, if the place
 * gains by that. A file that is absent or invalid fails later, when its turn comes. */
int members_read_ahead(struct members *members, json_t *paths, struct error *err);
/* The caller frees `*out`, also on failure. */
int member_open(struct members *members, const char *path, struct member **out, struct error *err);
/* Gives the member its volume. */
int member_read(const struct members *members, struct member *member, struct error *err);

/* Appends a `struct part` for each buffer, once the member's items have been grafted. */
void member_list_parts(const struct member *member, struct bytes *parts);
