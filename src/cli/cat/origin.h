/* What an operand of `settlefs cat` stands for, and which log a file is of. A mount knows that by
 * what it has seen rotation do; with none, names decide. */
#pragma once

#include "base/os/files.h"

/* What logrotate's renamecopy adds to a log's name while it copies that. */
#define IN_TRANSIT ".tmp"

/* Stands for the source in the log of an output that is found with no mount. */
#define UNKNOWN_SOURCE ".settlefs-source"

/* Paths of logs and files are below `root`. A log in the sink is below `sink`. */
struct log_origin {
    char *root;             /* the source, or the mount if that covers it; with no mount, "/" */
    char *source;           /* the same, whichever way it is reached */
    char *mount;            /* or NULL */
    char *sink;             /* its name; NULL if the source is not known */
    struct strings outputs; /* where the sink's begin, each below the root or absolute */
    char *operand, *given;  /* as it was typed, and below the root */
    char *wanted;           /* a log, or a directory */
    bool is_directory;
    const char *cursor_path; /* borrowed, or NULL; it is no log, wherever it lies */
};

/* Call origin_free also if it fails. */
int origin_find(const char *operand, struct log_origin *origin, struct error *error);
/* Takes in the places that a reload has given the sink, and a mount that has come since. */
void origin_renew(struct log_origin *origin, bool may_be_mounted);
void origin_free(struct log_origin *origin);

NEVER_NULL char *origin_locate(const struct log_origin *origin, const char *path);
/* A log's name for people: by way of the operand, where that leads to it. */
NEVER_NULL char *origin_show(const struct log_origin *origin, const char *log);
bool origin_is_in_sink(const struct log_origin *origin, const char *path);
bool is_sink_underneath(const char *directory);
bool origin_is_covered(const struct log_origin *origin);
/* An attribute that the mount gives `path`; NULL if none. */
char *origin_ask(const struct log_origin *origin, const char *path, const char *attribute);
/* The same for a value that has NUL bytes between its parts. */
void origin_ask_list(const struct log_origin *origin, const char *path, const char *attribute,
                     struct strings *parts);

/* For a file that is no output of the sink. */
NEVER_NULL char *origin_log_of(const struct log_origin *origin, const char *path);
/* The name under which that log's files are wanted; NULL if they are not. */
char *origin_claim(const struct log_origin *origin, const char *log);
