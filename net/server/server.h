/* Accepts connections, and gives each a thread. */
#pragma once

#include "net/server/answer.h"
#include "net/wire/endpoint.h"

/* Serves until this thread is interrupted (see wait.h), which is no failure. When `max_connections`
 * are open, a new one displaces the one that has gone longest without completing a message. */
int server_run(struct service *service, int listener, struct tls *tls, size_t max_connections,
               struct error *err);
