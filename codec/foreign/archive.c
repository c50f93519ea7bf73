#include "codec/foreign/archive.h"

#include <stdarg.h>
#include <stdio.h>

#include "codec/integrity/members.h"
#include "codec/readers/table.h"

#define LEFT_OUT_KEY "hurrayfs.left_out"

enum { MOST_TOLD = 5 };

static void archive_free(struct archive *archive)
{
    zip_free(&archive->zip);
    kv_list_free(&archive->kv);
    bytes_free(&archive->left_out);
}

int archive_leave_out(struct archive *archive, struct span name, struct error *err,
                      const char *what, ...)
{
    char text[200];
    char printable[2][sizeof text];
    char entry[sizeof printable + 4];
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(text, sizeof text, what, arguments);
    va_end(arguments);
    text_printable(printable[0], sizeof text, name);
    text_printable(printable[1], sizeof text, span_of(text));
    snprintf(entry, sizeof entry, "%s (%s)", printable[0], printable[1]);
    bytes_counted(&archive->left_out, span_of(entry), 4);
    archive->left_out_count++;
    return bytes_check(&archive->left_out, err);
}

/* The metadata has them all, and the user is told the first few. */
static int tell_left_out(struct archive *archive, struct error *err)
{
    AUTO_BYTES struct bytes advice = {0};
    struct cursor entries = {bytes_span(&archive->left_out), false};
    TRY(kv_list_add_array(&archive->kv, span_of(LEFT_OUT_KEY), KV_STRING, archive->left_out_count,
                          entries.rest, err));

    bytes_printf(&advice, "left out");
    for (uint32_t i = 0; i < min_u64(archive->left_out_count, MOST_TOLD); i++) {
        struct span entry = cursor_counted(&entries, 4);
        bytes_printf(&advice, "%s%.*s", i ? ", " : ": ", SPAN_FORMAT(entry));
    }
    if (archive->left_out_count > MOST_TOLD)
        bytes_printf(&advice, ", and %" PRIu32 " more under " LEFT_OUT_KEY " in the metadata",
                     archive->left_out_count - MOST_TOLD);
    TRY(bytes_check(&advice, err));
    return volume_advise(archive->builder->volume, span_of(""), (const char *)advice.data, err);
}

int archive_check_remains(struct volume *volume, struct error *err)
{
    struct kv_entry entry;
    REQUIRE(volume->growing || volume->count || !volume->advice ||
                !kv_find(volume_kv(volume), LEFT_OUT_KEY, &entry),
            err, "it has no tensors that can be shown; %s", volume->advice);
    return 0;
}

/* A checkpoint's members are in one folder, of any name. */
static const struct zip_member *find_pickle(const struct zip *zip)
{
    LIST_EACH(const struct zip_member, member, &zip->members) {
        struct span name = member->name;
        span_split(&name, '/');
        if (span_is(name, "data.pkl"))
            return member;
    }
    return NULL;
}

static bool has_arrays(const struct zip *zip)
{
    LIST_EACH(const struct zip_member, member, &zip->members)
        if (span_ends_with(member->name, ".npy"))
            return true;
    return !zip->members.size;
}

/* PyTorch can be told to write no checksums, and then writes 0. */
static int read_members(struct archive *archive, const struct zip_member *pickle, struct error *err)
{
    struct source *file;
    uint32_t number;
    TRY(members_new(archive->zip.file, archive->name, &file, err));
    TRY(volume_add_layer(archive->builder->volume, file, &number, err));
    LIST_EACH(struct zip_member, member, &archive->zip.members) {
        struct extent place = {member->data.stored.offset, member->data.size};
        member->source = number;
        if (!zip_is_deflated(member) && (member->data.crc || !pickle))
            TRY(members_add(file, member->name, place, member->data.crc, err));
    }
    return pickle ? checkpoint_read(archive, pickle, err) : npz_read(archive, err);
}

static int archive_read(struct builder *builder, struct span name, struct error *err)
{
    __attribute__((cleanup(archive_free))) struct archive archive = {
        builder, .name = name.size ? name : span_of("data")};
    struct volume *volume = builder->volume;
    TRY(zip_read(volume->source, &archive.zip, err));
    const struct zip_member *pickle = find_pickle(&archive.zip);
    REQUIRE(pickle || has_arrays(&archive.zip), err,
            "this zip is neither a .npz nor a PyTorch checkpoint; unzip it first");
    TRY(zip_locate(&archive.zip, err));
    TRY(read_members(&archive, pickle, err));
    if (archive.left_out_count)
        TRY(tell_left_out(&archive, err));
    TRY(volume_set_kv(volume, bytes_span(&archive.kv.section), err));
    LOCK(&volume->mutex);
    volume->format_name = pickle ? "pytorch" : "npz";
    return 0;
}

/* The first member's header, or the end of a zip that has none. */
static bool is_zip(struct span start)
{
    return span_skip(&start, "PK\3\4") || span_skip(&start, "PK\5\6");
}

const struct file_reader archive_reader = {
    .name = "zip",
    .format = FORMAT_FOREIGN,
    .suffixes = {".npz"},
    .yields = true,
    .recognise = is_zip,
    .read = archive_read,
};
