#include "net/location.h"

#include <stdio.h>

#include "codec/foreign/archive.h"
#include "codec/place/path.h"
#include "codec/volume/shard.h"
#include "net/client/remote.h"
#include "net/http/address.h"
#include "net/place/web.h"

bool location_is_remote(const char *location)
{
    return is_level3_url(location) || is_http_url(location);
}

void location_label(const char *location, char label[PATH_MAX])
{
    if (is_http_url(location))
        http_label(location, label);
    else if (is_level3_url(location))
        endpoint_label(location, label);
    else
        snprintf(label, PATH_MAX, "%s", location);
}

void location_hide_queries(char **argv)
{
    static struct arena copies;
    for (; *argv; argv++) {
        char *query = is_http_url(*argv) ? strchr(*argv, '?') : NULL;
        char *copy = query ? (char *)arena_copy(&copies, span_at(*argv, strlen(*argv) + 1)) : NULL;
        if (copy) {
            memset(query + 1, '*', strlen(query + 1));
            *argv = copy;
        }
    }
}

static int connect_lease(struct tracker *tracker, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    const struct location_options *options = tracker->options;
    TRY(options->open.cache.offline
            ? peer_new(tracker->location, &peer, err)
            : peer_open(tracker->location, &options->credentials, &options->rdma,
                        options->open.timeout_ms, &peer, err));
    return lease_new(peer, &tracker->lease, err);
}

static int read_level3(struct tracker *tracker, bool may_lag, struct volume **out,
                       struct error *err)
{
    const struct location_options *options = tracker->options;
    if (!tracker->lease)
        TRY(connect_lease(tracker, err));
    if (listing_fetch(tracker->lease, &options->open, tracker->whole, may_lag, out, err) != 0) {
        if (tracker->whole || err->code != ENOENT)
            return -1;
        if (options->open.follow)
            return fail(err, EOPNOTSUPP, "this server has no listing, and so cannot be followed");
        TRY(volume_new(out, err));
        TRY(whole_read_volume(*out, tracker->lease->peer, &options->open, options->keys, err));
    }
    if (*out != tracker->whole) {
        (*out)->format = FORMAT_REMOTE;
        (*out)->format_name = "remote";
    }
    return 0;
}

/* The place goes with the volume, which is the old one if the version is. */
static int read_web(struct tracker *tracker, struct volume **out, struct error *err)
{
    const struct location_options *options = tracker->options;
    struct volume *before = tracker->whole;
    AUTO_OPENING struct opening opening = {&options->open, &options->credentials, .before = before};
    TRY(web_read(tracker->location, &opening, err));
    const char *version = opening.volume->version.text;
    if (before && *version && strcmp(version, before->version.text) == 0) {
        *out = volume_share(before);
        return 0;
    }
    place_close(tracker->place);
    tracker->place = TAKE(opening.place);
    *out = TAKE(opening.volume);
    return 0;
}

/* The caller closes `*out` in any case. */
static int read_location(struct tracker *tracker, bool may_lag, struct volume **out,
                         struct error *err)
{
    const struct location_options *options = tracker->options;
    if (is_http_url(tracker->location))
        return read_web(tracker, out, err);
    if (is_level3_url(tracker->location))
        return read_level3(tracker, may_lag, out, err);
    return volume_open_path(tracker->location, &options->open, &tracker->place, tracker->whole, out,
                            err);
}

/* A followed directory may start empty, and a source that comes later fails by itself. */
static int take_shard(const struct tracker *tracker, struct volume *whole, struct volume **out,
                      struct error *err)
{
    const struct location_options *options = tracker->options;
    bool has_partition = false;
    if (whole->feed && (options->open.live || whole->growing))
        return fail(err, EINVAL,
                    "shard needs all items from the start, so it is not for a live "
                    "stream or a server without a listing; save this to a file first");
    TRY(volume_shard(whole, options->shard, tracker->latest, out, err));
    if (options->open.follow && tracker->latest && (whole->links.size || !whole->count))
        return 0;
    TRY(shard_survey(whole, *out, &has_partition, err));
    if (!has_partition && !(options->open.follow && !whole->count))
        return fail(err, ERANGE,
                    "there is no shard %u, as no tensor is a partition; "
                    "'hurray pack SOURCE -o OUT --shard N' makes them",
                    options->shard);
    return 0;
}

int tracker_update(struct tracker *tracker, bool may_lag, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(volume_close) struct volume *shard = NULL;
    const struct cache_options *cache = &tracker->options->open.cache;
    if (cache->offline && !cache_is_trusted(cache))
        return fail(err, EINVAL, "verify checks the origin, so it cannot go with offline");
    if (tracker->whole && tracker->whole->feed)
        return 0;
    TRY(read_location(tracker, may_lag, &volume, err));
    TRY(archive_check_remains(volume, err));
    if (volume == tracker->whole)
        return 0;
    if (tracker->options->is_sharded)
        TRY(take_shard(tracker, volume, &shard, err));
    volume_close(tracker->latest);
    volume_close(tracker->whole);
    tracker->latest = shard ? TAKE(shard) : volume_share(volume);
    tracker->whole = TAKE(volume);
    return 0;
}

void tracker_free(struct tracker *tracker)
{
    volume_close(TAKE(tracker->latest));
    volume_close(TAKE(tracker->whole));
    place_close(TAKE(tracker->place));
    lease_close(TAKE(tracker->lease));
}

int location_open(const char *location, const struct location_options *options, struct volume **out,
                  struct error *err)
{
    AUTO_TRACKER struct tracker tracker = {location, .options = options};
    TRY(tracker_update(&tracker, false, err));
    *out = TAKE(tracker.latest);
    return 0;
}

int location_open_flat(const char *location, const struct location_options *options,
                       struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(location_open(location, options, &volume, err));
    return volume_flatten(volume, &options->open.witness, out, err);
}
