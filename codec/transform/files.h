/* What becomes of a folder's files when tensors in them have been transformed. */
#pragma once

#include "codec/volume/graft.h"

/* Copies the kept files, as graft_files() does. `changed` says of each item of the input whether it
 * has been replaced. A file with such a tensor is made anew, as safetensors; if that gives it a new
 * name, a line in `notes` says so. */
int files_follow_tensors(struct graft *graft, const bool *changed, struct bytes *notes,
                         struct error *err);
