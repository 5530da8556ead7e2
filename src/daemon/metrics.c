#include "daemon/metrics.h"

#include <inttypes.h>

#include "base/text.h"

static const struct metric {
    /* In the status. A step *LABEL goes to every member, whose name is that label's value. An array
     * counts as its size, and text as 1. */
    const char *path;
    const char *name; /* a counter if it ends in _total */
    const char *help;
} metrics[] = {
    {"records", "records_total", "Records accepted by the sink."},
    {"bytes", "bytes_total", "Bytes accepted by the sink."},
    {"late", "late_records_total", "Records that came after their deadline."},
    {"errors", "error_records_total", "Records and files set aside."},
    {"skipped", "skipped_lines_total",
     "Lines dropped by sink.record.skip.pattern, and titles of tables."},
    {"published", "published_files_total", "Local files given their final names."},
    {"closed_early", "closed_early_total",
     "Files closed at sink.max.open.files or to free the spool."},
    {"lost", "lost_files_total", "Open files removed underneath, beyond rescue."},
    {"stranded", "stranded_files", "Temporary files of no known writer, left alone."},
    {"writers", "writers", "Open files in the sink."},
    {"open_files", "open_files", "Output files that are not final yet."},
    {"failed_reloads", "failed_reloads_total", "Reloads refused for a bad configuration."},
    {"restarts", "restarts_total", "Servers replaced, after a crash or on purpose."},
    {"uploads/queued", "upload_queue_files", "Files waiting for delivery."},
    {"uploads/queued_bytes", "upload_queue_bytes", "Bytes waiting for delivery."},
    {"uploads/oldest_age_seconds", "upload_queue_age_seconds", "How long the oldest has waited."},
    {"uploads/delivered", "uploads_total", "Files delivered to remote stores."},
    {"uploads/failures", "upload_failures_total", "Tries at delivery that failed."},
    {"commands/waiting", "commands_waiting", "Files whose on.completed has yet to succeed."},
    {"commands/failures", "command_failures_total", "Runs of on.completed that failed."},
    {"retention/files", "expired_files_total", "Files that retention has deleted or moved."},
    {"retention/bytes", "expired_bytes_total", "The bytes of those files."},
    {"retention/failures", "retention_failures_total", "Tries at taking a file that failed."},
    {"requests/total", "requests_total", "Requests from the kernel."},

    {"reload_failure", "reload_failing", "1 if the last reload was refused."},
    {"restart_failure", "restart_failing", "1 if the last restart was refused, or failed."},
    {"failing_files", "failing_files", "Output files and writers that cannot go on."},
    {"sinks/*sink/records", "sink_records_total", "Records accepted, by named sink."},
    {"sinks/*sink/late", "sink_late_records_total", "Late records, by named sink."},
    {"sinks/*sink/errors/*cause", "sink_error_records_total",
     "Records and files set aside, by named sink and cause."},
    {"files/states/*state", "files", "Files in the source, by state."},
    {"files/overdue", "overdue_files", "Files that are pending although their time has come."},
    {"unreadable/count", "unreadable_entries", "Entries of the source that cannot be looked at."},
    {"digests/waiting_files", "digest_queue_files", "Completed files that wait to be read."},
    {"digests/waiting_bytes", "digest_queue_bytes", "The bytes of those files."},
    {"digests/failing", "digest_failing_files", "Those of them that cannot be read."},
    {"consumers/*consumer/owed_files", "consumer_owed_files", "Files that a consumer is owed."},
    {"consumers/*consumer/owed_bytes", "consumer_owed_bytes", "The bytes of those files."},
    {"consumers/*consumer/failed_files", "consumer_failed_files",
     "Owed files that have used up consumer.attempts."},
    {"consumers/*consumer/held_files", "consumer_held_files",
     "Owed files that are gone from the source."},
    {"consumers/*consumer/held_bytes", "consumer_held_bytes", "The bytes of those files."},
    {"consumers/*consumer/oldest_timestamp", "consumer_oldest_timestamp_seconds",
     "Since when the oldest has been owed; 0 if none is."},
    {"consumers/*consumer/acknowledged", "consumer_acknowledged_total",
     "Files that a consumer has acknowledged."},
    {"consumers/*consumer/missed", "consumer_missed_total",
     "Owed files that were removed and could not be held."},
    {"uploads/destinations/*destination/queued", "destination_queue_files",
     "Files waiting for delivery, by destination."},
    {"uploads/destinations/*destination/error", "destination_failing",
     "1 if the last try at a destination failed."},
};

static char *add_label(const char *labels, struct slice name, const char *value)
{
    struct buffer out = {0};
    buffer_printf(&out, "%s%s%.*s=\"", labels, *labels ? "," : "", (int)name.size, name.data);
    /* The format has an escape for a line feed, and for no other control character. */
    AUTO_FREE char *lines = xstrdup(value);
    for (char *rest = lines; rest;) {
        AUTO_FREE char *line = text_printable(strsep(&rest, "\n"));
        for (const char *c = line; *c; c++) {
            if (*c == '\\' || *c == '"')
                buffer_add_byte(&out, '\\');
            buffer_add_byte(&out, *c);
        }
        buffer_add_text(&out, rest ? "\\n" : "");
    }
    buffer_add_byte(&out, '"');
    return buffer_take(&out);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a path of the table */
static void add_samples(const char *name, json_t *value, const char *path, const char *labels,
                        struct buffer *out)
{
    if (!*path) {
        int64_t number = json_is_array(value) ? (int64_t)json_array_size(value)
                                              : json_is_string(value) + json_integer_value(value);
        buffer_printf(out, "settlefs_%s{%s} %" PRId64 "\n", name, labels, number);
        return;
    }
    const struct slice step = {path, strcspn(path, "/")};
    const char *rest = path + step.size + (path[step.size] == '/');
    if (*path != '*') {
        AUTO_FREE char *field = xmemdup(step.data, step.size);
        add_samples(name, json_object_get(value, field), rest, labels, out);
        return;
    }
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach (value, key, member) {
        AUTO_FREE char *more = add_label(labels, slice_from(step, 1), key);
        add_samples(name, member, rest, more, out);
    }
}

void metrics_format(json_t *status, struct buffer *out)
{
    AUTO_FREE char *labels =
        add_label("", slice_of("mount"), json_get_text(status, "mountpoint", ""));
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        buffer_printf(out, "# HELP settlefs_%s %s\n# TYPE settlefs_%s %s\n", metric->name,
                      metric->help, metric->name,
                      text_ends_with(metric->name, "_total") ? "counter" : "gauge");
        add_samples(metric->name, status, metric->path, labels, out);
    }
}
