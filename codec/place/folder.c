#include "codec/place/folder.h"

#include <stdio.h>

#include "codec/foreign/gguf.h"
#include "codec/place/kinds.h"
#include "codec/place/member.h"
#include "codec/place/shards.h"
#include "codec/place/weights.h"
#include "codec/volume/kv.h"

/* A file can only be kept once its items have been published, which those in a folder are not. */
struct pending {
    struct kept file;
    size_t first_part;
};

struct composition {
    struct members members;
    bool is_model;
    enum weights_kind kind;
    struct volume *volume;
    struct builder *builder;
    struct weights weights;
    struct bytes main; /* struct member *, as `weights.files` numbers them. */
    struct span open;  /* The path of the folder that the builder is in. */
    struct bytes pending, parts;
    struct bytes versions;
    struct bytes absences; /* Why files were not found, as strings. */
    struct findings findings;
};

static void composition_free(struct composition *c)
{
    LIST_EACH(struct member *, member, &c->main)
        member_free(*member);
    bytes_free(&c->main);
    members_free(&c->members);
    bytes_free(&c->pending);
    bytes_free(&c->parts);
    bytes_free(&c->versions);
    bytes_free(&c->absences);
    weights_free(&c->weights);
    builder_free(c->builder);
    volume_close(c->volume);
}

#define AUTO_COMPOSITION __attribute__((cleanup(composition_free)))

/* Anything may lie beside a model's weights, such as the same weights in another format. */
static int is_only_a_file(const struct composition *c, const struct member *member, bool *answer,
                          struct error *err)
{
    const struct file_reader *reader;
    if (c->is_model) {
        *answer = reader_of_name(span_of(member->path)) != &safetensors_reader &&
                  weights_kind_of(member->path) != c->kind;
        return 0;
    }
    TRY(place_reader_of(c->members.place, member->path, &member->file, &reader, err));
    *answer = !reader || (reader->yields && c->kind == WEIGHTS_SAFETENSORS);
    return 0;
}

static int begin_graft(const struct composition *c, struct member *member, struct error *err)
{
    TRY(volume_advise(c->volume, span_of(member->path), member->volume->advice, err));
    return graft_begin(&member->graft, c->builder, member->volume, err);
}

/* A file that only looks like tensors is kept as any other. One that is named so must be. */
static int member_try(const struct composition *c, struct member *member, struct error *err)
{
    const struct file_reader *named = reader_of_name(span_of(member->path));
    bool is_plain = false;
    if (!member->volume)
        TRY(is_only_a_file(c, member, &is_plain, err));
    if (is_plain)
        return 0;
    if (member_read(&c->members, member, err) == 0)
        return begin_graft(c, member, err);
    return !named && err->code == EBADMSG ? 0 : fail_within(err, "%s", member->path);
}

/* The file in which the index puts an item, or NULL. */
static const char *mapped_file(const struct composition *c, const struct member *member,
                               uint32_t index)
{
    struct span name = item_name(volume_item(member->volume, index));
    return json_string_value(json_find(c->weights.map, name));
}

static int fail_missing(const struct weights *weights, const char *path, struct error *err)
{
    return *weights->index
               ? fail_invalid(err, "%s is missing, though %s names it", path, weights->index)
               : fail_invalid(err, "%s is missing, or is a link that leads nowhere", path);
}

static int add_main_file(struct composition *c, const char *path, struct kv_list *kv,
                         struct error *err)
{
    AUTO(member_free) struct member *owned = NULL;
    if (member_open(&c->members, path, &owned, err) != 0)
        return err->code == ENOENT ? fail_missing(&c->weights, path, err) : -1;
    struct member *member = owned;
    if (member_read(&c->members, member, err) != 0)
        return fail_within(err, "%s", path);
    if (member->volume->advice == gguf_part_advice)
        member->volume->advice = NULL;
    TRY(begin_graft(c, member, err));
    LIST_ADD(&c->main, member);
    TRY(bytes_check(&c->main, err));
    owned = NULL;

    VOLUME_EACH_MEMBER(member->volume, VOLUME_ROOT, index) {
        const char *mapped = c->weights.map ? mapped_file(c, member, index) : path;
        if (mapped && strcmp(mapped, path) == 0 && graft_item(&member->graft, index, err) != 0)
            return fail_within(err, "%s", path);
    }
    return kv_list_add_section(kv, member->volume->kv, err);
}

static int add_main_weights(struct composition *c, struct error *err)
{
    AUTO_KV_LIST struct kv_list kv = {0};
    const char *name;
    json_t *value;
    for (void *at = json_object_iter(c->weights.files); at;
         at = json_object_iter_next(c->weights.files, at)) {
        if (json_object_iter_set_new(c->weights.files, at,
                                     json_from_u64(LIST_COUNT(struct member *, &c->main))))
            return fail_memory(err);
        TRY(add_main_file(c, json_object_iter_key(at), &kv, err));
    }
    json_object_foreach(c->weights.map, name, value)
        REQUIRE(builder_has_name(c->builder, span_of(name)), err,
                "tensor %s is not in %s, where %s puts it", name, json_string_value(value),
                c->weights.index);
    TRY(volume_set_kv(c->volume, bytes_span(&kv.section), err));
    return c->kind == WEIGHTS_GGUF ? gguf_check_whole(c->volume, err) : 0;
}

/* Closes and opens folders until the builder is in the one with this path, which outlives that. */
static int move_to(struct composition *c, struct span path, struct error *err)
{
    struct span from = c->open;
    struct span to = path;
    for (struct span a = from, b = to;
         a.size && b.size && span_equal(span_split(&a, '/'), span_split(&b, '/'));) {
        from = a;
        to = b;
    }
    for (; from.size; span_split(&from, '/'))
        TRY(builder_close_folder(c->builder, err));
    while (to.size)
        TRY(builder_open_folder(c->builder, span_split(&to, '/'), err));
    c->open = path;
    return 0;
}

/* An array stands where its file does, unless its name is taken. */
static int add_other_tensors(struct composition *c, struct member *member, const char *path,
                             struct error *err)
{
    VOLUME_EACH_MEMBER(member->volume, VOLUME_ROOT, index) {
        struct span name = item_name(volume_item(member->volume, index));
        bool beside = member->volume->is_one_tensor && name.size;
        if (member->graft.copies[index] != NOT_COPIED)
            continue;
        if (beside)
            TRY(move_to(c, span_at(path, (size_t)(path_basename(path) - path)), err));
        if (!beside || builder_has_name(c->builder, name))
            TRY(move_to(c, span_of(path), err));
        TRY(graft_item(&member->graft, index, err));
    }
    return 0;
}

static int keep_later(struct composition *c, struct kept file, size_t first_part, struct error *err)
{
    struct pending pending = {file, first_part};
    pending.file.part_count = (uint32_t)(LIST_COUNT(struct part, &c->parts) - first_part);
    LIST_ADD(&c->pending, pending);
    TRY(bytes_check(&c->parts, err));
    return bytes_check(&c->pending, err);
}

static int keep_file(struct composition *c, const struct member *member, const char *path,
                     struct error *err)
{
    struct source *source = member->file.source;
    struct kept file = {span_of(path), KEPT_FILE, .bytes = {0, source->size}, .whole = true};
    size_t first_part = LIST_COUNT(struct part, &c->parts);
    if (member->volume)
        member_list_parts(member, &c->parts);
    else
        TRY(volume_add_origin(c->volume, member->file.origin, err));
    if (member->file.modified > c->volume->modified)
        c->volume->modified = member->file.modified;
    TRY(volume_add_source(c->volume, source_share(source), &file.source, err));
    return keep_later(c, file, first_part, err);
}

static void note_version(struct bytes *versions, const char *path, const struct opened *file)
{
    bytes_put(versions, span_at(path, strlen(path) + 1));
    bytes_put(versions, span_of(file->version.text));
}

static int add_file(struct composition *c, const struct place_entry *entry, struct error *err)
{
    const char *path = entry->name;
    AUTO(member_free) struct member *other = NULL;
    const json_t *number = json_object_get(c->weights.files, path);
    if (!number && member_open(&c->members, path, &other, err) != 0) {
        note_version(&c->versions, path, &OPENED_NONE);
        c->findings.lacks_a_file = true;
        bytes_put(&c->absences, span_at(err->text, strlen(err->text) + 1));
        return err->code == ENOENT ? 0 : -1;
    }
    struct member *member =
        number ? LIST_ITEMS(struct member *, &c->main)[json_integer_value(number)] : other;
    note_version(&c->versions, path, &member->file);
    findings_note(&c->findings, entry, &member->file);
    if (other)
        TRY(member_try(c, other, err));
    if (!member->volume && member->file.strays)
        return place_pass_over(c->members.place, path, "this link leads out of its folder", err);
    if (member->volume && add_other_tensors(c, member, path, err) != 0)
        return fail_within(err, "%s", path);
    return keep_file(c, member, path, err);
}

static int add_entries(struct composition *c, const struct place_listing *survey, struct error *err)
{
    LIST_EACH(const struct place_entry, entry, &survey->entries) {
        if (!entry->flaw && !entry->is_folder) {
            TRY(add_file(c, entry, err));
            continue;
        }
        note_version(&c->versions, entry->name, &OPENED_NONE);
        TRY(entry->flaw ? place_pass_over(c->members.place, entry->name, entry->flaw, err)
                        : keep_later(c, (struct kept){span_of(entry->name), .kind = KEPT_FOLDER},
                                     LIST_COUNT(struct part, &c->parts), err));
    }
    TRY(move_to(c, span_of(""), err));
    LIST_EACH(const struct pending, pending, &c->pending)
        TRY(kept_add(
            c->volume, pending->file,
            c->parts.size ? LIST_ITEMS(struct part, &c->parts) + pending->first_part : NULL, err));
    return 0;
}

static bool is_weights(const struct composition *c, const struct place_entry *entry)
{
    enum weights_kind kind = entry_weights_kind(entry);
    return kind == WEIGHTS_SAFETENSORS || (kind == c->kind && kind != WEIGHTS_NONE);
}

/* A main file may be hidden or excluded, and so in the place but not in the survey. */
static int check_whole(const struct composition *c, const struct place_listing *survey,
                       struct error *err)
{
    const struct weights *weights = &c->weights;
    AUTO(json_decref) json_t *present = NULL;
    const char *path;
    json_t *ignored;
    LIST_EACH(const struct place_entry, entry, &survey->entries)
        if (!entry->flaw && (is_weights(c, entry) || json_object_get(weights->files, entry->name)))
            TRY(json_put_name(&present, entry->name, json_true(), err));
    json_object_foreach(weights->files, path, ignored)
        if (!json_object_get(present, path))
            return fail_missing(weights, path, err);
    return shards_check(present, weights->map ? weights->files : NULL, err);
}

/* Only at the end is it known that they are not just gone with an earlier version of the folder. */
static int tell_absences(const struct composition *c, struct error *err)
{
    const char *text = "";
    TRY(bytes_check(&c->absences, err));
    for (size_t at = 0; at < c->absences.size; at += strlen(text) + 1) {
        text = (const char *)c->absences.data + at;
        err->code = ENOENT;
        snprintf(err->text, sizeof err->text, "%s", text);
        TRY(pass_over(&c->members.place->options.witness, err));
    }
    return 0;
}

static int finish(struct composition *c, struct volume **out, struct error *err)
{
    TRY(tell_absences(c, err));
    TRY(bytes_check(&c->versions, err));
    TRY(fingerprint(bytes_span(&c->versions), &c->volume->version, err));
    *out = TAKE(c->volume);
    return 0;
}

static int read_weights_ahead(struct composition *c, const struct place_listing *survey,
                              struct error *err)
{
    AUTO(json_decref) json_t *paths = NULL;
    LIST_EACH(const struct place_entry, entry, &survey->entries)
        if (!entry->flaw && is_weights(c, entry))
            TRY(json_put_name(&paths, entry->name, json_true(), err));
    return members_read_ahead(&c->members, paths, err);
}

static int compose(struct composition *c, struct place_listing *survey, struct error *err)
{
    struct place *place = c->members.place;
    const char *folder = c->members.folder;
    AUTO_PLACE_LISTING struct place_listing top = PLACE_LISTING_NONE;
    TRY(place_survey(place, folder, MAX_FOLDER_ENTRIES, survey, err));
    TRY(place_list(place, folder, &top, err));
    c->is_model = is_model_folder(place, folder, &top);
    c->kind = folder_weights_kind(&top);
    c->kind = c->kind == WEIGHTS_NONE ? listing_first_kind(survey) : c->kind;
    TRY(builder_new_volume((struct read_rules){0}, &c->volume, &c->builder, err));
    TRY(volume_add_origin(c->volume, top.origin, err));
    TRY(weights_choose(place, folder, &top, &c->weights, err));
    TRY(check_whole(c, survey, err));
    TRY(read_weights_ahead(c, survey, err));
    TRY(add_main_weights(c, err));
    TRY(add_entries(c, survey, err));
    c->volume->format = FORMAT_FOLDER;
    c->volume->format_name = "folder";
    c->volume->was_folder = true;
    c->volume->stamp = listing_stamp(survey);
    c->volume->hidden = survey->hidden;
    c->volume->excluded = survey->excluded;
    return 0;
}

int folder_read(struct place *place, const char *folder, struct volume **out, struct error *err)
{
    for (int attempt = 0; attempt < MAX_REREADS; attempt++) {
        AUTO_PLACE_LISTING struct place_listing survey = PLACE_LISTING_NONE;
        AUTO_COMPOSITION struct composition c = {.members = {place, .folder = folder}};
        bool failed = compose(&c, &survey, err);
        if ((failed && is_our_trouble(err)) ||
            !survey_is_outdated(place, folder, &survey, c.findings, failed))
            return failed ? -1 : finish(&c, out, err);
    }
    return fail_restless(err);
}

/* As transformers does, this takes the tensors that the index has forgotten. */
static int add_unmapped(struct composition *c, struct member *member, struct error *err)
{
    VOLUME_EACH_MEMBER(member->volume, VOLUME_ROOT, index) {
        if (!mapped_file(c, member, index))
            TRY(graft_item(&member->graft, index, err));
        else if (member->graft.copies[index] == NOT_COPIED)
            c->volume->advice = "copies of tensors that the index takes from another shard are "
                                "left out; name the folder to keep them";
    }
    return 0;
}

int sharded_set_read(struct place *place, const char *name, struct volume **out, struct error *err)
{
    AUTO_COMPOSITION struct composition c = {{place, .folder = ""}, .kind = weights_kind_of(name)};
    TRY(builder_new_volume((struct read_rules){0}, &c.volume, &c.builder, err));
    TRY(c.kind == WEIGHTS_GGUF ? shard_siblings(name, &c.weights.files, err)
                               : weights_of_index(place, "", name, &c.weights, err));
    c.volume->format_name = safetensors_reader.name;
    TRY(members_read_ahead(&c.members, c.weights.files, err));
    TRY(add_main_weights(&c, err));
    LIST_EACH(struct member *, member, &c.main) {
        if (c.weights.map && add_unmapped(&c, *member, err) != 0)
            return fail_within(err, "%s", (*member)->path);
        note_version(&c.versions, (*member)->path, &(*member)->file);
        c.volume->format_name = (*member)->volume->format_name;
    }
    c.volume->format = FORMAT_FOREIGN;
    return finish(&c, out, err);
}
