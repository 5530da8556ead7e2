#include "support.h"

#include "base/duration.h"
#include "base/records/record_times.h"
#include "base/time/date_format.h"
#include "base/time/line_time.h"

#define REFERENCE "2026-03-13T00:00:00Z"
#define THEN "2026-03-12T11:30:00Z"

static struct record_times *reader_of(struct record_rules rules)
{
    struct record_times *times = NULL;
    rules.reference = instant(REFERENCE);
    assert_int_equal(record_times_new(&rules, &times, &(struct error){0}), 0);
    return times;
}

static void expect(struct record_times *times, const char *line, enum line_kind kind,
                   const char *expected)
{
    int64_t time = NEVER;
    if (record_times_read(times, slice_of(line), &time) != kind ||
        time != (expected ? instant(expected) : NEVER))
        fail_msg("%s gave %s", line, time == NEVER ? "none" : timestamp_format(time, 0).text);
}

TEST(a_time_is_found_anywhere_in_a_line)
{
    static const char *const lines[] = {
        "192.0.2.7 - - [12/Mar/2026:12:30:00 +0100] \"GET / HTTP/1.1\" 200",
        "2001:db8::1:22:33 - - [12/Mar/2026:12:30:00 +0100] \"GET / HTTP/1.1\" 200\n",
        "Mar 12 11:30:00 web1 sshd[2026]: accepted",
        "Mar 12 11:30:00 1234 accepted",
        "[Thu Mar 12 11:30:00 2026] [error] 13:14:15",
        "2026-03-12 11:30:00,000 - INFO",
        "2026/03/12 11:30:00 [warn] 7#7",
        "took 1:02:03 until 2026-03-12T13:30:00+02:00, not 2026-03-12T14:00:00Z",
        "7:M 12 Mar 2026 11:30:00.000 * Ready",
        "[12-Mar-2026 12:30:00 Europe/Berlin] PHP Warning",
        "Mar 12, 2026 12:30:00 PM CET org.example.Main run",
        "2026-03-12 11:30 a minute",
        "1773315000.000    180 192.0.2.7 TCP_MISS/200",
        "20260312T113000Z started",
        "{\"level\":\"info\",\"time\":\"2026-03-12T11:30:00Z\",\"n\":1}",
        "{\"due\":\"2026-01-01T00:00:00Z\",\"ts\":1773315000}\r\n",
        "{\"ts\":1,\"a\":{\"time\":\"2026-01-01T00:00:00Z\"},\"@timestamp\":1773315000000000000}",
        "{\"ts\":1773310000,\"time\":0.25,\"timestamp\":\"12\\/Mar\\/2026:11:30:00 +0000\"}",
        "{\"at\":\"2026-03-12T11:30:00Z\"}",
        "{\"time\":\"2026-03-12T11:30:00Z\",\"cut",
    };
    static const char *const others[] = {"",
                                         "\n",
                                         "took 1:02:03 in all",
                                         "\tat Main.run(Main:12)",
                                         "10.0.0.1:22 1234567890",
                                         "1234567890,an id"};
    AUTO_RECORD_TIMES struct record_times *times = reader_of((struct record_rules){0});
    EACH (line, lines)
        expect(times, *line, LINE_TIMED, THEN);
    EACH (line, others)
        expect(times, *line, LINE_UNTIMED, NULL);
    expect(times, "Dec 31 23:59:59 host", LINE_TIMED, "2025-12-31T23:59:59Z");
}

TEST(a_field_or_a_format_comes_first)
{
    AUTO_RECORD_TIMES struct record_times *json = reader_of((struct record_rules){.field = "/a/b"});
    expect(json, "{\"time\":1773310000,\"a\":{\"b\":1773315000}}", LINE_TIMED, THEN);
    AUTO_RECORD_TIMES struct record_times *text =
        reader_of((struct record_rules){.time_format = "dd/MM/yy HHmm", .zone = HOUR});
    expect(text, "x 12/03/26 1230: 2026-01-01 00:00:00", LINE_TIMED, THEN);
    expect(text, "x112/03/26 1230", LINE_UNTIMED, NULL);
    AUTO_RECORD_TIMES struct record_times *group = reader_of((struct record_rules){
        .field = "t", .record_pattern = "at=(?<t>\\d+)", .start_pattern = "^\\S"});
    expect(group, "2026-01-01 00:00:00 at=1773315000", LINE_TIMED, THEN);
    expect(group, " 2026-01-01 00:00:00", LINE_CONTINUES, NULL);
    expect(group, "none", LINE_OWN, NULL);
    AUTO_RECORD_TIMES struct record_times *table =
        reader_of((struct record_rules){.field = "at", .layout = LAYOUT_TABLE});
    expect(table, "due;at;note\n", LINE_OWN, NULL);
    expect(table, "2026-01-01 00:00:00;" THEN ";\"one\n", LINE_TIMED, THEN);
    expect(table, "2026-01-01 00:00:00;2026-01-01\"\n", LINE_CONTINUES, NULL);
    expect(table, ";" THEN ";\n", LINE_TIMED, THEN);
}

static void add_random_line(uint64_t *seed, int64_t time, const char *pattern, struct buffer *line)
{
    static const char *const words[] = {"",       " ",    "[",        "] ", " INFO ", " 2025 ",
                                        " +0100", " PM ", "1:22:33 ", "7 ", "x",      " CEST"};
    static const char marks[] = "0123456789 :.,-+/TZa";
    buffer_add_text(line, words[random_below(seed, COUNT_OF(words))]);
    date_format(pattern, time, ZONE_UTC, line);
    if (random_below(seed, 2))
        buffer_add_text(line, words[random_below(seed, COUNT_OF(words))]);
    if (random_below(seed, 4) == 0)
        line->data[random_below(seed, line->size)] = marks[random_below(seed, strlen(marks))];
}

TEST(the_memo_changes_no_answer)
{
    static const char *const patterns[] = {"yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
                                           "yyyy-MM-dd HH:mm:ss,SS",
                                           "yyyy-MM-dd HH:mm",
                                           "MMM d HH:mm:ss",
                                           "MMM d HH:mm:ss:SSS",
                                           "dd/MMM/yyyy:HH:mm:ss Z",
                                           "EEE MMM dd HH:mm:ss.S yyyy",
                                           "MMM d, yyyy h:mm:ss a"};
    /* Where the clocks change, by an hour or by half, and where a guessed year does. */
    static const struct {
        const char *zone, *start, *now;
    } cases[] = {{"Europe/Paris", "2026-10-25T01:00:00Z", "2026-10-25T00:50:00Z"},
                 {"Australia/Lord_Howe", "2026-10-04T01:00:00Z", "2026-12-01T00:00:00Z"},
                 {"UTC", "2026-04-12T23:00:00Z", "2026-03-13T00:20:00Z"}};
    uint64_t seed = 28;
    size_t found = 0;
    EACH (one, cases) {
        struct time_reading slow = {.now = instant(one->now)};
        assert_int_equal(zone_parse(one->zone, &slow.zone, &(struct error){0}), 0);
        struct time_memo *memo = time_memo_new();
        for (size_t i = 0; i < 16000; i++) {
            AUTO_BUFFER struct buffer line = {0};
            add_random_line(&seed, instant(one->start) + (int64_t)random_below(&seed, 3 * HOUR),
                            patterns[i / 2000], &line);
            const struct slice text = buffer_slice(&line);
            slow.used_zone = slow.used_now = false;
            struct time_reading fast = slow;
            bool has_time =
                i % 4 ? line_time_find(&slow, NULL, text) : record_time_read(&slow, text, NULL);
            if (has_time != (i % 4 ? line_time_find : field_time_read)(&fast, memo, text) ||
                (has_time && (slow.instant != fast.instant || slow.used_zone != fast.used_zone ||
                              slow.used_now != fast.used_now)))
                fail_msg("\"%s\" in %s", buffer_text(&line), one->zone);
            found += has_time;
        }
        time_memo_free(memo);
    }
    assert_in_range(found, 20000, 45000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_time_is_found_anywhere_in_a_line),
        cmocka_unit_test(a_field_or_a_format_comes_first),
        cmocka_unit_test(the_memo_changes_no_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
