#include "net/location.h"

#include <stdio.h>

#include "codec/place/directory.h"
#include "net/client/remote.h"
#include "net/http/volume.h"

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

static int read_level3(const char *url, const struct location_options *options, struct volume **out,
                       struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(options->open.cache.offline
            ? peer_new(url, &peer, err)
            : peer_open(url, &options->credentials, options->open.timeout_ms, &peer, err));
    if (listing_fetch(&peer, &options->open, &volume, err) != 0) {
        if (!peer || err->code != ENOENT)
            return -1;
        TRY(volume_new(&volume, err));
        TRY(whole_read_volume(volume, &peer, &options->open, options->keys, err));
    }
    volume->format = FORMAT_REMOTE;
    volume->format_name = "remote";
    *out = TAKE(volume);
    return 0;
}

int location_open(const char *location, const struct location_options *options, struct volume **out,
                  struct error *err)
{
    if (options->open.cache.offline && !cache_is_trusted(&options->open.cache))
        return fail(err, EINVAL, "verify checks the origin, so it cannot go with offline");
    if (is_http_url(location))
        return http_read_volume(location, &options->open, &options->credentials, out, err);
    return is_level3_url(location) ? read_level3(location, options, out, err)
                                   : volume_open_path(location, &options->open, out, err);
}

int location_open_flat(const char *location, const struct location_options *options,
                       struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(location_open(location, options, &volume, err));
    return volume_flatten(volume, &options->open.witness, out, err);
}
