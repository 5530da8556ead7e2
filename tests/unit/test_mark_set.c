#include "support.h"

#include "base/text.h"
#include "files/watcher/mark_set.h"

enum { PATHS = 500, STEPS = 20000 };

static void a_set_agrees_with_a_plain_array(void **state UNUSED)
{
    struct announced *announced = announced_open();
    struct mark_set set = {0};
    announced_mark marks[PATHS] = {0};
    unsigned stamps[PATHS] = {0};
    unsigned seed = 1;
    for (unsigned step = 1; step <= STEPS; step++) {
        unsigned stamp = step / 1000;
        int number = rand_r(&seed) % PATHS;
        AUTO_FREE char *path = xasprintf("logs/%d", number);
        assert_int_equal(mark_set_take(&set, announced, path), marks[number]);
        announced_set(announced, &marks[number], path, rand_r(&seed) % 3 ? step : 0);
        if (marks[number])
            mark_set_add(&set, announced, marks[number], stamps[number] = stamp);
        if (step % 1000 != 500)
            continue;
        mark_set_keep_stamped(&set, announced, stamp);
        for (int i = 0; i < PATHS; i++) {
            assert_int_equal(announced_get(announced, marks[i]) != 0,
                             marks[i] && stamps[i] == stamp);
            marks[i] = stamps[i] == stamp ? marks[i] : 0;
        }
    }
    mark_set_clear(&set, announced);
    for (int i = 0; i < PATHS; i++)
        assert_int_equal(announced_get(announced, marks[i]), 0);
    announced_close(announced);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_set_agrees_with_a_plain_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
