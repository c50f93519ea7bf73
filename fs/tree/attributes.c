/* Extended attributes, which repeat the gist of the sidecar. */
#include "codec/foreign/summary.h"
#include "codec/format/layout.h"
#include "fs/tree/node.h"

#define PREFIX "user.hurray."

int tree_attribute(struct tree *tree, uint64_t inode, const char *name, struct bytes *out,
                   bool *found, struct error *err)
{
    static const char names[] = PREFIX "dtype\0" PREFIX "shape\0" PREFIX "layout\0" PREFIX "name";
    AUTO_NODE struct node node = {0};
    struct descriptor d;
    *found = false;
    if (is_door(inode))
        return 0;
    TRY(node_enter(tree, inode, &node, err));
    const struct volume *volume = node.branch->volume;
    *found = node.index != VOLUME_ROOT &&
             (node.kind == NODE_FOLDER || node.kind == NODE_SIDECAR || node.kind >= NODE_BUFFER) &&
             !(volume_item(volume, node.index)->flags & ITEM_FOLDER);
    if (!*found)
        return 0;
    const struct item *item = volume_item(volume, node.index);
    item_decode(item, &d);

    if (!name)
        bytes_put(out, span_at(names, sizeof names - (item->name_size ? 0 : sizeof PREFIX "name")));
    else if (strcmp(name, PREFIX "dtype") == 0)
        bytes_put(out, span_of(summary_type(&d).text));
    else if (strcmp(name, PREFIX "shape") == 0)
        summary_shape(&d, out);
    else if (strcmp(name, PREFIX "layout") == 0)
        bytes_put(out, span_of(layout_by_tag(d.layout)->name));
    else if (strcmp(name, PREFIX "name") == 0 && item->name_size)
        bytes_put(out, item_name(item));
    else
        *found = false;
    return bytes_check(out, err);
}
