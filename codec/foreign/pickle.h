/* Python's pickle, protocols 2 to 5, read as data. Nothing is looked up, called or built: where
 * Python would do so, the result only records what was asked for. */
#pragma once

#include "codec/base/bytes.h"
#include "codec/base/wait.h"

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_BOOL,
    PICKLE_INTEGER,
    PICKLE_UNSIGNED, /* From 2^63 on. */
    PICKLE_HUGE,     /* An integer of more than 64 bits, whose value is not kept. */
    PICKLE_FLOAT,
    PICKLE_STRING,
    PICKLE_BYTES,
    /* The rest have items. */
    PICKLE_TUPLE,
    PICKLE_GLOBAL,     /* A module and a name. */
    PICKLE_PERSISTENT, /* An id. */
    PICKLE_LIST,
    PICKLE_DICT, /* Keys and values in turn. */
    PICKLE_SET,
    PICKLE_CALL,     /* What is called, the arguments, and then whatever was put into the result. */
    PICKLE_INSTANCE, /* The same, for a class's __new__. */
};

struct pickle_item {
    struct pickled *value;
    struct pickle_item *next;
};

/* Objects may be shared, and may contain themselves. */
struct pickled {
    uint8_t kind;
    bool has_state; /* Which is not kept. */
    bool is_marked; /* For the caller. */
    uint32_t count; /* Of its items. */
    union {
        uint64_t bits;    /* Of a number. */
        struct span text; /* In the pickle. */
        struct {
            struct pickle_item *first, *last;
        };
    };
};

/* The objects lie in `arena`, which must be used for nothing else. */
int pickle_read(struct span pickle, struct arena *arena, struct pickled **out, struct error *err);

/* None, if it has no such item. */
const struct pickled *pickled_item(const struct pickled *object, uint32_t position);
bool pickled_is_string(const struct pickled *object, const char *text);
/* The name of a global of this module; otherwise empty. */
struct span pickled_global(const struct pickled *object, const char *module);
/* Whether it is what comes of calling that global. */
bool pickled_is_call(const struct pickled *object, const char *module, const char *name);
