#include "fs/system/settings.h"

#include <assert.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>

#include "fs/system/threads.h"

enum { FIRST_LONG_FLAG = 256 };

void settings_add(struct settings *settings, const struct setting *more, size_t count)
{
    assert(settings->count + count <= MAX_SETTINGS);
    for (size_t i = 0; i < count; i++)
        settings->all[settings->count++] = more[i];
}

void settings_add_location(struct settings *settings, struct location_options *options)
{
    const struct setting shared[] = {
        {"permissive", .flag = &options->open.rules.permissive},
        {"max_depth", .number = &options->open.rules.max_depth, .lowest = 1,
         .highest = HIGHEST_MAX_DEPTH},
        {"cache_dir", .text = &options->open.cache.dir},
        {"cache_size", .number = &options->open.cache.size, .unit = UNIT_BYTES, .lowest = MIB,
         .highest = MAX_SOURCE_SIZE},
        {"offline", .flag = &options->open.cache.offline},
        {"timeout", .number = &options->open.timeout_ms, .unit = UNIT_SECONDS, .lowest = 1,
         .highest = 86400},
        {"keys", .text = &options->keys},
        {"ca", .text = &options->credentials.ca},
        {"cert", .text = &options->credentials.cert},
        {"key", .text = &options->credentials.key},
        {"psk_file", .text = &options->credentials.psk_file},
        {"token_file", .text = &options->credentials.token_file},
        {"rdma", .text = &options->rdma.provider},
        {"insecure", .flag = &options->rdma.insecure},
    };
    options->open.timeout_ms = DEFAULT_TIMEOUT_MS;
    settings_add(settings, shared, COUNT_OF(shared));
}

const struct setting *settings_find(const struct settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->count; i++)
        if (strcmp(settings->all[i].name, name) == 0)
            return &settings->all[i];
    return NULL;
}

static int apply_number(const struct setting *setting, struct span value, struct error *err)
{
    uint64_t number;
    value.size -= setting->unit == UNIT_SECONDS && span_ends_with(value, "s");
    bool parsed = setting->unit == UNIT_BYTES
                      ? parse_size(value, &number)
                      : parse_number(value, setting->unit == UNIT_OCTAL ? 8 : 10, &number);
    if (parsed && number >= setting->lowest && number <= setting->highest) {
        *setting->number = setting->unit == UNIT_SECONDS ? number * 1000 : number;
        return 0;
    }
    if (setting->unit == UNIT_BYTES)
        return fail(err, EINVAL, "%s takes a size such as 512M, from %s to %s", setting->name,
                    format_size(setting->lowest).text, format_size(setting->highest).text);
    if (setting->unit == UNIT_OCTAL)
        return fail(err, EINVAL, "%s takes an octal number such as 027", setting->name);
    return fail(err, EINVAL, "%s takes a whole number from %" PRIu64 " to %" PRIu64, setting->name,
                setting->lowest, setting->highest);
}

int setting_apply(const struct setting *setting, const char *value, struct error *err)
{
    if (setting->flag) {
        *setting->flag = true;
        return value ? fail(err, EINVAL, "%s takes no value", setting->name) : 0;
    }
    if (!value && setting->bare) {
        *setting->number = setting->bare;
        return 0;
    }
    if (!value || !*value)
        return fail(err, EINVAL, "%s needs a value", setting->name);
    if (setting->number)
        return apply_number(setting, span_of(value), err);
    if (setting->list) {
        bytes_put(setting->list, span_at(&value, sizeof value));
        return bytes_check(setting->list, err);
    }
    *setting->text = value;
    return 0;
}

int fail_flag(int flag, char **argv, struct error *err)
{
    if (flag == ':')
        return fail(err, EINVAL, "%s needs a value", argv[optind - 1]);
    if (optopt > 0 && optopt < FIRST_LONG_FLAG)
        return fail(err, EINVAL, "unknown option -%c", optopt);
    return fail(err, EINVAL, "unknown option %s", argv[optind - 1]);
}

int settings_parse_flags(const struct settings *settings, int argc, char **argv, struct error *err)
{
    struct option flags[MAX_SETTINGS + 1] = {0};
    char names[MAX_SETTINGS][32];
    char letters[2 * MAX_SETTINGS + 2] = ":";
    for (size_t i = 0; i < settings->count; i++) {
        const struct setting *setting = &settings->all[i];
        snprintf(names[i], sizeof names[i], "%s", setting->name);
        for (char *underscore; (underscore = strchr(names[i], '_'));)
            *underscore = '-';
        flags[i] =
            (struct option){names[i],
                            setting->flag   ? no_argument
                            : setting->bare ? optional_argument
                                            : required_argument,
                            NULL, setting->letter ? setting->letter : FIRST_LONG_FLAG + (int)i};
        if (setting->letter)
            snprintf(letters + strlen(letters), 3, "%c%s", setting->letter,
                     setting->flag ? "" : ":");
    }
    for (int flag; (flag = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
        size_t i = 0;
        while (i < settings->count && flags[i].val != flag)
            i++;
        TRY(i < settings->count ? setting_apply(&settings->all[i], optarg, err)
                                : fail_flag(flag, argv, err));
    }
    return 0;
}

void report(const char *subject, const char *text)
{
    char label[PATH_MAX] = "";
    char printable[PATH_MAX];
    if (subject)
        location_label(subject, label);
    text_printable(printable, sizeof printable, span_of(label));
    fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, printable, subject ? ": " : "",
            text);
}

void program_begin(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            _exit(EXIT_FAILURE);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    threads_make_small();
}
