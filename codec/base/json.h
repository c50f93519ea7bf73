/* Conventions on top of jansson: every number and name has a valid JSON spelling. The constructors
 * return NULL when memory runs out, which jansson's setters then report. */
#pragma once

#include <jansson.h>

#include "codec/base/text.h"

DEFINE_AUTO(json_decref)

/* Past 2^63-1, a string of digits. */
json_t *json_from_u64(uint64_t value);
/* NaN and the infinities are strings; a NaN with a payload carries its bits. */
json_t *json_from_double(double value);
/* Bytes that are not UTF-8 become U+FFFD. */
json_t *json_from_text(struct span text);
json_t *json_from_base64(struct span data);

/* The reverse of each; false if `json` is not such a value. */
bool json_to_u64(const json_t *json, uint64_t *value);
bool json_to_i64(const json_t *json, int64_t *value);
bool json_to_double(const json_t *json, double *value);
bool json_to_base64(const json_t *json, struct bytes *out);
/* Empty unless `json` is a string. */
struct span json_span(const json_t *json);

/* Borrows the value of a key, or gives NULL. */
json_t *json_find(const json_t *object, struct span key);

/* These take over `value`, and fail if it or the container is NULL. */
int json_put(json_t *object, const char *key, json_t *value, struct error *err);
int json_put_span(json_t *object, struct span key, json_t *value, struct error *err);
int json_push(json_t *array, json_t *value, struct error *err);
/* For a key that is a file's name, and so need not be UTF-8. Makes the object if it is NULL. */
int json_put_name(json_t **object, const char *key, json_t *value, struct error *err);

/* Appends `json` and a newline: on one line, or indented with arrays of scalars kept on one. */
int json_write(const json_t *json, bool indented, struct bytes *out, struct error *err);
/* Accepts a byte order mark, refuses duplicate keys. */
int json_parse(struct span text, json_t **out, struct error *err);
/* The same for a file of up to 1 GiB, whose errors name it. */
int json_parse_file(const char *path, json_t **out, struct error *err);
