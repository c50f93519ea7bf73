/* Reads a folder of a place as one volume: the main weights at the top, the tensors of each other
 * file in a folder of its name, and every file kept, so that nothing of it is lost. */
#pragma once

#include "codec/place/survey.h"

/* The volume does not need the place. If the folder is replaced meanwhile it starts again, so that
 * the volume is of one version. */
int folder_read(struct place *place, const char *folder, struct volume **out, struct error *err);
/* Reads a sharded set as if it were one file. `name` is its index or, of a split GGUF, any of its
 * files, at the top of the place. */
int sharded_set_read(struct place *place, const char *name, struct volume **out, struct error *err);
