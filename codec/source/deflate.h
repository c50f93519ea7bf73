/* Raw deflate data, as a member of a zip holds it. */
#pragma once

#include "codec/source/source.h"

struct deflated {
    struct slice stored;
    uint64_t size; /* Once it is inflated. */
    uint32_t crc;
};

/* Gives the first `size` bytes. If that is all of them, it checks them at the end. */
int deflated_pour(const struct deflated *data, uint64_t size, const struct consumer *consumer,
                  struct error *err);
int deflated_append(const struct deflated *data, uint64_t size, struct bytes *out,
                    struct error *err);

/* Fails unless the bytes have this CRC-32, which is zip's. */
int slice_check_crc(struct slice slice, uint32_t crc, struct error *err);
