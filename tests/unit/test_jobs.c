/* The job runner. */
#include "support.h"

#include <semaphore.h>

#include "base/duration.h"
#include "base/os/jobs.h"
#include "base/os/now.h"
#include "base/os/thread.h"

/* Each run notes its letter, and gives the next result of its script: Again, Failed, or down (X).
 */
struct scripted {
    struct job job;
    const char *script;
    char letter;
    bool blocks;
};

static struct mutex lock = MUTEX_INITIALIZER(LOCK_RELOAD);
static char ran[64];
static sem_t started, released;

static enum job_result run(struct job *job)
{
    struct scripted *scripted = CONTAINER_OF(job, struct scripted, job);
    mutex_lock(&lock);
    ran[strlen(ran)] = scripted->letter;
    mutex_unlock(&lock);
    if (scripted->blocks && (sem_post(&started) < 0 || sem_wait(&released) < 0))
        abort();
    if (!*scripted->script)
        return JOB_DONE;
    char step = *scripted->script++;
    job->order += 10;
    return step == 'A' ? JOB_AGAIN : step == 'F' ? JOB_FAILED : JOB_TARGET_DOWN;
}

#define JOB(name, steps, ...)                                                                      \
    {                                                                                              \
        .job = {.run = run, __VA_ARGS__}, .script = (steps), .letter = (name)                      \
    }

static struct jobs *runner(size_t threads)
{
    memset(ran, 0, sizeof ran);
    assert_int_equal(sem_init(&started, 0, 0) | sem_init(&released, 0, 0), 0);
    return jobs_new((struct jobs_options){
        .name = "test", .threads = threads, .first_retry = HOUR, .longest_retry = HOUR});
}

static void assert_tried(struct jobs *jobs, const char *expected)
{
    assert_true(jobs_await_tried(jobs, monotonic_ms() + MINUTE));
    GUARD(&lock);
    assert_string_equal(ran, expected);
}

/* Takes up a thread until release(). */
static void block(struct jobs *jobs, struct scripted *job)
{
    job->blocks = true;
    jobs_add(jobs, &job->job, 0);
    assert_int_equal(sem_wait(&started), 0);
}

static void release(void)
{
    assert_int_equal(sem_post(&released), 0);
}

static void assert_order(struct scripted *all, size_t count, const char *expected)
{
    struct jobs *jobs = runner(1);
    struct scripted first = JOB('.', "", .owner = 99);
    block(jobs, &first);
    for (size_t i = 0; i < count; i++)
        jobs_add(jobs, &all[i].job, 0);
    release();
    assert_tried(jobs, expected);
    jobs_free(jobs);
}

TEST(owners_take_turns_and_each_goes_by_order)
{
    struct scripted all[] = {JOB('a', "", .order = 2), JOB('b', "", .order = 1),
                             JOB('c', "", .order = 2), JOB('d', "", .order = 2),
                             JOB('X', "", .owner = 1), JOB('Y', "", .owner = 1)};
    assert_order(all, COUNT_OF(all), ".bXaYcd");
}

TEST(a_slice_queues_again_by_its_new_order)
{
    struct scripted all[] = {JOB('a', "AA", .order = 0), JOB('b', "", .order = 15)};
    assert_order(all, COUNT_OF(all), ".aaba");
}

TEST(a_key_is_held_until_its_job_is_done)
{
    struct jobs *jobs = runner(4);
    struct scripted all[] = {JOB('a', "AF", .key = 7), JOB('b', "", .key = 7, .order = -1),
                             JOB('c', "", .key = 7, .order = -2)};
    EACH (job, all)
        jobs_add(jobs, &job->job, 0);
    assert_tried(jobs, "aa");
    assert_false(jobs_await_idle(jobs, 0));
    jobs_hurry(jobs);
    assert_true(jobs_await_idle(jobs, NEVER));
    assert_tried(jobs, "aaabc");
    jobs_free(jobs);
}

TEST(untried_jobs_go_before_retries)
{
    struct jobs *jobs = runner(1);
    struct scripted all[] = {JOB('a', "FF", .order = 0), JOB('.', "", .order = 0),
                             JOB('b', "", .order = 99)};
    jobs_add(jobs, &all[0].job, 0);
    assert_tried(jobs, "a");
    block(jobs, &all[1]);
    jobs_hurry(jobs);
    jobs_add(jobs, &all[2].job, 0);
    release();
    assert_tried(jobs, "a.ba");
    assert_int_equal(all[0].job.failures, 2);
    jobs_free(jobs);
}

TEST(slow_retries_leave_a_thread_free)
{
    struct jobs *jobs = runner(2);
    struct scripted all[] = {JOB('a', "F", .order = 0), JOB('a', "F", .order = 0)};
    struct scripted fresh = JOB('b', "", .order = 0);
    EACH (job, all)
        jobs_add(jobs, &job->job, 0);
    assert_tried(jobs, "aa");
    all[0].blocks = all[1].blocks = true;
    jobs_hurry(jobs);
    assert_int_equal(sem_wait(&started), 0);
    block(jobs, &fresh);
    assert_string_equal(ran, "aaab");
    for (int i = 0; i < 3; i++)
        release();
    assert_tried(jobs, "aaaba");
    jobs_free(jobs);
}

TEST(a_target_that_is_down_pauses_all_and_is_probed_by_each_in_turn)
{
    struct jobs *jobs = runner(1);
    struct scripted all[] = {JOB('a', "X", .order = 0), JOB('b', "X", .order = 0)};
    int64_t began = monotonic_ms();
    block(jobs, &all[0]);
    jobs_add(jobs, &all[1].job, 0);
    release();
    release();
    assert_true(jobs_await_idle(jobs, NEVER));
    assert_string_equal(ran, "abab");
    assert_true(monotonic_ms() - began >= 250 + 500);
    jobs_free(jobs);
}

TEST(a_higher_limit_reaches_waiting_jobs)
{
    struct jobs *jobs = runner(1);
    struct scripted all[] = {JOB('a', "", .order = 0), JOB('b', "", .order = 0)};
    block(jobs, &all[0]);
    all[1].blocks = true;
    jobs_add(jobs, &all[1].job, 0);
    assert_false(jobs_await_tried(jobs, monotonic_ms() + 20));
    assert_string_equal(ran, "a");
    jobs_set_threads(jobs, 2);
    assert_int_equal(sem_wait(&started), 0);
    release();
    release();
    assert_tried(jobs, "ab");
    jobs_free(jobs);
}

TEST(a_delay_ends_by_itself_or_when_hurried_and_not_at_a_stop)
{
    struct jobs *jobs = runner(1);
    struct scripted all[] = {JOB('a', "", .order = 0), JOB('b', "", .order = 0),
                             JOB('c', "", .order = 0), JOB('d', "", .order = 0)};
    jobs_add(jobs, &all[0].job, 10);
    assert_true(jobs_await_idle(jobs, NEVER));
    jobs_add(jobs, &all[1].job, HOUR);
    jobs_add(jobs, &all[2].job, HOUR);
    jobs_hurry_one(jobs, &all[2].job);
    jobs_add(jobs, &all[3].job, 0);
    jobs_free(jobs);
    assert_string_equal(ran, "acd");
}

TEST(a_cancelled_runner_starts_nothing)
{
    struct jobs *jobs = runner(1);
    struct scripted all[] = {JOB('a', "", .order = 0), JOB('b', "", .order = 0)};
    block(jobs, &all[0]);
    jobs_add(jobs, &all[1].job, 0);
    jobs_cancel(jobs);
    release();
    jobs_free(jobs);
    assert_string_equal(ran, "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owners_take_turns_and_each_goes_by_order),
        cmocka_unit_test(a_slice_queues_again_by_its_new_order),
        cmocka_unit_test(a_key_is_held_until_its_job_is_done),
        cmocka_unit_test(untried_jobs_go_before_retries),
        cmocka_unit_test(slow_retries_leave_a_thread_free),
        cmocka_unit_test(a_target_that_is_down_pauses_all_and_is_probed_by_each_in_turn),
        cmocka_unit_test(a_higher_limit_reaches_waiting_jobs),
        cmocka_unit_test(a_delay_ends_by_itself_or_when_hurried_and_not_at_a_stop),
        cmocka_unit_test(a_cancelled_runner_starts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
