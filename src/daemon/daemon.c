#include "daemon/daemon.h"

#include <signal.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/os/known_disks.h"
#include "base/os/mounts.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/timestamp.h"
#include "daemon/idle_commands.h"
#include "daemon/keeper/keeper.h"
#include "ship/index/pins.h"
#include "ship/retention_config.h"
#include "sink/journal/underneath_file.h"
#include "sink/route/routes.h"
#include "state/schema.h"

enum { DRAIN_PATIENCE_MS = 3000, UNMOUNT_PATIENCE_MS = 500 };

static int prepare_process(struct daemon *daemon, struct error *error)
{
    sigset_t handled;
    umask(0); /* the caller's own is applied to each request */
    if (chdir("/") < 0 || sigemptyset(&handled) < 0 || sigaddset(&handled, SIGTERM) < 0 ||
        sigaddset(&handled, SIGINT) < 0 || sigaddset(&handled, SIGHUP) < 0 ||
        sigprocmask(SIG_BLOCK, &handled, NULL) < 0)
        return FAIL_CODE(error, last_error(), "cannot set up the process");
    daemon->signals = checked_fd(signalfd(-1, &handled, SFD_CLOEXEC));
    return daemon->signals < 0 ? FAIL_CODE(error, daemon->signals, "cannot wait for signals") : 0;
}

static void refresh_watcher(void *watcher)
{
    watcher_refresh(watcher);
}

static int open_index(struct daemon *daemon, struct consumer_config *consumer_config,
                      struct error *error)
{
    AUTO_FREE char *outboxes = path_join(daemon->mountpoint, daemon->paths.outbox_name);
    daemon->index = index_new(&(struct index_options){
        daemon->state->path, daemon->state->instance, daemon->paths.source, daemon->clock,
        daemon->bus, refresh_watcher, daemon->watcher, daemon->completion});
    daemon->archives = archives_new(daemon->index, daemon->bus, daemon->state->instance);
    daemon->following = following_new(
        &(struct following_options){&daemon->paths, daemon->state->database, daemon->completion,
                                    index_observer(daemon->index)},
        consumer_config);
    daemon->consumer_workers =
        consumer_workers_new(daemon->index, daemon->bus, daemon->paths.source, outboxes,
                             daemon->state->path, daemon->following);
    watcher_set_observer(daemon->watcher, following_observer(daemon->following));
    if (daemon->filesystem)
        filesystem_set_index(daemon->filesystem, daemon->index, daemon->following, daemon->watcher);
    int result =
        index_set_consumer_config(daemon->index, consumer_config_hold(consumer_config), error);
    archives_renew(daemon->archives);
    AUTO_REPORT struct report report = {0};
    if (!shared_state_is_inherited())
        daemon_warn_of_dropped(daemon, &report);
    /* The mirror is how room is made, and loggers are not to wait for the index. */
    return result == -ENOSPC || shared_state_is_inherited() ? 0 : result;
}

static json_t *describe(void *daemon)
{
    return daemon_describe(daemon);
}

static void describe_aside(void *sink, json_t *array)
{
    sink_describe_aside(sink, array);
}

static int start(struct daemon *daemon, const struct setup *setup, struct error *error)
{
    struct server_state *server_state = daemon->server_state;
    if (server_state->state_format != state_schema.version)
        server_forgo_fallback(daemon->keeper_state);
    server_state->state_format = state_schema.version;
    int result = state_open(daemon->state_path, daemon->source_path, daemon->mountpoint,
                            &server_state->state, &daemon->state, error);
    if (result < 0)
        return result;
    log_debug("the state folder %s is open", daemon->state_path);
    known_disks_set_state_folder(daemon->state_path, true);
    result = prepare_process(daemon, error);
    if (result < 0)
        return result;
    daemon->clock = clock_new(server_state->rehearsal);
    daemon->bus = bus_new();
    daemon->notifier = notifier_new(daemon->bus);
    result = catalog_new(daemon->state->database, daemon->paths.source, daemon->bus,
                         &daemon->catalog, error);
    if (result < 0)
        return result;
    daemon->followers =
        followers_new(daemon->clock, daemon->paths.source, daemon->bus, &server_state->followers);
    if (daemon->keeper_state->server_quit)
        in_flight_blame_all(&server_state->in_flight);
    setup_hide_own_names(setup, &daemon->paths);
    daemon->completion = completion_new(rules_hold(setup->rules), daemon->catalog, daemon->clock,
                                        daemon->bus, &server_state->in_flight);
    if (daemon->keeper_state->upgrade == UPGRADE_TRIAL)
        completion_pardon(daemon->completion);
    daemon->watcher =
        watcher_new(daemon->completion, daemon->clock, daemon->paths.source, daemon->mountpoint,
                    daemon->bus, (struct audience){daemon->notifier, notifier_knows});
    daemon->state_counts = state_counts_new(daemon->completion, daemon->paths.source);
    daemon->metrics = metrics_file_new(&(struct metrics_file_options){
        daemon->bus, daemon->watcher, daemon->state_counts, describe, daemon});
    metrics_file_configure(daemon->metrics, setup->config);
    if ((result = open_index(daemon, setup->consumer_config, error)) < 0)
        return result;
    daemon->spool = spool_new(daemon->state->path);
    daemon->delivery =
        delivery_new((struct delivery_options){daemon->state->database, daemon->spool, daemon->bus,
                                               &server_state->deliveries, daemon->state->path});
    const struct sink_options sink = {daemon->state,
                                      daemon->clock,
                                      daemon->paths,
                                      daemon->bus,
                                      daemon->spool,
                                      daemon->delivery,
                                      &server_state->record_counts};
    result = sink_new(&sink, profiles_hold(setup->profiles), &daemon->sink, error);
    if (result < 0)
        return result;
    daemon->retention = retention_new(&(struct retention_options){
        daemon->paths, daemon->state->path, daemon->index, daemon->completion,
        sink_output_dirs(daemon->sink), daemon->clock, daemon->bus, &server_state->retained,
        describe_aside, daemon->sink, daemon->archives});
    result = control_new(daemon->state->directory, daemon->state_path, &server_state->control,
                         daemon_handle_request, daemon, &daemon->control);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot make the control socket in %s", daemon->state_path);
    daemon_adopt_followers(daemon);
    if (!daemon->filesystem) {
        sink_end_resumption(daemon->sink);
        return 0;
    }
    /* Waiting requests run at once, and a crash in one of them is no failure to start. */
    daemon->keeper_state->serving = daemon->keeper_state->upgrade != UPGRADE_TRIAL;
    result = filesystem_mount(daemon->filesystem, daemon->state->database, daemon->clock,
                              daemon->completion, daemon->sink, daemon->notifier, error);
    if (result < 0)
        daemon->keeper_state->serving = false;
    return result;
}

/* The signal's number; 0 once the kernel has ended the mount. */
static unsigned await_signal(const struct daemon *daemon)
{
    for (;;) {
        struct pollfd watches[] = {{.fd = daemon->ended, .events = POLLIN},
                                   {.fd = daemon->signals, .events = POLLIN}};
        struct signalfd_siginfo received;
        poll_until(watches, COUNT_OF(watches), NEVER);
        if (watches[0].revents)
            return 0;
        if (!watches[1].revents ||
            read(daemon->signals, &received, sizeof received) != sizeof received)
            continue;
        /* The keeper has asked in shared memory already, and its signal only wakes this thread. */
        if (received.ssi_signo == SIGHUP && (pid_t)received.ssi_pid != getppid())
            daemon->keeper_state->reload_asked = true;
        return received.ssi_signo;
    }
}

_Noreturn static void make_way(struct daemon *daemon, unsigned number)
{
    if (daemon->keeper_state->outlives_unit) {
        mutex_lock(&daemon->changing);
        daemon_stop_commands(daemon);
    }
    daemon_hand_over(daemon, number == SIGTERM ? "the server was sent SIGTERM"
                                               : "the server was sent SIGINT");
}

static void serve(struct daemon *daemon)
{
    struct keeper_state *keeper_state = daemon->keeper_state;
    server_tell(keeper_state, NEWS_SERVING);
    following_start(daemon->following, daemon->sink);
    watcher_start(daemon->watcher);
    consumer_workers_renew(daemon->consumer_workers);
    control_start(daemon->control);
    metrics_file_start(daemon->metrics);
    while (!keeper_state->ending) {
        AUTO_REPORT struct report report = {0};
        /* One that reached the last server too late counts as well. */
        if (atomic_exchange(&keeper_state->reload_asked, false))
            (void)daemon_reload(daemon, &report);
        unsigned number = await_signal(daemon);
        if (number == 0)
            keeper_state->ending = true;
        if (number != SIGHUP && !keeper_state->ending)
            make_way(daemon, number);
    }
    server_tell(keeper_state, NEWS_STOPPING);
    GUARD(&daemon->changing);
    daemon->stopping = true;
}

static void detach_if_dead(const struct daemon *daemon)
{
    struct error error;
    if (mount_condition(daemon->mountpoint) == MOUNT_DEAD &&
        mount_detach(daemon->mountpoint, &error) < 0)
        log_error("%s", error.message);
}

/* Whether the kernel has ended the connection and left the mount. A `umount -f` that succeeds looks
 * the same for a moment. */
static bool was_aborted(const struct daemon *daemon)
{
    int64_t until = monotonic_ms() + UNMOUNT_PATIENCE_MS;
    for (; mount_condition(daemon->mountpoint) == MOUNT_DEAD; sleep_ms(10))
        if (monotonic_ms() >= until)
            return true;
    return false;
}

static void drain_consumers(struct daemon *daemon, enum consumer_kind kind, int64_t deadline)
{
    if (!consumer_workers_have(daemon->consumer_workers, kind))
        return;
    watcher_catch_up(daemon->watcher, deadline - monotonic_ms());
    index_await_digests(daemon->index, deadline);
    watcher_catch_up(daemon->watcher, deadline - monotonic_ms());
    consumer_workers_drain(daemon->consumer_workers, kind, deadline);
}

/* Commands read through the mount, so their turn comes while that is still there. */
static void drain_commands(struct daemon *daemon)
{
    struct pollfd ended = {.fd = daemon->ended, .events = POLLIN};
    poll_until(&ended, 1, 0);
    if (ended.revents || !consumer_workers_have(daemon->consumer_workers, CONSUMER_COMMAND))
        return;
    (void)sink_flush(daemon->sink, &(struct error){0}); /* sink_finish reports what is left */
    drain_consumers(daemon, CONSUMER_COMMAND, monotonic_ms() + DRAIN_PATIENCE_MS);
}

static enum exit_status stop(struct daemon *daemon, enum exit_status status)
{
    struct keeper_state *keeper_state = daemon->keeper_state;
    bool served = status == STATUS_DONE;
    if (served) {
        drain_commands(daemon);
        keeper_state->phase = PHASE_UNMOUNTING;
    }
    metrics_file_stop(daemon->metrics);
    if (served &&
        daemon->filesystem) /* the next mount cannot see a rotation that has just happened */
        watcher_catch_up(daemon->watcher, UNMOUNT_PATIENCE_MS);
    if (served) /* a log that has been removed would not be there for the next mount */
        following_settle(daemon->following, false, monotonic_ms() + DRAIN_PATIENCE_MS);
    following_stop(daemon->following);
    if (served)
        consumer_workers_stop_commands(daemon->consumer_workers);
    retention_stop(daemon->retention);
    bool writers_gone = daemon->filesystem && filesystem_unmount(daemon->filesystem);
    if (writers_gone && was_aborted(daemon)) {
        log_error("the kernel has aborted the mount at %s, as after a refused `umount -f` or a "
                  "request timeout; unmounting it",
                  daemon->mountpoint);
        detach_if_dead(daemon);
        writers_gone = false; /* their journals are still open */
        status = STATUS_FAILED;
    }
    if (daemon->clock)
        clock_stop(daemon->clock);
    if (served && !sink_finish(daemon->sink, writers_gone))
        status = STATUS_FAILED; /* something is left for the next mount */
    if (served) {
        const int64_t deadline = monotonic_ms() + DRAIN_PATIENCE_MS;
        (void)delivery_hurry(daemon->delivery); /* the two go on side by side */
        drain_consumers(daemon, CONSUMER_DESTINATION, deadline);
        delivery_drain(daemon->delivery, deadline);
    }
    consumer_workers_stop(daemon->consumer_workers);
    if (served) /* or else the next mount writes them */
        (void)archives_flush(daemon->archives, monotonic_ms() + DRAIN_PATIENCE_MS,
                             &(struct error){0});
    if (daemon->followers)
        followers_end(daemon->followers);
    keeper_state->status = status;
    if (served) /* from here on, descriptors that the shared state names are closed */
        keeper_state->phase = PHASE_FINISHED;
    control_free(daemon->control);
    index_stop(daemon->index);
    watcher_stop(daemon->watcher);
    filesystem_free(daemon->filesystem);
    sink_free(daemon->sink);
    delivery_free(daemon->delivery);
    spool_free(daemon->spool);
    watcher_free(daemon->watcher);
    consumer_workers_free(daemon->consumer_workers);
    following_free(daemon->following);
    retention_free(daemon->retention);
    archives_free(daemon->archives);
    index_free(daemon->index);
    state_counts_free(daemon->state_counts);
    completion_free(daemon->completion);
    catalog_free(daemon->catalog);
    notifier_free(daemon->notifier);
    metrics_file_free(daemon->metrics);
    bus_free(daemon->bus);
    followers_free(daemon->followers);
    clock_free(daemon->clock);
    state_close(daemon->state);
    close_fd(&daemon->paths.source);
    close_fd(&daemon->signals);
    close_fd(&daemon->ended);
    daemon_forget_paths(daemon);
    return status;
}

static enum exit_status configure(struct daemon *daemon, struct setup *setup)
{
    const struct mount_options *options = daemon->options;
    struct server_state *server_state = daemon->server_state;
    struct report report = {0};
    struct error error;
    *setup = setup_load(options->config, &options->overrides, &report);
    setup_apply_zone(setup, &report);
    text_format(server_state->zone, sizeof server_state->zone, "%s", setup_zone(setup));
    /* Its own name is not resolved, so that a reload follows a link that has been changed. */
    AUTO_FREE char *path =
        options->config ? config_path(setup->config, path_name(options->config)) : xstrdup("");
    text_format(server_state->config_path, sizeof server_state->config_path, "%s", path);
    server_state_stage_config(server_state, setup->config);
    server_state_enforce_staged(server_state);
    int64_t rehearsal = NEVER;
    if (options->clock && timestamp_parse_argument(options->clock, &rehearsal, &error) < 0)
        report_add(&report.errors, "-o clock: %s", error.message);
    server_state->rehearsal = rehearsal;
    return report_finish(&report) ? STATUS_DONE : STATUS_USAGE;
}

static int make_filesystem(struct daemon *daemon, struct error *error)
{
    const struct mount_options *options = daemon->options;
    const struct filesystem_options fuse = {
        daemon->paths,       daemon->state_path,       &options->fuse,
        options->show_views, !options->no_passthrough, options->max_threads,
        daemon->ended};
    return filesystem_new(&fuse, &daemon->filesystem, error);
}

/* All that can be checked with no side effect. */
static enum exit_status prepare(struct daemon *daemon, struct setup *setup)
{
    struct report report = {0};
    struct error error;
    setup_check_programs(setup, &report);
    routes_prepare_profiles(setup->profiles, &daemon->paths, &report);
    daemon_prepare_consumer_config(daemon, setup->consumer_config, &report);
    metrics_file_check(setup->config, &daemon->paths, &report);
    setup_check_source(setup, daemon->paths.source, &report);
    warn_of_idle_commands(setup, &daemon->paths, &report);
    if (make_filesystem(daemon, &error) < 0)
        report_add(&report.errors, "%s", error.message);
    if (!report_finish(&report))
        return STATUS_USAGE;
    if (filesystem_check_device(&error) == 0)
        return STATUS_DONE;
    log_error("%s", error.message);
    return STATUS_FAILED;
}

/* Older releases of libfuse do not know this flag. */
static int forbid_symlinks(const char *mountpoint, struct error *error)
{
    unsigned long flags = 0;
    int result = mount_get_flags(mountpoint, &flags);
    return result < 0 ? FAIL_CODE(error, result, "cannot find the mount at %s", mountpoint)
                      : mount_set_flags(mountpoint, flags | MS_NOSYMFOLLOW, error);
}

static enum exit_status mount_anew(struct daemon *daemon)
{
    AUTO_SETUP struct setup setup = {0};
    struct error error;
    daemon->ended = wakeup_new();
    enum exit_status status = configure(daemon, &setup);
    if (status == STATUS_DONE)
        status = daemon_find_paths(daemon, daemon->source_operand, daemon->mountpoint_operand);
    if (status == STATUS_DONE)
        status = prepare(daemon, &setup);
    if (status != STATUS_DONE)
        return status;
    if (start(daemon, &setup, &error) < 0 ||
        (daemon->options->no_symlinks && forbid_symlinks(daemon->mountpoint, &error) < 0)) {
        log_error("%s", error.message);
        return STATUS_FAILED;
    }
    daemon->keeper_state->phase = PHASE_MOUNTED;
    return STATUS_DONE;
}

static int inherit_descriptors(const struct daemon *daemon)
{
    const struct server_state *server_state = daemon->server_state;
    server_claim_descriptors(daemon->keeper_state);
    shared_state_claim(server_state->source);
    shared_state_claim(server_state->control.listener);
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        shared_state_claim(server_state->followers.slots[i].fd);
    pins_claim_descriptors();
    underneath_files_claim_descriptors();
    state_claim_descriptors(&server_state->state);
    if (daemon->keeper_state->phase == PHASE_MOUNTED)
        filesystem_claim_descriptors();
    return shared_state_close_unclaimed();
}

static int take_over(struct daemon *daemon, struct error *error)
{
    int result = inherit_descriptors(daemon);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot list the open files");
    daemon->ended = wakeup_new();
    daemon_recall_paths(daemon);
    bool on_trial = daemon->keeper_state->upgrade == UPGRADE_TRIAL;
    AUTO_REPORT struct report report = {0};
    AUTO_SETUP struct setup setup = server_state_setup(
        daemon->server_state, on_trial, daemon->mountpoint, &daemon->options->overrides, &report);
    setup_apply_zone(&setup, &report);
    if (report.errors.count == 0) /* with no second look for rclone */
        routes_prepare_profiles(setup.profiles, &daemon->paths, &report);
    retention_config_prepare(setup.consumer_config->retention, &daemon->paths, &report);
    if (report.errors.count > 0)
        return FAIL(error, -EINVAL, "%s", report.errors.items[0]);
    if (daemon->keeper_state->phase == PHASE_UNMOUNTING)
        detach_if_dead(daemon); /* the last server died after it had closed the device */
    else if ((result = make_filesystem(daemon, error)) < 0)
        return result;
    result = start(daemon, &setup, error);
    if (result == 0 && on_trial) {
        daemon->keeper_state->upgrade = UPGRADE_NONE;
        daemon_note_reload(daemon, "");
        server_state_enforce_staged(daemon->server_state);
    }
    return result;
}

static int run_server(struct keeper_state *keeper_state, void *context)
{
    struct daemon *daemon = context;
    struct error error;
    daemon->keeper_state = keeper_state;
    daemon->server_state = server_state_map();
    mutex_init(&daemon->changing, LOCK_RELOAD);
    mutex_init(&daemon->noting, LOCK_FAILURE_TEXTS);
    enum exit_status status = STATUS_DONE;
    if (!shared_state_is_inherited())
        status = mount_anew(daemon);
    else if (take_over(daemon, &error) < 0)
        server_leave(keeper_state, error.message);
    if (status == STATUS_DONE && daemon->filesystem)
        serve(daemon);
    return (int)stop(daemon, status);
}

enum exit_status daemon_run(const char *source, const char *mountpoint, char **words,
                            struct mount_options *options, bool foreground)
{
    struct daemon daemon = {.options = options,
                            .words = words,
                            .source_operand = source,
                            .mountpoint_operand = mountpoint,
                            .paths.source = -1,
                            .signals = -1};
    return (enum exit_status)keeper_run(words, foreground, run_server, &daemon);
}
