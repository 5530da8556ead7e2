/* Where a backlog's bytes are: in a file of the spool, or for a replay in the file that was set
 * aside. Its name says which, and is stored in the state. */
#pragma once

#include "os/files.h"
#include "sink/output/places.h"

/* `path` is located. */
NEVER_NULL char *backlog_name_for_replay(const char *path, const struct file_status *status);
bool backlog_is_replay(const char *name);

struct backlog_file {
    int directory, fd; /* the second is negative if it is gone */
    const char *name;  /* there; a part of the backlog's */
};

/* Makes it durable too. */
int backlog_file_open(const struct places *places, const char *spool, const char *name,
                      struct backlog_file *file);
/* Durably. */
int backlog_file_remove(const struct backlog_file *file);
void backlog_file_close(struct backlog_file *file);
#define AUTO_BACKLOG_FILE __attribute__((cleanup(backlog_file_close)))
