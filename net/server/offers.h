/* The offers that are open. One stays while a connection holds it, for a while after that broke,
 * and otherwise until it is among the least recently used. No lock is held while a file is opened,
 * examined or closed. Safe between threads. */
#pragma once

#include "net/server/offer.h"

struct offers {
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    struct map by_id;
    TAILQ_HEAD(, offer) idle; /* Those without a holder, oldest first. */
    size_t idle_count, idle_files;
    _Atomic uint64_t count, held;
};

void offers_init(struct offers *offers);
void offers_free(struct offers *offers);

/* Each shares an open offer, or gives NULL: that generation, or the one that the file now is. */
struct offer *offers_find(struct offers *offers, struct span id, struct span generation);
struct offer *offers_find_current(struct offers *offers, struct span id, struct stamp now);

/* Only one thread at a time opens an id, or a thousand clients would each read the same large
 * index. The end adds `offer`, unless that is NULL. */
int offers_begin_opening(struct offers *offers, struct span id, struct error *err);
void offers_end_opening(struct offers *offers, struct span id, struct offer *offer);

/* Closes those that have been idle for long, and idle ones whose files were deleted. */
void offers_tidy(struct offers *offers);

/* The offers that one connection, or one listing, keeps open. For one thread at a time. */
struct holding {
    struct offers *offers;
    struct map holds;
};

/* A hold that is `named` outlasts the next holding_release(). */
int holding_add(struct holding *holding, struct offer *offer, bool named, struct error *err);
bool holding_has(const struct holding *holding, const struct offer *offer);
/* Ends the holds that were not named since the last release. */
void holding_release(struct holding *holding);
/* With `spare`, they stay for long enough that a client whose link broke can come back. */
void holding_end(struct holding *holding, bool spare);
