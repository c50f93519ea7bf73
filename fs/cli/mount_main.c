/* mount.hurray */
#include <stdio.h>

#include "codec/values/verify.h"
#include "fs/mount/session.h"
#include "fs/system/service.h"
#include "fs/system/settings.h"

enum { EXIT_USAGE = 1, EXIT_SYSTEM = 2, EXIT_CANNOT_MOUNT = 32 }; /* As mount(8) has them. */

static const char help[] =
    "Usage: mount.hurray SOURCE DIR [-o OPTION,...] [-f] [-s] [-v] [--foreground]\n"
    "\n"
    "Mounts Hurray tensors as read-only files. SOURCE is a stream or a container (plain or\n"
    "zstd), a FIFO, - for standard input, or a hurray://, hurrays://, hurray+unix://,\n"
    "http(s):// or s3:// address.\n"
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
    "  cache_dir=DIR, cache_size=SIZE, preload, timeout=SECONDS, keys=FILE\n"
    "  ca=FILE, cert=FILE, key=FILE, psk_file=FILE, token_file=FILE\n"
    "\n"
    "Examples:\n"
    "  mount.hurray model.hry /mnt/model\n"
    "  mount.hurray s3://models/gpt2.hry /mnt/gpt2 -o view=safetensors,cache_size=20G\n"
    "  producer | mount.hurray - /mnt/live\n"
    "  fusermount3 -u /mnt/model\n"
    "\n"
    "See mount.hurray(8).\n";

static int open_source(const struct mount_options *options, const struct mount_point *point,
                       struct volume **volume, struct access **access, struct error *err)
{
    AUTO(close) int fd = -1;
    bool remote = location_is_remote(options->source);
    if (!remote)
        TRY(open_local(options->source, &fd, err));
    TRY(access_new(&options->access, fd, strcmp(options->source, "-") != 0, point->path, access,
                   err));
    TRY(remote ? location_open(options->source, &options->location, volume, err)
               : volume_open_fd(take_fd(&fd), &options->location.open, volume, err));
    if ((*volume)->advice)
        report(options->source, (*volume)->advice);
    return options->verify
               ? volume_verify(*volume, &(struct verification){.read_everything = true}, err)
               : 0;
}

/* mount(8) knows by this name that an fstab line is mounted already. */
static void name_source(const char *source, char label[PATH_MAX])
{
    if (location_is_remote(source) || !realpath(source, label))
        location_label(source, label);
}

static int mount_source(const struct mount_options *options, const struct mount_point *point,
                        struct daemon *daemon, struct error *err)
{
    AUTO(access_free) struct access *access = NULL;
    AUTO(volume_free) struct volume *volume = NULL;
    AUTO(filesystem_free) struct filesystem *fs = NULL;
    struct filesystem_options setup = options->filesystem;
    char label[PATH_MAX];
    TRY(open_source(options, point, &volume, &access, err));
    if (options->check_only) {
        report(options->source,
               "can be mounted, but -f only checks; to stay attached, use --foreground");
        return 0;
    }
    name_source(options->source, label);
    setup.label = point->path;
    TRY(filesystem_new(volume, access, &setup, &fs, err));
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
