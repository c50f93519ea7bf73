#include "codec/cache/offline.h"

#include "codec/cache/entry.h"

static int open_note(const struct cache_options *options, struct span address,
                     struct cache_entry *out, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    AUTO_BYTES struct bytes identity = {0};
    bytes_printf(&identity, "address %.*s", SPAN_FORMAT(address));
    TRY(bytes_check(&identity, err));
    TRY(cache_folder_open(options, &folder, err));
    return entry_open(out, folder, bytes_span(&identity), "", 0, err);
}

int offline_remember(const struct cache_options *options, struct span address, struct span note,
                     struct error *err)
{
    AUTO_ENTRY struct cache_entry entry = {0};
    TRY(open_note(options, address, &entry, err));
    return entry_describe(&entry, note, err) != 0 && options->fetch == FETCH_NOW ? -1 : 0;
}

int offline_recall(const struct cache_options *options, struct span address, struct bytes *out,
                   struct error *err)
{
    AUTO_ENTRY struct cache_entry entry = {0};
    AUTO_BYTES struct bytes content = {0};
    struct about about;
    TRY(open_note(options, address, &entry, err));
    if (!about_read(entry.folder, entry.name.text, &content, &about))
        return fail_not_cached(err);
    bytes_put(out, about.note);
    return bytes_check(out, err);
}

int fail_not_cached(struct error *err)
{
    return fail(err, ENODATA,
                "it is not wholly cached, so it cannot be used offline; run 'hurray cache fetch' "
                "on it");
}

int fail_not_lasting(struct error *err)
{
    return fail(err, EOPNOTSUPP,
                "this server names no versions, so its data is cached only while it is mounted");
}
