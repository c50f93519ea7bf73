#include "net/server/keys.h"

static int offer_by_name(const struct visit *visit, const char *prefix, struct span name,
                         struct offer **out, struct error *err)
{
    AUTO_BYTES struct bytes id = {0};
    bytes_put(&id, span_of(prefix));
    bytes_put(&id, name);
    TRY(bytes_check(&id, err));
    return library_offer(visit, bytes_span(&id), out, err);
}

static int find_root(struct visit *visit, struct error *err)
{
    if (!visit->knows_root && library_offer(visit, span_of(""), &visit->root, err) != 0 &&
        !is_no_source(err))
        return -1;
    visit->knows_root = true;
    return 0;
}

/* A key is the name of a file, model or stored folder, a slash, and the item's key in that. A file
 * inside a model can be named like any other. Leaves `*out` NULL if there is none. */
static int find_inside(const struct visit *visit, const char *prefix, struct span key,
                       struct offer **out, uint32_t *index, struct error *err)
{
    bool is_stored = strcmp(prefix, STORED_PREFIX) == 0;
    for (struct span rest = key; rest.size;) {
        AUTO(offer_close) struct offer *offer = NULL;
        struct span name = span_split(&rest, '/');
        struct span path = span_at(key.data, (size_t)(name.data - key.data) + name.size);
        if (!rest.size)
            break;
        if (offer_by_name(visit, prefix, path, &offer, err) != 0) {
            if (!is_no_source(err))
                return -1;
            if (err->code == ENOENT && !is_stored)
                break;
        } else if (offer_is_stored_folder(offer) == is_stored &&
                   volume_find_key(offer->volume, rest, index)) {
            *out = TAKE(offer);
            break;
        }
    }
    return 0;
}

static int find_served(struct visit *visit, struct span key, struct offer **out, uint32_t *index,
                       struct error *err)
{
    TRY(find_root(visit, err));
    if (!visit->root || !volume_find_key(visit->root->volume, key, index))
        return find_inside(visit, SERVED_PREFIX, key, out, index, err);
    *out = offer_share(visit->root);
    return 0;
}

int key_find_stored(struct visit *visit, struct span key, struct offer **offer, struct error *err)
{
    return offer_by_name(visit, STORED_PREFIX, key, offer, err);
}

int key_find(struct visit *visit, struct span key, struct offer **offer, uint32_t *index,
             struct error *err)
{
    AUTO(offer_close) struct offer *stored = NULL;
    TRY(find_served(visit, key, offer, index, err));
    if (*offer)
        return 0;
    if (key_find_stored(visit, key, &stored, err) != 0 && err->code != ENOENT)
        return -1;
    if (stored && offer_is_stored_folder(stored))
        return fail(err, EISDIR,
                    "this is a folder, which has no one layout or descriptor; add a "
                    "slash and the name of one of its items");
    *index = 0;
    if (stored && stored->volume->count)
        *offer = TAKE(stored);
    else
        TRY(find_inside(visit, STORED_PREFIX, key, offer, index, err));
    return *offer ? 0 : fail_unknown(visit, err);
}

static int names_a_path(const struct visit *visit, struct span key, bool *answer, struct error *err)
{
    char id[PATH_MAX];
    TRY(path_format(id, err, SERVED_PREFIX "%.*s", SPAN_FORMAT(key)));
    AUTO_TARGET struct target target;
    bool found = target_find(visit, span_of(id), &target, err) == 0;
    *answer = found || err->code != ENOENT;
    return !found && is_our_trouble(err) ? -1 : 0;
}

int key_is_served(struct visit *visit, struct span key, bool *answer, struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    uint32_t index;
    TRY(find_served(visit, key, &offer, &index, err));
    *answer =
        offer || (visit->root && volume_find_name(visit->root->shown, VOLUME_ROOT, key, &index));
    return *answer ? 0 : names_a_path(visit, key, answer, err);
}
