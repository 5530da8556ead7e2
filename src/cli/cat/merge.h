/* Prints logs as they were found: each in the order of its files, and several merged by time. */
#pragma once

#include "cli/cat/output.h"

/* False if anything may be left out, which it has said. Stops once the output fails. */
bool merge_print(const struct logs *logs, const struct reader_options *options,
                 struct output *output);

/* For a log with no times: whether the file at `index` was written to within the range. */
bool file_overlaps_range(const struct log *log, size_t index, const struct reader_options *options);
