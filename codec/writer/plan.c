#include "codec/writer/plan.h"

#include <sys/stat.h>

#include "codec/source/file.h"
#include "codec/values/verify.h"
#include "codec/volume/kv.h"

int plan_new(bool needs_names, struct plan **out, struct error *err)
{
    AUTO(plan_free) struct plan *plan = NULL;
    NEW(plan, 1, err);
    plan->needs_names = needs_names;
    TRY(volume_new(&plan->volume, err));
    TRY(regions_new(&plan->data, err));
    plan->volume->source = &plan->data->source;
    TRY(builder_new(plan->volume, (struct read_rules){0}, &plan->builder, err));
    TRY(regions_new(&plan->kv, err));
    if (!(plan->kv_keys = json_object()))
        return fail_memory(err);
    *out = TAKE(plan);
    return 0;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    builder_free(plan->builder);
    volume_free(plan->volume);
    regions_free(plan->kv);
    json_decref(plan->kv_keys);
    free(plan);
}

/* "000003" at the top, and "HEAD.3" in a composite, as the reference names members. */
static void name_for_position(const struct plan *plan, struct bytes *name)
{
    uint32_t position;
    uint32_t parent = builder_next_place(plan->builder, &position);
    if (parent != VOLUME_ROOT)
        bytes_put(name, item_name(volume_item(plan->volume, parent)));
    bytes_printf(name, parent == VOLUME_ROOT ? "%06u" : ".%u", position);
}

int plan_add_item(struct plan *plan, struct span descriptor, struct span name, struct error *err)
{
    AUTO_BYTES struct bytes made = {0};
    if (!plan->needs_names) {
        name.size = 0;
    } else if (!name.size) {
        name_for_position(plan, &made);
        TRY(bytes_check(&made, err));
        name = bytes_span(&made);
    }
    REQUIRE(utf8_valid(name), err, "the name '%.*s' is not UTF-8", SPAN_FORMAT(name));
    return builder_add(plan->builder,
                       &(struct new_item){descriptor, name, plan->data->source.size, 0}, err);
}

int plan_add_descriptor(struct plan *plan, const struct descriptor *d, struct span name,
                        struct error *err)
{
    AUTO_BYTES struct bytes encoded = {0};
    TRY(descriptor_encode(d, &encoded, err));
    return plan_add_item(plan, bytes_span(&encoded), name, err);
}

int plan_add_foreign(struct plan *plan, struct source *file, struct span name,
                     const struct foreign_tensor *tensor, struct error *err)
{
    static const uint8_t zeros[2];
    const struct dtype *type = tensor->type;
    struct descriptor d;
    struct source *converted;
    descriptor_init(&d, type->tag,
                    tensor->column_major && tensor->rank ? LAYOUT_COLUMN_MAJOR : LAYOUT_ROW_MAJOR,
                    tensor->rank, tensor->shape);
    descriptor_add_buffer(&d, written_size(type->bits, descriptor_elements(&d)));
    TRY(plan_add_descriptor(plan, &d, name, err));

    if (type->kind == KIND_BOOL) {
        TRY(packed_bools_open(file, tensor->size, tensor->offset, &converted, err));
    } else if (tensor->big_endian) {
        TRY(swapped_bytes_open(file, tensor->size, tensor->offset,
                               dtype_width(type) / (type->kind == KIND_COMPLEX ? 2 : 1), &converted,
                               err));
    } else {
        TRY(regions_add_range(plan->data, file, tensor->size, tensor->offset, err));
        return regions_add_bytes(plan->data, span_at(zeros, d.buffers[0].size - tensor->size), err);
    }
    return regions_add_whole(plan->data, converted, err);
}

static bool has_kv(const struct plan *plan, struct span key)
{
    return json_object_getn(plan->kv_keys, (const char *)key.data, key.size) != NULL;
}

int plan_add_kv(struct plan *plan, struct span key, struct span value, struct error *err)
{
    REQUIRE(key.size && key.size <= UINT16_MAX && utf8_valid(key), err,
            "a metadata key must be 1 to 65535 bytes of UTF-8, unlike '%.*s'", SPAN_FORMAT(key));
    if (has_kv(plan, key))
        return 0;
    if (json_object_setn_new_nocheck(plan->kv_keys, (const char *)key.data, key.size, json_true()))
        return fail_memory(err);
    TRY(regions_add_bytes(plan->kv, span_at(&key.size, 2), err));
    TRY(regions_add_bytes(plan->kv, key, err));
    return regions_add_bytes(plan->kv, value, err);
}

int plan_attach_file(struct plan *plan, const char *path, const char *relative_path,
                     struct error *err)
{
    AUTO(source_close) struct source *file = NULL;
    char key[PATH_MAX];
    uint8_t start[5] = {KV_BYTES};
    TRY(path_format(key, err, KV_FILE_PREFIX "%s", relative_path));
    if (has_kv(plan, span_of(key)))
        return 0;
    TRY(file_source_by_path(path, &file, err));
    store_le(start + 1, file->size, 4);
    TRY(plan_add_kv(plan, span_of(key), span_at(start, sizeof start), err));
    return regions_add_whole(plan->kv, TAKE(file), err);
}

int plan_add_input(struct plan *plan, const char *path, struct error *err)
{
    struct stat status;
    bool folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return folder ? import_folder(plan, path, err) : import_file(plan, path, err);
}

int plan_save(struct plan *plan, bool group, struct write_options options, const char *path,
              struct error *err)
{
    TRY(builder_finish(plan->builder, err));
    if (group)
        TRY(plan_group(plan, err));
    TRY(volume_verify(plan->volume, &(struct verification){0}, err));
    options.kv = &plan->kv->source;
    options.kv_count = (uint32_t)json_object_size(plan->kv_keys);
    return volume_save(plan->volume, &options, path, err);
}
