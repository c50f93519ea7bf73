#include "net/http/fields.h"

#include <ctype.h>
#include <curl/curl.h>

enum { LONGEST_WAIT_S = 3600 };

static struct span trimmed(struct span text)
{
    while (text.size && isblank(text.data[0]))
        text = span_at(text.data + 1, text.size - 1);
    while (text.size && isblank(text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_token(struct span text, const char *token)
{
    return text.size == strlen(token) && span_has_suffix(text, token);
}

bool parse_content_range(struct span text, struct extent *range, uint64_t *total)
{
    uint64_t last;
    *total = NOT_SET;
    if (!is_token(span_split(&text, ' '), "bytes") ||
        !parse_number(span_split(&text, '-'), 10, &range->offset) ||
        !parse_number(span_split(&text, '/'), 10, &last) ||
        !(span_is(text, "*") || parse_number(text, 10, total)))
        return false;
    range->size = last - range->offset + 1;
    return range->offset <= last && last < *total;
}

/* zstd is recognised by its first bytes. S3 keeps "aws-chunked" from an upload that it has long
 * since decoded. */
bool encoding_is_readable(struct span text)
{
    while (text.size) {
        struct span coding = trimmed(span_split(&text, ','));
        if (coding.size && !is_token(coding, "identity") && !is_token(coding, "zstd") &&
            !is_token(coding, "aws-chunked"))
            return false;
    }
    return true;
}

/* As span_split(), but passes over what is in quotes. */
static struct span split_unquoted(struct span *text, uint8_t separator)
{
    size_t size = 0;
    for (bool quoted = false; size < text->size && (quoted || text->data[size] != separator);) {
        quoted ^= text->data[size] == '"';
        size += quoted && text->data[size] == '\\' ? 2 : 1;
    }
    struct span piece = span_at(text->data, min_u64(size, text->size));
    size = min_u64(size + 1, text->size);
    *text = span_at(text->data + size, text->size - size);
    return piece;
}

static bool says_next(struct span parameter)
{
    if (!is_token(trimmed(span_split(&parameter, '=')), "rel"))
        return false;
    parameter = trimmed(parameter);
    span_skip(&parameter, "\"");
    for (struct span relations = span_split(&parameter, '"'); relations.size;)
        if (is_token(span_split(&relations, ' '), "next"))
            return true;
    return false;
}

/* A list of `<TARGET>; NAME=VALUE; ...` (RFC 8288). */
bool parse_next_link(struct span text, struct span *target)
{
    for (span_split(&text, '<'); text.size; span_split(&text, '<')) {
        *target = span_split(&text, '>');
        for (struct span rest = text.size ? split_unquoted(&text, ',') : text; rest.size;)
            if (says_next(split_unquoted(&rest, ';')))
                return true;
    }
    return false;
}

time_t parse_timestamp(const char *text)
{
    struct tm time = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
    if (!rest || !(rest = strptime(rest + strspn(rest, ".0123456789"), "%z", &time)) || *rest)
        return 0;
    long offset = time.tm_gmtoff;
    time_t seconds = timegm(&time) - offset;
    return seconds > 0 ? seconds : 0;
}

static uint64_t wait_of(uint64_t seconds)
{
    return min_u64(seconds, LONGEST_WAIT_S) * 1000;
}

uint64_t parse_retry_after(const char *text, time_t now)
{
    uint64_t seconds;
    if (parse_number(span_of(text), 10, &seconds))
        return wait_of(seconds);
    time_t date = curl_getdate(text, NULL);
    return date > now ? wait_of((uint64_t)(date - now)) : 0;
}

/* A list of `"policy";r=REMAINING;t=SECONDS`. */
uint64_t parse_rate_limit(struct span text)
{
    uint64_t longest = 0;
    while (text.size) {
        uint64_t remaining = NOT_SET;
        uint64_t seconds = 0;
        for (struct span quota = span_split(&text, ','); quota.size;) {
            struct span value = trimmed(span_split(&quota, ';'));
            struct span name = span_split(&value, '=');
            uint64_t number;
            if (!parse_number(value, 10, &number))
                continue;
            remaining = span_is(name, "r") ? number : remaining;
            seconds = span_is(name, "t") ? number : seconds;
        }
        longest = max_u64(longest, remaining ? 0 : seconds);
    }
    return wait_of(longest);
}
