#include "net/place/hub.h"

#include "codec/cache/offline.h"
#include "net/http/address.h"
#include "net/http/page.h"
#include "net/place/hub_access.h"
#include "net/place/hub_listing.h"

struct hub {
    struct depot depot;
    struct hub_address named;
    struct hub_commit commit;
    struct bytes endpoint;
    struct short_text server; /* The endpoint's http_address(). */
};

/* Outside the API, a model's name has no type before it. */
static void put_repository(const struct hub *hub, const char *name, struct bytes *out)
{
    bool is_model = strcmp(hub->named.type, "models") == 0;
    bytes_printf(out, "%s%s%s", is_model ? "" : hub->named.type, is_model ? "" : "/", name);
}

static void put_api(const struct hub *hub, const char *name, const char *call, struct bytes *out)
{
    bytes_printf(out, "%s/api/%s/%s/%s", hub->endpoint.data, hub->named.type, name, call);
}

static int hub_list(struct depot *depot, struct manifest *manifest, struct error *err)
{
    struct hub *hub = (struct hub *)depot;
    AUTO_BYTES struct bytes first = {0};
    AUTO_PAGE struct page page = {0};
    AUTO_PAGING struct paging paging = {0};
    AUTO(free) char *next = NULL;
    put_api(hub, hub->commit.repository, "tree/", &first);
    bytes_printf(&first, "%s%s", hub->commit.id, *manifest->folder ? "/" : "");
    put_escaped(&first, span_of(manifest->folder));
    bytes_printf(&first, "?recursive=%s&expand=false", manifest->is_deep ? "true" : "false");
    TRY(bytes_check(&first, err));
    for (;;) {
        struct request request = {.object = (char *)first.data, .url = next, .is_paged = true};
        TRY(page_get(depot->target, request, &page, err));
        TRY(hub_page_parse(bytes_span(&page.body), &hub->commit, manifest, err));
        free(next);
        if (!(next = TAKE(page.answer.next)))
            return 0;
        TRY(paging_note(&paging, next, err));
    }
}

/* The cache knows a file by its content, so commits and repositories share what they have in
 * common. It takes each endpoint's word for that only for that endpoint. */
static int hub_locate(struct depot *depot, const struct manifest_entry *entry,
                      struct remote_file *out, struct error *err)
{
    const struct hub *hub = (struct hub *)depot;
    AUTO_BYTES struct bytes identity = {0};
    bytes_printf(&out->address, "%s/", hub->endpoint.data);
    put_repository(hub, hub->commit.repository, &out->address);
    bytes_printf(&out->address, "/resolve/%s/", hub->commit.id);
    put_escaped_path(&out->address, span_of(entry->path));
    bytes_printf(&out->label, "hf://");
    put_repository(hub, hub->named.repository, &out->label);
    bytes_printf(&out->label, "/%s", entry->path);
    out->version.size = entry->size;
    struct span tag = span_of(entry->tag);
    if (span_skip(&tag, HUB_LARGE_TAG) && tag.size == sizeof out->sha256 - 1)
        memcpy(out->sha256, tag.data, tag.size);
    bytes_printf(&identity, "hub %s\n%s\n%" PRIu64, hub->server.text, entry->tag, entry->size);
    TRY(bytes_check(&identity, err));
    return fingerprint(bytes_span(&identity), &out->identity, err);
}

static void hub_close(struct depot *depot)
{
    bytes_free(&((struct hub *)depot)->endpoint);
    free(depot);
}

static const struct depot_ops hub_ops = {hub_list, hub_locate, hub_close};

/* A gated repository lists its files for anyone, so it would mount and then fail every read. A
 * mirror may lack this call. */
static int check_access(struct hub *hub, struct error *err)
{
    AUTO_BYTES struct bytes url = {0};
    AUTO_PAGE struct page page = {0};
    put_api(hub, hub->commit.repository, "auth-check", &url);
    TRY(bytes_check(&url, err));
    int result =
        page_get(hub->depot.target, (struct request){.object = (char *)url.data}, &page, err);
    return result != 0 && strcmp(page.answer.document.code, "GatedRepo") == 0 ? -1 : 0;
}

/* Without `expand`, the answer lists every file once more. Only two types have these fields. */
static int ask_for_commit(struct hub *hub, struct error *err)
{
    AUTO_BYTES struct bytes url = {0};
    AUTO_PAGE struct page page = {0};
    const struct hub_address *named = &hub->named;
    put_api(hub, named->repository, "revision/", &url);
    put_escaped(&url, span_of(named->revision));
    if (strcmp(named->type, "models") == 0 || strcmp(named->type, "datasets") == 0)
        bytes_printf(&url, "?expand=sha&expand=lastModified&expand=gated");
    TRY(bytes_check(&url, err));
    TRY(page_get(hub->depot.target, (struct request){.object = (char *)url.data}, &page, err));
    TRY(hub_commit_parse(bytes_span(&page.body), &hub->commit, err));
    if (!page.redirects || !*hub->commit.repository) /* Otherwise it has been renamed. */
        memcpy(hub->commit.repository, named->repository, sizeof named->repository);
    if (!hub->commit.modified)
        hub->commit.modified = time(NULL);
    return hub->commit.is_gated ? check_access(hub, err) : 0;
}

static int recall_commit(struct hub *hub, const struct short_text *address,
                         const struct cache_options *cache, struct error *err)
{
    AUTO_BYTES struct bytes note = {0};
    TRY(offline_recall(cache, span_of(address->text), &note, err));
    if (note.size != sizeof hub->commit)
        return fail_not_cached(err);
    memcpy(&hub->commit, note.data, note.size);
    return 0;
}

/* A fingerprint of the repository at a revision or a commit. */
static int address_at(const struct hub *hub, const char *revision, struct short_text *out,
                      struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    bytes_printf(&text, "hub %s\n%s/%s@%s", hub->server.text, hub->named.type,
                 hub->named.repository, revision);
    TRY(bytes_check(&text, err));
    return fingerprint(bytes_span(&text), out, err);
}

int hub_read(const char *location, struct opening *opening, struct error *err)
{
    const struct open_options *options = opening->options;
    struct short_text address;
    struct hub *hub;
    NEW(hub, 1, err);
    AUTO(depot_close) struct depot *depot = &hub->depot;
    depot->ops = &hub_ops;
    TRY(hub_address_parse(location, &hub->named, err));
    depot->lists_deep = strcmp(hub->named.type, "datasets") != 0; /* Those can be vast. */
    TRY(hub_endpoint(&hub->endpoint, &hub->server, err));
    TRY(address_at(hub, hub->named.revision, &address, err));
    if (options->cache.offline) {
        TRY(recall_commit(hub, &address, &options->cache, err));
    } else {
        TRY(hub_connect((char *)hub->endpoint.data, opening->credentials, options->timeout_ms,
                        &depot->target, err));
        TRY(ask_for_commit(hub, err));
    }
    TRY(address_at(hub, hub->commit.id, &depot->address, err));
    TRY(depot_read(TAKE(depot), hub->named.path, opening, err));
    return options->cache.offline
               ? 0
               : offline_remember(&options->cache, span_of(address.text),
                                  span_at(&hub->commit, sizeof hub->commit), err);
}
