/* A hidden attribute by which an output of the sink says whose records it has, and how to read
 * their times. Its name and directory come from templates, and tell neither. */
#pragma once

#include "base/records/record_times.h"

#define STAMP_ATTRIBUTE "user.completion.output"
/* In a log's path: several directories, or several names, share the output. */
#define ANY_DIRECTORY "**"
#define ANY_NAME "*"

/* Borrows from the bytes that it was read into. */
struct stamp {
    int64_t output;     /* rises with each, and stays through compression */
    const char *log;    /* below the mount */
    struct slice rules; /* as record_rules_save gives them */
};

int stamp_write(int fd, const struct stamp *stamp);
/* `fd` may be an O_PATH one. False if it has none. */
bool stamp_read(int fd, struct buffer *bytes, struct stamp *stamp);
/* Those of a file's stamp if it has one, and else the default ones. They borrow from `bytes`. */
struct record_rules stamp_rules(int fd, int64_t reference, struct buffer *bytes);
