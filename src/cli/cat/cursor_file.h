/* A cursor between runs, as JSON. The file is replaced as a whole, and locked while it is in use.
 */
#pragma once

#include "cli/cat/cursor.h"

struct cursor_file {
    char *path; /* with no links */
    int fd;     /* holds the lock */
    char *saved;
    int64_t saved_at; /* monotonic */
};

/* Makes it if it is missing; an empty one is the start. Call cursor_file_close also if it fails. */
int cursor_file_open(struct cursor_file *file, const char *path, struct cursor *cursor,
                     struct error *error);
/* Durably, and after standard output if that is a file. Does nothing if nothing has changed. */
int cursor_file_save(struct cursor_file *file, const struct cursor *cursor, struct error *error);
void cursor_file_close(struct cursor_file *file);
