#pragma once

#include "net/server/answer.h"

/* Talks to one client until it leaves, falls silent or breaks the framing. Sets `greeted` once the
 * client has got in. */
void session_run(struct service *service, struct connection *c, atomic_bool *greeted);
