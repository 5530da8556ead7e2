#include "base/time/date_pattern.h"

#include <strings.h>

#include "base/text.h"
#include "base/time/clock.h"
#include "base/time/date_format.h"
#include "base/time/date_letters.h"

enum { MAX_NESTING = 8, LONGEST_EPOCH = 13 };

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

int date_pattern_check_letters(const char *pattern, struct date_fields *fields, struct error *error)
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
    return depth != 0 ? FAIL(error, -EINVAL, "its square brackets do not pair up") : 0;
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
        used = zone_name_length(parser->text);
        parser->fields.zone_name = (struct slice){parser->text.data, used};
    }
    parser->text = slice_from(parser->text, used);
    return used > 0 && set_field(parser, DATE_ZONE, 0);
}

/* The digits that a field of free width must leave to the numbers right behind it. */
static int digits_reserved(const char *pattern)
{
    int reserved = 0;
    for (const struct letter *next;
         (next = find_letter(*pattern)) && letter_is_number(next, run_length(pattern));) {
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
    if (letter_is_number(letter, count))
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

static void set_instant(struct date_fields *fields, int64_t instant, zone_t zone)
{
    int64_t offset = zone_offset(zone, instant);
    const struct civil_time time = calendar_split(instant + offset);
    *fields = (struct date_fields){
        .present = 1U << DATE_YEAR | 1U << DATE_MONTH | 1U << DATE_DAY | 1U << DATE_HOUR |
                   1U << DATE_MINUTE | 1U << DATE_SECOND | 1U << DATE_MILLISECOND | 1U << DATE_ZONE,
        .value = {[DATE_YEAR] = time.year,
                  [DATE_MONTH] = time.month,
                  [DATE_DAY] = time.day,
                  [DATE_HOUR] = time.hour,
                  [DATE_MINUTE] = time.minute,
                  [DATE_SECOND] = time.second,
                  [DATE_MILLISECOND] = time.millisecond},
        .zone = offset};
}

bool date_pattern_is_epoch(const char *pattern)
{
    return *pattern == 'e' && text_equals(pattern, "epoch");
}

/* Seconds, perhaps with a fraction, or milliseconds: twelve digits or more. */
static bool parse_epoch(struct slice text, struct date_fields *fields)
{
    int64_t instant = 0;
    size_t digits = 0;
    for (; digits < MIN(text.size, (size_t)LONGEST_EPOCH) && is_digit(text.data[digits]); digits++)
        instant = instant * 10 + text.data[digits] - '0';
    int64_t unit = digits < 12 ? SECOND : 1;
    instant *= unit;
    for (size_t i = digits; i < text.size; i++) {
        if (i == digits ? text.data[i] != '.' : !is_digit(text.data[i]))
            return false;
        instant += i > digits ? (text.data[i] - '0') * (unit /= 10) : 0;
    }
    set_instant(fields, instant, ZONE_UTC);
    return digits >= 9;
}

void date_move_to_zone(struct date_fields *fields, zone_t zone)
{
    const int *value = fields->value;
    int64_t wall = calendar_day(value[DATE_YEAR], value[DATE_MONTH], value[DATE_DAY]) * DAY +
                   date_time_of_day(fields);
    set_instant(fields, wall - fields->zone, zone);
}

size_t date_pattern_parse_start(const char *pattern, struct slice text, struct date_fields *fields)
{
    if (date_pattern_is_epoch(pattern)) {
        size_t size = 0;
        while (size < text.size && (is_digit(text.data[size]) || text.data[size] == '.'))
            size++;
        return size > 0 && parse_epoch((struct slice){text.data, size}, fields) ? size : 0;
    }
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
                return 0;
            parser = optional[--depth];
            parser.pattern = skip_section(parser.pattern);
        }
    }
    *fields = parser.fields;
    return text.size - parser.text.size;
}

bool date_pattern_parse(const char *pattern, struct slice text, struct date_fields *fields)
{
    return text.size > 0 && date_pattern_parse_start(pattern, text, fields) == text.size;
}

/* Not so where one field takes what belongs to the next. */
static bool can_match(const char *pattern)
{
    const int64_t all_two_digits = 1795357425678; /* 2026-11-22T14:23:45.678Z */
    AUTO_BUFFER struct buffer text = {0};
    date_format(pattern, all_two_digits, ZONE_UTC, &text);
    return date_pattern_parse(pattern, buffer_slice(&text), &(struct date_fields){0});
}

int date_pattern_check(const char *pattern, struct date_fields *fields, struct error *error)
{
    if (date_pattern_is_epoch(pattern)) {
        set_instant(fields, 0, ZONE_UTC);
        return 0;
    }
    if (date_pattern_check_letters(pattern, fields, error) < 0 || check_fields(fields, error) < 0)
        return -EINVAL;
    return can_match(pattern)
               ? 0
               : FAIL(error, -EINVAL,
                      "it cannot read what it would write; put a separator between its fields");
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

enum zone_meaning date_zone(const struct date_fields *fields, int64_t wall, zone_t home,
                            zone_t *zone)
{
    *zone = date_has(fields, DATE_ZONE) ? fields->zone : home;
    return fields->zone_name.size > 0 ? zone_of_name(fields->zone_name, wall, home, zone)
                                      : ZONE_KNOWN;
}
