/* What a sink's settings say about its output files. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "config/keys.h"

enum area_kind { AREA_OUTPUT, AREA_LATE, AREA_ERROR, AREA_LINK, AREA_COUNT };

/* See route/areas.h. Paths are as the template gives them. */
struct sink_area {
    char *start;               /* NULL with no template, or outside a mount */
    struct strings neighbours; /* the areas below it that are one other sink's */
    bool is_shared, encloses;  /* another sink has the same one; or one below it */
    bool repeats_directories;  /* file:dir() follows the start */
};

struct output_policy {
    char *destination;   /* NULL for local */
    char *marker;        /* or NULL */
    char *start_pattern; /* of records that have several lines; or NULL */
    enum compression compression;
    struct buffer record_rules;                                          /* see record_rules_save */
    int64_t max_records, max_size, max_age, idle_timeout, sync_interval; /* 0 is off */
    int64_t late_limit;
    struct sink_area areas[AREA_COUNT];
    bool has_link;      /* a place that is not diverted ends with it, or with an empty string */
    bool may_name_file; /* a place that is no directory is the file's own name */
};
