/* Errors that a reader only sees as a number: logged, and the latest kept for status.json. */
#pragma once

#include "codec/base/json.h"

enum { JOURNAL_LENGTH = 16 };

/* Zero it, set the label and initialise the mutex. */
struct journal {
    const char *label; /* Of the mount. */
    pthread_mutex_t mutex;
    uint64_t count;
    struct {
        int64_t time;
        uint64_t repeats;
        struct error error;
    } latest[JOURNAL_LENGTH];
};

/* Safe between threads. Passes over EINTR: work that was no longer wanted has not failed. */
void journal_add(struct journal *journal, const struct error *error);
/* Adds `errors` to status.json, oldest first. */
int journal_describe(struct journal *journal, json_t *status, struct error *err);
