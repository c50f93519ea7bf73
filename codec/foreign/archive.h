/* The two kinds of zip that hold tensors. One reader tells them apart by their members. */
#pragma once

#include "codec/foreign/zip.h"
#include "codec/volume/kv.h"

#define LEFT_OUT_KEY "hurrayfs.left_out"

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

int npz_read(struct archive *archive, struct error *err);
/* `pickle` is the member data.pkl. */
int checkpoint_read(struct archive *archive, const struct zip_member *pickle, struct error *err);
