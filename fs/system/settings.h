/* Named settings, which both programs share: `-o cache_dir=X` for one is `--cache-dir X` for the
 * other. */
#pragma once

#include "net/location.h"

enum unit { UNIT_COUNT, UNIT_OCTAL, UNIT_BYTES, UNIT_SECONDS /* Stored in milliseconds. */ };

/* Exactly one of `flag`, `text`, `list` and `number` is set. */
struct setting {
    const char *name;
    bool *flag;
    const char **text;
    struct bytes *list; /* const char *: it may be given several times. */
    uint64_t *number;
    enum unit unit;
    uint64_t lowest, highest;
    uint64_t bare; /* Not 0: the number may be left out, and is then this. */
    char letter;   /* Its short flag, or 0. */
};

enum { MAX_SETTINGS = 48 };

struct settings {
    struct setting all[MAX_SETTINGS];
    size_t count;
};

void settings_add(struct settings *settings, const struct setting *more, size_t count);
/* Adds what applies to any source, and gives `options` its defaults. */
void settings_add_location(struct settings *settings, struct location_options *options);
const struct setting *settings_find(const struct settings *settings, const char *name);
/* `value` is NULL if none was given. */
int setting_apply(const struct setting *setting, const char *value, struct error *err);

/* Applies the flags of a command line, and leaves its operands at argv[optind]. */
int settings_parse_flags(const struct settings *settings, int argc, char **argv, struct error *err);
/* Explains getopt's '?' or ':'. Worth -1. */
int fail_flag(int flag, char **argv, struct error *err);

/* Prints "program: subject: text" as one line. `subject` is a location, or NULL. */
void report(const char *subject, const char *text);
/* Opens any of the three standard descriptors that is closed, ignores the signals that a failed
 * write would raise, and makes threads small. */
void program_begin(void);
