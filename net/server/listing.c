#include "net/server/listing.h"

#include "net/server/walk.h"

/* However many follow a directory, it is walked for a third of the time, within these bounds. The
 * first walk takes far longer than the next. */
enum { SHORTEST_FRESHNESS_MS = 400, LONGEST_FRESHNESS_MS = 1000 };

void listings_init(struct listings *listings, struct library *library, size_t most_held)
{
    *listings = (struct listings){library, .most_held = most_held};
    pthread_mutex_init(&listings->mutex, NULL);
    pthread_cond_init(&listings->finished, NULL);
}

static uint64_t subject_of(const struct user *user, struct span path)
{
    uint64_t seed = user ? hash_span(hash_number(user->uid, user->has_unknown_groups),
                                     span_at(user->groups, user->group_count * sizeof(gid_t)))
                         : 0;
    return hash_span(seed, path);
}

static uint64_t store_changes(const struct listings *listings)
{
    return listings->library->store ? listings->library->store->changes : 0;
}

bool listings_vouch_for(struct listings *listings, const struct user *user, struct span path,
                        uint64_t version)
{
    uint64_t subject = subject_of(user, path);
    LOCK(&listings->mutex);
    const struct known_version *known = &listings->known[subject % KNOWN_VERSIONS];
    return known->subject == subject && known->version == version &&
           clock_ms() < known->fresh_until && known->store_changes == store_changes(listings);
}

/* The user is compared too: nobody may come by another's listing through a hash. */
static bool is_for(const struct listing_job *job, const struct user *user, struct span path)
{
    return job->subject == subject_of(user, path) && span_equal(bytes_span(&job->path), path) &&
           (user ? job->user && job->user->uid == user->uid : !job->user);
}

static struct listing_job *find_job(const struct listings *listings, const struct user *user,
                                    struct span path, unsigned state)
{
    struct listing_job *job = listings->all;
    while (job && !(job->state == state && is_for(job, user, path)))
        job = job->next;
    return job;
}

static int await_turn(struct listing_job *job, struct error *err)
{
    struct listings *listings = job->listings;
    LOCK(&listings->mutex);
    while (find_job(listings, job->user, bytes_span(&job->path), LISTING_WALKING))
        TRY(wait_signal(&listings->finished, &listings->mutex, err));
    job->state = LISTING_WALKING;
    return 0;
}

static int run_walk(struct listing_job *job, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    struct catalog_writer out = {0};
    struct walk walk = {&visit, &out, job->listings->most_held, .holding = &job->holding,
                        .held = &job->held};
    TRY(visit_begin(job->listings->library, job->user, &visit, err));
    TRY(regions_new(&out.records, err));
    job->records = &out.records->source;
    int result = walk_run(&walk, bytes_span(&job->path), err);
    bytes_free(&out.pending);
    job->version = out.version;
    return result;
}

static void publish(struct listing_job *job, struct known_version known)
{
    struct listings *listings = job->listings;
    AUTO(source_close) struct source *spare = NULL;
    LOCK(&listings->mutex);
    const struct listing_job *twin =
        find_job(listings, job->user, bytes_span(&job->path), LISTING_DONE);
    if (!job->outcome.code && twin && !twin->outcome.code && twin->version == job->version) {
        spare = job->records;
        job->records = source_share(twin->records);
    }
    if (!job->outcome.code)
        listings->known[job->subject % KNOWN_VERSIONS] = known;
    job->state = LISTING_DONE;
    pthread_cond_broadcast(&listings->finished);
}

static void *run_job(void *argument)
{
    struct listing_job *job = argument;
    interrupt_set(interrupt_on_flag(&job->abandoned));
    int result = await_turn(job, &job->outcome);
    uint64_t changes = store_changes(job->listings);
    uint64_t start = clock_us();
    if (result == 0 && run_walk(job, &job->outcome) == 0)
        job->outcome.code = 0;
    uint64_t duration = clock_us() - start;
    uint64_t freshness =
        min_u64(max_u64(SHORTEST_FRESHNESS_MS, 3 * duration / 1000), LONGEST_FRESHNESS_MS);
    job->listings->walks++;
    job->listings->walked_us += duration;
    publish(job,
            (struct known_version){job->subject, job->version, start / 1000 + freshness, changes});
    return NULL;
}

static void job_free(struct listing_job *job)
{
    holding_end(&job->holding, false);
    source_close(job->records);
    bytes_free(&job->held);
    bytes_free(&job->path);
    free(job->user);
    free(job);
}

DEFINE_AUTO(job_free)

int listing_join(struct listings *listings, const struct user *user, struct span path,
                 struct listing_job **out, struct error *err)
{
    AUTO(job_free) struct listing_job *job = NULL;
    LOCK(&listings->mutex);
    *out = find_job(listings, user, path, LISTING_QUEUED);
    if (*out) {
        (*out)->waiters++;
        return 0;
    }
    NEW(job, 1, err);
    *job = (struct listing_job){.listings = listings,
                                .next = listings->all,
                                .subject = subject_of(user, path),
                                .holding = {.offers = &listings->library->offers},
                                .waiters = 1};
    bytes_put(&job->path, path);
    TRY(bytes_check(&job->path, err));
    if (user) {
        NEW(job->user, 1, err);
        *job->user = *user;
    }
    TRY(thread_start(&job->thread, run_job, job, err));
    *out = listings->all = TAKE(job);
    return 0;
}

int listing_await(struct listing_job *job, uint64_t duration, bool *done, struct error *err)
{
    struct listings *listings = job->listings;
    uint64_t deadline = clock_ms() + duration;
    LOCK(&listings->mutex);
    while (!(*done = job->state == LISTING_DONE) && clock_ms() < deadline)
        TRY(wait_signal(&listings->finished, &listings->mutex, err));
    if (!*done || !job->outcome.code)
        return 0;
    *err = job->outcome;
    return -1;
}

static bool is_last_to_leave(struct listing_job *job)
{
    LOCK(&job->listings->mutex);
    struct listing_job **link = &job->listings->all;
    if (--job->waiters)
        return false;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    return true;
}

void listing_leave(struct listing_job *job)
{
    if (!is_last_to_leave(job))
        return;
    job->abandoned = true;
    pthread_join(job->thread, NULL);
    job_free(job);
}
