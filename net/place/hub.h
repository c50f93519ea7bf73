/* A repository on the Hugging Face Hub. */
#pragma once

#include "net/place/depot.h"

/* Reads what an hf:// address names, at the commit that its revision has now; offline, at the one
 * that it had when it was last read. */
int hub_read(const char *location, struct opening *opening, struct error *err);
