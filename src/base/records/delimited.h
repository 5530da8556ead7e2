/* Rows of RFC 4180, separated by commas, semicolons, tabs or bars. */
#pragma once

#include "base/buffer.h"

#define NO_COLUMN ((size_t)-1)

/* What a header says. Starts zeroed: no header yet, and any of the three separates. */
struct layout {
    char delimiter;
    size_t columns;
};

/* Where a scan of a row's lines has got to. Starts zeroed. */
struct row_scan {
    size_t delimiters;
    bool quoted; /* a quoted cell runs on into the next line */
};

/* False if something other than a delimiter follows a closing quote. */
bool delimited_scan_line(struct row_scan *scan, struct slice line, char delimiter);
char delimited_guess_delimiter(struct slice header);
/* Whether it has only delimiters and white space, as spreadsheets save an empty row. */
bool delimited_is_empty(struct slice row);

/* Takes the next cell off `row`, which has no line end, and has no data after its last cell. The
 * cell is in `row` or `scratch`, which must have room for the whole row. */
struct slice delimited_next_cell(struct slice *row, char delimiter, struct buffer *scratch);
/* Its cells that are not blank. `row` has no line end. */
size_t delimited_count_filled(struct slice row, char delimiter);
/* The first of that name, or else in another letter case. With no names, columns go by number. */
size_t delimited_column_of(const struct strings *names, const char *name);
