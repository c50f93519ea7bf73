codec_sources += files(
)
