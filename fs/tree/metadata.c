/* The files in .hurray/. */
#include "codec/base/sort.h"
#include "codec/foreign/kv_json.h"
#include "codec/foreign/sidecar.h"
#include "fs/tree/node.h"

#define MARK_DISTANCE (16 * KIB)

static int add_json(const json_t *json, struct regions *out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(json_write(json, true, &text, err));
    return regions_add_bytes(out, bytes_span(&text), err);
}

static json_t *counts_json(const struct volume *volume)
{
    uint64_t tensors = 0;
    uint64_t composites = 0;
    uint64_t buffers = 0;
    uint64_t size = 0;
    for (uint32_t index = 0, count = volume->count; index < count; index++) {
        const struct item *item = volume_item(volume, index);
        tensors += !(item->flags & ITEM_COMPOSITE);
        composites += (item->flags & (ITEM_COMPOSITE | ITEM_FOLDER)) == ITEM_COMPOSITE;
        buffers += item->buffer_count;
        size += item_data_size(item);
    }
    return json_pack("{so so so so}", "tensors", json_from_u64(tensors), "composites",
                     json_from_u64(composites), "buffers", json_from_u64(buffers), "data_bytes",
                     json_from_u64(size));
}

static json_t *summary_json(struct volume *volume)
{
    static const char *const formats[] = {
        [FORMAT_STREAM] = "stream", [FORMAT_CONTAINER] = "file", [FORMAT_REMOTE] = "remote"};
    json_t *counts = counts_json(volume);
    LOCK(&volume->mutex);
    json_t *container = volume->format == FORMAT_CONTAINER
                            ? json_sprintf("1.%u", volume->container_minor)
                            : json_null();
    return json_pack("{ss so s{ss so}}", "format", formats[volume->format], "counts", counts,
                     "versions", "hurrayfs", HURRAYFS_VERSION, "container", container);
}

int source_json_content(struct tree *tree, struct regions *out, struct error *err)
{
    AUTO(json_decref) json_t *source = summary_json(tree->volume);
    TRY(kv_render(volume_kv(tree->volume), source, err));
    return add_json(source, out, err);
}

static int describe_damage(struct volume *volume, json_t *status, struct error *err)
{
    LOCK(&volume->mutex);
    return volume->damage.code ? json_put(status, "damage", json_string(volume->damage.text), err)
                               : 0;
}

int status_json_content(struct tree *tree, struct regions *out, struct error *err)
{
    struct volume *volume = tree->volume;
    AUTO(json_decref) json_t *status = json_object();
    TRY(tree->options.status(tree->options.context, status, err));
    TRY(source_describe(volume->source, status, err));
    if (volume->feed)
        TRY(volume->feed->describe(volume->feed, status, err));
    TRY(describe_damage(volume, status, err));
    return add_json(status, out, err);
}

/* index.jsonl is never held whole. One pass finds its size and leaves marks to render from. */
struct index_source {
    struct source source;
    struct tree *tree;
};

static int measure_index(struct tree *tree, uint64_t *size, struct error *err)
{
    AUTO_BYTES struct bytes line = {0};
    struct bytes *marks = &tree->index.marks;
    LOCK(&tree->index.mutex);
    for (uint32_t count = tree->volume->count; tree->index.count < count; tree->index.count++) {
        struct pair mark = {tree->index.size, tree->index.count};
        line.size = 0;
        TRY(interrupt_check(err));
        TRY(sidecar_write_line(tree->volume, tree->index.count, &line, err));
        if (!marks->size ||
            mark.key - LIST_ITEMS(struct pair, marks)[LIST_COUNT(struct pair, marks) - 1].key >=
                MARK_DISTANCE)
            LIST_ADD(marks, mark);
        TRY(bytes_check(marks, err));
        tree->index.size += line.size;
    }
    *size = tree->index.size;
    return 0;
}

static struct pair mark_before(struct tree *tree, uint64_t offset)
{
    LOCK(&tree->index.mutex);
    const struct pair *marks = LIST_ITEMS(struct pair, &tree->index.marks);
    return marks[count_up_to(marks, LIST_COUNT(struct pair, &tree->index.marks), sizeof *marks,
                             offset) -
                 1];
}

static int index_read(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    struct tree *tree = ((struct index_source *)source)->tree;
    struct pair mark = mark_before(tree, offset);
    AUTO_BYTES struct bytes lines = {0};
    for (uint32_t index = (uint32_t)mark.value; mark.key + lines.size < offset + size; index++)
        TRY(sidecar_write_line(tree->volume, index, &lines, err));
    if (lines.data)
        memcpy(out, lines.data + (offset - mark.key), size);
    return 0;
}

static const struct source_ops index_ops = {.read = index_read, .close = source_free};

int index_jsonl_content(struct tree *tree, struct regions *out, struct error *err)
{
    struct index_source *index;
    uint64_t size;
    TRY(measure_index(tree, &size, err));
    NEW(index, 1, err);
    source_init(&index->source, &index_ops, size);
    index->tree = tree;
    return regions_add_whole(out, &index->source, err);
}
