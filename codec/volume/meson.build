codec_sources += files(
    'annex.c',
    'builder.c',
    'fold.c',
    'graft.c',
    'kept.c',
    'kv.c',
    'links.c',
    'preloader.c',
    'shard.c',
    'stem.c',
    'unfold.c',
    'volume.c',
)
