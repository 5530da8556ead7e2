#include <inttypes.h>
#include <stdio.h>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"
#include "time/timestamp.h"
#include "util/text.h"
#include "util/units.h"

static const struct metric {
    const char *group, *field; /* in the status; no group is the top level */
    const char *name;          /* a counter if it ends in _total */
    const char *help;
} metrics[] = {
    {NULL, "records", "records_total", "Records accepted by the sink."},
    {NULL, "bytes", "bytes_total", "Bytes accepted by the sink."},
    {NULL, "late", "late_records_total", "Records that came after their deadline."},
    {NULL, "errors", "error_records_total", "Records and files set aside."},
    {NULL, "skipped", "skipped_lines_total",
     "Lines dropped by sink.record.skip.pattern, and titles of tables."},
    {NULL, "published", "published_files_total", "Local files given their final names."},
    {NULL, "closed_early", "closed_early_total",
     "Files closed at sink.max.open.files or to free the spool."},
    {NULL, "lost", "lost_files_total", "Open files removed underneath, beyond rescue."},
    {NULL, "stranded", "stranded_files", "Temporary files of no known writer, left alone."},
    {NULL, "writers", "writers", "Open files in the sink."},
    {NULL, "open_files", "open_files", "Output files that are not final yet."},
    {NULL, "failed_reloads", "failed_reloads_total", "Reloads refused for a bad configuration."},
    {NULL, "restarts", "restarts_total", "Servers replaced, after a crash or on purpose."},
    {"uploads", "queued", "upload_queue_files", "Files waiting for delivery."},
    {"uploads", "queued_bytes", "upload_queue_bytes", "Bytes waiting for delivery."},
    {"uploads", "oldest_age_seconds", "upload_queue_age_seconds",
     "How long the oldest has waited."},
    {"uploads", "delivered", "uploads_total", "Files delivered to remote stores."},
    {"uploads", "failures", "upload_failures_total", "Tries at delivery that failed."},
    {"commands", "waiting", "commands_waiting", "Files whose on.completed has yet to succeed."},
    {"commands", "failures", "command_failures_total", "Runs of on.completed that failed."},
    {"retention", "files", "expired_files_total", "Files that retention has deleted or moved."},
    {"retention", "bytes", "expired_bytes_total", "The bytes of those files."},
    {"retention", "failures", "retention_failures_total", "Tries at taking a file that failed."},
    {"requests", "total", "requests_total", "Requests from the kernel."},
};

static void print_metrics(const json_t *status)
{
    AUTO_BUFFER struct buffer label = {0};
    for (const char *c = json_get_text(status, "mountpoint", ""); *c; c++) {
        if (*c == '\\' || *c == '"' || *c == '\n')
            buffer_add_byte(&label, '\\');
        buffer_add_byte(&label, (char)(*c == '\n' ? 'n' : *c));
    }
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        const json_t *value = json_object_get(
            metric->group ? json_object_get(status, metric->group) : status, metric->field);
        printf("# HELP settlefs_%s %s\n", metric->name, metric->help);
        printf("# TYPE settlefs_%s %s\n", metric->name,
               text_ends_with(metric->name, "_total") ? "counter" : "gauge");
        printf("settlefs_%s{mount=\"%s\"} %" PRId64 "\n", metric->name, buffer_text(&label),
               json_is_array(value) ? (int64_t)json_array_size(value)
                                    : (int64_t)json_integer_value(value));
    }
}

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

static void print_summary(const json_t *status)
{
    const char *time = json_get_text(status, "time", "");
    const json_t *hooks = json_object_get(status, "commands");
    int64_t now = 0;
    (void)timestamp_parse_iso(slice_of(time), ZONE_LOCAL, &now); /* the daemon wrote it */
    print_line("mount", "%s, of %s", json_get_text(status, "mountpoint", ""),
               json_get_text(status, "source", ""));
    print_line("clock", "%s%s", time,
               json_is_true(json_object_get(status, "rehearsal")) ? " (rehearsal)" : "");
    print_line("passthrough", "%s",
               json_is_true(json_object_get(status, "passthrough")) ? "on" : "off");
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
    print_line("commands", "%" PRId64 " succeeded, %" PRId64 " waiting, %" PRId64 " failures",
               json_get_integer(hooks, "succeeded"), json_get_integer(hooks, "waiting"),
               json_get_integer(hooks, "failures"));
    print_retention(json_object_get(status, "retention"));
    print_consumers(json_object_get(status, "consumers"));
    print_writers(json_object_get(status, "open_writers"));
    print_open_files(json_object_get(status, "open_files"), now);
}

enum exit_status run_status(struct arguments *arguments)
{
    json_auto_t *status = NULL;
    struct error error;
    if (client_ask(arguments->operands[0], client_request("status"), &status, &error) < 0)
        return command_failed(&error);
    if (arguments->json)
        print_json(json_incref(status));
    else if (arguments->prometheus)
        print_metrics(status);
    else
        print_summary(status);
    return STATUS_DONE;
}
