/* Remembers which files of a directory form which series, so that judging a file need not list its
 * directory. The memory for that is bounded. Any thread may call. */
#pragma once

#include <settlefs/strategy.h>

#include "base/buffer.h"
#include "base/regex.h"

struct surveys;

/* Borrows `pattern`; with NULL, a directory is one series. */
NEVER_NULL struct surveys *surveys_new(const struct regex *pattern);
/* Here a series is the names that differ in their date suffix and compression alone, and its
 * leader is the latest: in a sticky directory, that of each owner. */
NEVER_NULL struct surveys *surveys_new_dated(void);
void surveys_free(struct surveys *surveys);

/* The caller frees *series, whatever the result. */
enum regex_result series_of(const struct surveys *surveys, const char *name, char **series);

/* These two replace `leaders` with the names in `series` that are most likely to have taken over
 * from the others. This one gives those of the last look, and true if that was in this listing. */
bool surveys_recall(struct surveys *surveys, const struct settlefs_file *file, const char *series,
                    struct strings *leaders);
/* This one gives those of now. */
int surveys_look(struct surveys *surveys, const struct settlefs_file *file, const char *series,
                 struct strings *leaders);
