/* The two kinds of zip that hold tensors. One reader tells them apart by their members. */
#pragma once

#include "codec/foreign/zip.h"
#include "codec/volume/kv.h"

/* A file that is being read. */
struct archive {
    struct builder *builder;
    struct span name; /* The file's. */
    struct zip zip;
    struct kv_list kv;
    struct bytes left_out; /* Strings, as an array in the KV section has them. */
    uint32_t left_out_count;
};

/* Notes something that is not shown, and what it is. */
PRINTF_LIKE(4)
int archive_leave_out(struct archive *archive, struct span name, struct error *err,
                      const char *what, ...);

/* Fails if things were left out of the volume's file, and no tensor remains. That is no fault among
 * the files of a folder, but is not what someone wants who names it. */
int archive_check_remains(struct volume *volume, struct error *err);

/* Each adds the tensors of a located zip to the builder, and leaves out what is none. */
int npz_read(struct archive *archive, struct error *err);
/* `pickle` is the member data.pkl. */
int checkpoint_read(struct archive *archive, const struct zip_member *pickle, struct error *err);
