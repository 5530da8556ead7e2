/* A file of a log, and the two searches that find such files. */
#pragma once

#include "base/records/stamp.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cli/cat/origin.h"

struct archived_part;
struct mark;

/* One content, once, though a compressed copy of it may be there too. */
struct log_file {
    char *path;                /* as it was found */
    int fd;                    /* negative if only an archive has it */
    struct file_status status; /* with no `fd`, just its stored size and modification time */
    int64_t unpacked_size;     /* known only with no `fd` */
    bool may_grow;             /* it is the live file, or an output that the sink has open */
    struct output_place place; /* zeros unless it is an output of the sink */
    uint64_t stamped_log;      /* for one, a hash of the log in its stamp */
    struct record_rules rules;
    bool has_times;         /* so that a file in an archive need not be fetched to be passed over */
    struct time_span times; /* if so; they may be wider than its records' */
    struct buffer stamp;    /* what `rules` borrows from */
    struct archived_part *archived;
    struct mark *mark; /* see cursor.h; NULL if there is nothing to read */
    bool is_printed;   /* as the start of what its mark was in */
};

/* A file, before it is given to its log. */
struct found_file {
    char *log;
    char *path; /* below the root, or absolute */
    struct log_file file;
    struct digest digest; /* known only if it may be in an archive */
};

struct found_files {
    struct found_file *items;
    size_t count, capacity;
    struct strings directories; /* in which they may grow, or be joined by others */
    bool has_closed_outputs;    /* that the caller may not read, and so cannot tell the log of */
};

static inline bool found_file_is_live(const struct found_file *found)
{
    return found->file.fd >= 0 && text_equals(found->path, found->log);
}

/* Once they are sorted: where those end that have the log of the one at `first`. */
static inline size_t found_files_end_of_log(const struct found_files *found, size_t first)
{
    size_t end = first + 1;
    while (end < found->count && text_equals(found->items[end].log, found->items[first].log))
        end++;
    return end;
}

/* find_here.c */

/* Adds the files of what is wanted, also if it fails for some. */
int find_here(const struct log_origin *origin, struct found_files *found, struct error *error);
/* Adds the file at an absolute path, if it is an output that is wanted. ENOENT if it is gone. */
int find_output(const struct log_origin *origin, const char *path, struct found_files *found);

/* archived.c */

void log_file_free(struct log_file *file);
void found_file_free(struct found_file *found);
/* Adds those that only an archive has, or that are held for one. EACCES if the caller may not ask.
 */
int find_archived(const struct log_origin *origin, struct found_files *found, struct error *error);
/* Its stored bytes, from here or from its archive, where each call is a request. Short only at the
 * end. */
ssize_t log_file_read(struct log_file *file, void *bytes, size_t size, int64_t offset,
                      struct error *error);
/* Ends every rclone. */
void archived_close_stores(void);
