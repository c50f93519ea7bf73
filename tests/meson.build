support_lib = static_library('support', 'support/exercise.c', dependencies: fs_dep)
support_dep = declare_dependency(link_with: support_lib, dependencies: fs_dep)

foreach target : [
    'cache',
    'client',
    'container',
    'descriptor',
    'fold',
    'folder',
    'gguf',
    'http',
    'npy',
    'pickle',
    'safetensors',
    'seek_table',
    'server',
    'sidecar',
    'stream',
    'zip',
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

executable('stress-reader', 'support/stress_reader.c', dependencies: codec_dep)

shared_module('zero-filling', 'support/zero_filling.c', override_options: 'b_sanitize=none')

executable('bench-reader', 'bench/reader.c', dependencies: codec_dep)
executable('bench-handoff', 'bench/handoff.c', dependencies: codec_dep)

cmocka = dependency('cmocka', required: get_option('tests'))
wrapped = '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray'
foreach name : cmocka.found() ? ['allocation', 'base', 'cache', 'composites', 'descriptor', 'values'] : []
    unit = executable(
        'test-' + name,
        'unit/test_' + name + '.c',
        'unit/unit.c',
        dependencies: [support_dep, cmocka],
        # cmocka gives every test a `state`, which none of them needs.
        c_args: '-Wno-unused-parameter',
        link_args: name == 'allocation' ? wrapped : [],
    )
    test(name, unit, timeout: 300)
endforeach
