/* Globs, and the suffixes that rotation gives. */
#include "support.h"

#include <stdlib.h>

#include "base/glob.h"
#include "files/completion/rotation.h"

TEST(globs_are_gitignores)
{
    static const struct {
        const char *glob, *path;
        bool matches;
    } rows[] = {
        {"*.log", "a/b/c.log", true},
        {"*.log", "c.log.1", false},
        {"/*.log", "a/c.log", false},
        {"a/*.log", "a/c.log", true},
        {"a/*.log", "b/a/c.log", false},
        {"a/*.log", "a/b/c.log", false},
        {"a/**/c", "a/c", true},
        {"a/**/c", "a/x/y/c", true},
        {"**/a/c", "x/a/c", true},
        {"a/**", "a/x/y", true},
        {"a/", "x/a/c", true},
        {"a/", "x/a", false},
        {"f[0-9]?", "f1x", true},
        {"f[!0-9]", "f1", false},
        {"\\*", "*", true},
        {"*", ".hidden", true},
    };
    EACH (row, rows)
        if (glob_matches(row->glob, row->path) != row->matches)
            fail_msg("%s against %s", row->glob, row->path);
}

TEST(lists_of_globs_have_exceptions_and_alternatives)
{
    static const struct {
        const char *globs[3], *path;
        bool matches;
    } rows[] = {
        {{"*.{log,txt}"}, "d/a.txt", true},
        {{"*.{log,txt}"}, "d/a.gz", false},
        {{"{a,b{1,2}}/*.log{,.gz}"}, "b2/x.log", true},
        {{"{a,b{1,2}}/*.log{,.gz}"}, "b/x.log.gz", false},
        {{"{/a,b}"}, "d/a", false},
        {{"{/a,b}"}, "d/b", true},
        {{"a,b"}, "a,b", true},
        {{"a,b"}, "a", false},
        {{"a{b,c"}, "a{b,c", true},
        {{"a}b,{c"}, "a}b,{c", true},
        {{"{a}"}, "{a}", true},
        {{"{{a,b}"}, "{b", true},
        {{"\\{a,b}"}, "{a,b}", true},
        {{"[{]a,b}"}, "{a,b}", true},
        {{"{[,],b}"}, ",", true},
        {{"\\!a"}, "!a", true},
        {{"nginx/**", "!*.gz"}, "nginx/a.gz", false},
        {{"nginx/**", "!*.gz"}, "nginx/a", true},
        {{"nginx/**", "!*.gz"}, "a", false},
        {{"nginx/**", "!*.gz", "a.gz"}, "nginx/a.gz", true},
        {{"!audit/"}, "a", true},
        {{"!audit/"}, "audit/a", false},
        {{NULL}, "a", true},
    };
    struct error error;
    EACH (row, rows) {
        AUTO_STRINGS struct strings globs = {0};
        for (size_t i = 0; i < COUNT_OF(row->globs) && row->globs[i]; i++) {
            assert_int_equal(glob_check(row->globs[i], &error), 0);
            strings_add(&globs, row->globs[i]);
        }
        if (globs_match(&globs, row->path) != row->matches)
            fail_msg("%s against %s", row->globs[0], row->path);
    }
    assert_int_equal(glob_check("{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}", &error), 0);
    assert_int_equal(glob_check("{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d,e}", &error), -EINVAL);
    assert_int_equal(glob_check("!", &error), -EINVAL);
}

TEST(rotation_suffixes)
{
    static const struct {
        const char *name, *suffix;
        enum rotation_kind kind;
    } rows[] = {
        {"access.log.2.gz", ".2", ROTATION_NUMBER},
        {"dmesg.0", ".0", ROTATION_NUMBER},
        {"app-12.log.zst", "-12", ROTATION_NUMBER},
        {"php8.2-fpm.log.1", ".1", ROTATION_NUMBER},
        {"syslog-20260312.gz", "-20260312", ROTATION_DATE},
        {"syslog-2026031214", "-2026031214", ROTATION_DATE},
        {"a.log-20260312-1773273600", "-20260312-1773273600", ROTATION_DATE},
        {"a.log-20260312T000102Z.gz", "-20260312T000102Z", ROTATION_DATE},
        {"access_log.1773273600", ".1773273600", ROTATION_DATE},
        {"a.log.2026-03-12_14-30", ".2026-03-12_14-30", ROTATION_DATE},
        {"a-03-12-2026-1.log.gz", "-03-12-2026-1", ROTATION_DATE},
        {"a.2026-03-12.0.log", ".2026-03-12.0", ROTATION_DATE},
        {"a.log.2026-03", ".2026-03", ROTATION_DATE},
        {"2026-03-12.log", "2026-03-12", ROTATION_DATE},
        {"web-1.log", "", ROTATION_NONE},
        {"Xorg.0.log", "", ROTATION_NONE},
        {"mysql-bin.000123", "", ROTATION_NONE},
        {"trace.4711", "", ROTATION_NONE},
        {"a-20261340.log", "", ROTATION_NONE},
        {"job-20260312-stdout.log", "", ROTATION_NONE},
        {"part-1.csv.gz", "", ROTATION_NONE},
        {".1", "", ROTATION_NONE},
        {"", "", ROTATION_NONE},
    };
    EACH (row, rows) {
        struct rotation rotation = rotation_of(row->name);
        AUTO_FREE char *suffix = xmemdup(row->name + rotation.start, rotation.end - rotation.start);
        assert_string_equal(suffix, row->suffix);
        assert_int_equal(rotation.kind, row->kind);
    }
    assert_true(rotation_is_later("a-01-01-2027.log", "a-12-31-2026.log"));
    assert_true(rotation_is_later("a-2026-03-12_101500.log", "a-2026-03-12_000000.log"));
    assert_true(rotation_is_later("a.2026-03-12_14", "a.2026-03-12_13"));
    assert_false(rotation_is_later("a-2026-03-12-2.log", "a-2026-03-12-1.log"));
    assert_false(rotation_is_later("a-2026-03-12-8081.log", "a-2026-03-12-8080.log"));
    assert_false(rotation_is_later("a-2026-03-12.log", "a-2026-03-12.log.gz"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_are_gitignores),
        cmocka_unit_test(lists_of_globs_have_exceptions_and_alternatives),
        cmocka_unit_test(rotation_suffixes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
