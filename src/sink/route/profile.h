/* The settings of each sink, compiled. They never change once built, so any thread may use them. */
#pragma once

#include <stdatomic.h>

#include "base/records/json_fields.h"
#include "base/regex.h"
#include "config/config.h"
#include "config/template/template.h"
#include "sink/output/policy.h"

struct profile {
    char *name;                 /* NULL for the top level */
    struct profile *for_tables; /* the same for .csv and .tsv names, if their format differs */
    struct template *directory, *late_directory, *error_directory, *prefix, *suffix, *time_basis;
    struct template *link; /* or NULL */
    struct template_inputs inputs;
    uint32_t place_fields; /* a bit for each field that a directory or a name uses */
    bool names_use_time, places_use_arrival;
    bool by_arrival; /* a record's time is that */
    int time_field;  /* or this field; else negative */
    char *time_format;
    zone_t zone;

    enum late_action late_action;
    enum publish_on_close publish_on_close;
    enum journal_use journal;
    enum data_format format;
    struct regex *record_pattern, *start_pattern, *skip_pattern;
    int groups[MAX_FIELDS]; /* of record_pattern, for each field */
    struct json_paths paths;
    bool has_header; /* of the delimited format, as are the next */
    struct strings field_names, column_names;
    struct output_policy output;
    struct strings hosts; /* that its markers wait for */
    char *host;           /* this one among them; NULL if there are none */
};

static inline bool profile_needs_fields(const struct profile *profile)
{
    return profile->inputs.fields.count > 0;
}

struct profiles {
    atomic_uint references;
    ARRAY(struct profile *) list; /* the top level is first */
    int64_t spool_limit, transfers, stall_timeout, max_open_files;
    bool allows_readable;
};

/* Usable only if nothing was reported as an error. Starts with one reference. */
NEVER_NULL struct profiles *profiles_new(const struct config *config, struct report *report);
struct profiles *profiles_hold(struct profiles *profiles);
void profiles_release(struct profiles *profiles);

/* The length of a name without the ending, such as .gz, that is taken off when it is unpacked. */
size_t unpacked_length(const char *name);
/* The path that a file's records go by: `app.json` for `app.json.2.gz`. */
NEVER_NULL char *records_name(const char *path);
/* The profile for a path in the sink. `below` is the rest of the path, below its own sink. */
NEVER_NULL const struct profile *profiles_find(const struct profiles *profiles, const char *path,
                                               const char **below);
