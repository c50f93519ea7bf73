/* .hurray/index.jsonl is never held whole. One pass finds its size and leaves marks to render from.
 */
#include "codec/base/sort.h"
#include "codec/foreign/sidecar.h"
#include "fs/tree/node.h"

#define MARK_DISTANCE (16 * KIB)

struct index_source {
    struct source source;
    struct branch *branch;
};

static int leave_mark(struct branch *branch, struct pair mark, struct error *err)
{
    struct bytes *marks = &branch->index.marks;
    LOCK(&branch->index.mutex);
    size_t count = LIST_COUNT(struct pair, marks);
    if (!count || mark.key - LIST_ITEMS(struct pair, marks)[count - 1].key >= MARK_DISTANCE)
        LIST_ADD(marks, mark);
    return bytes_check(marks, err);
}

static int measure_index(struct branch *branch, uint64_t *size, struct error *err)
{
    const struct volume *volume = branch->volume;
    AUTO_BYTES struct bytes line = {0};
    WAIT_LOCK(&branch->index.measuring, UINT64_MAX, err);
    for (uint32_t count = volume->count; branch->index.count < count; branch->index.count++) {
        line.size = 0;
        TRY(interrupt_check(err));
        TRY(sidecar_write_line(volume, branch->index.count, &line, err));
        TRY(leave_mark(branch, (struct pair){branch->index.size, branch->index.count}, err));
        branch->index.size += line.size;
    }
    *size = branch->index.size;
    return 0;
}

static struct pair mark_before(struct branch *branch, uint64_t offset)
{
    LOCK(&branch->index.mutex);
    const struct pair *marks = LIST_ITEMS(struct pair, &branch->index.marks);
    return marks[count_up_to(marks, LIST_COUNT(struct pair, &branch->index.marks), sizeof *marks,
                             offset) -
                 1];
}

static int index_read(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    const struct index_source *file = (struct index_source *)source;
    struct pair mark = mark_before(file->branch, offset);
    AUTO_BYTES struct bytes lines = {0};
    for (uint32_t index = (uint32_t)mark.value; mark.key + lines.size < offset + size; index++)
        TRY(sidecar_write_line(file->branch->volume, index, &lines, err));
    if (lines.data)
        memcpy(out, lines.data + (offset - mark.key), size);
    return 0;
}

static const struct source_ops index_ops = {.read = index_read, .close = source_free};

int index_jsonl_content(struct branch *root, struct regions *out, struct error *err)
{
    struct index_source *index;
    uint64_t size;
    struct branch *flat;
    TRY(branch_flatten(root, &flat, err));
    TRY(measure_index(flat, &size, err));
    NEW(index, 1, err);
    source_init(&index->source, &index_ops, size);
    index->branch = flat;
    return regions_add_whole(out, &index->source, err);
}
