/* Numbers as NumPy 2.3 and later write them with the default options. Floats that it lacks are
 * written as float32, which holds them all. */
#pragma once

#include "codec/inspect/elements.h"

/* Appends what str() gives for a scalar. */
void notation_scalar(const struct dtype *type, struct number number, struct bytes *out);

/* How the floats of an array are written so that they line up. */
struct column {
    const struct dtype *type;
    bool scientific, plus;
    int before, after, exponent; /* The characters before the point, and the digits after it. */
};

struct notation {
    const struct dtype *type;
    struct column real, imaginary; /* Of an integer, only `real.before` counts. */
};

/* Looks at all the elements that will be written. */
struct notation notation_for(const struct elements *shown);
/* Appends one of those elements. */
void notation_element(const struct notation *notation, struct number number, struct bytes *out);
