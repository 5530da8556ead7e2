/* Templates, globs and remote destinations. */
#include "support.h"

#include <stdlib.h>

#include "completion/rotation.h"
#include "template/template.h"
#include "time/clock.h"
#include "util/glob.h"

struct parsed {
    struct template template;
    struct template_inputs inputs;
    struct error error;
};

static void parsed_free(struct parsed *parsed)
{
    template_free(&parsed->template);
    template_inputs_free(&parsed->inputs);
}

#define AUTO_PARSED __attribute__((cleanup(parsed_free)))

static int parse(struct parsed *parsed, const char *text)
{
    return template_parse(&parsed->template, text, TEMPLATE_DIRECTORY, &parsed->inputs,
                          &parsed->error);
}

static char *render(const struct parsed *parsed, int64_t time, const char *value)
{
    struct buffer out = {0};
    const struct slice values[] = {slice_of(value), slice_of(value)};
    assert_true(template_render(
        &parsed->template,
        &(struct template_values){calendar_split(time + zone_offset(ZONE_LOCAL, time)), values,
                                  values, "d/e/app.tar.gz", "ID", "host", false},
        &out));
    return buffer_take(&out);
}

TEST(templates_render)
{
    static const char *const rows[][3] = {
        {"${YYYY()}/${MM()}${DD()}/${hh()}${mm()}${ss()}", "", "2026/0305/074709"},
        {"${YY()}${MM()}${DD()}${every(6, hh())}", "", "26030506"},
        {"${file:dir()}/${file:stem()}|${file:extension()}|${file:name()}", "",
         "d/e/app.tar|gz|app.tar.gz"},
        {"/a//${sdc:id()}-${sdc:hostname()}/", "", "/a/ID-host"},
        {"${record:value('/k')}/a", "", "a"},
        {"a/${record:value(‘/k’)}", "x/y%\t", "a/x%2Fy%25%09"},
        {"a/${record:attribute(\"k\")}", ".", "a/%2E"},
        {"a/${record:value('/k')}${record:value('/l')}/b", ".", "a/%2E%2E/b"},
    };
    assert_int_equal(zone_set_local("UTC"), 0);
    EACH (row, rows) {
        AUTO_PARSED struct parsed parsed = {0};
        assert_int_equal(parse(&parsed, (*row)[0]), 0);
        AUTO_FREE char *found = render(&parsed, instant("2026-03-05T07:47:09Z"), (*row)[1]);
        assert_string_equal(found, (*row)[2]);
    }
}

TEST(wrong_templates_say_what_is_wrong)
{
    static const char *const rows[][2] = {
        {"${yyyy()}", "YYYY"},
        {"out/{YYYY()}", "$"},
        {"${YYYY()}/${DD()}", "MM"},
        {"${YYYY()", "}"},
        {"${record:value(/a)}", "quot"},
        {"${YYYY()}${MM()}${DD()}${hh()}${every(0, mm())}", "every"},
    };
    EACH (row, rows) {
        AUTO_PARSED struct parsed parsed = {0};
        assert_true(parse(&parsed, (*row)[0]) < 0);
        assert_contains(parsed.error.message, (*row)[1]);
    }
}

static void check_window(const struct parsed *parsed, int64_t time, uint64_t *seed)
{
    int64_t end = template_window_end(&parsed->template, ZONE_LOCAL, time);
    assert_true(end > time);
    AUTO_FREE char *first = render(parsed, time, "");
    AUTO_FREE char *inside =
        render(parsed, time + (int64_t)random_below(seed, (size_t)(end - time)), "");
    AUTO_FREE char *last = render(parsed, end - 1, "");
    AUTO_FREE char *next = render(parsed, end, "");
    assert_string_equal(first, inside);
    assert_string_equal(first, last);
    assert_string_not_equal(first, next);
}

TEST(a_window_is_the_unbroken_stretch_with_one_directory)
{
#define DATE "${YYYY()}${MM()}${DD()}"
    static const char *const templates[] = {"${YYYY()}${MM()}", DATE, DATE "${hh()}",
                                            DATE "${every(6, hh())}",
                                            DATE "${hh()}${every(15, mm())}"};
    static const char *const changes[][2] = {
        {"Europe/Paris", "2026-03-29"},        {"Europe/Paris", "2026-10-25"},
        {"America/Santiago", "2026-04-05"},    {"America/Santiago", "2026-09-06"},
        {"Australia/Lord_Howe", "2026-04-04"}, {"Pacific/Apia", "2011-12-30"}};
    uint64_t seed = 1;
    EACH (change, changes) {
        assert_int_equal(zone_set_local((*change)[0]), 0);
        EACH (text, templates) {
            AUTO_PARSED struct parsed parsed = {0};
            assert_int_equal(parse(&parsed, *text), 0);
            for (int round = 0; round < 500; round++)
                check_window(&parsed, instant((*change)[1]) + (int64_t)random_below(&seed, DAY),
                             &seed);
        }
    }
}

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
        cmocka_unit_test(templates_render),
        cmocka_unit_test(wrong_templates_say_what_is_wrong),
        cmocka_unit_test(a_window_is_the_unbroken_stretch_with_one_directory),
        cmocka_unit_test(globs_are_gitignores),
        cmocka_unit_test(lists_of_globs_have_exceptions_and_alternatives),
        cmocka_unit_test(rotation_suffixes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
