/* Allowances, and the removal guard at its limits. */
#include "support.h"

#include <unistd.h>

#include "base/os/allowance.h"
#include "base/time/clock.h"
#include "mount/view/opens.h"

static int64_t take_all(struct allowance *allowance, uid_t uid)
{
    int64_t taken = 0;
    while (allowance_take(allowance, uid, 1))
        taken++;
    return taken;
}

TEST(heavy_users_leave_room_for_light_ones_and_root)
{
    struct allowance *allowance = allowance_new("things", 32, 64);
    assert_false(allowance_take(allowance, 1, INT64_MAX));
    assert_int_equal(take_all(allowance, 1), 32);
    assert_int_equal(take_all(allowance, 2), 16);
    for (uid_t uid = 3; uid < 9; uid++)
        assert_int_equal(take_all(allowance, uid), 2);
    assert_int_equal(take_all(allowance, 9), 0);
    assert_int_equal(take_all(allowance, 0), 2);
    allowance_give_back(allowance, 1, 32);
    assert_int_equal(take_all(allowance, 9), 18);
    allowance_free(allowance);
}

#define USE(path, uid, version, now) (&(struct name_use){path, 1, uid, version, now})

static int open_database(void **state)
{
    char path[] = "/tmp/settlefs-test-XXXXXX";
    struct error error;
    assert_non_null(mkdtemp(path));
    assert_int_equal(chdir(path), 0);
    return database_open("state.db", (struct database **)state, &error);
}

static int remove_database(void **state)
{
    AUTO_FREE char *path = getcwd(NULL, 0);
    database_close(*state);
    return !path || unlink("state.db") < 0 || unlink("state.db-wal") < 0 ||
           unlink("state.db-shm") < 0 || rmdir(path) < 0;
}

static struct view_opens *load(void **state)
{
    struct view_opens *opens = NULL;
    assert_int_equal(view_opens_new(*state, 2, 100, &opens), 0);
    return opens;
}

static void past_its_limit_a_user_removes_only_what_is_on_record(void **state)
{
    struct view_opens *opens = load(state);
    view_opens_note_open(opens, USE("a", 1, 7, 0));
    view_opens_note_open(opens, USE("b", 1, 7, 0));
    view_opens_note_open(opens, USE("c", 1, 7, 0));
    for (int mount = 0; mount < 2; mount++) {
        assert_true(view_opens_allow_removal(opens, USE("a", 1, 7, 1)));
        assert_false(view_opens_allow_removal(opens, USE("c", 1, 9, 1)));
        assert_true(view_opens_allow_removal(opens, USE("d", 2, 9, 1)));
        view_opens_free(opens);
        opens = load(state);
    }
    view_opens_note_removal(opens, USE("a", 1, 7, 1));
    view_opens_note_open(opens, USE("c", 1, 9, 1));
    assert_true(view_opens_allow_removal(opens, USE("c", 1, 9, 1)));
    assert_true(view_opens_allow_removal(opens, USE("d", 1, 9, DAY)));
    view_opens_free(opens);
}

static void the_slower_of_two_shippers_spares_the_next_file(void **state)
{
    struct view_opens *opens = load(state);
    view_opens_note_open(opens, USE("a", 1, 7, 0));
    view_opens_note_open(opens, USE("a", 2, 7, 0));
    view_opens_note_removal(opens, USE("a", 1, 7, 0));
    assert_false(view_opens_allow_removal(opens, USE("a", 2, 9, 0)));
    assert_true(view_opens_allow_removal(opens, USE("a", 1, 9, 0)));
    view_opens_free(opens);
}

#define WITH_DATABASE(test) cmocka_unit_test_setup_teardown(test, open_database, remove_database)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heavy_users_leave_room_for_light_ones_and_root),
        WITH_DATABASE(past_its_limit_a_user_removes_only_what_is_on_record),
        WITH_DATABASE(the_slower_of_two_shippers_spares_the_next_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
