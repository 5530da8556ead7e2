#include "cli/command.h"

#include <getopt.h>

#include "base/glob.h"
#include "base/os/log.h"
#include "base/time/clock.h"
#include "base/time/date_pattern.h"
#include "base/time/timestamp.h"
#include "base/units.h"

/* getopt's value for a long option is its bit, above any letter. */
#define LONG(bit) ((bit) << 8)

static const struct option long_options[] = {
    {"config", required_argument, NULL, LONG(OPTION_CONFIG)},
    {"foreground", no_argument, NULL, LONG(OPTION_FOREGROUND)},
    {"at", required_argument, NULL, LONG(OPTION_AT)},
    {"json", no_argument, NULL, LONG(OPTION_JSON)},
    {"prometheus", no_argument, NULL, LONG(OPTION_PROMETHEUS)},
    {"state", required_argument, NULL, LONG(OPTION_STATE)},
    {"timeout", required_argument, NULL, LONG(OPTION_TIMEOUT)},
    {"name", required_argument, NULL, LONG(OPTION_NAME)},
    {"all", no_argument, NULL, LONG(OPTION_ALL)},
    {"probe", no_argument, NULL, LONG(OPTION_PROBE)},
    {"dry-run", no_argument, NULL, LONG(OPTION_DRY_RUN)},
    {"read", no_argument, NULL, LONG(OPTION_READ)},
    {"since", required_argument, NULL, LONG(OPTION_SINCE)},
    {"until", required_argument, NULL, LONG(OPTION_UNTIL)},
    {"match", required_argument, NULL, LONG(OPTION_MATCH)},
    {"follow", no_argument, NULL, LONG(OPTION_FOLLOW)},
    {"cursor-file", required_argument, NULL, LONG(OPTION_CURSOR_FILE)},
    {"time-format", required_argument, NULL, LONG(OPTION_TIME_FORMAT)},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static void set_timeout(struct arguments *arguments, const char *text, struct report *report)
{
    struct error error;
    int64_t timeout = 0;
    if (units_parse_duration(text, &timeout, &error) < 0)
        report_add(&report->errors, "--timeout: %s", error.message);
    arguments->deadline = timeout < 0 ? NEVER : monotonic_ms() + timeout;
}

static void set_time(const char *option, const char *text, int64_t *time, struct report *report)
{
    struct error error;
    if (timestamp_parse_argument(text, time, &error) < 0)
        report_add(&report->errors, "%s: %s", option, error.message);
}

static void add_glob(struct arguments *arguments, const char *glob, struct report *report)
{
    struct error error;
    if (glob_check(glob, &error) < 0)
        report_add(&report->errors, "--match: %s", error.message);
    strings_add(&arguments->match, glob);
}

static void set_time_format(struct arguments *arguments, const char *format, struct report *report)
{
    struct error error;
    if (date_pattern_check(format, &(struct date_fields){0}, &error) < 0)
        report_add(&report->errors, "--time-format: %s", error.message);
    arguments->time_format = format;
}

static void set_option(struct arguments *arguments, enum option_bit option, const char *value,
                       struct report *report)
{
    if (option == OPTION_CONFIG)
        replace_string(&arguments->options.config, value);
    else if (option == OPTION_LIST)
        mount_options_add(&arguments->options, value, report);
    else if (option == OPTION_TIMEOUT)
        set_timeout(arguments, value, report);
    else if (option == OPTION_SINCE)
        set_time("--since", value, &arguments->since, report);
    else if (option == OPTION_UNTIL)
        set_time("--until", value, &arguments->until, report);
    else if (option == OPTION_MATCH)
        add_glob(arguments, value, report);
    else if (option == OPTION_TIME_FORMAT)
        set_time_format(arguments, value, report);
    else if (option == OPTION_CURSOR_FILE)
        arguments->cursor_file = value;
    else if (option == OPTION_AT)
        arguments->at = value;
    else if (option == OPTION_STATE)
        arguments->state = value;
    else if (option == OPTION_NAME)
        arguments->name = value;
    arguments->foreground |= option == OPTION_FOREGROUND;
    arguments->follows |= option == OPTION_FOLLOW;
    arguments->shows_names |= option == OPTION_SHOW_NAMES;
    arguments->dry_run |= option == OPTION_DRY_RUN;
    arguments->reads |= option == OPTION_READ;
    arguments->probe |= option == OPTION_PROBE;
    arguments->all |= option == OPTION_ALL;
    arguments->json |= option == OPTION_JSON;
    arguments->prometheus |= option == OPTION_PROMETHEUS;
}

static void refuse_option(int found, int index, char **words, struct report *report)
{
    bool known = found != '?' && found != ':';
    AUTO_FREE char *name = index >= 0 && known ? xasprintf("--%s", long_options[index].name)
                           : known || (optopt > 0 && optopt < LONG(1))
                               ? xasprintf("-%c", known ? found : optopt)
                               : xstrdup(words[optind - 1]);
    report_add(&report->errors, found == ':' ? "%s needs a value" : "%s is not an option here",
               name);
}

static unsigned option_of(const struct command *command, int found)
{
    switch (found) {
    case 'c':
        return OPTION_CONFIG;
    case 'o':
        return OPTION_LIST;
    case 'f':
        return command->options & (OPTION_FOREGROUND | OPTION_FOLLOW);
    case 'H':
        return OPTION_SHOW_NAMES;
    default:
        return (unsigned)found >> 8;
    }
}

bool arguments_parse(const struct command *command, int count, char **words,
                     struct arguments *arguments, bool *wants_help)
{
    struct report report = {0};
    arguments->deadline = arguments->until = NEVER;
    arguments->since = INT64_MIN;
    for (int found, index = -1;
         (found = getopt_long(count, words, ":c:o:fHh", long_options, &index)) != -1; index = -1) {
        const unsigned option = option_of(command, found);
        if (found == 'h')
            *wants_help = true;
        else if (option & command->options)
            set_option(arguments, (enum option_bit)option, optarg, &report);
        else
            refuse_option(found, index, words, &report);
    }
    if (*wants_help) {
        report_free(&report);
        return true;
    }
    arguments->operands = words + optind;
    arguments->operand_count = (size_t)(count - optind);
    mount_options_finish(&arguments->options, &report);
    if (arguments->until < arguments->since)
        report_add(&report.errors, "--until is before --since");
    if (arguments->json && arguments->prometheus)
        report_add(&report.errors, "give --json or --prometheus, not both");
    if (arguments->operand_count < command->fewest_operands ||
        arguments->operand_count > command->most_operands)
        report_add(&report.errors, "too %s arguments",
                   arguments->operand_count < command->fewest_operands ? "few" : "many");
    if (report.errors.count > 0)
        report_add(&report.errors, "usage: settlefs %s%s%s (see settlefs --help)", command->name,
                   *command->name ? " " : "", command->usage);
    return report_finish(&report);
}

bool arguments_load_setup(const struct arguments *arguments, struct setup *setup, int64_t *now)
{
    const struct mount_options *options = &arguments->options;
    struct report report = {0};
    struct error error;
    *setup = setup_load(options->config, &options->overrides, &report);
    setup_apply_zone(setup, &report);
    for (size_t i = 0; i < options->fuse.count; i++)
        report_add(&report.errors,
                   "-o %s: not a configuration key; `settlefs --help` lists the keys",
                   options->fuse.items[i]);
    const char *time = arguments->at ? arguments->at : options->clock;
    *now = real_ms();
    if (time && timestamp_parse_argument(time, now, &error) < 0)
        report_add(&report.errors, "--at: %s", error.message);
    return report_finish(&report);
}

enum exit_status command_failed(const struct error *error)
{
    log_error("%s", error->message);
    return STATUS_FAILED;
}
