/* A fabric through libfabric, which is loaded only when it is asked for. */
#pragma once

#include "net/rdma/fabric.h"

/* Sets the fabric's `ops`. Fails with ECOMM if this machine lacks the library or the provider's
 * hardware, and with EINVAL if no provider has that name. */
int libfabric_load(struct fabric *fabric, struct error *err);
