#include "base/units.h"

#include <inttypes.h>
#include <strings.h>

#include "base/duration.h"
#include "base/text.h"

/* Far above any use, and far below where sums of times overflow. */
#define LONGEST_DURATION (36500 * DAY)
#define LARGEST_NUMBER 1e18

struct unit {
    const char *names; /* each between spaces */
    int64_t factor;
};

static const struct unit duration_units[] = {
    {" ms millis milliseconds ", 1},
    {" s sec secs second seconds ", SECOND},
    {" m min mins minute minutes ", MINUTE},
    {" h hr hour hours ", HOUR},
    {" d day days ", DAY},
    {NULL, SECOND},
};

static const struct unit size_units[] = {
    {" b byte bytes ", 1}, {" k kb kib ", KIB},        {" m mb mib ", MIB},
    {" g gb gib ", GIB},   {" t tb tib ", 1024 * GIB}, {NULL, MIB},
};

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

static bool take_number(const char **text, double *number)
{
    size_t length = strspn(*text, "0123456789.");
    AUTO_FREE char *digits = xmemdup(*text, length);
    char *end = NULL;
    *number = strtod(digits, &end);
    *text = skip_spaces(*text + length);
    return length > 0 && *end == '\0';
}

/* The unit's factor, or 0. At the end of the text, the default that closes the table. */
static int64_t take_unit(const char **text, const struct unit *units)
{
    int length = 0;
    while (is_letter((*text)[length]))
        length++;
    AUTO_FREE char *word = xasprintf(" %.*s ", length, *text);
    while (units->names && !strcasestr(units->names, word))
        units++;
    bool found = units->names || **text == '\0';
    *text = skip_spaces(*text + length);
    return found ? units->factor : 0;
}

static bool parse_sum(const char *text, const struct unit *units, double *sum)
{
    *sum = 0;
    do {
        double number = 0;
        int64_t factor = take_number(&text, &number) ? take_unit(&text, units) : 0;
        if (factor == 0)
            return false;
        *sum += number * (double)factor;
    } while (*text);
    return true;
}

/* What is inside ${...}: a product of numbers and units, in seconds. */
static bool parse_product(const char *text, double *duration)
{
    for (*duration = (double)SECOND;; text++) {
        text = skip_spaces(text);
        double factor = 0;
        bool named = is_letter(*text);
        if (named)
            factor = (double)take_unit(&text, duration_units) / (double)SECOND;
        if (named ? factor == 0 : !take_number(&text, &factor))
            return false;
        *duration *= factor;
        if (*text != '*')
            return text_equals(text, "}");
    }
}

static bool is_off(const char *text, int64_t *value)
{
    *value = -1;
    return text_equals(text, "-1") || text_equals(text, "${-1}");
}

/* Refuses what would round to 0, because 0 means "off". */
static bool round_within(double number, double limit, int64_t *value)
{
    if (!(number <= limit) || (number > 0 && number < 1))
        return false;
    *value = (int64_t)(number + 0.5);
    return true;
}

int units_parse_count(const char *text, int64_t *count, struct error *error)
{
    const char *rest = text;
    double number = 0;
    /* "1.000" is a thousand in much of the world. */
    if (is_off(text, count) ||
        (take_number(&rest, &number) && !*rest && round_within(number, LARGEST_NUMBER, count) &&
         (double)*count == number && !text_ends_with(text, ".000")))
        return 0;
    return FAIL(error, -EINVAL, "\"%s\" is not a whole number; write it like 1000", text);
}

int units_parse_duration(const char *text, int64_t *duration, struct error *error)
{
    double number = 0;
    if (is_off(text, duration))
        return 0;
    bool parsed = text_starts_with(text, "${") ? parse_product(text + 2, &number)
                                               : parse_sum(text, duration_units, &number);
    if (parsed && round_within(number, (double)LONGEST_DURATION, duration))
        return 0;
    return FAIL(error, -EINVAL,
                "\"%s\" is not a duration; write 90, 90s, 15m, 1h or ${1 * HOURS}, up to 100 years",
                text);
}

int units_parse_size(const char *text, int64_t *size, struct error *error)
{
    double number = 0;
    if (is_off(text, size) ||
        (parse_sum(text, size_units, &number) && round_within(number, LARGEST_NUMBER, size)))
        return 0;
    return FAIL(error, -EINVAL, "\"%s\" is not a size; write 512B, 64KiB, 10GiB or a number of MB",
                text);
}

int units_parse_time_of_day(const char *text, int64_t *time, struct error *error)
{
    static const int64_t factors[] = {HOUR, MINUTE, SECOND};
    const char *rest = text;
    *time = 0;
    for (size_t part = 0; part < COUNT_OF(factors); part++) {
        size_t digits = strspn(rest, "0123456789");
        int64_t value = strtol(rest, NULL, 10);
        if ((digits != 2 && !(digits == 1 && part == 0)) || value > (part == 0 ? 23 : 59))
            break;
        *time += value * factors[part];
        rest += digits;
        if (*rest == '\0' && part > 0)
            return 0;
        if (*rest++ != ':')
            break;
    }
    return FAIL(error, -EINVAL,
                "\"%s\" is not a time of day; write HH:mm:ss or HH:mm, up to 23:59:59", text);
}

struct readable readable_size(int64_t size)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    struct readable out;
    double value = (double)size;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(names); unit++)
        value /= 1024;
    text_format(out.text, sizeof out.text, "%.*f %s", unit > 0, value, names[unit]);
    return out;
}

struct readable readable_duration(int64_t duration)
{
    static const int64_t factors[] = {DAY, HOUR, MINUTE, SECOND};
    static const char names[] = "dhms";
    struct readable out;
    size_t unit = 0;
    while (unit < 3 && duration < factors[unit])
        unit++;
    int64_t rest = unit < 3 ? duration % factors[unit] / factors[unit + 1] : 0;
    if (rest > 0)
        text_format(out.text, sizeof out.text, "%" PRId64 "%c %" PRId64 "%c",
                    duration / factors[unit], names[unit], rest, names[unit + 1]);
    else
        text_format(out.text, sizeof out.text, "%" PRId64 "%c", duration / factors[unit],
                    names[unit]);
    return out;
}
