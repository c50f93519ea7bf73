/* From the key in a request to an item. What is served comes before what is stored. */
#pragma once

#include "net/server/library.h"

/* ENOENT if there is none. */
int key_find(struct visit *visit, struct span key, struct offer **offer, uint32_t *index,
             struct error *err);
/* All that is stored under the key. ENOENT if there is nothing. */
int key_find_stored(struct visit *visit, struct span key, struct offer **offer, struct error *err);
/* Whether what is served has a use for this key, so that the store cannot. */
int key_is_served(struct visit *visit, struct span key, bool *answer, struct error *err);
