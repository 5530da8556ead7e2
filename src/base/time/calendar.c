#include "base/time/calendar.h"

#include "base/time/clock.h"

static bool is_leap(int year)
{
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static int64_t first_day_of(int year)
{
    const int64_t leap_days_before_1970 = 477;
    int64_t before = year - 1;
    return (int64_t)(year - 1970) * 365 + floor_div(before, 4) - floor_div(before, 100) +
           floor_div(before, 400) - leap_days_before_1970;
}

static int days_before_month(int year, int month)
{
    static const int days[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    return days[month - 1] + (month > 2 && is_leap(year));
}

bool calendar_date_exists(int year, int month, int day)
{
    return month >= 1 && month <= 12 && day >= 1 &&
           day <= days_before_month(year, month + 1) - days_before_month(year, month);
}

int64_t calendar_day(int year, int month, int day)
{
    year += (int)floor_div(month - 1, 12);
    month = (int)floor_mod(month - 1, 12) + 1;
    return first_day_of(year) + days_before_month(year, month) + day - 1;
}

int calendar_weekday(int64_t day)
{
    const int thursday = 3;
    return (int)floor_mod(day + thursday, 7);
}

int64_t calendar_week_one(int year, struct week_rule rule)
{
    int64_t certainly_inside = calendar_day(year, 1, rule.minimal_days);
    return certainly_inside - floor_mod(calendar_weekday(certainly_inside) - rule.start_day, 7);
}

struct civil_time calendar_split(int64_t wall)
{
    const int64_t days_in_400_years = 146097;
    int64_t day = floor_div(wall, DAY);
    int year = 1971 + (int)floor_div(day * 400, days_in_400_years);
    while (first_day_of(year) > day)
        year--;
    int day_of_year = (int)(day - first_day_of(year));
    int month = day_of_year / 31 + 1;
    if (month < 12 && days_before_month(year, month + 1) <= day_of_year)
        month++;
    int64_t time = floor_mod(wall, DAY);
    return (struct civil_time){
        .year = year,
        .month = month,
        .day = day_of_year - days_before_month(year, month) + 1,
        .hour = (int)(time / HOUR),
        .minute = (int)(time / MINUTE % 60),
        .second = (int)(time / SECOND % 60),
        .millisecond = (int)(time % SECOND),
    };
}
