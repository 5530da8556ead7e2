/* Changes to a running mount: of its configuration, and of its program. */
#include "daemon/daemon.h"

#include "daemon/idle_commands.h"
#include "os/thread.h"
#include "sink/route/routes.h"
#include "util/text.h"

struct setup daemon_load_anew(const struct daemon *daemon, struct report *report)
{
    const struct legacy *legacy = daemon->legacy;
    struct setup setup = setup_load(*legacy->config_path ? legacy->config_path : NULL,
                                    &daemon->options->overrides, report);
    if (report->errors.count == 0)
        setup_check_programs(&setup, report);
    if (report->errors.count == 0)
        routes_prepare_profiles(setup.profiles, &daemon->paths, report);
    if (report->errors.count == 0)
        daemon_prepare_terms(daemon, setup.terms, report);
    if (report->errors.count == 0)
        metrics_file_check(setup.config, &daemon->paths, report);
    if (report->errors.count == 0)
        warn_of_idle_commands(&setup, &daemon->paths, report);
    if (report->errors.count == 0 && !text_equals(setup_zone(&setup), legacy->zone))
        settings_complain(setup.config->top, KEY_TIMEZONE, &report->errors,
                          "this cannot change while mounted; mount again");
    return setup;
}

void daemon_note_reload(struct daemon *daemon, const char *failure)
{
    GUARD(&daemon->noting);
    text_format(daemon->legacy->reload_failure, sizeof daemon->legacy->reload_failure, "%s",
                failure);
}

void daemon_note_refused_restart(struct daemon *daemon, const char *failure)
{
    struct pact *pact = daemon->pact;
    mutex_lock(&daemon->noting);
    text_format(pact->upgrade_failure, sizeof pact->upgrade_failure, "%s", failure);
    pact->upgrade_failed = true;
    mutex_unlock(&daemon->noting);
    metrics_file_refresh(daemon->metrics);
}

bool daemon_reload(struct daemon *daemon, struct report *report)
{
    GUARD(&daemon->changing);
    if (daemon->stopping)
        return false;
    server_tell(daemon->pact, NEWS_RELOADING);
    AUTO_SETUP struct setup setup = daemon_load_anew(daemon, report);
    if (report_log(report)) {
        legacy_stage_config(daemon->legacy, setup.config);
        legacy_enforce_staged(daemon->legacy);
        retention_pause(daemon->retention);
        completion_set_rules(daemon->completion, rules_hold(setup.rules));
        sink_set_profiles(daemon->sink, profiles_hold(setup.profiles));
        struct error error;
        if (book_set_terms(daemon->book, terms_hold(setup.terms), &error) < 0)
            log_error("%s", error.message);
        retention_resume(daemon->retention);
        watcher_refresh(daemon->watcher);
        crews_renew(daemon->crews);
        log_notice("the configuration has been reloaded");
        daemon->legacy->reloads++;
    } else {
        log_error("the configuration was not reloaded; the old settings stay in force");
        daemon->legacy->failed_reloads++;
    }
    daemon_note_reload(daemon, report->errors.count > 0 ? report->errors.items[0] : "");
    if (report->errors.count > 0)
        metrics_file_refresh(daemon->metrics);
    else
        metrics_file_configure(daemon->metrics, setup.config);
    server_tell(daemon->pact, NEWS_RELOADED);
    return true;
}

void daemon_hand_over(struct daemon *daemon, const char *cause)
{
    filesystem_hand_over(daemon->filesystem);
    server_leave(daemon->pact, cause);
}
