/* From what the user typed as a source to its volume. */
#pragma once

#include "codec/readers/open.h"
#include "net/rdma/fabric.h"
#include "net/wire/tls.h"

#define DEFAULT_TIMEOUT_MS 30000

struct location_options {
    struct open_options open;
    struct credentials credentials;
    struct rdma_options rdma;
    const char *keys; /* For a server without a listing: a file with one key a line. */
    bool is_sharded;  /* Each partition is only its member at `shard`; see volume_shard(). */
    uint32_t shard;
};

/* Whether it is an address, and not a path. */
bool location_is_remote(const char *location);
/* Copies the location without what may be secret in an address: its query and its password. */
void location_label(const char *location, char label[PATH_MAX]);
/* Takes the query of each address out of the process list, where any user could read a signature.
 * Such an argument is replaced by a copy, which lasts. Call it first thing in main(). */
void location_hide_queries(char **argv);
/* The options, and what they point to, must outlive the volume. */
int location_open(const char *location, const struct location_options *options, struct volume **out,
                  struct error *err);
/* The same, with every source of a directory read; see volume_flatten(). */
int location_open_flat(const char *location, const struct location_options *options,
                       struct volume **out, struct error *err);

/* A location that is looked at again and again. For one thread at a time. */
struct tracker {
    const char *location; /* Both are borrowed. */
    const struct location_options *options;
    struct volume *latest;
    struct volume *whole; /* What that is a shard of, or the same. */
    struct place *place;  /* Of a folder, or of a remote set. */
    struct lease *lease;  /* Of a Level 3 server. */
};

#define AUTO_TRACKER __attribute__((cleanup(tracker_free)))

void tracker_free(struct tracker *tracker);
/* Makes `latest` what is there now. That shares what has not changed with the volume before it, and
 * stays the same one if nothing has, or if it is a live stream. With `may_lag`, what was there
 * a moment ago will do. */
int tracker_update(struct tracker *tracker, bool may_lag, struct error *err);
