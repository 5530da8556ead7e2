#include "base/time/date_letters.h"

#include "base/text.h"

const char *const month_names[] = {"January",  "February", "March",  "April",     "May",
                                   "June",     "July",     "August", "September", "October",
                                   "November", "December", NULL};
const char *const weekday_names[] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                     "Friday", "Saturday", "Sunday",    NULL};
const char *const half_day_names[] = {"AM", "PM", NULL};

static const struct letter known_letters[] = {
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

const struct letter *find_letter(char c)
{
    for (size_t i = 0; is_letter(c) && i < COUNT_OF(known_letters); i++)
        for (const char *known = known_letters[i].letters; *known; known++)
            if (*known == c)
                return &known_letters[i];
    return NULL;
}

int run_length(const char *pattern)
{
    int count = 1;
    while (pattern[count] == pattern[0])
        count++;
    return count;
}

bool letter_is_number(const struct letter *letter, int count)
{
    bool named = count >= 3 && (letter->field == DATE_MONTH || letter->field == DATE_LOCAL_WEEKDAY);
    return letter->digits > 0 && !named;
}

const char *skip_quoted(const char *quote)
{
    const char *end = strchr(quote + 1, '\'');
    return end ? end + 1 : NULL;
}
