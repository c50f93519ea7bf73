/* The XML documents with which S3, and the stores that imitate it, answer. */
#pragma once

#include "codec/base/bytes.h"

/* The root's name, and the text of those children that we use. Each is cut to fit, or empty. */
struct document {
    char root[64];
    char code[64], message[256], region[64]; /* Of an Error. */
    char upload_id[1024];
};

/* Leaves everything empty unless `text` is well-formed. */
void document_parse(struct span text, struct document *out);
