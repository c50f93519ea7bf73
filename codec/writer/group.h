/* Gathers tensors into groups by their dotted names. */
#pragma once

#include "codec/volume/volume.h"

/* `pack --group`: "h.0.attn.weight" goes into the groups "h", "h.0" and "h.0.attn", and keeps its
 * name. Every item of `flat` has one. Composites then nest at most `depth` deep, if they did
 * before. */
int volume_group(struct volume *flat, unsigned depth, struct volume **out, struct error *err);
