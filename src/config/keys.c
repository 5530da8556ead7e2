#include "config/keys.h"

#include <ctype.h>

#include "base/text.h"

#define RULE_KEY (IN_TOP | IN_RULE)
#define SINK_KEY (IN_TOP | IN_SINK)
#define CHOICES(...)                                                                               \
    .choices = (const char *const[])                                                               \
    {                                                                                              \
        __VA_ARGS__, NULL                                                                          \
    }

/* clang-format off */
const struct key_info key_table[KEY_COUNT] = {
    [KEY_STRATEGY] = {"fs.completion.strategy.class", TYPE_TEXT, RULE_KEY, NULL,
        .help = "What decides that a file is finished: eof, scheduled, daily, published, idle, "
                "closed, marker, superseded, rotated, never, all, any, a File Pulse class name, or "
                "a plug-in. Unless set, rotated if there are consumers or retention; otherwise, "
                "and in a Kafka Connect connector file, eof."},
    [KEY_STRATEGIES] = {"completion.strategies", TYPE_LIST, RULE_KEY, NULL,
        .help = "The strategies that all or any combines."},
    [KEY_PERIOD] = {"completion.schedule.period", TYPE_CHOICE, RULE_KEY, "DAILY",
        .help = "The stretch of time that one file covers.",
        CHOICES("HOURLY", "DAILY", "WEEKLY", "MONTHLY")},
    [KEY_SCHEDULE_TIME] = {"completion.schedule.time", TYPE_TIME_OF_DAY, RULE_KEY, "00:01:00",
        .help = "The time on the first day after the period at which a file completes. For "
                "HOURLY, that long after the hour ends."},
    [KEY_DATE_PATTERN] = {"completion.schedule.date.pattern", TYPE_REGEX, RULE_KEY,
        ".*?(\\d{4}-\\d{2}-\\d{2}).*",
        .help = "Its first group is the date. It must match the whole name or, failing that, the "
                "whole path with a leading slash."},
    [KEY_DATE_FORMAT] = {"completion.schedule.date.format", TYPE_DATE_PATTERN, RULE_KEY,
        "yyyy-MM-dd",
        .help = "How that date is written; or epoch, for seconds or milliseconds since 1970."},
    [KEY_SCHEDULE_ZONE] = {"completion.schedule.time.zone", TYPE_ZONE, RULE_KEY, "local",
        .help = "The zone of those dates and times: local, a name such as Europe/Paris, or an "
                "offset."},
    [KEY_WEEK_START] = {"completion.schedule.week.start.day", TYPE_CHOICE, RULE_KEY, "MONDAY",
        .help = "The first day of a week.",
        CHOICES("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")},
    [KEY_WEEK_MIN_DAYS] = {"completion.schedule.week.min.days", TYPE_COUNT, RULE_KEY, NULL,
        .help = "The days of a new year that its week 1 must hold. Unless set, 4 if weeks start "
                "on Monday, else 1.",
        .lowest = 1, .highest = 7},
    [KEY_DAILY_TIME] = {"daily.completion.schedule.time", TYPE_TIME_OF_DAY, RULE_KEY, NULL,
        .help = "An old name of completion.schedule.time, which wins over it."},
    [KEY_DAILY_PATTERN] = {"daily.completion.schedule.date.pattern", TYPE_REGEX, RULE_KEY, NULL,
        .help = "An old name of completion.schedule.date.pattern, which wins over it."},
    [KEY_DAILY_FORMAT] = {"daily.completion.schedule.date.format", TYPE_DATE_PATTERN, RULE_KEY,
        NULL,
        .help = "An old name of completion.schedule.date.format, which wins over it."},
    [KEY_IDLE_TIMEOUT] = {"completion.idle.timeout", TYPE_DURATION, RULE_KEY, "60s",
        .help = "How long a file must stay unmodified, for idle."},
    [KEY_MARKER_NAME] = {"completion.marker.name", TYPE_NAME_TEMPLATE, RULE_KEY,
        "${file:name()}.done",
        .help = "The name that must exist beside a file, for marker."},
    [KEY_SERIES_PATTERN] = {"completion.series.pattern", TYPE_REGEX, RULE_KEY, NULL,
        .help = "Searched in a name, its one group splits a directory into series, for "
                "superseded."},
    [KEY_READER_USERS] = {"completion.reader.users", TYPE_LIST, RULE_KEY, NULL,
        .help = "The users, by name or number, whose reads move the offset. Unless set, all."},
    [KEY_ON_COMPLETED] = {"on.completed", TYPE_COMMAND, RULE_KEY, NULL,
        .help = "A program and its arguments, run with the path of each completed file."},
    [KEY_ON_COMPLETED_TIMEOUT] = {"on.completed.timeout", TYPE_DURATION, RULE_KEY | IN_CONSUMER,
        "1h",
        .help = "After this long, that program, or a consumer's command or converter, is killed "
                "and tried again later. 0 is off.",
        .lowest = -1},
    [KEY_RECURSIVE] = {"fs.listing.recursive.enabled", TYPE_CHOICE, RULE_KEY, NULL,
        .help = "If false, files in subdirectories are never completed. Unless set, true.",
        CHOICES("false", "true")},
    [KEY_FILTERS] = {"fs.listing.filters", TYPE_LIST, RULE_KEY, NULL,
        .help = "File Pulse's filter classes. A file that one of them leaves out is never "
                "completed."},
    [KEY_FILTER_REGEX] = {"file.filter.regex.pattern", TYPE_REGEX, RULE_KEY, NULL,
        .help = "What the whole name must match, for RegexFileListFilter."},
    [KEY_FILTER_MIN_AGE] = {"file.filter.minimum.age.ms", TYPE_COUNT, RULE_KEY, NULL,
        .help = "A file must be older than this, for LastModifiedFileListFilter. Unless set, 0."},
    [KEY_FILTER_MAX_AGE] = {"file.filter.maximum.age.ms", TYPE_COUNT, RULE_KEY, NULL,
        .help = "A file must be younger than this, for LastModifiedFileListFilter."},
    [KEY_FILTER_MIN_SIZE] = {"file.filter.minimum.size.bytes", TYPE_COUNT, RULE_KEY, NULL,
        .help = "The smallest size that SizeFileListFilter accepts."},
    [KEY_FILTER_MAX_SIZE] = {"file.filter.maximum.size.bytes", TYPE_COUNT, RULE_KEY, NULL,
        .help = "The largest size that SizeFileListFilter accepts."},
    [KEY_FILTER_DATE_REGEX] = {"file.filter.date.regex.extractor.pattern", TYPE_REGEX, RULE_KEY,
        NULL,
        .help = "Searched in the file's URI, its first group is the date for "
                "DateInFilenameFileListFilter."},
    [KEY_FILTER_DATE_FORMAT] = {"file.filter.date.formatter.pattern", TYPE_DATE_PATTERN, RULE_KEY,
        NULL,
        .help = "How that date is written. Unless set, yyyy-MM-dd."},
    [KEY_FILTER_MIN_DATE] = {"file.filter.date.min.date", TYPE_TEXT, RULE_KEY, NULL,
        .help = "The first date that it accepts, as yyyy-MM-dd."},
    [KEY_FILTER_MAX_DATE] = {"file.filter.date.max.date", TYPE_TEXT, RULE_KEY, NULL,
        .help = "The first date that it no longer accepts, as yyyy-MM-dd."},
    [KEY_KEEP] = {"retention.keep", TYPE_DURATION, RULE_KEY, NULL,
        .help = "A completed file that no consumer is owed is deleted this long after its last "
                "modification. 0 is off.",
        .lowest = -1},
    [KEY_MOVE_TO] = {"retention.move.to", TYPE_DIRECTORY_TEMPLATE, RULE_KEY, NULL,
        .help = "Retention moves files here instead of deleting them: below the source, or an "
                "absolute path."},
    [KEY_MATCH] = {"match", TYPE_GLOBS, IN_RULE | IN_CONSUMER, NULL,
        .help = "The paths that a rule or a consumer is for: a gitignore glob or a list of them, "
                "with ! for exceptions and {a,b} for alternatives."},
    [KEY_CONSUMER_DESTINATION] = {"consumer.destination", TYPE_TEXT, IN_CONSUMER, NULL,
        .help = "A remote store, written as for sink.destination, to which each file is "
                "delivered."},
    [KEY_CONSUMER_DIRECTORY] = {"consumer.directory.template", TYPE_DIRECTORY_TEMPLATE,
        IN_CONSUMER, NULL,
        .help = "Where a file goes below the destination, by its modification time, its path and "
                "the host's name. Unless set, to its directory in the source."},
    [KEY_CONSUMER_COMPRESSION] = {"consumer.compression", TYPE_CHOICE, IN_CONSUMER, "none",
        .help = "Applied on the way to the destination, to a file that is not compressed yet. Its "
                "name gains .gz or .zst.",
        CHOICES("none", "gzip", "zstd")},
    [KEY_CONSUMER_CONVERT] = {"consumer.convert", TYPE_COMMAND, IN_CONSUMER, NULL,
        .help = "A program and its arguments, run with an input and an output path. The "
                "destination gets what it writes."},
    [KEY_CONSUMER_SUFFIX] = {"consumer.convert.suffix", TYPE_TEXT, IN_CONSUMER, NULL,
        .help = "Takes the place of a converted file's extension. It gets a leading dot if it has "
                "none."},
    [KEY_CONSUMER_COMMAND] = {"consumer.command", TYPE_COMMAND, IN_CONSUMER, NULL,
        .help = "A program and its arguments, run with each file's path in the outbox. Exit "
                "status 0 acknowledges the file."},
    [KEY_CONSUMER_PARALLEL] = {"consumer.parallel", TYPE_COUNT, IN_CONSUMER, NULL,
        .help = "How many files a command or a destination gets at once. With 1 they go strictly "
                "oldest first. Unless set, 8 for a command, and sink.spool.transfers for a "
                "destination.",
        .lowest = 1, .highest = 64},
    [KEY_CONSUMER_ATTEMPTS] = {"consumer.attempts", TYPE_COUNT, IN_CONSUMER, "0",
        .help = "After this many failures a file is failed: still owed and kept, but tried again "
                "only at settlefs flush. 0 is for ever."},
    [KEY_CONSUMER_USER] = {"consumer.user", TYPE_TEXT, IN_CONSUMER, NULL,
        .help = "A user, by name or number, who may acknowledge files in the outbox without "
                "write access to the source."},
    [KEY_CONSUMER_ARCHIVE] = {"consumer.archive", TYPE_CHOICE, IN_CONSUMER, "false",
        .help = "If true, files stay at the destination. settlefs writes manifests there, checks a "
                "file there before retention takes it, and reads it back from there.",
        CHOICES("false", "true")},
    [KEY_CONSUMER_SINK] = {"consumer.sink", TYPE_TEXT, IN_CONSUMER, NULL,
        .help = "A named sink. The logs that match covers are followed into it while they grow, "
                "each record once."},
    [KEY_DIRECTORY_TEMPLATE] = {"sink.directory.template", TYPE_DIRECTORY_TEMPLATE, SINK_KEY,
        "out/${file:dir()}/${YYYY()}-${MM()}-${DD()}-${hh()}",
        .help = "Where records go: below the source, or an absolute path. With no variable and "
                "no final slash, it names one output file. Unless it is set, a named sink "
                "writes below out/NAME/."},
    [KEY_PREFIX] = {"sink.files.prefix", TYPE_NAME_TEMPLATE, SINK_KEY, "${file:stem()}",
        .help = "The start of an output file's name."},
    [KEY_SUFFIX] = {"sink.files.suffix", TYPE_NAME_TEMPLATE, SINK_KEY, "${file:extension()}",
        .help = "The end of that name. It gets a leading dot if it has none."},
    [KEY_CURRENT_LINK] = {"sink.current.link", TYPE_DIRECTORY_TEMPLATE, SINK_KEY, NULL,
        .help = "A symbolic link to the newest output file, for tail -F: below the source, or an "
                "absolute path."},
    [KEY_TIME_BASIS] = {"sink.time.basis", TYPE_TIME_BASIS, SINK_KEY, "${time:now()}",
        .help = "A record's time: its arrival, or a template of its fields and attributes."},
    [KEY_TIME_FORMAT] = {"sink.time.format", TYPE_DATE_PATTERN, SINK_KEY, NULL,
        .help = "How that time is written, or epoch. Unless set, ISO 8601, epoch times and the "
                "usual spellings with a month's name are recognised."},
    [KEY_TIME_ZONE] = {"sink.time.zone", TYPE_ZONE, SINK_KEY, "local",
        .help = "The zone of directories, and of record times that name none: local, a name such "
                "as Europe/Paris, or an offset."},
    [KEY_LATE_LIMIT] = {"sink.late.record.time.limit", TYPE_DURATION, SINK_KEY, "3600",
        .help = "How long an output file stays open after its window has ended."},
    [KEY_LATE_ACTION] = {"sink.late.record.action", TYPE_CHOICE, SINK_KEY, "divert",
        .help = "Whether a late record goes to the late directory or to its own.",
        CHOICES("divert", "accept")},
    [KEY_LATE_TEMPLATE] = {"sink.late.directory.template", TYPE_DIRECTORY_TEMPLATE, SINK_KEY,
        "late/${YYYY()}-${MM()}-${DD()}",
        .help = "Where late records go, by arrival time."},
    [KEY_ERROR_TEMPLATE] = {"sink.error.directory.template", TYPE_DIRECTORY_TEMPLATE, SINK_KEY,
        "errors/${YYYY()}-${MM()}-${DD()}",
        .help = "Where whatever cannot be routed goes, by arrival time."},
    [KEY_MAX_RECORDS] = {"sink.max.records", TYPE_COUNT, SINK_KEY, "0",
        .help = "An output file closes with this many records. 0 is off.",
        .lowest = -1},
    [KEY_MAX_FILE_SIZE] = {"sink.max.file.size", TYPE_SIZE, SINK_KEY, "0",
        .help = "An output file closes rather than grow past this. 0 is off.",
        .lowest = -1},
    [KEY_MAX_FILE_AGE] = {"sink.max.file.age", TYPE_DURATION, SINK_KEY, "0",
        .help = "An output file closes this long after its first record. 0 is off.",
        .lowest = -1},
    [KEY_SINK_IDLE_TIMEOUT] = {"sink.idle.timeout", TYPE_DURATION, SINK_KEY, "0",
        .help = "An output file closes this long after its last record. 0 is off.",
        .lowest = -1},
    [KEY_SYNC_INTERVAL] = {"sink.sync.interval", TYPE_DURATION, SINK_KEY, "0",
        .help = "A record is synced at most this long after it is routed, though its writer never "
                "calls fsync. 0 is off.",
        .lowest = -1},
    [KEY_PUBLISH_ON_CLOSE] = {"sink.publish.on.close", TYPE_CHOICE, SINK_KEY, "auto",
        .help = "Whether output files close with their last writer. Under auto they do, unless "
                "it was appending.",
        CHOICES("auto", "always", "never")},
    [KEY_JOURNAL] = {"sink.journal", TYPE_CHOICE, SINK_KEY, "auto",
        .help = "Whether the kernel appends a program's writes to a journal, from which they are "
                "routed. Under auto it does wherever every promise can be kept.",
        CHOICES("auto", "never")},
    [KEY_DATA_FORMAT] = {"sink.data.format", TYPE_CHOICE, SINK_KEY, NULL,
        .help = "How bytes are cut into records. Unless set, text; or if a field is used and no "
                "pattern is set, delimited for a .csv or .tsv name and json for any other.",
        CHOICES("text", "json", "delimited", "whole_file")},
    [KEY_HEADER] = {"sink.delimited.header", TYPE_LIST, SINK_KEY, "first",
        .help = "Where the names of columns are: first, for the first row; none, so that they are "
                "/0, /1 and so on; or a list of them."},
    [KEY_RECORD_PATTERN] = {"sink.record.pattern", TYPE_REGEX, SINK_KEY, NULL,
        .help = "Searched in a text record, its named groups are the fields."},
    [KEY_START_PATTERN] = {"sink.record.start.pattern", TYPE_REGEX, SINK_KEY, NULL,
        .help = "Lines in which this is not found belong to the record before."},
    [KEY_SKIP_PATTERN] = {"sink.record.skip.pattern", TYPE_REGEX, SINK_KEY, NULL,
        .help = "Lines in which this is found are dropped, and counted."},
    [KEY_COMPRESSION] = {"sink.compression", TYPE_CHOICE, SINK_KEY, "none",
        .help = "Applied when an output file closes. Its name gains .gz or .zst.",
        CHOICES("none", "gzip", "zstd")},
    [KEY_SUCCESS_MARKER] = {"sink.success.marker", TYPE_TEXT, SINK_KEY, NULL,
        .help = "An empty file of this name is made in a directory once its deadline has passed "
                "and its files are final."},
    [KEY_MARKER_HOSTS] = {"sink.success.marker.hosts", TYPE_LIST, SINK_KEY, NULL,
        .help = "The hosts that write to one destination. The marker waits until each has "
                "delivered its files."},
    [KEY_MARKER_HOST] = {"sink.success.marker.host", TYPE_TEXT, SINK_KEY, NULL,
        .help = "Which of those hosts this mount is. Unless set, the machine's name."},
    [KEY_DESTINATION] = {"sink.destination", TYPE_TEXT, SINK_KEY, "local",
        .help = "local, hdfs://HOST:PORT/PATH, s3://BUCKET/PATH, "
                "abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH or rclone:REMOTE:PATH."},
    [KEY_SPOOL_MAX_SIZE] = {"sink.spool.max.size", TYPE_SIZE, IN_TOP, "10GiB",
        .help = "The most that may wait for remote stores. While it is full and delivery fails, "
                "writers get ENOSPC. 0 is off.",
        .lowest = -1},
    [KEY_TRANSFERS] = {"sink.spool.transfers", TYPE_COUNT, IN_TOP, "8",
        .help = "How many files are delivered to each destination at once.",
        .lowest = 1, .highest = 64},
    [KEY_STALL_TIMEOUT] = {"sink.spool.stall.timeout", TYPE_DURATION, IN_TOP, "60s",
        .help = "A transfer that makes no progress for this long is ended and tried again.",
        .lowest = 1},
    [KEY_ALLOW_READABLE] = {"sink.spool.allow.readable", TYPE_CHOICE, IN_TOP, "false",
        .help = "If true, a file that not everyone may read is also delivered to HDFS, where it "
                "gets the mode 0644.",
        CHOICES("false", "true")},
    [KEY_MAX_OPEN_FILES] = {"sink.max.open.files", TYPE_COUNT, IN_TOP, "20000",
        .help = "With more output files open than this, the one written longest ago closes early.",
        .lowest = 1, .highest = 1000000},
    [KEY_RETAINED_SIZE] = {"retention.max.size", TYPE_SIZE, IN_TOP, NULL,
        .help = "While completed files hold more than this, the oldest that no consumer is owed "
                "is deleted. 0 is off.",
        .lowest = -1},
    [KEY_METRICS_FILE] = {"metrics.file", TYPE_TEXT, IN_TOP, NULL,
        .help = "A file that is kept up to date with the metrics, for node_exporter's textfile "
                "collector. It must be outside the source and the mount."},
    [KEY_TIMEZONE] = {"timezone", TYPE_ZONE_NAME, IN_TOP, NULL,
        .help = "The local time zone. Unless set, that of TZ or of the system."},
    [KEY_PARAMETERS] = {"parameters", TYPE_PARAMETERS, SINK_KEY, NULL,
        .help = "Names and their values, which templates use as ${NAME}."},
    [KEY_RULES] = {"rules", TYPE_RULES, IN_TOP, NULL,
        .help = "Completion settings by path. The first match wins, and inherits from the top "
                "level."},
    [KEY_SINKS] = {"sinks", TYPE_SINKS, IN_TOP, NULL,
        .help = "Sink settings for the directories of these names in the sink. They inherit from "
                "the top level."},
    [KEY_CONSUMERS] = {"consumers", TYPE_CONSUMERS, IN_TOP, NULL,
        .help = "Who is owed each completed file, by name."},
};
/* clang-format on */

enum key key_find(const char *name)
{
    enum key key = 0;
    while (key < KEY_COUNT && !text_equals(key_table[key].name, name))
        key++;
    return key;
}

bool key_in_own_namespace(const char *name)
{
    static const char *const prefixes[] = {"completion.", "sink.", "daily.completion.",
                                           "fs.completion.", "on.completed"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(name, prefixes[i]))
            return true;
    return false;
}

enum key key_meant(const char *name)
{
    struct slice trimmed = slice_trim(slice_of(name));
    AUTO_FREE char *plain = xmemdup(trimmed.data, MIN(trimmed.size, 100));
    for (char *c = plain; *c; c++)
        *c = (char)(*c == '_' || *c == '-' ? '.' : tolower((unsigned char)*c));
    enum key nearest = KEY_COUNT;
    size_t least = SIZE_MAX;
    for (enum key key = 0; key < KEY_COUNT; key++) {
        size_t distance = text_distance(plain, key_table[key].name);
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    size_t slips = strlen(plain) < 8 ? 1 : 2;
    return least <= slips || key_in_own_namespace(plain) ? nearest : KEY_COUNT;
}
