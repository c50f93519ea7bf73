#include "fs/fuse/twins.h"

static struct twin_offer *find_offer(struct twins *twins, pid_t thread, uint64_t inode)
{
    for (size_t i = 0; inode && i < min_u64(twins->count, COUNT_OF(twins->offers)); i++)
        if (twins->offers[i].thread == thread && twins->offers[i].inode == inode)
            return &twins->offers[i];
    return NULL;
}

void twins_offer(struct twins *twins, pid_t thread, fuse_ino_t node)
{
    LOCK(&twins->mutex);
    twins->offers[twins->count++ % COUNT_OF(twins->offers)] =
        (struct twin_offer){thread, inode_of_node(node)};
}

bool twins_withdraw(struct twins *twins, pid_t thread, fuse_ino_t node)
{
    LOCK(&twins->mutex);
    struct twin_offer *offer = find_offer(twins, thread, inode_of_node(node));
    if (offer)
        offer->inode = 0;
    return offer;
}

/* Without a timeout, so that the next opener asks again, and gets the fast node. */
void twins_amend_entry(struct twins *twins, pid_t thread, struct fuse_entry_param *entry)
{
    LOCK(&twins->mutex);
    if (find_offer(twins, thread, entry->ino)) {
        entry->ino |= TWIN_NODE;
        entry->entry_timeout = 0;
    }
}
