/* One input file of `pack`: safetensors, the index of a sharded set, .npy, or Hurray. */
#include <sys/stat.h>

#include "codec/foreign/npy.h"
#include "codec/foreign/safetensors.h"
#include "codec/source/file.h"
#include "codec/volume/kv.h"
#include "codec/volume/sniff.h"
#include "codec/writer/plan.h"

struct import {
    struct plan *plan;
    struct source *file;
    json_t *missing; /* Of a sharded set: the tensors that no shard has brought yet. */
};

static int add_tensor(void *context, struct span name, const struct foreign_tensor *tensor,
                      struct error *err)
{
    struct import *import = context;
    REQUIRE(name.size || !import->plan->needs_names, err,
            "a tensor has an empty name, which a container cannot hold");
    json_object_deln(import->missing, (const char *)name.data, name.size);
    return plan_add_foreign(import->plan, import->file, name, tensor, err);
}

static int add_metadata(void *context, struct span key, struct span value, struct error *err)
{
    AUTO_BYTES struct bytes encoded = {0};
    bytes_number(&encoded, KV_STRING, 1);
    bytes_counted(&encoded, value, 4);
    TRY(bytes_check(&encoded, err));
    return plan_add_kv(((struct import *)context)->plan, key, bytes_span(&encoded), err);
}

static int import_npy(struct import *import, const char *path, struct error *err)
{
    struct foreign_tensor tensor;
    struct span name = span_of(path_basename(path));
    name.size -= span_ends_with(name, ".npy") ? 4 : 0;
    TRY(npy_read_header(import->file, &tensor, err));
    return plan_add_foreign(import->plan, import->file, name, &tensor, err);
}

static int import_hurray(struct plan *plan, const char *path, struct error *err)
{
    AUTO(volume_free) struct volume *input = NULL;
    int fd;
    TRY(open_local(path, &fd, err));
    TRY(volume_open_fd(fd, &(struct open_options){0}, &input, err));
    struct source *source = input->source;
    TRY(regions_own(plan->data, TAKE(input->source), err));

    for (uint32_t index = 0; index < input->count; index++) {
        const struct item *item = volume_item(input, index);
        TRY(plan_add_item(plan, item_descriptor(item), item_name(item), err));
        for (unsigned i = 0; i < item->buffer_count; i++)
            TRY(regions_add_range(plan->data, source, item_buffer(item, i).size,
                                  item_buffer(item, i).offset, err));
    }
    struct kv_entry entry;
    for (struct cursor entries = kv_begin(input->kv); kv_next(&entries, &entry);)
        TRY(plan_add_kv(plan, entry.key, entry.encoded, err));
    return 0;
}

static int import_by_content(struct import *import, const char *path, struct error *err)
{
    struct stat status;
    enum file_kind kind = FILE_STREAM;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode)) {
        TRY(file_source_by_path(path, &import->file, err));
        TRY(regions_own(import->plan->data, import->file, err));
        TRY(sniff(import->file, &kind, err));
    }
    REQUIRE(kind != FILE_UNKNOWN, err, "not a safetensors, .npy or Hurray file");
    if (kind == FILE_SAFETENSORS)
        return safetensors_read(
            import->file, &(struct safetensors_visitor){add_tensor, add_metadata, import}, err);
    return kind == FILE_NPY ? import_npy(import, path, err)
                            : import_hurray(import->plan, path, err);
}

static int import_shard(struct import *import, const char *index_path, const json_t *name,
                        struct error *err)
{
    char path[PATH_MAX];
    const char *text = json_string_value(name);
    REQUIRE(text && *text != '/' && !strstr(text, "../"), err,
            "%s: weight_map must name files in its own folder", index_path);
    TRY(path_format(path, err, "%.*s%s", (int)(path_basename(index_path) - index_path), index_path,
                    text));
    return import_by_content(import, path, err) ? fail_within(err, "%s", path) : 0;
}

static int import_sharded_set(struct plan *plan, const char *path, struct error *err)
{
    AUTO(json_decref) json_t *index = NULL;
    TRY(json_parse_file(path, &index, err));
    struct import import = {.plan = plan, .missing = json_object_get(index, "weight_map")};
    REQUIRE(json_is_object(import.missing), err,
            "%s: not a safetensors index: it has no \"weight_map\" (to pack sidecars, name their "
            "folder)",
            path);

    /* Each shard strikes its tensors off the map, the one that led to it included. */
    for (void *first; (first = json_object_iter(import.missing));) {
        AUTO(json_decref) json_t *name = json_string(json_object_iter_key(first));
        AUTO(json_decref) json_t *shard = json_incref(json_object_iter_value(first));
        if (!name)
            return fail_memory(err);
        TRY(import_shard(&import, path, shard, err));
        REQUIRE(!json_object_get(import.missing, json_string_value(name)), err,
                "%s: tensor %s is not in %s, where the index puts it", path,
                json_string_value(name), json_string_value(shard));
    }
    return 0;
}

int import_file(struct plan *plan, const char *path, struct error *err)
{
    if (span_ends_with(span_of(path), ".json"))
        return import_sharded_set(plan, path, err);
    return import_by_content(&(struct import){.plan = plan}, path, err)
               ? fail_within(err, "%s", path)
               : 0;
}
