#include "net/place/prefix.h"

#include "net/http/http.h"
#include "net/http/page.h"
#include "net/place/prefix_listing.h"

struct prefix {
    struct depot depot;
    struct bytes location; /* It ends in a slash. */
    struct profile profile;
};

static const char *location_of(const struct prefix *prefix)
{
    return (const char *)prefix->location.data;
}

/* The query is spelled as it is signed, which libcurl 7 does not see to: sorted and escaped. */
static int get_page(struct prefix *prefix, const char *folder, const char *token, struct page *out,
                    struct error *err)
{
    AUTO_BYTES struct bytes bucket = {0};
    AUTO_BYTES struct bytes query = {0};
    const char *root = s3_key(location_of(prefix));
    bytes_printf(&bucket, "%.*s", (int)(root - location_of(prefix)), location_of(prefix));
    if (token) {
        bytes_printf(&query, "continuation-token=");
        put_escaped(&query, span_of(token));
        bytes_printf(&query, "&");
    }
    bytes_printf(&query, "delimiter=%%2F&encoding-type=url&list-type=2&prefix=");
    put_escaped(&query, span_of(root));
    put_escaped(&query, span_of(folder));
    bytes_printf(&query, "%s", *folder ? "%2F" : "");
    TRY(bytes_check(&bucket, err));
    TRY(bytes_check(&query, err));
    struct request request = {.object = (char *)bucket.data, .query = (char *)query.data};
    if (page_get(prefix->depot.target, request, out, err) == 0)
        return 0;
    return err->code == EACCES ? fail_within(err, "listing needs s3:ListBucket") : -1;
}

static int prefix_list(struct depot *depot, struct manifest *manifest, struct error *err)
{
    struct prefix *prefix = (struct prefix *)depot;
    const char *root = s3_key(location_of(prefix));
    AUTO_PAGE struct page page = {0};
    AUTO_PAGING struct paging paging = {0};
    AUTO(free) char *token = NULL;
    bool exists = !*root || *manifest->folder;
    do {
        size_t count;
        TRY(get_page(prefix, manifest->folder, token, &page, err));
        free(TAKE(token));
        TRY(prefix_page_parse(bytes_span(&page.body), root, manifest, &count, &token, err));
        exists |= count > 0;
        if (token)
            TRY(paging_note(&paging, token, err));
    } while (token);
    return exists ? 0 : fail(err, ENOENT, "no object has this prefix");
}

/* The cache knows it as it would if it were named alone. */
static int prefix_locate(struct depot *depot, const struct manifest_entry *entry,
                         struct remote_file *out, struct error *err)
{
    const struct prefix *prefix = (struct prefix *)depot;
    struct short_text address;
    bytes_printf(&out->address, "%s%s", location_of(prefix), entry->path);
    TRY(bytes_check(&out->address, err));
    bytes_printf(&out->label, "%s", out->address.data);
    TRY(s3_address((char *)out->address.data, prefix->profile.values[AWS_ENDPOINT], &address, err));
    TRY(version_of_etag(entry->tag, entry->size, &out->version, err));
    return http_identity(&address, &out->version, &out->identity, err);
}

static void prefix_close(struct depot *depot)
{
    struct prefix *prefix = (struct prefix *)depot;
    bytes_free(&prefix->location);
    profile_free(&prefix->profile);
    free(prefix);
}

static const struct depot_ops prefix_ops = {prefix_list, prefix_locate, prefix_close};

int prefix_read(struct target *target, const char *location, struct opening *opening,
                struct error *err)
{
    struct prefix *prefix;
    NEW(prefix, 1, err);
    AUTO(depot_close) struct depot *depot = &prefix->depot;
    *depot = (struct depot){&prefix_ops, .target = target ? target_share(target) : NULL};
    bytes_printf(&prefix->location, "%s%s", location,
                 span_ends_with(span_of(location), "/") ? "" : "/");
    TRY(bytes_check(&prefix->location, err));
    TRY(http_address(location_of(prefix), &depot->address, err));
    TRY(profile_open(&prefix->profile, err));
    return depot_read(TAKE(depot), "", opening, err);
}
