/* The answers to the keys of conventions.h. */
#include <stdio.h>
#include <syslog.h>

#include "codec/volume/kv.h"
#include "net/server/answer.h"
#include "net/server/keys.h"
#include "net/wire/conventions.h"

#define PING_INTERVAL_MS 500 /* A client puts up with a second of silence at least. */

/* A follower holds old versions beside those of its latest listing. */
enum { HOLDS_PER_LISTED_FILE = 4 };

static int send_slice(struct client *client, uint32_t stream, struct slice slice, struct error *err)
{
    TRY(announce_bytes(client->c, TENSOR_DESCRIPTOR, stream, span_of(""), slice.size, err));
    return data_write(client->c, stream, &slice, 1, err);
}

static int send_nothing(struct client *client, uint32_t stream, struct error *err)
{
    return send_slice(client, stream, (struct slice){0}, err);
}

static bool may_hold_more(const struct client *client)
{
    return client->holding.holds.count <
           HOLDS_PER_LISTED_FILE * client->service->listings.most_held;
}

static int await_listing(struct client *client, struct listing_job *job, struct error *err)
{
    for (bool done;;) {
        TRY(listing_await(job, PING_INTERVAL_MS, &done, err));
        if (done)
            return 0;
        TRY(message_write_header(client->c, (struct header){PING, 0, 0}, err));
        TRY(connection_flush(client->c, err));
    }
}

static int send_listing(struct client *client, uint32_t stream, const struct listing_job *job,
                        struct error *err)
{
    AUTO_BYTES struct bytes records = {0};
    struct outflow frames = {.c = client->c, .stream = stream};
    struct short_text version;
    LIST_EACH(struct offer *const, offer, &job->held) {
        if (may_hold_more(client))
            TRY(holding_add(&client->holding, *offer, false, err));
        record_put(&records, RECORD_HELD, NULL, span_of((*offer)->volume->version.text));
    }
    snprintf(version.text, sizeof version.text, "%016" PRIx64, job->version);
    record_put(&records, RECORD_VERSION, NULL, span_of(version.text));
    record_put(&records, RECORD_CHECKED, NULL, span_of(""));
    TRY(bytes_check(&records, err));
    TRY(announce_bytes(client->c, TENSOR_DESCRIPTOR, stream, span_of(""),
                       job->records->size + records.size, err));
    TRY(outflow_write_slice(&frames, (struct slice){job->records, 0, job->records->size}, err));
    TRY(outflow_write(&frames, bytes_span(&records), err));
    return outflow_end(&frames, err);
}

/* Sends nothing if the listing has the version that is `known`, unless that is NULL. */
static int list(struct client *client, uint32_t stream, struct span path, const uint64_t *known,
                struct error *err)
{
    AUTO(listing_leave) struct listing_job *job = NULL;
    struct listings *listings = &client->service->listings;
    const struct user *user = visitor_user(&client->visitor);
    if (known && listings_vouch_for(listings, user, path, *known))
        return send_nothing(client, stream, err);
    TRY(listing_join(listings, user, path, &job, err));
    TRY(await_listing(client, job, err));
    return known && *known == job->version ? send_nothing(client, stream, err)
                                           : send_listing(client, stream, job, err);
}

static int answer_catalog(struct client *client, uint32_t stream, struct span path,
                          struct error *err)
{
    return list(client, stream, path, NULL, err);
}

static int answer_changes(struct client *client, uint32_t stream, struct span rest,
                          struct error *err)
{
    uint64_t version;
    bool is_ours = parse_number(span_split(&rest, '/'), 16, &version);
    return list(client, stream, rest, is_ours ? &version : NULL, err);
}

static int fail_outside(struct error *err)
{
    return fail(err, ENOENT, "the range lies outside the item's buffers");
}

/* Attachments are numbered after the items. */
static int find_buffer(const struct volume *volume, uint64_t index, uint64_t buffer,
                       struct regions *out, struct error *err)
{
    struct kv_entry entry;
    struct span path;
    if (index < volume->count) {
        const struct item *item = volume_item(volume, (uint32_t)index);
        return buffer < item->buffer_count
                   ? regions_add_slice(out, volume_buffer(volume, item, (unsigned)buffer), err)
                   : fail_outside(err);
    }
    for (struct cursor entries = kv_begin(volume->kv); !buffer && kv_next(&entries, &entry);)
        if (kv_is_attachment(&entry, &path) && index-- == volume->count)
            return regions_borrow_bytes(out, kv_content(&entry), err);
    return fail_outside(err);
}

static int answer_range(struct client *client, uint32_t stream, struct span key, struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    AUTO(regions_free) struct regions *data = NULL;
    struct span generation = span_split(&key, '/');
    uint64_t index;
    uint64_t buffer;
    struct slice range;
    uint64_t *const numbers[] = {&index, &buffer, &range.offset, &range.size};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!parse_number(span_split(&key, '/'), 10, numbers[i]))
            return fail(err, ENOENT, "the range key is malformed");
    TRY(library_version(client->service->library, visitor_user(&client->visitor), key, generation,
                        &offer, err));
    TRY(regions_new(&data, err));
    TRY(find_buffer(offer->volume, index, buffer, data, err));
    range.source = &data->source;
    /* An empty range asks whether earlier ones can be trusted, whichever file they were of. */
    if ((range.size ? source_check(range.source, err) : volume_check(offer->volume, err)) != 0) {
        return err->code == EINTR ? -1 : fail_changed(err);
    }
    return range_fits(range.offset, range.size, data->source.size)
               ? send_slice(client, stream, range, err)
               : fail_outside(err);
}

static int answer_checked(struct client *client, uint32_t stream, struct span key,
                          struct error *err)
{
    client->c->copies = true;
    int result = answer_range(client, stream, key, err);
    client->c->copies = false;
    return result;
}

/* A version that is gone is no error here, since the client may never read it again. */
static int answer_hold(struct client *client, uint32_t stream, struct span id, struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    struct span generation = span_split(&id, '/');
    if (generation.size &&
        library_version(client->service->library, visitor_user(&client->visitor), id, generation,
                        &offer, err) != 0 &&
        is_our_trouble(err))
        return -1;
    if (offer && (may_hold_more(client) || holding_has(&client->holding, offer)))
        TRY(holding_add(&client->holding, offer, true, err));
    return send_nothing(client, stream, err);
}

static int answer_release(struct client *client, uint32_t stream, struct span nothing,
                          struct error *err)
{
    (void)nothing;
    holding_release(&client->holding);
    return send_nothing(client, stream, err);
}

int check_may_write(const struct client *client, struct error *err)
{
    if (!client->service->library->store)
        return fail(err, EPERM, "this server takes no items; it needs --store for that");
    return client->visitor.is_trusted
               ? 0
               : fail(err, EPERM,
                      "only the server's user and root may change the store; others need a key, or "
                      "--insecure on the server");
}

static int answer_store(struct client *client, uint32_t stream, struct span nothing,
                        struct error *err)
{
    (void)nothing;
    TRY(check_may_write(client, err));
    return send_nothing(client, stream, err);
}

static int answer_container(struct client *client, uint32_t stream, struct span key,
                            struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    AUTO_VISIT struct visit visit = {0};
    TRY(visit_begin(client->service->library, visitor_user(&client->visitor), &visit, err));
    key.size -= span_ends_with(key, "/");
    if (key_find_stored(&visit, key, &offer, err) != 0 && err->code != ENOENT)
        return -1;
    if (!offer || !offer_is_stored_folder(offer))
        return fail(err, ENOTDIR, "no stored folder has this key");
    struct source *file = offer->shown->source;
    return send_slice(client, stream, (struct slice){file, 0, file->size}, err);
}

static int answer_remove(struct client *client, uint32_t stream, struct span key, struct error *err)
{
    struct service *service = client->service;
    TRY(check_may_write(client, err));
    if (store_remove(service->library->store, key, err) != 0) {
        if (err->code != ENOENT || key.size < 2 || !span_ends_with(key, "/"))
            return -1;
        key.size--; /* As a folder is often written. */
        TRY(store_remove(service->library->store, key, err));
    }
    service->counters.removals++;
    if (service->log)
        service->log(LOG_INFO, "%s: removed %.*s", client->visitor.label, SPAN_FORMAT(key));
    return send_nothing(client, stream, err);
}

/* A key that ends in a slash is followed by arguments. */
static const struct {
    const char *key;
    enum request_kind kind;
    int (*answer)(struct client *, uint32_t stream, struct span arguments, struct error *);
} answers[] = {
    {CHECKED_KEY, REQUEST_RANGE, answer_checked},
    {RANGE_KEY, REQUEST_RANGE, answer_range},
    {CATALOG_KEY, REQUEST_LISTING, answer_catalog},
    {CATALOG_KEY "/", REQUEST_LISTING, answer_catalog},
    {CHANGES_KEY, REQUEST_LISTING, answer_changes},
    {HOLD_KEY, REQUEST_HOLD, answer_hold},
    {RELEASE_KEY, REQUEST_HOLD, answer_release},
    {STORE_KEY, REQUEST_PUT, answer_store},
    {CONTAINER_KEY, REQUEST_ITEM, answer_container},
    {REMOVE_KEY, REQUEST_REMOVE, answer_remove},
};

int answer_reserved(struct client *client, uint32_t stream, struct span key, bool *known,
                    struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        struct span rest = key;
        *known = span_skip(&rest, answers[i].key) &&
                 (!rest.size || span_ends_with(span_of(answers[i].key), "/"));
        if (*known) {
            client->service->counters.requests[answers[i].kind]++;
            return answers[i].answer(client, stream, rest, err);
        }
    }
    return 0;
}
