/* mount.hurray */
#include <fcntl.h>
#include <stdio.h>

#include "fs/cli/source_help.h"
#include "fs/mount/session.h"
#include "fs/mount/source.h"
#include "fs/system/service.h"
#include "fs/system/settings.h"

enum { EXIT_USAGE = 1, EXIT_SYSTEM = 2, EXIT_CANNOT_MOUNT = 32 }; /* As mount(8) has them. */

static const char help[] =
    "Usage: mount.hurray SOURCE DIR [-o OPTION,...] [FLAG...]\n"
    "\n"
    "Mounts the tensors of SOURCE on DIR as read-only files, without copying them.\n"
    "\n" SOURCE_HELP "\n"
    "Flags:\n"
    "  -o OPTION,...         the options below, and the generic ones of mount(8)\n"
    "  -f                    check the source only; do not mount\n"
    "  -s                    ignore unknown options\n"
    "  -v                    say which data path is in use\n"
    "  -N NAMESPACE          work in that mount namespace: a process id, or a file\n"
    "  --foreground          stay attached\n"
    "  -h, --help            show this help\n"
    "  -V, --version         show the version\n"
    "\n"
    "Options:\n"
    "  view=npy|safetensors  make that view the root\n"
    "  verify                check buffer contents before mounting\n"
    "  permissive            mount what is left of a damaged source\n"
    "  max_depth=N           let composites nest this deep (64)\n"
    "  shard=I               show only member I of each partition, from 0\n"
    "  follow                show changes to a folder, a server or a growing stream\n"
    "  remount               refresh the mount on DIR once\n"
    "  keep=SIZE             show only this much of a live stream's latest items\n"
    "  io=PATH               force a data path: extents, relay, direct or splice\n"
    "  readahead=SIZE        how far the kernel reads ahead\n"
    "  allow_other           let in the other users who can read the source\n"
    "  uid=N, gid=N          the files' owner and group\n"
    "  umask=OCTAL           read bits to take away\n"
    "  auto_unmount          unmount even if the daemon is killed\n"
    "  foreground            stay attached\n"
    "  cache_dir=DIR         where the cache is (~/.cache)\n"
    "  cache_size=SIZE       the cache's limit (at most 64G by default)\n"
    "  preload               fetch a remote source in the background\n"
    "  offline               use what is wholly cached, and ask no server\n"
    "  timeout=SECONDS       how long to wait for a silent server (30)\n"
    "  keys=FILE             the items to take from a server without a listing\n"
    "  ca=FILE               who vouches for the server, in PEM\n"
    "  cert=FILE, key=FILE   the client's certificate and its private key\n"
    "  psk_file=FILE         a key that both ends of hurrays:// share\n"
    "  token_file=FILE       a bearer token for HTTP\n"
    "  rdma=PROVIDER         move data by RDMA: verbs, efa, tcp or shm\n"
    "  insecure              let RDMA bypass the encryption of hurrays://\n"
    "\n"
    "Examples:\n"
    "  mount.hurray hf://openai-community/gpt2 /mnt/model -o view=safetensors\n"
    "  mount.hurray model.gguf /mnt/model\n"
    "  mount.hurray s3://models/bert/ /mnt/model -o allow_other,cache_size=20G\n"
    "  producer | mount.hurray - /mnt/live\n"
    "  fusermount3 -u /mnt/model\n"
    "\n"
    "See mount.hurray(8).\n";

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
                  struct mount_source *opened, struct access **access, struct filesystem **fs,
                  struct error *err)
{
    struct volume *volume = opened->tracker.latest;
    AUTO(close) int source = locate_source(options->source);
    struct filesystem_options setup = options->filesystem;
    struct stat status;
    bool has_mode = fstat(source, &status) == 0;
    setup.renewal = mount_source_renewal(opened);
    setup.label = point->path;
    setup.paths.folder = source;
    TRY(access_new(&options->access, volume, has_mode ? &status : NULL, point->path, access, err));
    TRY(filesystem_new(volume, *access, &setup, fs, err));
    if (location_is_remote(options->source)) /* From now on status.json tells what it leaves out. */
        opened->options.open.witness = filesystem_witness(*fs);
    return 0;
}

static int mount_and_serve(const struct mount_options *options, const struct mount_point *point,
                           struct daemon *daemon, struct error *err)
{
    AUTO_MOUNT_SOURCE struct mount_source source = {0};
    AUTO(access_free) struct access *access = NULL;
    AUTO(filesystem_free) struct filesystem *fs = NULL;
    struct error notice;
    char label[PATH_MAX];
    TRY(mount_source_open(&source, options, point->path, err));
    if (source.tracker.latest->advice)
        report(options->source, source.tracker.latest->advice);
    if (verified_has_gaps(&source.verified, &notice))
        report(options->source, notice.text);
    if (options->check_only) {
        report(options->source,
               "can be mounted, but -f only checks; to stay attached, use --foreground");
        return 0;
    }
    name_source(options->source, label);
    TRY(set_up(options, point, &source, &access, &fs, err));
    return session_serve(fs, options, point, label, daemon, err);
}

static int run(const struct mount_options *options, struct error *err)
{
    AUTO_DAEMON struct daemon daemon = {.ready = -1};
    struct mount_point point;
    bool mounted;
    if (options->namespace && mount_namespace_enter(options->namespace, err) != 0)
        return EXIT_SYSTEM;
    if (mount_point_check(options->mount_point, &point, &mounted, err) != 0)
        return mounted && options->remount &&
                       (options->check_only || mount_point_refresh(&point, err) == 0)
                   ? EXIT_SUCCESS
                   : EXIT_CANNOT_MOUNT;
    if (options->remount) {
        error_set(err, ENOENT, "%s is no Hurray mount, so it cannot be remounted", point.path);
        return EXIT_CANNOT_MOUNT;
    }
    if (!options->check_only && point.fd < 0 && fuse_device_check(err) != 0)
        return EXIT_SYSTEM;
    service_raise_file_limit();
    if (service_drop_privileges(err) ||
        (!options->foreground && !options->check_only && daemon_fork(&daemon, err)))
        return EXIT_SYSTEM;
    if (mount_and_serve(options, &point, &daemon, err) == 0)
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
    location_hide_queries(argv);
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
