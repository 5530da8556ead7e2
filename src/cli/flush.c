#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/time/clock.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"

/* On a terminal one line is rewritten; elsewhere a line is added now and then. */
enum { TERMINAL_INTERVAL_MS = 500, LOG_INTERVAL_MS = 10000, TERMINAL_WIDTH = 79 };

static char *describe_progress(const char *mount)
{
    json_auto_t *status = NULL;
    struct error error;
    if (client_ask(mount, client_request("status"), &status, &error) < 0)
        return xstrdup(error.message);
    const json_t *uploads = json_object_get(status, "uploads");
    const char *failure = json_get_text(uploads, "last_error", NULL);
    AUTO_FREE char *text = xasprintf("%zu to close, %" PRId64 " to deliver (%s)%s%s",
                                     json_array_size(json_object_get(status, "open_files")),
                                     json_get_integer(uploads, "queued"),
                                     readable_size(json_get_integer(uploads, "queued_bytes")).text,
                                     failure ? "; last error: " : "", failure ? failure : "");
    return text_printable(text);
}

static int await_answer(struct channel *channel, void *context, struct error *error)
{
    const struct arguments *arguments = context;
    bool terminal = isatty(STDERR_FILENO);
    for (bool shown = false;; shown = terminal) {
        json_auto_t *answer = NULL;
        int64_t next = monotonic_ms() + (terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
        int result = client_receive(channel, MIN(next, arguments->deadline), &answer, error);
        AUTO_FREE char *progress =
            result == -ETIMEDOUT ? describe_progress(arguments->operands[0]) : NULL;
        if (shown)
            (void)fprintf(stderr, "\r%*s\r", TERMINAL_WIDTH, "");
        if (!progress)
            return result;
        if (monotonic_ms() >= arguments->deadline)
            return FAIL(error, result, "timed out with %s", progress);
        if (terminal)
            (void)fprintf(stderr, "%.*s", (int)utf8_fit(slice_of(progress), TERMINAL_WIDTH),
                          progress);
        else
            (void)fprintf(stderr, "settlefs: %s\n", progress);
    }
}

enum exit_status run_flush(struct arguments *arguments)
{
    struct error error;
    if (client_call(arguments->operands[0], client_request("flush"), CLIENT_TRIES, await_answer,
                    arguments, &error) < 0)
        return command_failed(&error);
    return STATUS_DONE;
}
