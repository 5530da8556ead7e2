/* Which text a file holds (state/followed_rows.h). Its bytes must agree with the text's, and it
 * must have come from a file that held it: two logs, or two days, may well start alike. When that
 * is unsure, it is a new text. One thread calls at a time. */
#pragma once

#include "sink/follow/log_text.h"
#include "state/followed_rows.h"

/* Borrowed. */
struct lineage {
    struct database *database;
    int source;
    const char *consumer;
    const atomic_bool *interrupts;
};

/* Borrows everything. */
struct followed_file {
    int fd;                 /* for reading */
    const char *path, *log; /* where it was last seen, and the log that it belongs to */
    bool is_finished;       /* so a line with no end counts */
    bool needs_origin;      /* it gets no text of its own */
};

/* Measures `text`, which is that file's, makes it durable so far, and saves `row`. That comes as it
 * is stored, and is left with no id if the file has nothing to route yet. EILSEQ if it is no text
 * or damaged, EAGAIN if it is being truncated, and EINPROGRESS if it may yet turn out to be a copy.
 */
int lineage_trace(const struct lineage *lineage, const struct followed_file *file,
                  struct log_text *text, struct followed_row *row);
/* Forgets the files that have been gone for long. */
int lineage_prune(const struct lineage *lineage);
