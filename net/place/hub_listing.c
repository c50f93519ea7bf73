#include "net/place/hub_listing.h"

#include <stdio.h>

#include "net/http/fields.h"

#define NOT_A_HUB "; is HF_ENDPOINT a Hub?"

/* Not the stars with which the Hub hides a hash, nor the zeros of a mirror that has none. */
static bool is_hash(const json_t *json)
{
    const char *text = json_string_value(json);
    size_t size = json_string_length(json);
    return (size == 40 || size == 64) && strspn(text, "0123456789abcdef") == size &&
           strspn(text, "0") < size;
}

int hub_commit_parse(struct span body, struct hub_commit *out, struct error *err)
{
    AUTO(json_decref) json_t *json = NULL;
    if (json_parse(body, &json, err) != 0 || !is_hash(json_object_get(json, "sha")))
        return fail(err, EPROTO, "the server's answer names no commit" NOT_A_HUB);
    struct span name = json_span(json_object_get(json, "id"));
    const char *modified = json_string_value(json_object_get(json, "lastModified"));
    const json_t *gated = json_object_get(json, "gated");
    memset(out, 0, sizeof *out);
    snprintf(out->id, sizeof out->id, "%s", json_string_value(json_object_get(json, "sha")));
    if (is_hub_repository(name))
        snprintf(out->repository, sizeof out->repository, "%.*s", SPAN_FORMAT(name));
    out->modified = modified ? parse_timestamp(modified) : 0;
    out->is_gated = json_is_true(gated) || json_is_string(gated);
    return 0;
}

/* A large file's own `oid` is that of its pointer, which names its content just as well. */
static int put_tag(const json_t *file, const struct hub_commit *commit, struct bytes *out,
                   struct error *err)
{
    const json_t *large = json_object_get(json_object_get(file, "lfs"), "oid");
    const json_t *blob = json_object_get(file, "oid");
    struct short_text path;
    if (is_hash(large)) {
        bytes_printf(out, HUB_LARGE_TAG "%s", json_string_value(large));
    } else if (is_hash(blob)) {
        bytes_printf(out, "git %s", json_string_value(blob));
    } else {
        TRY(fingerprint(json_span(json_object_get(file, "path")), &path, err));
        bytes_printf(out, "at %s %s", commit->id, path.text);
    }
    return bytes_check(out, err);
}

static int add_entry(const json_t *entry, const struct hub_commit *commit,
                     struct manifest *manifest, struct error *err)
{
    AUTO_BYTES struct bytes tag = {0};
    struct span type = json_span(json_object_get(entry, "type"));
    struct listed listed = {json_span(json_object_get(entry, "path")), span_is(type, "directory"),
                            .modified = commit->modified};
    if (!listed.is_folder) {
        if (!span_is(type, "file") || !json_to_u64(json_object_get(entry, "size"), &listed.size))
            return fail(err, EPROTO,
                        "the listing has an entry that is neither a folder nor a "
                        "file with a size");
        TRY(put_tag(entry, commit, &tag, err));
        listed.tag = bytes_span(&tag);
    }
    return manifest_add(manifest, listed, err);
}

int hub_page_parse(struct span body, const struct hub_commit *commit, struct manifest *manifest,
                   struct error *err)
{
    AUTO(json_decref) json_t *json = NULL;
    if (json_parse(body, &json, err) != 0 || !json_is_array(json))
        return fail(err, EPROTO, "the server's answer is not a list of files" NOT_A_HUB);
    for (size_t i = 0; i < json_array_size(json); i++)
        TRY(add_entry(json_array_get(json, i), commit, manifest, err));
    return 0;
}
