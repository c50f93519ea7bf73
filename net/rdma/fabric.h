/* One-sided reads of another process's memory. Only reads: no peer is ever allowed to write. */
#pragma once

#include "codec/base/json.h"
#include "codec/base/wait.h"

/* The size of a port's memory. */
#define WINDOW_SIZE MIB

enum { MAX_PORT_ADDRESS = 255 };

/* All that a reader must know of a window. */
struct window {
    struct span address; /* Of its port, in the provider's format. */
    uint64_t start, key;
};

/* An endpoint of the fabric, with memory that is registered for as long as it is open. It serves
 * one connection, in one direction. */
struct port {
    struct fabric *fabric;
    uint8_t *memory;
    struct window window; /* Of that memory. */
};

enum port_role {
    PORT_EXPOSED, /* Whoever knows its window may read its memory. */
    PORT_READING, /* It reads a window into its memory. */
};

/* What a library does for us. Failures are ECOMM. */
struct fabric_ops {
    /* `socket` is the connection. The port can be reached only where that can. */
    int (*open)(struct fabric *, int socket, enum port_role, struct port **, struct error *);
    /* Copies the start of the window, which must belong to the other end of the socket. It may
     * take many calls with the same arguments, each of which returns at once, until it is `done`.
     * After a failure, the port is only good for closing. */
    int (*read)(struct port *, const struct window *, size_t size, bool *done, struct error *);
    /* Without hardware, a window is only read while its owner calls this. */
    void (*attend)(struct port *);
    void (*close)(struct port *);
};

/* Shared by the connections of one peer or server, which it outlives. */
struct fabric {
    const struct fabric_ops *ops; /* NULL if this machine cannot use the provider. */
    const char *provider;
    bool has_ip_addresses; /* Its ports do. */
    atomic_uint ports;
    unsigned most_ports;
    _Atomic uint64_t bytes;
    pthread_mutex_t mutex;
    struct error fallback; /* Why frames were last used; its code is 0 if they never were. */
};

struct rdma_options {
    const char *provider; /* NULL: off. */
    bool insecure;        /* It may bypass TLS. */
};

/* Gives NULL if RDMA is off, and only otherwise loads the library. A provider that this machine
 * lacks is no failure, but the reason for a fallback. The provider's name is borrowed, and the
 * result goes to free(). */
int fabric_new(const struct rdma_options *options, bool beside_tls, unsigned most_ports,
               struct fabric **out, struct error *err);

void fabric_note_fallback(struct fabric *fabric, const struct error *reason);
/* Tells whether there has been one. `fabric` may be NULL. */
bool fabric_fallback(struct fabric *fabric, struct error *reason);
/* Adds its keys to the `connection` of status.json. `fabric` may be NULL. */
int fabric_describe(struct fabric *fabric, json_t *connection, struct error *err);

/* Fails if the fabric has its `most_ports`, which bounds the memory that is pinned. */
int port_open(struct fabric *fabric, int socket, enum port_role role, struct port **out,
              struct error *err);
/* Ends every read from it or into it. */
void port_close(struct port *port);
