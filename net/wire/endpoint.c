#include "net/wire/endpoint.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "codec/base/wait.h"
#include "codec/volume/stem.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

enum { MAX_SOCKET_NAME = 80 }; /* In a long path. It fits an address after any /proc/self/fd/N/. */

DEFINE_AUTO(freeaddrinfo)

static bool skip_scheme(struct span *url, struct endpoint *out)
{
    out->tls = span_skip(url, "hurrays://");
    out->unix_socket = !out->tls && span_skip(url, "hurray+unix://");
    return out->tls || out->unix_socket || span_skip(url, "hurray://");
}

bool is_level3_url(const char *text)
{
    struct span url = span_of(text);
    struct endpoint endpoint;
    return skip_scheme(&url, &endpoint);
}

static int parse_authority(struct span authority, struct endpoint *out, struct error *err)
{
    bool bracketed = span_skip(&authority, "[");
    struct span host = span_split(&authority, bracketed ? ']' : ':');
    uint64_t port;
    if (bracketed)
        span_skip(&authority, ":");
    if (!authority.size)
        authority = span_of(DEFAULT_PORT);
    if (!host.size || host.size >= sizeof out->host || memchr(host.data, '@', host.size) ||
        !parse_number(authority, 10, &port) || port > UINT16_MAX)
        return fail(err, EINVAL, "the address must be HOST, HOST:PORT or [IPV6]:PORT");
    snprintf(out->host, sizeof out->host, "%.*s", SPAN_FORMAT(host));
    snprintf(out->port, sizeof out->port, "%u", (uint16_t)port);
    return 0;
}

/* Makes it absolute, since a daemon leaves its working directory and connects again later. */
static int anchor_socket(struct endpoint *endpoint, struct error *err)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (!*endpoint->path)
        return fail(err, EINVAL, "the address must be hurray+unix://PATH");
    if (*endpoint->path == '/')
        return 0;
    if (!getcwd(folder, sizeof folder))
        return fail_errno(err, "cannot find the working directory");
    TRY(path_format(path, err, "%s/%s", folder[1] ? folder : "", endpoint->path));
    memcpy(endpoint->path, path, strlen(path) + 1);
    return 0;
}

int endpoint_parse(const char *url, struct endpoint *out, struct error *err)
{
    struct span rest = span_of(url);
    *out = (struct endpoint){0};
    if (!skip_scheme(&rest, out))
        return fail(err, EINVAL, "not a hurray://, hurrays:// or hurray+unix:// address");
    if (!out->unix_socket)
        TRY(parse_authority(span_split(&rest, '/'), out, err));
    while (span_ends_with(rest, "/"))
        rest.size--;
    if (rest.size >= sizeof out->path)
        return fail(err, ENAMETOOLONG, "the path in the address is too long");
    stem_decode(rest, (uint8_t *)out->path);
    return out->unix_socket ? anchor_socket(out, err) : 0;
}

void endpoint_label(const char *url, char label[PATH_MAX])
{
    struct endpoint endpoint;
    struct error ignored;
    if (strchr(url, '@') && endpoint_parse(url, &endpoint, &ignored) != 0)
        url = "the address"; /* Nothing says where a password ends. */
    snprintf(label, PATH_MAX, "%.*s", (int)strcspn(url, "?#"), url);
}

/* Makes a Unix socket look like the one result of a name lookup. */
struct addresses {
    struct addrinfo *first, *resolved;
    struct addrinfo local;
    struct sockaddr_un path;
    int folder; /* Open while `path` leads through it, or -1. */
};

static void addresses_free(struct addresses *addresses)
{
    freeaddrinfo_at_exit(&addresses->resolved);
    close_at_exit(&addresses->folder);
}

/* An address holds only 107 bytes, so a longer path is reached through its open folder. */
static int address_socket(const char *path, struct addresses *out, struct error *err)
{
    const size_t room = sizeof out->path.sun_path;
    const char *name = path_basename(path);
    char folder[PATH_MAX];
    out->path.sun_family = AF_UNIX;
    if ((size_t)snprintf(out->path.sun_path, room, "%s", path) < room)
        return 0;
    if (strlen(name) > MAX_SOCKET_NAME)
        return fail(err, ENAMETOOLONG, "the socket's name is longer than the limit of %d bytes",
                    MAX_SOCKET_NAME);
    TRY(path_format(folder, err, "%.*s", (int)(name - path), path));
    out->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (out->folder < 0)
        return fail(err, ECONNRESET, "cannot open the socket's folder: %s", strerror(errno));
    snprintf(out->path.sun_path, room, "/proc/self/fd/%d/%.*s", out->folder, MAX_SOCKET_NAME, name);
    return 0;
}

static int resolve(const struct endpoint *endpoint, struct addresses *out, struct error *err)
{
    if (endpoint->unix_socket) {
        TRY(address_socket(endpoint->path, out, err));
        out->local = (struct addrinfo){.ai_family = AF_UNIX,
                                       .ai_addr = (struct sockaddr *)&out->path,
                                       .ai_addrlen = sizeof out->path};
        out->first = &out->local;
        return 0;
    }
    int code = getaddrinfo(endpoint->host, endpoint->port,
                           &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &out->resolved);
    out->first = out->resolved;
    return code ? fail(err, ECONNRESET, "cannot look up %s: %s", endpoint->host, gai_strerror(code))
                : 0;
}

static int connect_to(const struct addrinfo *address, uint64_t timeout_ms, int *out,
                      struct error *err)
{
    AUTO(close) int fd = socket(address->ai_family, SOCKET_TYPE, 0);
    int code = fd < 0 || connect(fd, address->ai_addr, address->ai_addrlen) != 0 ? errno : 0;
    if (code == EINPROGRESS) {
        TRY(wait_fd(fd, POLLOUT, clock_ms() + timeout_ms, err));
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code});
    }
    if (code)
        return fail(err, ECONNRESET,
                    "cannot connect: %s; check the address, and that the server runs",
                    strerror(code));
    *out = take_fd(&fd);
    return 0;
}

int endpoint_connect(const struct endpoint *endpoint, uint64_t timeout_ms, int *fd,
                     struct error *err)
{
    __attribute__((cleanup(addresses_free))) struct addresses addresses = {.folder = -1};
    TRY(resolve(endpoint, &addresses, err));
    for (const struct addrinfo *address = addresses.first; address; address = address->ai_next)
        if (connect_to(address, timeout_ms, fd, err) == 0)
            return 0;
    return -1;
}

bool is_loopback(const struct sockaddr *address)
{
    const void *any = address;
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)any)->sin_addr.s_addr) >> 24 == 127;
    return address->sa_family == AF_INET6 &&
           IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)any)->sin6_addr);
}

/* A server that was killed leaves its socket behind. */
static void remove_dead_socket(const char *path, const struct addrinfo *address)
{
    struct stat status;
    AUTO(close) int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (fd >= 0 && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
        connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno == ECONNREFUSED)
        unlink(path);
}

int endpoint_listen(struct endpoint *endpoint, bool may_be_public, int *fd, struct error *err)
{
    __attribute__((cleanup(addresses_free))) struct addresses addresses = {.folder = -1};
    TRY(resolve(endpoint, &addresses, err));
    const struct addrinfo *address = addresses.first;
    if (!may_be_public && !endpoint->unix_socket && !is_loopback(address->ai_addr))
        return fail(err, EINVAL,
                    "other machines could read everything here: listen on hurrays:// with "
                    "--psk-file or --client-ca, or say --insecure");
    if (endpoint->unix_socket)
        remove_dead_socket(endpoint->path, address);

    AUTO(close) int listener = socket(address->ai_family, SOCKET_TYPE, 0);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, SOMAXCONN))
        return fail_errno(err, "cannot listen");
    if (!endpoint->unix_socket && getsockname(listener, (struct sockaddr *)&bound, &size) == 0)
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, endpoint->port, sizeof endpoint->port,
                    NI_NUMERICSERV);
    *fd = take_fd(&listener);
    return 0;
}
