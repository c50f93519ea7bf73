/* Where the members of a zip lie. No library at hand says that: libzip gives no
 * offsets, and the minizip of Debian 12 gives wrong ones from 4 GiB on. */
#pragma once

#include "codec/source/deflate.h"
#include "codec/volume/builder.h"

struct zip_member {
    struct span name;
    struct deflated data; /* It starts at the local header until zip_locate(). */
    uint16_t flags, method;
    uint32_t source; /* The number in the volume of its source, once it has one. */
    bool is_placed;
};

struct zip {
    struct source *file;
    struct bytes directory;
    struct bytes members; /* struct zip_member, in the order of their data. Folders are left out. */
    uint64_t end;         /* Of the last one's room. */
};

/* Reads the directory. `out` starts zeroed, and needs freeing even after a failure. */
int zip_read(struct source *file, struct zip *out, struct error *err);
void zip_free(struct zip *zip);
/* Reads each member's own header, which the functions below need. */
int zip_locate(struct zip *zip, struct error *err);

bool zip_is_deflated(const struct zip_member *member);
/* Appends the first `size` bytes of a member, or all of a shorter one. */
int zip_append(const struct zip_member *member, uint64_t size, struct bytes *out,
               struct error *err);
/* Gives the source of the builder's volume in which a member's bytes lie, and their offset there.
 * `file_name` is for labels. */
int zip_place(struct builder *builder, struct span file_name, struct zip_member *member,
              uint32_t *source, uint64_t *offset, struct error *err);
