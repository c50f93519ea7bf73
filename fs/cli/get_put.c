#include "codec/format/layout.h"
#include "fs/cli/commands.h"
#include "net/client/download.h"

static int connect_first_operand(const struct arguments *arguments, struct peer **peer,
                                 struct error *err)
{
    if (arguments->location.open.cache.offline)
        return fail(err, EINVAL, "get and put need their server, and cannot go with --offline");
    return peer_open(arguments->operands[0], &arguments->location.credentials,
                     arguments->location.open.timeout_ms, peer, err);
}

int command_get(struct arguments *arguments, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    struct request request = {.key = span_of(arguments->operands[1]),
                              .flags = arguments->parallel ? PARALLEL_OK : 0};
    if (!arguments->output)
        return fail(err, EINVAL, "get needs -o OUT");
    if (arguments->layout) {
        const struct layout *layout = layout_by_name(span_of(arguments->layout));
        if (!layout || tag_is_private(layout->tag))
            return fail(err, EINVAL, "--layout takes the name of a layout, such as row_major");
        request.layouts[request.layout_count++] = layout->tag;
        request.flags |= ALLOW_TRANSCODE;
    }
    TRY(connect_first_operand(arguments, &peer, err));
    return peer_get(peer, request, arguments->output, err)
               ? fail_within(err, "key %s", arguments->operands[1])
               : 0;
}

/* Of several items, the one that has the key is meant. */
static int choose_item(struct volume *volume, struct span key, uint32_t *index, struct error *err)
{
    *index = 0;
    bool found = (volume->count && volume_item(volume, 0)->end == volume->count) ||
                 volume_find_key(volume, key, index);
    if (found && !(volume_item(volume, *index)->flags & ITEM_FOLDER))
        return 0;
    return fail_invalid(err, "the file must hold exactly one item, or one with this key");
}

int command_put(struct arguments *arguments, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    struct span key = span_of(arguments->operands[1]);
    uint32_t index;
    arguments->subject = arguments->operands[2];
    TRY(location_open(arguments->subject, &arguments->location, &volume, err));
    TRY(choose_item(volume, key, &index, err));
    arguments->subject = arguments->operands[0];
    TRY(connect_first_operand(arguments, &peer, err));
    return peer_put(peer, key, volume, index, err)
               ? fail_within(err, "key %s", arguments->operands[1])
               : 0;
}
