/* Every parser of what a server or a credential_process says, and of addresses. */
#include "net/http/address.h"
#include "net/http/document.h"
#include "net/http/fields.h"
#include "net/http/keyring.h"
#include "tests/fuzz/fuzz.h"

#define HOUR_MS 3600000

static void fuzz_fields(struct span input, const char *text)
{
    struct extent range;
    uint64_t total;
    if (parse_content_range(input, &range, &total) &&
        (!range.size || !range_fits(range.offset, range.size, total)))
        abort();
    if (parse_rate_limit(input) > HOUR_MS || parse_retry_after(text, 0) > HOUR_MS)
        abort();
    encoding_is_readable(input);
}

static void fuzz_address(const char *text)
{
    struct short_text address;
    struct error err;
    char label[PATH_MAX];
    if (!is_http_url(text) || is_s3_url(text))
        return;
    http_label(text, label);
    if (strchr(label, '?') || (http_address(text, &address, &err) == 0 && !same_origin(text, text)))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(free) char *text = strndup(size ? (const char *)data : "", size);
    AUTO_KEYS struct keys keys = {0};
    struct document document;
    struct error err;
    if (!text)
        abort();
    fuzz_fields(span_at(data, size), text);
    fuzz_address(text);
    document_parse(span_at(data, size), &document);
    if (strlen(document.code) >= sizeof document.code ||
        strlen(document.message) >= sizeof document.message)
        abort();
    if (keys_parse(span_at(data, size), &keys, &err) == 0 && strchr(keys.id, '\n'))
        abort();
    return 0;
}
