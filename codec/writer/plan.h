/* What `pack` is going to write: a volume whose buffers still lie in the input files. */
#pragma once

#include "codec/foreign/foreign.h"
#include "codec/source/regions.h"
#include "codec/volume/open.h"
#include "codec/writer/writer.h"

struct plan {
    struct volume *volume;
    struct builder *builder;
    struct regions *data; /* The volume's source: every buffer, one after another. */
    bool needs_names;     /* Then an unnamed item is named for its position. */

    struct regions *kv;
    json_t *kv_keys; /* A set. */
};

int plan_new(bool needs_names, struct plan **out, struct error *err);
void plan_free(struct plan *plan);
DEFINE_AUTO(plan_free)

/* Adds a safetensors file or index, a .npy file, a Hurray file or "-", a model folder, or a copy of
 * a mounted tree. */
int plan_add_input(struct plan *plan, const char *path, struct error *err);
/* Checks buffer contents, and writes the result. With `group`, dotted names become nested groups.
 */
int plan_save(struct plan *plan, bool group, struct write_options options, const char *path,
              struct error *err);

/* The rest is for the importers. An item is added first, then its buffers to `data`, in order. */
int plan_add_item(struct plan *plan, struct span descriptor, struct span name, struct error *err);
int plan_add_descriptor(struct plan *plan, const struct descriptor *d, struct span name,
                        struct error *err);
/* `file` belongs to `data`. */
int plan_add_foreign(struct plan *plan, struct source *file, struct span name,
                     const struct foreign_tensor *tensor, struct error *err);
/* `value` starts with its tag. Of two entries with one key, the first stays. */
int plan_add_kv(struct plan *plan, struct span key, struct span value, struct error *err);
int plan_attach_file(struct plan *plan, const char *path, const char *relative_path,
                     struct error *err);

int import_file(struct plan *plan, const char *path, struct error *err);
int import_folder(struct plan *plan, const char *path, struct error *err);
int import_tree(struct plan *plan, const char *path, struct error *err);
int plan_group(struct plan *plan, struct error *err);

/* Sources that convert `size` bytes of `file` as they are read. */
int packed_bools_open(struct source *file, uint64_t size, uint64_t offset, struct source **out,
                      struct error *err);
int swapped_bytes_open(struct source *file, uint64_t size, uint64_t offset, size_t width,
                       struct source **out, struct error *err);
