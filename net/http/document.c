#include "net/http/document.h"

#include <ctype.h>
#include <expat.h>
#include <stdio.h>

DEFINE_AUTO(XML_ParserFree)

struct reading {
    struct document *document;
    unsigned depth;
    char *field; /* Takes the text of the open element, unless it is NULL. */
    size_t room;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    struct reading *reading = context;
    struct document *document = reading->document;
    const struct {
        const char *name;
        char *field;
        size_t room;
    } children[] = {
        {"Code", document->code, sizeof document->code},
        {"Message", document->message, sizeof document->message},
        {"Region", document->region, sizeof document->region},
        {"UploadId", document->upload_id, sizeof document->upload_id},
    };
    (void)attributes;
    reading->field = NULL;
    if (++reading->depth == 1)
        snprintf(document->root, sizeof document->root, "%s", name);
    for (size_t i = 0; reading->depth == 2 && i < COUNT_OF(children); i++) {
        if (strcmp(name, children[i].name) == 0) {
            reading->field = children[i].field;
            reading->room = children[i].room;
        }
    }
}

static void on_end(void *context, const char *name)
{
    struct reading *reading = context;
    (void)name;
    reading->field = NULL;
    reading->depth--;
}

static void on_text(void *context, const char *text, int size)
{
    struct reading *reading = context;
    if (!reading->field)
        return;
    size_t used = strlen(reading->field);
    size_t taken = min_u64((size_t)size, reading->room - 1 - used);
    memcpy(reading->field + used, text, taken);
    reading->field[used + taken] = '\0';
}

void document_parse(struct span text, struct document *out)
{
    AUTO(XML_ParserFree) XML_Parser parser = XML_ParserCreate(NULL);
    struct reading reading = {.document = out};
    *out = (struct document){0};
    /* A store that takes its time sends blanks meanwhile, even before the declaration. */
    while (text.size && isspace(text.data[0]))
        text = span_at(text.data + 1, text.size - 1);
    if (!parser || !text.size)
        return;
    XML_SetUserData(parser, &reading);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    if (XML_Parse(parser, (const char *)text.data, (int)text.size, true) != XML_STATUS_OK)
        *out = (struct document){0};
}
