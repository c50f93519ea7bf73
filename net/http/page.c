#include "net/http/page.h"

#define LARGEST_PAGE (32 * MIB)

enum { MOST_PAGES = 4096 };

struct call {
    struct target *target;
    struct request request;
    struct page *page;
};

void page_free(struct page *page)
{
    bytes_free(&page->body);
    answer_free(&page->answer);
}

static int accept_page(void *context, const struct answer *answer, struct error *err)
{
    (void)answer, (void)err;
    ((struct page *)context)->body.size = 0;
    return 0;
}

static int take_page(void *context, struct span piece, struct error *err)
{
    struct bytes *body = &((struct page *)context)->body;
    if (body->size + piece.size > LARGEST_PAGE)
        return fail(err, EFBIG, "a page of the listing is larger than the limit of 32 MiB");
    bytes_put(body, piece);
    return bytes_check(body, err);
}

static int try_call(struct attempt *attempt, struct error *err)
{
    struct call *call = attempt->context;
    return request_follow(call->target, call->request, attempt, &call->page->answer,
                          &call->page->redirects, err);
}

int page_get(struct target *target, struct request request, struct page *out, struct error *err)
{
    request.accept = accept_page;
    request.take = take_page;
    request.context = out;
    return retry_run(&target->retry, try_call, &(struct call){target, request, out}, err);
}

void paging_free(struct paging *paging)
{
    json_decref(paging->seen);
}

int paging_note(struct paging *paging, const char *next, struct error *err)
{
    struct short_text name;
    TRY(fingerprint(span_of(next), &name, err));
    if (json_object_get(paging->seen, name.text))
        return fail(err, EPROTO, "the pages of the listing go round in a circle");
    if (json_object_size(paging->seen) + 1 == MOST_PAGES)
        return fail(err, EFBIG, "the listing has more pages than the limit of %d", MOST_PAGES);
    return json_put_name(&paging->seen, name.text, json_true(), err);
}
