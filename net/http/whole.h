/* An object that cannot be read in ranges. It comes in one answer, so versions cannot mix. */
#pragma once

#include "codec/source/cache_folder.h"
#include "net/http/route.h"

/* Hands the whole object to the consumer's `take`, in order. Each transfer first calls `begin` with
 * the consumer's context, so what a broken one had delivered is void then. Their errors mean what
 * they do for a request's `take`. */
int whole_produce(struct route *route, const struct consumer *consumer,
                  int (*begin)(void *context, struct error *), struct version *out,
                  struct error *err);
/* Keeps it in a file without a name. */
int whole_spool(struct route *route, const struct cache_options *cache, struct source **out,
                struct version *version, struct error *err);
