/* The place that the objects beside one object are. It cannot list: it finds each by asking for it.
 */
#pragma once

#include "net/place/depot.h"

/* Reads the object, whose address_file_name() is `name`, or the set that it stands for. Shares
 * `target`, which is NULL offline. */
int siblings_read(struct target *target, const char *location, const char *name,
                  struct opening *opening, struct error *err);
