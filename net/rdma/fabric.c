#include "net/rdma/fabric.h"

#include "net/rdma/libfabric.h"

static int load(struct fabric *fabric, struct error *err)
{
#ifdef HAVE_LIBFABRIC
    return libfabric_load(fabric, err);
#else
    (void)fabric;
    return fail(err, ECOMM, "this program was built without libfabric");
#endif
}

int fabric_new(const struct rdma_options *options, bool beside_tls, unsigned most_ports,
               struct fabric **out, struct error *err)
{
    AUTO(free) struct fabric *fabric = NULL;
    *out = NULL;
    if (!options->provider)
        return 0;
    if (beside_tls && !options->insecure)
        return fail(err, EINVAL,
                    "RDMA is not encrypted, so with hurrays:// it needs --insecure, or the mount "
                    "option insecure");
    NEW(fabric, 1, err);
    pthread_mutex_init(&fabric->mutex, NULL);
    fabric->provider = options->provider;
    fabric->most_ports = most_ports;
    if (load(fabric, err) != 0) {
        if (err->code != ECOMM)
            return -1;
        fabric->fallback = *err;
    }
    *out = TAKE(fabric);
    return 0;
}

void fabric_note_fallback(struct fabric *fabric, const struct error *reason)
{
    LOCK(&fabric->mutex);
    fabric->fallback = *reason;
}

bool fabric_fallback(struct fabric *fabric, struct error *reason)
{
    if (!fabric)
        return false;
    LOCK(&fabric->mutex);
    *reason = fabric->fallback;
    return reason->code;
}

int fabric_describe(struct fabric *fabric, json_t *connection, struct error *err)
{
    struct error reason;
    TRY(json_put(connection, "rdma_bytes", json_from_u64(fabric ? fabric->bytes : 0), err));
    return fabric_fallback(fabric, &reason)
               ? json_put(connection, "rdma_fallback", json_from_text(span_of(reason.text)), err)
               : 0;
}

int port_open(struct fabric *fabric, int socket, enum port_role role, struct port **out,
              struct error *err)
{
    int result = ++fabric->ports > fabric->most_ports
                     ? fail(err, ECOMM, "the limit of %s for RDMA is used up",
                            format_size(fabric->most_ports * WINDOW_SIZE).text)
                     : fabric->ops->open(fabric, socket, role, out, err);
    fabric->ports -= result != 0;
    return result;
}

void port_close(struct port *port)
{
    if (!port)
        return;
    struct fabric *fabric = port->fabric;
    fabric->ops->close(port);
    fabric->ports--;
}
