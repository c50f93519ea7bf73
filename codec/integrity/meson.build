codec_sources += files(
    'checked.c',
    'layer.c',
    'members.c',
    'pages.c',
    'record.c',
    'sums.c',
)
