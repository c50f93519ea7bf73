#include "net/http/object.h"

#include "codec/cache/cached.h"
#include "codec/cache/offline.h"
#include "codec/cache/preload.h"

/* What is noted for use offline. */
struct note {
    struct short_text version;
    uint64_t size;
    int64_t modified;
};

static int put_cache_before(struct opened *file, uint64_t size, const char *label,
                            const struct open_options *options, struct error *err)
{
    TRY(cached_wrap(&file->source, &options->cache, options->timeout_ms, err));
    return cached_add_part(file->source, size, span_of(file->version.text), label, err);
}

/* Under the identity that its ranges would have, so that it is found offline just as they are. */
static int make_copy(struct http_object *object, const char *label,
                     const struct cache_options *options, struct error *err)
{
    struct opened *file = &object->file;
    struct copy_setup setup = {options, span_of(object->has_version ? file->version.text : ""),
                               label, false, false};
    if (options->fetch == FETCH_NOW && !object->has_version)
        return fail_not_lasting(err);
    TRY(copy_open(&setup, producer_over(TAKE(file->source), object->produce), &file->source, err));
    return options->fetch == FETCH_NOW ? preload_now(file->source, err) : 0;
}

int object_remember(const struct http_object *object, const struct cache_options *options,
                    struct error *err)
{
    const struct opened *file = &object->file;
    if (!object->has_version)
        return 0;
    struct note note = {file->version, file->source->size, file->modified};
    return offline_remember(options, span_of(object->address.text), span_at(&note, sizeof note),
                            err);
}

static int open_offline(const char *location, const char *label, const struct open_options *options,
                        struct opened *out, struct error *err)
{
    AUTO_BYTES struct bytes stored = {0};
    struct short_text address;
    struct note note;
    TRY(http_address(location, &address, err));
    TRY(offline_recall(&options->cache, span_of(address.text), &stored, err));
    if (stored.size != sizeof note)
        return fail_not_cached(err);
    memcpy(&note, stored.data, sizeof note);
    out->version = note.version;
    out->modified = note.modified;
    TRY(put_cache_before(out, note.size, label, options, err));
    return cached_keep_whole(out->source, (struct extent){0, note.size}) ? 0 : fail_not_cached(err);
}

void object_free(struct http_object *object)
{
    opened_free(&object->file);
}

int object_open(struct target *target, const char *location, const struct open_options *options,
                struct http_object *out, struct error *err)
{
    char label[PATH_MAX];
    http_label(location, label);
    if (!target)
        return open_offline(location, label, options, &out->file, err);
    TRY(http_open(target, location, out, err));
    return out->produce ? make_copy(out, label, &options->cache, err)
                        : put_cache_before(&out->file, out->file.source->size, label, options, err);
}

int object_read(struct target *target, const char *location, const struct open_options *options,
                struct volume **out, struct error *err)
{
    AUTO_OBJECT struct http_object object = OBJECT_NONE;
    AUTO(volume_close) struct volume *volume = NULL;
    char label[PATH_MAX];
    http_label(location, label);
    TRY(object_open(target, location, options, &object, err));
    TRY(volume_read(&object.file, span_of(path_basename(label)), options, &volume, err));
    if (object.produce && *object.may_be_cut && volume->format == FORMAT_STREAM)
        return fail(err, EPROTO,
                    "the server sends neither a length nor chunks, and a stream does not mark its "
                    "end, so items could be missing; publish a container, or pipe this to '-'");
    TRY(object_remember(&object, &options->cache, err));
    if (!object.produce)
        TRY(cached_settle(object.file.source, err));
    *out = TAKE(volume);
    return 0;
}
