/* The place that a local directory is. */
#pragma once

#include "codec/place/place.h"

enum reach {
    REACH_ANYWHERE,
    /* For a server: no link to a folder is listed, and none that leads outside is followed, but
     * from a snapshot of the Hub's cache to its blobs. Nor is a Hurray mount looked into. */
    REACH_INSIDE,
};

/* The place keeps the directory open, so it is not lost if something is mounted over it. */
int local_place_open(const char *path, enum reach reach, const struct open_options *options,
                     struct place **out, struct error *err);
/* The same, but `*place` may be open already. It stays if the path still leads there, or to a
 * Hurray mount that has covered it since. */
int local_place_renew(const char *path, enum reach reach, const struct open_options *options,
                      struct place **place, struct error *err);
/* The same directory, with only what this user could read. Borrows the user. */
int local_place_for(const struct place *place, const struct user *user, struct place **out,
                    struct error *err);
