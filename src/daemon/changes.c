/* Changes to a running mount: of its configuration, and of its program. */
#include "daemon/daemon.h"

#include "base/os/thread.h"
#include "base/text.h"
#include "daemon/idle_commands.h"
#include "sink/route/routes.h"

struct setup daemon_load_anew(const struct daemon *daemon, struct report *report)
{
    const struct server_state *server_state = daemon->server_state;
    struct setup setup = setup_load(*server_state->config_path ? server_state->config_path : NULL,
                                    &daemon->options->overrides, report);
    if (report->errors.count == 0)
        setup_check_programs(&setup, report);
    if (report->errors.count == 0)
        routes_prepare_profiles(setup.profiles, &daemon->paths, report);
    if (report->errors.count == 0)
        daemon_prepare_consumer_config(daemon, setup.consumer_config, report);
    if (report->errors.count == 0)
        metrics_file_check(setup.config, &daemon->paths, report);
    if (report->errors.count == 0)
        setup_check_source(&setup, daemon->paths.source, report);
    if (report->errors.count == 0)
        warn_of_idle_commands(&setup, &daemon->paths, report);
    if (report->errors.count == 0 && !text_equals(setup_zone(&setup), server_state->zone))
        settings_complain(setup.config->top, KEY_TIMEZONE, &report->errors,
                          "this cannot change while mounted; mount again");
    return setup;
}

void daemon_note_reload(struct daemon *daemon, const char *failure)
{
    GUARD(&daemon->noting);
    text_format(daemon->server_state->reload_failure, sizeof daemon->server_state->reload_failure,
                "%s", failure);
}

void daemon_note_refused_restart(struct daemon *daemon, const char *failure)
{
    struct keeper_state *keeper_state = daemon->keeper_state;
    mutex_lock(&daemon->noting);
    text_format(keeper_state->upgrade_failure, sizeof keeper_state->upgrade_failure, "%s", failure);
    keeper_state->upgrade_failed = true;
    mutex_unlock(&daemon->noting);
    metrics_file_refresh(daemon->metrics);
}

void daemon_warn_of_dropped(struct daemon *daemon, struct report *report)
{
    AUTO_STRINGS struct strings names = {0};
    index_list_dropped(daemon->index, &names);
    for (size_t i = 0; i < names.count; i++) {
        report_add(&report->warnings,
                   "the consumer %s has left the configuration but is still owed files, which are "
                   "kept until it is back, or until: settlefs forget %s %s",
                   names.items[i], daemon->mountpoint, names.items[i]);
        log_warning("%s", report->warnings.items[report->warnings.count - 1]);
    }
}

bool daemon_reload(struct daemon *daemon, struct report *report)
{
    GUARD(&daemon->changing);
    if (daemon->stopping)
        return false;
    server_tell(daemon->keeper_state, NEWS_RELOADING);
    AUTO_SETUP struct setup setup = daemon_load_anew(daemon, report);
    if (report_log(report)) {
        setup_hide_own_names(&setup, &daemon->paths);
        server_state_stage_config(daemon->server_state, setup.config);
        server_state_enforce_staged(daemon->server_state);
        retention_pause(daemon->retention);
        /* The default strategy comes and goes with the consumers, who must never meet eof. */
        bool has_consumers = setup.consumer_config->consumers.count > 0;
        if (has_consumers)
            completion_set_rules(daemon->completion, rules_hold(setup.rules));
        following_pause(daemon->following);
        sink_set_profiles(daemon->sink, profiles_hold(setup.profiles));
        following_resume(daemon->following, setup.consumer_config);
        struct error error;
        if (index_set_consumer_config(daemon->index, consumer_config_hold(setup.consumer_config),
                                      &error) < 0)
            log_error("%s", error.message);
        if (!has_consumers)
            completion_set_rules(daemon->completion, rules_hold(setup.rules));
        archives_renew(daemon->archives);
        retention_resume(daemon->retention);
        daemon_warn_of_dropped(daemon, report);
        watcher_refresh(daemon->watcher);
        consumer_workers_renew(daemon->consumer_workers);
        log_notice("the configuration has been reloaded");
        daemon->server_state->reloads++;
    } else {
        log_error("the configuration was not reloaded; the old settings stay in force");
        daemon->server_state->failed_reloads++;
    }
    daemon_note_reload(daemon, report->errors.count > 0 ? report->errors.items[0] : "");
    if (report->errors.count > 0)
        metrics_file_refresh(daemon->metrics);
    else
        metrics_file_configure(daemon->metrics, setup.config);
    server_tell(daemon->keeper_state, NEWS_RELOADED);
    return true;
}

void daemon_stop_commands(struct daemon *daemon)
{
    watcher_stop_commands(daemon->watcher);
    consumer_workers_stop(daemon->consumer_workers);
}

void daemon_hand_over(struct daemon *daemon, const char *cause)
{
    filesystem_hand_over(daemon->filesystem);
    server_leave(daemon->keeper_state, cause);
}
