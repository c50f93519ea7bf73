/* The input is a folder: files that are a path, a newline and the content, with 0xFF between them.
 * Whatever can be read of it must come back whole, also once it has been packed. */
#include <stdio.h>
#include <sys/mman.h>

#include "codec/place/path.h"
#include "codec/volume/kept.h"
#include "codec/writer/merge.h"
#include "codec/writer/writer.h"
#include "tests/fuzz/fuzz.h"

enum { SEPARATOR = -1 };

struct memory_place {
    struct place place;
    struct span files;
};

static bool next_file(struct span *files, struct span *path, struct span *content)
{
    while (files->size) {
        *content = span_split(files, SEPARATOR);
        *path = span_split(content, '\n');
        if (kept_path_is_safe(*path))
            return true;
    }
    return false;
}

static int list_memory(struct place *place, const char *folder, struct place_listing *out,
                       struct error *err)
{
    AUTO(json_decref) json_t *seen = NULL;
    struct span path;
    struct span content;
    for (struct span files = ((struct memory_place *)place)->files;
         next_file(&files, &path, &content);) {
        char name[NAME_MAX + 1];
        if (*folder && !(span_skip(&path, folder) && span_skip(&path, "/")))
            continue;
        struct span first = span_split(&path, '/');
        snprintf(name, sizeof name, "%.*s", SPAN_FORMAT(first));
        if (json_object_get(seen, name) || !place_wants(place, folder, name, out))
            continue;
        TRY(json_put_name(&seen, name, json_true(), err));
        TRY(place_listing_add(out, (struct place_entry){name, .is_folder = path.size > 0}, err));
    }
    return 0;
}

static bool find_file(struct span files, struct span wanted, struct span *content)
{
    for (struct span path; next_file(&files, &path, content);)
        if (span_equal(path, wanted))
            return true;
    return false;
}

/* In a real file, since any other source would be taken for a remote one, and cached. */
static int open_memory(struct place *place, const char *path, struct opened *out, struct error *err)
{
    struct span content;
    if (!find_file(((struct memory_place *)place)->files, span_of(path), &content))
        return fail(err, ENOENT, "there is no such file");
    AUTO(close) int fd = memfd_create("file", MFD_CLOEXEC);
    TRY(write_all(fd, content, err));
    return opened_adopt(take_fd(&fd), FILE_ORIGINAL, &place->options, out, err);
}

static void close_memory(struct place *place)
{
    (void)place;
}

static int check_files(const struct volume *volume, struct span files, struct error *err)
{
    LIST_EACH(const struct kept, file, &volume->kept) {
        AUTO(regions_free) struct regions *regions = NULL;
        AUTO_BYTES struct bytes got = {0};
        struct span wanted;
        if (file->kind != KEPT_FILE)
            continue;
        TRY(regions_new(&regions, err));
        TRY(kept_content(volume, file, regions, err));
        TRY(source_append(&regions->source, kept_size(volume, file), 0, &got, err));
        REQUIRE(find_file(files, file->path, &wanted) && span_equal(wanted, bytes_span(&got)), err,
                "a file has changed");
    }
    return 0;
}

static void pack_and_check(struct volume *folder, struct span files)
{
    AUTO_MERGER struct merger merger = {0};
    AUTO(volume_close) struct volume *named = NULL;
    AUTO(volume_close) struct volume *packed = NULL;
    AUTO(close) int fd = memfd_create("packed", MFD_CLOEXEC);
    struct error err;
    if (merger_begin(&merger, TARGET_CONTAINER, (struct witness){0}, &err) ||
        merger_add(&merger, folder, &err) || merger_finish(&merger, &named, &err) ||
        volume_write(named, &(struct write_options){0}, fd, &err))
        return;
    if (volume_open_fd(take_fd(&fd), span_of(""), &(struct open_options){0}, &packed, &err) ||
        packed->count != folder->count || packed->kept.size != folder->kept.size ||
        check_files(packed, files, &err))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct place_ops ops = {list_memory, open_memory, close_memory};
    for (int as_one = 0; as_one <= 1; as_one++) {
        struct open_options options = {.cache = {fuzz_folder(), .size = MIB}, .as_one = as_one};
        struct memory_place memory = {{&ops, 1, .options = options}, span_at(data, size)};
        AUTO(volume_close) struct volume *volume = NULL;
        struct error err;
        uint32_t digest;
        if (place_read(&memory.place, NULL, &volume, &err) != 0)
            continue;
        exercise_volume(volume, &digest, &err);
        if (as_one)
            pack_and_check(volume, memory.files);
    }
    return 0;
}
