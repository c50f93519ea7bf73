#include "net/server/service.h"

#include <syslog.h>

enum { LINE_INTERVAL_MS = 100, LINES_IN_A_BURST = 100, REPEAT_INTERVAL_MS = 60000 };

static bool may_log(struct service *service)
{
    uint64_t now = clock_ms();
    uint64_t busy_until = service->log_busy_until;
    do {
        if (busy_until >= now + LINES_IN_A_BURST * LINE_INTERVAL_MS)
            return false;
    } while (!atomic_compare_exchange_weak(&service->log_busy_until, &busy_until,
                                           max_u64(busy_until, now) + LINE_INTERVAL_MS));
    return true;
}

/* As from a mount that follows something that is gone. */
static bool is_repeat(struct service *service, const char *client, const char *what,
                      const struct error *problem)
{
    uint64_t line = hash_span(clock_ms() / REPEAT_INTERVAL_MS, span_of(client));
    line = hash_span(hash_span(line, span_of(what)), span_of(problem->text));
    return atomic_exchange(&service->last_logged, line) == line;
}

/* Whether the client asked for something that it cannot have, with the server in good order. */
static bool is_refusal(const struct error *problem)
{
    static const int codes[] = {EPERM,  EACCES,   ENOENT,  ESTALE,          EDQUOT, ENODEV,
                                EPROTO, EMSGSIZE, EBADMSG, EPROTONOSUPPORT, ECOMM};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (problem->code == codes[i])
            return true;
    return false;
}

void service_note_failure(struct service *service, const char *client, const char *what,
                          const struct error *problem)
{
    bool refused = is_refusal(problem);
    if (problem->code == EISDIR || problem->code == ENOTDIR)
        return; /* A client asks for an item first, and then for a folder. */
    ++*(refused ? &service->counters.refusals : &service->counters.errors);
    if (!service->log)
        return;
    if (is_repeat(service, client, what, problem) || !may_log(service)) {
        service->unlogged++;
        return;
    }
    uint64_t unlogged = atomic_exchange(&service->unlogged, 0);
    if (unlogged)
        service->log(LOG_WARNING, "%" PRIu64 " refusals and errors were not logged", unlogged);
    service->log(refused ? LOG_NOTICE : LOG_ERR, "%s: %s %s: %s", client,
                 refused ? "refused" : "failed", what, problem->text);
}
