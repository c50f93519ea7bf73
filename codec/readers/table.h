/* The formats that a file can have. Adding one is a file that defines its reader, and a row
 * in READERS. */
#pragma once

#include "codec/volume/builder.h"

enum { RECOGNITION_SIZE = DESCRIPTOR_PREFIX_SIZE };

struct file_reader {
    const char *name; /* As source.json has it. */
    enum volume_format format;
    const char *suffixes[2]; /* A file that is named so is meant to have this format. */
    bool yields;             /* In a folder of safetensors weights it is only a file. */
    bool is_one_tensor;      /* Which is named for the file. */
    /* Judges by the first RECOGNITION_SIZE bytes, or all of a shorter file. */
    bool (*recognise)(struct span start);
    /* Adds the items of the builder's source. `name` is the file's less its suffix, or empty. */
    int (*read)(struct builder *builder, struct span name, struct error *);
};

/* In the order in which they are tried. safetensors has no magic, and the length that it starts
 * with can look like any other; but none of those is followed by the zeros and the brace that it
 * needs. */
#define READERS(ROW)                                                                               \
    ROW(safetensors_reader)                                                                        \
    ROW(container_reader)                                                                          \
    ROW(stream_reader)                                                                             \
    ROW(npy_reader)                                                                                \
    ROW(gguf_reader)                                                                               \
    ROW(archive_reader)

#define DECLARE_READER(name) extern const struct file_reader name;
READERS(DECLARE_READER)

/* Tells what a source is by its first bytes, and explains why if it is none of these. */
int reader_of_start(struct span start, const struct file_reader **out, struct error *err);
int reader_of_source(struct source *source, const struct file_reader **out, struct error *err);
/* The one that a file's name calls for, also with ".zst" after it; or NULL. */
const struct file_reader *reader_of_name(struct span file_name);

/* Fills the builder's volume from its source. */
int reader_run(const struct file_reader *reader, struct builder *builder, struct span file_name,
               struct error *err);
