codec_sources += files(
    'directory.c',
    'folder.c',
    'kinds.c',
    'local.c',
    'member.c',
    'mounts.c',
    'path.c',
    'place.c',
    'shards.c',
    'survey.c',
    'weights.c',
)
