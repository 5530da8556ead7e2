#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/time/clock.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/progress.h"

/* On a terminal one line is rewritten; elsewhere a line is added now and then. */
enum { TERMINAL_INTERVAL_MS = 500, LOG_INTERVAL_MS = 10000 };

static void describe_consumers(const json_t *status, struct buffer *text, const char **failure)
{
    const int64_t unread = json_get_integer(json_object_get(status, "digests"), "waiting_files");
    const char *name = NULL;
    const json_t *consumer = NULL;
    if (unread > 0)
        buffer_printf(text, ", %" PRId64 " to digest", unread);
    json_object_foreach (json_object_get(status, "consumers"), name, consumer) {
        const char *kind = json_get_text(consumer, "kind", "");
        const int64_t owed = json_get_integer(consumer, "owed_files");
        if (json_is_true(json_object_get(consumer, "manifest_waits")))
            *failure = json_get_text(consumer, "last_error", *failure);
        if (owed == 0 || !*kind || text_equals(kind, "outbox"))
            continue;
        buffer_printf(text, ", %" PRId64 " to %s (%s)", owed, name,
                      readable_size(json_get_integer(consumer, "owed_bytes")).text);
        *failure = json_get_text(consumer, "last_error", *failure);
    }
}

static char *describe_progress(const char *mount, bool awaits_consumers)
{
    json_auto_t *status = NULL;
    struct error error;
    if (client_ask(mount, client_request("status"), &status, &error) < 0)
        return xstrdup(error.message);
    const json_t *uploads = json_object_get(status, "uploads");
    const char *failure = json_get_text(uploads, "last_error", NULL);
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%zu to close, %" PRId64 " to deliver (%s)",
                  json_array_size(json_object_get(status, "open_files")),
                  json_get_integer(uploads, "queued"),
                  readable_size(json_get_integer(uploads, "queued_bytes")).text);
    if (awaits_consumers)
        describe_consumers(status, &text, &failure);
    if (failure)
        buffer_printf(&text, "; last error: %s", failure);
    return text_printable(buffer_text(&text));
}

static int await_answer(struct channel *channel, void *context, struct error *error)
{
    const struct arguments *arguments = context;
    bool terminal = isatty(STDERR_FILENO);
    for (;;) {
        json_auto_t *answer = NULL;
        int64_t next = monotonic_ms() + (terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
        int result = client_receive(channel, MIN(next, arguments->deadline), &answer, error);
        AUTO_FREE char *progress =
            result == -ETIMEDOUT
                ? describe_progress(arguments->operands[0], arguments->deadline != NEVER)
                : NULL;
        progress_clear();
        if (!progress)
            return result;
        if (monotonic_ms() >= arguments->deadline)
            return FAIL(error, result, "timed out with %s", progress);
        if (terminal)
            progress_show(progress);
        else
            (void)fprintf(stderr, "settlefs: %s\n", progress);
    }
}

enum exit_status run_flush(struct arguments *arguments)
{
    struct error error;
    json_t *request = client_request("flush");
    json_put(request, "consumers", json_boolean(arguments->deadline != NEVER));
    if (client_call(arguments->operands[0], request, CLIENT_TRIES, await_answer, arguments,
                    &error) < 0)
        return command_failed(&error);
    return STATUS_DONE;
}
