/* mount.hurray */
#include <fcntl.h>
#include <stdio.h>

#include "codec/values/verify.h"
#include "fs/mount/session.h"
#include "fs/system/service.h"
#include "fs/system/settings.h"

enum { EXIT_USAGE = 1, EXIT_SYSTEM = 2, EXIT_CANNOT_MOUNT = 32 }; /* As mount(8) has them. */

static const char help[] =
    "Usage: mount.hurray SOURCE DIR [-o OPTION,...] [-f] [-s] [-v] [--foreground]\n"
    "\n"
    "Mounts tensors as read-only files, without copying them. SOURCE is a Hurray, safetensors or\n"
    ".npy file (plain or zstd), a sharded set's index, a model folder, a directory of those, a\n"
    "FIFO, - for standard input, or a hurray://, hurrays://, hurray+unix://, http(s):// or\n"
    "s3:// address.\n"
    "\n"
    "  -f             check the source only; do not mount\n"
    "  -s             ignore unknown options\n"
    "  -v             say which data path is in use\n"
    "  --foreground   stay attached\n"
    "\n"
    "Options:\n"
    "  view=npy|safetensors       make that view the root\n"
    "  verify                     check buffer contents before mounting\n"
    "  permissive, max_depth=N    mount what can be framed; let composites nest N deep\n"
    "  follow                     go on reading a stream file as it grows\n"
    "  io=PATH                    force a data path: extents, relay, direct or splice\n"
    "  readahead=SIZE             how far the kernel reads ahead\n"
    "  allow_other, uid=, gid=, umask=, auto_unmount\n"
    "  cache_dir=DIR, cache_size=SIZE, preload, offline, timeout=SECONDS, keys=FILE\n"
    "  ca=FILE, cert=FILE, key=FILE, psk_file=FILE, token_file=FILE\n"
    "\n"
    "Examples:\n"
    "  mount.hurray model.hry /mnt/model\n"
    "  mount.hurray ~/models/gpt2 /mnt/gpt2\n"
    "  mount.hurray s3://models/gpt2.hry /mnt/gpt2 -o view=safetensors,cache_size=20G\n"
    "  producer | mount.hurray - /mnt/live\n"
    "  fusermount3 -u /mnt/model\n"
    "\n"
    "See mount.hurray(8).\n";

static int verify(struct volume *volume, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    TRY(volume_flatten(volume, &(struct witness){0}, &flat, err));
    return volume_verify(flat, &(struct verification){.read_everything = true}, err);
}

/* The daemon leaves its working directory, and a directory's sources are opened after that. */
static int anchor(const char **path, char room[PATH_MAX], struct error *err)
{
    char folder[PATH_MAX];
    if (!*path || **path == '/')
        return 0;
    if (!getcwd(folder, sizeof folder))
        return fail_errno(err, "cannot find the working directory");
    TRY(path_format(room, err, "%s/%s", folder, *path));
    *path = room;
    return 0;
}

static int open_source(const struct mount_options *options, const struct mount_point *point,
                       char cache_dir[PATH_MAX], struct volume **volume, struct error *err)
{
    static atomic_bool verifying;
    struct location_options location = options->location;
    verifying = options->verify;
    location.open.cache.distrusted = &verifying;
    location.open.origins = options->access.allow_other;
    location.open.avoided = point->path;
    location.open.witness.tell = service_log_omission;
    TRY(anchor(&location.open.cache.dir, cache_dir, err));
    TRY(location_open(options->source, &location, volume, err));
    if ((*volume)->advice)
        report(options->source, (*volume)->advice);
    if (options->verify)
        TRY(verify(*volume, err));
    verifying = false;
    return 0;
}

/* Gives -1 for what is not local. */
static int locate_source(const char *source)
{
    if (location_is_remote(source))
        return -1;
    return open(strcmp(source, "-") == 0 ? path_of_fd(STDIN_FILENO).text : source,
                O_PATH | O_CLOEXEC);
}

/* mount(8) knows by this name that an fstab line is mounted already. */
static void name_source(const char *source, char label[PATH_MAX])
{
    if (location_is_remote(source) || !realpath(source, label))
        location_label(source, label);
}

static int set_up(const struct mount_options *options, const struct mount_point *point,
                  struct volume *volume, struct access **access, struct filesystem **fs,
                  struct error *err)
{
    AUTO(close) int source = locate_source(options->source);
    struct filesystem_options setup = options->filesystem;
    struct stat status;
    bool has_mode = fstat(source, &status) == 0;
    setup.label = point->path;
    setup.paths.folder = source;
    TRY(access_new(&options->access, volume, has_mode ? &status : NULL, point->path, access, err));
    return filesystem_new(volume, *access, &setup, fs, err);
}

static int mount_source(const struct mount_options *options, const struct mount_point *point,
                        struct daemon *daemon, struct error *err)
{
    char cache_dir[PATH_MAX];
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(access_free) struct access *access = NULL;
    AUTO(filesystem_free) struct filesystem *fs = NULL;
    char label[PATH_MAX];
    TRY(open_source(options, point, cache_dir, &volume, err));
    if (options->check_only) {
        report(options->source,
               "can be mounted, but -f only checks; to stay attached, use --foreground");
        return 0;
    }
    name_source(options->source, label);
    TRY(set_up(options, point, volume, &access, &fs, err));
    return session_serve(fs, options, point, label, daemon, err);
}

static int run(const struct mount_options *options, struct error *err)
{
    AUTO_DAEMON struct daemon daemon = {.ready = -1};
    struct mount_point point;
    bool mounted;
    if (mount_point_check(options->mount_point, &point, &mounted, err) != 0)
        return mounted && options->remount ? EXIT_SUCCESS : EXIT_CANNOT_MOUNT;
    if (!options->check_only && point.fd < 0 && fuse_device_check(err) != 0)
        return EXIT_SYSTEM;
    service_raise_file_limit();
    if (service_drop_privileges(err) ||
        (!options->foreground && !options->check_only && daemon_fork(&daemon, err)))
        return EXIT_SYSTEM;
    if (mount_source(options, &point, &daemon, err) == 0)
        return EXIT_SUCCESS;
    return err->code == ENOMEM || err->code == EMFILE || err->code == EAGAIN ? EXIT_SYSTEM
                                                                             : EXIT_CANNOT_MOUNT;
}

int main(int argc, char **argv)
{
    struct mount_options options = {0};
    struct error err;
    int status = EXIT_SUCCESS;
    program_begin();
    if (mount_options_parse(argc, argv, &options, &err) != 0) {
        fprintf(stderr, "mount.hurray: %s; see mount.hurray --help\n", err.text);
        status = EXIT_USAGE;
    } else if (options.help || options.version) {
        fputs(options.help ? help : "mount.hurray " HURRAYFS_VERSION "\n", stdout);
    } else if ((status = run(&options, &err)) != EXIT_SUCCESS) {
        report(options.source, err.text);
    }
    bytes_free(&options.list);
    bytes_free(&options.for_libfuse);
    return status;
}
