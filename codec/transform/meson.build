codec_sources += files(
    'cast.c',
    'choice.c',
    'coder.c',
    'files.c',
    'maker.c',
    'outcome.c',
    'quantizer.c',
    'recipe.c',
    'runs.c',
    'schemes.c',
    'transform.c',
    'workshop.c',
)
