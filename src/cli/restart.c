/* The commands that change a running mount: reload and restart. */
#include <unistd.h>

#include "base/duration.h"
#include "base/heap.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/now.h"
#include "base/os/process.h"
#include "cli/client.h"
#include "cli/command.h"

enum { RELOAD_TRIES = 3, PATIENCE_SECONDS = 60 };

static enum exit_status failed(const char *mount, const struct error *error)
{
    log_error("%s: %s", mount, error->message);
    return STATUS_FAILED;
}

static void add_lines(struct strings *lines, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)))
            strings_add(lines, json_string_value(json_array_get(list, i)));
}

enum exit_status reload_mount(const char *mount)
{
    json_auto_t *answer = NULL;
    struct error error;
    if (client_call(mount, client_request("reload"), RELOAD_TRIES, client_await_answer,
                    (void *)&answer, &error) < 0)
        return failed(mount, &error);
    struct report report = {0};
    add_lines(&report.warnings, json_object_get(answer, "warnings"));
    add_lines(&report.errors, json_object_get(answer, "mistakes"));
    if (report_finish(&report))
        return STATUS_DONE;
    log_error("the configuration was not reloaded; the old settings stay in force");
    return STATUS_USAGE;
}

enum exit_status run_reload(struct arguments *arguments)
{
    return reload_mount(arguments->operands[0]);
}

/* The old server agrees, and the next one closes the connection. */
static int await_departure(struct channel *channel, void *context UNUSED, struct error *error)
{
    json_auto_t *consent = NULL;
    json_auto_t *nothing = NULL;
    int result = client_receive(channel, NEVER, &consent, error);
    if (result == 0)
        (void)channel_receive(channel, NEVER, &nothing);
    return result;
}

enum exit_status restart_mount(const char *mount, json_t *environment)
{
    json_t *request = client_request("restart");
    if (environment)
        json_put(request, "environment", json_incref(environment));
    json_auto_t *status = NULL;
    struct error error;
    if (client_call(mount, request, CLIENT_TRIES, await_departure, NULL, &error) < 0 ||
        client_ask(mount, client_request("status"), &status, &error) < 0)
        return failed(mount, &error);
    const char *failure = json_get_text(status, "restart_failure", NULL);
    if (!failure)
        return STATUS_DONE;
    log_error("%s: the new program could not take over, so the old one goes on: %s", mount,
              failure);
    return STATUS_FAILED;
}

static int restart_in_child(void *mount)
{
    return (int)restart_mount(mount, NULL);
}

/* In a child, so that a mount which never answers does not hold up the rest. */
static bool restart_patiently(char *mount)
{
    struct process child;
    struct error error;
    int result = process_start_function(restart_in_child, mount, &child, &error);
    if (result == 0)
        result = process_wait(&child, monotonic_ms() + PATIENCE_SECONDS * SECOND, -1, &error);
    if (result == -ETIMEDOUT)
        log_error("%s: no answer within %d seconds", mount, PATIENCE_SECONDS);
    else if (result < 0 && result != -EIO) /* a child that exits with a failure has said why */
        log_error("%s: %s", mount, error.message);
    return result == 0;
}

enum exit_status run_restart(struct arguments *arguments)
{
    if (arguments->all == (arguments->operand_count > 0)) {
        log_error("usage: settlefs restart MOUNT, or settlefs restart --all");
        return STATUS_USAGE;
    }
    if (!arguments->all)
        return restart_mount(arguments->operands[0], NULL);
    AUTO_STRINGS struct strings mounts = {0};
    int result = mounts_list(geteuid(), &mounts);
    if (result < 0)
        log_error("cannot list the mounts: %s", error_text(result));
    bool all_done = result == 0;
    for (size_t i = 0; i < mounts.count; i++)
        all_done &= restart_patiently(mounts.items[i]);
    return all_done ? STATUS_DONE : STATUS_FAILED;
}
