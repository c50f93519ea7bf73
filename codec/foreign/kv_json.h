/* The KV section as source.json spells it: plain values in "kv", wire types in "kv_types". */
#pragma once

#include "codec/base/json.h"
#include "codec/volume/kv.h"

/* Adds both keys to `object`. */
int kv_render(struct span section, json_t *object, struct error *err);
/* Appends one value in wire form, from its tag on. Without a `type`, the value suggests one. */
int kv_import_value(const json_t *value, const json_t *type, struct bytes *out, struct error *err);
