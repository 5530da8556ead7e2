/* The commands, and what their command lines have said. */
#pragma once

#include "base/json.h"
#include "daemon/mount_options.h"
#include "daemon/setup.h"

enum option_bit {
    OPTION_CONFIG = 1 << 0,
    OPTION_LIST = 1 << 1, /* -o */
    OPTION_FOREGROUND = 1 << 2,
    OPTION_AT = 1 << 3,
    OPTION_JSON = 1 << 4,
    OPTION_PROMETHEUS = 1 << 5,
    OPTION_STATE = 1 << 6,
    OPTION_TIMEOUT = 1 << 7,
    OPTION_NAME = 1 << 8,
    OPTION_ALL = 1 << 9,
    OPTION_PROBE = 1 << 10,
    OPTION_DRY_RUN = 1 << 11,
    OPTION_READ = 1 << 12,
    OPTION_SINCE = 1 << 13,
    OPTION_UNTIL = 1 << 14,
    OPTION_MATCH = 1 << 15,
    OPTION_FOLLOW = 1 << 16,
    OPTION_CURSOR_FILE = 1 << 17,
    OPTION_TIME_FORMAT = 1 << 18,
    OPTION_SHOW_NAMES = 1 << 19, /* -H */
};

struct arguments {
    char **words; /* the whole command line */
    char **operands;
    size_t operand_count;
    struct mount_options options; /* -o, and -c as its `config` */
    const char *at, *state, *name, *cursor_file, *time_format;
    int64_t since, until; /* INT64_MIN and NEVER unless given */
    struct strings match;
    int64_t deadline; /* of --timeout, monotonic; or NEVER */
    bool foreground, json, prometheus, all, probe, dry_run, reads, follows, shows_names;
};

struct command {
    const char *name; /* empty for mounting */
    const char *usage, *summary;
    unsigned options;
    size_t fewest_operands, most_operands;
    enum exit_status (*run)(struct arguments *arguments);
};

enum exit_status run_mount(struct arguments *arguments);
enum exit_status run_check(struct arguments *arguments);
enum exit_status run_explain(struct arguments *arguments);
enum exit_status run_route(struct arguments *arguments);
enum exit_status run_ls(struct arguments *arguments);
enum exit_status run_cat(struct arguments *arguments);
enum exit_status run_status(struct arguments *arguments);
enum exit_status run_flush(struct arguments *arguments);
enum exit_status run_errors(struct arguments *arguments);
enum exit_status run_replay(struct arguments *arguments);
enum exit_status run_verify(struct arguments *arguments);
enum exit_status run_restore(struct arguments *arguments);
enum exit_status run_clock(struct arguments *arguments);
enum exit_status run_wait(struct arguments *arguments);
enum exit_status run_events(struct arguments *arguments);
enum exit_status run_forget(struct arguments *arguments);
enum exit_status run_reload(struct arguments *arguments);
enum exit_status run_restart(struct arguments *arguments);
enum exit_status run_schema(struct arguments *arguments);

/* arguments.c: false after saying what is wrong. `wants_help` ends the parsing. */
bool arguments_parse(const struct command *command, int count, char **words,
                     struct arguments *arguments, bool *wants_help);
/* For the commands that need no mount: the configuration, and the time to go by. */
bool arguments_load_setup(const struct arguments *arguments, struct setup *setup, int64_t *now);

/* Says why, and yields the status of a command that has failed. */
enum exit_status command_failed(const struct error *error);

/* probe.c: tries each place that files would go to, and says how that went. `source` may be NULL.
 */
bool probe_places(const struct setup *setup, const char *source, json_t *results);

/* restart.c: each says why it has failed. The new program gets `environment`, a list of NAME=value,
 * unless that is NULL. */
enum exit_status reload_mount(const char *mount);
enum exit_status restart_mount(const char *mount, json_t *environment);

/* help.c */
void print_help(const struct command *commands, size_t command_count);
void print_command_help(const struct command *command);
