/* When the scheduled strategy says that a name is due. */
#include "support.h"

#include <stdio.h>

#include "base/json.h"
#include "base/os/files.h"
#include "base/time/clock.h"

enum { ZONE, PERIOD, TIME, PATTERN, FORMAT, WEEK_START, NAME, MODIFIED, DUE, COLUMNS };

static struct settlefs_verdict judge(const struct setup *setup, const char *const *row, int64_t now)
{
    struct source_file file = {.path = row[NAME], .directory = -1, .fd = -1, .imagined = true};
    struct judgement judgement;
    file.status.stat.st_mtim.tv_sec = instant(row[MODIFIED]) / SECOND;
    rules_judge(setup->rules,
                &(struct question){.file = &file, .progress = PROGRESS_NONE, .now = now},
                &judgement);
    return judgement.verdict;
}

/* A row with no due time is INVALID. */
static void check(const char *const *row)
{
    json_auto_t *keys = json_pack(
        "{ss ss ss ss ss ss}", "fs.completion.strategy.class", "scheduled",
        "completion.schedule.period", row[PERIOD], "completion.schedule.time", row[TIME],
        "completion.schedule.date.pattern", row[PATTERN], "completion.schedule.date.format",
        row[FORMAT], "completion.schedule.week.start.day", row[WEEK_START]);
    AUTO_FREE char *text = json_line(keys);
    AUTO_SETUP struct setup setup = setup_from("a.json", text, NULL);
    assert_int_equal(zone_set_local(row[ZONE]), 0);
    if (!row[DUE]) {
        assert_int_equal(judge(&setup, row, 0).state, SETTLEFS_INVALID);
        return;
    }
    int64_t due = instant(row[DUE]);
    struct settlefs_verdict before = judge(&setup, row, due - 1);
    if (before.due != due)
        fail_msg("%s in %s: not due at %s. %s", row[NAME], row[ZONE], row[DUE], before.reason);
    assert_string_equal(timestamp_format(due, ZONE_LOCAL).text, row[DUE]);
    assert_int_equal(before.state, SETTLEFS_PENDING);
    assert_int_equal(judge(&setup, row, due).state, SETTLEFS_COMPLETED);
}

/* The table's answers were computed with java.time. */
TEST(every_row_of_the_table)
{
    AUTO_BUFFER struct buffer table = {0};
    assert_int_equal(read_file(TEST_DATA "/schedule.tsv", SIZE_MAX / 2, &table), 0);
    char *rest = buffer_text(&table);
    size_t count = 0;
    strsep(&rest, "\n");
    for (char *line; (line = strsep(&rest, "\n")) && *line; count++) {
        const char *row[COLUMNS];
        for (size_t i = 0; i < COLUMNS; i++)
            row[i] = strsep(&line, "\t");
        check(row);
    }
    assert_int_equal(count, 380);
}

TEST(hours_years_and_dates_that_do_not_exist)
{
#define ANY "[^_]*_(.*)"
#define IN_2026 "2026-01-02T00:00:00Z"
    static const char *const rows[][COLUMNS] = {
        {"UTC", "HOURLY", "00:05", ANY, "yyyyMMddHH", "MONDAY", "a_2025123123", IN_2026,
         "2026-01-01T00:05:00+00:00"},
        /* The hour that occurs twice ends after its second time. */
        {"Europe/Paris", "HOURLY", "00:00", ANY, "yyyyMMddHH", "MONDAY", "a_2026102502", IN_2026,
         "2026-10-25T03:00:00+01:00"},
        {"Europe/Paris", "HOURLY", "00:10", ANY, "yyyyMMddHH", "MONDAY", "a_2026032901", IN_2026,
         "2026-03-29T03:10:00+02:00"},
        {"UTC", "DAILY", "00:00", ANY, "MMM-dd", "MONDAY", "a_DEC-31", IN_2026,
         "2026-01-01T00:00:00+00:00"},
        {"UTC", "DAILY", "00:00", ANY, "YYYY-MM-dd", "MONDAY", "a_2024-12-30", IN_2026,
         "2024-12-31T00:00:00+00:00"},
        {"UTC", "DAILY", "00:00", ANY, "yyyyDDD", "MONDAY", "a_2024366", IN_2026,
         "2025-01-01T00:00:00+00:00"},
        {"UTC", "WEEKLY", "00:00", ANY, "YYYY-'W'ww", "MONDAY", "a_2026-W53", IN_2026,
         "2027-01-04T00:00:00+00:00"},
        {"UTC", "WEEKLY", "00:00", ANY, "YYYY-'W'ww", "MONDAY", "a_2025-W53", IN_2026, NULL},
        {"UTC", "DAILY", "00:00", ANY, "yyyyDDD", "MONDAY", "a_2025366", IN_2026, NULL},
        {"UTC", "DAILY", "00:00", ANY, "yyyy-MM-dd", "MONDAY", "a_2025-02-29", IN_2026, NULL},
        {"UTC", "MONTHLY", "00:00", ANY, "yyyy-MM", "MONDAY", "a_2025-13", IN_2026, NULL},
    };
    EACH (row, rows)
        check(*row);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_of_the_table),
        cmocka_unit_test(hours_years_and_dates_that_do_not_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
