/* Tells what a file is by its first bytes, never by its name. */
#pragma once

#include "codec/source/source.h"

enum file_kind {
    FILE_STREAM,
    FILE_CONTAINER,
    FILE_ZSTD,
    FILE_SAFETENSORS,
    FILE_NPY,
    FILE_LFS_POINTER,
    FILE_ZIP,
    FILE_GGUF,
    FILE_WEB_PAGE,
    FILE_UNKNOWN
};

/* A stream may be empty, so an empty file is one. */
int sniff(struct source *source, enum file_kind *kind, struct error *err);
/* Accepts a stream or a container, and explains anything else. */
int sniff_hurray(struct source *source, enum file_kind *kind, struct error *err);
