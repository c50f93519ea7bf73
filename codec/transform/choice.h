/* Which tensors `--only` and `--except` choose. */
#pragma once

#include "codec/volume/volume.h"

struct choice {
    struct bytes only, except; /* const char *. Borrowed. */
    uint8_t *found;            /* For each glob of both: what it matches. */
};

/* Looks at every tensor. Fails if a glob of `only` matches none; one of `except` gets a note. */
int choice_begin(struct choice *choice, const struct volume *volume, struct bytes *notes,
                 struct error *err);
void choice_free(struct choice *choice);

enum verdict {
    NOT_CHOSEN,
    CHOSEN,
    SINGLED_OUT, /* By a glob of `only` that matches nothing with two or more dimensions. */
};

/* After choice_begin(), for any tensor of that volume. */
int choice_judge(const struct choice *choice, const struct volume *volume, uint32_t index,
                 enum verdict *out, struct error *err);
