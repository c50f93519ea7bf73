#include "tests/unit/unit.h"

#include <sys/mman.h>

#include "codec/base/io.h"
#include "codec/writer/merge.h"
#include "codec/writer/writer.h"

void check_ok(int result, const struct error *err, const char *file, int line)
{
    if (result == 0)
        return;
    print_error("failed with: %s\n", err->text);
    _fail(file, line);
}

void check_refused(int result, const struct error *err, const char *words, const char *file,
                   int line)
{
    if (result != 0 && strstr(err->text, words))
        return;
    print_error("expected an error about \"%s\", got: %s\n", words, result ? err->text : "success");
    _fail(file, line);
}

void row_major(struct descriptor *d, uint8_t type, uint32_t rank, const uint64_t *shape)
{
    descriptor_init(d, type, LAYOUT_ROW_MAJOR, rank, shape);
    descriptor_add_buffer(d, written_size(descriptor_element_bits(d), descriptor_elements(d)));
}

static void add_buffers(struct descriptor *d, uint64_t elements, uint32_t count,
                        const uint64_t *sizes)
{
    d->buffer_count = 0;
    descriptor_add_buffer(d, packed_size(descriptor_element_bits(d), elements));
    for (uint32_t i = 0; i < count; i++)
        descriptor_add_buffer(d, sizes[i]);
}

void example(struct descriptor *d, uint8_t type, uint8_t layout)
{
    bool cube = layout == LAYOUT_CSF || layout == LAYOUT_BLOCK_PAGED;
    row_major(d, type, cube ? 3 : 2, U64(4, 4, 4));
    d->layout = layout;
    d->nnz = layout_is_sparse(layout) ? 3 : 0;
    memcpy(d->strides, (int64_t[]){1, 4}, 2 * sizeof(int64_t));
    memcpy(d->morton_bits, (uint32_t[]){2, 2}, 2 * sizeof(uint32_t));
    memcpy(d->mode_order, (uint32_t[]){0, 1, 2}, 3 * sizeof(uint32_t));
    if (layout == LAYOUT_TILED) {
        d->tiles[0] = (struct tile_level){{2, 2}, {0}, LAYOUT_ROW_MAJOR, LAYOUT_COLUMN_MAJOR};
        d->tile_levels = 1;
    } else if (layout == LAYOUT_HILBERT) {
        d->hilbert.order = d->hilbert.rank = 2;
    } else if (layout == LAYOUT_COO) {
        add_buffers(d, 3, SHAPE(48));
    } else if (layout == LAYOUT_CSR || layout == LAYOUT_CSC) {
        add_buffers(d, 3, SHAPE(24, 40));
    } else if (layout == LAYOUT_CSF) {
        add_buffers(d, 3, SHAPE(16, 16, 24, 16, 24, 24));
    } else if (layout == LAYOUT_BLOCK_PAGED) {
        d->paged.page_size = 2;
        d->paged.num_pages = 3;
        d->paged.num_seqs = 1;
        add_buffers(d, 96, SHAPE(8, 8));
    } else if (layout == LAYOUT_COMPOSITE) {
        d->buffer_count = 0;
        d->composite.rule = RULE_GROUP;
    }
}

void put_tensor(struct bytes *stream, const struct descriptor *d, const struct span *buffers)
{
    struct error err;
    OK(descriptor_encode(d, stream, &err));
    for (unsigned i = 0; i < d->buffer_count; i++) {
        struct span given = buffers ? buffers[i] : (struct span){0};
        assert_true(given.size <= d->buffers[i].size);
        bytes_put(stream, given);
        bytes_fill(stream, 0, d->buffers[i].size - given.size);
    }
}

int read_descriptor(struct span wire, struct descriptor *d, struct error *err)
{
    TRY(descriptor_decode(wire, d, err));
    return descriptor_validate(d, err);
}

int read_stream(const struct bytes *stream, struct volume **out, struct error *err)
{
    return volume_from_memory(bytes_span(stream), (struct read_rules){0}, out, err);
}

int read_values(const struct bytes *stream, struct bytes *out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(values_free) struct values *values = NULL;
    AUTO(regions_free) struct regions *regions = NULL;
    struct logical logical;
    TRY(read_stream(stream, &volume, err));
    TRY(values_new(volume, &values, err));
    TRY(values_describe(values, 0, &logical, err));
    TRY(regions_new(&regions, err));
    TRY(values_add_regions(values, 0, logical.type, regions, err));
    return source_append(&regions->source, regions->source.size, 0, out, err);
}

int write_again(struct volume *volume, bool as_stream, struct bytes *out, struct error *err)
{
    AUTO_MERGER struct merger merger = {0};
    AUTO(volume_close) struct volume *named = NULL;
    AUTO(close) int fd = memfd_create("written", MFD_CLOEXEC);
    TRY(merger_begin(&merger, as_stream ? TARGET_STREAM : TARGET_CONTAINER, (struct witness){0},
                     err));
    TRY(merger_add(&merger, volume, err));
    TRY(merger_finish(&merger, &named, err));
    TRY(volume_write(named, &(struct write_options){.stream = as_stream}, fd, err));
    return read_file(path_of_fd(fd).text, GIB, out, err);
}

uint64_t next_random(uint64_t *state)
{
    return hash_number(0x5EED, ++*state);
}
