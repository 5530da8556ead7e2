#include "sink/core.h"

#include <sys/resource.h>
#include <unistd.h>

#include "delivery/rclone.h"
#include "os/thread.h"
#include "sink/namespace/entry.h"
#include "sink/output/recovery.h"
#include "sink/waiting_writers.h"
#include "time/uuid.h"
#include "util/units.h"

enum { MOST_DESCRIPTORS = 16384 };
#define UNFINISHED_FOR_A_USER (64 * MIB)
#define UNFINISHED_FOR_THE_MOUNT (256 * MIB)

static void prepare_template(struct template *template, enum key key,
                             const struct layout_paths *paths, struct report *report)
{
    struct error error;
    const struct places places = {.paths = *paths};
    if (template_start(template)[0] == '/' &&
        places_resolve_start(paths, &template->parts.items[0].text, &error) < 0)
        report_add(&report->errors, "%s: %s", key_table[key].name, error.message);
    AUTO_FREE char *start = places_locate(&places, template_start(template));
    if ((strchr(start, '/') || template_is_fixed(template)) && places_is_reserved(&places, start))
        report_add(&report->errors,
                   "%s: it leads into the mount's own %s or %s; choose another directory",
                   key_table[key].name, paths->sink_name, paths->completed_name);
}

void sink_prepare_profiles(struct profiles *profiles, const struct layout_paths *paths,
                           struct report *report)
{
    struct error error;
    if (profiles_are_remote(profiles) && rclone_check(&error) < 0)
        report_add(&report->errors, "%s", error.message);
    for (size_t i = 0; i < profiles->list.count; i++) {
        struct profile *profile = profiles->list.items[i];
        if (profile->destination)
            continue;
        prepare_template(&profile->directory, KEY_DIRECTORY_TEMPLATE, paths, report);
        prepare_template(&profile->late_directory, KEY_LATE_TEMPLATE, paths, report);
        prepare_template(&profile->error_directory, KEY_ERROR_TEMPLATE, paths, report);
    }
}

struct profiles *sink_profiles(struct sink *sink)
{
    GUARD(&sink->lock);
    return profiles_hold(sink->profiles);
}

enum data_format sink_format_of(struct sink *sink, const char *path)
{
    GUARD(&sink->lock);
    return profiles_find(sink->profiles, path, &path)->format;
}

void sink_set_profiles(struct sink *sink, struct profiles *profiles)
{
    spool_set_limit(sink->store.count, profiles->spool_limit);
    sink->outputs->max_open = profiles->max_open_files;
    delivery_set_transfers(sink->store.delivery, (size_t)profiles->transfers);
    entries_name_sinks(sink->entries, profiles);
    mutex_lock(&sink->lock);
    struct profiles *old = atomic_exchange(&sink->profiles, profiles);
    mutex_unlock(&sink->lock);
    profiles_release(old);
}

static void set_up_store(struct store *store, const struct sink_options *options)
{
    struct rlimit limit;
    store->database = options->state->database;
    store->clock = options->clock;
    store->bus = options->bus;
    store->count = options->spool;
    store->spool = path_join(options->state->path, SPOOL_NAME);
    /* Most descriptors are left for the mirror's open files. */
    store->descriptor_budget =
        getrlimit(RLIMIT_NOFILE, &limit) < 0 ? 64 : MIN(limit.rlim_cur / 3, MOST_DESCRIPTORS);
    store->delivery = options->delivery;
    places_init(&store->places, options->paths);
    mutex_init(&store->descriptors_lock);
}

static int recover(struct sink *sink, struct state *state, struct error *error)
{
    struct database *database = sink->store.database;
    int result = recover_outputs(sink->outputs, sink->profiles, state->machine_restarted,
                                 &sink->stranded, error);
    if (result < 0)
        return result;
    /* First, so that the held records come behind those of the old files. */
    outputs_await(sink->outputs, NULL);
    result = waiting_writers_recover(sink->waiting);
    if (result == 0)
        result = state_mark_recovered(state);
    if (result == 0)
        result = census_save(database, sink->stranded ? CENSUS_UNKNOWN : CENSUS_UNLESS_POWER_CUT);
    if (result == 0)
        result = database_sync(database);
    /* A full disk must leave the mirror, through which room is made. */
    if (result < 0 && result != -ENOSPC)
        return FAIL_CODE(error, result, "cannot use the state database in %s", state->path);
    /* A file that cannot be finished now is logged and tried again, and stops no mount. */
    (void)sink_flush(sink, error);
    markers_start(sink->store.markers);
    return 0;
}

int sink_new(const struct sink_options *options, struct profiles *profiles, struct sink **sink,
             struct error *error)
{
    struct sink *made = *sink = NEW(struct sink);
    int64_t last_id = 0;
    mutex_init(&made->lock);
    set_up_store(&made->store, options);
    if (gethostname(made->hostname, sizeof made->hostname - 1) < 0)
        made->hostname[0] = '\0';
    made->identity = (struct identity){options->state->instance, made->hostname};
    made->serial = uuid_next_serial(0);
    made->unfinished = allowance_new("bytes of unfinished records", UNFINISHED_FOR_A_USER,
                                     UNFINISHED_FOR_THE_MOUNT);
    made->outputs = outputs_new(&made->store);
    made->waiting = waiting_writers_new(made);
    int result = entries_new(made, &made->entries);
    sink_set_profiles(made, profiles);
    if (result == 0)
        result = markers_new(&made->store, &made->store.markers);
    if (result == 0)
        result = output_rows_last_id(made->store.database, &last_id);
    made->store.last_id = last_id;
    return result < 0 ? FAIL_CODE(error, result, "cannot load the sink's state")
                      : recover(made, options->state, error);
}

bool sink_finish(struct sink *sink, bool writers_gone)
{
    struct error error;
    entries_close_all(sink->entries, writers_gone);
    int result = sink_flush(sink, &error);
    if (result < 0)
        log_error("%s; the next mount will finish it", error.message);
    /* Without it, the next mount only has to look for strays. */
    if (result == 0 && sink->stranded == 0)
        (void)census_save(sink->store.database, CENSUS_COMPLETE);
    return result == 0;
}

void sink_free(struct sink *sink)
{
    if (!sink)
        return;
    entries_free(sink->entries);
    waiting_writers_free(sink->waiting);
    outputs_free(sink->outputs);
    markers_free(sink->store.markers);
    places_destroy(&sink->store.places);
    profiles_release(sink->profiles);
    allowance_free(sink->unfinished);
    free(sink->store.spool);
    free(sink);
}

struct entry *sink_root(struct sink *sink)
{
    return entries_root(sink->entries);
}

int sink_flush(struct sink *sink, struct error *error)
{
    int held = waiting_writers_flush(sink->waiting);
    int result = outputs_flush(sink->outputs, error);
    return result == 0 && held < 0
               ? FAIL_CODE(error, held, "cannot write the last record of a writer")
               : result;
}

int sink_sync_names(struct sink *sink)
{
    outputs_await(sink->outputs, NULL);
    return database_sync(sink->store.database);
}

bool sink_await(struct sink *sink, const char *directory)
{
    return outputs_await(sink->outputs, directory);
}

bool sink_await_names(struct sink *sink, const char *directory, const char *name UNUSED,
                      struct waiter *waiter)
{
    if (!outputs_await(sink->outputs, directory))
        return false;
    waiter->wake(waiter);
    return true;
}

void sink_settle(struct sink *sink)
{
    outputs_await(sink->outputs, NULL);
}

bool sink_await_room(struct sink *sink UNUSED, uint64_t file UNUSED, struct waiter *waiter UNUSED)
{
    return false; /* appending waits by itself */
}

bool sink_is_closing(const struct sink *sink)
{
    return sink->outputs->unsettled > 0;
}

void sink_describe(struct sink *sink, json_t *object)
{
    json_put(object, "records", json_integer(sink->records));
    json_put(object, "bytes", json_integer(sink->bytes));
    json_put(object, "late", json_integer(sink->late));
    json_put(object, "errors", json_integer(sink->errors));
    json_put(object, "published", json_integer(sink->store.published));
    json_put(object, "closed_early", json_integer(sink->outputs->closed_early));
    json_put(object, "lost", json_integer(sink->store.lost));
    json_put(object, "stranded", json_integer((json_int_t)sink->stranded));
    json_put(object, "writers", json_integer((json_int_t)entries_count_handles(sink->entries)));
    json_put(object, "open_files", outputs_describe(sink->outputs));
}
