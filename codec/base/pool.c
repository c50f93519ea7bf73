#include "codec/base/pool.h"

#include <sys/mman.h>

static void push(struct pool *pool, void *buffer)
{
    *(void **)buffer = pool->spare;
    pool->spare = buffer;
}

static void add_page(struct pool *pool)
{
    AUTO(free) uint8_t *page = aligned_alloc(HUGE_PAGE, HUGE_PAGE);
    if (page)
        LIST_ADD(&pool->pages, page);
    if (!page || pool->pages.failed)
        return;
    madvise(page, HUGE_PAGE, MADV_HUGEPAGE);
    for (size_t at = 0; at < HUGE_PAGE; at += pool->buffer_size)
        push(pool, page + at);
    page = NULL;
}

void *pool_take(struct pool *pool)
{
    LOCK(&pool->mutex);
    if (!pool->spare)
        add_page(pool);
    void *buffer = pool->spare;
    if (buffer)
        pool->spare = *(void **)buffer;
    return buffer;
}

void pool_give_back(struct pool *pool, void *buffer)
{
    LOCK(&pool->mutex);
    push(pool, buffer);
}

void pool_free(struct pool *pool)
{
    LIST_EACH(void *, page, &pool->pages)
        free(*page);
    bytes_free(&pool->pages);
}
