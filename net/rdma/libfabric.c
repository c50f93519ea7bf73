#include "net/rdma/libfabric.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "net/rdma/neighbour.h"

#define LIBRARY "libfabric.so.1"
#define API_VERSION FI_VERSION(1, 11)

enum { QUEUE_SIZE = 16 };

/* The rest of the library is inline, and calls through its objects. */
static struct {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
} fi;

struct fi_port {
    struct port port;
    struct hosts hosts;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *peers;
    struct fid_cq *queue;
    struct fid_ep *endpoint;
    struct fid_mr *region;
    char address[MAX_PORT_ADDRESS + 1], peer_address[MAX_PORT_ADDRESS + 1];
    fi_addr_t peer;
    struct fi_context2 context; /* The provider's, while a read is under way. */
    bool is_reading, has_met_peer;
};

static int check(ssize_t result, const char *what, struct error *err)
{
    return result < 0 ? fail(err, ECOMM, "libfabric cannot %s: %s", what, fi.strerror((int)-result))
                      : 0;
}

static void free_info(struct fi_info *info)
{
    fi.freeinfo(info);
}

DEFINE_AUTO(free_info)

/* With a `host`, only a device that has this address will do. */
static int find_device(const char *provider, const char *host, struct fi_info **out,
                       struct error *err)
{
    AUTO(free_info) struct fi_info *hints = fi.dupinfo(NULL);
    if (!hints || !(hints->fabric_attr->prov_name = strdup(provider)))
        return fail_memory(err);
    hints->caps = FI_RMA | FI_READ | FI_REMOTE_READ;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->tx_attr->size = hints->rx_attr->size = QUEUE_SIZE;
    if (strcmp(provider, "shm") == 0) /* Or it takes a shortcut that checks no key and no range. */
        hints->tx_attr->msg_order = FI_ORDER_RAR;
    if (fi.getinfo(API_VERSION, host, host ? "0" : NULL, host ? FI_SOURCE : 0, hints, out) == 0)
        return 0;
    return fail(err, ECOMM, "libfabric's provider %s has no device %s%s", provider,
                host ? "with the address " : "on this machine", host ? host : "");
}

static int open_endpoint(struct fi_port *p, struct error *err)
{
    struct fi_av_attr peers = {.type = FI_AV_UNSPEC, .count = 1};
    struct fi_cq_attr queue = {.size = QUEUE_SIZE, .format = FI_CQ_FORMAT_CONTEXT};
    TRY(check(fi.fabric(p->info->fabric_attr, &p->fabric, NULL), "open the fabric", err));
    TRY(check(fi_domain(p->fabric, p->info, &p->domain, NULL), "open the device", err));
    TRY(check(fi_av_open(p->domain, &peers, &p->peers, NULL), "make an address table", err));
    TRY(check(fi_cq_open(p->domain, &queue, &p->queue, NULL), "make a queue", err));
    TRY(check(fi_endpoint(p->domain, p->info, &p->endpoint, NULL), "make an endpoint", err));
    TRY(check(fi_ep_bind(p->endpoint, &p->peers->fid, 0), "bind an endpoint", err));
    TRY(check(fi_ep_bind(p->endpoint, &p->queue->fid, FI_TRANSMIT | FI_RECV), "bind an endpoint",
              err));
    TRY(check(fi_enable(p->endpoint), "enable an endpoint", err));
    size_t size = MAX_PORT_ADDRESS;
    TRY(check(fi_getname(&p->endpoint->fid, p->address, &size), "name an endpoint", err));
    p->port.window.address = span_at(p->address, size);
    return 0;
}

static int register_memory(struct fi_port *p, enum port_role role, struct error *err)
{
    const struct fi_domain_attr *domain = p->info->domain_attr;
    uint64_t key = 0;
    void *memory =
        mmap(NULL, WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    p->port.memory = memory == MAP_FAILED ? NULL : memory;
    if (!p->port.memory || getrandom(&key, min_u64(sizeof key, domain->mr_key_size), 0) < 0)
        return fail(err, ECOMM, "cannot prepare memory for RDMA: %s", strerror(errno));
    TRY(check(fi_mr_reg(p->domain, memory, WINDOW_SIZE,
                        role == PORT_EXPOSED ? FI_REMOTE_READ : FI_READ, 0, key, 0, &p->region,
                        NULL),
              "register memory", err));
    if (domain->mr_mode & FI_MR_ENDPOINT) {
        TRY(check(fi_mr_bind(p->region, &p->endpoint->fid, 0), "register memory", err));
        TRY(check(fi_mr_enable(p->region), "register memory", err));
    }
    p->port.window.key = fi_mr_key(p->region);
    p->port.window.start = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
    return 0;
}

static void close_port(struct port *port)
{
    struct fi_port *p = (struct fi_port *)port;
    /* Each object starts with its `fid`. A region that is bound to the endpoint goes after it. */
    void *objects[] = {p->endpoint, p->region, p->queue, p->peers, p->domain, p->fabric};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        if (objects[i])
            fi_close(objects[i]);
    if (port->memory)
        munmap(port->memory, WINDOW_SIZE);
    fi.freeinfo(p->info);
    free(p);
}

DEFINE_AUTO(close_port)

static int open_between(struct fabric *fabric, const struct hosts *hosts, enum port_role role,
                        struct port **out, struct error *err)
{
    AUTO(close_port) struct fi_port *p = NULL;
    NEW(p, 1, err);
    p->port.fabric = fabric;
    p->hosts = *hosts;
    p->peer = FI_ADDR_NOTAVAIL;
    TRY(find_device(fabric->provider, fabric->has_ip_addresses ? hosts->ours : NULL, &p->info,
                    err));
    TRY(open_endpoint(p, err));
    TRY(register_memory(p, role, err));
    *out = TAKE(p);
    return 0;
}

static int open_port(struct fabric *fabric, int socket, enum port_role role, struct port **out,
                     struct error *err)
{
    struct hosts hosts;
    TRY(hosts_of_socket(socket, &hosts, err));
    return open_between(fabric, &hosts, role, out, err);
}

/* A port has one peer for life. */
static int meet(struct fi_port *p, struct span address, struct error *err)
{
    if (p->peer != FI_ADDR_NOTAVAIL)
        return memcmp(p->peer_address, address.data, address.size) == 0
                   ? 0
                   : fail(err, ECOMM, "the peer's RDMA endpoint has moved");
    memcpy(p->peer_address, address.data, address.size);
    if (p->port.fabric->has_ip_addresses)
        TRY(check_port_host(address, &p->hosts, err));
    if (p->info->ep_attr->protocol == FI_PROTO_SHM)
        TRY(check_port_file(p->peer_address, err));
    return fi_av_insert(p->peers, p->peer_address, 1, &p->peer, 0, NULL) == 1
               ? 0
               : fail(err, ECOMM, "libfabric does not take the peer's address");
}

/* Also lets the provider do its work. */
static int take_completion(struct fi_port *p, bool *done, struct error *err)
{
    struct fi_cq_err_entry failure = {0};
    ssize_t count = fi_cq_read(p->queue, &(struct fi_cq_entry){0}, 1);
    *done = count > 0;
    if (count == -FI_EAVAIL && fi_cq_readerr(p->queue, &failure, 0) > 0)
        count = failure.err ? -abs(failure.err) : -FI_EOTHER;
    return count == -FI_EAGAIN ? 0 : check(count, "read the peer's memory", err);
}

static int read_window(struct port *port, const struct window *window, size_t size, bool *done,
                       struct error *err)
{
    struct fi_port *p = (struct fi_port *)port;
    if (!p->is_reading) {
        TRY(meet(p, window->address, err));
        ssize_t result = fi_read(p->endpoint, port->memory, size, fi_mr_desc(p->region), p->peer,
                                 window->start, window->key, &p->context);
        p->is_reading = result == 0;
        if (result != -FI_EAGAIN) /* As it is until the two have connected. */
            TRY(check(result, "read the peer's memory", err));
    }
    TRY(take_completion(p, done, err));
    p->is_reading &= !*done;
    if (*done && !p->has_met_peer && p->info->ep_attr->protocol == FI_PROTO_SHM) {
        unlink_port_file(p->address);
        unlink_port_file(p->peer_address);
    }
    p->has_met_peer |= *done;
    return 0;
}

static void attend(struct port *port)
{
    struct error ignored; /* It is for the reader to say that a read has failed. */
    take_completion((struct fi_port *)port, &(bool){false}, &ignored);
}

static const struct fabric_ops libfabric_ops = {open_port, read_window, attend, close_port};

static int open_library(struct error *err)
{
    const struct {
        const char *name;
        void *pointer;
    } symbols[] = {{"fi_getinfo", &fi.getinfo},
                   {"fi_dupinfo", &fi.dupinfo},
                   {"fi_freeinfo", &fi.freeinfo},
                   {"fi_fabric", &fi.fabric},
                   {"fi_strerror", &fi.strerror}};
    /* We send no messages, whose buffers would take 70 MiB for each port of tcp or verbs. */
    setenv("FI_OFI_RXM_BUFFER_SIZE", "256", false);
    setenv("FI_OFI_RXM_MSG_RX_SIZE", "16", false);
    setenv("FI_OFI_RXM_MSG_TX_SIZE", "16", false);
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < COUNT_OF(symbols); i++)
        if (!library || !(*(void **)symbols[i].pointer = dlsym(library, symbols[i].name)))
            return fail(err, ECOMM, "%s", dlerror());
    return 0;
}

/* The library cannot tell these, when their hardware is missing, from a typing mistake. */
static bool is_known_provider(const char *name)
{
    static const char *const known[] = {"verbs", "efa", "cxi", "opx", "psm2", "psm3", "tcp", "shm"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i]) == 0)
            return true;
    return false;
}

static int try_provider(struct fabric *fabric, struct error *err)
{
    AUTO(free_info) struct fi_info *info = NULL;
    AUTO(close_port) struct port *port = NULL;
    TRY(open_library(err));
    if (find_device(fabric->provider, NULL, &info, err) != 0)
        return is_known_provider(fabric->provider)
                   ? -1
                   : fail(err, EINVAL,
                          "rdma takes a provider of libfabric, such as verbs, efa, tcp or shm; "
                          "there is none called '%s' here",
                          fabric->provider);
    fabric->has_ip_addresses = info->addr_format == FI_SOCKADDR ||
                               info->addr_format == FI_SOCKADDR_IN ||
                               info->addr_format == FI_SOCKADDR_IN6;
    return fabric->has_ip_addresses
               ? 0
               : open_between(fabric, &(struct hosts){0}, PORT_READING, &port, err);
}

/* Some providers take over signals when they are loaded, and shm with its first endpoint. */
int libfabric_load(struct fabric *fabric, struct error *err)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGABRT, SIGBUS, SIGILL, SIGSEGV};
    struct sigaction ours[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &ours[i]);
    int result = try_provider(fabric, err);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &ours[i], NULL);
    fabric->ops = result == 0 ? &libfabric_ops : NULL;
    return result;
}
