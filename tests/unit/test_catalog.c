/* The catalog and its database, on real files and with no mount. */
#include "support.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/now.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "files/catalog/catalog.h"

static struct {
    char path[32];
    int source;
    struct database *database;
    struct bus *bus;
    struct catalog *catalog;
    size_t changes;
} rig;

static void count_change(const struct event *event UNUSED, void *context UNUSED)
{
    rig.changes++;
}

static void open_catalog(void)
{
    struct error error;
    rig.bus = bus_new();
    bus_subscribe(rig.bus, EVENT_CHANGED, count_change, NULL);
    assert_int_equal(database_open("../state.db", &rig.database, &error), 0);
    assert_int_equal(catalog_new(rig.database, rig.source, rig.bus, &rig.catalog, &error), 0);
}

static void close_catalog(void)
{
    catalog_free(rig.catalog);
    bus_free(rig.bus);
    database_close(rig.database);
}

static int set_up(void **state UNUSED)
{
    strcpy(rig.path, "/tmp/settlefs-test-XXXXXX");
    if (!mkdtemp(rig.path) || chdir(rig.path) < 0 || mkdir("source", 0700) < 0 ||
        chdir("source") < 0)
        return -1;
    rig.source = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    rig.changes = 0;
    open_catalog();
    return 0;
}

static int tear_down(void **state UNUSED)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error error;
    close_catalog();
    close_fd(&rig.source);
    return chdir("/") < 0 ||
           process_run(
               (struct process_options){.arguments = (const char *[]){"rm", "-r", rig.path, NULL}},
               &output, &error) < 0;
}

static void put(const char *name, int flags, const char *text)
{
    AUTO_CLOSE int fd = open(name, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    assert_int_equal(write_all(fd, text, strlen(text)), 0);
}

static struct source_file find(const char *name)
{
    struct source_file file;
    assert_int_equal(source_file_find(rig.source, name, &file), 0);
    return file;
}

static struct progress look(const char *name)
{
    AUTO_SOURCE_FILE struct source_file file = find(name);
    return catalog_look(rig.catalog, &file);
}

static bool note_read(const char *name, int64_t from, int64_t size)
{
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC);
    struct source_file file = {.path = name, .directory = -1, .fd = fd, .readable = true};
    assert_int_equal(file_status_at(fd, "", &file.status), 0);
    return catalog_note_read(rig.catalog, &file, from, NULL, size, 1234);
}

static void set_override(const char *name, enum override override)
{
    AUTO_SOURCE_FILE struct source_file file = find(name);
    assert_int_equal(catalog_set_override(rig.catalog, &file, override), 0);
}

TEST(only_reads_without_a_gap_move_the_offset)
{
    put("a", 0, "0123456789");
    assert_false(note_read("a", 4, 6));
    assert_int_equal(look("a").read_at, NEVER);
    assert_false(note_read("a", 0, 4));
    assert_int_equal(look("a").offset, 4);
    assert_true(note_read("a", 2, 8));
    assert_false(note_read("a", 0, 10));
    assert_true(look("a").read_to_end);
    put("a", O_APPEND, "more");
    assert_false(look("a").read_to_end);
    assert_int_equal(look("a").offset, 10);
}

TEST(knowledge_follows_a_rename_and_outlasts_a_restart)
{
    put("a", 0, "0123456789");
    assert_false(note_read("a", 0, 7));
    set_override("a", OVERRIDE_PENDING);
    assert_int_equal(rig.changes, 1);
    close_catalog();
    assert_int_equal(rename("a", "b"), 0);
    put("a", 0, "another file");
    open_catalog();
    assert_int_equal(look("b").offset, 7);
    assert_int_equal(look("b").read_at, 1234);
    assert_int_equal(look("b").override, OVERRIDE_PENDING);
    assert_int_equal(look("a").offset, 0);
    assert_int_equal(look("a").override, OVERRIDE_NONE);
}

TEST(new_content_is_unread_and_keeps_only_a_hold)
{
    for (enum override override = OVERRIDE_PENDING; override <= OVERRIDE_COMPLETED; override++) {
        put("a", O_TRUNC, "0123456789");
        assert_true(note_read("a", 0, 10));
        set_override("a", override);
        put("a", O_TRUNC, "abcdefghij");
        assert_int_equal(look("a").offset, 0);
        assert_int_equal(look("a").override,
                         override == OVERRIDE_PENDING ? override : OVERRIDE_NONE);
    }
}

TEST(a_sealed_file_is_published_until_it_grows)
{
    put("a", 0, "record\n");
    AUTO_SOURCE_FILE struct source_file file = find("a");
    assert_false(look("a").published);
    bus_publish(rig.bus, &(struct event){.kind = EVENT_SEALED, .fd = file.fd});
    assert_true(look("a").published);
    put("a", O_APPEND, "more\n");
    assert_false(look("a").published);
}

TEST(a_forgotten_file_has_no_marks)
{
    put("a", 0, "record\n");
    AUTO_SOURCE_FILE struct source_file file = find("a");
    catalog_set_handled(rig.catalog, &file, 77);
    assert_int_equal(look("a").handled, 77);
    catalog_forget(rig.catalog, file.status.id);
    assert_int_equal(look("a").handled, 0);
}

static void read_count(struct row *row, void *count)
{
    *(int64_t *)count = column_integer(row, "count");
}

TEST(checkpoints_beside_steady_commits_lose_nothing)
{
    enum { COMMITS = 600 };
    for (int i = 0; i < COMMITS; i++)
        assert_int_equal(database_run(rig.database,
                                      "INSERT INTO facts (name, value) VALUES (?, zeroblob(40000))",
                                      PARAMETERS(INTEGER(i))),
                         0);
    /* Only a checkpoint makes the database itself grow. */
    struct stat status = {0};
    for (int64_t until = monotonic_ms() + MINUTE; status.st_size < 1000000; sleep_ms(1)) {
        assert_true(monotonic_ms() < until);
        assert_int_equal(stat("../state.db", &status), 0);
    }
    close_catalog();
    open_catalog();
    int64_t count = 0;
    assert_int_equal(database_query(rig.database, "SELECT count(*) AS count FROM facts", NULL,
                                    read_count, &count),
                     0);
    assert_int_equal(count, COMMITS);
}

static _Thread_local int syncs, sync_failure;

/* SQLite calls one of these two, depending on how it was built. */
int fsync(int fd)
{
    syncs++;
    errno = sync_failure;
    return sync_failure ? -1 : (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    return fsync(fd);
}

TEST(a_sync_is_made_only_for_a_commit_that_has_had_none)
{
    assert_int_equal(database_sync(rig.database), 0);
    syncs = 0;
    assert_int_equal(database_sync(rig.database), 0);
    assert_int_equal(database_run(rig.database, "INSERT INTO facts (name) VALUES (1)", NULL), 0);
    assert_int_equal(syncs, 0);
    sync_failure = ENOSPC;
    assert_int_equal(database_sync(rig.database), -ENOSPC);
    sync_failure = 0;
    assert_int_equal(database_sync(rig.database), 0);
    assert_int_equal(database_sync(rig.database), 0);
    assert_int_equal(syncs, 2);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(only_reads_without_a_gap_move_the_offset),
        CASE(knowledge_follows_a_rename_and_outlasts_a_restart),
        CASE(new_content_is_unread_and_keeps_only_a_hold),
        CASE(a_sealed_file_is_published_until_it_grows),
        CASE(a_forgotten_file_has_no_marks),
        CASE(a_sync_is_made_only_for_a_commit_that_has_had_none),
        CASE(checkpoints_beside_steady_commits_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
