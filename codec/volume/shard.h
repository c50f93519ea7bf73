/* One rank's view of a volume: each partition gives way to one of its members. */
#pragma once

#include "codec/volume/links.h"

/* Gives a volume in which each partition that lies at the top, in a folder or in a group is its
 * member at `position`, under its own name. The sources are told to shun the other members. A file
 * that is kept byte for byte is left out if it has any of them. The same is done behind each link,
 * when that is followed. Fails with ERANGE if a partition has no such member.
 *
 * `whole` has stopped growing. `before` is NULL, or what this gave for an earlier version of it:
 * the two share the links that have not changed. */
int volume_shard(struct volume *whole, uint32_t position, const struct volume *before,
                 struct volume **out, struct error *err);

/* For what that gave: follows every link that can be followed, fails as that would have for a
 * partition behind one, and tells whether there is any partition at all. */
int shard_survey(const struct volume *whole, const struct volume *shard, bool *has_partition,
                 struct error *err);
