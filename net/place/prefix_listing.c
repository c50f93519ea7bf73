#include "net/place/prefix_listing.h"

#include <expat.h>

#include "net/http/address.h"
#include "net/http/fields.h"

DEFINE_AUTO(XML_ParserFree)

/* The first four are those of a row. */
enum slot { KEY, SIZE, ETAG, MODIFIED, TRUNCATED, TOKEN, ENCODING, SLOT_COUNT };

static const struct {
    unsigned depth;
    const char *name;
    enum slot field;
} elements[] = {
    {3, "Key", KEY},
    {3, "Prefix", KEY},
    {3, "Size", SIZE},
    {3, "ETag", ETAG},
    {3, "LastModified", MODIFIED},
    {2, "IsTruncated", TRUNCATED},
    {2, "NextContinuationToken", TOKEN},
    {2, "EncodingType", ENCODING},
};

struct reading {
    XML_Parser parser;
    unsigned depth;
    bool is_listing;
    struct bytes fields[SLOT_COUNT];
    struct bytes *open; /* Takes the text of the open element, unless it is NULL. */
    /* The fields of each row, counted. They wait, as the encoding may be told after them. */
    struct bytes rows;
};

static void reading_free(struct reading *reading)
{
    for (size_t i = 0; i < SLOT_COUNT; i++)
        bytes_free(&reading->fields[i]);
    bytes_free(&reading->rows);
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct reading *reading = context;
    (void)attributes;
    reading->open = NULL;
    if (++reading->depth == 1)
        reading->is_listing = strcmp(name, "ListBucketResult") == 0;
    for (size_t i = 0; reading->depth == 2 && i <= MODIFIED; i++)
        reading->fields[i].size = 0;
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        if (elements[i].depth == reading->depth && strcmp(name, elements[i].name) == 0)
            reading->open = &reading->fields[elements[i].field];
}

static void on_end(void *context, const char *name)
{
    struct reading *reading = context;
    bool is_row = strcmp(name, "Contents") == 0 || strcmp(name, "CommonPrefixes") == 0;
    for (size_t i = 0; reading->depth == 2 && is_row && i <= MODIFIED; i++)
        bytes_counted(&reading->rows, bytes_span(&reading->fields[i]), 4);
    reading->open = NULL;
    reading->depth--;
}

static void on_text(void *context, const char *text, int size)
{
    struct reading *reading = context;
    if (reading->open)
        bytes_put(reading->open, span_at(text, (size_t)size));
}

/* Entities could make a small page a vast one. */
static void on_doctype(void *context, const char *name, const char *system, const char *public,
                       int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    XML_StopParser(((struct reading *)context)->parser, false);
}

static int read_xml(struct span body, struct reading *reading, struct error *err)
{
    AUTO(XML_ParserFree) XML_Parser parser = reading->parser = XML_ParserCreate(NULL);
    if (!parser)
        return fail_memory(err);
    XML_SetUserData(parser, reading);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetStartDoctypeDeclHandler(parser, on_doctype);
    if (XML_Parse(parser, (const char *)body.data, (int)body.size, true) != XML_STATUS_OK ||
        !reading->is_listing)
        return fail(err, EPROTO, "the server's answer is not a list of objects");
    for (size_t i = 0; i < SLOT_COUNT; i++)
        TRY(bytes_check(&reading->fields[i], err));
    return bytes_check(&reading->rows, err);
}

/* A key is encoded as the value of a form is, with + for a space. */
static void put_key(struct bytes *out, struct span key, bool is_encoded)
{
    if (!is_encoded) {
        bytes_put(out, key);
        return;
    }
    for (bool more = true; more;) {
        more = key.size && memchr(key.data, '+', key.size);
        put_unescaped(out, span_split(&key, '+'));
        bytes_fill(out, ' ', more);
    }
}

/* As a header has it. Some stores list it without its quotes. */
static void put_etag(struct bytes *out, struct span etag)
{
    const char *quote = span_ends_with(etag, "\"") ? "" : "\"";
    struct span weak = etag;
    if (etag.size && !span_skip(&weak, "W/"))
        bytes_printf(out, "%s%.*s%s", quote, SPAN_FORMAT(etag), quote);
}

/* A key that ends in a slash is a common prefix, or the marker of the folder that is listed. */
static int add_row(struct cursor *row, bool is_encoded, const char *root, struct manifest *manifest,
                   struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    AUTO_BYTES struct bytes etag = {0};
    char date[64];
    put_key(&key, cursor_counted(row, 4), is_encoded);
    struct span size = cursor_counted(row, 4);
    put_etag(&etag, cursor_counted(row, 4));
    text_printable(date, sizeof date, cursor_counted(row, 4));
    TRY(bytes_check(&key, err));
    TRY(bytes_check(&etag, err));

    struct listed listed = {bytes_span(&key), .modified = parse_timestamp(date),
                            .tag = bytes_span(&etag)};
    if (!span_skip(&listed.path, root))
        return fail(err, EPROTO, "the listing has a key with another prefix");
    if (!listed.path.size)
        return 0;
    listed.is_folder = span_ends_with(listed.path, "/");
    listed.path.size -= listed.is_folder;
    if (listed.is_folder && *manifest->folder && span_is(listed.path, manifest->folder))
        return 0;
    if (!listed.is_folder && !parse_number(size, 10, &listed.size))
        return fail(err, EPROTO, "the listing has an object without a size");
    return manifest_add(manifest, listed, err);
}

int prefix_page_parse(struct span body, const char *root, struct manifest *manifest, size_t *count,
                      char **next, struct error *err)
{
    __attribute__((cleanup(reading_free))) struct reading reading = {0};
    TRY(read_xml(body, &reading, err));
    bool is_encoded = span_is(bytes_span(&reading.fields[ENCODING]), "url");
    *count = 0;
    *next = NULL;
    for (struct cursor rows = {bytes_span(&reading.rows), false}; rows.rest.size; ++*count)
        TRY(add_row(&rows, is_encoded, root, manifest, err));
    if (!span_is(bytes_span(&reading.fields[TRUNCATED]), "true"))
        return 0;
    struct span token = bytes_span(&reading.fields[TOKEN]);
    if (!token.size)
        return fail(err, EPROTO, "the listing is cut short, and the store names no next page");
    return (*next = strndup((const char *)token.data, token.size)) ? 0 : fail_memory(err);
}
