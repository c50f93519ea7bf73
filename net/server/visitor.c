#include "net/server/visitor.h"

#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/in.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/socket.h>

#include "net/wire/endpoint.h"

/* Of /proc/net/tcp, after the two addresses. */
enum { UID_COLUMN = 4, INODE_COLUMN = 6, TABLE_COLUMNS };

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
};

static void identify_unix_peer(int fd, struct user *user)
{
    struct ucred peer;
    socklen_t size = sizeof user->groups - sizeof(gid_t);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return;
    user->uid = peer.uid;
    user->groups[0] = peer.gid;
    user->has_unknown_groups = getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, user->groups + 1, &size);
    user->group_count = 1 + (user->has_unknown_groups ? 0 : size / sizeof(gid_t));
}

static void put_end(const union address *address, __be16 *port, __be32 host[4])
{
    *port = address->v4.sin_port;
    if (address->any.sa_family == AF_INET)
        host[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(host, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

/* Both of these look up the client's own socket. Once that is closed it has no inode, and claims to
 * be root's. If it is gone, the kernel may give a listener on the same port instead. */

static uid_t owner_by_netlink(const union address *peer, const union address *own)
{
    AUTO(close) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {sizeof question, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {(uint8_t)peer->any.sa_family, IPPROTO_TCP, .idiag_states = UINT32_MAX,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    put_end(peer, &question.body.id.idiag_sport, question.body.id.idiag_src);
    put_end(own, &question.body.id.idiag_dport, question.body.id.idiag_dst);
    bool found = fd >= 0 && send(fd, &question, sizeof question, 0) > 0 &&
                 recv(fd, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                 answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && answer.body.idiag_inode &&
                 answer.body.id.idiag_dport == question.body.id.idiag_dport;
    return found ? answer.body.idiag_uid : UNKNOWN_USER;
}

static void put_as_in_table(const union address *address, struct bytes *out)
{
    __be32 host[4] = {0};
    __be16 port;
    put_end(address, &port, host);
    for (size_t i = 0; i < (address->any.sa_family == AF_INET ? 1 : COUNT_OF(host)); i++)
        bytes_printf(out, "%08X", host[i]);
    bytes_printf(out, ":%04X ", ntohs(port));
}

static struct span next_column(struct span *line)
{
    while (span_skip(line, " "))
        continue;
    return span_split(line, ' ');
}

static uid_t owner_in_table(const union address *peer, const union address *own)
{
    AUTO_BYTES struct bytes table = {0};
    AUTO_BYTES struct bytes ends = {0};
    const char *path = peer->any.sa_family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6";
    struct span columns[TABLE_COLUMNS];
    struct error ignored;
    uint64_t uid;
    bytes_printf(&ends, ": ");
    put_as_in_table(peer, &ends);
    put_as_in_table(own, &ends);
    if (ends.failed || read_file(path, 64 * MIB, &table, &ignored) != 0)
        return UNKNOWN_USER;
    const uint8_t *found = table.size ? memmem(table.data, table.size, ends.data, ends.size) : NULL;
    if (!found)
        return UNKNOWN_USER;
    struct span line =
        span_at(found + ends.size, table.size - ends.size - (size_t)(found - table.data));
    for (size_t i = 0; i < TABLE_COLUMNS; i++)
        columns[i] = next_column(&line);
    return !span_is(columns[INODE_COLUMN], "0") && parse_number(columns[UID_COLUMN], 10, &uid)
               ? (uid_t)uid
               : UNKNOWN_USER;
}

/* The table has every socket, and so is slow. But netlink needs a module, and a sandbox may forbid
 * it, which would shut out the server's own user. */
static uid_t owner_of_tcp_peer(const union address *peer, const union address *own)
{
    uid_t owner = owner_by_netlink(peer, own);
    return owner == UNKNOWN_USER && is_loopback(&peer->any) ? owner_in_table(peer, own) : owner;
}

/* A TCP socket has an owner but no groups, so they are those that the user would have at login. */
static void look_up_groups(struct user *user)
{
    char room[16384];
    struct passwd entry;
    struct passwd *found = NULL;
    int count = MAX_USER_GROUPS;
    getpwuid_r(user->uid, &entry, room, sizeof room, &found);
    if (!found || getgrouplist(entry.pw_name, entry.pw_gid, user->groups, &count) < 0)
        return;
    user->group_count = (size_t)count;
    user->has_unknown_groups = false;
}

static void describe(const union address *peer, struct visitor *visitor)
{
    char host[INET6_ADDRSTRLEN] = "a lost connection";
    if (peer->any.sa_family == AF_UNIX)
        snprintf(host, sizeof host, "the socket");
    else
        getnameinfo(&peer->any, sizeof *peer, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    if (visitor->user.uid == UNKNOWN_USER)
        snprintf(visitor->label, sizeof visitor->label, "%s", host);
    else
        snprintf(visitor->label, sizeof visitor->label, "user %u at %s", visitor->user.uid, host);
}

void visitor_identify(int socket, bool trust_all, struct visitor *out)
{
    union address peer = {0};
    union address own = {0};
    struct user *user = &out->user;
    user->uid = UNKNOWN_USER;
    user->has_unknown_groups = true;
    user->group_count = 0;
    bool connected = getpeername(socket, &peer.any, &(socklen_t){sizeof peer}) == 0 &&
                     getsockname(socket, &own.any, &(socklen_t){sizeof own}) == 0;
    if (connected && peer.any.sa_family == AF_UNIX)
        identify_unix_peer(socket, user);
    else if (connected)
        user->uid = owner_of_tcp_peer(&peer, &own);
    out->is_trusted = trust_all || user->uid == 0 || user->uid == geteuid();
    if (!out->is_trusted && user->uid != UNKNOWN_USER && peer.any.sa_family != AF_UNIX)
        look_up_groups(user);
    describe(&peer, out);
}
