#include "net/location.h"

#include <stdio.h>

#include "codec/place/directory.h"
#include "net/client/remote.h"
#include "net/http/http.h"

bool location_is_remote(const char *location)
{
    return is_level3_url(location) || is_http_url(location);
}

void location_label(const char *location, char label[PATH_MAX])
{
    if (!location_is_remote(location) || strncmp(location, "s3:", 3) == 0) {
        snprintf(label, PATH_MAX, "%s", location);
        return;
    }
    const char *authority = strstr(location, "://") + 3;
    const char *at = memrchr(authority, '@', strcspn(authority, "/?#"));
    const char *host = at ? at + 1 : authority;
    snprintf(label, PATH_MAX, "%.*s%.*s", (int)(authority - location), location,
             (int)strcspn(host, "?#"), host);
}

static int read_level3(const char *url, const struct location_options *options, struct volume **out,
                       struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(peer_open(url, &options->credentials, options->open.timeout_ms, &peer, err));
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
    AUTO_OPENED struct opened file = OPENED_NONE;
    char label[PATH_MAX];
    if (!location_is_remote(location))
        return volume_open_path(location, &options->open, out, err);
    if (is_level3_url(location))
        return read_level3(location, options, out, err);
    location_label(location, label);
    TRY(http_open(location, &options->open, &options->credentials, &file, err));
    return volume_read(&file, span_of(path_basename(label)), &options->open, out, err);
}

int location_open_flat(const char *location, const struct location_options *options,
                       struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(location_open(location, options, &volume, err));
    return volume_flatten(volume, &options->open.witness, out, err);
}
