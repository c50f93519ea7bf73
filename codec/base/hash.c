#include "codec/base/hash.h"

#include <openssl/evp.h>
#include <sys/random.h>
#include <time.h>
#include <xxhash.h>

uint32_t crc32c_portable(uint32_t crc, struct span data)
{
    uint32_t table[16];
    for (uint32_t i = 0; i < 16; i++) {
        table[i] = i;
        for (int bit = 0; bit < 4; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0x82F63B78 : 0);
    }
    crc = ~crc;
    for (size_t i = 0; i < data.size; i++) {
        crc ^= data.data[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t crc32c_sse42(uint32_t crc, struct span data)
{
    uint64_t state = ~crc;
    size_t at = 0;
    for (; at + 8 <= data.size; at += 8)
        state = __builtin_ia32_crc32di(state, load_le(data.data + at, 8));
    for (; at < data.size; at++)
        state = __builtin_ia32_crc32qi((uint32_t)state, data.data[at]);
    return ~(uint32_t)state;
}
#endif

uint32_t crc32c(uint32_t crc, struct span data)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return crc32c_sse42(crc, data);
#endif
    return crc32c_portable(crc, data);
}

int fingerprint(struct span data, struct short_text *out, struct error *err)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(data.data, data.size, digest, NULL, EVP_sha256(), NULL))
        return fail_memory(err);
    format_hex(span_at(digest, 16), out->text);
    return 0;
}

uint64_t hash_seed(void)
{
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed)
        return seed;
    /* Early in a boot there is no entropy yet, and a mount must not wait for it. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return hash_number((uintptr_t)&now, (uint64_t)now.tv_nsec);
}

static uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

uint64_t hash_number(uint64_t seed, uint64_t value)
{
    return scramble(scramble(value ^ seed) + seed);
}

uint64_t hash_span(uint64_t seed, struct span data)
{
    return XXH3_64bits_withSeed(data.data, data.size, seed);
}

struct table_slot {
    uint32_t hash; /* Never 0 in a slot that is in use. */
    uint32_t value;
};

static uint32_t short_hash(uint64_t hash)
{
    return (uint32_t)hash | 1U << 31;
}

static void table_place(struct table *table, struct table_slot slot)
{
    size_t at = slot.hash;
    while (table->slots[at & (table->capacity - 1)].hash)
        at++;
    table->slots[at & (table->capacity - 1)] = slot;
    table->count++;
}

int table_add(struct table *table, uint64_t hash, uint32_t value, struct error *err)
{
    if (table->count >= table->capacity / 4 * 3) {
        struct table larger = {.capacity = max_u64(16, table->capacity * 2)};
        NEW(larger.slots, larger.capacity, err);
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].hash)
                table_place(&larger, table->slots[i]);
        free(table->slots);
        *table = larger;
    }
    table_place(table, (struct table_slot){short_hash(hash), value});
    return 0;
}

bool table_next(const struct table *table, struct table_search *search, uint32_t *value)
{
    uint32_t hash = short_hash(search->hash);
    while (table->capacity) {
        struct table_slot slot = table->slots[(hash + search->step++) & (table->capacity - 1)];
        *value = slot.value;
        if (!slot.hash || slot.hash == hash)
            return slot.hash != 0;
    }
    return false;
}

void table_free(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}

static struct map_entry **bucket_of(const struct map *map, uint64_t key)
{
    return &map->buckets[scramble(key) & (map->capacity - 1)];
}

void *map_find(const struct map *map, uint64_t key)
{
    struct map_entry *entry = map->capacity ? *bucket_of(map, key) : NULL;
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

static void map_link(struct map *map, struct map_entry *entry)
{
    struct map_entry **bucket = bucket_of(map, entry->key);
    entry->next = *bucket;
    *bucket = entry;
    map->count++;
}

int map_add(struct map *map, struct map_entry *entry, struct error *err)
{
    if (map->count >= map->capacity) {
        struct map larger = {.capacity = max_u64(16, map->capacity * 2)};
        NEW(larger.buckets, larger.capacity, err);
        for (size_t i = 0; i < map->capacity; i++)
            for (struct map_entry *moved = map->buckets[i], *next; moved; moved = next) {
                next = moved->next;
                map_link(&larger, moved);
            }
        free(map->buckets);
        *map = larger;
    }
    map_link(map, entry);
    return 0;
}

void map_remove(struct map *map, struct map_entry *entry)
{
    struct map_entry **link = bucket_of(map, entry->key);
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    map->count--;
}

void map_sweep(struct map *map, bool (*leaves)(void *record, void *context), void *context)
{
    for (size_t i = 0; i < map->capacity; i++)
        for (struct map_entry **link = &map->buckets[i], *entry; (entry = *link);) {
            struct map_entry *next = entry->next;
            if (leaves(entry, context)) {
                *link = next;
                map->count--;
            } else {
                link = &entry->next;
            }
        }
}

void map_free(struct map *map, void (*destroy)(void *record))
{
    for (size_t i = 0; destroy && i < map->capacity; i++)
        for (struct map_entry *entry = map->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            destroy(entry);
        }
    free(map->buckets);
    *map = (struct map){0};
}
