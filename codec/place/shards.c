#include "codec/place/shards.h"

enum { MAX_SIBLINGS = 9999 };

struct shard {
    struct span before, digits; /* The start of the path, with its dash; and the number. */
    const char *total, *rest;   /* From "-of-" on; and what follows the count. */
    uint64_t number, count;
};

static struct span digits_at(const char *text)
{
    return span_at(text, strspn(text, "0123456789"));
}

static bool parse(const char *path, struct shard *shard)
{
    for (const char *dash = path_basename(path); (dash = strchr(dash, '-')); dash++) {
        shard->before = span_at(path, (size_t)(dash + 1 - path));
        shard->digits = digits_at(dash + 1);
        shard->total = dash + 1 + shard->digits.size;
        if (strncmp(shard->total, "-of-", 4) != 0)
            continue;
        struct span count = digits_at(shard->total + 4);
        shard->rest = shard->total + 4 + count.size;
        if (parse_number(shard->digits, 10, &shard->number) &&
            parse_number(count, 10, &shard->count))
            return true;
    }
    return false;
}

int shard_set_name(const char *path, char out[PATH_MAX], struct error *err)
{
    struct shard shard;
    return parse(path, &shard)
               ? path_format(out, err, "%.*s//%s", SPAN_FORMAT(shard.before), shard.total)
               : path_format(out, err, "%s", path);
}

int shard_strip(const char *path, char out[PATH_MAX], struct error *err)
{
    struct shard shard;
    return parse(path, &shard)
               ? path_format(out, err, "%.*s%s", (int)shard.before.size - 1, path, shard.rest)
               : path_format(out, err, "%s", path);
}

bool is_shard(const char *path)
{
    struct shard shard;
    return parse(path, &shard) && shard.number && shard.number <= shard.count;
}

int shard_siblings(const char *path, json_t **out, struct error *err)
{
    struct shard shard;
    char sibling[PATH_MAX];
    REQUIRE(parse(path, &shard) && shard.count <= MAX_SIBLINGS, err,
            "the set has more shards than the limit of %d", MAX_SIBLINGS);
    for (uint64_t number = 1; number <= shard.count; number++) {
        TRY(path_format(sibling, err, "%.*s%0*" PRIu64 "%s", SPAN_FORMAT(shard.before),
                        (int)shard.digits.size, number, shard.total));
        TRY(json_put_name(out, sibling, json_true(), err));
    }
    return 0;
}

/* A shard is known by its set and its number, however many zeros that is written with. */
static int key_of(const struct shard *shard, uint64_t number, char key[PATH_MAX], struct error *err)
{
    return path_format(key, err, "%.*s%" PRIu64 "%s", SPAN_FORMAT(shard->before), number,
                       shard->total);
}

/* Some sets count from 0. Each shard asks only for the one before it and the one after it. */
static int check_neighbours(const struct shard *shard, const json_t *present, struct error *err)
{
    char key[PATH_MAX];
    TRY(key_of(shard, 0, key, err));
    uint64_t last = shard->count - (shard->count && json_object_get(present, key));
    uint64_t wanted[] = {shard->number - (shard->number > 1),
                         shard->number + (shard->number < last)};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        TRY(key_of(shard, wanted[i], key, err));
        REQUIRE(json_object_get(present, key), err, "the shard %.*s%0*" PRIu64 "%s is missing",
                SPAN_FORMAT(shard->before), (int)shard->digits.size, wanted[i], shard->total);
    }
    return 0;
}

int shards_check(json_t *files, const json_t *exempt, struct error *err)
{
    AUTO(json_decref) json_t *present = NULL;
    char key[PATH_MAX];
    struct shard shard;
    const char *path;
    json_t *ignored;
    json_object_foreach(files, path, ignored)
        if (parse(path, &shard)) {
            TRY(key_of(&shard, shard.number, key, err));
            TRY(json_put_name(&present, key, json_true(), err));
        }
    json_object_foreach(files, path, ignored)
        if (parse(path, &shard) && !json_object_get(exempt, path))
            TRY(check_neighbours(&shard, present, err));
    return 0;
}
