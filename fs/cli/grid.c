#include "fs/cli/grid.h"

#include <stdio.h>

#include "codec/base/wait.h"

enum { WIDEST_COLUMN = 64 }; /* A longer cell pushes its own row out, not all rows. */

void grid_free(struct grid *grid)
{
    bytes_free(&grid->rows);
}

static int characters(struct span text)
{
    int count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

void grid_measure(struct grid *grid, struct span row)
{
    for (size_t column = 0; grid->alignment[column]; column++) {
        int width = characters(span_split(&row, '\t'));
        if (width > grid->widths[column] && width <= WIDEST_COLUMN)
            grid->widths[column] = width;
    }
}

void grid_print(const struct grid *grid, struct span row)
{
    int owed = 0; /* Spaces are printed only if something follows them. */
    for (size_t column = 0; grid->alignment[column]; column++) {
        struct span cell = span_split(&row, '\t');
        int spare = grid->widths[column] - characters(cell);
        int padding = spare > 0 ? spare : 0;
        int before = grid->alignment[column] == 'r' ? padding : 0;
        if (cell.size)
            printf("%*s%.*s", owed + before, "", SPAN_FORMAT(cell));
        owed = (cell.size ? -before : owed) + padding + 2;
    }
    putchar('\n');
}

static bool is_row(struct span line)
{
    return memchr(line.data, '\t', line.size);
}

int grid_flush(struct grid *grid, struct error *err)
{
    TRY(bytes_check(&grid->rows, err));
    for (struct span rest = bytes_span(&grid->rows); rest.size;) {
        struct span line = span_split(&rest, '\n');
        if (is_row(line))
            grid_measure(grid, line);
    }
    for (struct span rest = bytes_span(&grid->rows); rest.size;) {
        struct span line = span_split(&rest, '\n');
        if (is_row(line))
            grid_print(grid, line);
        else
            printf("%.*s\n", SPAN_FORMAT(line));
    }
    grid->rows.size = 0;
    return check_output(err);
}

int check_output(struct error *err)
{
    return ferror(stdout) ? fail_errno(err, "cannot write") : interrupt_check(err);
}
