/* A part of a descriptor lists its fields once, in wire order, by calling the functions below.
 * Four visitors give that list a meaning: decode, encode, render as JSON and import from JSON.
 * They cannot disagree, which is what keeps a sidecar lossless. */
#pragma once

#include "codec/base/bytes.h"

enum field_type {
    FIELD_U8,
    FIELD_BOOL,
    FIELD_U32,
    FIELD_I32,
    FIELD_F32,
    FIELD_U64,
    FIELD_I64,
    FIELD_F64,
    FIELD_DIMENSION, /* A uint64_t whose highest value means "dynamic". */
};

/* The name of a one-byte value. A list of them ends with a NULL name. */
struct label {
    uint8_t value;
    const char *name;
};

struct field {
    const char *name;
    enum field_type type;
    const struct label *labels;
    bool optional; /* A sidecar may leave it out, and then it is `fallback`. */
    uint64_t fallback;
};

/* A visitor. One that fails keeps being called, and reports at its end. */
struct fields {
    void (*scalar)(struct fields *, const struct field *, void *value);
    void (*list)(struct fields *, const struct field *, void *values, size_t count);
    /* Opaque bytes: after a 32-bit count if `counted`, otherwise all that remains. */
    void (*blob)(struct fields *, const char *name, struct span *value, bool counted);
    /* Zero bytes on the wire; nothing in JSON. */
    void (*reserved)(struct fields *, size_t size);
    /* An object in JSON; nothing on the wire. */
    void (*enter)(struct fields *, const char *name);
    void (*leave)(struct fields *);
};

static inline size_t field_width(enum field_type type)
{
    return type <= FIELD_BOOL ? 1 : type <= FIELD_F32 ? 4 : 8;
}

static inline const char *label_name(const struct label *labels, uint8_t value)
{
    while (labels->name && labels->value != value)
        labels++;
    return labels->name;
}

static inline void field(struct fields *f, const char *name, enum field_type type, void *value)
{
    f->scalar(f, &(struct field){.name = name, .type = type}, value);
}

static inline void field_or(struct fields *f, const char *name, enum field_type type, void *value,
                            uint64_t fallback)
{
    f->scalar(f, &(struct field){name, type, NULL, true, fallback}, value);
}

static inline void field_choice(struct fields *f, const char *name, const struct label *labels,
                                uint8_t *value)
{
    f->scalar(f, &(struct field){.name = name, .type = FIELD_U8, .labels = labels}, value);
}

/* A choice that a sidecar may leave out; the first label is the default. */
static inline void field_choice_or_first(struct fields *f, const char *name,
                                         const struct label *labels, uint8_t *value)
{
    f->scalar(f, &(struct field){name, FIELD_U8, labels, true, labels[0].value}, value);
}

static inline void field_list(struct fields *f, const char *name, enum field_type type,
                              void *values, size_t count)
{
    f->list(f, &(struct field){.name = name, .type = type}, values, count);
}
