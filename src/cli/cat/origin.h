/* Where logs are looked for, as logs.c and the two that it calls see it. */
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "base/sha256.h"
#include "cli/cat/logs.h"

/* Paths of logs and files are below `root`. A log in the sink is below `sink`. */
struct log_origin {
    char *root;             /* the source, or the mount if that covers it; with no mount, "/" */
    char *mount;            /* or NULL */
    char *shown;            /* what stands for the root in a log's name */
    char *sink;             /* its name; NULL with no mount */
    struct strings outputs; /* where the sink's begin, each below the root or absolute */
    char *wanted;           /* a log, or a directory */
    bool is_directory;
    bool is_exact; /* it was found in a directory, whose other logs have their own files */
    bool may_have_archives;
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
};

/* find_here.c */

void log_file_free(struct log_file *file);
void found_file_free(struct found_file *found);

/* `path` is absolute and has no links. */
int origin_find(const char *path, struct log_origin *origin, struct error *error);
/* Adds the files of what is wanted, also if it fails for some. */
int find_here(const struct log_origin *origin, struct found_files *found,
              struct strings *directories, struct error *error);
/* The name under which such a file's log is wanted; NULL if it is not. */
char *origin_claim(const struct log_origin *origin, const char *log);

/* archived.c */

/* Adds those that only an archive has. Finds that there is none if the caller may not ask. */
int find_archived(struct log_origin *origin, struct found_files *found, struct error *error);
ssize_t archived_read(struct archived_part *part, void *bytes, size_t size, int64_t offset,
                      struct error *error);
void archived_free(struct archived_part *part);
/* Ends every rclone. */
void archived_close_stores(void);
