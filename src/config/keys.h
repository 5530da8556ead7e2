/* The one table of configuration keys, behind parsing, checking, --help and the schema. */
#pragma once

#include <stdbool.h>

enum key {
    KEY_STRATEGY,
    KEY_STRATEGIES,
    KEY_PERIOD,
    KEY_SCHEDULE_TIME,
    KEY_DATE_PATTERN,
    KEY_DATE_FORMAT,
    KEY_SCHEDULE_ZONE,
    KEY_WEEK_START,
    KEY_WEEK_MIN_DAYS,
    KEY_DAILY_TIME,
    KEY_DAILY_PATTERN,
    KEY_DAILY_FORMAT,
    KEY_IDLE_TIMEOUT,
    KEY_MARKER_NAME,
    KEY_SERIES_PATTERN,
    KEY_READER_USERS,
    KEY_ON_COMPLETED,
    KEY_ON_COMPLETED_TIMEOUT,
    KEY_RECURSIVE,
    KEY_FILTERS,
    KEY_FILTER_REGEX,
    KEY_FILTER_MIN_AGE,
    KEY_FILTER_MAX_AGE,
    KEY_FILTER_MIN_SIZE,
    KEY_FILTER_MAX_SIZE,
    KEY_FILTER_DATE_REGEX,
    KEY_FILTER_DATE_FORMAT,
    KEY_FILTER_MIN_DATE,
    KEY_FILTER_MAX_DATE,
    KEY_KEEP,
    KEY_MOVE_TO,
    KEY_MATCH,
    KEY_CONSUMER_DESTINATION,
    KEY_CONSUMER_DIRECTORY,
    KEY_CONSUMER_COMPRESSION,
    KEY_CONSUMER_CONVERT,
    KEY_CONSUMER_SUFFIX,
    KEY_CONSUMER_COMMAND,
    KEY_CONSUMER_PARALLEL,
    KEY_CONSUMER_ATTEMPTS,
    KEY_CONSUMER_USER,
    KEY_CONSUMER_ARCHIVE,
    KEY_CONSUMER_SINK,
    KEY_DIRECTORY_TEMPLATE,
    KEY_PREFIX,
    KEY_SUFFIX,
    KEY_CURRENT_LINK,
    KEY_TIME_BASIS,
    KEY_TIME_FORMAT,
    KEY_TIME_ZONE,
    KEY_LATE_LIMIT,
    KEY_LATE_ACTION,
    KEY_LATE_TEMPLATE,
    KEY_ERROR_TEMPLATE,
    KEY_MAX_RECORDS,
    KEY_MAX_FILE_SIZE,
    KEY_MAX_FILE_AGE,
    KEY_SINK_IDLE_TIMEOUT,
    KEY_SYNC_INTERVAL,
    KEY_PUBLISH_ON_CLOSE,
    KEY_JOURNAL,
    KEY_DATA_FORMAT,
    KEY_HEADER,
    KEY_RECORD_PATTERN,
    KEY_START_PATTERN,
    KEY_SKIP_PATTERN,
    KEY_COMPRESSION,
    KEY_SUCCESS_MARKER,
    KEY_MARKER_HOSTS,
    KEY_MARKER_HOST,
    KEY_DESTINATION,
    KEY_SPOOL_MAX_SIZE,
    KEY_TRANSFERS,
    KEY_STALL_TIMEOUT,
    KEY_ALLOW_READABLE,
    KEY_MAX_OPEN_FILES,
    KEY_RETAINED_SIZE,
    KEY_METRICS_FILE,
    KEY_TIMEZONE,
    KEY_PARAMETERS,
    KEY_RULES,
    KEY_SINKS,
    KEY_CONSUMERS,
    KEY_COUNT,
};

enum key_type {
    TYPE_TEXT,
    TYPE_LIST,    /* an array, or text with commas */
    TYPE_COMMAND, /* an array, or a program alone */
    TYPE_GLOBS,   /* an array, or one glob */
    TYPE_CHOICE,
    TYPE_COUNT,
    TYPE_DURATION,
    TYPE_SIZE,
    TYPE_TIME_OF_DAY,
    TYPE_REGEX,
    TYPE_DATE_PATTERN,
    TYPE_DIRECTORY_TEMPLATE,
    TYPE_NAME_TEMPLATE,
    TYPE_TIME_BASIS,
    TYPE_ZONE,
    TYPE_ZONE_NAME,
    TYPE_PARAMETERS,
    TYPE_RULES,
    TYPE_SINKS,
    TYPE_CONSUMERS,
};

/* Where a key may stand. */
enum key_scope { IN_TOP = 1, IN_RULE = 2, IN_SINK = 4, IN_CONSUMER = 8 };

struct key_info {
    const char *name;
    enum key_type type;
    unsigned scopes;
    const char *fallback; /* the default; NULL if there is none */
    const char *help;
    const char *const *choices; /* TYPE_CHOICE, in the order of its enum */
    long lowest, highest;       /* numbers; 0 as the highest means no limit */
};

enum late_action { LATE_DIVERT, LATE_ACCEPT };
enum publish_on_close { PUBLISH_AUTO, PUBLISH_ALWAYS, PUBLISH_NEVER };
enum journal_use { JOURNAL_AUTO, JOURNAL_NEVER };
enum data_format { FORMAT_TEXT, FORMAT_JSON, FORMAT_DELIMITED, FORMAT_WHOLE_FILE };
/* Stored in the state database. */
enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZSTD };

/* Keys below this are a plug-in's own. */
#define PLUGIN_KEY_PREFIX "completion.plugin."

/* A parameter of templates is kept under this and its name. */
#define PARAMETER_KEY_PREFIX "parameters."

extern const struct key_info key_table[KEY_COUNT];

/* Each returns KEY_COUNT if there is no such key. */
enum key key_find(const char *name);
/* The key that `name` was evidently meant to be, or else the nearest if `name` is in one of
 * settlefs's own namespaces. */
enum key key_meant(const char *name);
bool key_in_own_namespace(const char *name);
