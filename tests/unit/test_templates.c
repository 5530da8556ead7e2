/* Templates: what they give, what they refuse, and for how long they give the same. */
#include "support.h"

#include "base/text.h"
#include "base/time/clock.h"
#include "config/template/template.h"

struct parsed {
    struct template *template;
    struct template_inputs inputs;
    struct error error;
};

static void parsed_free(struct parsed *parsed)
{
    template_free(parsed->template);
    template_inputs_free(&parsed->inputs);
}

#define AUTO_PARSED __attribute__((cleanup(parsed_free)))

static const char *parameter(const void *context UNUSED, const char *name)
{
    return text_equals(name, "ROOT") ? "/data/lake" : NULL;
}

static int parse(struct parsed *parsed, const char *text)
{
    const struct template_setting setting = {
        .inputs = &parsed->inputs, .zone = ZONE_LOCAL, .parameter = parameter};
    return template_parse(text, &setting, &parsed->template, &parsed->error);
}

/* With `value` for every field and attribute. Gives the cause if there is no result. */
static char *render(const struct parsed *parsed, int64_t time, const char *value)
{
    struct buffer out = {0};
    struct error cause;
    const struct slice slice = value ? slice_of(value) : (struct slice){0};
    const struct slice slices[] = {slice, slice};
    const struct template_values values = {time, time,   slices, slices, "d/e/app.tar.gz",
                                           "ID", "host", false};
    if (template_render(parsed->template, &values, &out, &cause) < 0) {
        out.size = 0;
        buffer_add_text(&out, cause.message);
    }
    return buffer_take(&out);
}

#define K "record:value('/k')"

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

        {"${" K "}", NULL, "it has no value for the field /k"},
        {"${record:valueOrDefault('/k', 'none')}", NULL, "none"},
        {"a${record:valueOrDefault('/k', 'none')}", "", "a"},
        {"${record:attributeOrDefault('k', file:stem())}", NULL, "app.tar"},
        {"${record:exists('/k') ? " K " : 'x/y'}", NULL, "x/y"},
        {"${record:exists('/k') ? " K " : 'x/y'}", "a/b", "a%2Fb"},
        {"${" K " == 200 ? 'ok' : 'bad'}", "200.0", "ok"},
        {"${" K " == '200' ? 'ok' : 'bad'}", "200.0", "bad"},
        {"${" K " != null ? 'some' : 'none'}", NULL, "none"},
        {"${str:toLower(" K ")}-${str:toUpper(" K ")}", "Éa", "éa-ÉA"},
        {"${str:trim(" K ")}", "\t a b \n", "a b"},
        {"${str:substring(" K ", 1, 3)}|${str:substring(" K ", 3, 9)}", "éèàx", "èà|x"},
        {"${str:replace(" K ", '.', '_')}", "a.b.c", "a_b_c"},
        {"${str:replaceAll(" K ", '(\\\\d)x', '$11\\\\$')}", "a2xb3x", "a21$b31$"},
        {"${str:regExCapture(" K ", '-(\\d+)', 1)}", "web-12.x", "12"},
        {"${str:regExCapture(" K ", '-(\\d+)', 1)}", "web",
         "str:regExCapture() finds nothing in it"},
        {"${str:concat('a/', " K ")}", "b/c", "a/b%2Fc"},
        {"${str:concat('a', " K ")}", NULL, "a"},
        {"${ROOT}/a/${str:toUpper(runtime:conf('ROOT'))}", "", "/data/lake/a/DATA/LAKE"},
        {"o/${path:segments(" K ")}", "/a//../b/.", "o/a/%2E%2E/b/%2E"},
        {"${path:segments(" K ")}", "/etc", "etc"},
        {"k=${" K "}", "a=b:c#d é%/", "k=a%3Db%3Ac%23d é%25%2F"},
        {"k=${" K "}/x", "", "k=__HIVE_DEFAULT_PARTITION__/x"},
        {"k-${" K "}", "a=b:c", "k-a=b:c"},
        {"${time:extractStringFromDate(time:extractDateFromString(" K
         ", 'dd/MM/yyyy'), 'yyyy/MMM')}",
         "31/01/2025", "2025/Jan"},
        {"${time:extractStringFromDateTZ(time:millisecondsToDateTime(" K
         "), 'Asia/Tokyo', 'yyyy-MM-dd_HH')}",
         "1773356400000", "2026-03-13_08"},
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
        {"out/${str:toLowr(file:name())}", "column 7"},
        {"out/${str:toLowr(file:name())}", "did you mean str:toLower()"},
        {"${str:substring(file:name(), 1)}", "takes 3 arguments"},
        {"${str:regExCapture(file:name(), '(', 1)}", "column 33"},
        {"${str:regExCapture(file:name(), 'a', 1)}", "no group 1"},
        {"${MISSING}", "no parameter MISSING"},
        {"${YYYY() + 1}", "the only operators"},
        {"a/${'..'}/b", "\"..\" is not allowed"},
        {"${time:extractStringFromDateTZ(time:now(), 'Mars/Olympus', 'yyyy')}", "Mars/Olympus"},
        {"${((((((((((((((((((((((((((((((((((1))))))))))))))))))))))))))))))))))}", "32 deep"},
    };
    EACH (row, rows) {
        AUTO_PARSED struct parsed parsed = {0};
        assert_true(parse(&parsed, (*row)[0]) < 0);
        assert_contains(parsed.error.message, (*row)[1]);
    }
}

TEST(other_tools_templates_are_translated)
{
    static const char *const rows[][2] = {
        {"logs/%Y/%m/%d", "logs/${YYYY()}/${MM()}/${DD()}"},
        {"logs/%{+YYYY-MM-dd}", "logs/${YYYY()}-${MM()}-${DD()}"},
        {"{{ host }}/%{[a][b]}", "${record:value('/host')}/${record:value('/a/b')}"},
        {"'year'=YYYY/'month'=MM", "year=${YYYY()}/month=${MM()}"},
        {"100%/a%2Fb/${str:replace(file:name(), '%d', '')}", "ours"},
    };
    EACH (row, rows) {
        AUTO_FREE char *found = template_translate((*row)[0]);
        assert_string_equal(found ? found : "ours", (*row)[1]);
    }
}

static void check_window(const struct parsed *parsed, int64_t time, uint64_t *seed)
{
    int64_t end = template_window_end(parsed->template, time);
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
    static const char *const templates[] = {
        "${YYYY()}${MM()}",
        DATE,
        DATE "${hh()}",
        DATE "${every(6, hh())}",
        DATE "${hh()}${every(15, mm())}",
        "${str:concat(YYYY(), str:toLower(MM()))}",
        "${time:extractStringFromDate(time:now(), 'yyyyMMdd')}${hh()}",
        "${time:extractStringFromDate(time:now(), 'YYYY-ww')}",
        DATE "${time:extractStringFromDateTZ(time:now(), 'Asia/Kathmandu', 'yyyyMMddHH')}"};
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(templates_render),
        cmocka_unit_test(wrong_templates_say_what_is_wrong),
        cmocka_unit_test(other_tools_templates_are_translated),
        cmocka_unit_test(a_window_is_the_unbroken_stretch_with_one_directory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
