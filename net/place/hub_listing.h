/* What the Hub's API says of a revision and of its files. */
#pragma once

#include "net/http/hub_address.h"
#include "net/place/manifest.h"

/* A large file's tag is this, and then the SHA-256 of its bytes. */
#define HUB_LARGE_TAG "lfs "

/* It is noted as it is, for use offline. */
struct hub_commit {
    char id[65];                    /* In hexadecimal. */
    char repository[HUB_NAME_ROOM]; /* Its present name, or empty. */
    int64_t modified;               /* Or 0. */
    bool is_gated;
};

/* Reads the answer about a revision. Fails unless that names a commit. */
int hub_commit_parse(struct span body, struct hub_commit *out, struct error *err);
/* Adds one page of a tree. A file's tag names its content, or failing that the commit's file. */
int hub_page_parse(struct span body, const struct hub_commit *commit, struct manifest *manifest,
                   struct error *err);
