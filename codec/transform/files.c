#include "codec/transform/files.h"

#include "codec/foreign/safetensors.h"
#include "codec/place/kinds.h"
#include "codec/place/weights.h"
#include "codec/volume/glob.h"
#include "codec/volume/kv.h"

struct rewriting {
    struct graft *graft;
    const bool *changed;
    json_t *paths;   /* Of all files, old and new. */
    json_t *folders; /* Those whose PyTorch weights become safetensors, all of them together. */
    uint32_t *seen;  /* For each item: the number, from 1, of the last file that had it. */
    uint64_t renamed;
    struct error first_renaming;
};

static void rewriting_free(struct rewriting *r)
{
    json_decref(r->paths);
    json_decref(r->folders);
    free(r->seen);
}

/* Replaces the first `old` in a string, from `start` on. */
static void substitute(struct bytes *text, size_t start, const char *old, const char *new)
{
    AUTO_BYTES struct bytes rest = {0};
    const char *found = text->failed ? NULL : strstr((const char *)text->data + start, old);
    if (!found)
        return;
    bytes_printf(&rest, "%s%s", new, found + strlen(old));
    text->size = (size_t)(found - (const char *)text->data);
    bytes_printf(text, "%.*s", SPAN_FORMAT(bytes_span(&rest)));
    text->failed |= rest.failed;
}

/* The name under which transformers, diffusers and PEFT look for the same as safetensors. */
static int rename_for_loaders(const char *path, struct bytes *out, struct error *err)
{
    const char *name = path_basename(path);
    bytes_printf(out, "%s", path);
    if (strncmp(name, "pytorch_model", strlen("pytorch_model")) == 0)
        substitute(out, (size_t)(name - path), "pytorch_model", "model");
    substitute(out, (size_t)(name - path), ".bin", SAFETENSORS_SUFFIX);
    return bytes_check(out, err);
}

static struct span folder_of(const char *path)
{
    return span_at(path, (size_t)(path_basename(path) - path));
}

/* The item, or the partition or overlay of which it is a member. */
static uint32_t whole_tensor(const struct volume *volume, uint32_t index)
{
    for (uint32_t parent; (parent = volume_item(volume, index)->parent) != VOLUME_ROOT &&
                          !item_is_collection(volume_item(volume, parent));)
        index = parent;
    return index;
}

static bool has_changed(const struct rewriting *r, const struct kept *file)
{
    for (uint32_t i = 0; i < file->part_count; i++)
        if (r->changed[whole_tensor(r->graft->from, kept_parts(r->graft->from, file)[i].item)])
            return true;
    return false;
}

static void note_renaming(struct rewriting *r, const char *path, struct span new)
{
    if (!r->renamed++)
        error_set(&r->first_renaming, 0, "%s is now %.*s", path, SPAN_FORMAT(new));
}

static int choose_path(struct rewriting *r, const char *path, struct bytes *out, struct error *err)
{
    if (weights_kind_of(path) == WEIGHTS_SAFETENSORS) {
        bytes_put(out, span_of(path));
        return bytes_check(out, err);
    }
    if (weights_kind_of(path) == WEIGHTS_BIN)
        TRY(rename_for_loaders(path, out, err));
    else
        bytes_put(out, span_of(path));
    while (!out->failed && json_find(r->paths, bytes_span(out)))
        bytes_put(out, span_of(SAFETENSORS_SUFFIX));
    TRY(bytes_check(out, err));
    note_renaming(r, path, bytes_span(out));
    return json_put_span(r->paths, bytes_span(out), json_true(), err);
}

static int read_metadata(const struct volume *input, const struct kept *file, const char *path,
                         struct kv_list *out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_OPENED struct opened opened = OPENED_NONE;
    struct regions *content;
    if (file->kind == KEPT_WEIGHTS)
        return kv_list_add_section(out, file->metadata, err);
    if (weights_kind_of(path) == WEIGHTS_BIN)
        return kv_list_add_content(out, span_of("format"), KV_STRING, span_of("pt"), err);
    if (weights_kind_of(path) != WEIGHTS_SAFETENSORS)
        return 0;
    TRY(regions_new(&content, err));
    opened.source = &content->source;
    TRY(kept_content(input, file, content, err));
    TRY(volume_read(&opened, span_of(path), &(struct open_options){0}, &volume, err));
    return kv_list_add_section(out, volume->kv, err);
}

static int add_weights(struct rewriting *r, const struct kept *file, const char *path,
                       struct error *err)
{
    const struct volume *input = r->graft->from;
    uint32_t number = (uint32_t)(file - LIST_ITEMS(struct kept, &input->kept)) + 1;
    AUTO_BYTES struct bytes parts = {0};
    AUTO_BYTES struct bytes new_path = {0};
    AUTO_KV_LIST struct kv_list metadata = {0};
    for (uint32_t i = 0; i < file->part_count; i++) {
        uint32_t index = whole_tensor(input, kept_parts(input, file)[i].item);
        struct part part = {.item = r->graft->copies[index]};
        if (r->seen[index] != number && !item_is_collection(volume_item(input, index)))
            LIST_ADD(&parts, part);
        r->seen[index] = number;
    }
    TRY(bytes_check(&parts, err));
    TRY(choose_path(r, path, &new_path, err));
    TRY(read_metadata(input, file, path, &metadata, err));
    struct kept new = {bytes_span(&new_path), KEPT_WEIGHTS,
                       .part_count = (uint32_t)LIST_COUNT(struct part, &parts),
                       .metadata = bytes_span(&metadata.section)};
    return kept_add(r->graft->builder->volume, new, LIST_ITEMS(struct part, &parts), err);
}

static int rename_shards(json_t *index, struct error *err)
{
    const char *tensor;
    json_t *shard;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) {
        AUTO_BYTES struct bytes name = {0};
        if (!json_is_string(shard) || weights_kind_of(json_string_value(shard)) != WEIGHTS_BIN)
            continue;
        TRY(rename_for_loaders(json_string_value(shard), &name, err));
        if (json_string_setn(shard, (const char *)name.data, name.size))
            return fail_memory(err);
    }
    return 0;
}

static int add_index(struct rewriting *r, const struct kept *file, const char *path,
                     struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_BYTES struct bytes new_path = {0};
    AUTO(json_decref) json_t *index = NULL;
    struct slice old = kept_bytes(r->graft->from, file);
    struct regions *content;
    REQUIRE(old.size <= MAX_JSON_SIZE, err, "larger than the limit of 256 MiB");
    TRY(source_append(old.source, old.size, old.offset, &text, err));
    TRY(json_parse(bytes_span(&text), &index, err));
    TRY(rename_shards(index, err));
    text.size = 0;
    TRY(json_write(index, true, &text, err));
    TRY(rename_for_loaders(path, &new_path, err));
    REQUIRE(!json_find(r->paths, bytes_span(&new_path)), err,
            "it would become %s, which is there already; leave that out with --exclude",
            (const char *)new_path.data);
    note_renaming(r, path, bytes_span(&new_path));

    TRY(regions_new(&content, err));
    AUTO(source_close) struct source *source = &content->source;
    TRY(regions_add_bytes(content, bytes_span(&text), err));
    return kept_add_plain(r->graft->builder->volume, bytes_span(&new_path), source, err);
}

static int add_file(struct rewriting *r, const struct kept *file, const char *path,
                    struct error *err)
{
    bool converts = file->kind == KEPT_FILE && json_find(r->folders, folder_of(path));
    if (has_changed(r, file) ||
        (converts && file->part_count && weights_kind_of(path) == WEIGHTS_BIN))
        return add_weights(r, file, path, err);
    if (converts && index_suffix(path_basename(path), WEIGHTS_BIN))
        return add_index(r, file, path, err);
    return graft_file(r->graft, *file, span_of(""), err);
}

static const char *path_of(const struct kept *file, char room[PATH_MAX])
{
    memcpy(room, file->path.data, file->path.size);
    room[file->path.size] = '\0';
    return room;
}

int files_follow_tensors(struct graft *graft, const bool *changed, struct bytes *notes,
                         struct error *err)
{
    __attribute__((cleanup(rewriting_free))) struct rewriting r = {graft, changed, json_object(),
                                                                   .folders = json_object()};
    char path[PATH_MAX];
    NEW(r.seen, graft->from->count, err);
    LIST_EACH(const struct kept, file, &graft->from->kept) {
        TRY(json_put_span(r.paths, file->path, json_true(), err));
        if (weights_kind_of(path_of(file, path)) == WEIGHTS_BIN && has_changed(&r, file))
            TRY(json_put_span(r.folders, folder_of(path), json_true(), err));
    }
    LIST_EACH(const struct kept, file, &graft->from->kept)
        if (add_file(&r, file, path_of(file, path), err) != 0)
            return fail_within(err, "%s", path);
    if (r.renamed)
        bytes_printf(notes,
                     "renamed %" PRIu64 " file%s, since transformed tensors come back as "
                     "safetensors, without what else was beside them: %s\n",
                     r.renamed, plural(r.renamed), r.first_renaming.text);
    return 0;
}
