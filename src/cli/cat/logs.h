/* Which files a log has, wherever they are: rotated, compressed, open, or in an archive. They are
 * opened as they are found, so what rotation and retention do afterwards takes nothing away. For
 * one thread. */
#pragma once

#include "base/os/files.h"
#include "base/records/record_times.h"

struct archived_part;
struct log_origin;

/* One content, once, though a compressed copy of it may be there too. */
struct log_file {
    char *path; /* as it was found, for messages */
    int fd;     /* negative if only an archive has it */
    struct file_status status; /* with no `fd`, just its stored size and modification time */
    bool may_grow;             /* it is the live file, or an output that the sink has open */
    /* An output of the sink keeps this through its rename and compression, and others may grow
     * beside it. Else 0. */
    int64_t output;
    struct record_rules rules;
    bool has_times;         /* so that a file in an archive need not be fetched to be passed over */
    struct time_span times; /* if so; they may be wider than its records' */
    struct buffer stamp;    /* what `rules` borrows from */
    struct archived_part *archived;
};

struct log {
    char *name;                   /* the path of its live name, or its name in the sink */
    ARRAY(struct log_file) files; /* the oldest first */
    /* Where it may grow or get new files. inotify hears of all that there, unless `is_polled`: what
     * is written underneath a mount raises no event in it. */
    struct strings directories;
    bool is_polled;
    struct log_origin *origin;
};

/* Starts zeroed. */
struct logs {
    struct log **items;
    size_t count, capacity;
};

/* Adds the log of a live name, a rotated one or a name in the sink, or all logs below a directory,
 * but none twice. ENOENT if there is no such log. What may not be read is a failure, with the rest
 * added all the same. */
int logs_find(struct logs *logs, const char *path, struct error *error);
/* Lists its files anew, and closes the old ones. Take a descriptor out first to keep it. */
int log_refresh(struct log *log, struct error *error);
void logs_free(struct logs *logs);

/* Its stored bytes, from here or from its archive, where each call is a request. Short only at the
 * end. */
ssize_t log_file_read(struct log_file *file, void *bytes, size_t size, int64_t offset,
                      struct error *error);
