/* What a sink's settings say about its output files. */
#pragma once

#include <stdint.h>

#include "config/keys.h"

struct output_policy {
    char *destination;   /* NULL for local */
    char *marker;        /* or NULL */
    char *start_pattern; /* of records that have several lines; or NULL */
    enum compression compression;
    int64_t max_records, max_size, idle_timeout; /* 0 is off */
    int64_t late_limit;
    bool has_link;      /* a place that is not diverted ends with it, or with an empty string */
    bool may_name_file; /* a place that is no directory is the file's own name */
};
