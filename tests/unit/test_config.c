/* The forms that a configuration comes in, and what is said about wrong ones. */
#include "support.h"

#include "base/text.h"
#include "base/time/clock.h"

TEST(every_form_gives_the_same_settings)
{
    static const char *const rows[][2] = {
        {"a.json", "{\"sink.max.records\": 5, \"sink.compression\": \"gzip\"}"},
        {"a.json",
         UTF8_BOM "{\r\n\"sink.max.records\": \" 5\",\r\n\"sink.compression\": \"GZip\"}"},
        {"a.json", "{\"name\": \"c\", \"config\": {\"sink.max.records\": 5.0, \"topic\": \"t\","
                   "\"sink.compression\": \"gzip\", \"tasks.max\": 1}}"},
        {"a.properties",
         "# note\r\nsink.max.records = 5\r\n\r\nsink.compression: gz\\\r\n  ip\r\n"},
        {"a", UTF8_BOM "connector.class=X\nsink.max.records 5\nsink.compression=gzip"},
    };
    EACH (row, rows) {
        AUTO_SETUP struct setup setup = setup_from((*row)[0], (*row)[1], NULL);
        assert_int_equal(setup.profiles->list.items[0]->output.max_records, 5);
        assert_int_equal(setup.profiles->list.items[0]->output.compression, COMPRESSION_GZIP);
    }
}

TEST(properties_take_a_pattern_with_single_or_double_backslashes)
{
    static const char *const texts[] = {"sink.record.pattern=\\d+", "sink.record.pattern=\\\\d+"};
    EACH (text, texts) {
        AUTO_SETUP struct setup setup = setup_from("a.properties", *text, NULL);
        assert_string_equal(settings_text(setup.config->top, KEY_RECORD_PATTERN), "\\d+");
    }
}

TEST(a_new_key_wins_over_its_old_name)
{
    AUTO_SETUP struct setup setup = setup_from("a.properties",
                                               "completion.schedule.time=02:00\n"
                                               "daily.completion.schedule.time=03:00\n"
                                               "daily.completion.schedule.date.format=yyMMdd\n",
                                               NULL);
    assert_int_equal(settings_number(setup.config->top, KEY_SCHEDULE_TIME), 2 * HOUR);
    assert_string_equal(settings_text(setup.config->top, KEY_DATE_FORMAT), "yyMMdd");
}

TEST(errors_name_the_place_and_the_fix)
{
#define SCHEDULED "fs.completion.strategy.class=scheduled\ncompletion.schedule."
    static const char *const rows[][3] = {
        {"{\"sink.max.recrods\": 1}", "a: sink.max.recrods", "did you mean sink.max.records"},
        {"{\"timezon\": \"UTC\"}", "timezon", "did you mean timezone"},
        {"{\"SINK_COMPRESSION\": 1}", "SINK_COMPRESSION", "sink.compression"},
        {"{\"sink\": {\"compression\": 1}}", "sink", "keys are flat"},
        {"{\"timezone\": \"UTC\",\n\"timezone\": \"UTC\"}", "a:2:", "timezone: duplicate"},
        {"a=1\na=2", "a:2", "duplicate"},
        {"{\"a\": 1,}", "a:1:9", "no comma"},
        {"{\"a\": \"\\d\"}", "a:1:", "written twice"},
        {"[]", "a:", "one JSON object"},
        {" \n", "a:", "empty"},
        {"{\"sink.max.records\": true}", "sink.max.records", "a string or a number"},
        {"{\"rules\": [{}]}", "rules[0]: match", "missing"},
        {"{\"rules\": [{\"match\": \"*\", \"sink.max.records\": 1}]}", "rules[0]", "belongs"},
        {"{\"sinks\": {\"a/b\": {}}}", "sinks.a/b", "no slash"},
        {"timezone=Mars/Olympus", "timezone", "Mars/Olympus"},
        {"sink.time.zone=Europe/Parris", "sink.time.zone", "Europe/Parris"},
        {"sink.time.basis=now", "sink.time.basis", "${time:now()}"},
        {"sink.record.pattern=(", "sink.record.pattern", "parenthesis"},
        {"sink.record.pattern=x\nsink.files.prefix=${record:value('/k')}", "prefix", "(?<k>...)"},
        {"fs.completion.strategy.class=all", "completion.strategies", "need this list"},
        {"completion.reader.users=no-such-user", "completion.reader.users", "no-such-user"},
        {"on.completed=gzip -9", "on.completed", "there is no shell"},
        {SCHEDULED "date.pattern=ab", "date.pattern", "group"},
        {SCHEDULED "date.format=yyyy-mm-dd", "date.format", "MM"},
        {SCHEDULED "period=hourly", "date.format", "needs a day and an hour"},
        {SCHEDULED "week.min.days=8", "week.min.days", "1 to 7"},
        {"sink.max.records=x\nsink.compression=y", "sink.max.records", "none, gzip, zstd"},
    };
    EACH (row, rows) {
        AUTO_FREE char *errors = NULL;
        AUTO_SETUP struct setup setup = setup_from("a", (*row)[0], &errors);
        assert_contains(errors, (*row)[1]);
        assert_contains(errors, (*row)[2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_the_same_settings),
        cmocka_unit_test(properties_take_a_pattern_with_single_or_double_backslashes),
        cmocka_unit_test(a_new_key_wins_over_its_old_name),
        cmocka_unit_test(errors_name_the_place_and_the_fix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
