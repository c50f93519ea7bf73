/* GGUF, the format of llama.cpp. */
#pragma once

#include "codec/volume/volume.h"

#define GGUF_SUFFIX ".gguf"

/* The advice of a volume that is only some of a split file. */
extern const char gguf_part_advice[];

/* Fails if the metadata is that of a split file, whose tensors the volume does not have exactly. */
int gguf_check_whole(const struct volume *volume, struct error *err);
