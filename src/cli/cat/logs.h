/* Which files a log has, wherever they are: rotated, compressed, open, or in an archive. They are
 * opened as they are found, so what rotation and retention do afterwards takes nothing away. */
#pragma once

#include "base/hash.h"
#include "cli/cat/found.h"

struct log_marks;

struct log {
    struct named key; /* its path, by way of the source */
    char *name;       /* for people */
    const struct log_origin *origin;
    const char *path;             /* the end of `key`, below the origin's root */
    ARRAY(struct log_file) files; /* the oldest first */
    /* When the last file was written that the caller may not fetch from an archive; or INT64_MIN.
     */
    int64_t out_of_reach;
    struct log_marks *marks; /* see cursor.h */
};

struct log_directory {
    char *path;
    const char *mount; /* that covers it; or NULL */
};

/* Starts zeroed. Borrows the origins. */
struct logs {
    struct log **items;
    size_t count, capacity;
    ARRAY(struct log_directory) directories;
    bool has_fresh_copies;      /* which are left out for now, as logrotate may be making them */
    bool has_mapped_files;      /* which grow with no event */
    bool is_stale;              /* so some outputs give nothing, and it takes another search */
    struct strings uncommitted; /* outputs that are about to show more, with no event */
    struct hash by_key, outputs;
};

/* Adds the log, or all logs below the directory, but none twice. ENOENT if there is no such log.
 * What may not be read is a failure, with the rest added all the same. */
int logs_find(struct logs *logs, const struct log_origin *origin, bool with_archives,
              struct error *error);
/* Adds only the outputs at these paths. ENOENT if one that had its final name is gone. */
int logs_find_outputs(struct logs *logs, const struct log_origin *origin,
                      const struct strings *paths);
/* Adds it with no files, unless it is there. */
NEVER_NULL struct log *logs_add(struct logs *logs, const struct log_origin *origin,
                                const char *path);
void logs_free(struct logs *logs);
#define AUTO_LOGS __attribute__((cleanup(logs_free)))
