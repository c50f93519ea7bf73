/* Tables for a terminal. A row is its cells, each ended by a tab. */
#pragma once

#include "codec/base/bytes.h"

enum { MAX_COLUMNS = 11 };

struct grid {
    const char *alignment; /* A letter for each column: l or r. */
    int widths[MAX_COLUMNS];
    struct bytes rows; /* Lines that grid_flush() will print. One without a tab is no row. */
};

void grid_free(struct grid *grid);
/* For a table that is too long to keep: measure every row, and then print each. */
void grid_measure(struct grid *grid, struct span row);
void grid_print(const struct grid *grid, struct span row);
/* Measures and prints `rows`, and empties them. Columns never get narrower than they were. */
int grid_flush(struct grid *grid, struct error *err);

/* Fails if standard output has, or if the command was interrupted. */
int check_output(struct error *err);
