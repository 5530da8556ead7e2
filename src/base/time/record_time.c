#include "base/time/record_time.h"

#include "base/duration.h"
#include "base/text.h"
#include "base/time/date_pattern.h"
#include "base/time/timestamp.h"

#define YEAR_1973 (100000000 * SECOND) /* less is too short a number to be taken for a time */
#define YEAR_2000 (946684800 * SECOND)
#define YEAR_2200 (7258118400 * SECOND)
#define YEAR_1_TO_1970 (62135596800 * SECOND)

/* Those with a month name or the year first, and so with no doubt about the order. */
static const char *const recognised_patterns[] = {
    "MMM d HH:mm:ss[.S][,S]",                          /* syslog */
    "d/MMM/yyyy[:][ ]HH:mm:ss[.S][ ][Z]",              /* Apache's access log */
    "[EEE ]MMM d HH:mm:ss[.S] [z ]yyyy",               /* its error log, ctime, date, Java */
    "[EEE, ][EEE ]d MMM yyyy[ H:mm[:ss[.S][,S]]][ z]", /* mail, HTTP, Redis */
    "[EEE, ]d MMM yy HH:mm[:ss] z",                    /* older mail */
    "d-MMM-yyyy[ HH:mm[:ss[.S]]][ z]",                 /* Tomcat, PHP, BIND */
    "[EEE, ][EEE ]MMM d[,] yyyy[,] h:mm[:ss[.S]][ ][\u202f]a[ z]", /* java.util.logging */
    "[EEE, ][EEE ]MMM d[,] yyyy[[,] HH:mm[:ss[.S]]][ z]",          /* network devices, JavaScript */
    "yyyy[-][ ]MMM[-][ ]d HH:mm:ss[.S][ z]",                       /* Boost, OSSEC */
    "EEE yyyy-MM-dd HH:mm:ss[.S][ z]",                             /* systemd */
    "yyyy-MM-dd h:mm:ss[.S] a[ z]",                                /* spreadsheets */
};

static enum zone_meaning resolve(struct time_reading *reading, const struct date_fields *fields)
{
    const int longest_leap_gap = 8;
    const bool has_year = date_has_year(fields);
    int latest = has_year ? 0 : calendar_split(reading->now + 32 * DAY).year;
    for (int year = latest; year >= latest - longest_leap_gap; year--) {
        int64_t day = 0;
        zone_t zone = ZONE_UTC;
        bool exists = date_resolve_day(fields, year, ISO_WEEKS, &day);
        int64_t wall = day * DAY + date_time_of_day(fields);
        enum zone_meaning meaning = date_zone(fields, wall, reading->zone, &zone);
        if (meaning != ZONE_KNOWN || (!exists && has_year))
            return exists ? meaning : ZONE_UNKNOWN;
        reading->instant = zone_instant_near(zone, wall, reading->now);
        if (exists && (has_year || reading->instant <= reading->now + 31 * DAY)) {
            reading->used_zone |= !date_has(fields, DATE_ZONE) || fields->zone_name.size > 0;
            reading->used_now |= !has_year;
            return ZONE_KNOWN;
        }
    }
    return ZONE_UNKNOWN;
}

static enum zone_meaning read_by_pattern(struct time_reading *reading, struct slice text,
                                         const char *pattern)
{
    struct date_fields fields;
    return date_pattern_parse(pattern, text, &fields) ? resolve(reading, &fields) : ZONE_UNKNOWN;
}

/* From 2001 to 2032, seconds, milli-, micro- and nanoseconds have no other plausible reading. */
static bool read_usual_number(struct time_reading *reading, struct slice text)
{
    const size_t millisecond_digits = 13;
    size_t point = 0;
    while (point < text.size && is_digit(text.data[point]))
        point++;
    if (point < 10 || point > 19 || point % 3 != 1 ||
        (point < text.size && text.data[point] != '.'))
        return false;
    int64_t instant = 0;
    size_t digits = 0;
    for (size_t at = 0; at < text.size; at++) {
        if (at != point && !is_digit(text.data[at]))
            return false;
        if (at != point && digits++ < millisecond_digits)
            instant = instant * 10 + text.data[at] - '0';
    }
    for (; digits < millisecond_digits; digits++)
        instant *= 10;
    if (instant < 1000000000 * SECOND || instant >= 1970000000 * SECOND)
        return false;
    reading->instant = instant;
    return true;
}

/* 0 for what is no time at all, and 3 for about now. */
static int plausibility(const struct time_reading *reading, long double instant)
{
    if (instant < (long double)YEAR_1973 || instant >= (long double)YEAR_2200)
        return 0;
    int64_t age = reading->now - (int64_t)instant;
    return llabs(age) <= DAY ? 3 : age > 0 && instant >= (long double)YEAR_2000 ? 2 : 1;
}

/* Such as 202603121105; else 0. */
static int64_t read_calendar_number(const struct time_reading *reading, struct slice text)
{
    const char *pattern = text.size == 10   ? "yyyyMMddHH"
                          : text.size == 12 ? "yyyyMMddHHmm"
                          : text.size == 17 ? "yyyyMMddHHmmssSSS"
                                            : NULL;
    struct time_reading own = *reading;
    return pattern && read_by_pattern(&own, text, pattern) == ZONE_KNOWN ? own.instant : 0;
}

/* A number is a time only where one of its readings is more plausible than all others. Returns how
 * many are. */
static int read_number(struct time_reading *reading, struct slice text)
{
    char number[40];
    if (text.size >= sizeof number)
        return 0;
    memcpy(number, text.data, text.size);
    number[text.size] = '\0';
    char *end = NULL;
    long double value = strspn(number, "0123456789.eE+") == text.size ? strtold(number, &end) : 0;
    if (!end || *end != '\0')
        return 0;
    const long double readings[] = {value * 1000,
                                    value,
                                    value / 1000,
                                    value / 1000000,
                                    value / 10000 - (long double)YEAR_1_TO_1970, /* .NET's ticks */
                                    (long double)read_calendar_number(reading, text)};
    int best = 1;
    int count = 0;
    bool is_wall_time = false;
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        int rank = plausibility(reading, readings[i]);
        if (rank < best)
            continue;
        count = rank > best ? 1 : count + 1;
        best = rank;
        reading->instant = (int64_t)(readings[i] + 1e-4L); /* .123 is a hair less in binary */
        is_wall_time = i == COUNT_OF(readings) - 1;
    }
    reading->used_now |= count == 1;
    reading->used_zone |= count == 1 && is_wall_time;
    return count;
}

/* Apache's brackets, and the comment that mail and JavaScript put behind a zone. */
static struct slice strip_brackets(struct slice text)
{
    if (text.size >= 2 && text.data[0] == '[' && text.data[text.size - 1] == ']')
        return (struct slice){text.data + 1, text.size - 2};
    const char *comment = text.size > 0 && text.data[text.size - 1] == ')'
                              ? memmem(text.data, text.size, " (", 2)
                              : NULL;
    size_t size = comment ? (size_t)(comment - text.data) : 0;
    bool follows_offset = size > 5 && (comment[-5] == '+' || comment[-5] == '-');
    return follows_offset ? (struct slice){text.data, size} : text;
}

/* An abbreviation can mean something else to another reader. */
static bool iso_has_offset(struct slice text)
{
    const zone_t none = 1;
    zone_t zone = none;
    return timestamp_read_iso(text, &(int64_t){0}, &zone) == ZONE_KNOWN && zone != none &&
           (zone == ZONE_UTC || is_digit(text.data[text.size - 1]));
}

static enum zone_meaning recognise(struct time_reading *reading, struct slice text, int *numbers)
{
    if (read_usual_number(reading, text))
        return ZONE_KNOWN;
    size_t digits = 0;
    while (digits < text.size && is_digit(text.data[digits]))
        digits++;
    int64_t wall = 0;
    zone_t zone = reading->zone;
    /* Fourteen digits would be an absurd count of anything. */
    enum zone_meaning meaning =
        digits <= 8 || digits == 14 ? timestamp_read_iso(text, &wall, &zone) : ZONE_UNKNOWN;
    if (meaning == ZONE_KNOWN) {
        reading->instant = zone_instant_near(zone, wall, reading->now);
        reading->used_zone = reading->used_zone || !iso_has_offset(text);
    }
    if (meaning == ZONE_UNKNOWN && digits > 0 && (*numbers = read_number(reading, text)) == 1)
        return ZONE_KNOWN;
    for (size_t i = 0; meaning == ZONE_UNKNOWN && i < COUNT_OF(recognised_patterns); i++)
        meaning = read_by_pattern(reading, text, recognised_patterns[i]);
    return meaning;
}

static enum zone_meaning read_whole(struct time_reading *reading, struct slice text,
                                    const char *pattern, int *numbers)
{
    text = slice_trim(text);
    return text.size > LONGEST_TIME ? ZONE_UNKNOWN
           : pattern                ? read_by_pattern(reading, text, pattern)
                                    : recognise(reading, strip_brackets(text), numbers);
}

int record_time_parse(struct slice text, const char *pattern, zone_t zone, int64_t now,
                      int64_t *instant, struct error *error)
{
    struct time_reading reading = {.zone = zone, .now = now, .used_zone = true};
    int numbers = 0;
    enum zone_meaning meaning = read_whole(&reading, text, pattern, &numbers);
    *instant = reading.instant;
    if (meaning == ZONE_KNOWN)
        return 0;
    text = slice_trim(text);
    int shown = (int)MIN(text.size, LONGEST_TIME);
    if (meaning == ZONE_AMBIGUOUS)
        return FAIL(error, -EINVAL,
                    "\"%.*s\" has a zone with several meanings; set sink.time.zone to the region "
                    "that wrote it",
                    shown, text.data);
    if (pattern)
        return FAIL(error, -EINVAL, "\"%.*s\" does not fit the format %s", shown, text.data,
                    pattern);
    return FAIL(
        error, -EINVAL, "\"%.*s\" %s", shown, text.data,
        numbers > 1
            ? "is a number with two readings; set sink.time.format, to epoch or to a pattern"
            : "is not recognised; set sink.time.format (day and month order is never guessed)");
}

bool record_time_read(struct time_reading *reading, struct slice text, const char *pattern)
{
    int numbers = 0;
    return read_whole(reading, text, pattern, &numbers) == ZONE_KNOWN;
}

bool record_time_read_start(struct time_reading *reading, struct slice text, const char *pattern)
{
    struct date_fields fields;
    const size_t size = date_pattern_parse_start(pattern, text, &fields);
    if (size == 0 ||
        (size < text.size && is_in_word(text.data[size - 1]) && is_in_word(text.data[size])))
        return false;
    return resolve(reading, &fields) == ZONE_KNOWN;
}
