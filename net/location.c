#include "net/location.h"

#include <stdio.h>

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

static int read_level3(struct volume *volume, const char *url,
                       const struct location_options *options, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    TRY(peer_open(url, &options->credentials, options->open.timeout_ms, &peer, err));
    if (remote_read_volume(volume, &peer, &options->open, err) == 0)
        return 0;
    return peer && err->code == ENOENT
               ? whole_read_volume(volume, &peer, &options->open, options->keys, err)
               : -1;
}

int location_open(const char *location, const struct location_options *options, struct volume **out,
                  struct error *err)
{
    AUTO(volume_free) struct volume *volume = NULL;
    int fd;
    if (!location_is_remote(location)) {
        TRY(open_local(location, &fd, err));
        return volume_open_fd(fd, &options->open, out, err);
    }
    TRY(volume_new(&volume, err));
    if (is_level3_url(location)) {
        volume->format = FORMAT_REMOTE;
        TRY(read_level3(volume, location, options, err));
    } else {
        TRY(http_open(volume, location, &options->open, &options->credentials, err));
        TRY(volume_read_source(volume, &options->open, err));
    }
    *out = TAKE(volume);
    return 0;
}
