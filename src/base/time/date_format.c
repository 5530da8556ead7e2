#include "base/time/date_format.h"

#include "base/duration.h"
#include "base/time/date_letters.h"

struct moment_shown {
    int64_t instant, offset, day;
    zone_t zone;
    struct civil_time time;
};

static int week_year(const struct moment_shown *moment)
{
    int year = moment->time.year + 1;
    while (moment->day < calendar_week_one(year, ISO_WEEKS))
        year--;
    return year;
}

static int number_of(const struct moment_shown *moment, char symbol)
{
    const struct civil_time *time = &moment->time;
    switch (symbol) {
    case 'y':
    case 'u':
        return time->year;
    case 'Y':
        return week_year(moment);
    case 'M':
    case 'L':
        return time->month;
    case 'd':
        return time->day;
    case 'D':
        return (int)(moment->day - calendar_day(time->year, 1, 0));
    case 'w':
        return (int)(moment->day - calendar_week_one(week_year(moment), ISO_WEEKS)) / 7 + 1;
    case 'e':
    case 'c':
        return calendar_weekday(moment->day) + 1;
    case 'H':
        return time->hour;
    case 'k':
        return (time->hour + 23) % 24 + 1;
    case 'K':
        return time->hour % 12;
    case 'h':
        return (time->hour + 11) % 12 + 1;
    case 'm':
        return time->minute;
    case 's':
        return time->second;
    default:
        return time->millisecond * 1000000;
    }
}

static bool starts_with_gmt(char symbol, int count)
{
    return symbol == 'O' || symbol == 'z' || (symbol == 'Z' && count == 4);
}

/* NULL where it is written as an offset. */
static const char *zone_word(const struct moment_shown *moment, char symbol, int count)
{
    const char *name = symbol == 'V'   ? zone_region_name(moment->zone)
                       : symbol == 'z' ? zone_abbreviation(moment->zone, moment->instant)
                                       : NULL;
    if (name || moment->offset != 0)
        return name;
    if (symbol == 'z' || symbol == 'V')
        return "UTC";
    if (symbol == 'X' || (symbol == 'Z' && count >= 5))
        return "Z";
    return starts_with_gmt(symbol, count) ? "GMT" : NULL;
}

static void add_zone(const struct moment_shown *moment, char symbol, int count, struct buffer *out)
{
    const char *word = zone_word(moment, symbol, count);
    if (word) {
        buffer_add_text(out, word);
        return;
    }
    bool as_gmt = starts_with_gmt(symbol, count);
    int minutes = (int)(llabs(moment->offset) / MINUTE);
    char sign = moment->offset < 0 ? '-' : '+';
    bool is_short = count == 1 && symbol != 'Z' && symbol != 'z';
    bool has_colon = as_gmt || symbol == 'V' || count >= 5 || (count == 3 && symbol != 'Z');
    buffer_printf(out, "%s%c%0*d", as_gmt ? "GMT" : "", sign, as_gmt && is_short ? 1 : 2,
                  minutes / 60);
    if (!is_short || minutes % 60 != 0)
        buffer_printf(out, "%s%02d", has_colon ? ":" : "", minutes % 60);
}

static void add_field(const struct moment_shown *moment, char symbol, int count, struct buffer *out)
{
    const struct letter *letter = find_letter(symbol);
    int number = number_of(moment, symbol);
    if (letter->field == DATE_ZONE) {
        add_zone(moment, symbol, count, out);
    } else if (letter->field == DATE_PM) {
        buffer_add_text(out, half_day_names[moment->time.hour / 12]);
    } else if (!letter_is_number(letter, count)) {
        buffer_printf(out, "%.*s", count > 3 ? MAX_DIGITS : 3,
                      letter->field == DATE_MONTH ? month_names[number - 1]
                                                  : weekday_names[calendar_weekday(moment->day)]);
    } else if (symbol == 'S') {
        buffer_printf(out, "%09d", number);
        out->size -= (size_t)(MAX_DIGITS - count);
    } else {
        buffer_printf(out, "%0*d", count,
                      letter->digits == 4 && count == 2 ? number % 100 : number);
    }
}

/* Returns what follows it. Two quotes stand for one. */
static const char *add_quoted(const char *quote, struct buffer *out)
{
    const char *end = skip_quoted(quote);
    buffer_add(out, quote + 1, (size_t)(end - quote) - 2);
    if (end == quote + 2 || *end == '\'')
        buffer_add_byte(out, '\'');
    return end;
}

void date_format(const char *pattern, int64_t instant, zone_t zone, struct buffer *out)
{
    int64_t offset = zone_offset(zone, instant);
    const struct moment_shown moment = {instant, offset, floor_div(instant + offset, DAY), zone,
                                        calendar_split(instant + offset)};
    for (size_t width = 0; *pattern;) {
        AUTO_BUFFER struct buffer field = {0};
        int count = find_letter(*pattern) || *pattern == 'p' ? run_length(pattern) : 1;
        if (*pattern == '\'') {
            pattern = add_quoted(pattern, out);
            continue;
        }
        if (find_letter(*pattern))
            add_field(&moment, *pattern, count, &field);
        else if (!strchr("p[]", *pattern))
            buffer_add_byte(&field, *pattern);
        buffer_printf(out, "%*s", (int)width, buffer_text(&field));
        width = *pattern == 'p' ? (size_t)count : 0;
        pattern += count;
    }
}
