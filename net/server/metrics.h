/* A server's counters over HTTP, in Prometheus's text format. They name no file, key or client. */
#pragma once

#include "net/server/service.h"

struct metrics;

/* Takes over the listening socket. Borrows the service. */
int metrics_start(struct service *service, int listener, struct metrics **out, struct error *err);
void metrics_stop(struct metrics *metrics);
DEFINE_AUTO(metrics_stop)
