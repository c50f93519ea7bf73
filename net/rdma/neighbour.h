/* Where a port may be. Ours is no easier to reach than its connection, and a peer cannot send us to
 * a port that is not its own. Failures are ECOMM. */
#pragma once

#include <netdb.h>

#include "codec/base/bytes.h"

/* The numeric addresses of a connection's two ends. For a Unix socket both are loopback. */
struct hosts {
    char ours[NI_MAXHOST], theirs[NI_MAXHOST];
};

int hosts_of_socket(int socket, struct hosts *out, struct error *err);
/* `address` is a struct sockaddr. */
int check_port_host(struct span address, const struct hosts *hosts, struct error *err);

/* A port of the shm provider is a file that both ends map and trust, so it must be our user's. */
int check_port_file(const char *address, struct error *err);
/* Once both have mapped it, its name only keeps it alive after a crash. */
void unlink_port_file(const char *address);
