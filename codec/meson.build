codec_needs = [
    dependency('jansson', version: '>= 2.14'),
    dependency('libcrypto', version: '>= 3.0'),
    dependency('libxxhash'),
    dependency('libzstd'),
    dependency('threads'),
    dependency('zlib'),
    cc.find_library('m'),
]
codec_sources = []
subdir('base')
subdir('cache')
subdir('foreign')
subdir('format')
subdir('inspect')
subdir('integrity')
subdir('place')
subdir('readers')
subdir('source')
subdir('transform')
subdir('values')
subdir('volume')
subdir('writer')
codec_lib = static_library(
    'codec',
    codec_sources,
    dependencies: codec_needs,
    include_directories: root,
    implicit_include_directories: false,
)
codec_dep = declare_dependency(link_with: codec_lib, dependencies: codec_needs, include_directories: root)
