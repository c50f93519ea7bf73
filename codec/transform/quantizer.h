/* Lays a tensor out in blocks, and makes the two buffers that hold them. */
#pragma once

#include "codec/transform/coder.h"
#include "codec/transform/schemes.h"

/* Whether an axis of that shape suits the scheme's blocks. */
bool quantizer_suits(const struct scheme *scheme, const struct descriptor *d);
/* Then completes a row-major descriptor that has the scheme's code type, and no buffers. */
void quantizer_describe(const struct scheme *scheme, struct descriptor *d);

/* Gathers the loss of a tensor as its codes are read, each once. */
struct loss_tally {
    pthread_mutex_t mutex;
    struct loss loss;
};

struct quantizing {
    const struct scheme *scheme;
    struct input input;           /* The values in row-major order. */
    const struct dtype *shown_as; /* A value that this cannot hold is an error, as is a NaN. */
    struct loss_tally *tally;
};

/* Makes the two buffers of a descriptor that was described above. The caller closes `codes`, and
 * `scales` lasts as long. */
int quantizer_new(const struct quantizing *what, const struct descriptor *d, struct source **codes,
                  struct source **scales, struct error *err);
