/* Who is at the other end of a connection. */
#pragma once

#include "codec/base/number.h"
#include "codec/base/user.h"

struct visitor {
    bool is_trusted;  /* They may read all that the server can, and write to its store. */
    struct user user; /* Otherwise they get what this user could read. */
    char label[96];   /* For the log. */
};

/* Asks the kernel. Root and the server's own user are trusted; a peer that is not known to be on
 * this machine is a user without any rights of their own. With `trust_all`, everyone is. */
void visitor_identify(int socket, bool trust_all, struct visitor *out);

/* Whose rights limit them; NULL if they are trusted. */
static inline const struct user *visitor_user(const struct visitor *visitor)
{
    return visitor->is_trusted ? NULL : &visitor->user;
}
