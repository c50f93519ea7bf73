/* A view's values as text. */
#pragma once

#include "codec/inspect/view.h"

/* Appends what NumPy's print() writes. Of a large view only the edges are read and shown. */
int print_as_numpy(const struct specimen *specimen, const struct view *view, struct bytes *out,
                   struct error *err);

/* Hands on all the values as nested JSON arrays, a piece at a time. */
int print_as_json(const struct specimen *specimen, const struct view *view,
                  const struct consumer *consumer, struct error *err);

/* A float has its exact value, and a complex number is an array of two. As in a sidecar, NaN, the
 * infinities and integers past 2^63-1 are strings. NULL if memory has run out. */
json_t *json_from_number(enum dtype_kind kind, struct number number);
