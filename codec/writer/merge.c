#include "codec/writer/merge.h"

#include "codec/volume/graft.h"
#include "codec/volume/kept.h"

#define COMPARED_AT_ONCE MIB

int merger_begin(struct merger *merger, enum target target, struct witness witness,
                 struct error *err)
{
    *merger = (struct merger){.target = target, .witness = witness, .paths = json_object()};
    return builder_new_volume((struct read_rules){0}, &merger->volume, &merger->builder, err);
}

void merger_free(struct merger *merger)
{
    builder_free(merger->builder);
    volume_close(merger->volume);
    kv_list_free(&merger->kv);
    json_decref(merger->paths);
}

static int fail_twice(struct span path, struct error *err)
{
    return fail_invalid(err,
                        "%.*s is in an earlier input too, with other content; leave one out with "
                        "--exclude, or pack a folder that holds both inputs",
                        SPAN_FORMAT(path));
}

static int check_same(struct slice a, struct slice b, struct span path, struct error *err)
{
    AUTO_BYTES struct bytes both = {0};
    if (a.size != b.size)
        return fail_twice(path, err);
    for (uint64_t done = 0, size; done < a.size; done += size, both.size = 0) {
        TRY(interrupt_check(err));
        size = min_u64(a.size - done, COMPARED_AT_ONCE);
        TRY(source_append(a.source, size, a.offset + done, &both, err));
        TRY(source_append(b.source, size, b.offset + done, &both, err));
        if (memcmp(both.data, both.data + size, size) != 0)
            return fail_twice(path, err);
    }
    return 0;
}

static int add_file(struct merger *merger, struct graft *graft, const struct kept *file,
                    struct error *err)
{
    struct volume *volume = merger->volume;
    const json_t *number = json_find(merger->paths, file->path);
    if (!number) {
        TRY(json_put_span(merger->paths, file->path,
                          json_from_u64(LIST_COUNT(struct kept, &volume->kept)), err));
        return graft_file(graft, *file, span_of(""), err);
    }
    const struct kept *first =
        json_is_null(number) ? NULL
                             : LIST_ITEMS(struct kept, &volume->kept) + json_integer_value(number);
    if (!first || first->kind != file->kind || first->part_count || file->part_count)
        return fail_twice(file->path, err);
    return file->kind == KEPT_FILE ? check_same(kept_bytes(volume, first),
                                                kept_bytes(graft->from, file), file->path, err)
                                   : 0;
}

static int add_entry(struct merger *merger, const struct kv_entry *entry, struct error *err)
{
    bool contradicts = kv_list_contradicts(&merger->kv, entry);
    struct span path;
    if (kv_is_attachment(entry, &path)) {
        if (contradicts || json_is_integer(json_find(merger->paths, path)))
            return fail_twice(path, err);
        TRY(json_put_span(merger->paths, path, json_null(), err));
    } else if (contradicts) {
        error_set(err, EBADMSG, "the metadata '%.*s' keeps its value from an earlier input",
                  SPAN_FORMAT(entry->key));
        TRY(pass_over(&merger->witness, err));
    }
    return kv_list_add(&merger->kv, entry->key, entry->encoded, err);
}

int merger_add(struct merger *merger, struct volume *input, struct error *err)
{
    static const enum naming namings[] = {[TARGET_CONTAINER] = NAMES_FOR_ALL,
                                          [TARGET_STREAM] = NAMES_DROPPED,
                                          [TARGET_NAMED_STREAM] = NAMES_KEPT};
    AUTO_GRAFT struct graft graft = {0};
    struct kv_entry entry;
    TRY(graft_begin(&graft, merger->builder, input, err));
    graft.naming = namings[merger->target];
    TRY(graft_all(&graft, err));
    if (merger->target != TARGET_CONTAINER)
        return 0;
    merger->volume->was_folder |= input->was_folder;
    LIST_EACH(const struct kept, file, &input->kept)
        TRY(add_file(merger, &graft, file, err));
    for (struct cursor entries = kv_begin(input->kv); kv_next(&entries, &entry);)
        if (!kv_is_own(&entry))
            TRY(add_entry(merger, &entry, err));
    return 0;
}

int merger_finish(struct merger *merger, struct volume **out, struct error *err)
{
    TRY(volume_set_kv(merger->volume, bytes_span(&merger->kv.section), err));
    *out = TAKE(merger->volume);
    return 0;
}
