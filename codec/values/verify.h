#pragma once

#include "codec/volume/volume.h"

struct verification {
    /* Also read every byte, which finds bad frames, bad sectors and lost objects. */
    bool read_everything;
    /* Told of each faulty item. If NULL, the first fault ends the check. */
    void (*report)(void *context, const struct error *fault);
    void *context;
};

/* Checks the buffer contents of every item. */
int volume_verify(const struct volume *volume, const struct verification *how, struct error *err);
