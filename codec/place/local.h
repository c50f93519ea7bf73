/* The place that a local directory is. */
#pragma once

#include "codec/place/place.h"

enum reach {
    REACH_ANYWHERE,
    /* For a server: no link to a folder is listed, and none that leads outside is followed, but
     * from a snapshot of the Hub's cache to its blobs. */
    REACH_INSIDE,
};

/* The place keeps the directory open, so it is not lost if something is mounted over it. */
int local_place_open(const char *path, enum reach reach, const struct open_options *options,
                     struct place **out, struct error *err);
