/* One page of the answer to S3's ListObjectsV2. */
#pragma once

#include "net/place/manifest.h"

/* Adds its objects and common prefixes, by their keys less `root`. Gives how many there were,
 * folder markers included; and the token for the next page, or NULL. The caller frees that. */
int prefix_page_parse(struct span body, const char *root, struct manifest *manifest, size_t *count,
                      char **next, struct error *err);
