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

/* What is asked, and the answer. */
struct reading {
    zone_t zone;
    int64_t now, instant;
};

static enum zone_meaning read_by_pattern(struct reading *reading, struct slice text,
                                         const char *pattern)
{
    const int longest_leap_gap = 8;
    struct date_fields fields;
    if (!date_pattern_parse(pattern, text, &fields))
        return ZONE_UNKNOWN;
    int latest = calendar_split(reading->now + 32 * DAY).year;
    for (int year = latest; year >= latest - longest_leap_gap; year--) {
        int64_t day = 0;
        zone_t zone = ZONE_UTC;
        bool exists = date_resolve_day(&fields, year, ISO_WEEKS, &day);
        int64_t wall = day * DAY + date_time_of_day(&fields);
        enum zone_meaning meaning = date_zone(&fields, wall, reading->zone, &zone);
        if (meaning != ZONE_KNOWN || (!exists && date_has_year(&fields)))
            return exists ? meaning : ZONE_UNKNOWN;
        reading->instant = zone_instant_near(zone, wall, reading->now);
        if (exists && (date_has_year(&fields) || reading->instant <= reading->now + 31 * DAY))
            return ZONE_KNOWN;
    }
    return ZONE_UNKNOWN;
}

/* 0 for what is no time at all, and 3 for about now. */
static int plausibility(const struct reading *reading, long double instant)
{
    if (instant < (long double)YEAR_1973 || instant >= (long double)YEAR_2200)
        return 0;
    int64_t age = reading->now - (int64_t)instant;
    return llabs(age) <= DAY ? 3 : age > 0 && instant >= (long double)YEAR_2000 ? 2 : 1;
}

/* Such as 202603121105; else 0. */
static int64_t read_calendar_number(const struct reading *reading, struct slice text)
{
    const char *pattern = text.size == 10   ? "yyyyMMddHH"
                          : text.size == 12 ? "yyyyMMddHHmm"
                          : text.size == 17 ? "yyyyMMddHHmmssSSS"
                                            : NULL;
    struct reading own = *reading;
    return pattern && read_by_pattern(&own, text, pattern) == ZONE_KNOWN ? own.instant : 0;
}

/* A number is a time only where one of its readings is more plausible than all others. Returns how
 * many are. */
static int read_number(struct reading *reading, struct slice text)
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
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        int rank = plausibility(reading, readings[i]);
        if (rank < best)
            continue;
        count = rank > best ? 1 : count + 1;
        best = rank;
        reading->instant = (int64_t)(readings[i] + 1e-4L); /* .123 is a hair less in binary */
    }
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

static enum zone_meaning recognise(struct reading *reading, struct slice text, int *numbers)
{
    size_t digits = 0;
    while (digits < text.size && is_digit(text.data[digits]))
        digits++;
    int64_t wall = 0;
    zone_t zone = reading->zone;
    /* Fourteen digits would be an absurd count of anything. */
    enum zone_meaning meaning =
        digits <= 8 || digits == 14 ? timestamp_read_iso(text, &wall, &zone) : ZONE_UNKNOWN;
    if (meaning == ZONE_KNOWN)
        reading->instant = zone_instant_near(zone, wall, reading->now);
    if (meaning == ZONE_UNKNOWN && digits > 0 && (*numbers = read_number(reading, text)) == 1)
        return ZONE_KNOWN;
    for (size_t i = 0; meaning == ZONE_UNKNOWN && i < COUNT_OF(recognised_patterns); i++)
        meaning = read_by_pattern(reading, text, recognised_patterns[i]);
    return meaning;
}

int record_time_parse(struct slice text, const char *pattern, zone_t zone, int64_t now,
                      int64_t *instant, struct error *error)
{
    struct reading reading = {zone, now, 0};
    int numbers = 0;
    text = slice_trim(text);
    enum zone_meaning meaning = text.size > LONGEST_TIME ? ZONE_UNKNOWN
                                : pattern                ? read_by_pattern(&reading, text, pattern)
                                          : recognise(&reading, strip_brackets(text), &numbers);
    *instant = reading.instant;
    if (meaning == ZONE_KNOWN)
        return 0;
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

static bool is_time_of_day(const char *text)
{
    return is_digit(text[0]) && text[1] == ':' && is_digit(text[2]) && is_digit(text[3]) &&
           text[4] == ':' && is_digit(text[5]) && is_digit(text[6]);
}

static bool is_in_word(char c)
{
    return is_digit(c) || is_letter(c);
}

static bool ends_word(struct slice line, size_t at)
{
    return is_in_word(line.data[at - 1]) && (at == line.size || !is_in_word(line.data[at]));
}

/* Each try costs many patterns, so only what could be a date is tried before a time of day. */
static size_t earliest_start(struct slice line, size_t from)
{
    enum { MOST_BEFORE = 24 };
    size_t start = from;
    while (start > 0 && from - start < MOST_BEFORE &&
           (is_in_word(line.data[start - 1]) ||
            (line.data[start - 1] && strchr(" ,-./:", line.data[start - 1]))))
        start--;
    return start;
}

/* And after it only a fraction, a zone, a year, and AM or PM. */
static size_t latest_end(struct slice line, size_t to)
{
    enum { MOST_AFTER = 22 };
    size_t end = to;
    for (; end < line.size && end - to < MOST_AFTER; end++) {
        char c = line.data[end];
        if (!is_digit(c) && (c < 'A' || c > 'Z') && !(c && strchr(" +,-.:", c)))
            break;
    }
    return end;
}

/* Tries whole words around the time of day at `from`: the most that make a time. */
static bool read_around(struct reading *reading, struct slice line, size_t from, size_t to)
{
    for (size_t start = earliest_start(line, from); start < from; start++) {
        if (!is_in_word(line.data[start]) || (start > 0 && is_in_word(line.data[start - 1])))
            continue;
        for (size_t end = latest_end(line, to); end >= to; end--) {
            int numbers = 0;
            if (ends_word(line, end) &&
                recognise(reading, (struct slice){line.data + start, end - start}, &numbers) ==
                    ZONE_KNOWN)
                return true;
        }
    }
    return false;
}

bool record_time_find(struct slice line, zone_t zone, int64_t now, int64_t *instant)
{
    const size_t length = strlen("0:00:00");
    struct reading reading = {zone, now, 0};
    size_t at = 0;
    while (at + length <= line.size && !is_time_of_day(line.data + at))
        at++;
    if (at + length > line.size || !read_around(&reading, line, at, at + length))
        return false;
    *instant = reading.instant;
    return true;
}
