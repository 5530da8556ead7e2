/* Appending, rolling back, publishing and recovering, in a directory and with no mount. */
#include "support.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "sink/output/outputs.h"
#include "sink/output/torn.h"
#include "sink/stream/input.h"

static struct rig {
    char folder[32];
    struct store parts;
    struct outputs *outputs;
    struct appender *appender;
    struct output_policy policy;
    int refused; /* the directory that the last batch could not use */
} rig;

static void start(bool machine_restarted)
{
    rig.parts.shared_store = shared_store_open(REGION_SINK);
    rig.parts.clock = clock_new(instant("2026-03-12T12:00:00Z"));
    assert_int_equal(outputs_new(&rig.parts, &rig.outputs), 0);
    struct stray_root root = {(char[]){"a"}, (char[]){"errors"}, NULL, COMPRESSION_NONE};
    assert_int_equal(
        outputs_recover(rig.outputs, &(struct stray_roots){&root, 1, 1}, machine_restarted), 0);
    rig.appender = outputs_new_appender(rig.outputs);
}

/* With no flush, so what is open stays as a crash leaves it. */
static void stop(void)
{
    clock_stop(rig.parts.clock);
    appender_free(rig.appender);
    outputs_free(rig.outputs);
    clock_free(rig.parts.clock);
    shared_store_close(rig.parts.shared_store);
}

static int set_up(void **state UNUSED)
{
    struct error error;
    rig = (struct rig){.folder = "/var/tmp/settlefs-unit-XXXXXX"};
    assert_non_null(mkdtemp(rig.folder));
    assert_int_equal(chdir(rig.folder), 0);
    assert_int_equal(database_open("state.db", &rig.parts.database, &error), 0);
    rig.parts.bus = bus_new();
    rig.parts.spool = spool_new(rig.folder);
    rig.parts.dirs = output_dirs_new(
        (struct layout_paths){AT_FDCWD, rig.folder, "/mount", ".completed", "sink", ".outbox"});
    start(false);
    return 0;
}

static int remove_one(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                      struct FTW *place UNUSED)
{
    return remove(path);
}

static int tear_down(void **state UNUSED)
{
    stop();
    output_dirs_free(rig.parts.dirs);
    spool_free(rig.parts.spool);
    bus_free(rig.parts.bus);
    database_close(rig.parts.database);
    return nftw(rig.folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/* And frees it. */
static int send_batch(struct batch *batch, struct commit_hooks hooks)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    hooks.transaction = &transaction;
    int result = append_batch(rig.appender, &(struct append){.batch = batch,
                                                             .policy = &rig.policy,
                                                             .owner = {getuid(), getgid(), 0644},
                                                             .writer = 1,
                                                             .hooks = hooks});
    const struct group *refused = appender_refused(rig.appender);
    rig.refused = refused ? *group_place(batch, refused) : 0;
    batch_free(batch);
    return result;
}

/* Each line goes to the directory that its first letter names. */
static int append_lines(const char *lines, struct commit_hooks hooks)
{
    struct batch batch = {0};
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1) {
        const char place[] = {lines[0], '\0', 'f', '\0', '\0'};
        batch_place(&batch, &(struct placement){.place = {place, sizeof place}, .closes = NEVER});
        batch_add(&batch, (struct slice){lines, (size_t)(end - lines) + 1}, false);
    }
    return send_batch(&batch, hooks);
}

static void append(const char *lines)
{
    assert_int_equal(append_lines(lines, (struct commit_hooks){0}), 0);
}

static void flush(void)
{
    struct error error;
    assert_int_equal(outputs_flush(rig.outputs, &error), 0);
}

/* `expected` is the content of each file that matches, and a bar behind it. */
static void assert_files(const char *pattern, const char *expected)
{
    AUTO_BUFFER struct buffer found = {0};
    glob_t paths = {0};
    int result = glob(pattern, 0, NULL, &paths);
    assert_true(result == 0 || result == GLOB_NOMATCH);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        assert_int_equal(read_file(paths.gl_pathv[i], 4096, &found), 0);
        buffer_add_byte(&found, '|');
    }
    globfree(&paths);
    assert_string_equal(buffer_text(&found), expected);
}

static void put(const char *path, int flags, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);
    assert_int_equal(write_all(fd, text, strlen(text)), 0);
}

TEST(a_batch_goes_to_its_partitions_in_order)
{
    rig.policy.max_records = 2;
    append("a1\nb2\na3\na4\n");
    append("b5\nb6\n");
    flush();
    assert_files("a/f_*", "a1\na3\n|a4\n|");
    assert_files("b/f_*", "b2\nb5\n|b6\n|");
    assert_files("?/_tmp_*", "");
}

static void append_run(const char *lines)
{
    struct batch batch = {0};
    struct slice text = slice_of(lines);
    batch_place(&batch, &(struct placement){.place = {"a\0f\0", 5}, .closes = NEVER});
    batch_add_lines(&batch, &text);
    assert_int_equal(send_batch(&batch, (struct commit_hooks){0}), 0);
}

TEST(a_run_of_lines_is_cut_where_a_file_is_full)
{
    rig.policy = (struct output_policy){.max_records = 3, .max_size = 8};
    append_run("1\n");
    append_run("2\n3\n4\n5\nlonger than a file\n666\n777\n8\n9\nunfinished");
    append_run("a\n");
    append_run("b\nc\nd\n");
    flush();
    assert_files("a/f_*", "1\n2\n3\n|4\n5\n|longer than a file\n|666\n777\n|8\n9\na\n|b\nc\nd\n|");
}

TEST(the_lines_of_a_run_are_counted)
{
    static char bytes[20000];
    uint64_t seed = 1;
    struct batch batch = {0};
    batch_place(&batch, &(struct placement){.place = slice_of("a")});
    for (size_t round = 0; round < 300; round++) {
        size_t start = random_below(&seed, 64);
        struct slice text = {bytes + start,
                             round < 200 ? round : random_below(&seed, sizeof bytes - start)};
        int64_t lines = 0;
        size_t unfinished = 0;
        for (size_t i = 0; i < text.size; i++) {
            bool ends = random_below(&seed, 1 + round % 5 * 10) == 0;
            bytes[start + i] = ends ? '\n' : '\x8a';
            lines += ends;
            unfinished = ends ? 0 : unfinished + 1;
        }
        assert_int_equal(batch_add_lines(&batch, &text), lines);
        assert_int_equal(text.size, unfinished);
    }
    batch_free(&batch);
}

static int refuse(void *context UNUSED)
{
    return -ENOSPC;
}

TEST(a_failed_commit_takes_back_every_file_and_byte)
{
    append("a1\n");
    assert_int_equal(
        append_lines("a2\nb3\n", (struct commit_hooks){.commit = refuse, .durable = true}),
        -ENOSPC);
    assert_files("?/*", "a1\n|");
    append("a4\n");
    stop();
    start(false);
    assert_files("?/f_*", "a1\na4\n|");
}

TEST(a_directory_that_cannot_be_made_is_named_and_nothing_is_written)
{
    put("b", 0, "in the way");
    assert_int_equal(append_lines("a1\nb2\n", (struct commit_hooks){0}), -ENOTDIR);
    assert_int_equal(rig.refused, 'b');
    assert_files("a/*", "");
}

TEST(a_file_that_was_removed_underneath_is_rescued)
{
    append("a1\n");
    assert_int_equal(unlink("a/_tmp_f_0"), 0);
    append("a2\n");
    flush();
    assert_files("a/*", "a1\n|a2\n|");
}

TEST(publishing_overwrites_nothing)
{
    rig.policy.may_name_file = true;
    put("a", 0, "theirs");
    append("a1\n");
    flush();
    assert_files("a*", "theirs|a1\n|");
}

TEST(a_torn_end_is_dropped_after_a_crash_and_set_aside_after_a_power_cut)
{
    for (int restarted = 0; restarted < 2; restarted++) {
        append("a1\n");
        stop();
        put("a/_tmp_f_0", O_APPEND, "a2 tor");
        start(restarted);
        assert_files("a/*", restarted ? "a1\n|a1\n|" : "a1\n|");
        assert_files("errors/*", restarted ? "a2 tor|" : "");
    }
}

TEST(a_stray_is_closed)
{
    stop();
    assert_int_equal(mkdir("a", 0755), 0);
    put("a/_tmp_x_7.log", 0, "a1\n");
    start(false);
    assert_files("a/x_*.log", "a1\n|");
}

TEST(where_a_file_is_torn)
{
    static const struct {
        enum output_tail tail;
        bool power_was_cut;
        const char *pattern;
        size_t whole, accepted;
    } rows[] = {
        {TAIL_LINES, false, NULL, 9, 9},       {TAIL_LINES, true, NULL, 9, 11},
        {TAIL_LINES, true, "^R", 3, 11},       {TAIL_UNCONFIRMED, false, NULL, 3, 3},
        {TAIL_UNCONFIRMED, true, NULL, 9, 11}, {TAIL_REPEATED, true, NULL, 3, 3},
    };
    EACH (row, rows) {
        const struct output_row stored = {
            .framed = true, .kept = 3, .tail = row->tail, .start_pattern = (char *)row->pattern};
        struct tear tear = tear_find(&stored, slice_of("R0\nR1\n a\n b"), row->power_was_cut);
        assert_int_equal(tear.whole, row->whole);
        assert_int_equal(tear.accepted, row->accepted);
    }
}

static void an_input_keeps_its_stored_form(void **state UNUSED)
{
    static const struct {
        struct stored_input stored;
        enum input_kind kind;
        bool starts_file;
    } rows[] = {
        {{"_tmp_1_a.log", 900, false, 300, 0}, INPUT_STAGED, false},
        {{"replay/00000000000000ff/errors/a.log", 900, false, 300, 0}, INPUT_REPLAY, false},
        {{"instance-7", 0, true, 300, 320}, INPUT_JOURNAL, true},
        {{"instance-8", 200, true, 300, 320}, INPUT_JOURNAL, true},
        {{"instance-9", -1, true, 300, 320}, INPUT_JOURNAL, false},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct stored_input *stored = &rows[i].stored;
        struct input *input = input_restore(NULL, *stored);
        assert_int_equal(input->kind, rows[i].kind);
        assert_int_equal(input->starts_file, rows[i].starts_file);
        assert_int_equal(input_grows(input), stored->is_journal);
        assert_int_equal(input_accepts_late(input), rows[i].kind == INPUT_REPLAY);
        const struct stored_input again = input_store(input);
        assert_string_equal(again.name, stored->name);
        assert_int_equal(again.size, stored->size);
        assert_int_equal(again.is_journal, stored->is_journal);
        assert_int_equal(again.position, stored->position);
        assert_int_equal(again.seen, stored->seen);
        input_free(input);
    }
    assert_null(input_restore(NULL, input_store(NULL)));
}

#define WITH_RIG(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_RIG(a_batch_goes_to_its_partitions_in_order),
        WITH_RIG(a_run_of_lines_is_cut_where_a_file_is_full),
        cmocka_unit_test(the_lines_of_a_run_are_counted),
        WITH_RIG(a_failed_commit_takes_back_every_file_and_byte),
        WITH_RIG(a_directory_that_cannot_be_made_is_named_and_nothing_is_written),
        WITH_RIG(a_file_that_was_removed_underneath_is_rescued),
        WITH_RIG(publishing_overwrites_nothing),
        WITH_RIG(a_torn_end_is_dropped_after_a_crash_and_set_aside_after_a_power_cut),
        WITH_RIG(a_stray_is_closed),
        cmocka_unit_test(where_a_file_is_torn),
        cmocka_unit_test(an_input_keeps_its_stored_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
