#include "codec/place/weights.h"

#include <stdio.h>

#include "codec/foreign/safetensors.h"
#include "codec/place/kinds.h"
#include "codec/place/shards.h"
#include "codec/volume/kept.h"

#define CONFIG "config.json"
#define PIPELINE "model_index.json"
#define WEIGHTS_KEY "transformers_weights"
#define PYTORCH_MODEL "pytorch_model.bin"
#define INDEX ".index.json"

static const char *const markers[] = {CONFIG, "adapter_config.json", PIPELINE};

void weights_free(struct weights *weights)
{
    json_decref(TAKE(weights->files));
    json_decref(TAKE(weights->map));
}

const char *index_suffix(const char *name, enum weights_kind kind)
{
    const char *rest = strstr(name, kind == WEIGHTS_SAFETENSORS ? SAFETENSORS_SUFFIX "." : ".bin.");
    return kind <= WEIGHTS_BIN && rest && strstr(rest, ".index.") &&
                   span_ends_with(span_of(name), ".json")
               ? rest
               : NULL;
}

static int read_text(struct place *place, const char *folder, const char *name, struct bytes *out,
                     struct error *err)
{
    AUTO_OPENED struct opened file = OPENED_NONE;
    char path[PATH_MAX];
    TRY(path_join(path, folder, name, err));
    TRY(place_open(place, path, &file, err));
    REQUIRE(file.source->size <= MAX_JSON_SIZE, err, "%s: larger than the limit of 256 MiB", name);
    return source_append(file.source, file.source->size, 0, out, err);
}

int weights_of_index(struct place *place, const char *folder, const char *index,
                     struct weights *out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO(json_decref) json_t *json = NULL;
    const char *tensor;
    json_t *file;
    TRY(read_text(place, folder, index, &text, err));
    if (json_parse(bytes_span(&text), &json, err) != 0)
        return fail_within(err, "%s", index);
    out->map = json_incref(json_object_get(json, "weight_map"));
    snprintf(out->index, sizeof out->index, "%s", index);
    REQUIRE(json_is_object(out->map), err,
            "%s: not an index of weights: it has no \"weight_map\" (to pack sidecars, name their "
            "folder)",
            index);
    json_object_foreach(out->map, tensor, file) {
        struct span path = json_span(file);
        if (span_skip(&path, "./") && json_string_setn(file, (const char *)path.data, path.size))
            return fail_memory(err);
        REQUIRE(kept_path_is_safe(json_span(file)), err,
                "%s: weight_map must name files in its own folder, unlike that of %s", index,
                tensor);
        TRY(json_put_name(&out->files, json_string_value(file), json_true(), err));
    }
    return 0;
}

/* Python writes NaN and Infinity into a config, which are not JSON. Then we search for the key. */
static json_t *named_weights(struct span config)
{
    AUTO(json_decref) json_t *json = NULL;
    struct span key = span_of("\"" WEIGHTS_KEY "\"");
    struct error ignored;
    const uint8_t *at = config.size ? memmem(config.data, config.size, key.data, key.size) : NULL;
    if (!at)
        return NULL;
    if (json_parse(config, &json, &ignored) == 0)
        return json_incref(json_object_get(json, WEIGHTS_KEY));
    struct span rest = span_at(at, config.size - (size_t)(at - config.data));
    span_split(&rest, ':');
    return json_loadb((const char *)rest.data, rest.size, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK,
                      NULL);
}

static int choose_by_config(struct place *place, const char *folder, struct weights *out,
                            struct error *err)
{
    AUTO_BYTES struct bytes config = {0};
    TRY(read_text(place, folder, CONFIG, &config, err));
    AUTO(json_decref) json_t *named = named_weights(bytes_span(&config));
    const char *name = json_string_value(named);
    if (!name)
        return 0;
    REQUIRE(kept_path_is_safe(json_span(named)), err,
            CONFIG ": " WEIGHTS_KEY " must name a file in its own folder");
    if (index_suffix(name, WEIGHTS_SAFETENSORS))
        return weights_of_index(place, folder, name, out, err);
    snprintf(out->index, sizeof out->index, CONFIG);
    return json_put_name(&out->files, name, json_true(), err);
}

/* A set's name without the shard's number and the suffix: "model", or "model.fp16". */
static int family_of(const char *name, enum weights_kind kind, char family[PATH_MAX],
                     struct error *err)
{
    const char *suffix = index_suffix(name, kind);
    if (suffix) {
        for (struct span rest = span_of(strchr(suffix + 1, '.') + 1); rest.size;) {
            struct span word = span_split(&rest, '.');
            if (rest.size && !span_is(word, "index"))
                return path_format(family, err, "%.*s.%.*s", (int)(suffix - name), name,
                                   SPAN_FORMAT(word));
        }
        return path_format(family, err, "%.*s", (int)(suffix - name), name);
    }
    TRY(shard_strip(name, family, err));
    *strrchr(family, '.') = '\0';
    return 0;
}

/* The sets of weights at the top of a folder. */
struct sets {
    json_t *all;      /* For each: an object whose keys are its files, or null if it is an index. */
    json_t *families; /* A set. */
    json_t *indexed;  /* The files that some index names. */
};

static void sets_free(struct sets *sets)
{
    json_decref(sets->all);
    json_decref(sets->families);
    json_decref(sets->indexed);
}

/* An index that cannot be read, or whose files are all absent, is only a file. */
static int add_indexed_set(struct place *place, const char *folder, const struct place_listing *top,
                           const char *index, struct sets *sets, struct error *err)
{
    AUTO_WEIGHTS struct weights weights = {0};
    const char *file;
    json_t *ignored;
    if (weights_of_index(place, folder, index, &weights, err) != 0)
        return err->code == EBADMSG ? 0 : -1;
    json_object_foreach(weights.files, file, ignored)
        if (listing_has_file(top, file)) {
            TRY(json_put_name(&sets->indexed, file, json_true(), err));
            TRY(json_put_name(&sets->all, index, json_null(), err));
        }
    return 0;
}

static int add_named_set(const char *name, struct sets *sets, struct error *err)
{
    char set[PATH_MAX];
    TRY(shard_set_name(name, set, err));
    if (!json_object_get(sets->all, set))
        TRY(json_put_name(&sets->all, set, json_object(), err));
    json_t *files = json_object_get(sets->all, set);
    return json_put_name(&files, name, json_true(), err);
}

static const char *first_name(void *set)
{
    json_t *files = json_object_iter_value(set);
    return json_object_iter_key(json_is_null(files) ? set : json_object_iter(files));
}

static int choose_only_set(struct place *place, const char *folder, const struct place_listing *top,
                           enum weights_kind kind, struct weights *out, struct error *err)
{
    __attribute__((cleanup(sets_free))) struct sets sets = {0};
    char family[PATH_MAX];
    void *chosen = NULL;
    LIST_EACH(const struct place_entry, entry, &top->entries)
        if (!entry->is_folder && !entry->flaw && index_suffix(entry->name, kind))
            TRY(add_indexed_set(place, folder, top, entry->name, &sets, err));
    LIST_EACH(const struct place_entry, entry, &top->entries)
        if (entry_weights_kind(entry) == kind && !json_object_get(sets.indexed, entry->name))
            TRY(add_named_set(entry->name, &sets, err));
    for (void *set = json_object_iter(sets.all); set; set = json_object_iter_next(sets.all, set)) {
        TRY(family_of(first_name(set), kind, family, err));
        TRY(json_put_name(&sets.families, family, json_true(), err));
    }
    for (void *set = json_object_iter(sets.all); set; set = json_object_iter_next(sets.all, set)) {
        TRY(family_of(first_name(set), kind, family, err));
        const char *dot = strrchr(family, '.');
        if (dot && json_object_getn(sets.families, family, (size_t)(dot - family)))
            continue; /* A variant. */
        if (chosen)
            return 0;
        chosen = set;
    }
    if (chosen && json_is_null(json_object_iter_value(chosen)))
        return weights_of_index(place, folder, first_name(chosen), out, err);
    out->files = json_incref(json_object_iter_value(chosen));
    return 0;
}

int weights_choose(struct place *place, const char *folder, const struct place_listing *top,
                   struct weights *out, struct error *err)
{
    enum weights_kind kind = folder_weights_kind(top);
    const char *file = kind == WEIGHTS_BIN ? PYTORCH_MODEL : SAFETENSORS_MODEL;
    const char *index = kind == WEIGHTS_BIN ? PYTORCH_MODEL INDEX : SAFETENSORS_MODEL INDEX;
    if (listing_has_file(top, CONFIG))
        TRY(choose_by_config(place, folder, out, err));
    if (out->files || out->map)
        return 0;
    if (listing_has_file(top, file))
        return json_put_name(&out->files, file, json_true(), err);
    if (listing_has_file(top, index))
        return weights_of_index(place, folder, index, out, err);
    return choose_only_set(place, folder, top, kind == WEIGHTS_NONE ? WEIGHTS_SAFETENSORS : kind,
                           out, err);
}

static bool has_weights(struct place *place, const char *folder, const char *name)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, folder, name, &ignored) == 0 &&
           place_list(place, path, &listing, &ignored) == 0 &&
           listing_first_kind(&listing) <= WEIGHTS_BIN;
}

bool has_model_marker(struct place *place, const char *folder)
{
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        AUTO_OPENED struct opened file = OPENED_NONE;
        char path[PATH_MAX];
        struct error ignored;
        if (path_join(path, folder, markers[i], &ignored) == 0 &&
            place_open(place, path, &file, &ignored) == 0)
            return true;
    }
    return false;
}

/* Only a pipeline keeps its weights in folders. Any directory of models might have a config.json,
 * and so might one with a GGUF file for each quantization. */
bool is_model_folder(struct place *place, const char *folder, const struct place_listing *top)
{
    if (listing_has_file(top, PIPELINE))
        LIST_EACH(const struct place_entry, entry, &top->entries)
            if (entry->is_folder && has_weights(place, folder, entry->name))
                return true;
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        if (listing_has_file(top, markers[i]))
            return folder_weights_kind(top) < WEIGHTS_GGUF;
    return false;
}
