/* Listed files that are read one after another, as the shards of a set are. They lie end to end in
 * one cached source, so the prefetch runs on from each into the next. Nothing is sent, and nothing
 * is made on the disk, until one of them is read. */
#pragma once

#include "codec/readers/open.h"
#include "net/http/target.h"

struct remote_file {
    struct bytes address; /* As in `struct aim`. */
    struct bytes label;   /* For people. */
    struct version version;
    struct short_text identity; /* In the cache. */
    char sha256[65];            /* Of its bytes, in hexadecimal; or empty. */
};

#define AUTO_REMOTE_FILE __attribute__((cleanup(remote_file_free)))

void remote_file_free(struct remote_file *file);

struct bundle;

/* Offline, `target` is NULL. `*out` needs closing even after a failure; its files outlast that. */
int bundle_new(struct target *target, const struct open_options *options, struct bundle **out,
               struct error *err);
void bundle_close(struct bundle *bundle);
DEFINE_AUTO(bundle_close)
/* Before any file is read: adds one, and gives its source. An audit of that checks its SHA-256,
 * unless part of it is shunned. */
int bundle_add(struct bundle *bundle, const struct remote_file *file, struct source **out,
               struct error *err);

/* These take such a source. */

/* That of its entry in the cache. */
struct short_text bundled_identity(const struct source *file);
/* Where it lies in the cached source. */
struct slice bundled_slice(const struct source *file);
/* Says that its header has been read, so small reads fetch whole blocks from now on. Otherwise they
 * start to once they add up to more than headers do. */
void bundled_settle(struct source *file);
