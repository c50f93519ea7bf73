/* source.json and status.json, in .hurray/. */
#include "codec/foreign/kv_json.h"
#include "codec/foreign/safetensors.h"
#include "codec/volume/stem.h"
#include "fs/tree/node.h"

static int add_json(const json_t *json, struct regions *out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(json_write(json, true, &text, err));
    return regions_add_bytes(out, bytes_span(&text), err);
}

static json_t *counts_json(const struct volume *volume)
{
    struct totals all = volume->feed && volume->feed->window
                            ? window_totals(volume->feed->window)
                            : volume_totals(volume, 0, volume->count);
    return json_pack("{so so so so}", "tensors", json_from_u64(all.tensors), "composites",
                     json_from_u64(all.composites), "buffers", json_from_u64(all.buffers),
                     "data_bytes", json_from_u64(all.data_size));
}

static json_t *summary_json(struct volume *volume, json_t *counts)
{
    LOCK(&volume->mutex);
    json_t *container = volume->format == FORMAT_CONTAINER
                            ? json_sprintf("1.%u", volume->container_minor)
                            : json_null();
    return json_pack("{ss? so s{ss so}}", "format", volume->format_name, "counts", counts,
                     "versions", "hurrayfs", HURRAYFS_VERSION, "container", container);
}

static int add_weights_file(const struct volume *volume, const struct kept *file, json_t *weights,
                            struct error *err)
{
    AUTO(json_decref) json_t *tensors = json_array();
    for (uint32_t i = 0; i < file->part_count; i++) {
        AUTO_BYTES struct bytes path = {0};
        stem_path(volume, kept_parts(volume, file)[i].item, &path);
        TRY(bytes_check(&path, err));
        TRY(json_push(tensors, json_from_text(bytes_span(&path)), err));
    }
    AUTO(json_decref) json_t *name = json_from_text(file->path);
    return json_object_set(weights, json_string_value(name), tensors) ? fail_memory(err) : 0;
}

/* With this, `pack` can give each weights file of a copied tree its tensors again. */
static int add_weights(const struct volume *volume, json_t *source, struct error *err)
{
    TRY(json_put(source, "weights", json_object(), err));
    LIST_EACH(const struct kept, file, &volume->kept)
        if (file->part_count && span_has_suffix(file->path, SAFETENSORS_SUFFIX))
            TRY(add_weights_file(volume, file, json_object_get(source, "weights"), err));
    return 0;
}

bool has_own_files(const struct volume *volume)
{
    return !volume->growing && volume->was_folder && volume->format != FORMAT_DIRECTORY;
}

int source_json_content(struct branch *root, struct regions *out, struct error *err)
{
    struct volume *volume = root->volume;
    struct branch *flat;
    TRY(branch_flatten(root, &flat, err));
    AUTO(json_decref) json_t *source = summary_json(volume, counts_json(flat->volume));
    TRY(kv_render(volume_kv(volume), source, err));
    if (has_own_files(volume))
        TRY(add_weights(volume, source, err));
    return add_json(source, out, err);
}

static int describe_damage(struct volume *volume, json_t *status, struct error *err)
{
    LOCK(&volume->mutex);
    return volume->damage ? json_put(status, "damage", json_string(volume->damage), err) : 0;
}

int status_json_content(struct branch *root, struct regions *out, struct error *err)
{
    struct volume *volume = root->volume;
    AUTO(json_decref) json_t *status = json_object();
    TRY(root->tree->options.status(root->tree->options.context, status, err));
    if (volume->source)
        TRY(source_describe(volume->source, status, err));
    if (volume->feed)
        TRY(volume->feed->describe(volume->feed, status, err));
    TRY(describe_damage(volume, status, err));
    return add_json(status, out, err);
}
