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

static int read_level3(struct catalog *catalog, const char *url,
                       const struct location_options *options, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    TRY(peer_open(url, &options->credentials, options->open.timeout_ms, &peer, err));
    if (remote_read_catalog(catalog, &peer, &options->open, err) == 0)
        return 0;
    return peer && err->code == ENOENT
               ? foreign_read_catalog(catalog, &peer, &options->open, options->keys, err)
               : -1;
}

int location_open(const char *location, const struct location_options *options,
                  struct catalog **out, struct error *err)
{
    AUTO(catalog_free) struct catalog *catalog = NULL;
    int fd;
    if (!location_is_remote(location)) {
        TRY(open_local(location, &fd, err));
        return catalog_open_fd(fd, &options->open, out, err);
    }
    TRY(catalog_new(&catalog, err));
    if (is_level3_url(location)) {
        catalog->format = FORMAT_REMOTE;
        TRY(read_level3(catalog, location, options, err));
    } else {
        TRY(http_open(catalog, location, &options->open, &options->credentials, err));
        TRY(catalog_read_source(catalog, &options->open, err));
    }
    *out = TAKE(catalog);
    return 0;
}
