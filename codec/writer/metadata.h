/* Takes back what a copy of a mounted tree has in .hurray/: KV entries, and a folder's files. */
#pragma once

#include "codec/volume/volume.h"

#define SOURCE_JSON ".hurray/source.json"

/* Leaves `*source` NULL if the folder has no source.json. */
int metadata_load(const char *folder, json_t **source, struct error *err);
/* `items` has the volume's items by their paths, if `source` lists weights. */
int metadata_import(const char *folder, json_t *source, const json_t *items, struct volume *volume,
                    struct error *err);
