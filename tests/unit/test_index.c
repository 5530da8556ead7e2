/* Matching, debts and retention, on real files and with no mount. Every file counts as completed.
 */
#include "support.h"

#include <stdio.h>
#include <unistd.h>

#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/os/walk.h"
#include "base/text.h"
#include "ship/retention.h"

#define ONE_CONSUMER "\"consumers\": {\"a\": {}}"
#define OF_LOGS "\"consumers\": {\"a\": {\"match\": \"*.log\"}}"
/* For the scripts: `put NAME DAY` makes a file of that day in March, of $LINES lines. */
#define FUNCTIONS                                                                                  \
    "day() { touch -d \"2026-03-$2 00:00:00.5Z\" \"$1\"; }; "                                      \
    "put() { mkdir -p \"$(dirname \"$1\")\"; seq $LINES > \"$1\"; day \"$1\" $2; }; "              \
    "fix() { touch -r $1 ../time; printf X | dd of=$1 bs=1 seek=$LINES conv=notrunc status=none; " \
    "touch -r ../time $1; }; "

static struct {
    struct in_flight in_flight;
    char path[32];
    int lines; /* of a file; with many, it is left to the digester */
    int source;
    struct clock *clock;
    struct bus *bus;
    struct database *database;
    struct catalog *catalog;
    struct completion *completion;
    struct index *index;
    struct retention_totals totals;
    struct output_dirs *dirs;
    struct retention *retention;
    struct archives *archives;
} rig;

static void shell(const char *script)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error error;
    AUTO_FREE char *whole = xasprintf("LINES=%d; " FUNCTIONS "%s", rig.lines, script);
    if (process_run(
            (struct process_options){.arguments = (const char *[]){"sh", "-ec", whole, NULL}},
            &output, &error) < 0)
        fail_msg("%s: %s", script, buffer_text(&output));
}

static void do_nothing(void *context UNUSED)
{
}

static struct setup setup_with(const char *settings)
{
    AUTO_FREE char *text =
        xasprintf("{\"fs.completion.strategy.class\": \"closed\", %s}", settings);
    AUTO_REPORT struct report report = {0};
    struct setup setup = setup_from("c.json", text, NULL);
    setup.consumer_config = consumer_config_new(setup.config, &report);
    assert_int_equal(report.errors.count, 0);
    return setup;
}

static void configure(const char *settings)
{
    struct error error;
    AUTO_SETUP struct setup setup = setup_with(settings);
    assert_int_equal(
        index_set_consumer_config(rig.index, consumer_config_hold(setup.consumer_config), &error),
        0);
}

/* With `rehearsal`, the clock stands there. */
static void begin(const char *settings, int lines, int64_t rehearsal)
{
    struct error error;
    memset(&rig, 0, sizeof rig);
    strcpy(rig.path, "/tmp/settlefs-test-XXXXXX");
    assert_true(mkdtemp(rig.path) && chdir(rig.path) == 0 && mkdir("source", 0700) == 0 &&
                chdir("source") == 0);
    rig.lines = lines;
    rig.source = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    rig.clock = clock_new(rehearsal);
    rig.bus = bus_new();
    rig.index = index_new(&(struct index_options){rig.path, "test", rig.source, rig.clock, rig.bus,
                                                  do_nothing, NULL, NULL});
    configure(settings);
    AUTO_SETUP struct setup setup = setup_with(settings);
    assert_int_equal(database_open("../state.db", &rig.database, &error), 0);
    assert_int_equal(catalog_new(rig.database, rig.source, rig.bus, &rig.catalog, &error), 0);
    rig.completion =
        completion_new(rules_hold(setup.rules), rig.catalog, rig.clock, rig.bus, &rig.in_flight);
}

static void end(void)
{
    clock_stop(rig.clock);
    index_stop(rig.index);
    index_free(rig.index);
    completion_free(rig.completion);
    catalog_free(rig.catalog);
    database_close(rig.database);
    bus_free(rig.bus);
    clock_free(rig.clock);
    close_fd(&rig.source);
    shell("rm -r \"$(dirname \"$PWD\")\"");
}

static bool see(const char *path, int directory, const struct file_status *status, void *activity)
{
    const struct source_observer *observer = index_observer(rig.index);
    const struct source_file file = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    observer->saw(observer->context, &file,
                  &(struct judgement){.verdict.state = SETTLEFS_COMPLETED},
                  *(enum activity *)activity, &(struct sighting){0});
    return true;
}

static bool pass(enum activity activity)
{
    const struct source_observer *observer = index_observer(rig.index);
    observer->begin(observer->context, true);
    assert_int_equal(walk_tree(rig.source, "", &(struct walker){.file = see, .context = &activity}),
                     0);
    return observer->end(observer->context, true);
}

static int64_t unread(void)
{
    json_auto_t *digests = index_describe_digests(rig.index);
    return json_get_integer(digests, "waiting_files");
}

/* Runs a script, and lets the index see all that it has done. */
static void transaction(const char *script)
{
    shell(script);
    while (pass(ACTIVITY_UNKNOWN) || unread() > 0)
        index_await_digests(rig.index, NEVER);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void assert_names(struct strings *names, const char *expected, const char *context)
{
    if (names->count > 0)
        qsort((void *)names->items, names->count, sizeof *names->items, by_text);
    AUTO_FREE char *joined = strings_join(names, " ");
    if (!text_equals(joined, expected))
        fail_msg("%s (%d lines): \"%s\", and not \"%s\"", context, rig.lines, joined, expected);
}

static struct file_rows owed(void)
{
    struct file_rows rows = {0};
    assert_int_equal(
        index_list_of(rig.index, index_number_of(rig.index, "a"), geteuid(), 0, 100, &rows), 0);
    return rows;
}

/* By their paths in the source. */
static void assert_owed(const char *expected, const char *context)
{
    AUTO_FILE_ROWS struct file_rows rows = owed();
    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 0; i < rows.count; i++)
        strings_add(&names, rows.items[i].path);
    assert_names(&names, expected, context);
}

static void assert_shown_as(const char *expected)
{
    AUTO_FILE_ROWS struct file_rows rows = owed();
    assert_int_equal(rows.count, 1);
    AUTO_FREE char *shown = file_row_shown_path(&rows.items[0]);
    AUTO_FILE_ROW struct file_row found = {0};
    assert_string_equal(shown, expected);
    assert_int_equal(index_find_shown(rig.index, index_number_of(rig.index, "a"), shown, &found),
                     0);
}

static void acknowledge_all(void)
{
    AUTO_FILE_ROWS struct file_rows rows = owed();
    for (size_t i = 0; i < rows.count; i++)
        assert_int_equal(
            index_acknowledge(rig.index, index_number_of(rig.index, "a"), &rows.items[i], false),
            0);
}

static int64_t count_of(const char *field)
{
    json_auto_t *consumers = json_object();
    index_describe(rig.index, consumers);
    return json_get_integer(json_object_get(consumers, "a"), field);
}

enum { SMALL = 20000, LARGE = 1300000 };

static const struct scenario {
    const char *transaction; /* to app.log.1 of March 11 */
    const char *owed;        /* afterwards, if that was acknowledged */
    bool also_large;
} scenarios[] = {
    {"mv app.log.1 app.log.2", "", true},
    {"mkdir old; mv app.log.1 old/other", "", false},
    {"ln app.log.1 link", "", false},
    {"touch app.log.1", "", true},
    {"cp -p app.log.1 ../copy; mv ../copy app.log.1", "", false},
    {"mkdir old; tar -c app.log.1 | tar -xC old; rm app.log.1", "", false},
    {"gzip -k app.log.1", "", false},
    {"zstd -q --rm app.log.1; mv app.log.1.zst app.log.2.zst", "", true},
    {"xz -0 app.log.1; mv app.log.1.xz app.log.2.xz", "", false},
    {"bzip2 app.log.1", "", false},
    {"lz4 -qm --rm app.log.1", "", false},
    {"mkdir old; gzip app.log.1; mv app.log.1.gz old/app.log.2.gz", "", false},
    {"mkdir old; gzip < app.log.1 > old/app.log.1.gz; rm app.log.1", "", false},
    {"gzip < app.log.1 > app.log.1.gz", "", false},
    {"fix app.log.1", "app.log.1", true},
    {"fix app.log.1; gzip app.log.1", "app.log.1.gz", false},
    {"fix app.log.1; mv app.log.1 app.log.2", "app.log.2", false},
    {"cp -p app.log.1 ../copy; fix ../copy; mv ../copy app.log.1", "app.log.1", false},
    {"gzip app.log.1; echo more >> app.log.1.gz; day app.log.1.gz 11", "app.log.1.gz", false},
    /* The same bytes, but another day's or another log's. */
    {"gzip app.log.1; mv app.log.1.gz app.log.2.gz; put app.log.1 12", "app.log.1", false},
    {"put ../next 12; mv ../next app.log.1", "app.log.1", false},
    {"put app.log.2 10; gzip app.log.2", "app.log.2.gz", false},
    {"put web.log.1 11; gzip web.log.1", "web.log.1.gz", false},
    {"put host/app.log.1 11", "host/app.log.1", false},
    {"put host/app.log.1 12; gzip host/app.log.1", "host/app.log.1.gz", false},
};

TEST(a_file_is_owed_again_only_if_it_is_another)
{
    EACH (scenario, scenarios) {
        for (int large = 0; large <= scenario->also_large; large++) {
            begin(ONE_CONSUMER, large ? LARGE : SMALL, NEVER);
            transaction("put app.log.1 11");
            assert_owed("app.log.1", scenario->transaction);
            acknowledge_all();
            transaction(scenario->transaction);
            assert_owed(scenario->owed, scenario->transaction);
            assert_int_equal(count_of("missed"), 0);
            end();
        }
    }
}

TEST(a_debt_is_owed_once_whatever_becomes_of_its_file)
{
    static const struct scenario rows[] = {
        {"mv a.log a.old", "a.old", true},
        {"mv a.log a.old; touch a.old", "a.old", true},
        {"mv a.log a.old; echo more >> a.old", "a.old", false},
        {"ln a.log b.log", "a.log", false},
        {"zstd -q a.log", "a.log", true},
        {"zstd -q --rm a.log", "a.log.zst", true},
        {"rm a.log", "a.log", false},
    };
    EACH (row, rows) {
        for (int large = 0; large <= row->also_large; large++) {
            begin(OF_LOGS, large ? LARGE : SMALL, NEVER);
            transaction("put a.log 11");
            assert_owed("a.log", row->transaction);
            transaction(row->transaction);
            assert_owed(row->owed, row->transaction);
            assert_int_equal(count_of("missed"), 0);
            assert_int_equal(count_of("owed_files"), 1);
            end();
        }
    }
}

TEST(a_large_file_waits_for_its_digest_and_holds_its_marker_back)
{
    begin(ONE_CONSUMER, LARGE, NEVER);
    shell("put big 11; : > _SUCCESS");
    pass(ACTIVITY_UNKNOWN);
    assert_owed("", "unread");
    assert_int_equal(count_of("owed_files"), 0);
    transaction("zstd -q --rm big");
    assert_owed("big.zst", "compressed before it was offered");
    assert_int_equal(count_of("missed"), 0);
    acknowledge_all();
    assert_owed("_SUCCESS", "after its files");
    end();
}

TEST(a_rename_costs_no_reading)
{
    begin(ONE_CONSUMER, LARGE, NEVER);
    transaction("put a.log.1 11");
    shell("mv a.log.1 a.log.2; chmod 600 a.log.2");
    pass(ACTIVITY_NO_WRITE);
    assert_int_equal(unread(), 0);
    assert_owed("a.log.2", "renamed");
    end();
}

static void move_directory(const char *from, const char *to)
{
    const struct source_observer *observer = index_observer(rig.index);
    assert_int_equal(rename(from, to), 0);
    observer->begin(observer->context, false);
    observer->moved_directory(observer->context, from, to);
    observer->end(observer->context, false);
}

static int64_t rows_in_all(void)
{
    int64_t count = -1;
    assert_int_equal(
        query_value(index_database(rig.index),
                    "SELECT (SELECT count(*) FROM files) + (SELECT count(*) FROM names) + "
                    "(SELECT count(*) FROM folders) + (SELECT count(*) FROM receipts) AS value",
                    NULL, &count),
        0);
    return count;
}

TEST(a_name_is_one_files_until_it_is_long_forgotten)
{
    const int64_t start = instant("2026-03-12T00:00:00Z");
    begin(ONE_CONSUMER, 1, start);
    transaction("put a/b/report 11; put a-b/report 11");
    acknowledge_all();
    transaction("rm -r a a-b");
    clock_move(rig.clock, start + 40 * DAY);
    transaction("put new/b/report 12");
    assert_shown_as("new/b/report");
    move_directory("new", "a");
    assert_shown_as("a/b/report-20260312T000000Z");
    acknowledge_all();
    transaction("rm -r a");
    clock_move(rig.clock, start + 500 * DAY);
    transaction("");
    assert_int_equal(rows_in_all(), 0);
    end();
}

static bool add_path(const char *path, int directory UNUSED,
                     const struct file_status *status UNUSED, void *names)
{
    strings_add(names, path);
    return true;
}

static void set_nothing_aside(void *context UNUSED, json_t *array UNUSED)
{
}

static void assert_kept(const char *expected)
{
    const struct layout_paths paths = {rig.source,   "/source", "/mount",
                                       ".completed", "sink",    ".outbox"};
    AUTO_STRINGS struct strings names = {0};
    struct output_dirs *dirs = output_dirs_new(paths);
    rig.archives = archives_new(rig.index, rig.bus, "instance");
    struct retention *retention = retention_new(
        &(struct retention_options){paths, rig.path, rig.index, rig.completion, dirs, rig.clock,
                                    rig.bus, &rig.totals, set_nothing_aside, NULL, rig.archives});
    sleep_ms(25); /* a change time is not trusted before */
    retention_sweep(retention);
    retention_stop(retention);
    assert_int_equal(
        walk_tree(rig.source, "", &(struct walker){.file = add_path, .context = &names}), 0);
    assert_names(&names, expected, "kept");
    rig.retention = retention;
    rig.dirs = dirs;
}

static void end_with_retention(void)
{
    clock_stop(rig.clock);
    retention_free(rig.retention);
    archives_free(rig.archives);
    output_dirs_free(rig.dirs);
    end();
}

TEST(retention_takes_only_the_bytes_that_were_acknowledged)
{
    begin(ONE_CONSUMER ", \"retention.keep\": \"1s\"", SMALL, NEVER);
    transaction("put same 11; put fixed 11; put renamed 11; put linked 11; ln linked ../link");
    acknowledge_all();
    transaction("put owed 11");
    shell("fix fixed; fix ../link; mv renamed moved");
    pass(ACTIVITY_NO_WRITE); /* as if the write had not been heard of */
    assert_kept("fixed linked owed");
    transaction("");
    assert_owed("fixed linked owed", "after retention's check");
    end_with_retention();
}

TEST(retention_takes_the_oldest_that_no_one_is_owed_nor_a_copy_of)
{
    begin(OF_LOGS ", \"retention.max.size\": \"300KiB\"", SMALL, NEVER);
    transaction("put a.log 01; ln a.log link; put old 02; put young 03; seq 9 > new");
    assert_kept("a.log link new");
    end_with_retention();
}

TEST(a_consumer_that_is_back_for_less_than_a_pass_loses_nothing)
{
    const char *const with = ONE_CONSUMER ", \"retention.keep\": \"1s\"";
    const char *const without = "\"retention.keep\": \"1s\"";
    begin(with, SMALL, NEVER);
    configure(without);
    transaction("put meanwhile 11");
    for (const int64_t seen = clock_now(rig.clock); clock_now(rig.clock) == seen;)
        sleep_ms(1);
    configure(with);
    configure(without);
    transaction("");
    assert_kept("meanwhile");
    configure(with);
    transaction("");
    assert_owed("meanwhile", "once it is back");
    end_with_retention();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_owed_again_only_if_it_is_another),
        cmocka_unit_test(a_debt_is_owed_once_whatever_becomes_of_its_file),
        cmocka_unit_test(a_large_file_waits_for_its_digest_and_holds_its_marker_back),
        cmocka_unit_test(a_rename_costs_no_reading),
        cmocka_unit_test(a_name_is_one_files_until_it_is_long_forgotten),
        cmocka_unit_test(retention_takes_only_the_bytes_that_were_acknowledged),
        cmocka_unit_test(retention_takes_the_oldest_that_no_one_is_owed_nor_a_copy_of),
        cmocka_unit_test(a_consumer_that_is_back_for_less_than_a_pass_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
