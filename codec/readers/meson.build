codec_sources += files(
    'container.c',
    'live.c',
    'open.c',
    'stream.c',
    'table.c',
    'window.c',
)
