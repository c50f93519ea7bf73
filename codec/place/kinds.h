/* The kinds of files in which models keep their weights, as their names tell. */
#pragma once

#include "codec/place/place.h"

/* A folder's weights are of the first kind that it has. */
enum weights_kind {
    WEIGHTS_SAFETENSORS,
    WEIGHTS_BIN,        /* PyTorch's, as transformers, diffusers and PEFT name them. */
    WEIGHTS_CHECKPOINT, /* PyTorch's under any other name, which may be an optimizer's state. */
    WEIGHTS_GGUF,
    WEIGHTS_NONE,
};

/* Goes by the last part of the path, in either case. */
enum weights_kind weights_kind_of(const char *path);
/* The same, but a folder has none. */
enum weights_kind entry_weights_kind(const struct place_entry *entry);
/* The first that any of its files has. */
enum weights_kind listing_first_kind(const struct place_listing *listing);
/* The same for one folder. Beside a Hurray or .npy file, a checkpoint or a GGUF is only one more
 * source. */
enum weights_kind folder_weights_kind(const struct place_listing *top);

/* Whether a file that starts as this reader's is likely to be one. Many things are zips, so those
 * must be named as a .npz or a checkpoint is. */
bool reader_is_likely(const struct file_reader *reader, struct span path);
