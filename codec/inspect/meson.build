codec_sources += files(
    'compare.c',
    'elements.c',
    'lanes.c',
    'notation.c',
    'print.c',
    'specimen.c',
    'stats.c',
    'sweep.c',
    'tensors.c',
    'tiles.c',
    'view.c',
)
