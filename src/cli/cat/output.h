/* Lines on their way to standard output. */
#pragma once

#include "cli/cat/reader.h"

struct output {
    bool shows_names;
    int failure; /* of the first write that failed, after which nothing is written */
    struct buffer waiting;
    struct buffer header;   /* the last that was written */
    const void *unfinished; /* the `struct output_log` whose line is cut */
    struct hash complaints;
};

/* What is remembered of each log. Starts zeroed. Owns both. */
struct output_log {
    char *name;
    struct buffer header;
};

/* From here on a closed pipe is a failure to write, and no signal. */
void output_start(struct output *output, bool shows_names);
/* Gives a last line its end, and puts a table's header before its rows unless that is out already.
 */
void output_add(struct output *output, struct output_log *log, const struct lines *lines);
/* Returns `failure`. */
int output_flush(struct output *output);
/* For a signal handler: a write that is stuck ends as on a closed pipe. */
void output_give_up(void);
/* Says it on standard error, after the lines so far, and only once. */
void output_complain(struct output *output, const char *message);
/* Flushes and frees. False, after saying why, if a write has failed; a closed pipe is no fault. */
bool output_finish(struct output *output);
void output_log_free(struct output_log *log);
