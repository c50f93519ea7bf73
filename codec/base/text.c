#include "codec/base/text.h"

#include <ctype.h>
#include <stdio.h>

size_t utf8_length(struct span text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (!text.size || text.data[0] < 0x80)
        return text.size ? 1 : 0;

    uint8_t lead = text.data[0];
    size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || length > text.size)
        return 0;
    uint32_t point = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (text.data[i] & 0x3FU);
    }
    bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < smallest[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

bool utf8_valid(struct span text)
{
    for (size_t at = 0, length; at < text.size; at += length) {
        length = utf8_length(span_at(text.data + at, text.size - at));
        if (!length)
            return false;
    }
    return true;
}

static bool is_control(const uint8_t *character, size_t length)
{
    if (length == 1)
        return character[0] < 0x20 || character[0] == 0x7F;
    return character[0] == 0xC2 && character[1] < 0xA0;
}

void text_printable(char *out, size_t room, struct span text)
{
    size_t used = 0;
    for (size_t at = 0; at < text.size && used + 4 < room;) {
        size_t length = utf8_length(span_at(text.data + at, text.size - at));
        if (!length || is_control(text.data + at, length)) {
            used += (size_t)snprintf(out + used, 5, "\\x%02X", text.data[at++]);
            continue;
        }
        memcpy(out + used, text.data + at, length);
        used += length;
        at += length;
    }
    out[used] = '\0';
}

bool parse_number(struct span text, unsigned base, uint64_t *value)
{
    static const char digits[] = "0123456789abcdef";
    uint64_t sum = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(digits, tolower(text.data[i]), base);
        if (!digit || __builtin_mul_overflow(sum, base, &sum) ||
            __builtin_add_overflow(sum, digit - digits, &sum))
            return false;
    }
    *value = sum;
    return text.size > 0;
}

bool parse_size(struct span text, uint64_t *value)
{
    static const char units[] = {'K', 'M', 'G', 'T'};
    if (span_ends_with(text, "iB"))
        text.size -= 2;
    const char *unit =
        text.size ? memchr(units, toupper(text.data[text.size - 1]), sizeof units) : NULL;
    if (!parse_number(span_at(text.data, text.size - (unit != NULL)), 10, value))
        return false;
    if (unit)
        *value = size_mul(*value, KIB << (10 * (unit - units)));
    return *value != UINT64_MAX;
}

struct short_text format_size(uint64_t size)
{
    struct short_text out;
    int power = size ? (63 - __builtin_clzll(size)) / 10 : 0;
    if (power == 0)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " B", size);
    else
        snprintf(out.text, sizeof out.text, "%.1f %ciB",
                 (double)size / (double)((uint64_t)1 << (10 * power)), "KMGTPE"[power - 1]);
    return out;
}

void format_hex(struct span data, char *out)
{
    *out = '\0';
    for (size_t i = 0; i < data.size; i++)
        snprintf(out + 2 * i, 3, "%02x", data.data[i]);
}
