/* A folder as input of `pack`: a model with its small files, .npy files, or else a tree. */
#include <sys/stat.h>

#include "codec/writer/plan.h"

#define MAX_ATTACHED_FILE (64 * MIB)
#define INDEX_SUFFIX ".safetensors.index.json"

enum { MAX_FOLDER_DEPTH = 8 };

/* Weights in other formats, which a model's folder often has as well. */
static const char *const not_attached[] = {
    ".safetensors", ".index.json", ".bin",       ".pt",        ".pth",  ".ckpt",
    ".h5",          ".msgpack",    ".onnx",      ".onnx_data", ".ot",   ".tflite",
    ".gguf",        ".mlmodel",    ".mlpackage", ".hry",       ".hrry", ".zst",
};

static bool is_attachable(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(not_attached); i++)
        if (span_ends_with(span_of(name), not_attached[i]))
            return false;
    return true;
}

/* Links to files are followed, as a download cache is made of them. Links to folders are not. A
 * submodule's weights (2_Dense/model.safetensors) are no part of the model, so they are attached.
 */
static int attach_files(struct plan *plan, const char *folder, size_t root_size, unsigned depth,
                        struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    TRY(listing_read(folder, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        char path[PATH_MAX];
        struct stat status;
        TRY(path_format(path, err, "%s/%s", folder, name));
        if (!is_attachable(name) && !(depth && span_ends_with(span_of(name), ".safetensors")))
            continue;
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && depth < MAX_FOLDER_DEPTH)
            TRY(attach_files(plan, path, root_size, depth + 1, err));
        else if (stat(path, &status) != 0)
            return fail_errno(err, "%s", path);
        else if (S_ISREG(status.st_mode) && (uint64_t)status.st_size <= MAX_ATTACHED_FILE)
            TRY(plan_attach_file(plan, path, path + root_size + 1, err));
    }
    return 0;
}

static bool has_entry(const struct listing *listing, const char *ending, bool exact)
{
    for (size_t i = 0; i < listing->count; i++) {
        struct span name = span_of(listing->entries[i]->d_name);
        if (exact ? span_is(name, ending) : span_ends_with(name, ending))
            return true;
    }
    return false;
}

static int import_entries(struct plan *plan, const char *folder, const struct listing *listing,
                          const char *ending, bool exact, struct error *err)
{
    for (size_t i = 0; i < listing->count; i++) {
        char path[PATH_MAX];
        if (!has_entry(&(struct listing){listing->entries + i, 1}, ending, exact))
            continue;
        TRY(path_format(path, err, "%s/%s", folder, listing->entries[i]->d_name));
        TRY(import_file(plan, path, err));
    }
    return 0;
}

int import_folder(struct plan *plan, const char *path, struct error *err)
{
    /* In order of preference: a folder can hold the same weights twice, as model.fp16.safetensors.
     */
    static const struct {
        const char *ending;
        bool exact;
    } weights[] = {{"model" INDEX_SUFFIX, true},
                   {"model.safetensors", true},
                   {INDEX_SUFFIX, false},
                   {".safetensors", false}};
    AUTO_LISTING struct listing listing = {0};
    char marker[PATH_MAX];
    TRY(path_format(marker, err, "%s/.hurray/source.json", path));
    if (access(marker, F_OK) == 0)
        return import_tree(plan, path, err);

    TRY(listing_read(path, &listing, err));
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        if (has_entry(&listing, weights[i].ending, weights[i].exact)) {
            TRY(import_entries(plan, path, &listing, weights[i].ending, weights[i].exact, err));
            return attach_files(plan, path, strlen(path), 0, err);
        }
    if (has_entry(&listing, ".npy", false))
        return import_entries(plan, path, &listing, ".npy", false, err);
    REQUIRE(!has_entry(&listing, "pytorch_model.bin", true), err,
            "%s: this model has no safetensors weights; load it and call save_pretrained() first",
            path);
    REQUIRE(has_entry(&listing, ".json", false), err,
            "%s: the folder has no safetensors files, .npy files or sidecars", path);
    return import_tree(plan, path, err);
}
