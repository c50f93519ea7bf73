#include "net/place/hub_access.h"

#include "net/http/address.h"

#define SIGN_IN "sign in with 'hf auth login', or set HF_TOKEN"

int hub_endpoint(struct bytes *url, struct short_text *address, struct error *err)
{
    const char *chosen = variable("HF_ENDPOINT");
    struct span text = span_of(chosen ? chosen : "https://huggingface.co");
    while (span_ends_with(text, "/"))
        text.size--;
    bytes_printf(url, "%.*s", SPAN_FORMAT(text));
    TRY(bytes_check(url, err));
    const char *endpoint = (const char *)url->data;
    if (!is_http_url(endpoint) || is_s3_url(endpoint) || is_hub_url(endpoint) ||
        strpbrk(endpoint, "?#"))
        return fail(err, EINVAL, "HF_ENDPOINT must be an http(s):// address without a query");
    return http_address(endpoint, address, err) ? fail_within(err, "HF_ENDPOINT") : 0;
}

bool is_hub_page(const char *location)
{
    AUTO_BYTES struct bytes endpoint = {0};
    struct error ignored;
    return hub_endpoint(&endpoint, &(struct short_text){0}, &ignored) == 0 &&
           same_origin(location, (const char *)endpoint.data) && !strstr(location, "/resolve/");
}

static bool is_switched_on(const char *name)
{
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    const char *value = variable(name);
    for (size_t i = 0; value && i < COUNT_OF(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0)
            return true;
    return false;
}

/* Leaves it empty if there is no home to look in. */
static int find_token_file(char path[PATH_MAX], struct error *err)
{
    static const char *const places[][2] = {
        {"HF_TOKEN_PATH", ""},
        {"HF_HOME", "/token"},
        {"XDG_CACHE_HOME", "/huggingface/token"},
        {"HOME", "/.cache/huggingface/token"},
    };
    const char *home = variable("HOME");
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *start = variable(places[i][0]);
        bool at_home = start && home && start[0] == '~' && (start[1] == '/' || !start[1]);
        if (start)
            return path_format(path, err, "%s%s%s", at_home ? home : "", start + at_home,
                               places[i][1]);
    }
    *path = '\0';
    return 0;
}

static int find_token(struct bearer *bearer, struct error *err)
{
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *given = variable(name);
    char path[PATH_MAX];
    if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return 0;
    if (given && bearer_set(bearer, given, err) != 0)
        return fail_within(err, "%s", name);
    if (bearer_is_set(bearer))
        return 0;
    TRY(find_token_file(path, err));
    return bearer_read(bearer, path, err) == 0 || err->code == ENOENT || err->code == ENOTDIR ? 0
                                                                                              : -1;
}

/* To anyone who may not see a repository, the Hub answers as if there were none. */
static void explain(struct target *target, const struct answer *answer, struct error *err)
{
    const char *code = answer->document.code;
    const char *message = answer->document.message;
    bool has_token = bearer_is_set(&target->bearer);
    if (strcmp(code, "GatedRepo") == 0)
        error_set(err, EACCES, "this repository is gated; ask for access on its page%s",
                  has_token ? ", and check that your token may read gated repositories"
                            : ", then " SIGN_IN);
    else if (strcmp(code, "RevisionNotFound") == 0)
        error_set(err, ENOENT,
                  "the repository has no such branch, tag or commit; write a / in one as %%2F");
    else if (strcmp(code, "EntryNotFound") == 0)
        error_set(err, ENOENT, "the repository has no such file or folder at this revision");
    else if (has_token && strcmp(message, "Invalid credentials in Authorization header") == 0)
        error_set(err, EACCES, "the Hub refuses your token, which may have expired; " SIGN_IN);
    else if (strcmp(code, "RepoNotFound") == 0 || (answer->status == 401 && !target->has_worked))
        error_set(err, ENOENT,
                  "there is no such repository, or it is private; check its name (a data set's "
                  "starts with datasets/), %s",
                  has_token ? "and that your token may read it" : "or " SIGN_IN);
}

int hub_connect(const char *endpoint, const struct credentials *credentials, uint64_t timeout_ms,
                struct target **out, struct error *err)
{
    TRY(target_open(endpoint, credentials, timeout_ms, out, err));
    (*out)->explain = explain;
    return credentials->token_file ? 0 : find_token(&(*out)->bearer, err);
}
