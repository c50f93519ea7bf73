/* A source that stands for all the files of a remote place, in a volume that was read from several.
 * It has no bytes to give. It tells a mount that they come through the cache, and how many there
 * are; and status.json what the largest file would. */
#pragma once

#include "codec/volume/volume.h"

/* Its size is 0 until files are counted in. */
int summary_new(struct source **out, struct error *err);
/* Counts a file in. */
void summary_add(struct source *summary, struct source *file);
/* Makes it the volume's source, unless that has one. */
void summary_attach(struct source *summary, struct volume *volume);
