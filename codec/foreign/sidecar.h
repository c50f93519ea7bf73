/* A descriptor as JSON, and back without loss. docs/sidecar.schema.json describes it. */
#pragma once

#include "codec/volume/volume.h"

/* Appends the sidecar as its file holds it, or with its "path" as one line of a listing. */
int sidecar_write(const struct volume *volume, uint32_t index, struct bytes *out,
                  struct error *err);
int sidecar_write_line(const struct volume *volume, uint32_t index, struct bytes *out,
                       struct error *err);

#define SIZE_NOT_GIVEN UINT64_MAX

/* Fills in `d`, whose spans then point into `arena`. It leaves to the caller what depends on other
 * files: buffer sizes that are SIZE_NOT_GIVEN, and a head's member count. Errors name the key. */
int sidecar_import(json_t *sidecar, struct descriptor *d, struct arena *arena, struct error *err);
