#include "daemon/successor.h"

#include <stdio.h>
#include <unistd.h>

#include "base/os/process.h"
#include "base/text.h"
#include "state/schema.h"

#define CONSENT "settlefs can take over\n"
#define LOG_PREFIX "settlefs: "

enum { SHARED_STATE_FD = STDERR_FILENO + 1, SOURCE_FD };

static int run(const struct daemon *daemon, struct buffer *said, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, daemon->keeper_state->program);
    ARRAY_PUSH(&words, xasprintf(SUCCESSOR_OPTION "%d", SHARED_STATE_VERSION));
    for (char **word = daemon->words + 1; *word; word++)
        strings_add(&words, *word);
    ARRAY_PUSH(&words, NULL);
    return process_run(
        (struct process_options){.arguments = (const char *const *)words.items,
                                 .ends_with_thread = true,
                                 .passed = {daemon->keeper_state->shared_fd, daemon->paths.source}},
        said, error);
}

static char *on_one_line(const char *said)
{
    AUTO_STRINGS struct strings lines = {0};
    AUTO_FREE char *copy = xstrdup(said);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            strings_add(&lines,
                        line + (text_starts_with(line, LOG_PREFIX) ? strlen(LOG_PREFIX) : 0));
    return strings_join(&lines, "; ");
}

int successor_ask(const struct daemon *daemon, struct error *error)
{
    const char *program = daemon->keeper_state->program;
    AUTO_FREE char *resolved = realpath(program, NULL);
    if (resolved && path_below(daemon->mountpoint, resolved))
        return FAIL(error, -EDEADLK, "%s cannot take over, since it is inside the mount", program);
    AUTO_BUFFER struct buffer said = {0};
    int result = run(daemon, &said, error);
    if (result == 0 && strstr(buffer_text(&said), CONSENT))
        return 0;
    AUTO_FREE char *cause =
        result < 0 && said.size == 0 ? xstrdup(error->message) : on_one_line(buffer_text(&said));
    return FAIL(error, -ENOEXEC, "%s cannot take over, so the old server goes on: %s", program,
                result == 0 ? "it is not a settlefs" : cause);
}

bool successor_knows_version(const char *version)
{
    if (strtol(version, NULL, 10) == SHARED_STATE_VERSION)
        return true;
    log_error("it takes over from version %d of what a server leaves, and this mount has version "
              "%s; unmount and mount again",
              SHARED_STATE_VERSION, version);
    return false;
}

enum exit_status successor_answer(struct mount_options *options)
{
    shared_state_use(SHARED_STATE_FD, false);
    struct daemon daemon = {.options = options,
                            .keeper_state =
                                shared_state_map(REGION_KEEPER, sizeof(struct keeper_state)),
                            .server_state = server_state_map()};
    if (daemon.server_state->state_format > state_schema.version) {
        log_error("it knows format %d of the state, and this mount has format %d",
                  state_schema.version, daemon.server_state->state_format);
        return STATUS_FAILED;
    }
    daemon_recall_paths(&daemon);
    daemon.paths.source = SOURCE_FD;
    struct report report = {0};
    AUTO_SETUP struct setup setup = daemon_load_anew(&daemon, &report);
    daemon_forget_paths(&daemon);
    strings_free(&report.notices);
    strings_free(&report.warnings);
    if (!report_finish(&report))
        return STATUS_USAGE;
    server_state_stage_config(daemon.server_state, setup.config);
    printf(CONSENT);
    return STATUS_DONE;
}
