/* Prints logs from their marks on: each in the order of its files, and several merged by time. A
 * mark moves only past what has been written out. */
#pragma once

#include "cli/cat/marks.h"

struct merge_options {
    struct reader_options reading;
    bool follows;
    /* Called now and then, with the marks up to date. */
    bool (*may_go_on)(void *context);
    void *context;
};

struct merge_outcome {
    bool has_failed;  /* records are left out, which it has said */
    bool is_stale;    /* a file was truncated, so its log must be looked for again */
    bool needs_retry; /* a file may yet become readable */
};

/* Stops once the output fails. */
struct merge_outcome merge_print(const struct logs *logs, const struct merge_options *options,
                                 struct output *output);
