#include "codec/foreign/literal.h"

#include <ctype.h>

static int peek(const struct span *text)
{
    return text->size ? *text->data : -1;
}

static uint8_t take(struct span *text)
{
    *text = span_at(text->data + 1, text->size - 1);
    return text->data[-1];
}

static bool take_letter(struct span *text, int letter)
{
    return tolower(peek(text)) == letter && take(text);
}

/* Returns whether the text has ended. */
static bool skip_space(struct span *text)
{
    for (;;) {
        if (isspace(peek(text)))
            take(text);
        else if (peek(text) == '#')
            span_split(text, '\n');
        else if (!span_skip(text, "\\\n"))
            return !text->size;
    }
}

bool literal_accept(struct span *text, const char *token)
{
    skip_space(text);
    return span_skip(text, token);
}

/* Only an escape by number can spell what a header needs. Any other stays as it is. */
static void take_escape(struct span *text, struct bytes *out)
{
    static const struct {
        const char *start;
        unsigned base;
        size_t digits;
    } forms[] = {{"x", 16, 2}, {"u", 16, 4}, {"U", 16, 8}, {"", 8, 3}, {"", 8, 2}};
    if (span_skip(text, "\n"))
        return;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct span rest = *text;
        uint64_t code;
        if (span_skip(&rest, forms[i].start) && rest.size >= forms[i].digits &&
            parse_number(span_at(rest.data, forms[i].digits), forms[i].base, &code) && code < 128) {
            bytes_number(out, code, 1);
            *text = span_at(rest.data + forms[i].digits, rest.size - forms[i].digits);
            return;
        }
    }
    bytes_fill(out, '\\', 1);
    if (text->size)
        bytes_fill(out, take(text), 1);
}

static bool take_string(struct span *text, struct bytes *out)
{
    static const char *const quotes[] = {"'''", "\"\"\"", "'", "\""};
    bool raw = !take_letter(text, 'u') && take_letter(text, 'r');
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (!span_skip(text, quotes[i]))
            continue;
        while (!span_skip(text, quotes[i])) {
            if (!text->size)
                return false;
            if (!raw && span_skip(text, "\\"))
                take_escape(text, out);
            else
                bytes_fill(out, take(text), 1);
        }
        return true;
    }
    return false;
}

bool literal_string(struct span *text, struct bytes *out)
{
    bool found = false;
    for (struct span rest = *text; !skip_space(&rest) && take_string(&rest, out); *text = rest)
        found = true;
    return found;
}

bool literal_number(struct span *text, uint64_t *value)
{
    static const unsigned bases[] = {['b'] = 2, ['o'] = 8, ['x'] = 16};
    struct span rest = *text;
    uint8_t digits[64];
    size_t count = 0;
    unsigned base = 10;
    literal_accept(&rest, "+");
    skip_space(&rest);
    if (rest.size > 1 && rest.data[0] == '0' && rest.data[1] && strchr("bBoOxX", rest.data[1])) {
        take(&rest);
        base = bases[tolower(take(&rest))];
    }
    while (count < sizeof digits && (isxdigit(peek(&rest)) || peek(&rest) == '_')) {
        digits[count] = take(&rest);
        count += digits[count] != '_';
    }
    if (!parse_number(span_at(digits, count), base, value))
        return false;
    literal_accept(&rest, "L");
    *text = rest;
    return true;
}
