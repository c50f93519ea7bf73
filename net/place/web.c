#include "net/place/web.h"

#include "codec/place/path.h"
#include "net/http/object.h"
#include "net/place/hub.h"
#include "net/place/hub_access.h"
#include "net/place/prefix.h"
#include "net/place/siblings.h"

static int read_file_at(struct target *target, const char *location, struct opening *opening,
                        struct error *err)
{
    char name[PATH_MAX];
    TRY(address_file_name(location, name, err));
    return may_name_set(name)
               ? siblings_read(target, location, name, opening, err)
               : object_read(target, location, opening->options, &opening->volume, err);
}

/* A key that names no object may be a prefix without its slash. If it cannot be listed as one, what
 * was said of the object stands. */
static int read_s3(struct target *target, const char *location, struct opening *opening,
                   struct error *err)
{
    if (!*s3_key(location) || span_ends_with(span_of(location), "/"))
        return prefix_read(target, location, opening, err);
    if (read_file_at(target, location, opening, err) == 0)
        return 0;
    if (err->code != (target ? ENOENT : ENODATA))
        return -1;
    struct error of_object = *err;
    opening_free(opening);
    if (prefix_read(target, location, opening, err) == 0)
        return 0;
    if (err->code == ENOENT || (err->code == EACCES && target && !target->has_worked))
        *err = of_object;
    return -1;
}

int web_read(const char *location, struct opening *opening, struct error *err)
{
    AUTO(target_close) struct target *target = NULL;
    const struct open_options *options = opening->options;
    if (is_hub_url(location))
        return hub_read(location, opening, err);
    if (!options->cache.offline)
        TRY(target_open(location, opening->credentials, options->timeout_ms, &target, err));
    if (is_s3_url(location))
        return read_s3(target, location, opening, err);
    if (read_file_at(target, location, opening, err) == 0)
        return 0;
    return is_hub_page(location)
               ? fail_within(err, "this is a page of the Hub; write hf://ORG/NAME[/PATH] instead")
               : -1;
}
