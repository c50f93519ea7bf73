/* An answer that is read whole, such as one page of a listing. */
#pragma once

#include "net/http/request.h"

struct page {
    struct bytes body;
    struct answer answer;
    unsigned redirects;
};

#define AUTO_PAGE __attribute__((cleanup(page_free)))

void page_free(struct page *page);
/* Sends a GET, follows its redirects, and retries until the timeout. The page starts zeroed, or
 * holds an earlier one. */
int page_get(struct target *target, struct request request, struct page *out, struct error *err);

/* Keeps a listing from going on for ever. Zero it. */
struct paging {
    json_t *seen;
};

#define AUTO_PAGING __attribute__((cleanup(paging_free)))

void paging_free(struct paging *paging);
/* Notes the link or the token for the next page. Fails if it came before, or is one too many. */
int paging_note(struct paging *paging, const char *next, struct error *err);
