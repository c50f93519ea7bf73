#include "codec/integrity/coarse.h"

#include <openssl/evp.h>

#include "codec/base/progress.h"
#include "codec/source/deflate.h"

DEFINE_AUTO(EVP_MD_CTX_free)

int test_crc32(struct slice data, const void *sum, bool *matches, struct error *err)
{
    *matches = slice_check_crc(data, *(const uint32_t *)sum, err) == 0;
    return *matches || err->code == EBADMSG ? 0 : -1;
}

struct hashing {
    EVP_MD_CTX *state;
    struct progress *progress;
};

static int add_to_digest(void *context, struct span piece, struct error *err)
{
    const struct hashing *hashing = context;
    progress_add(hashing->progress, piece.size);
    return EVP_DigestUpdate(hashing->state, piece.data, piece.size) ? 0 : fail_memory(err);
}

int test_sha256(struct slice data, const void *sum, bool *matches, struct error *err)
{
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *state = EVP_MD_CTX_new();
    AUTO_PROGRESS struct progress progress = progress_begin("checking", data.size);
    struct consumer hash = {.take = add_to_digest, .context = &(struct hashing){state, &progress}};
    uint8_t digest[32];
    char found[2 * sizeof digest + 1];
    if (!state || !EVP_DigestInit_ex(state, EVP_sha256(), NULL))
        return fail_memory(err);
    TRY(source_pour(data.source, data.size, data.offset, &hash, err));
    if (!EVP_DigestFinal_ex(state, digest, NULL))
        return fail_memory(err);
    format_hex(span_at(digest, sizeof digest), found);
    *matches = strcmp(found, sum) == 0;
    return 0;
}

/* Lasting damage must not keep a link or a disk busy, so a mismatch stands for ten times as long as
 * it took to find. */
static int judge(struct verdict *verdict, struct slice data, sum_test *test, const void *sum,
                 struct error *err)
{
    uint64_t started = clock_ms();
    bool matches = false;
    for (int tries = 0; tries < 2; tries++) {
        TRY(test(data, sum, &matches, err));
        if (matches || !source_forget(data.source, (struct extent){data.offset, data.size}))
            break;
    }
    verdict->is_sound = matches;
    verdict->damaged_until = clock_ms() + 10 * (clock_ms() - started);
    return 0;
}

int verdict_reach(struct verdict *verdict, struct slice data, sum_test *test, const void *sum,
                  struct error *err)
{
    if (verdict->is_sound)
        return 0;
    WAIT_LOCK(&verdict->mutex, UINT64_MAX, err);
    if (!verdict->is_sound && clock_ms() >= verdict->damaged_until)
        TRY(judge(verdict, data, test, sum, err));
    return verdict->is_sound ? 0 : fail(err, EDAMAGED, "its data does not match its checksum");
}
