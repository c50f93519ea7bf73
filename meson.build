project(
    'hurrayfs',
    'c',
    version: '0.1.0',
    license: 'MIT OR Apache-2.0',
    meson_version: '>= 1.0',
    default_options: ['c_std=c11', 'warning_level=3', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
    '-D_GNU_SOURCE',
    '-DFUSE_USE_VERSION=312',
    '-DHURRAYFS_VERSION="@0@"'.format(meson.project_version()),
    cc.get_supported_arguments(
        '-Wconversion',
        '-Wdouble-promotion',
        '-Wformat=2',
        '-Wmissing-prototypes',
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wundef',
        '-Wvla',
        # Decoded values are exact: a fused multiply-add would round differently.
        '-ffp-contract=off',
        # Cleanup attributes and structs that start with their base reach objects by other types.
        '-fno-strict-aliasing',
        # Only for `#pragma omp simd`, which needs no library. Under a sanitizer, clang passes it over.
        '-fopenmp-simd',
        '-Wno-pass-failed',
        '-fstack-protector-strong',
    ),
    language: 'c',
)
root = include_directories('.')

subdir('codec')
subdir('net')
subdir('fs')

mount_hurray = executable(
    'mount.hurray',
    'fs/cli/mount_main.c',
    dependencies: fs_dep,
    install: true,
    install_dir: get_option('helperdir'),
)
hurray = executable('hurray', 'fs/cli/hurray_main.c', dependencies: commands_dep, install: true)
# `mount -t fuse.hurray` looks for this name.
install_symlink(
    'mount.fuse.hurray',
    install_dir: get_option('helperdir'),
    pointing_to: 'mount.hurray',
)

subdir('docs')
if get_option('tests').allowed()
    subdir('tests')
endif
