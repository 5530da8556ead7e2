#include "support.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/thread.h"

static struct mutex writer = MUTEX_INITIALIZER(LOCK_WRITER);
static struct mutex other_writer = MUTEX_INITIALIZER(LOCK_WRITER);
static struct mutex jobs = MUTEX_INITIALIZER(LOCK_JOBS);

/* Runs it in a child, which must be ended by the assertion that has `condition`. */
static void assert_is_caught(void (*mistake)(void), const char *condition)
{
    int ends[2];
    int status = 0;
    char said[1000] = "";
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        if (setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 && dup2(ends[1], STDERR_FILENO) >= 0)
            mistake();
        _exit(0);
    }
    close_fd(&ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(read(ends[0], said, sizeof said - 1) > 0);
    close_fd(&ends[0]);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    assert_contains(said, condition);
}

static void take_backwards(void)
{
    GUARD(&jobs);
    GUARD(&writer);
}

static void take_two_of_a_rank(void)
{
    GUARD(&writer);
    GUARD(&other_writer);
}

static void wait_under_a_later_lock(void)
{
    pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    GUARD(&writer);
    GUARD(&jobs);
    (void)condition_wait_until(&condition, &writer, 0);
}

static void take_twice(void)
{
    GUARD(&writer);
    GUARD(&writer);
}

static void take_one_with_no_rank(void)
{
    static struct mutex zeroed;
    GUARD(&zeroed);
}

TEST(a_wrong_order_is_caught)
{
    assert_is_caught(take_backwards, "is_in_lock_order");
    assert_is_caught(take_two_of_a_rank, "is_in_lock_order");
    assert_is_caught(wait_under_a_later_lock, "is_in_lock_order");
    assert_is_caught(take_twice, "is_recursive");
    assert_is_caught(take_one_with_no_rank, "LOCK_UNSET");
}

TEST(only_the_locks_that_are_still_held_count)
{
    struct mutex database;
    mutex_init_recursive(&database, LOCK_DATABASE);
    mutex_lock(&writer);
    mutex_lock(&database);
    mutex_lock(&jobs);
    mutex_lock(&database);
    mutex_unlock(&writer);
    mutex_unlock(&database);
    assert_true(mutex_is_held(&database) && !mutex_is_held(&writer));
    mutex_unlock(&database);
    mutex_unlock(&jobs);
    GUARD(&other_writer);
    assert_true(mutex_is_held(&other_writer) && !mutex_is_held(&database));
}

int main(void)
{
    lock_order_is_checked = true;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_order_is_caught),
        cmocka_unit_test(only_the_locks_that_are_still_held_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
