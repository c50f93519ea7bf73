# What `hurray` needs is a library of its own, so that the program runs without libfuse.
commands_needs = [net_dep, dependency('libcap')]
commands_lib = static_library(
    'commands',
    files(
        'cli/cache.c',
        'cli/get_put.c',
        'cli/ls.c',
        'cli/pack.c',
        'cli/serve.c',
        'cli/verify.c',
        'system/daemon.c',
        'system/service.c',
        'system/settings.c',
        'system/threads.c',
    ),
    dependencies: commands_needs,
    include_directories: root,
    implicit_include_directories: false,
)
commands_dep = declare_dependency(link_with: commands_lib, dependencies: commands_needs, include_directories: root)

fs_needs = [commands_dep, dependency('fuse3', version: '>= 3.14', include_type: 'system')]
fs_lib = static_library(
    'fs',
    files(
        'erofs/device.c',
        'erofs/extents.c',
        'erofs/format.c',
        'erofs/guard.c',
        'erofs/hidden.c',
        'erofs/images.c',
        'erofs/relay.c',
        'fuse/access.c',
        'fuse/attention.c',
        'fuse/data_path.c',
        'fuse/filesystem.c',
        'fuse/journal.c',
        'fuse/open.c',
        'fuse/operations.c',
        'fuse/passthrough.c',
        'fuse/read.c',
        'fuse/route.c',
        'fuse/twins.c',
        'fuse/way.c',
        'mount/options.c',
        'mount/point.c',
        'mount/session.c',
        'system/readahead.c',
        'tree/attributes.c',
        'tree/branch.c',
        'tree/folders.c',
        'tree/metadata.c',
        'tree/shelf.c',
        'tree/tree.c',
        'tree/view_npy.c',
        'tree/view_safetensors.c',
    ),
    dependencies: fs_needs,
    include_directories: root,
    implicit_include_directories: false,
)
fs_dep = declare_dependency(link_with: fs_lib, dependencies: fs_needs, include_directories: root)
