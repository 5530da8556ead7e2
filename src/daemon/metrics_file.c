#include "daemon/metrics_file.h"

#include <unistd.h>

#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "daemon/metrics.h"

enum {
    GATHER_MS = 200,
    LEAST_PAUSE_MS = 1000,
    BUSY_PAUSE_MS = 5000, /* between looks at work that fails or ages without an event */
};

struct metrics_file {
    struct metrics_file_options with;
    pthread_t thread;
    bool started;
    char *written; /* the thread's own: the path that it keeps up */
    struct log_limit failures;
    atomic_bool is_stale; /* stays set while there is no file, so that events cost nothing */
    struct mutex lock;    /* for what follows */
    pthread_cond_t changed;
    char *path;
    bool stopping;
};

static char *path_in(const struct config *config)
{
    const char *text = settings_text(config->top, KEY_METRICS_FILE);
    return text && *text ? config_path(config, text) : NULL;
}

void metrics_file_check(const struct config *config, const struct layout_paths *paths,
                        struct report *report)
{
    AUTO_FREE char *path = path_in(config);
    if (!path)
        return;
    AUTO_FREE char *parent = path_directory(path);
    AUTO_FREE char *real = NULL;
    int result = path_resolve(parent, &real);
    if (result == 0 && paths->source_path &&
        (path_below(paths->source_path, real) || path_below(paths->mountpoint, real)))
        settings_complain(
            config->top, KEY_METRICS_FILE, &report->errors,
            "it would be shipped and deleted like a log; put it outside the source and the mount");
    else if (result < 0 ||
             (result = checked(faccessat(AT_FDCWD, real, W_OK | X_OK, AT_EACCESS))) < 0)
        settings_complain(config->top, KEY_METRICS_FILE, &report->errors, "cannot write in %s: %s",
                          parent, error_text(result));
}

/* The collector reads only *.prom. The directory may be another user's, so no link is followed. */
static int replace_file(const char *path, struct slice text)
{
    AUTO_FREE char *temporary = xasprintf("%s.new", path);
    if (unlink(temporary) < 0 && errno != ENOENT)
        return last_error();
    AUTO_CLOSE int fd = checked_fd(open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    int result = fd < 0 ? fd : write_all(fd, text.data, text.size);
    return result < 0 ? result : checked(rename(temporary, path));
}

static bool is_busy(json_t *status)
{
    const char *name = NULL;
    const json_t *consumer = NULL;
    json_object_foreach (json_object_get(status, "consumers"), name, consumer)
        if (json_get_integer(consumer, "owed_files") > 0 &&
            !text_equals(json_get_text(consumer, "kind", ""), "outbox"))
            return true;
    return json_get_integer(json_object_get(status, "uploads"), "queued") > 0 ||
           json_get_integer(json_object_get(status, "commands"), "waiting") > 0 ||
           json_get_integer(status, "failing_files") > 0;
}

/* True if it must be done again, event or no event. */
static bool write_metrics(struct metrics_file *metrics)
{
    AUTO_BUFFER struct buffer text = {0};
    bool is_old = false;
    json_auto_t *status = metrics->with.describe(metrics->with.context);
    json_put(status, "files", state_counts_describe(metrics->with.state_counts, &is_old));
    metrics_format(status, &text);
    int result = replace_file(metrics->written, buffer_slice(&text));
    if (result < 0)
        log_limited(&metrics->failures, "cannot write %s: %s", metrics->written,
                    error_text(result));
    return result < 0 || is_old || is_busy(status);
}

/* While there is a file, the watcher follows all of the source, and tells of each change. */
static void move_to(struct metrics_file *metrics, const char *path)
{
    if (metrics->written && !(path && text_equals(path, metrics->written)) &&
        unlink(metrics->written) < 0 && errno != ENOENT)
        log_warning("cannot remove %s: %s", metrics->written, error_text(last_error()));
    if (path && !metrics->written)
        watcher_add_follower(metrics->with.watcher);
    if (!path && metrics->written)
        watcher_unfollow(metrics->with.watcher);
    replace_string(&metrics->written, path);
}

/* False when it is time to stop. */
static bool await_turn(struct metrics_file *metrics, int64_t again, char **path)
{
    int64_t not_before = monotonic_ms() + (metrics->written ? LEAST_PAUSE_MS : 0);
    GUARD(&metrics->lock);
    while (!metrics->stopping && !(metrics->is_stale && (metrics->path || metrics->written)) &&
           condition_wait_until(&metrics->changed, &metrics->lock, again))
        continue;
    not_before = MAX(not_before, monotonic_ms() + GATHER_MS);
    while (!metrics->stopping &&
           condition_wait_until(&metrics->changed, &metrics->lock, not_before))
        continue;
    replace_string(path, metrics->path);
    metrics->is_stale = !metrics->path;
    return !metrics->stopping;
}

static void *run(void *argument)
{
    struct metrics_file *metrics = argument;
    AUTO_FREE char *path = NULL;
    for (int64_t again = NEVER; await_turn(metrics, again, &path);) {
        move_to(metrics, path);
        again = path && write_metrics(metrics) ? monotonic_ms() + BUSY_PAUSE_MS : NEVER;
    }
    move_to(metrics, NULL);
    return NULL;
}

void metrics_file_refresh(struct metrics_file *metrics)
{
    GUARD(&metrics->lock);
    metrics->is_stale = true;
    condition_signal(&metrics->changed);
}

static void note_event(const struct event *event UNUSED, void *context)
{
    struct metrics_file *metrics = context;
    if (!metrics->is_stale)
        metrics_file_refresh(metrics);
}

void metrics_file_configure(struct metrics_file *metrics, const struct config *config)
{
    GUARD(&metrics->lock);
    free(metrics->path);
    metrics->path = path_in(config);
    metrics->is_stale = true;
    condition_signal(&metrics->changed);
}

struct metrics_file *metrics_file_new(const struct metrics_file_options *options)
{
    static const enum event_kind kinds[] = {EVENT_COUNTED,      EVENT_PUBLISHED, EVENT_OFFERED,
                                            EVENT_ACKNOWLEDGED, EVENT_EXPIRED,   EVENT_MISSED};
    struct metrics_file *metrics = NEW(struct metrics_file);
    *metrics = (struct metrics_file){.with = *options, .is_stale = true};
    mutex_init(&metrics->lock, LOCK_METRICS_FILE);
    condition_init(&metrics->changed);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        bus_subscribe(options->bus, kinds[i], note_event, metrics);
    return metrics;
}

void metrics_file_start(struct metrics_file *metrics)
{
    thread_start(&metrics->thread, "metrics", run, metrics);
    metrics->started = true;
}

void metrics_file_stop(struct metrics_file *metrics)
{
    if (!metrics || !metrics->started)
        return;
    mutex_lock(&metrics->lock);
    metrics->stopping = true;
    condition_signal(&metrics->changed);
    mutex_unlock(&metrics->lock);
    state_counts_stop(metrics->with.state_counts);
    thread_join(metrics->thread);
}

void metrics_file_free(struct metrics_file *metrics)
{
    if (metrics)
        free(metrics->path);
    free(metrics);
}
