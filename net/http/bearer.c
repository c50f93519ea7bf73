#include "net/http/bearer.h"

#include <ctype.h>
#include <sys/stat.h>

#include "codec/base/io.h"
#include "net/wire/tls.h"

void bearer_init(struct bearer *bearer)
{
    pthread_mutex_init(&bearer->mutex, NULL);
}

void bearer_free(struct bearer *bearer)
{
    bytes_free(&bearer->token);
    free(bearer->path);
}

static int take(struct bearer *bearer, struct span text, struct error *err)
{
    span_skip(&text, "\xEF\xBB\xBF");
    while (text.size && isspace(text.data[text.size - 1]))
        text.size--;
    while (text.size && isspace(text.data[0]))
        text = span_at(text.data + 1, text.size - 1);
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl(text.data[i]))
            return fail(err, EINVAL, "the token has more than one line, or is not plain text");
    LOCK(&bearer->mutex);
    if (span_equal(text, bytes_span(&bearer->token)))
        return 0;
    bearer->number++;
    bearer->token.size = 0;
    bytes_put(&bearer->token, text);
    return bytes_check(&bearer->token, err);
}

static int take_file(struct bearer *bearer, const char *path, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(read_secret(path, &text, err));
    return take(bearer, bytes_span(&text), err) ? fail_within(err, "%s", path) : 0;
}

int bearer_set(struct bearer *bearer, const char *token, struct error *err)
{
    return take(bearer, span_of(token), err);
}

/* Not by its real path: a secret is often renewed by pointing a link elsewhere. */
int bearer_read(struct bearer *bearer, const char *path, struct error *err)
{
    char absolute[PATH_MAX];
    struct stat status;
    TRY(take_file(bearer, path, err));
    AUTO(free) char *here = *path == '/' ? strdup("") : getcwd(NULL, 0);
    if (!here || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    TRY(path_format(absolute, err, "%s/%s", here, path));
    return (bearer->path = strdup(absolute)) ? 0 : fail_memory(err);
}

bool bearer_is_set(struct bearer *bearer)
{
    LOCK(&bearer->mutex);
    return bearer->token.size;
}

int bearer_send(struct bearer *bearer, struct channel *channel, struct error *err)
{
    LOCK(&bearer->mutex);
    if (!bearer->token.size)
        return 0;
    return channel_add_header(channel, err, "Authorization: Bearer %.*s",
                              SPAN_FORMAT(bytes_span(&bearer->token)));
}

uint64_t bearer_number(struct bearer *bearer)
{
    LOCK(&bearer->mutex);
    return bearer->number;
}

bool bearer_renew(struct bearer *bearer, uint64_t refused)
{
    struct error ignored; /* The refusal stands. */
    return bearer->path && take_file(bearer, bearer->path, &ignored) == 0 &&
           bearer_number(bearer) != refused;
}
