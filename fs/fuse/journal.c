#include "fs/fuse/journal.h"

#include <syslog.h>
#include <time.h>

#include "fs/system/service.h"

/* Returns whether it is worth logging: not a repeat, and not one of a flood. */
static bool note(struct journal *journal, const struct error *error)
{
    int64_t now = time(NULL);
    LOCK(&journal->mutex);
    for (uint64_t i = 0; i < min_u64(journal->count, JOURNAL_LENGTH); i++)
        if (strcmp(journal->latest[i].error.text, error->text) == 0) {
            journal->latest[i].repeats++;
            journal->latest[i].time = now;
            return false;
        }
    size_t slot = journal->count++ % JOURNAL_LENGTH;
    bool flood = journal->latest[slot].time + 10 > now;
    journal->latest[slot].time = now;
    journal->latest[slot].repeats = 1;
    journal->latest[slot].error = *error;
    return !flood;
}

void journal_add(struct journal *journal, const struct error *error)
{
    if (error->code != EINTR && note(journal, error))
        service_log(LOG_ERR, "%s: %s", journal->label, error->text);
}

int journal_describe(struct journal *journal, json_t *status, struct error *err)
{
    TRY(json_put(status, "errors", json_array(), err));
    LOCK(&journal->mutex);
    for (uint64_t i = journal->count - min_u64(journal->count, JOURNAL_LENGTH); i < journal->count;
         i++) {
        size_t slot = i % JOURNAL_LENGTH;
        TRY(json_push(json_object_get(status, "errors"),
                      json_pack("{sI so ss}", "time", (json_int_t)journal->latest[slot].time,
                                "count", json_from_u64(journal->latest[slot].repeats), "message",
                                journal->latest[slot].error.text),
                      err));
    }
    return 0;
}
