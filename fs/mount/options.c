#include "fs/mount/options.h"

#include <getopt.h>

#include "fs/system/settings.h"
#include "net/http/address.h"

/* These mean something to mount(8), systemd or autofs, or ask for what is so anyway, or for what a
 * read-only, nosuid, nodev mount cannot be. */
static const char *const ignored[] = {
    "defaults",
    "auto",
    "noauto",
    "user",
    "nouser",
    "users",
    "owner",
    "group",
    "_netdev",
    "nofail",
    "comment",
    "ro",
    "rw",
    "suid",
    "nosuid",
    "dev",
    "nodev",
    "exec",
    "default_permissions",
    "atime",
    "relatime",
    "norelatime",
    "strictatime",
    "nostrictatime",
    "diratime",
    "nodiratime",
    "lazytime",
    "nolazytime",
    "sync",
    "async",
    "dirsync",
    "iversion",
    "noiversion",
    "mand",
    "nomand",
    "silent",
    "loud",
    "nosymfollow",
    "nonempty",
    "helper",
    "uhelper",
    "subtype",
    /* For a remount, mount(8) repeats what the kernel shows. */
    "user_id",
    "group_id",
    "seclabel",
};
static const char *const passed_on[] = {
    "noexec", "noatime", "auto_unmount", "context", "fscontext", "defcontext", "rootcontext",
};

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* Cuts the next option off `*rest`. A comma is kept by a backslash before it or quotes around it.
 */
static char *take_option(char **rest)
{
    char *option = *rest;
    char *out = option;
    char *in = option;
    for (bool quoted = false; *in && (quoted || *in != ','); in++) {
        if (*in == '"')
            quoted = !quoted;
        else
            *out++ = *(*in == '\\' && in[1] ? ++in : in);
    }
    *rest = *in ? in + 1 : in;
    *out = '\0';
    return option;
}

static void pass_on(struct bytes *out, const char *name, const char *value)
{
    bytes_printf(out, ",%s%s", name, value ? "=\"" : "");
    for (; value && *value; value++)
        bytes_printf(out, "%s%c%s", *value == ',' || *value == '\\' ? "\\" : "", *value,
                     value[1] ? "" : "\"");
}

static int parse_list(char *list, const struct settings *settings, bool sloppy,
                      struct bytes *for_libfuse, struct error *err)
{
    while (*list) {
        char *value = take_option(&list);
        const char *name = strsep(&value, "=");
        const struct setting *setting = settings_find(settings, name);
        if (setting)
            TRY(setting_apply(setting, value, err));
        else if (is_among(name, passed_on, COUNT_OF(passed_on)))
            pass_on(for_libfuse, name, value);
        else if (*name && !sloppy && !is_among(name, ignored, COUNT_OF(ignored)) &&
                 strncasecmp(name, "x-", 2) != 0)
            return fail(err, EINVAL, "unknown option '%s'", name);
    }
    return bytes_check(for_libfuse, err);
}

static int choose(const char *option, const char *given, const char *const *choices, unsigned count,
                  unsigned *chosen, struct error *err)
{
    for (*chosen = 0; *chosen < count; ++*chosen)
        if (!given || strcmp(given, choices[*chosen]) == 0)
            return 0;
    AUTO_BYTES struct bytes list = {0};
    for (unsigned i = 0; i < count; i++)
        bytes_printf(&list, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", choices[i]);
    return fail(err, EINVAL, "%s is %.*s, not '%s'", option, SPAN_FORMAT(bytes_span(&list)), given);
}

static int apply_options(bool sloppy, struct mount_options *options, struct error *err)
{
    static const char *const views[] = {
        [VIEW_NONE] = "tree", [VIEW_NPY] = "npy", [VIEW_SAFETENSORS] = "safetensors"};
    const char *const paths[] = {data_path_name(PATH_AUTO), data_path_name(PATH_EXTENTS),
                                 data_path_name(PATH_RELAY), data_path_name(PATH_DIRECT),
                                 data_path_name(PATH_SPLICE)};
    const char *io = NULL;
    const char *view = NULL;
    bool preload = false;
    uint64_t shard = NOT_SET;
    unsigned chosen;
    const struct setting own[] = {
        {"foreground", .flag = &options->foreground},
        {"verify", .flag = &options->verify},
        {"follow", .flag = &options->location.open.follow},
        {"keep", .number = &options->location.open.keep, .unit = UNIT_BYTES, .lowest = 1,
         .highest = MAX_SOURCE_SIZE},
        {"shard", .number = &shard, .highest = MAX_ITEMS - 1},
        {"preload", .flag = &preload},
        {"allow_other", .flag = &options->access.allow_other},
        {"remount", .flag = &options->remount},
        {"io", .text = &io},
        {"readahead", .number = &options->filesystem.paths.readahead, .unit = UNIT_BYTES,
         .highest = GIB},
        {"view", .text = &view},
        {"uid", .number = &options->access.uid, .highest = UINT32_MAX - 1},
        {"gid", .number = &options->access.gid, .highest = UINT32_MAX - 1},
        {"umask", .number = &options->access.umask, .unit = UNIT_OCTAL, .highest = 0777},
    };
    struct settings settings = {0};
    settings_add(&settings, own, COUNT_OF(own));
    settings_add_location(&settings, &options->location);
    if (options->list.size)
        TRY(parse_list((char *)options->list.data, &settings, sloppy, &options->for_libfuse, err));
    options->location.open.cache.fetch = preload ? FETCH_IN_BACKGROUND : FETCH_ON_DEMAND;
    options->location.is_sharded = shard != NOT_SET;
    options->location.shard = (uint32_t)shard;
    TRY(choose("io", io, paths, COUNT_OF(paths), &chosen, err));
    options->filesystem.paths.forced = chosen;
    TRY(choose("view", view, views, COUNT_OF(views), &chosen, err));
    options->filesystem.view = chosen;
    return 0;
}

int mount_options_parse(int argc, char **argv, struct mount_options *options, struct error *err)
{
    static const struct option long_flags[] = {
        {"foreground", no_argument, NULL, 'F'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    bool sloppy = false;
    options->access.uid = options->access.gid = options->access.umask = NOT_SET;
    options->filesystem.paths.readahead = NOT_SET;
    for (int flag; (flag = getopt_long(argc, argv, ":o:t:N:sfnvrwhV", long_flags, NULL)) != -1;) {
        if (flag == '?' || flag == ':')
            return fail_flag(flag, argv, err);
        if (flag == 'o')
            bytes_printf(&options->list, "%s,", optarg);
        if (flag == 'N')
            options->namespace = optarg;
        sloppy |= flag == 's';
        options->check_only |= flag == 'f';
        options->verbose |= flag == 'v';
        options->foreground |= flag == 'F';
        options->help |= flag == 'h';
        options->version |= flag == 'V';
    }
    if (options->help || options->version)
        return 0;
    if (argc - optind != 2)
        return fail(err, EINVAL, "expected a source and a mount point");
    options->source = argv[optind];
    options->mount_point = argv[optind + 1];
    TRY(bytes_check(&options->list, err));
    TRY(apply_options(sloppy, options, err));
    const struct open_options *open = &options->location.open;
    if (open->follow && (options->verify || open->cache.offline || is_http_url(options->source)))
        return fail(err, EINVAL,
                    "follow is for a local source or a Level 3 server, and cannot go "
                    "with verify or offline");
    if (open->keep && options->verify)
        return fail(err, EINVAL, "keep cannot go with verify, which waits for the stream's end");
    /* To check a pipe, or to verify it, is to wait for its end. */
    options->location.open.watch = true;
    options->location.open.live = !options->check_only && !options->verify;
    return 0;
}
