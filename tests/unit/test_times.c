/* Record times, the calendar, and durations and sizes. */
#include "support.h"

#include <time.h>

#include "../tools/properties.h"
#include "base/os/files.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/time/date_format.h"
#include "base/time/date_pattern.h"
#include "base/time/record_time.h"
#include "base/units.h"

static const char *read_time(const char *text, const char *pattern, struct timestamp *shown)
{
    int64_t time = 0;
    struct error error;
    if (record_time_parse(slice_of(text), pattern, ZONE_LOCAL, instant("2026-01-10T00:00:00Z"),
                          &time, &error) < 0)
        return strstr(error.message, "sink.time.zone") ? "ambiguous" : "refused";
    *shown = timestamp_format(time, ZONE_UTC);
    shown->text[strcspn(shown->text, "+")] = '\0';
    return shown->text;
}

TEST(record_times)
{
    /* Text, pattern, and the time in UTC. Local time is that of Paris. */
    static const char *const rows[][3] = {
        {"2025-07-01T10:00:00Z", NULL, "2025-07-01T10:00:00"},
        {"2025-07-01t10:00:00.123456789z", NULL, "2025-07-01T10:00:00.123"},
        {"2025-07-01 10:00:00,5", NULL, "2025-07-01T08:00:00.500"},
        {"2025-07-01 10:00:00 +0530", NULL, "2025-07-01T04:30:00"},
        {"2025-07-01 10:00:00 UTC", NULL, "2025-07-01T10:00:00"},
        {"2025-07-01T10:00-03", NULL, "2025-07-01T13:00:00"},
        {"20250701T100000Z", NULL, "2025-07-01T10:00:00"},
        {"2025/07/01 10:00:00", NULL, "2025-07-01T08:00:00"},
        {" 2025-07-01 ", NULL, "2025-06-30T22:00:00"},
        {"2016-12-31T23:59:60Z", NULL, "2016-12-31T23:59:59"},
        {"2025-03-30 02:30:00", NULL, "2025-03-30T01:30:00"},
        {"2025-10-26 02:30:00", NULL, "2025-10-26T01:30:00"}, /* the one nearer now */
        {"2026-10-25 02:30:00", NULL, "2026-10-25T00:30:00"},
        {"2025-07-01 10:00:00 EDT", NULL, "2025-07-01T14:00:00"},
        {"2025-07-01 10:00:00 CEST", NULL, "2025-07-01T08:00:00"},
        {"2025-07-01 10:00:00 IST", NULL, "ambiguous"},
        {"2025-07-01 10:00:00 XYZT", NULL, "refused"},
        {"2025-07-01 10:00:00 Asia/Tokyo", NULL, "2025-07-01T01:00:00"},
        {"2025-07-01T10:00+09:00[Asia/Tokyo]", NULL, "2025-07-01T01:00:00"},
        {"2025-07-01 10:00:00.5 -0500 CDT m=+0.000012", NULL, "2025-07-01T15:00:00.500"},
        {"Tue Jul 01 10:00:00 JST 2025", NULL, "2025-07-01T01:00:00"},
        {"Tue, 1 Jul 2025 10:00 -0400 (EDT)", NULL, "2025-07-01T14:00:00"},
        {"Jul 01, 2025 1:00:00 PM", NULL, "2025-07-01T11:00:00"},
        {"Tue 2025-07-01 10:00:00 CEST", NULL, "2025-07-01T08:00:00"},
        {"2025-07-01 1:00:00 PM", NULL, "2025-07-01T11:00:00"},
        {"638869608000000000", NULL, "2025-07-01T10:00:00"},
        {"202507011000", NULL, "2025-07-01T08:00:00"},
        {"1751364000", "epoch", "2025-07-01T10:00:00"},
        {"1751364000123", "epoch", "2025-07-01T10:00:00.123"},
        {"1751364000", NULL, "2025-07-01T10:00:00"},
        {"1751364000.25", NULL, "2025-07-01T10:00:00.250"},
        {"1751364000123", NULL, "2025-07-01T10:00:00.123"},
        {"1751364000123456", NULL, "2025-07-01T10:00:00.123"},
        {"1751364000123456789", NULL, "2025-07-01T10:00:00.123"},
        {"1.751364E9", NULL, "2025-07-01T10:00:00"},
        {"01/Jul/2025:10:00:00 -0700", NULL, "2025-07-01T17:00:00"},
        {"[01/Jul/2025:10:00:00 +0000]", NULL, "2025-07-01T10:00:00"},
        {"Tue Jul 01 10:00:00.123456 2025", NULL, "2025-07-01T08:00:00.123"},
        {"Tue, 01 Jul 2025 10:00:00 GMT", NULL, "2025-07-01T10:00:00"},
        {"Jul  1 10:00:00", NULL, "2025-07-01T08:00:00"},
        {"Feb  9 10:00:00", NULL, "2026-02-09T09:00:00"},
        {"Feb 11 10:00:00", NULL, "2025-02-11T09:00:00"},
        {"Feb 29 10:00:00", NULL, "2024-02-29T09:00:00"},
        {"01/07/2025 10:00", "dd/MM/yyyy HH:mm", "2025-07-01T08:00:00"},
        {"7/1/25 12:05 AM", "M/d/yy h:mm a", "2025-06-30T22:05:00"},
        {"081109 203615", "yyMMdd HHmmss", "2008-11-09T19:36:15"},
        {"20171223-22:15:29:606", "yyyyMMdd-H:m:s:SSS", "2017-12-23T21:15:29.606"},
        {"2005-06-03-15.42.50.675872", "yyyy-MM-dd-HH.mm.ss.SSSSSS", "2005-06-03T13:42:50.675"},
        {"03-17 16:13:38.811", "MM-dd HH:mm:ss.SSS", "2025-03-17T15:13:38.811"},
        {"1 JULY 2025 at 10", "d MMMM yyyy 'at' H", "2025-07-01T08:00:00"},
        {"2025-07-01T10:00+02:00", "yyyy-MM-dd'T'HH:mm[:ss]XXX", "2025-07-01T08:00:00"},
        {"2025-10-26 02:30 CET", "yyyy-MM-dd HH:mm z", "2025-10-26T01:30:00"},
        {"01/07/2025", NULL, "refused"},
        {"31/12/2025", NULL, "refused"},
        {"2025-02-30", NULL, "refused"},
        {"2025-07-01T25:00:00Z", NULL, "refused"},
        {"2025-07-01T10:00:00 and more", NULL, "refused"},
        {"42", NULL, "refused"},
        {"", NULL, "refused"},
        {"2025-07-01", "dd/MM/yyyy", "refused"},
    };
    assert_int_equal(zone_set_local("Europe/Paris"), 0);
    size_t wrong = 0;
    EACH (row, rows) {
        struct timestamp shown;
        const char *found = read_time((*row)[0], (*row)[1], &shown);
        if (strcmp(found, (*row)[2]) != 0)
            print_error("%zu. \"%s\" gives %s, not %s\n", ++wrong, (*row)[0], found, (*row)[2]);
    }
    assert_int_equal(wrong, 0);
}

/* tests/tools/DateCases.java has made the table. */
TEST(patterns_agree_with_java_time)
{
    enum { ZONE, PATTERN, WRITTEN, TEXT, READ, COLUMNS };
    AUTO_BUFFER struct buffer table = {0};
    assert_int_equal(read_file(TEST_DATA "/dates.tsv", SIZE_MAX / 2, &table), 0);
    char *rest = buffer_text(&table);
    size_t count = 0;
    size_t wrong = 0;
    strsep(&rest, "\n");
    for (char *line; (line = strsep(&rest, "\n")) && *line; count++) {
        AUTO_BUFFER struct buffer text = {0};
        const char *row[COLUMNS];
        struct error error;
        zone_t zone = 0;
        int64_t time = 0;
        for (size_t i = 0; i < COLUMNS; i++)
            row[i] = strsep(&line, "\t");
        assert_int_equal(zone_parse(row[ZONE], &zone, &error), 0);
        assert_int_equal(date_pattern_check(row[PATTERN], &(struct date_fields){0}, &error), 0);
        date_format(row[PATTERN], strtoll(row[WRITTEN], NULL, 10), zone, &text);
        /* Of a time that comes twice, Java takes the first. */
        if (record_time_parse(slice_of(row[TEXT]), row[PATTERN], zone, 0, &time, &error) < 0 ||
            time != strtoll(row[READ], NULL, 10) || !text_equals(buffer_text(&text), row[TEXT]))
            print_error("%zu. %s: %s, not %s, at %s\n", ++wrong, row[PATTERN], text.data, row[TEXT],
                        timestamp_format(time, zone).text);
    }
    assert_int_equal(wrong, 0);
    assert_true(count >= 400);
}

TEST(regions_agree_with_libc)
{
    static const char *const names[] = {"Europe/Dublin",       "America/Nuuk",
                                        "Australia/Lord_Howe", "Africa/Casablanca",
                                        "America/Santiago",    "Asia/Kolkata"};
    uint64_t seed = 1;
    EACH (name, names) {
        zone_t region = 0;
        assert_true(zone_find_region(slice_of(*name), &region));
        assert_int_equal(zone_set_local(*name), 0);
        for (int round = 0; round < 3000; round++) {
            time_t seconds = (time_t)random_below(&seed, 5000000000);
            struct tm expected;
            assert_non_null(localtime_r(&seconds, &expected));
            assert_int_equal(zone_offset(region, seconds * SECOND), expected.tm_gmtoff * SECOND);
        }
    }
}

TEST(the_calendar_agrees_with_libc)
{
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        time_t seconds = (time_t)random_below(&seed, 20000000000) - 5000000000;
        struct tm expected;
        assert_non_null(gmtime_r(&seconds, &expected));
        struct civil_time found = calendar_split(seconds * SECOND);
        int64_t day = calendar_day(found.year, found.month, found.day);
        assert_int_equal(found.year * 10000 + found.month * 100 + found.day,
                         (expected.tm_year + 1900) * 10000 + (expected.tm_mon + 1) * 100 +
                             expected.tm_mday);
        assert_int_equal(day * 86400 + found.hour * 3600L + found.minute * 60L + found.second,
                         seconds);
        assert_int_equal(calendar_weekday(day), (expected.tm_wday + 6) % 7);
    }
}

TEST(durations_and_sizes)
{
    enum { REFUSED = -2 };
    static const struct {
        int (*parse)(const char *text, int64_t *value, struct error *error);
        const char *text;
        int64_t value;
    } rows[] = {
        {units_parse_duration, "90", 90 * SECOND},
        {units_parse_duration, "15m", 15 * MINUTE},
        {units_parse_duration, "1h30m", 90 * MINUTE},
        {units_parse_duration, "${2 * HOURS}", 2 * HOUR},
        {units_parse_duration, "-1", -1},
        {units_parse_duration, "soon", REFUSED},
        {units_parse_duration, "99999999999999999999h", REFUSED},
        {units_parse_size, "2", 2 * MIB},
        {units_parse_size, "64KiB", 64 * KIB},
        {units_parse_size, "1.5 gb", 1536 * MIB},
        {units_parse_size, "-5", REFUSED},
        {units_parse_count, "1000", 1000},
        {units_parse_count, "1,000", REFUSED},
        {units_parse_time_of_day, "01:30", 90 * MINUTE},
        {units_parse_time_of_day, "24:00:00", REFUSED},
    };
    EACH (row, rows) {
        struct error error;
        int64_t value = 0;
        assert_int_equal(row->parse(row->text, &value, &error) < 0 ? REFUSED : value, row->value);
    }
    assert_string_equal(readable_duration(3 * HOUR + 12 * MINUTE + 5 * SECOND).text, "3h 12m");
    assert_string_equal(readable_size(1536).text, "1.5 KiB");
}

TEST(the_short_cut_reads_what_the_full_parser_reads)
{
    static const char *const minutes[] = {"2025-10-26T02:30", "2025-03-30 02:00",
                                          "2024-02-29T23:59", "2025-12-31T24:00"};
    static const char *const fractions[] = {"", ".5", ",25", ".123", ".123456789"};
    static const char *const offsets[] = {"", "Z", "+01:00", "-0530", "+02", " CET"};
    static const char damage[] = "0123456789-+:.,/TZ ";
    enum { ROUNDS = 200000 };
    struct timestamp_memo memo = {0};
    uint64_t seed = 1;
    int short_cuts = 0;
    bool taken = false;
    assert_int_equal(zone_set_local("Europe/Paris"), 0);
    assert_true(reads_time_alike(&memo, (struct slice){"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0:00", 19},
                                 ZONE_UTC, &taken));
    for (int round = 0; round < ROUNDS; round++) {
        char text[64];
        text_format(text, sizeof text, "%s:%02zu%s%s", minutes[round / 8 % 4],
                    random_below(&seed, 62), fractions[random_below(&seed, COUNT_OF(fractions))],
                    offsets[random_below(&seed, COUNT_OF(offsets))]);
        for (size_t count = random_below(&seed, 3), size = strlen(text); count > 0; count--)
            text[random_below(&seed, size)] = damage[random_below(&seed, sizeof damage)];
        if (!reads_time_alike(&memo, slice_of(text), round % 2 ? ZONE_LOCAL : HOUR, &taken))
            fail_msg("%s", text);
        short_cuts += taken;
    }
    assert_in_range(short_cuts, ROUNDS / 5, ROUNDS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(record_times),
        cmocka_unit_test(patterns_agree_with_java_time),
        cmocka_unit_test(regions_agree_with_libc),
        cmocka_unit_test(the_short_cut_reads_what_the_full_parser_reads),
        cmocka_unit_test(the_calendar_agrees_with_libc),
        cmocka_unit_test(durations_and_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
