/* What earlier listings found in files, so that the next one need not open them. It is a cache of
 * bounded size: adding to it may do nothing. Safe between threads. */
#pragma once

#include "codec/base/hash.h"
#include "codec/base/wait.h"

struct memo {
    pthread_mutex_t mutex;
    struct map notes;
    uint64_t size, tidied_at;
};

void memo_init(struct memo *memo);
void memo_free(struct memo *memo);

/* Replaces the note on any other version of the subject. */
void memo_add(struct memo *memo, struct span subject, uint64_t version, struct span note);
/* Appends the note to `out`, if there is one. */
bool memo_find(struct memo *memo, struct span subject, uint64_t version, struct bytes *out);
/* Forgets what has not been asked for lately. */
void memo_tidy(struct memo *memo);
