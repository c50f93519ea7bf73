#include "codec/readers/table.h"

#include "codec/source/zstd.h"

#define ADDRESS_OF(name) &(name),
static const struct file_reader *const readers[] = {READERS(ADDRESS_OF)};

#define WEB_PAGE "this is a web page, not a Hurray file; check the address that it came from"
#define OLD_CHECKPOINT                                                                             \
    "this is a PyTorch checkpoint in the format before 1.6; save it again with "                   \
    "torch.save(torch.load(OLD, weights_only=True), NEW)"
#define OLD_GGML "this is a GGML file, the format before GGUF; convert the model again"

static const struct {
    const char *magic, *explanation;
} mistakes[] = {
    {"version ht", "this is a git-lfs pointer, not the file itself; fetch it with 'git lfs pull'"},
    {"\x80\2\x8A\n\x6C\xFC\x9C\x46", OLD_CHECKPOINT},
    {"\x80\3\x8A\n\x6C\xFC\x9C\x46", OLD_CHECKPOINT},
    {"\x80\4\x95\r", OLD_CHECKPOINT},
    {"\x80\5\x95\r", OLD_CHECKPOINT},
    {"lmgg", OLD_GGML},
    {"fmgg", OLD_GGML},
    {"tjgg", OLD_GGML},
    {"<!", WEB_PAGE},
    {"<html", WEB_PAGE},
};

int reader_of_start(struct span start, const struct file_reader **out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (readers[i]->recognise(start)) {
            *out = readers[i];
            return 0;
        }
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        REQUIRE(!span_skip(&start, mistakes[i].magic), err, "%s", mistakes[i].explanation);
    REQUIRE(!is_zstd(start), err,
            "this is zstd data, which cannot be followed or be compressed twice");
    return fail_invalid(
        err, "not a Hurray file, nor safetensors, GGUF, .npy, .npz or a PyTorch checkpoint");
}

int reader_of_source(struct source *source, const struct file_reader **out, struct error *err)
{
    AUTO_BYTES struct bytes start = {0};
    TRY(source_append(source, min_u64(RECOGNITION_SIZE, source->size), 0, &start, err));
    return reader_of_start(bytes_span(&start), out, err);
}

/* Takes the reader's suffix off the name, if it has one. */
static bool strip_suffix(const struct file_reader *reader, struct span *name)
{
    struct span plain = *name;
    plain.size -= span_has_suffix(plain, ".zst") ? strlen(".zst") : 0;
    for (size_t i = 0; i < COUNT_OF(reader->suffixes) && reader->suffixes[i]; i++)
        if (span_has_suffix(plain, reader->suffixes[i])) {
            name->size = plain.size - strlen(reader->suffixes[i]);
            return true;
        }
    return false;
}

const struct file_reader *reader_of_name(struct span file_name)
{
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (strip_suffix(readers[i], &file_name))
            return readers[i];
    return NULL;
}

static void note_format(const struct file_reader *reader, struct volume *volume)
{
    LOCK(&volume->mutex);
    volume->format = reader->format;
    volume->format_name = reader->name;
    volume->is_one_tensor = reader->is_one_tensor;
}

int reader_run(const struct file_reader *reader, struct builder *builder, struct span file_name,
               struct error *err)
{
    note_format(reader, builder->volume);
    strip_suffix(reader, &file_name);
    return reader->read(builder, file_name, err);
}
