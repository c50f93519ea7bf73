/* What `verify` checks, and what `pack` does before it writes. */
#pragma once

#include "codec/volume/volume.h"

/* Of the tensors and kept files that have data. */
struct verified {
    uint64_t tensors, files;
    uint64_t unchecked_tensors, unchecked_files; /* These have no checksums. */
};

/* Whether some had no checksums. `notice` then says so. */
bool verified_has_gaps(const struct verified *counts, struct error *notice);

struct verification {
    /* Also read every byte, and check every checksum that there is. */
    bool read_everything;
    /* Told of each faulty item. If NULL, the first fault ends the check. */
    void (*report)(void *context, const struct error *fault);
    void *context;
    struct verified *counts; /* Optional: gains what `read_everything` has read. */
};

/* Checks the buffer contents of every item. */
int volume_verify(const struct volume *volume, const struct verification *how, struct error *err);
