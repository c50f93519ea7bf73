/* Files that are named as shards, such as model-00002-of-00004.safetensors. */
#pragma once

#include "codec/base/io.h"
#include "codec/base/json.h"

/* Each gives any other path as it is. The first is the same for all shards of one set, and for no
 * other file; the second is the path that the set would have as one file. */
int shard_set_name(const char *path, char out[PATH_MAX], struct error *err);
int shard_strip(const char *path, char out[PATH_MAX], struct error *err);

/* Whether it is one of a set that counts from 1. */
bool is_shard(const char *path);
/* For those: gives an object whose keys are the paths of all shards of this one's set. */
int shard_siblings(const char *path, json_t **out, struct error *err);

/* `files` is an object whose keys are paths. Fails with the name of a shard that some of them lack,
 * unless those are all among the keys of `exempt`, which may be NULL. */
int shards_check(json_t *files, const json_t *exempt, struct error *err);
