/* Puts the inputs of `pack` into one volume, whose buffers still lie in theirs. */
#pragma once

#include "codec/volume/builder.h"
#include "codec/volume/kv.h"
#include "codec/volume/links.h"

enum target {
    TARGET_CONTAINER,    /* Every item gets a name. */
    TARGET_STREAM,       /* Names, files and metadata go. */
    TARGET_NAMED_STREAM, /* The same, but names stay, to choose tensors by. */
};

struct merger {
    struct volume *volume;
    struct builder *builder;
    enum target target;
    struct witness witness; /* Of metadata that is left out. */
    struct kv_list kv;
    json_t *paths; /* For each file: its number among the kept ones, or null if it is attached. */
};

#define AUTO_MERGER __attribute__((cleanup(merger_free)))

/* Free the merger afterwards, also on failure. */
int merger_begin(struct merger *merger, enum target target, struct witness witness,
                 struct error *err);
void merger_free(struct merger *merger);
/* Fails if an item's name is taken, or a file's path, by one with other bytes. */
int merger_add(struct merger *merger, struct volume *input, struct error *err);
/* The result needs neither the merger nor the inputs. */
int merger_finish(struct merger *merger, struct volume **out, struct error *err);
