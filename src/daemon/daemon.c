#include "daemon/daemon.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "consumers/retention_terms.h"
#include "daemon/idle_commands.h"
#include "keeper/keeper.h"
#include "os/mounts.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "sink/route/routes.h"
#include "state/schema.h"
#include "time/timestamp.h"
#include "util/text.h"

enum { DRAIN_PATIENCE_MS = 3000 };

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

static int open_book(struct daemon *daemon, struct terms *terms, struct error *error)
{
    AUTO_FREE char *outboxes = path_join(daemon->mountpoint, daemon->paths.outbox_name);
    daemon->book =
        book_new(&(struct book_options){daemon->state->path, daemon->paths.source, daemon->clock,
                                        daemon->bus, refresh_watcher, daemon->watcher});
    daemon->crews = crews_new(daemon->book, daemon->bus, daemon->paths.source, outboxes);
    watcher_set_observer(daemon->watcher, book_observer(daemon->book));
    if (daemon->filesystem)
        filesystem_set_book(daemon->filesystem, daemon->book, daemon->watcher);
    int result = book_set_terms(daemon->book, terms_hold(terms), error);
    /* The mirror is how room is made, and loggers are not to wait for the book. */
    return result == -ENOSPC || estate_is_inherited() ? 0 : result;
}

static json_t *describe(void *daemon)
{
    return daemon_describe(daemon);
}

static int start(struct daemon *daemon, const struct setup *setup, struct error *error)
{
    struct legacy *legacy = daemon->legacy;
    if (legacy->state_format != state_schema.version)
        server_forgo_fallback(daemon->pact);
    legacy->state_format = state_schema.version;
    int result = state_open(daemon->state_path, daemon->source_path, daemon->mountpoint,
                            &legacy->state, &daemon->state, error);
    if (result < 0)
        return result;
    log_debug("the state folder %s is open", daemon->state_path);
    result = prepare_process(daemon, error);
    if (result < 0)
        return result;
    daemon->clock = clock_new(legacy->rehearsal);
    daemon->bus = bus_new();
    daemon->herald = herald_new(daemon->bus);
    result = catalog_new(daemon->state->database, daemon->paths.source, daemon->bus,
                         &daemon->catalog, error);
    if (result < 0)
        return result;
    daemon->followers =
        followers_new(daemon->clock, daemon->paths.source, daemon->bus, &legacy->followers);
    if (daemon->pact->server_quit)
        docket_blame_all(&legacy->docket);
    daemon->completion = completion_new(rules_hold(setup->rules), daemon->catalog, daemon->clock,
                                        daemon->bus, &legacy->docket);
    if (daemon->pact->upgrade == UPGRADE_TRIAL)
        completion_pardon(daemon->completion);
    daemon->watcher =
        watcher_new(daemon->completion, daemon->clock, daemon->paths.source, daemon->mountpoint,
                    daemon->bus, (struct audience){daemon->herald, herald_knows});
    daemon->stocktake = stocktake_new(daemon->completion, daemon->paths.source);
    daemon->metrics = metrics_file_new(&(struct metrics_file_options){
        daemon->bus, daemon->watcher, daemon->stocktake, describe, daemon});
    metrics_file_configure(daemon->metrics, setup->config);
    if ((result = open_book(daemon, setup->terms, error)) < 0)
        return result;
    daemon->spool = spool_new(daemon->state->path);
    daemon->delivery = delivery_new((struct delivery_options){
        daemon->state->database, daemon->spool, daemon->bus, &legacy->deliveries});
    const struct sink_options sink = {daemon->state, daemon->clock,    daemon->paths,  daemon->bus,
                                      daemon->spool, daemon->delivery, &legacy->scores};
    result = sink_new(&sink, profiles_hold(setup->profiles), &daemon->sink, error);
    if (result < 0)
        return result;
    daemon->retention = retention_new(&(struct retention_options){
        daemon->paths, daemon->state->path, daemon->book, daemon->completion,
        sink_places(daemon->sink), daemon->clock, daemon->bus, &legacy->retained});
    result = control_new(daemon->state->directory, daemon->state_path, &legacy->control,
                         daemon_handle_request, daemon, &daemon->control);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot make the control socket in %s", daemon->state_path);
    daemon_adopt_followers(daemon);
    if (!daemon->filesystem) {
        sink_end_resumption(daemon->sink);
        return 0;
    }
    /* Waiting requests run at once, and a crash in one of them is no failure to start. */
    daemon->pact->serving = daemon->pact->upgrade != UPGRADE_TRIAL;
    result = filesystem_mount(daemon->filesystem, daemon->state->database, daemon->clock,
                              daemon->completion, daemon->sink, daemon->herald, error);
    if (result < 0)
        daemon->pact->serving = false;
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
        /* The keeper has asked in the pact already, and its signal only wakes this thread. */
        if (received.ssi_signo == SIGHUP && (pid_t)received.ssi_pid != getppid())
            daemon->pact->reload_asked = true;
        return received.ssi_signo;
    }
}

static void serve(struct daemon *daemon)
{
    struct pact *pact = daemon->pact;
    server_tell(pact, NEWS_SERVING);
    watcher_start(daemon->watcher);
    crews_renew(daemon->crews);
    control_start(daemon->control);
    metrics_file_start(daemon->metrics);
    while (!pact->ending) {
        AUTO_REPORT struct report report = {0};
        /* One that reached the last server too late counts as well. */
        if (atomic_exchange(&pact->reload_asked, false))
            (void)daemon_reload(daemon, &report);
        unsigned number = await_signal(daemon);
        if (number == 0)
            pact->ending = true;
        if (number != SIGHUP && !pact->ending)
            daemon_hand_over(daemon, number == SIGTERM ? "the server was sent SIGTERM"
                                                       : "the server was sent SIGINT");
    }
    server_tell(pact, NEWS_STOPPING);
    GUARD(&daemon->changing);
    daemon->stopping = true;
}

static enum exit_status stop(struct daemon *daemon, enum exit_status status)
{
    struct pact *pact = daemon->pact;
    bool served = status == STATUS_DONE;
    if (served)
        pact->phase = PHASE_UNMOUNTING;
    metrics_file_stop(daemon->metrics);
    crews_stop(daemon->crews);
    retention_stop(daemon->retention);
    bool writers_gone = daemon->filesystem && filesystem_unmount(daemon->filesystem);
    if (daemon->clock)
        clock_stop(daemon->clock);
    if (served && !sink_finish(daemon->sink, writers_gone))
        status = STATUS_FAILED; /* something is left for the next mount */
    if (served)
        delivery_drain(daemon->delivery, monotonic_ms() + DRAIN_PATIENCE_MS);
    if (daemon->followers)
        followers_end(daemon->followers);
    pact->status = status;
    if (served) /* from here on, descriptors that the estate names are closed */
        pact->phase = PHASE_FINISHED;
    control_free(daemon->control);
    book_stop(daemon->book);
    watcher_stop(daemon->watcher);
    filesystem_free(daemon->filesystem);
    sink_free(daemon->sink);
    delivery_free(daemon->delivery);
    spool_free(daemon->spool);
    watcher_free(daemon->watcher);
    crews_free(daemon->crews);
    retention_free(daemon->retention);
    book_free(daemon->book);
    stocktake_free(daemon->stocktake);
    completion_free(daemon->completion);
    catalog_free(daemon->catalog);
    herald_free(daemon->herald);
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
    struct legacy *legacy = daemon->legacy;
    struct report report = {0};
    struct error error;
    *setup = setup_load(options->config, &options->overrides, &report);
    setup_apply_zone(setup, &report);
    text_format(legacy->zone, sizeof legacy->zone, "%s", setup_zone(setup));
    /* Its own name is not resolved, so that a reload follows a link that has been changed. */
    AUTO_FREE char *path =
        options->config ? config_path(setup->config, path_name(options->config)) : xstrdup("");
    text_format(legacy->config_path, sizeof legacy->config_path, "%s", path);
    legacy_stage_config(legacy, setup->config);
    legacy_enforce_staged(legacy);
    int64_t rehearsal = NEVER;
    if (options->clock && timestamp_parse_argument(options->clock, &rehearsal, &error) < 0)
        report_add(&report.errors, "-o clock: %s", error.message);
    legacy->rehearsal = rehearsal;
    return report_finish(&report) ? STATUS_DONE : STATUS_USAGE;
}

static int make_filesystem(struct daemon *daemon, struct error *error)
{
    const struct mount_options *options = daemon->options;
    const struct filesystem_options fuse = {
        daemon->paths,       daemon->state_path,       &options->fuse,
        options->hide_views, !options->no_passthrough, options->max_threads,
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
    daemon_prepare_terms(daemon, setup->terms, &report);
    metrics_file_check(setup->config, &daemon->paths, &report);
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
    if (start(daemon, &setup, &error) < 0) {
        log_error("%s", error.message);
        return STATUS_FAILED;
    }
    daemon->pact->phase = PHASE_MOUNTED;
    return STATUS_DONE;
}

static int inherit_descriptors(const struct daemon *daemon)
{
    const struct legacy *legacy = daemon->legacy;
    server_claim_descriptors(daemon->pact);
    estate_claim(legacy->source);
    estate_claim(legacy->control.listener);
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        estate_claim(legacy->followers.seats[i].fd);
    state_claim_descriptors(&legacy->state);
    if (daemon->pact->phase == PHASE_MOUNTED)
        filesystem_claim_descriptors();
    return estate_close_unclaimed();
}

/* The last server died while it unmounted, and closing its device has done half of the rest. */
static void finish_unmounting(const struct daemon *daemon)
{
    struct error error;
    if (mount_condition(daemon->mountpoint) == MOUNT_DEAD &&
        mount_detach(daemon->mountpoint, &error) < 0)
        log_error("%s", error.message);
}

static int take_over(struct daemon *daemon, struct error *error)
{
    int result = inherit_descriptors(daemon);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot list the open files");
    daemon->ended = wakeup_new();
    daemon_recall_paths(daemon);
    bool on_trial = daemon->pact->upgrade == UPGRADE_TRIAL;
    AUTO_REPORT struct report report = {0};
    AUTO_SETUP struct setup setup = legacy_setup(daemon->legacy, on_trial, daemon->mountpoint,
                                                 &daemon->options->overrides, &report);
    setup_apply_zone(&setup, &report);
    if (report.errors.count == 0) /* with no second look for rclone */
        routes_prepare_profiles(setup.profiles, &daemon->paths, &report);
    retention_terms_prepare(setup.terms->retention, &daemon->paths, &report);
    if (report.errors.count > 0)
        return FAIL(error, -EINVAL, "%s", report.errors.items[0]);
    if (daemon->pact->phase == PHASE_UNMOUNTING)
        finish_unmounting(daemon);
    else if ((result = make_filesystem(daemon, error)) < 0)
        return result;
    result = start(daemon, &setup, error);
    if (result == 0 && on_trial) {
        daemon->pact->upgrade = UPGRADE_NONE;
        daemon_note_reload(daemon, "");
        legacy_enforce_staged(daemon->legacy);
    }
    return result;
}

static int run_server(struct pact *pact, void *context)
{
    struct daemon *daemon = context;
    struct error error;
    daemon->pact = pact;
    daemon->legacy = legacy_map();
    mutex_init(&daemon->changing);
    mutex_init(&daemon->noting);
    enum exit_status status = STATUS_DONE;
    if (!estate_is_inherited())
        status = mount_anew(daemon);
    else if (take_over(daemon, &error) < 0)
        server_leave(pact, error.message);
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
