/* get, put and rm */
#include "net/client/store.h"

#include "codec/format/layout.h"
#include "codec/writer/merge.h"
#include "fs/cli/commands.h"
#include "fs/cli/inputs.h"

static int connect_first_operand(const struct arguments *arguments, struct peer **peer,
                                 struct error *err)
{
    if (arguments->location.open.cache.offline)
        return fail(err, EINVAL, "get, put and rm need their server, and cannot go with --offline");
    return peer_open(arguments->operands[0], &arguments->location.credentials,
                     &arguments->location.rdma, arguments->location.open.timeout_ms, peer, err);
}

static void report_fallback(const struct arguments *arguments, struct peer *peer)
{
    struct error reason;
    if (!fabric_fallback(peer->fabric, &reason))
        return;
    error_prefix(&reason, "fell back from RDMA");
    report(arguments->operands[0], reason.text);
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
    if (peer_get(peer, request, arguments->output, err) != 0)
        return fail_within(err, "key %s", arguments->operands[1]);
    report_fallback(arguments, peer);
    return 0;
}

/* Whether one item is meant, and can go by itself without losing a name or a file. */
static bool choose_item(struct volume *volume, struct span key, uint32_t *index)
{
    bool is_only =
        volume->count && volume_item(volume, 0)->end == volume->count && !volume->kept.size;
    *index = 0;
    if (volume->format == FORMAT_FOLDER || (!is_only && !volume_find_key(volume, key, index)))
        return false;
    const struct item *item = volume_item(volume, *index);
    for (uint32_t member = *index + 1; member < item->end; member++)
        if (volume_item(volume, member)->name_size)
            return false;
    return !(item->flags & ITEM_FOLDER);
}

static int put_folder(struct peer *peer, struct span key, struct volume *input, struct bytes *notes,
                      struct error *err)
{
    AUTO(volume_close) struct volume *named = NULL;
    AUTO_MERGER struct merger merger = {0};
    key.size -= span_ends_with(key, "/");
    TRY(merger_begin(&merger, TARGET_CONTAINER, notes_witness(notes), err));
    TRY(merger_add(&merger, input, err));
    TRY(merger_finish(&merger, &named, err));
    return peer_put_container(peer, key, named, err);
}

int command_put(struct arguments *arguments, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes notes = {0};
    struct span key = span_of(arguments->operands[1]);
    uint32_t index;
    arguments->subject = arguments->operands[2];
    arguments->location.open.as_one = true;
    TRY(input_open(arguments->subject, &arguments->location, TARGET_CONTAINER, &notes, &volume,
                   err));
    REQUIRE(volume->count || volume->kept.size || volume->kv.size, err, "there is nothing in it");
    arguments->subject = arguments->operands[0];
    TRY(connect_first_operand(arguments, &peer, err));
    if (choose_item(volume, key, &index) ? peer_put_item(peer, key, volume, index, err)
                                         : put_folder(peer, key, volume, &notes, err))
        return fail_within(err, "key %s", arguments->operands[1]);
    report_fallback(arguments, peer);
    notes_print(&notes);
    return 0;
}

int command_rm(struct arguments *arguments, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    TRY(connect_first_operand(arguments, &peer, err));
    return peer_remove(peer, span_of(arguments->operands[1]), err)
               ? fail_within(err, "key %s", arguments->operands[1])
               : 0;
}
