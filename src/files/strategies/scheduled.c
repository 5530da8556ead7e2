#include "base/hash.h"
#include "base/os/files.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/clock.h"
#include "base/time/date_pattern.h"
#include "files/strategies/builtin.h"

#define PERIOD_KEY "completion.schedule.period"
#define PATTERN_KEY "completion.schedule.date.pattern"
#define FORMAT_KEY "completion.schedule.date.format"
#define ZONE_KEY "completion.schedule.time.zone"
#define MIN_DAYS_KEY "completion.schedule.week.min.days"

/* In the order of the key's choices. */
enum period { HOURLY, DAILY, WEEKLY, MONTHLY };

struct schedule {
    uint64_t number; /* tells it from a later one at the same address */
    enum period period;
    int64_t time;
    struct regex *pattern;
    char *format;
    struct week_rule weeks;
    zone_t zone;
};

static void release(void *instance)
{
    struct schedule *schedule = instance;
    regex_free(schedule->pattern);
    free(schedule->format);
    free(schedule);
}

static int check_format(const struct schedule *schedule, const struct settlefs_settings *settings)
{
    struct date_fields fields;
    struct error error;
    if (date_pattern_check(schedule->format, &fields, &error) < 0)
        return settings->fail(settings, FORMAT_KEY, error.message);
    bool has_day = date_has(&fields, DATE_DAY) || date_has(&fields, DATE_DAY_OF_YEAR) ||
                   date_has(&fields, DATE_WEEKDAY) || date_has(&fields, DATE_LOCAL_WEEKDAY);
    enum period named = has_day ? DAILY : date_has(&fields, DATE_WEEK) ? WEEKLY : MONTHLY;
    if (schedule->period == HOURLY &&
        (!has_day || (!date_has(&fields, DATE_HOUR) && !date_has(&fields, DATE_HALF_DAY_HOUR))))
        return settings->fail(settings, FORMAT_KEY,
                              "HOURLY needs a day and an hour, as in yyyy-MM-dd-HH");
    if (date_has(&fields, DATE_WEEK_YEAR) && !date_has(&fields, DATE_WEEK))
        settings->warn(settings, FORMAT_KEY,
                       "YYYY is the year of a week, and is read as yyyy here");
    if (named > DAILY && named > schedule->period)
        settings->warn(
            settings, FORMAT_KEY,
            named == WEEKLY
                ? "it names a week, so files complete before their week is over; set " PERIOD_KEY
                  " to WEEKLY"
                : "it names a month, so files complete before their month is over; set " PERIOD_KEY
                  " to MONTHLY");
    return 0;
}

static int compile_pattern(struct schedule *schedule, const struct settlefs_settings *settings)
{
    struct error error;
    if (regex_new(settings->text(settings, PATTERN_KEY), REGEX_WHOLE, &schedule->pattern, &error) <
        0)
        return settings->fail(settings, PATTERN_KEY, error.message);
    if (regex_group_count(schedule->pattern) == 0)
        return settings->fail(settings, PATTERN_KEY,
                              "it needs a capturing group around the date, before any other");
    return 0;
}

static int configure_period(const struct settlefs_settings *settings, enum period period,
                            void **instance)
{
    static _Atomic uint64_t schedules;
    struct schedule *schedule = NEW(struct schedule);
    schedule->number = ++schedules;
    schedule->period = period;
    schedule->zone = settings->number(settings, ZONE_KEY);
    schedule->time = settings->number(settings, "completion.schedule.time");
    schedule->format = xstrdup(settings->text(settings, FORMAT_KEY));
    schedule->weeks.start_day =
        (int)settings->number(settings, "completion.schedule.week.start.day");
    schedule->weeks.minimal_days = settings->text(settings, MIN_DAYS_KEY)
                                       ? (int)settings->number(settings, MIN_DAYS_KEY)
                                   : schedule->weeks.start_day == 0 ? 4
                                                                    : 1;
    int pattern_result = compile_pattern(schedule, settings);
    if (check_format(schedule, settings) < 0 || pattern_result < 0) {
        release(schedule);
        return -1;
    }
    *instance = schedule;
    return 0;
}

static int configure(const struct settlefs_settings *settings, void **instance)
{
    return configure_period(settings, (enum period)settings->number(settings, PERIOD_KEY),
                            instance);
}

static int configure_daily(const struct settlefs_settings *settings, void **instance)
{
    bool other_period = settings->number(settings, PERIOD_KEY) != DAILY;
    settings->warn(settings, "fs.completion.strategy.class",
                   other_period
                       ? "daily is deprecated, and is DAILY whatever " PERIOD_KEY
                         " says; use scheduled"
                       : "daily is deprecated; use scheduled, with the completion.schedule.* keys");
    return configure_period(settings, DAILY, instance);
}

/* `date` may point into `rooted`. */
static enum regex_result find_date(const struct schedule *schedule, const char *path,
                                   struct buffer *rooted, struct slice *date)
{
    struct slice groups[REGEX_MAX_GROUPS + 1];
    enum regex_result result = regex_match(schedule->pattern, slice_of(path_name(path)), groups);
    if (result == REGEX_NO_MATCH) {
        buffer_add_text(rooted, path[0] == '/' ? "" : "/");
        buffer_add_text(rooted, path);
        result = regex_match(schedule->pattern, buffer_slice(rooted), groups);
    }
    if (result != REGEX_MATCH)
        return result;
    *date = groups[1];
    return date->data ? REGEX_MATCH : REGEX_NO_MATCH;
}

static bool nearest_day(const struct schedule *schedule, const struct date_fields *fields,
                        int64_t modified, int64_t *day)
{
    if (date_has_year(fields))
        return date_resolve_day(fields, 0, schedule->weeks, day);
    int64_t wall = modified + zone_offset(schedule->zone, modified);
    int year = calendar_split(wall).year;
    bool found = false;
    /* Latest first: of two as near, the later one is the safer. */
    for (int candidate = year + 1; candidate >= year - 1; candidate--) {
        int64_t other = 0;
        if (date_resolve_day(fields, candidate, schedule->weeks, &other) &&
            (!found || llabs(other - floor_div(wall, DAY)) < llabs(*day - floor_div(wall, DAY)))) {
            *day = other;
            found = true;
        }
    }
    return found;
}

static int64_t due_after(const struct schedule *schedule, int64_t day, zone_t zone)
{
    struct civil_time date = calendar_split(day * DAY);
    int64_t next = schedule->period == DAILY ? day + 1
                   : schedule->period == WEEKLY
                       ? day + 7 - floor_mod(calendar_weekday(day) - schedule->weeks.start_day, 7)
                       : calendar_day(date.year, date.month + 1, 1);
    return zone_instant(zone, next * DAY + schedule->time);
}

static bool due_in_zone(const struct schedule *schedule, const struct date_fields *fields,
                        int64_t day, zone_t zone, int64_t *due)
{
    int64_t hour_end = day * DAY + date_time_of_day(fields) / HOUR * HOUR + HOUR;
    if (schedule->period == HOURLY && date_zone(fields, hour_end, zone, &zone) != ZONE_KNOWN)
        return false;
    *due = schedule->period == HOURLY ? zone_instant(zone, hour_end) + schedule->time
                                      : due_after(schedule, day, zone);
    return true;
}

static bool due_time(const struct schedule *schedule, const struct date_fields *fields, int64_t day,
                     int64_t *due)
{
    if (!date_pattern_is_epoch(schedule->format))
        return due_in_zone(schedule, fields, day, schedule->zone, due);
    /* Its writer may start each period by UTC, as rotatelogs does, or by the local clock. */
    struct date_fields local = *fields;
    int64_t by_utc = 0;
    date_move_to_zone(&local, schedule->zone);
    bool known = due_in_zone(schedule, fields, day, ZONE_UTC, &by_utc) &&
                 date_resolve_day(&local, 0, schedule->weeks, &day) &&
                 due_in_zone(schedule, &local, day, schedule->zone, due);
    *due = MAX(*due, by_utc);
    return known;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    static const char *const period_names[] = {"hour", "day", "week", "month"};
    const struct schedule *schedule = instance;
    AUTO_BUFFER struct buffer path = {0};
    struct slice date = {0};
    enum regex_result result = find_date(schedule, file->path, &path, &date);
    if (result == REGEX_GAVE_UP) {
        verdict_set(verdict, SETTLEFS_INVALID,
                    "The date pattern reached the match limit on this name.");
        return;
    }
    if (result == REGEX_NO_MATCH) {
        verdict_set(verdict, SETTLEFS_INVALID,
                    "The date pattern finds no date in its name or path.");
        return;
    }
    struct date_fields fields;
    int64_t day = 0;
    int64_t due = 0;
    if (!date_pattern_parse(schedule->format, date, &fields) ||
        !nearest_day(schedule, &fields, file->modified, &day) ||
        !due_time(schedule, &fields, day, &due)) {
        verdict_set(verdict, SETTLEFS_INVALID, "\"%.*s\" is not a date in the format %s.",
                    (int)date.size, date.data, schedule->format);
        return;
    }
    verdict->due = due;
    verdict->lasting = date_has_year(&fields);
    bool over = file->now >= due;
    verdict_set(verdict, over ? SETTLEFS_COMPLETED : SETTLEFS_PENDING,
                "The scheduled time after the %s of %.*s has %s.", period_names[schedule->period],
                (int)date.size, date.data, over ? "passed" : "not come yet");
}

/* False if the date has no year, which then comes from a file's modification time. *due is NEVER
 * for text that is no date. */
static bool due_of_date(const struct schedule *schedule, struct slice date, int64_t *due)
{
    struct date_fields fields;
    int64_t day = 0;
    bool is_date = date_pattern_parse(schedule->format, date, &fields);
    if (is_date && !date_has_year(&fields))
        return false;
    if (!is_date || !date_resolve_day(&fields, 0, schedule->weeks, &day) ||
        !due_time(schedule, &fields, day, due))
        *due = NEVER;
    return true;
}

/* The same. Many files of a large directory share each date, so each thread remembers some. */
static bool recall_due(const struct schedule *schedule, struct slice date, int64_t *due)
{
    static _Thread_local struct known_date {
        uint64_t schedule;
        int64_t due;
        uint8_t size;
        char text[31];
    } known_dates[64];
    struct known_date *known =
        &known_dates[hash_bytes(date.data, date.size) % COUNT_OF(known_dates)];
    if (known->schedule == schedule->number &&
        slice_equals(date, (struct slice){known->text, known->size})) {
        *due = known->due;
        return true;
    }
    if (!due_of_date(schedule, date, due))
        return false;
    if (date.size <= sizeof known->text) {
        *known = (struct known_date){schedule->number, *due, (uint8_t)date.size, ""};
        memcpy(known->text, date.data, date.size);
    }
    return true;
}

enum hint scheduled_judge_path(void *instance, const char *path, int64_t now)
{
    AUTO_BUFFER struct buffer rooted = {0};
    struct slice date = {0};
    int64_t due = NEVER;
    if (find_date(instance, path, &rooted, &date) == REGEX_MATCH &&
        !recall_due(instance, date, &due))
        return HINT_NONE;
    return now >= due ? HINT_COMPLETED : HINT_NOT_COMPLETED;
}

const struct settlefs_strategy scheduled_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "scheduled", .configure = configure,
                             .should_complete = should_complete, .release = release);
const struct settlefs_strategy daily_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "daily", .configure = configure_daily,
                             .should_complete = should_complete, .release = release);
