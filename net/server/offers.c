#include "net/server/offers.h"

enum { MAX_IDLE_FILES = 256, FEWEST_IDLE_OFFERS = 8 };

#define SPARED_MS 60000
#define IDLE_MS 600000
#define DELETED_IDLE_MS 2000 /* Whoever reads one without a hold can finish. */

struct slot {
    struct map_entry entry; /* The key is a hash of the id. */
    struct offer *newest;
    bool opening;
};

struct hold {
    struct map_entry entry; /* The key is the offer's address. */
    struct offer *offer;
    bool named;
};

/* Offers to be closed once the lock has been given up. So declare it before taking that. */
static void leaving_close(struct offer **first)
{
    for (struct offer *offer = *first, *next; offer; offer = next) {
        next = offer->older;
        offer_close(offer);
    }
}

#define AUTO_LEAVING __attribute__((cleanup(leaving_close)))

static void shares_close(struct bytes *shares)
{
    LIST_EACH(struct offer *, offer, shares)
        offer_close(*offer);
    bytes_free(shares);
}

#define AUTO_SHARES __attribute__((cleanup(shares_close)))

static void shares_add(struct bytes *shares, struct offer *offer)
{
    LIST_ADD(shares, offer);
    if (!shares->failed)
        offer_share(offer);
}

void offers_init(struct offers *offers)
{
    pthread_mutex_init(&offers->mutex, NULL);
    pthread_cond_init(&offers->opened, NULL);
    TAILQ_INIT(&offers->idle);
}

static void slot_free(void *slot)
{
    leaving_close(&((struct slot *)slot)->newest);
    free(slot);
}

void offers_free(struct offers *offers)
{
    map_free(&offers->by_id, slot_free);
}

static struct slot *slot_of(const struct offers *offers, struct span id)
{
    return map_find(&offers->by_id, hash_span(0, id));
}

static void drop_if_empty(struct offers *offers, struct slot *slot)
{
    if (slot->newest || slot->opening)
        return;
    map_remove(&offers->by_id, &slot->entry);
    free(slot);
}

static void leave_idle(struct offers *offers, struct offer *offer)
{
    TAILQ_REMOVE(&offers->idle, offer, idle);
    offers->idle_count--;
    offers->idle_files -= offer->files;
}

static void join_idle(struct offers *offers, struct offer *offer)
{
    TAILQ_INSERT_TAIL(&offers->idle, offer, idle);
    offers->idle_count++;
    offers->idle_files += offer->files;
}

static void evict(struct offers *offers, struct offer *offer, struct offer **leaving)
{
    struct slot *slot = slot_of(offers, offer->id);
    struct offer **link = &slot->newest;
    while (*link != offer)
        link = &(*link)->older;
    *link = offer->older;
    drop_if_empty(offers, slot);
    leave_idle(offers, offer);
    offers->count--;
    offer->in_table = false;
    offer->older = *leaving;
    *leaving = offer;
}

static void trim(struct offers *offers, struct offer **leaving)
{
    while (offers->idle_files > MAX_IDLE_FILES && offers->idle_count > FEWEST_IDLE_OFFERS)
        evict(offers, TAILQ_FIRST(&offers->idle), leaving);
}

static void touch(struct offers *offers, struct offer *offer)
{
    offer->used_at = clock_ms();
    if (offer->holders)
        return;
    leave_idle(offers, offer);
    join_idle(offers, offer);
}

struct offer *offers_find(struct offers *offers, struct span id, struct span generation)
{
    LOCK(&offers->mutex);
    const struct slot *slot = slot_of(offers, id);
    for (struct offer *offer = slot ? slot->newest : NULL; offer; offer = offer->older)
        if (span_equal(id, offer->id) && span_is(generation, offer->volume->version.text)) {
            touch(offers, offer);
            return offer_share(offer);
        }
    return NULL;
}

static struct offer *find_by_identity(struct offers *offers, struct span id, uint64_t identity)
{
    LOCK(&offers->mutex);
    const struct slot *slot = slot_of(offers, id);
    for (struct offer *offer = slot ? slot->newest : NULL; offer; offer = offer->older)
        if (span_equal(id, offer->id) && offer->shown->stamp.identity == identity) {
            touch(offers, offer);
            return offer_share(offer);
        }
    return NULL;
}

struct offer *offers_find_current(struct offers *offers, struct span id, struct stamp now)
{
    AUTO(offer_close) struct offer *offer = find_by_identity(offers, id, now.identity);
    return offer && volume_is_current(offer->shown, now) ? TAKE(offer) : NULL;
}

static int need_slot(struct offers *offers, struct span id, struct slot **out, struct error *err)
{
    AUTO(free) struct slot *slot = NULL;
    if ((*out = slot_of(offers, id)))
        return 0;
    NEW(slot, 1, err);
    slot->entry.key = hash_span(0, id);
    TRY(map_add(&offers->by_id, &slot->entry, err));
    *out = TAKE(slot);
    return 0;
}

int offers_begin_opening(struct offers *offers, struct span id, struct error *err)
{
    LOCK(&offers->mutex);
    for (struct slot *slot;;) {
        TRY(need_slot(offers, id, &slot, err));
        if (!slot->opening) {
            slot->opening = true;
            return 0;
        }
        TRY(wait_signal(&offers->opened, &offers->mutex, err));
    }
}

static void enter(struct offers *offers, struct slot *slot, struct offer *offer)
{
    offer->older = slot->newest;
    offer->in_table = true;
    offer->used_at = clock_ms();
    slot->newest = offer_share(offer);
    offers->count++;
    join_idle(offers, offer);
}

void offers_end_opening(struct offers *offers, struct span id, struct offer *offer)
{
    AUTO_LEAVING struct offer *leaving = NULL;
    LOCK(&offers->mutex);
    struct slot *slot = slot_of(offers, id);
    if (offer)
        enter(offers, slot, offer);
    slot->opening = false;
    drop_if_empty(offers, slot);
    trim(offers, &leaving);
    pthread_cond_broadcast(&offers->opened);
}

static void let_go(struct offers *offers, struct offer *offer)
{
    if (--offer->holders)
        return;
    offers->held--;
    join_idle(offers, offer);
}

static bool end_sparing(void *slot, void *offers)
{
    for (struct offer *offer = ((struct slot *)slot)->newest; offer; offer = offer->older)
        if (offer->spared_until && clock_ms() >= offer->spared_until) {
            offer->spared_until = 0;
            let_go(offers, offer);
        }
    return false;
}

static void list_idle(struct offers *offers, struct bytes *idle)
{
    AUTO_LEAVING struct offer *leaving = NULL;
    LOCK(&offers->mutex);
    map_sweep(&offers->by_id, end_sparing, offers);
    trim(offers, &leaving);
    for (struct offer *offer = TAILQ_FIRST(&offers->idle); offer; offer = TAILQ_NEXT(offer, idle))
        shares_add(idle, offer);
}

static void evict_if_unused(struct offers *offers, struct offer *offer, uint64_t duration)
{
    AUTO_LEAVING struct offer *leaving = NULL;
    LOCK(&offers->mutex);
    if (offer->in_table && !offer->holders && clock_ms() >= offer->used_at + duration)
        evict(offers, offer, &leaving);
}

void offers_tidy(struct offers *offers)
{
    AUTO_SHARES struct bytes idle = {0};
    list_idle(offers, &idle);
    LIST_EACH(struct offer *, offer, &idle)
        evict_if_unused(offers, *offer, offer_has_deleted_file(*offer) ? DELETED_IDLE_MS : IDLE_MS);
}

/* Returns false if the offer has left the table since it was found. */
static bool take_hold(struct offers *offers, struct offer *offer)
{
    LOCK(&offers->mutex);
    if (offer->in_table && !offer->holders++) {
        leave_idle(offers, offer);
        offers->held++;
    }
    return offer->in_table;
}

int holding_add(struct holding *holding, struct offer *offer, bool named, struct error *err)
{
    AUTO(free) struct hold *new = NULL;
    struct hold *known = map_find(&holding->holds, (uintptr_t)offer);
    if (known) {
        known->named |= named;
        return 0;
    }
    NEW(new, 1, err);
    *new = (struct hold){{.key = (uintptr_t)offer}, offer, named};
    TRY(map_add(&holding->holds, &new->entry, err));
    if (take_hold(holding->offers, offer))
        new = NULL;
    else
        map_remove(&holding->holds, &new->entry);
    return 0;
}

bool holding_has(const struct holding *holding, const struct offer *offer)
{
    return map_find(&holding->holds, (uintptr_t)offer);
}

struct release {
    struct offers *offers;
    bool all, spare;
};

/* A spared offer counts as having one more holder. */
static bool end_hold(void *record, void *context)
{
    struct hold *hold = record;
    const struct release *release = context;
    if (hold->named && !release->all) {
        hold->named = false;
        return false;
    }
    if (release->spare) {
        hold->offer->holders += !hold->offer->spared_until;
        hold->offer->spared_until = clock_ms() + SPARED_MS;
    }
    let_go(release->offers, hold->offer);
    free(hold);
    return true;
}

static void end_holds(struct holding *holding, struct release release)
{
    AUTO_LEAVING struct offer *leaving = NULL;
    LOCK(&holding->offers->mutex);
    map_sweep(&holding->holds, end_hold, &release);
    trim(holding->offers, &leaving);
}

void holding_release(struct holding *holding)
{
    end_holds(holding, (struct release){.offers = holding->offers});
}

void holding_end(struct holding *holding, bool spare)
{
    end_holds(holding, (struct release){holding->offers, true, spare});
    map_free(&holding->holds, NULL);
}
