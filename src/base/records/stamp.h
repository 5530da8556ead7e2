/* A hidden attribute by which an output of the sink says whose records it has, and how to read
 * their times. Its name and directory come from templates, and tell neither. */
#pragma once

#include "base/records/record_times.h"

#define STAMP_ATTRIBUTE "user.completion.output"
/* In a log's path: several directories, or several names, share the output. */
#define ANY_DIRECTORY "**"
#define ANY_NAME "*"

/* The outputs of a log are numbered from 1, so that a reader can tell that one is missing. */
struct output_place {
    int64_t output;   /* its id, which rises with each of any log */
    int64_t sequence; /* the id of the log's first */
    int64_t number;
};

/* Borrows from the bytes that it was read into. A compressed copy has the same. */
struct stamp {
    struct output_place place;
    const char *log;    /* below the mount */
    struct slice rules; /* as record_rules_save gives them */
};

int stamp_write(int fd, const struct stamp *stamp);
/* `fd` may be an O_PATH one. False if it has none. */
bool stamp_read(int fd, struct buffer *bytes, struct stamp *stamp);
/* Those of a file's stamp if it has one, and else the default ones. They borrow from `bytes`. */
struct record_rules stamp_rules(int fd, int64_t reference, struct buffer *bytes);
