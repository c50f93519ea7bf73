/* The commands of `hurray` and their flags, each stated once. Parsing and help both go by these
 * rows, and completion reads the help. */
#pragma once

#include "fs/cli/commands.h"

struct command {
    const char *name; /* Two words for a command within another. */
    unsigned bit;     /* By which a flag says that it applies. */
    int (*run)(struct arguments *, struct error *);
    const char *operands; /* As the synopsis has them. */
    int least, most;
    const char *takes; /* For a wrong count of operands, if `operands` would not explain it. */
    bool reads_source;
    bool compares; /* Like diff(1), it keeps status 1 for its answer, and fails with 2. */
    const char *summary, *description, *examples; /* The last two have a line for each one. */
};

/* Ends with a row that has no name. */
extern const struct command commands[];

/* Each gives NULL if there is none. `word` may be NULL. */
const struct command *command_named(const char *word);
const struct command *command_within(const struct command *outer, const char *word);
bool command_is_within(const struct command *inner, const struct command *outer);

struct flag {
    struct setting setting; /* Only a name, if settings_add_location() has the rest. */
    unsigned commands;
    const char *value, *help;
};

struct flags {
    struct flag all[MAX_SETTINGS];
    size_t count;
};

/* Lists the flags that apply to the command. Their settings point into `arguments`. */
void command_flags(const struct command *command, struct arguments *arguments, struct flags *out);
bool flag_is_shared(const struct flag *flag);
