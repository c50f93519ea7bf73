#include "net/rdma/neighbour.h"

#include <stdio.h>
#include <sys/stat.h>

#include "codec/base/io.h"

static int name_host(const struct sockaddr_storage *address, char host[NI_MAXHOST],
                     struct error *err)
{
    char whole[NI_MAXHOST] = "127.0.0.1";
    if (address->ss_family != AF_UNIX &&
        getnameinfo((const struct sockaddr *)address, sizeof *address, whole, sizeof whole, NULL, 0,
                    NI_NUMERICHOST) != 0)
        return fail(err, ECOMM, "the RDMA endpoint has no IP address");
    struct span name = span_of(whole);
    span_skip(&name, "::ffff:"); /* An IPv4 peer, as an IPv6 socket sees it. */
    snprintf(host, NI_MAXHOST, "%.*s", SPAN_FORMAT(name));
    return 0;
}

int hosts_of_socket(int socket, struct hosts *out, struct error *err)
{
    struct sockaddr_storage ours = {0};
    struct sockaddr_storage theirs = {0};
    if (getsockname(socket, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}) != 0 ||
        getpeername(socket, (struct sockaddr *)&theirs, &(socklen_t){sizeof theirs}) != 0)
        return fail(err, ECOMM, "the connection has no address: %s", strerror(errno));
    TRY(name_host(&ours, out->ours, err));
    return name_host(&theirs, out->theirs, err);
}

int check_port_host(struct span address, const struct hosts *hosts, struct error *err)
{
    struct sockaddr_storage port = {0};
    char host[NI_MAXHOST];
    memcpy(&port, address.data, min_u64(address.size, sizeof port));
    if (port.ss_family == AF_UNIX)
        port.ss_family = AF_UNSPEC;
    TRY(name_host(&port, host, err));
    return strcmp(host, hosts->theirs) == 0
               ? 0
               : fail(err, ECOMM, "the peer's RDMA endpoint is at %s, but the peer at %s", host,
                      hosts->theirs);
}

/* The provider makes the name of three numbers: process, user and endpoint. */
static bool find_file(const char *address, char path[PATH_MAX])
{
    struct span rest = span_of(address);
    struct error ignored;
    uint64_t number;
    bool fits = span_skip(&rest, "fi_shm://") &&
                path_format(path, &ignored, "/dev/shm/%.*s", SPAN_FORMAT(rest)) == 0;
    for (int i = 0; i < 3; i++)
        fits = fits && parse_number(span_split(&rest, ':'), 10, &number);
    return fits && !rest.size;
}

int check_port_file(const char *address, struct error *err)
{
    char path[PATH_MAX];
    struct stat status;
    return find_file(address, path) && lstat(path, &status) == 0 && status.st_uid == geteuid()
               ? 0
               : fail(err, ECOMM, "shm needs a peer of the same user, with the same /dev/shm");
}

void unlink_port_file(const char *address)
{
    char path[PATH_MAX];
    if (find_file(address, path))
        unlink(path);
}
