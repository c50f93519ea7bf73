/* Every parser of what a server or a credential_process says, and of addresses. */
#include "codec/volume/kept.h"
#include "net/http/address.h"
#include "net/http/document.h"
#include "net/http/fields.h"
#include "net/http/keyring.h"
#include "net/place/hub_listing.h"
#include "net/place/prefix_listing.h"
#include "tests/fuzz/fuzz.h"

#define HOUR_MS 3600000

static void fuzz_fields(struct span input, const char *text)
{
    struct extent range;
    uint64_t total;
    if (parse_content_range(input, &range, &total) &&
        (!range.size || !range_fits(range.offset, range.size, total)))
        abort();
    if (parse_rate_limit(input) > HOUR_MS || parse_retry_after(text, 0) > HOUR_MS)
        abort();
    encoding_is_readable(input);
    parse_timestamp(text);
}

static void fuzz_link(struct span input)
{
    AUTO(free) char *url = NULL;
    struct span link;
    struct error err;
    if (parse_next_link(input, &link))
        address_resolve("https://example.org/a/b?c", link, &url, &err);
}

static void fuzz_hub_address(const char *text)
{
    struct hub_address address;
    struct error err;
    if (is_hub_url(text) && hub_address_parse(text, &address, &err) == 0 &&
        (!is_hub_repository(span_of(address.repository)) ||
         !kept_path_is_safe(span_of(address.revision)) ||
         (*address.path && !kept_path_is_safe(span_of(address.path)))))
        abort();
}

/* Every entry is found by its own name, and unless it has a flaw it is safe to open. */
static void check_manifest(struct manifest *manifest)
{
    AUTO(manifest_free) struct manifest *again = NULL;
    struct error err;
    if (manifest_finish(manifest, &err) != 0)
        return;
    LIST_EACH(const struct manifest_entry, entry, &manifest->entries) {
        size_t start = (size_t)(entry->name - entry->path);
        struct span folder = span_at(entry->path, start ? start - 1 : 0);
        if (manifest_find(manifest_folder(manifest, folder), entry->name) != entry ||
            (!entry->flaw && !kept_path_is_safe(span_of(entry->path))))
            abort();
    }
    if (manifest_new(span_of(manifest->folder), manifest->is_deep, &again, &err) ||
        manifest_replay(again, bytes_span(&manifest->record), &err) ||
        manifest_finish(again, &err) || again->entries.size != manifest->entries.size)
        abort();
}

static void fuzz_listings(struct span input, const char *folder)
{
    AUTO(manifest_free) struct manifest *tree = NULL;
    AUTO(manifest_free) struct manifest *prefix = NULL;
    AUTO(free) char *next = NULL;
    struct hub_commit commit = {.id = "1"};
    struct error err;
    if (manifest_new(span_of(folder), true, &tree, &err) ||
        manifest_new(span_of(folder), false, &prefix, &err))
        abort();
    hub_commit_parse(input, &commit, &err);
    if (hub_page_parse(input, &commit, tree, &err) == 0)
        check_manifest(tree);
    if (prefix_page_parse(input, "p/", prefix, &(size_t){0}, &next, &err) == 0)
        check_manifest(prefix);
}

static void fuzz_address(const char *text)
{
    struct short_text address;
    struct error err;
    char label[PATH_MAX];
    char name[PATH_MAX];
    AUTO_BYTES struct bytes beside = {0};
    if (!is_http_url(text) || is_s3_url(text) || is_hub_url(text))
        return;
    if (address_file_name(text, name, &err) == 0 &&
        address_beside(text, "a/b:c", &beside, &err) == 0 &&
        !same_origin(text, (const char *)beside.data))
        abort();
    http_label(text, label);
    if (strchr(label, '?') || (http_address(text, &address, &err) == 0 && !same_origin(text, text)))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(free) char *text = strndup(size ? (const char *)data : "", size);
    AUTO_KEYS struct keys keys = {0};
    struct document document;
    struct error err;
    if (!text)
        abort();
    fuzz_fields(span_at(data, size), text);
    fuzz_link(span_at(data, size));
    fuzz_address(text);
    fuzz_hub_address(text);
    fuzz_listings(span_at(data, size), "");
    fuzz_listings(span_at(data, size), "a");
    document_parse(span_at(data, size), &document);
    if (strlen(document.code) >= sizeof document.code ||
        strlen(document.message) >= sizeof document.message)
        abort();
    if (keys_parse(span_at(data, size), &keys, &err) == 0 && strchr(keys.id, '\n'))
        abort();
    return 0;
}
