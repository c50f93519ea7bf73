/* What `hurray --help` and `hurray COMMAND --help` print, on standard output. */
#pragma once

#include "fs/cli/table.h"

/* Without a command, it prints the overview. */
void help_print(const struct command *command);
