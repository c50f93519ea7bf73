/* NumPy's .npz: a zip of .npy files. */
#include "codec/foreign/archive.h"
#include "codec/foreign/npy.h"
#include "codec/readers/table.h"

static int read_array(struct archive *archive, struct zip_member *member, struct span name,
                      struct error *err)
{
    AUTO_BYTES struct bytes header = {0};
    struct foreign_tensor tensor = {0};
    const char *instead = NULL;
    uint64_t size;
    TRY(zip_append(member, NPY_PREFIX_SIZE, &header, err));
    if (!npy_reader.recognise(bytes_span(&header)))
        return archive_leave_out(archive, member->name, err, "not an array");
    TRY(npy_measure_header(bytes_span(&header), member->data.size, &size, err));
    header.size = 0;
    TRY(zip_append(member, size, &header, err));
    if (npy_parse_header(bytes_span(&header), member->data.size, &tensor, &instead, err) != 0)
        return instead ? archive_leave_out(archive, name, err, "%s", instead) : -1;

    TRY(zip_place(archive->builder, archive->name, member, &tensor.source, &tensor.offset, err));
    tensor.offset += size;
    return foreign_add(archive->builder, name, &tensor, err);
}

int npz_read(struct archive *archive, struct error *err)
{
    LIST_EACH(struct zip_member, member, &archive->zip.members) {
        struct span name = member->name;
        name.size -= span_ends_with(name, ".npy") ? strlen(".npy") : 0;
        TRY(interrupt_check(err));
        if (read_array(archive, member, name, err) != 0)
            return fail_within(err, "%.*s", SPAN_FORMAT(member->name));
    }
    return 0;
}
