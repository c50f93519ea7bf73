#include "codec/volume/sniff.h"

#include "codec/source/zstd.h"
#include "codec/volume/container.h"

static const struct {
    const char *magic;
    enum file_kind kind;
} magics[] = {
    {CONTAINER_MAGIC, FILE_CONTAINER},
    {DESCRIPTOR_MAGIC, FILE_STREAM},
    {"\x93NUMPY", FILE_NPY},
    {"version ht", FILE_LFS_POINTER},
    {"PK\3\4", FILE_ZIP},
    {"GGUF", FILE_GGUF},
    {"<!", FILE_WEB_PAGE},
    {"<html", FILE_WEB_PAGE},
};

static const char *const explanations[] = {
    [FILE_ZSTD] = "this is zstd data, which cannot be followed or be compressed twice",
    [FILE_SAFETENSORS] = "this is a safetensors file; convert it with 'hurray pack FILE -o OUT'",
    [FILE_NPY] = "this is a NumPy file; convert it with 'hurray pack FILE -o OUT'",
    [FILE_LFS_POINTER] =
        "this is a git-lfs pointer, not the file itself; fetch it with 'git lfs pull'",
    [FILE_ZIP] = "this is a .npz or a PyTorch checkpoint; pack it as .npy or safetensors",
    [FILE_GGUF] = "this is a GGUF file, not a Hurray file",
    [FILE_WEB_PAGE] = "this is a web page, not a Hurray file; check the address that it came from",
    [FILE_UNKNOWN] = "not a Hurray file: it starts with neither HRRY nor HRRYFILE",
};

static enum file_kind classify(struct span start)
{
    if (!start.size)
        return FILE_STREAM;
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (span_skip(&start, magics[i].magic))
            return magics[i].kind;
    if (is_zstd(start))
        return FILE_ZSTD;
    return start.size > 8 && start.data[8] == '{' && !load_le(start.data + 4, 4) ? FILE_SAFETENSORS
                                                                                 : FILE_UNKNOWN;
}

int sniff(struct source *source, enum file_kind *kind, struct error *err)
{
    uint8_t start[DESCRIPTOR_PREFIX_SIZE];
    size_t size = min_u64(sizeof start, source->size);
    TRY(source_read(source, start, size, 0, err));
    *kind = classify(span_at(start, size));
    return 0;
}

int sniff_hurray(struct source *source, enum file_kind *kind, struct error *err)
{
    TRY(sniff(source, kind, err));
    REQUIRE(*kind == FILE_STREAM || *kind == FILE_CONTAINER, err, "%s", explanations[*kind]);
    return 0;
}
