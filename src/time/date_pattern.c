#include "time/date_pattern.h"

#include <strings.h>

#include "time/clock.h"
#include "util/text.h"

enum { MAX_NESTING = 8, MAX_DIGITS = 9 };

static const char *const month_names[] = {"January",  "February", "March",  "April",     "May",
                                          "June",     "July",     "August", "September", "October",
                                          "November", "December", NULL};
static const char *const weekday_names[] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                            "Friday", "Saturday", "Sunday",    NULL};
static const char *const half_day_names[] = {"AM", "PM", NULL};

static const struct letter {
    const char *letters;
    enum date_field field;
    int digits, lowest, highest; /* no digits: not a number */
} known_letters[] = {
    {"yu", DATE_YEAR, 4, 0, 9999},
    {"Y", DATE_WEEK_YEAR, 4, 0, 9999},
    {"ML", DATE_MONTH, 2, 1, 12},
    {"d", DATE_DAY, 2, 1, 31},
    {"D", DATE_DAY_OF_YEAR, 3, 1, 366},
    {"w", DATE_WEEK, 2, 1, 53},
    {"E", DATE_WEEKDAY, 0, 0, 0},
    {"ec", DATE_LOCAL_WEEKDAY, 1, 1, 7},
    {"H", DATE_HOUR, 2, 0, 23},
    {"k", DATE_HOUR, 2, 1, 24},
    {"K", DATE_HALF_DAY_HOUR, 2, 0, 11},
    {"h", DATE_HALF_DAY_HOUR, 2, 1, 12},
    {"a", DATE_PM, 0, 0, 0},
    {"m", DATE_MINUTE, 2, 0, 59},
    {"s", DATE_SECOND, 2, 0, 60},
    {"Sn", DATE_MILLISECOND, MAX_DIGITS, 0, 999999999},
    {"XxZOzV", DATE_ZONE, 0, 0, 0},
};

static const struct letter *find_letter(char c)
{
    for (size_t i = 0; is_letter(c) && i < COUNT_OF(known_letters); i++)
        for (const char *known = known_letters[i].letters; *known; known++)
            if (*known == c)
                return &known_letters[i];
    return NULL;
}

static int run_length(const char *pattern)
{
    int count = 1;
    while (pattern[count] == pattern[0])
        count++;
    return count;
}

static bool is_number(const struct letter *letter, int count)
{
    bool named = count >= 3 && (letter->field == DATE_MONTH || letter->field == DATE_LOCAL_WEEKDAY);
    return letter->digits > 0 && !named;
}

/* Just past the quoted text that starts at `quote`; NULL if it does not end. */
static const char *skip_quoted(const char *quote)
{
    const char *end = strchr(quote + 1, '\'');
    return end ? end + 1 : NULL;
}

static int check_fields(const struct date_fields *fields, struct error *error)
{
    if (date_has(fields, DATE_MONTH) && date_has(fields, DATE_DAY_OF_YEAR) &&
        !date_has(fields, DATE_DAY))
        return FAIL(error, -EINVAL, "D is the day of the year; beside a month, write dd");
    if (!date_has(fields, DATE_MONTH) && !date_has(fields, DATE_WEEK) &&
        !date_has(fields, DATE_DAY_OF_YEAR))
        return FAIL(error, -EINVAL, "it has no month (MM), week (ww) or day of the year (DDD)%s",
                    date_has(fields, DATE_MINUTE) ? "; mm is the minute" : "");
    if (date_has(fields, DATE_HALF_DAY_HOUR) && !date_has(fields, DATE_PM))
        return FAIL(
            error, -EINVAL,
            "h is the hour of a 12-hour clock and needs a for AM or PM; for 0 to 23, write HH");
    return 0;
}

int date_pattern_check(const char *pattern, struct date_fields *fields, struct error *error)
{
    int depth = 0;
    *fields = (struct date_fields){0};
    while (*pattern) {
        const struct letter *letter = find_letter(*pattern);
        if (*pattern == '\'') {
            pattern = skip_quoted(pattern);
            if (!pattern)
                return FAIL(error, -EINVAL, "a quote is not closed");
        } else if (letter) {
            if (run_length(pattern) > MAX_DIGITS)
                return FAIL(error, -EINVAL, "too many letters %c in a row", *pattern);
            fields->present |= 1U << letter->field;
            pattern += run_length(pattern);
        } else if (*pattern == '%') {
            return FAIL(
                error, -EINVAL,
                "this looks like strftime; write a Java pattern such as yyyy-MM-dd HH:mm:ss");
        } else if (is_letter(*pattern) && *pattern != 'p') {
            return FAIL(error, -EINVAL,
                        "the pattern letter %c is not supported; to match it as text, write '%c'",
                        *pattern, *pattern);
        } else {
            depth += (*pattern == '[') - (*pattern == ']');
            if (depth < 0 || depth > MAX_NESTING)
                break;
            pattern++;
        }
    }
    return depth != 0 ? FAIL(error, -EINVAL, "its square brackets do not pair up")
                      : check_fields(fields, error);
}

struct parser {
    const char *pattern;
    struct slice text;
    struct date_fields fields;
};

static bool set_field(struct parser *parser, enum date_field field, int value)
{
    if (date_has(&parser->fields, field) && parser->fields.value[field] != value)
        return false;
    parser->fields.present |= 1U << field;
    parser->fields.value[field] = value;
    return true;
}

static bool take_byte(struct parser *parser, char expected)
{
    if (parser->text.size == 0 || parser->text.data[0] != expected)
        return false;
    parser->text = slice_from(parser->text, 1);
    return true;
}

static bool take_name(struct parser *parser, const char *const *names, enum date_field field,
                      int first)
{
    for (int i = 0; names[i]; i++) {
        /* The full name, then "Sept", then the usual three letters. */
        const size_t lengths[] = {strlen(names[i]), names == month_names && i == 8 ? 4 : 3, 3};
        for (size_t j = 0; j < COUNT_OF(lengths); j++) {
            size_t length = MIN(lengths[j], lengths[0]);
            if (length <= parser->text.size &&
                strncasecmp(parser->text.data, names[i], length) == 0) {
                parser->text = slice_from(parser->text, length);
                return set_field(parser, field, first + i);
            }
        }
    }
    return false;
}

static bool take_zone(struct parser *parser)
{
    size_t used = zone_parse_offset(parser->text, &parser->fields.zone);
    if (used == 0) {
        while (used < parser->text.size && is_letter(parser->text.data[used]))
            used++;
        parser->fields.zone_abbreviation = (struct slice){parser->text.data, used};
    }
    parser->text = slice_from(parser->text, used);
    return used > 0 && set_field(parser, DATE_ZONE, 0);
}

/* The digits that a field of free width must leave to the numbers right behind it. */
static int digits_reserved(const char *pattern)
{
    int reserved = 0;
    for (const struct letter *next;
         (next = find_letter(*pattern)) && is_number(next, run_length(pattern));) {
        reserved += run_length(pattern);
        pattern += run_length(pattern);
    }
    return reserved;
}

static int stored_value(char symbol, const struct letter *letter, int count, int digits, int value)
{
    if (letter->digits == 4 && count == 2)
        return 2000 + value;
    if (symbol == 'k')
        return value % 24;
    if (symbol == 'h')
        return value % 12;
    if (letter->field != DATE_MILLISECOND)
        return value;
    for (int scale = symbol == 'S' ? digits : MAX_DIGITS; scale != 3; scale += scale < 3 ? 1 : -1)
        value = scale < 3 ? value * 10 : value / 10;
    return value;
}

static bool take_number(struct parser *parser, char symbol, const struct letter *letter, int count)
{
    bool fraction = symbol == 'S';
    int most = letter->digits == 4 && count == 2 ? 2 : MAX(count, letter->digits);
    /* File Pulse's ww takes W9 as well as W09. */
    int fewest = fraction || letter->field == DATE_WEEK ? 1 : count;
    /* syslog and ctime pad a day with a space. */
    if (letter->field == DATE_DAY && take_byte(parser, ' '))
        fewest = 1;
    int digits = 0;
    while ((size_t)digits < parser->text.size && digits < 64 && is_digit(parser->text.data[digits]))
        digits++;
    if (digits > fewest && most > fewest)
        digits = MAX(fewest, digits - digits_reserved(parser->pattern));
    digits = MIN(digits, most);
    int value = 0;
    for (int i = 0; i < digits; i++)
        value = value * 10 + parser->text.data[i] - '0';
    parser->text = slice_from(parser->text, (size_t)digits);
    return digits >= fewest && value >= letter->lowest && value <= letter->highest &&
           set_field(parser, letter->field, stored_value(symbol, letter, count, digits, value));
}

static bool take_field(struct parser *parser, const struct letter *letter)
{
    char symbol = *parser->pattern;
    int count = run_length(parser->pattern);
    parser->pattern += count;
    if (is_number(letter, count))
        return take_number(parser, symbol, letter, count);
    switch (letter->field) {
    case DATE_MONTH:
        return take_name(parser, month_names, DATE_MONTH, 1);
    case DATE_PM:
        return take_name(parser, half_day_names, DATE_PM, 0);
    case DATE_ZONE:
        return take_zone(parser);
    default:
        return take_name(parser, weekday_names, DATE_WEEKDAY, 0);
    }
}

static bool take_quoted(struct parser *parser)
{
    const char *start = parser->pattern;
    const char *end = skip_quoted(start);
    if (!end)
        return false;
    parser->pattern = end;
    if (end == start + 2)
        return take_byte(parser, '\'');
    for (const char *c = start + 1; c < end - 1; c++)
        if (!take_byte(parser, *c))
            return false;
    /* Two quotes inside quoted text stand for one. */
    return *end != '\'' || take_byte(parser, '\'');
}

static const char *skip_section(const char *pattern)
{
    for (int depth = 1; pattern && *pattern && depth > 0;) {
        depth += (*pattern == '[') - (*pattern == ']');
        pattern = *pattern == '\'' ? skip_quoted(pattern) : pattern + 1;
    }
    return pattern ? pattern : "";
}

static bool take_element(struct parser *parser)
{
    const struct letter *letter = find_letter(*parser->pattern);
    if (letter)
        return take_field(parser, letter);
    if (*parser->pattern == '\'')
        return take_quoted(parser);
    char literal = *parser->pattern++;
    while (literal == 'p' && take_byte(parser, ' '))
        continue;
    return literal == 'p' || take_byte(parser, literal);
}

bool date_pattern_parse(const char *pattern, struct slice text, struct date_fields *fields)
{
    struct parser parser = {.pattern = pattern, .text = text};
    struct parser optional[MAX_NESTING]; /* where each open [section] began */
    int depth = 0;
    while (*parser.pattern) {
        if (*parser.pattern == '[' && depth < MAX_NESTING) {
            parser.pattern++;
            optional[depth++] = parser;
        } else if (*parser.pattern == ']' && depth > 0) {
            parser.pattern++;
            depth--;
        } else if (!take_element(&parser)) {
            if (depth == 0)
                return false;
            parser = optional[--depth];
            parser.pattern = skip_section(parser.pattern);
        }
    }
    *fields = parser.fields;
    return parser.text.size == 0;
}

bool date_has_year(const struct date_fields *fields)
{
    return date_has(fields, DATE_YEAR) || date_has(fields, DATE_WEEK_YEAR);
}

static bool resolve_week(const struct date_fields *fields, int year, struct week_rule rule,
                         int64_t *day)
{
    if (date_has(fields, DATE_WEEK_YEAR))
        year = fields->value[DATE_WEEK_YEAR];
    *day = calendar_week_one(year, rule) + (int64_t)(fields->value[DATE_WEEK] - 1) * 7;
    if (date_has(fields, DATE_WEEKDAY))
        *day += floor_mod(fields->value[DATE_WEEKDAY] - rule.start_day, 7);
    else if (date_has(fields, DATE_LOCAL_WEEKDAY))
        *day += fields->value[DATE_LOCAL_WEEKDAY] - 1;
    return *day < calendar_week_one(year + 1, rule);
}

bool date_resolve_day(const struct date_fields *fields, int year, struct week_rule rule,
                      int64_t *day)
{
    const int *value = fields->value;
    if (date_has_year(fields))
        year = value[date_has(fields, DATE_YEAR) ? DATE_YEAR : DATE_WEEK_YEAR];
    if (!date_has(fields, DATE_MONTH) || !date_has(fields, DATE_DAY)) {
        if (date_has(fields, DATE_DAY_OF_YEAR)) {
            *day = calendar_day(year, 1, value[DATE_DAY_OF_YEAR]);
            return *day < calendar_day(year + 1, 1, 1);
        }
        if (date_has(fields, DATE_WEEK))
            return resolve_week(fields, year, rule, day);
    }
    int day_of_month = date_has(fields, DATE_DAY) ? value[DATE_DAY] : 1;
    *day = calendar_day(year, value[DATE_MONTH], day_of_month);
    return calendar_date_exists(year, value[DATE_MONTH], day_of_month);
}

int64_t date_time_of_day(const struct date_fields *fields)
{
    const int *value = fields->value;
    int hour = date_has(fields, DATE_HOUR) ? value[DATE_HOUR]
                                           : value[DATE_HALF_DAY_HOUR] + 12 * value[DATE_PM];
    /* A leap second stays in its minute. */
    return hour * HOUR + value[DATE_MINUTE] * MINUTE + MIN(value[DATE_SECOND], 59) * SECOND +
           value[DATE_MILLISECOND];
}

bool date_instant(const struct date_fields *fields, int64_t wall, zone_t zone, int64_t *instant)
{
    if (fields->zone_abbreviation.size > 0)
        return zone_instant_abbreviated(fields->zone_abbreviation, wall, instant);
    *instant = zone_instant(date_has(fields, DATE_ZONE) ? fields->zone : zone, wall);
    return true;
}
