/* One checksum for a long run of bytes, such as a zip's member or a whole file. Checking it reads
 * them all, so that is done once, and by one thread for all who wait. */
#pragma once

#include "codec/source/source.h"

/* It starts zeroed. */
struct verdict {
    pthread_mutex_t mutex;
    atomic_bool is_sound;
    uint64_t damaged_until; /* So long, a mismatch is taken to last. */
};

/* Reads the slice, and sets `*matches`. */
typedef int sum_test(struct slice data, const void *sum, bool *matches, struct error *err);

/* `sum` is a uint32_t. */
sum_test test_crc32;
/* `sum` is a text of lower-case hexadecimal digits. */
sum_test test_sha256;

/* Fails with EDAMAGED unless the data passes the test. What fails is dropped from the caches, and
 * tried once more. */
int verdict_reach(struct verdict *verdict, struct slice data, sum_test *test, const void *sum,
                  struct error *err);
