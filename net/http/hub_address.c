#include "net/http/hub_address.h"

#include <ctype.h>
#include <stdio.h>

#include "codec/volume/kept.h"
#include "net/http/address.h"

#define FORM "the address must be hf://ORG/NAME[@REVISION][/PATH]"

bool is_hub_repository(struct span name)
{
    size_t slashes = 0;
    for (size_t i = 0; i < name.size; i++) {
        if (!isalnum(name.data[i]) && !strchr("-_./", name.data[i]))
            return false;
        slashes += name.data[i] == '/';
    }
    return slashes <= 1 && name.size < HUB_NAME_ROOM && kept_path_is_safe(name);
}

static const char *take_type(const char **text)
{
    static const char *const types[] = {"models", "datasets", "spaces", "kernels"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        size_t size = strlen(types[i]);
        if (strncmp(*text, types[i], size) == 0 && (*text)[size] == '/') {
            *text += size + 1;
            return types[i];
        }
    }
    return types[0];
}

static struct span take_repository(const char **text)
{
    const char *start = *text;
    *text += strcspn(*text, "/@");
    if (**text == '/' && (*text)[1])
        *text += 1 + strcspn(*text + 1, "/@");
    return span_at(start, (size_t)(*text - start));
}

/* Two kinds of revision keep their slashes. Any other has them as %2F. */
static int take_revision(const char **text, char revision[HUB_NAME_ROOM], struct error *err)
{
    AUTO_BYTES struct bytes plain = {0};
    struct span last = span_of(*text);
    if (!span_skip(&last, "refs/pr/"))
        span_skip(&last, "refs/convert/");
    const char *end = strchrnul((const char *)last.data, '/');
    put_unescaped(&plain, span_at(*text, (size_t)(end - *text)));
    TRY(bytes_check(&plain, err));
    if (plain.size >= HUB_NAME_ROOM || !kept_path_is_safe(bytes_span(&plain)))
        return fail(err, EINVAL, FORM ", with a branch, a tag or a commit after the @");
    memcpy(revision, plain.data, plain.size + 1);
    *text = end;
    return 0;
}

int hub_address_parse(const char *location, struct hub_address *out, struct error *err)
{
    const char *text = location + strlen("hf://");
    if (strncmp(text, "buckets/", strlen("buckets/")) == 0)
        return fail(err, EINVAL, "the Hub's buckets cannot be read, only its repositories");
    *out = (struct hub_address){take_type(&text), .revision = "main"};
    struct span repository = take_repository(&text);
    if (!is_hub_repository(repository))
        return fail(err, EINVAL, FORM ", where ORG and NAME have only letters, digits and -_.");
    snprintf(out->repository, sizeof out->repository, "%.*s", SPAN_FORMAT(repository));
    if (*text == '@') {
        text++;
        TRY(take_revision(&text, out->revision, err));
    }
    struct span path = span_of(text + (*text == '/'));
    path.size -= span_ends_with(path, "/");
    if (path.size && !kept_path_is_safe(path))
        return fail(err, EINVAL, FORM ", where no name in PATH is empty, . or ..");
    return path_format(out->path, err, "%.*s", SPAN_FORMAT(path));
}

bool hub_address_is_valid(const char *location)
{
    struct hub_address address;
    struct error ignored;
    return hub_address_parse(location, &address, &ignored) == 0;
}
