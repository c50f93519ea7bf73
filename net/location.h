/* From what the user typed as a source to its volume. */
#pragma once

#include "codec/readers/open.h"
#include "net/wire/tls.h"

#define DEFAULT_TIMEOUT_MS 30000

struct location_options {
    struct open_options open;
    struct credentials credentials;
    const char *keys; /* For a server without a listing: a file with one key a line. */
};

bool location_is_remote(const char *location);
/* Copies the location without what may be secret in an address: its query and its password. */
void location_label(const char *location, char label[PATH_MAX]);
/* The options, and what they point to, must outlive the volume. */
int location_open(const char *location, const struct location_options *options, struct volume **out,
                  struct error *err);
/* The same, with every source of a directory read; see volume_flatten(). */
int location_open_flat(const char *location, const struct location_options *options,
                       struct volume **out, struct error *err);
