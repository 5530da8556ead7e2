#include "daemon/daemon.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "daemon/background.h"
#include "daemon/control.h"
#include "os/wakeup.h"
#include "time/timestamp.h"
#include "util/text.h"

enum { MOST_DESCRIPTORS = 1024 * 1024, DRAIN_PATIENCE_MS = 3000 };

static int prepare_process(struct daemon *daemon, struct error *error)
{
    struct rlimit limit;
    sigset_t handled;
    umask(0); /* the caller's own is applied to each request */
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return FAIL_CODE(error, last_error(), "cannot read the limit on open files");
    limit.rlim_cur = MIN(limit.rlim_max, MOST_DESCRIPTORS);
    if (setrlimit(RLIMIT_NOFILE, &limit) < 0 || chdir("/") < 0 ||
        signal(SIGPIPE, SIG_IGN) == SIG_ERR || signal(SIGXFSZ, SIG_IGN) == SIG_ERR ||
        sigemptyset(&handled) < 0 || sigaddset(&handled, SIGTERM) < 0 ||
        sigaddset(&handled, SIGINT) < 0 || sigaddset(&handled, SIGHUP) < 0 ||
        sigprocmask(SIG_BLOCK, &handled, NULL) < 0)
        return FAIL_CODE(error, last_error(), "cannot set up the process");
    daemon->signals = checked_fd(signalfd(-1, &handled, SFD_CLOEXEC));
    return daemon->signals < 0 ? FAIL_CODE(error, daemon->signals, "cannot wait for signals") : 0;
}

static int start(struct daemon *daemon, const struct setup *setup, int64_t rehearsal,
                 struct error *error)
{
    int result = state_open(daemon->state_path, daemon->source_path, daemon->mountpoint,
                            &daemon->state, error);
    if (result < 0)
        return result;
    log_debug("the state folder %s is open", daemon->state_path);
    result = prepare_process(daemon, error);
    if (result < 0)
        return result;
    daemon->clock = clock_new(rehearsal);
    daemon->bus = bus_new();
    result = catalog_new(daemon->state->database, daemon->paths.source, daemon->bus,
                         &daemon->catalog, error);
    if (result < 0)
        return result;
    daemon->followers = followers_new(daemon->clock, daemon->bus);
    daemon->completion =
        completion_new(rules_hold(setup->rules), daemon->catalog, daemon->clock, daemon->bus);
    daemon->watcher = watcher_new(daemon->completion, daemon->clock, daemon->paths.source,
                                  daemon->mountpoint, daemon->bus);
    daemon->spool = spool_new(daemon->state->path);
    daemon->delivery = delivery_new(
        (struct delivery_options){daemon->state->database, daemon->spool, daemon->bus});
    const struct sink_options sink = {daemon->state, daemon->clock, daemon->paths,
                                      daemon->bus,   daemon->spool, daemon->delivery};
    result = sink_new(&sink, profiles_hold(setup->profiles), &daemon->sink, error);
    if (result < 0)
        return result;
    result = control_new(daemon->state->directory, daemon->state_path, daemon_handle_request,
                         daemon, &daemon->control);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot make the control socket in %s", daemon->state_path);
    return filesystem_mount(daemon->filesystem, daemon->state->database, daemon->clock,
                            daemon->completion, daemon->sink, error);
}

static const char *zone_of(const struct setup *setup)
{
    const char *zone = settings_text(setup->config->top, KEY_TIMEZONE);
    return zone ? zone : "";
}

static void reload(struct daemon *daemon)
{
    struct report report = {0};
    notify_service_manager("RELOADING=1");
    AUTO_SETUP struct setup setup =
        setup_load(daemon->config_path, &daemon->options->overrides, &report);
    if (report.errors.count == 0)
        sink_prepare_profiles(setup.profiles, &daemon->paths, &report);
    if (report.errors.count == 0 && !text_equals(zone_of(&setup), daemon->zone))
        settings_complain(setup.config->top, KEY_TIMEZONE, &report.errors,
                          "this cannot change while mounted; mount again");
    if (report_finish(&report)) {
        completion_set_rules(daemon->completion, rules_hold(setup.rules));
        sink_set_profiles(daemon->sink, profiles_hold(setup.profiles));
        watcher_refresh(daemon->watcher);
        log_notice("the configuration has been reloaded");
        daemon->reloads++;
    } else {
        log_error("the configuration was not reloaded; the old settings stay in force");
        daemon->failed_reloads++;
    }
    notify_service_manager("READY=1");
}

static void serve(struct daemon *daemon)
{
    watcher_start(daemon->watcher);
    control_start(daemon->control);
    notify_service_manager("READY=1");
    for (;;) {
        struct pollfd watches[] = {{.fd = daemon->ended, .events = POLLIN},
                                   {.fd = daemon->signals, .events = POLLIN}};
        struct signalfd_siginfo received;
        poll_until(watches, COUNT_OF(watches), NEVER);
        if (watches[0].revents)
            break;
        if (!watches[1].revents ||
            read(daemon->signals, &received, sizeof received) != sizeof received)
            continue;
        if (received.ssi_signo != SIGHUP)
            break;
        reload(daemon);
    }
    notify_service_manager("STOPPING=1");
}

/* False if something is left for the next mount to finish. */
static bool stop(struct daemon *daemon, bool served)
{
    bool writers_gone = daemon->filesystem && filesystem_unmount(daemon->filesystem);
    if (daemon->clock)
        clock_stop(daemon->clock);
    bool finished = !served || sink_finish(daemon->sink, writers_gone);
    if (served)
        delivery_drain(daemon->delivery, monotonic_ms() + DRAIN_PATIENCE_MS);
    if (daemon->followers)
        followers_end(daemon->followers);
    control_free(daemon->control);
    watcher_stop(daemon->watcher);
    filesystem_free(daemon->filesystem);
    sink_free(daemon->sink);
    delivery_free(daemon->delivery);
    spool_free(daemon->spool);
    watcher_free(daemon->watcher);
    completion_free(daemon->completion);
    catalog_free(daemon->catalog);
    bus_free(daemon->bus);
    followers_free(daemon->followers);
    clock_free(daemon->clock);
    state_close(daemon->state);
    close_fd(&daemon->paths.source);
    close_fd(&daemon->signals);
    close_fd(&daemon->ended);
    char *strings[] = {daemon->source_path, daemon->mountpoint, daemon->state_path,
                       daemon->config_path, daemon->zone};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        free(strings[i]);
    return finished;
}

static enum exit_status configure(struct daemon *daemon, struct setup *setup, int64_t *rehearsal)
{
    const struct mount_options *options = daemon->options;
    struct report report = {0};
    struct error error;
    *setup = setup_load(options->config, &options->overrides, &report);
    setup_apply_zone(setup, &report);
    daemon->zone = xstrdup(zone_of(setup));
    /* Its own name is not resolved, so that a reload follows a link that has been changed. */
    if (options->config)
        daemon->config_path = config_path(setup->config, path_name(options->config));
    if (options->clock && timestamp_parse_argument(options->clock, rehearsal, &error) < 0)
        report_add(&report.errors, "-o clock: %s", error.message);
    return report_finish(&report) ? STATUS_DONE : STATUS_USAGE;
}

/* All that can be checked with no side effect. */
static enum exit_status prepare(struct daemon *daemon, struct setup *setup)
{
    const struct mount_options *options = daemon->options;
    const struct filesystem_options fuse = {
        daemon->paths,       daemon->state_path,       &options->fuse,
        options->hide_views, !options->no_passthrough, options->max_threads,
        daemon->ended};
    struct report report = {0};
    struct error error;
    sink_prepare_profiles(setup->profiles, &daemon->paths, &report);
    if (filesystem_new(&fuse, &daemon->filesystem, &error) < 0)
        report_add(&report.errors, "%s", error.message);
    if (!report_finish(&report))
        return STATUS_USAGE;
    if (filesystem_check_device(&error) == 0)
        return STATUS_DONE;
    log_error("%s", error.message);
    return STATUS_FAILED;
}

static int launch(struct daemon *daemon, const struct setup *setup, int64_t rehearsal,
                  bool foreground, struct error *error)
{
    /* Left open on failure: the parent then learns the status from this process's exit. */
    int parent = foreground ? 0 : background_start();
    int result = parent < 0 ? FAIL_CODE(error, parent, "cannot go into the background")
                            : start(daemon, setup, rehearsal, error);
    if (result < 0 || foreground)
        return result;
    result = background_detach(&parent);
    return result < 0 ? FAIL_CODE(error, result, "cannot leave the terminal") : 0;
}

enum exit_status daemon_run(const char *source, const char *mountpoint,
                            struct mount_options *options, bool foreground)
{
    struct daemon daemon = {
        .options = options, .paths.source = -1, .signals = -1, .ended = wakeup_new()};
    struct setup setup = {0};
    struct error error;
    int64_t rehearsal = NEVER;
    enum exit_status status = configure(&daemon, &setup, &rehearsal);
    if (status == STATUS_DONE)
        status = daemon_find_paths(&daemon, source, mountpoint);
    if (status == STATUS_DONE)
        status = prepare(&daemon, &setup);
    if (status == STATUS_DONE && launch(&daemon, &setup, rehearsal, foreground, &error) < 0) {
        log_error("%s", error.message);
        status = STATUS_FAILED;
    }
    setup_free(&setup);
    if (status == STATUS_DONE)
        serve(&daemon);
    return stop(&daemon, status == STATUS_DONE) ? status : STATUS_FAILED;
}
