/* Which files of a folder are its main weights. */
#pragma once

#include "codec/place/kinds.h"

#define MAX_JSON_SIZE (256 * MIB) /* Of a config or an index. */

/* Both are JSON objects, or NULL if there are no main weights. */
struct weights {
    json_t *files; /* Its keys are their paths, in order. */
    json_t *map;   /* From an index: for each tensor, its file. NULL if every tensor counts. */
    char index[NAME_MAX + 1]; /* The file that chose them, or empty. */
};

#define AUTO_WEIGHTS __attribute__((cleanup(weights_free)))

void weights_free(struct weights *weights);

/* Where the suffix of its files stands in an index's name, or NULL. A variant's is
 * NAME.safetensors.index.fp16.json, or NAME.safetensors.fp16.index.json. */
const char *index_suffix(const char *name, enum weights_kind kind);

/* `top` is the listing of `folder`. */
int weights_choose(struct place *place, const char *folder, const struct place_listing *top,
                   struct weights *out, struct error *err);
int weights_of_index(struct place *place, const char *folder, const char *index,
                     struct weights *out, struct error *err);

/* Whether it has safetensors or PyTorch weights, and a file that tells a loader what they are. */
bool is_model_folder(struct place *place, const char *folder, const struct place_listing *top);
/* Whether it has such a file, which is quicker to tell than listing it. */
bool has_model_marker(struct place *place, const char *folder);
