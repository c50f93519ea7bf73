/* The disk cache, in front of an origin that counts what it is asked for. */
#include <fcntl.h>
#include <sys/stat.h>

#include "codec/base/parallel.h"
#include "codec/cache/cached.h"
#include "codec/cache/copy.h"
#include "codec/cache/entry.h"
#include "codec/cache/inventory.h"
#include "codec/cache/pace.h"
#include "codec/cache/room.h"
#include "tests/unit/unit.h"

#define SIZE (20 * MIB + 12345)

static char parent[PATH_MAX];
static struct cache_options options;
static struct cache_folder *folder;
static _Atomic uint64_t fetched, produced;
static uint8_t version;

/* Each version starts a word later. Under a sanitizer, making the bytes anew for each read would
 * take most of the time. */
static uint64_t content[SIZE / 8 + 3];

static const uint8_t *content_at(uint64_t offset)
{
    return (const uint8_t *)(content + version) + offset;
}

static int origin_fetch(struct source *source, struct landing *landing, uint64_t offset,
                        struct error *err)
{
    fetched += landing->size;
    while (landing->filled < landing->size) {
        struct room room = landing_room(landing, landing->filled);
        memcpy(room.data, content_at(offset + landing->filled), room.size);
        landing_advance(landing, landing->filled + room.size);
    }
    return 0;
}

static struct source *new_origin(void)
{
    static const struct source_ops ops = {.fetch = origin_fetch, .close = source_free};
    struct source *origin = allocate_zeroed(1, sizeof *origin);
    source_init(origin, &ops, SIZE);
    origin->concurrency = 8;
    return origin;
}

static struct source *open_cached(const char *identity)
{
    struct source *source = new_origin();
    struct error err;
    OK(cached_wrap(&source, &options, 30000, &err));
    OK(cached_add_part(source, SIZE, span_of(identity), identity, &err));
    OK(cached_settle(source, &err));
    return source;
}

static int check_range(struct source *source, uint64_t size, uint64_t offset, struct error *err)
{
    AUTO_BYTES struct bytes got = {0};
    TRY(source_append(source, size, offset, &got, err));
    if (span_equal(bytes_span(&got), span_at(content_at(offset), size)))
        return 0;
    error_set(err, EIO, "a wrong byte in the range at %" PRIu64, offset);
    return -1;
}

/* Gives the bytes that this took from the origin. */
static uint64_t read_whole(const char *identity)
{
    struct source *source = open_cached(identity);
    struct error err;
    fetched = 0;
    OK(check_range(source, SIZE, 0, &err));
    source_close(source);
    return fetched;
}

static uint64_t bytes_on_disk(void)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    struct error err;
    OK(inventory_take(folder, &inventory, &err));
    return inventory.bytes;
}

static int open_file_of(const char *identity, const char *file)
{
    struct short_text name;
    char path[PATH_MAX];
    struct error err;
    OK(fingerprint(span_of(identity), &name, &err));
    OK(path_format(path, &err, "%s/%s", name.text, file));
    return openat(folder->fd, path, O_RDWR | O_CLOEXEC);
}

static int set_up(void **state)
{
    struct error err;
    OK(path_format(parent, &err, "/var/tmp/hurray-test-XXXXXX"));
    assert_non_null(mkdtemp(parent));
    options = (struct cache_options){parent, .size = 50 * MIB};
    fetched = produced = version = 0;
    return cache_folder_open(&options, &folder, &err);
}

static int tear_down(void **state)
{
    struct ledger ledger = {0};
    struct error err;
    uint64_t freed;
    OK(ledger_open(folder, &ledger, &err));
    OK(ledger_prune(&ledger, &freed, &err));
    ledger_close(&ledger);
    int result = unlinkat(folder->fd, "ledger", 0) || rmdir(folder->path) || rmdir(parent);
    cache_folder_close(folder);
    return result;
}

static void each_byte_is_fetched_once_for_each_identity(void **state)
{
    assert_int_equal(read_whole("a"), SIZE);
    assert_int_equal(read_whole("a"), 0);
    version++;
    assert_int_equal(read_whole("b"), SIZE);
}

static void damage_costs_only_its_blocks(void **state)
{
    struct error err;
    read_whole("a");
    AUTO(close) int first = open_file_of("a", "0");
    AUTO(close) int second = open_file_of("a", "1");
    AUTO(close) int last = open_file_of("a", "2");
    OK(write_at(first, span_of("flipped"), 3 * MIB / 2, &err));
    assert_int_equal(read_whole("a"), MIB);
    OK(write_at(first, span_of("a sum"), 8, &err));
    assert_int_equal(read_whole("a"), MIB);
    assert_int_equal(fallocate(second, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, MIB / 2, MIB),
                     0);
    assert_int_equal(read_whole("a"), 2 * MIB);
    assert_int_equal(ftruncate(last, 7 * MIB / 2), 0);
    assert_int_equal(read_whole("a"), SIZE - 19 * MIB);
    assert_int_equal(read_whole("a"), 0);
}

static void a_chunk_in_the_wrong_place_is_not_believed(void **state)
{
    read_whole("a");
    version++;
    read_whole("b");
    AUTO(close) int right = open_file_of("b", "0");
    AUTO(close) int other_source = open_file_of("a", "0");
    AUTO(close) int other_place = open_file_of("b", "1");
    assert_int_equal(copy_file_range(other_source, NULL, right, &(off_t){0}, 8 * MIB, 0), 8 * MIB);
    assert_int_equal(read_whole("b"), 8 * MIB);
    assert_int_equal(copy_file_range(other_place, NULL, right, &(off_t){0}, 8 * MIB, 0), 8 * MIB);
    assert_int_equal(read_whole("b"), 8 * MIB);
}

static void what_is_not_in_use_is_evicted_first(void **state)
{
    struct source *oldest = open_cached("oldest");
    struct error err;
    OK(check_range(oldest, SIZE, 0, &err));
    read_whole("idle");
    read_whole("new");
    assert_in_range(bytes_on_disk(), 2 * SIZE, options.size);
    source_close(oldest);
    assert_int_equal(read_whole("oldest"), 0);
    assert_int_equal(read_whole("new"), 0);
    assert_in_range(read_whole("idle"), 8 * MIB, SIZE);
}

static void what_is_kept_whole_is_never_evicted(void **state)
{
    struct source *kept = open_cached("kept");
    assert_false(cached_keep_whole(kept, (struct extent){0, SIZE}));
    read_whole("kept");
    assert_true(cached_keep_whole(kept, (struct extent){0, SIZE}));
    options.size = 10 * MIB;
    assert_int_equal(read_whole("other"), SIZE);
    assert_in_range(bytes_on_disk(), SIZE, SIZE + MIB);
    source_close(kept);
    assert_int_equal(read_whole("kept"), 0);
}

static void before_it_settles_a_small_read_fetches_its_pages(void **state)
{
    for (int round = 0; round < 2; round++) {
        struct source *source = new_origin();
        struct error err;
        OK(cached_wrap(&source, &options, 30000, &err));
        OK(cached_add_part(source, SIZE, span_of("a"), "a", &err));
        OK(check_range(source, 200, MIB - 100, &err));
        OK(check_range(source, 10, SIZE - 10, &err));
        assert_int_equal(fetched, 2 * CACHE_PAGE + SIZE % CACHE_PAGE);
        source_close(source);
    }
}

static int read_anywhere(void *source, size_t index, struct error *err)
{
    uint64_t random = index;
    uint64_t offset = next_random(&random) % SIZE;
    return check_range(source, min_u64(next_random(&random) % (4 * MIB), SIZE - offset), offset,
                       err);
}

static void many_threads_read_rightly_through_a_small_cache(void **state)
{
    struct error err;
    options.size = 6 * MIB;
    struct source *source = open_cached("a");
    OK(parallel_for(100, 8, read_anywhere, source, &err));
    source_close(source);
    assert_in_range(bytes_on_disk(), 1, options.size);
}

static int produce(void *origin, struct filling *filling, struct error *err)
{
    struct consumer copy = filling_start(filling);
    produced++;
    TRY(copy.take(copy.context, span_of("a transfer that broke"), err));
    copy = filling_start(filling);
    return source_pour(origin, SIZE, 0, &copy, err);
}

static void a_copy_is_made_again_and_must_be_the_same(void **state)
{
    struct copy_setup setup = {&options, span_of("a"), "a", false, false};
    struct source *copy;
    struct error err;
    OK(copy_open(&setup, producer_over(new_origin(), produce), &copy, &err));
    AUTO(close) int chunk = open_file_of("a", "1");
    assert_int_equal(ftruncate(chunk, 0), 0);
    OK(check_range(copy, SIZE, 0, &err));
    assert_int_equal(produced, 2);

    assert_int_equal(ftruncate(chunk, 0), 0);
    version++;
    REFUSED(check_range(copy, 10, 9 * MIB, &err), "changed");
    version--;
    OK(check_range(copy, SIZE, 0, &err));
    source_close(copy);
}

struct link {
    double speed, delay;
    double per_connection;
};

/* Runs rounds of equal requests over a link. Gives the share of its speed that the last one had. */
static double share_of(struct link link, struct stride *stride)
{
    struct pace pace = {0};
    double now = 1;
    double speed = 0;
    for (int round = 0; round < 8; round++) {
        *stride = pace_stride(&pace, 24);
        double size = (double)stride->batch;
        double all = size * stride->loads;
        double alone = link.delay + size / link.per_connection;
        double duration = all / link.speed > alone ? all / link.speed : alone;
        struct transfer transfer = {size, now, now + link.delay, now + duration, pace.delivered};
        pace.delivered += all;
        pace_note(&pace, &transfer);
        now += duration;
        speed = all / duration;
    }
    return speed / link.speed;
}

static void the_pace_fills_a_link_and_spares_a_slow_one(void **state)
{
    struct stride stride;
    assert_true(share_of((struct link){2e9, 0.02, 2e9}, &stride) > 0.95);
    assert_true(share_of((struct link){0.9e9, 0.03, 90e6}, &stride) > 0.95); /* An object store. */
    assert_true(stride.loads >= 20);
    assert_true(share_of((struct link){1e6, 0.05, 1e6}, &stride) > 0.95);
    assert_true(stride.loads == 4 && stride.batch == MIB);
}

int main(void)
{
#define WITH_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        WITH_FOLDER(each_byte_is_fetched_once_for_each_identity),
        WITH_FOLDER(damage_costs_only_its_blocks),
        WITH_FOLDER(a_chunk_in_the_wrong_place_is_not_believed),
        WITH_FOLDER(what_is_not_in_use_is_evicted_first),
        WITH_FOLDER(what_is_kept_whole_is_never_evicted),
        WITH_FOLDER(before_it_settles_a_small_read_fetches_its_pages),
        WITH_FOLDER(many_threads_read_rightly_through_a_small_cache),
        WITH_FOLDER(a_copy_is_made_again_and_must_be_the_same),
        cmocka_unit_test(the_pace_fills_a_link_and_spares_a_slow_one),
    };
    uint64_t random = 0;
    for (size_t i = 0; i < COUNT_OF(content); i++)
        content[i] = next_random(&random);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
