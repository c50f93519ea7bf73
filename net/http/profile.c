#include "net/http/profile.h"

#include <ini.h>
#include <pwd.h>
#include <stdio.h>

/* inih cuts a section's name at 49 characters, and "services " is among them. */
enum { LONGEST_NAME = 40, LONGEST_LINE = 16 << 10 };

static const struct {
    const char *key, *variables[2];
} settings[AWS_SETTING_COUNT] = {
    [AWS_KEY_ID] = {"aws_access_key_id", {"AWS_ACCESS_KEY_ID"}},
    [AWS_SECRET] = {"aws_secret_access_key", {"AWS_SECRET_ACCESS_KEY"}},
    [AWS_TOKEN] = {"aws_session_token", {"AWS_SESSION_TOKEN"}},
    [AWS_PROCESS] = {"credential_process", {0}},
    [AWS_REGION] = {"region", {"AWS_REGION", "AWS_DEFAULT_REGION"}},
    [AWS_ENDPOINT] = {"endpoint_url", {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}},
    [AWS_SERVICES] = {"services", {0}},
    [AWS_CA_BUNDLE] = {"ca_bundle", {"AWS_CA_BUNDLE"}},
    [AWS_ROLE] = {"role_arn", {0}},
    [AWS_SSO_SESSION] = {"sso_session", {0}},
    [AWS_SSO_URL] = {"sso_start_url", {0}},
};

/* What one file says of one profile. */
struct section {
    const char *name;
    const char *prefix; /* Of the name in its title, or NULL. */
    bool found;
    struct arena *texts;
    const char *values[AWS_SETTING_COUNT];
};

/* A key without a value opens a block for one service: the lines that are indented further. */
struct reading {
    struct section *section;
    FILE *file;
    bool has_zero_bytes;
    size_t indent, block_indent;
    enum { NO_BLOCK, S3_BLOCK, OTHER_BLOCK } block;
};

const char *variable(const char *name)
{
    const char *value = name ? secure_getenv(name) : NULL;
    return value && *value ? value : NULL;
}

/* Like the AWS tools, it takes CR, LF or both for the end of a line. */
static int next_byte(FILE *file)
{
    int byte = getc(file);
    if (byte != '\r')
        return byte;
    byte = getc(file);
    if (byte != '\n')
        ungetc(byte, file);
    return '\n';
}

/* inih does not tell how far a line is indented. */
static char *next_line(char *line, int room, void *context)
{
    struct reading *reading = context;
    int size = 0;
    for (int byte = 0; byte != '\n' && size + 1 < room && (byte = next_byte(reading->file)) != EOF;)
        line[size++] = (char)byte;
    if (!size)
        return NULL;
    line[size] = '\0';
    reading->has_zero_bytes |= strlen(line) < (size_t)size;
    reading->indent = strspn(line, " \t");
    if (line[reading->indent] == '[')
        reading->block = NO_BLOCK;
    return line;
}

static bool concerns_s3(struct reading *reading, const char *key, const char *value)
{
    if (reading->block != NO_BLOCK && reading->indent > reading->block_indent)
        return reading->block == S3_BLOCK && strcasecmp(key, settings[AWS_ENDPOINT].key) == 0;
    reading->block = *value ? NO_BLOCK : strcasecmp(key, "s3") == 0 ? S3_BLOCK : OTHER_BLOCK;
    reading->block_indent = reading->indent;
    return true;
}

static bool is_titled(const struct section *section, struct span title)
{
    bool may_be_bare =
        !section->prefix || (span_is(title, "default") && strcmp(section->prefix, "profile ") == 0);
    return (may_be_bare || span_skip(&title, section->prefix)) && span_is(title, section->name);
}

static int on_setting(void *context, const char *title, const char *key, const char *value)
{
    struct reading *reading = context;
    struct section *section = reading->section;
    if (!is_titled(section, span_of(title)) || !concerns_s3(reading, key, value))
        return true;
    section->found = true;
    for (size_t i = 0; *value && i < AWS_SETTING_COUNT; i++)
        if (strcasecmp(key, settings[i].key) == 0)
            return (section->values[i] = (const char *)arena_copy(
                        section->texts, span_at(value, strlen(value) + 1))) != NULL;
    return true;
}

static void set_dialect(void)
{
    ini_max_line = LONGEST_LINE; /* A session token is far over the default. */
    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
}

/* A mount from fstab has no $HOME. */
static int resolve_path(const char *folder, const char *given, char path[PATH_MAX],
                        struct error *err)
{
    struct passwd entry;
    struct passwd *user = NULL;
    char strings[4096];
    if (strncmp(given, "~/", 2) != 0)
        return *given == '/' || !folder ? path_format(path, err, "%s", given)
                                        : path_format(path, err, "%s/%s", folder, given);
    const char *home = variable("HOME");
    if (!home)
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
    return path_format(path, err, "%s%s", home ? home : user ? user->pw_dir : "", given + 1);
}

static int read_section(const struct profile *profile, const char *path_variable,
                        const char *usual_path, struct section *section, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *given = variable(path_variable);
    char path[PATH_MAX];
    TRY(resolve_path(profile->folder, given ? given : usual_path, path, err));
    if (access(path, F_OK) != 0)
        return 0;
    pthread_once(&once, set_dialect);
    struct reading reading = {.section = section, .file = fopen(path, "re")};
    if (!reading.file)
        return fail_errno(err, "%s", path);
    int line = ini_parse_stream(next_line, &reading, on_setting, &reading);
    fclose(reading.file);
    REQUIRE(!reading.has_zero_bytes, err, "%s has zero bytes; if it is UTF-16, save it as UTF-8",
            path);
    REQUIRE(!line, err, "%s: line %d is neither [PROFILE] nor KEY = VALUE", path, line);
    return 0;
}

/* Without its "services", a profile for another store would send its token to Amazon. */
static int read_config(const struct profile *profile, struct section *section, struct error *err)
{
    TRY(read_section(profile, "AWS_CONFIG_FILE", "~/.aws/config", section, err));
    struct section services = {
        .name = section->values[AWS_SERVICES], .prefix = "services ", .texts = section->texts};
    if (!services.name)
        return 0;
    TRY(read_section(profile, "AWS_CONFIG_FILE", "~/.aws/config", &services, err));
    REQUIRE(services.found, err, "the profile %s names [services %s], but there is no such section",
            section->name, services.name);
    if (services.values[AWS_ENDPOINT])
        section->values[AWS_ENDPOINT] = services.values[AWS_ENDPOINT];
    return 0;
}

static bool has_identity(const struct section *section)
{
    const char *const *values = section->values;
    return values[AWS_KEY_ID] || values[AWS_SECRET] || values[AWS_PROCESS];
}

/* Each setting comes from the first of the three places that has it. */
static int merge(struct profile *profile, const struct section places[3], struct error *err)
{
    for (size_t i = 0; i < AWS_SETTING_COUNT; i++) {
        const struct section *place = places;
        while (place < places + 2 && !(i <= AWS_PROCESS ? has_identity(place) : !!place->values[i]))
            place++;
        if (place->values[i] && !(profile->values[i] = strdup(place->values[i])))
            return fail_memory(err);
    }
    return 0;
}

static int check_identity(const struct profile *profile, const char *name, bool found,
                          struct error *err)
{
    char *const *values = profile->values;
    bool halved = !values[AWS_KEY_ID] != !values[AWS_SECRET];
    if (profile->keys_in_environment)
        return halved ? fail(err, EINVAL,
                             "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
                      : 0;
    REQUIRE(!halved, err, "the profile %s needs both aws_access_key_id and aws_secret_access_key",
            name);
    if (!variable("AWS_PROFILE") || values[AWS_PROCESS])
        return 0;
    REQUIRE(found, err, "AWS_PROFILE names %s, but there is no such profile", name);
    REQUIRE(!values[AWS_ROLE] && !values[AWS_SSO_SESSION] && !values[AWS_SSO_URL], err,
            "the profile %s uses a role or SSO; use another, with 'credential_process = aws "
            "configure export-credentials --profile %s'",
            name, name);
    return 0;
}

static int read_profile(struct profile *profile, struct error *err)
{
    __attribute__((cleanup(arena_free))) struct arena texts = {0};
    const char *name = variable("AWS_PROFILE") ? variable("AWS_PROFILE") : "default";
    struct section places[] = {{0},
                               {.name = name, .texts = &texts},
                               {.name = name, .prefix = "profile ", .texts = &texts}};
    for (size_t i = 0; i < AWS_SETTING_COUNT; i++) {
        const char *first = variable(settings[i].variables[0]);
        places[0].values[i] = first ? first : variable(settings[i].variables[1]);
    }
    profile->keys_in_environment = has_identity(&places[0]);
    REQUIRE(profile->keys_in_environment || strlen(name) <= LONGEST_NAME, err,
            "the name in AWS_PROFILE is over the limit of %d characters", LONGEST_NAME);
    TRY(read_section(profile, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", &places[1],
                     err));
    TRY(read_config(profile, &places[2], err));
    TRY(merge(profile, places, err));
    return check_identity(profile, name, places[1].found || places[2].found, err);
}

int profile_open(struct profile *profile, struct error *err)
{
    profile->folder = getcwd(NULL, 0);
    return read_profile(profile, err);
}

int profile_reopen(const struct profile *earlier, struct profile *profile, struct error *err)
{
    if (earlier->folder && !(profile->folder = strdup(earlier->folder)))
        return fail_memory(err);
    return read_profile(profile, err);
}

void profile_free(struct profile *profile)
{
    for (size_t i = 0; i < AWS_SETTING_COUNT; i++)
        free(profile->values[i]);
    free(profile->folder);
}
