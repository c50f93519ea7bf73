codec_sources += files(
    'checked.c',
    'coarse.c',
    'layer.c',
    'members.c',
    'pages.c',
    'record.c',
    'sums.c',
)
