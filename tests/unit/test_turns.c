/* The order of delivery. */
#include "support.h"

#include "delivery/turns.h"

TEST(a_marker_and_a_repeated_name_wait_for_their_own_directory)
{
    struct turns turns = {0};
    struct turn files[5];
    turns_add(&turns, &files[0], "a", "plain", false);
    turns_add(&turns, &files[1], "a", "plain", false);
    turns_add(&turns, &files[2], "a", "_SUCCESS", true);
    turns_add(&turns, &files[3], "b", "plain", false);
    turns_add(&turns, &files[4], "a", NULL, false);
    assert_ptr_equal(turns_take(&turns, 0), &files[0]);
    assert_ptr_equal(turns_take(&turns, 0), &files[3]);
    turns_finish(&turns, &files[0]);
    assert_ptr_equal(turns_take(&turns, 0), &files[1]);
    assert_ptr_equal(turns_take(&turns, 0), &files[4]);
    assert_null(turns_take(&turns, 0));
    assert_int_equal(turns_ready_at(&turns), NEVER);
    turns_finish(&turns, &files[1]);
    assert_ptr_equal(turns_take(&turns, 0), &files[2]);
    turns_free(&turns);
}

TEST(a_failed_file_goes_to_the_back_and_still_holds_its_marker)
{
    struct turns turns = {0};
    struct turn files[3];
    turns_add(&turns, &files[0], "", NULL, false);
    turns_add(&turns, &files[1], "", "_SUCCESS", true);
    turns_add(&turns, &files[2], "other", NULL, false);
    turns_retry(&turns, turns_take(&turns, 0), 100);
    assert_ptr_equal(turns_take(&turns, 0), &files[2]);
    assert_int_equal(turns_ready_at(&turns), 100);
    assert_null(turns_take(&turns, 99));
    assert_ptr_equal(turns_take(&turns, 100), &files[0]);
    turns_retry(&turns, &files[0], 500);
    turns_hurry(&turns);
    assert_ptr_equal(turns_take(&turns, 100), &files[0]);
    turns_finish(&turns, &files[0]);
    assert_ptr_equal(turns_take(&turns, 100), &files[1]);
    turns_free(&turns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_marker_and_a_repeated_name_wait_for_their_own_directory),
        cmocka_unit_test(a_failed_file_goes_to_the_back_and_still_holds_its_marker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
