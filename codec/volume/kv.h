/* The KV section of a container. */
#pragma once

#include "codec/base/json.h"

#define MAX_KV_SIZE (256 * MIB)
/* A key with this prefix and a byte value is an attached file. */
#define KV_FILE_PREFIX "file:"
/* What we add to a container. It is neither shown nor copied. */
#define KV_OWN_PREFIX "hurrayfs:"

enum kv_type { KV_STRING = 1, KV_INT64, KV_UINT64, KV_FLOAT64, KV_BOOL, KV_BYTES, KV_ARRAY };

struct kv_entry {
    struct span key;
    uint8_t type; /* Of the value, or of an array's elements. */
    bool is_array;
    uint32_t count;      /* 1 unless it is an array. */
    struct span values;  /* For kv_take_value(). */
    struct span encoded; /* All after the key. */
};

/* Fails unless the section is whole, and has distinct keys and well-formed values. */
int kv_validate(struct span section, struct error *err);

/* Iteration over a valid section, which may be empty. */
struct cursor kv_begin(struct span section);
bool kv_next(struct cursor *entries, struct kv_entry *entry);
bool kv_find(struct span section, const char *key, struct kv_entry *entry);
/* Gives false unless the entry is one integer that is not negative. */
bool kv_number(const struct kv_entry *entry, uint64_t *out);
/* The bytes of the next value, without its length. */
struct span kv_take_value(struct cursor *values, uint8_t type);
/* The content of an entry that is one string or one byte string. */
struct span kv_content(const struct kv_entry *entry);
bool kv_is_own(const struct kv_entry *entry);
/* Whether it attaches a file, and under which path. */
bool kv_is_attachment(const struct kv_entry *entry, struct span *path);

/* Appends what stands before a value, or before the `count` values of an array. */
void kv_put_tag(struct bytes *out, uint8_t type, bool is_array, uint64_t count);

/* A section that is being put together. Zero it to begin. */
struct kv_list {
    struct bytes section;
    json_t *places; /* For each key, where its entry starts. */
};

#define AUTO_KV_LIST __attribute__((cleanup(kv_list_free)))

void kv_list_free(struct kv_list *list);
/* `value` starts with its tag. Of two entries with one key, the first stays. */
int kv_list_add(struct kv_list *list, struct span key, struct span value, struct error *err);
int kv_list_add_content(struct kv_list *list, struct span key, uint8_t type, struct span content,
                        struct error *err);
/* `values` are `count` encoded ones. */
int kv_list_add_array(struct kv_list *list, struct span key, uint8_t type, uint32_t count,
                      struct span values, struct error *err);
/* Adds the entries of a valid section, but for our own. */
int kv_list_add_section(struct kv_list *list, struct span section, struct error *err);
/* Whether the list has this entry's key with another value. */
bool kv_list_contradicts(const struct kv_list *list, const struct kv_entry *entry);
