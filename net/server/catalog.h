/* The records of a listing, as they are written. For one thread. */
#pragma once

#include "net/server/offers.h"
#include "net/wire/conventions.h"

/* A folder, whose record is written only once something is put in it. */
struct catalog_folder {
    struct span name;
    struct catalog_folder *parent;
    bool is_written;
};

struct catalog_writer {
    struct regions *records;
    struct bytes pending; /* Not yet among those. */
    uint64_t version;     /* A hash of all of them. */
    struct catalog_folder *folder;
};

/* What follows lies in this folder, until catalog_leave(). Borrows `folder` and `name` so long. */
void catalog_enter(struct catalog_writer *w, struct catalog_folder *folder, struct span name);
/* Writes the folder that was entered last, and those around it, even if they stay empty. */
void catalog_show(struct catalog_writer *w);
void catalog_leave(struct catalog_writer *w);

/* Needs no folder, and writes none. */
void catalog_add_record(struct catalog_writer *w, enum record_type type, struct span content);
/* The records of a volume in a directory. */
int catalog_add_volume(struct catalog_writer *w, struct span records, struct error *err);
/* Large records are borrowed, and keep the offer open. It must have been described. */
int catalog_add_offer(struct catalog_writer *w, struct offer *offer, bool alone, struct error *err);
/* After this, `records` has everything. */
int catalog_flush(struct catalog_writer *w, struct error *err);
