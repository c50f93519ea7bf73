support_lib = static_library('support', 'support/exercise.c', dependencies: fs_dep)
support_dep = declare_dependency(link_with: support_lib, dependencies: fs_dep)

foreach target : [
    'client',
    'container',
    'descriptor',
    'npy',
    'safetensors',
    'seek_table',
    'server',
    'sidecar',
    'stream',
]
    executable(
        'fuzz-' + target,
        'fuzz' / target + '.c',
        'fuzz/fuzz.c',
        get_option('fuzz') ? [] : 'fuzz/replay.c',
        dependencies: support_dep,
        link_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [],
    )
endforeach
