codec_sources += files(
    'file_sink.c',
    'group.c',
    'merge.c',
    'metadata.c',
    'sidecars.c',
    'writer.c',
    'zstd_sink.c',
)
