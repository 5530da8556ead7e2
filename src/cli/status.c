#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/time/timestamp.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"
#include "daemon/metrics.h"

PRINTF_LIKE(2, 3) static void print_line(const char *label, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = xvasprintf(format, arguments);
    va_end(arguments);
    AUTO_FREE char *printable = text_printable(text);
    printf("%-11s %s\n", label, printable);
}

static void print_uploads(const json_t *uploads)
{
    int64_t queued = json_get_integer(uploads, "queued");
    AUTO_FREE char *backlog = xasprintf(
        " (%s, the oldest for %s)", readable_size(json_get_integer(uploads, "queued_bytes")).text,
        readable_duration(json_get_integer(uploads, "oldest_age_seconds") * 1000).text);
    print_line("uploads", "%" PRId64 " delivered, %" PRId64 " queued%s",
               json_get_integer(uploads, "delivered"), queued, queued > 0 ? backlog : "");
    if (json_get_text(uploads, "last_error", NULL))
        print_line("last error", "%s: %s", json_get_text(uploads, "last_error_time", ""),
                   json_get_text(uploads, "last_error", ""));
    const char *name = NULL;
    const json_t *destination = NULL;
    json_object_foreach (json_object_get(uploads, "destinations"), name, destination)
        if (json_get_text(destination, "error", NULL))
            print_line("failing", "%s, with %" PRId64 " queued: %s", name,
                       json_get_integer(destination, "queued"),
                       json_get_text(destination, "error", ""));
}

static void print_markers(const json_t *markers)
{
    for (size_t i = 0; i < json_array_size(markers); i++) {
        const json_t *marker = json_array_get(markers, i);
        const json_t *hosts = json_object_get(marker, "hosts");
        AUTO_STRINGS struct strings names = {0};
        for (size_t host = 0; host < json_array_size(hosts); host++)
            strings_add(&names, json_string_value(json_array_get(hosts, host)));
        AUTO_FREE char *list = strings_join(&names, ", ");
        AUTO_FREE char *wait =
            xasprintf("due at %s, waits for %s", json_get_text(marker, "deadline", ""), list);
        print_line("marker", "%s: %s", json_get_text(marker, "destination", ""),
                   json_get_text(marker, "error", wait));
    }
}

static void print_retention(const json_t *retention)
{
    const char *failure = json_get_text(retention, "last_error", NULL);
    if (json_is_true(json_object_get(retention, "enabled")))
        print_line("retention", "%" PRId64 " files taken (%s), %" PRId64 " failures%s%s",
                   json_get_integer(retention, "files"),
                   readable_size(json_get_integer(retention, "bytes")).text,
                   json_get_integer(retention, "failures"), failure ? "; the last: " : "",
                   failure ? failure : "");
}

static void print_source(const json_t *unreadable, const json_t *digests)
{
    const json_t *entries = json_object_get(unreadable, "entries");
    int64_t more = json_get_integer(unreadable, "count") - (int64_t)json_array_size(entries);
    for (size_t i = 0; i < json_array_size(entries); i++)
        print_line("unreadable", "/%.200s: %s",
                   json_get_text(json_array_get(entries, i), "path", ""),
                   json_get_text(json_array_get(entries, i), "error", ""));
    if (more > 0)
        print_line("unreadable", "and %" PRId64 " more", more);
    if (json_get_integer(digests, "waiting_files") > 0)
        print_line("digests", "%" PRId64 " files (%s) wait to be read",
                   json_get_integer(digests, "waiting_files"),
                   readable_size(json_get_integer(digests, "waiting_bytes")).text);
    if (json_get_text(digests, "error", NULL))
        print_line("failing", "%s", json_get_text(digests, "error", ""));
}

static void print_open_files(const json_t *files, int64_t now)
{
    struct table table = {.headings = {"OPEN FILE", ">RECORDS", ">SIZE", "CLOSES"}};
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *closes = json_get_text(file, "closes", NULL);
        const char *failure = json_get_text(file, "error", NULL);
        AUTO_FREE char *records = xasprintf("%" PRId64, json_get_integer(file, "records"));
        AUTO_FREE char *distance = relative_timestamp(closes, now);
        AUTO_FREE char *when = failure    ? xasprintf("failing: %s", failure)
                               : distance ? xasprintf("%s (%s)", closes, distance)
                                          : xstrdup("now");
        TABLE_ROW(&table, json_get_text(file, "path", ""), records,
                  readable_size(json_get_integer(file, "size")).text, when);
    }
    if (json_array_size(files) > 0)
        printf("\n");
    table_finish(&table);
}

static void print_consumers(json_t *consumers)
{
    struct table table = {
        .headings = {"CONSUMER", ">OWED", ">SIZE", ">OLDEST", ">MISSED", "LAST ERROR"}};
    const char *name = NULL;
    const json_t *consumer = NULL;
    json_object_foreach (consumers, name, consumer) {
        if (json_get_text(consumer, "sink", NULL))
            print_line("following", "%" PRId64 " files into sink/%s for %s, with %s unrouted",
                       json_get_integer(consumer, "followed_files"),
                       json_get_text(consumer, "sink", ""), name,
                       readable_size(json_get_integer(consumer, "unrouted_bytes")).text);
        if (json_get_integer(consumer, "held_files") > 0)
            print_line("held", "%" PRId64 " removed files (%s) for %s",
                       json_get_integer(consumer, "held_files"),
                       readable_size(json_get_integer(consumer, "held_bytes")).text, name);
        if (json_get_integer(consumer, "failed_files") > 0)
            print_line("failed", "%" PRId64 " files for %s; `settlefs flush` tries them again",
                       json_get_integer(consumer, "failed_files"), name);
        if (text_equals(json_get_text(consumer, "kind", ""), "dropped"))
            print_line("dropped",
                       "%s has left the configuration; its files are kept until it is back, or "
                       "until `settlefs forget`",
                       name);
        int64_t owed = json_get_integer(consumer, "owed_files");
        const char *failure = json_get_text(consumer, "last_error", NULL);
        AUTO_FREE char *files = xasprintf("%" PRId64, owed);
        AUTO_FREE char *missed = xasprintf("%" PRId64, json_get_integer(consumer, "missed"));
        AUTO_FREE char *error = xasprintf("%s %s", json_get_text(consumer, "last_error_time", ""),
                                          failure ? failure : "");
        TABLE_ROW(
            &table, name, files, readable_size(json_get_integer(consumer, "owed_bytes")).text,
            owed ? readable_duration(json_get_integer(consumer, "oldest_age_seconds") * 1000).text
                 : "-",
            missed, failure ? error : "");
    }
    if (json_object_size(consumers) > 0)
        printf("\n");
    table_finish(&table);
}

static void print_writers(const json_t *writers)
{
    struct table table = {.headings = {"WRITER", ">PID", "PATH", ">UNROUTED", "NOTE"}};
    for (size_t i = 0; i < json_array_size(writers); i++) {
        const json_t *writer = json_array_get(writers, i);
        const char *failure = json_get_text(writer, "error", NULL);
        int64_t opener = json_get_integer(writer, "pid");
        AUTO_FREE char *pid = opener ? xasprintf("%" PRId64, opener) : xstrdup("-");
        AUTO_FREE char *note = failure ? xasprintf("failing: %s", failure)
                                       : xstrdup(json_is_true(json_object_get(writer, "orphan"))
                                                     ? "opened under an earlier mount"
                                                     : "");
        TABLE_ROW(&table, json_get_text(writer, "name", ""), pid, json_get_text(writer, "path", ""),
                  readable_size(json_get_integer(writer, "unrouted_bytes")).text, note);
    }
    if (json_array_size(writers) > 0)
        printf("\n");
    table_finish(&table);
}

static void print_commands(const json_t *commands)
{
    const json_t *failing = json_object_get(commands, "failing");
    print_line("commands", "%" PRId64 " succeeded, %" PRId64 " waiting, %" PRId64 " failures",
               json_get_integer(commands, "succeeded"), json_get_integer(commands, "waiting"),
               json_get_integer(commands, "failures"));
    for (size_t i = 0; i < json_array_size(failing); i++) {
        const json_t *job = json_array_get(failing, i);
        print_line("failing", "on.completed for %s, at try %" PRId64 ": %s",
                   json_get_text(job, "path", ""), json_get_integer(job, "tries"),
                   json_get_text(job, "error", ""));
    }
}

static void print_metrics(json_t *status)
{
    AUTO_BUFFER struct buffer text = {0};
    metrics_format(status, &text);
    printf("%s", buffer_text(&text));
}

static void print_summary(const json_t *status)
{
    const char *time = json_get_text(status, "time", "");

    int64_t now = 0;
    (void)timestamp_parse_iso(slice_of(time), ZONE_LOCAL, &now); /* the daemon wrote it */
    print_line("mount", "%s, of %s", json_get_text(status, "mountpoint", ""),
               json_get_text(status, "source", ""));
    print_line("clock", "%s%s", time,
               json_is_true(json_object_get(status, "rehearsal")) ? " (rehearsal)" : "");
    print_line("passthrough", "%s",
               json_is_true(json_object_get(status, "passthrough")) ? "on" : "off");
    if (json_get_text(status, "reload_failure", NULL))
        print_line("reload", "failed, so the old settings are in force: %s",
                   json_get_text(status, "reload_failure", ""));
    if (json_get_text(status, "restart_failure", NULL))
        print_line("restart", "failed, so the old program goes on: %s",
                   json_get_text(status, "restart_failure", ""));
    if (json_get_integer(status, "restarts") > 0)
        print_line("restarts", "%" PRId64 ", the last at %s: %s",
                   json_get_integer(status, "restarts"),
                   json_get_text(status, "last_restart_time", ""),
                   json_get_text(status, "last_restart_cause", ""));
    print_line(
        "records", "%" PRId64 " (%s), %" PRId64 " late, %" PRId64 " errors, %" PRId64 " skipped",
        json_get_integer(status, "records"), readable_size(json_get_integer(status, "bytes")).text,
        json_get_integer(status, "late"), json_get_integer(status, "errors"),
        json_get_integer(status, "skipped"));
    print_line("files",
               "%zu open, %" PRId64 " published, %" PRId64 " closed early, %" PRId64 " lost",
               json_array_size(json_object_get(status, "open_files")),
               json_get_integer(status, "published"), json_get_integer(status, "closed_early"),
               json_get_integer(status, "lost"));
    if (json_get_integer(status, "stranded") > 0)
        print_line("stranded", "%" PRId64 " temporary files of no known writer; the log names them",
                   json_get_integer(status, "stranded"));
    print_uploads(json_object_get(status, "uploads"));
    print_markers(json_object_get(status, "waiting_markers"));
    print_commands(json_object_get(status, "commands"));
    print_retention(json_object_get(status, "retention"));
    print_source(json_object_get(status, "unreadable"), json_object_get(status, "digests"));
    print_consumers(json_object_get(status, "consumers"));
    print_writers(json_object_get(status, "open_writers"));
    print_open_files(json_object_get(status, "open_files"), now);
}

enum exit_status run_status(struct arguments *arguments)
{
    json_auto_t *status = NULL;
    struct error error;
    json_t *request = client_request("status");
    json_put(request, "files", json_boolean(arguments->prometheus));
    if (client_ask(arguments->operands[0], request, &status, &error) < 0)
        return command_failed(&error);
    if (arguments->json)
        print_json(json_incref(status));
    else if (arguments->prometheus)
        print_metrics(status);
    else
        print_summary(status);
    return STATUS_DONE;
}
