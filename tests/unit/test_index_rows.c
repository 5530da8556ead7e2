/* The names under which files are offered, and what tells their copies. */
#include "support.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "config/keys.h"
#include "files/matching/naming.h"

TEST(a_number_gives_way_to_the_time_and_a_repeat_gains_it)
{
    static const struct {
        const char *name;
        unsigned try;
        const char *shown;
    } rows[] = {
        {"access.log.1", 0, "access.log-20260312T000102Z"},
        {"access.log.2.gz", 0, "access.log-20260312T000102Z.gz"},
        {"access.log.2.gz", 1, "access.log-20260312T000102Z-2.gz"},
        {"access.log-20260311.gz", 0, "access.log-20260311.gz"},
        {"access.log-20260311.gz", 1, "access.log-20260311-20260312T000102Z.gz"},
        {"log.192.0.2.7", 0, "log.192.0.2.7"},
        {"log.192.0.2.7.1", 0, "log.192.0.2.7-20260312T000102Z"},
        {"web-1.log.gz", 0, "web-1.log.gz"},
        {"report.csv", 0, "report.csv"},
        {"report.csv", 1, "report.csv-20260312T000102Z"},
        {"report.csv", 3, "report.csv-20260312T000102Z-3"},
    };
    EACH (row, rows) {
        AUTO_FREE char *shown =
            shown_name(row->name, NUMBER_BY_NAME, instant("2026-03-12T00:01:02.9Z"), row->try);
        assert_string_equal(shown, row->shown);
    }
    AUTO_FREE char *longest = xasprintf("x%0*d.log.1.gz", NAME_MAX - 10, 0);
    AUTO_FREE char *cut = shown_name(longest, NUMBER_BY_NAME, 0, 0);
    assert_int_equal(strlen(cut), NAME_MAX);
    assert_contains(cut, "0-19700101T000000Z.gz");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_gives_way_to_the_time_and_a_repeat_gains_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
