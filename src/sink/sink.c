#include "sink/sink.h"

#include "base/os/latch.h"
#include "base/os/log.h"
#include "sink/host_barrier.h"
#include "sink/journal/journals.h"
#include "sink/namespace/underneath.h"
#include "sink/stream/streams.h"

struct sink {
    struct sink_options options;
    struct shared_store *shared_store;
    struct output_dirs *dirs;
    struct outputs *outputs;
    struct host_barrier *host_barrier;
    struct routes *routes;
    struct streams streams;
    struct journals *journals;
    struct entries *entries;
    struct underneath *underneath;
};

static void apply_profiles(struct sink *sink, const struct profiles *profiles)
{
    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 1; i < profiles->list.count; i++)
        strings_add(&names, profiles->list.items[i]->name);
    entries_name_sinks(sink->entries, &names);
    spool_set_limit(sink->options.spool, profiles->spool_limit);
    delivery_set_limits(sink->options.delivery, (size_t)profiles->transfers,
                        profiles->stall_timeout, profiles->allows_readable);
}

void sink_set_profiles(struct sink *sink, struct profiles *profiles)
{
    journals_settle(sink->journals, (struct journal_choice){0});
    apply_profiles(sink, profiles);
    host_barrier_set_profiles(sink->host_barrier, profiles);
    routes_set_profiles(sink->routes, profiles);
    routes_note_areas(sink->routes);
    journals_find_areas(sink->journals);
    underneath_renew(sink->underneath);
}

static int flush_journals(struct sink *sink)
{
    underneath_catch_up(sink->underneath);
    journals_settle(sink->journals, (struct journal_choice){.retry = true});
    return journals_failure(sink->journals, 0);
}

static int flush(struct sink *sink, enum occasion occasion, struct error *error)
{
    int journaled = flush_journals(sink);
    int held = streams_flush(&sink->streams, occasion);
    held = MIN(held, journaled);
    int result = outputs_flush(sink->outputs, error);
    return result == 0 && held < 0
               ? FAIL_CODE(error, held, "cannot write the last records of a writer")
               : result;
}

int sink_flush(struct sink *sink, struct error *error)
{
    return flush(sink, OCCASION_FLUSH, error);
}

static int build(struct sink *sink, struct profiles *profiles)
{
    const struct sink_options *options = &sink->options;
    struct database *database = options->state->database;
    struct stat source;
    if (fstat(options->paths.source, &source) < 0)
        return last_error();
    int result =
        outputs_new(&(struct store){database, sink->shared_store, options->clock, options->bus,
                                    options->spool, options->delivery, .dirs = sink->dirs},
                    &sink->outputs);
    if (result < 0)
        return result;
    sink->host_barrier = host_barrier_new(outputs_markers(sink->outputs), options->clock);
    host_barrier_set_profiles(sink->host_barrier, profiles);
    sink->routes = routes_new(
        &(struct routes_options){sink->outputs, sink->dirs, database, sink->shared_store,
                                 options->clock, options->state->instance, options->record_counts,
                                 options->bus, spool_path(options->spool)},
        profiles_hold(profiles));
    sink->streams = streams_make(sink->routes);
    sink->journals = journals_new(&sink->streams, options->state->directory, options->paths.source,
                                  options->paths.sink_name);
    if (shared_state_is_inherited() && (result = outputs_resume(sink->outputs)) < 0)
        return result;
    result = entries_new(&(struct entries_options){&sink->streams,
                                                   sink->journals,
                                                   database,
                                                   sink->shared_store,
                                                   options->clock,
                                                   {source.st_uid, source.st_gid, source.st_mode}},
                         &sink->entries);
    if (result < 0)
        return result;
    apply_profiles(sink, profiles);
    sink->underneath = underneath_new(sink->entries, &options->paths);
    return 0;
}

/* A mount that came before the source's disk found none of the open outputs, and forgot them. */
static void note_source(const struct sink *sink)
{
    struct file_status source;
    if (file_status_at(sink->options.paths.source, "", &source) == 0) /* else the next mount does */
        (void)census_note_source(sink->options.state->database, file_id_lasting_hash(source.id));
}

static int recover(struct sink *sink)
{
    struct state *state = sink->options.state;
    struct error ignored;
    struct writer_list journaled = {0};
    int result =
        state->machine_restarted ? journal_folders_rewind(journals_folders(sink->journals)) : 0;
    if (result < 0)
        return result;
    note_source(sink);
    routes_note_areas(sink->routes);
    /* The outputs first, so that the held records come behind theirs. */
    result = routes_recover(sink->routes, state->machine_restarted);
    if (result < 0)
        return result;
    result = streams_recover(&sink->streams, &journaled, NULL);
    if (result < 0) {
        while (journaled.count > 0)
            writer_release(journaled.items[--journaled.count]);
        free(journaled.items);
        return result;
    }
    journals_recover(sink->journals, &journaled, state->machine_restarted);
    underneath_review(sink->underneath);
    journals_start(sink->journals);
    /* What cannot be finished now is logged and tried again. */
    (void)flush(sink, OCCASION_MOUNT, &ignored);
    underneath_start(sink->underneath, true);
    result = outputs_open(sink->outputs);
    host_barrier_start(sink->host_barrier);
    if (result == 0)
        result = state_mark_recovered(state);
    if (result == 0)
        result = entries_restore_bookkeeping(sink->entries);
    return result == -ENOSPC ? 0 : result; /* the mirror is how room is made */
}

void sink_free(struct sink *sink)
{
    if (!sink)
        return;
    underneath_stop(sink->underneath);
    journals_free(sink->journals);
    underneath_free(sink->underneath);
    if (sink->entries)
        entries_free(sink->entries);
    if (sink->routes) {
        streams_destroy(&sink->streams);
        routes_free(sink->routes);
        host_barrier_stop(sink->host_barrier);
        outputs_free(sink->outputs);
        host_barrier_free(sink->host_barrier);
    }
    output_dirs_free(sink->dirs);
    shared_store_close(sink->shared_store);
    free(sink);
}

int sink_new(const struct sink_options *options, struct profiles *profiles, struct sink **sink,
             struct error *error)
{
    struct sink *made = NEW(struct sink);
    *made = (struct sink){.options = *options,
                          .shared_store = shared_store_open(REGION_SINK),
                          .dirs = output_dirs_new_announced(options->paths, options->bus)};
    int result = build(made, profiles);
    profiles_release(profiles);
    /* Tidying up would strike from the shared store what the next server needs. */
    if (result < 0 && shared_state_is_inherited())
        return FAIL_CODE(error, result, "cannot take over the sink");
    if (result < 0 || (!shared_state_is_inherited() && (result = recover(made)) < 0)) {
        clock_stop(options->clock); /* its alarms are about to be freed */
        sink_free(made);
        return FAIL_CODE(error, result, "cannot load the sink's state from %s",
                         options->state->path);
    }
    *sink = made;
    return 0;
}

bool sink_finish(struct sink *sink, bool writers_gone)
{
    struct error error;
    underneath_stop(sink->underneath);
    entries_close_all(sink->entries, writers_gone);
    int result = flush_journals(sink);
    journals_stop(sink->journals); /* a writer that goes on must open no further output */
    if (result < 0)
        (void)FAIL_CODE(&error, result, "cannot route a journal");
    if (flush(sink, OCCASION_MOUNT, &error) < 0 || result < 0) {
        log_error("%s; the next mount will finish it", error.message);
        return false;
    }
    outputs_close(sink->outputs);
    return true;
}

struct entries *sink_entries(struct sink *sink)
{
    return sink->entries;
}

void sink_end_resumption(struct sink *sink)
{
    entries_end_resumption(sink->entries);
    underneath_review(sink->underneath);
    journals_start(sink->journals);
    underneath_start(sink->underneath, false);
    /* So that the horizon holds back the markers of what they have. */
    outputs_end_resumption(sink->outputs);
    host_barrier_start(sink->host_barrier);
}

struct output_dirs *sink_output_dirs(struct sink *sink)
{
    return sink->dirs;
}

struct entry *sink_root(struct sink *sink)
{
    return entries_root(sink->entries);
}

const struct streams *sink_streams(struct sink *sink)
{
    return &sink->streams;
}

struct underneath *sink_underneath(struct sink *sink)
{
    return sink->underneath;
}

int sink_replay(struct sink *sink, const struct replay_wish *wish, json_t *summary,
                struct error *error)
{
    int result = replay_file(&sink->streams, sink_root(sink), wish, summary, error);
    sink_settle(sink);
    return result;
}

void sink_describe_aside(struct sink *sink, json_t *array)
{
    routes_describe_aside(sink->routes, array);
}

int sink_sync_names(struct sink *sink)
{
    closer_await_whole_files(outputs_closer(sink->outputs));
    return database_sync(sink->options.state->database);
}

/* Waits for each step in the order in which work moves through them. */
struct name_wait {
    struct waiter waiter, *next;
    struct sink *sink;
    enum { AWAIT_JOURNALS, AWAIT_BACKLOG, AWAIT_CLOSER } step;
    char *directory, *path;
};

static void free_wait(struct name_wait *wait)
{
    free(wait->directory);
    free(wait->path);
    free(wait);
}

/* Frees it, unless it is waiting itself. */
static bool await_next_step(struct name_wait *wait)
{
    struct sink *sink = wait->sink;
    if (wait->step == AWAIT_JOURNALS) {
        wait->step = AWAIT_BACKLOG;
        if (journals_await(sink->journals, (struct journal_choice){.path = wait->path},
                           &wait->waiter))
            return true;
    }
    if (wait->step == AWAIT_BACKLOG) {
        wait->step = AWAIT_CLOSER;
        if (backlog_await(sink->streams.backlog, wait->path, &wait->waiter))
            return true;
    }
    bool waits = closer_await(outputs_closer(sink->outputs), wait->directory, wait->next);
    free_wait(wait);
    return waits;
}

static void pass_on(struct waiter *waiter)
{
    struct name_wait *wait = CONTAINER_OF(waiter, struct name_wait, waiter);
    struct waiter *next = wait->next;
    if (!await_next_step(wait))
        next->wake(next);
}

bool sink_await_names(struct sink *sink, const char *directory, const char *name,
                      struct waiter *waiter)
{
    struct name_wait *wait = NEW(struct name_wait);
    *wait = (struct name_wait){.waiter.wake = pass_on,
                               .next = waiter,
                               .sink = sink,
                               .path = directory ? path_join(directory, name ? name : "") : NULL};
    replace_string(&wait->directory, directory);
    return await_next_step(wait);
}

bool sink_has_journals(const struct sink *sink)
{
    return journals_exist(sink->journals);
}

bool sink_await_journals(struct sink *sink, uint64_t file, bool retry, struct waiter *waiter)
{
    return journals_await(sink->journals, (struct journal_choice){.file = file, .retry = retry},
                          waiter);
}

void sink_settle(struct sink *sink)
{
    struct latch latch;
    underneath_catch_up(sink->underneath);
    if (sink_await_names(sink, NULL, NULL, latch_arm(&latch)))
        latch_wait(&latch);
}

bool sink_await_room(struct sink *sink, uint64_t file, struct waiter *waiter)
{
    struct backlog *backlog = sink->streams.backlog;
    if (backlog_is_crowded(backlog) && !outputs_has_contributor(sink->outputs, file) &&
        backlog_await_any(backlog, waiter))
        return true;
    return closer_await_room(outputs_closer(sink->outputs), file, waiter);
}

bool sink_is_closing(const struct sink *sink)
{
    return journals_exist(sink->journals) || backlog_is_busy(sink->streams.backlog) ||
           closer_is_busy(outputs_closer(sink->outputs));
}

void sink_describe(struct sink *sink, json_t *object)
{
    /* In the order in which work moves, so that none slips between the two. */
    json_t *files = json_array();
    json_t *writers = json_array();
    underneath_catch_up(sink->underneath);
    journals_settle(sink->journals, (struct journal_choice){0});
    journals_describe(sink->journals, writers);
    entries_describe_writers(sink->entries, writers);
    backlog_describe(sink->streams.backlog, files);
    routes_describe(sink->routes, object);
    json_put(object, "writers", json_integer((json_int_t)entries_count_handles(sink->entries)));
    outputs_describe(sink->outputs, object, files);
    json_put(object, "open_files", files);
    json_put(object, "open_writers", writers);
    json_t *markers = json_array();
    host_barrier_describe(sink->host_barrier, markers);
    json_put(object, "waiting_markers", markers);
}
