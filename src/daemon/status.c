/* All that a mount says of itself. */
#include "daemon/daemon.h"

#include <unistd.h>

#include "base/os/thread.h"
#include "base/time/timestamp.h"
#include "ship/index/sending.h"

static json_t *describe_consumers(struct daemon *daemon)
{
    json_t *consumers = json_object();

    index_describe(daemon->index, consumers);
    index_describe_failed(daemon->index, consumers);
    consumer_workers_describe(daemon->consumer_workers, consumers);
    following_describe(daemon->following, consumers);
    archives_describe_failures(daemon->archives, consumers);
    return consumers;
}

static json_t *describe_reload(struct daemon *daemon)
{
    GUARD(&daemon->noting);
    return json_text(*daemon->server_state->reload_failure ? daemon->server_state->reload_failure
                                                           : NULL);
}

static json_t *describe_restart(struct daemon *daemon)
{
    GUARD(&daemon->noting);
    return json_text(daemon->keeper_state->upgrade_failed ? daemon->keeper_state->upgrade_failure
                                                          : NULL);
}

static json_int_t count_failing(const json_t *array)
{
    json_int_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        count += json_get_text(json_array_get(array, i), "error", NULL) != NULL;
    return count;
}

json_t *daemon_describe(struct daemon *daemon)
{
    const struct keeper_state *keeper_state = daemon->keeper_state;

    json_t *object = json_object();
    json_put(object, "mountpoint", json_text(daemon->mountpoint));
    json_put(object, "source", json_text(daemon->source_path));
    json_put(object, "state", json_text(daemon->state_path));
    json_put(object, "instance", json_text(daemon->state->instance));
    json_put(object, "version", json_text(PACKAGE_VERSION));
    json_put(object, "pid", json_integer(keeper_state->keeper));
    json_put(object, "server_pid", json_integer(getpid()));
    json_put(object, "restarts", json_integer(keeper_state->restarts));
    json_put(object, "last_restart_cause",
             json_text(keeper_state->restarts ? keeper_state->restart_cause : NULL));
    json_put(object, "last_restart_time",
             keeper_state->restarts ? json_time(keeper_state->restart_time) : json_null());
    json_put(object, "restart_failure", describe_restart(daemon));
    json_put(object, "time", json_time(clock_now(daemon->clock)));
    json_put(object, "rehearsal", json_boolean(clock_is_rehearsal(daemon->clock)));
    json_put(object, "passthrough", json_boolean(filesystem_uses_passthrough(daemon->filesystem)));
    json_put(object, "reloads", json_integer(daemon->server_state->reloads));
    json_put(object, "failed_reloads", json_integer(daemon->server_state->failed_reloads));
    json_put(object, "reload_failure", describe_reload(daemon));
    json_put(object, "followers", json_integer((json_int_t)followers_count(daemon->followers)));
    json_put(object, "commands", watcher_describe_hooks(daemon->watcher));
    json_put(object, "requests", filesystem_count_requests(daemon->filesystem));
    sink_describe(daemon->sink, object);
    json_put(object, "failing_files",
             json_integer(count_failing(json_object_get(object, "open_files")) +
                          count_failing(json_object_get(object, "open_writers"))));
    json_put(object, "consumers", describe_consumers(daemon));
    json_put(object, "digests", index_describe_digests(daemon->index));
    json_put(object, "unreadable", watcher_describe_unreadable(daemon->watcher));
    json_put(object, "retention", retention_describe(daemon->retention));
    json_put(object, "uploads", delivery_describe(daemon->delivery));
    return object;
}
