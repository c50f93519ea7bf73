/* .hurray/arrivals */
#include <stdio.h>

#include "codec/volume/stem.h"
#include "fs/tree/node.h"

bool tree_is_arrivals(uint64_t inode)
{
    return kind_of(inode) == NODE_ARRIVALS;
}

/* Shares the volume with the first top-level item at or after `position`, or gives NULL. */
static struct volume *find_item(struct tree *tree, uint32_t position, uint32_t *index)
{
    struct volume *volume = tree->root.branch->volume;
    if (window_of(tree))
        return window_find(window_of(tree), position, index);
    return volume_find_position(volume, VOLUME_ROOT, position, index) ? volume_share(volume) : NULL;
}

static bool next_line(struct tree *tree, struct arrivals *reader)
{
    uint32_t index;
    AUTO(volume_close) struct volume *volume = find_item(tree, reader->position, &index);
    if (!volume)
        return false;
    const struct item *item = volume_item(volume, index);
    bool is_torn = item->flags & ITEM_COMPOSITE && item->flags & ITEM_DAMAGED;
    snprintf(reader->line, sizeof reader->line, "%s%s\n", stem_of(item).text,
             is_torn ? TORN_SUFFIX : "");
    reader->position = item->position + 1;
    reader->taken = 0;
    return true;
}

int tree_read_arrivals(struct tree *tree, struct arrivals *reader, size_t size, struct bytes *out,
                       struct error *err)
{
    if (!reader->line[reader->taken])
        TRY(tree->feed->await(tree->feed, reader->position, err));
    while (size && (reader->line[reader->taken] || next_line(tree, reader))) {
        size_t piece = min_u64(size, strlen(reader->line + reader->taken));
        bytes_put(out, span_at(reader->line + reader->taken, piece));
        reader->taken += piece;
        size -= piece;
    }
    return bytes_check(out, err);
}
