/* What all routing in a mount shares: the settings in force, and the counts. Any thread may call.
 */
#pragma once

#include "sink/output/outputs.h"
#include "sink/route/origin.h"
#include "sink/route/record_counts.h"
#include "sink/route/router.h"

struct tally {
    int64_t records, bytes, late, errors, skipped;
};

/* Borrowed. */
struct routes_options {
    struct outputs *outputs;
    struct output_dirs *dirs;
    struct database *database;
    struct shared_store *shared_store;
    struct clock *clock;
    const char *instance;
    struct record_counts *record_counts;
    struct bus *bus;
    const char *spool; /* its path */
};

struct routes;

/* What depends on the mount: resolves absolute templates, and refuses those that lead into it. */
void routes_prepare_profiles(struct profiles *profiles, const struct layout_paths *paths,
                             struct report *report);

/* Both take over the reference to `profiles`. */
NEVER_NULL struct routes *routes_new(const struct routes_options *options,
                                     struct profiles *profiles);
void routes_set_profiles(struct routes *routes, struct profiles *profiles);
void routes_free(struct routes *routes);
NEVER_NULL const struct routes_options *routes_parts(const struct routes *routes);

/* Sets a router up for a path in the sink, unless *profiles, a reference or NULL, are still those
 * in force. True if it did. */
bool routes_configure(struct routes *routes, const char *path, struct router *router,
                      struct profiles **profiles);
/* Those in force, with a reference. */
NEVER_NULL struct profiles *routes_hold_profiles(struct routes *routes);
enum data_format routes_format_of(struct routes *routes, const char *path);
/* The directories of the source that a path's records can go to or below, their own first. Returns
 * whether that one exists. */
bool routes_areas_of(struct routes *routes, const char *path, struct strings *areas);
/* For each local directory at or below which files are set aside: it, and whether it has only
 * those. */
void routes_describe_aside(struct routes *routes, json_t *array);
/* Adds where outputs, late records and errors begin, or did when routes_note_areas was called. */
int routes_list_areas(struct routes *routes, struct strings *areas);
void routes_note_areas(struct routes *routes);
/* Whether what is written to a directory of the sink goes to a sink.destination. */
bool routes_is_remote(struct routes *routes, const char *directory);
/* Whether a path of the source is in one of those, or with `ancestors` on the way to one. */
bool areas_reach(const struct strings *areas, const char *spot, bool ancestors);
/* The one disk that a path's records, late ones and errors all go to. EXDEV if there are several or
 * they are remote, and EOPNOTSUPP if its settings rule out a journal. */
int routes_journal_device(struct routes *routes, const char *path, dev_t *device);
/* As outputs_recover. */
int routes_recover(struct routes *routes, bool machine_restarted);

/* One that nothing else in this state folder has had. */
uint64_t routes_new_number(struct routes *routes);

void tally_put(struct tally tally, struct transaction *transaction);
/* Adds what has been committed to a sink's count, which may be NULL. */
void routes_count(struct routes *routes, struct record_count *counted, struct tally tally);
/* The same for records that a sink has set aside for this kind of cause. */
void routes_count_aside(struct routes *routes, const char *sink, struct slice cause,
                        int64_t records);
void routes_describe(const struct routes *routes, json_t *object);
