#include "base/os/thread.h"

#include <signal.h>
#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/os/log.h"

static void must(int result)
{
    if (result != 0)
        log_fatal(error_text(-result));
}

static struct timespec timespec_of(int64_t ms)
{
    return (struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
}

int thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    must(sigfillset(&all));
    must(pthread_sigmask(SIG_SETMASK, &all, &before));
    int result = pthread_create(thread, NULL, run, argument);
    must(pthread_sigmask(SIG_SETMASK, &before, NULL));
    if (result == 0)
        (void)pthread_setname_np(*thread, name); /* only for people reading `top` */
    return -result;
}

void thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    must(-thread_try_start(thread, name, run, argument));
}

void thread_join(pthread_t thread)
{
    must(pthread_join(thread, NULL));
}

void thread_detach(pthread_t thread)
{
    must(pthread_detach(thread));
}

void sleep_ms(int64_t duration)
{
    struct timespec left = timespec_of(duration);
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

#if !defined(__OPTIMIZE__) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_TEST_BUILD true
#elif defined(__has_feature)
#define IS_TEST_BUILD (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define IS_TEST_BUILD false
#endif

/* A wrong order seldom ends in a deadlock, so it is no reason to end a user's server. */
bool lock_order_is_checked = IS_TEST_BUILD;

void mutex_init(struct mutex *mutex, enum lock_rank rank)
{
    *mutex = (struct mutex){.rank = rank};
    must(pthread_mutex_init(&mutex->raw, NULL));
}

void mutex_init_recursive(struct mutex *mutex, enum lock_rank rank)
{
    *mutex = (struct mutex){PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, rank, true};
}

static _Thread_local const struct mutex *held[16];
static _Thread_local size_t held_count;

static size_t position_of(const struct mutex *mutex)
{
    size_t position = held_count;
    while (position > 0 && held[position - 1] != mutex)
        position--;
    return position;
}

/* Before `mutex` is taken, or is given up and taken again by a wait. */
static void check_order(const struct mutex *mutex)
{
    ASSERT(mutex->rank != LOCK_UNSET);
    for (size_t i = 0; i < held_count; i++) {
        bool is_in_lock_order = held[i] == mutex || held[i]->rank < mutex->rank;
        /* Worded as a sanitizer would, so that a test fails though the keeper hides the crash. */
        if (!is_in_lock_order)
            log_error("runtime error: a lock of rank %d is taken under one of rank %d", mutex->rank,
                      held[i]->rank);
        ASSERT(is_in_lock_order);
    }
}

void mutex_lock(struct mutex *mutex)
{
    if (lock_order_is_checked && mutex_is_held(mutex))
        ASSERT(mutex->is_recursive);
    else if (lock_order_is_checked)
        check_order(mutex);
    ASSERT(held_count < COUNT_OF(held));
    must(pthread_mutex_lock(&mutex->raw));
    held[held_count++] = mutex;
}

void mutex_unlock(struct mutex *mutex)
{
    size_t position = position_of(mutex);
    ASSERT(position > 0);
    held[position - 1] = held[--held_count];
    must(pthread_mutex_unlock(&mutex->raw));
}

bool mutex_is_held(const struct mutex *mutex)
{
    return position_of(mutex) > 0;
}

void mutex_unlock_slot(struct mutex **slot)
{
    mutex_unlock(*slot);
}

void condition_init(pthread_cond_t *condition)
{
    must(pthread_cond_init(condition, NULL));
}

void condition_signal(pthread_cond_t *condition)
{
    must(pthread_cond_signal(condition));
}

void condition_broadcast(pthread_cond_t *condition)
{
    must(pthread_cond_broadcast(condition));
}

void condition_wait(pthread_cond_t *condition, struct mutex *mutex)
{
    (void)condition_wait_until(condition, mutex, NEVER);
}

static bool wait_by(clockid_t clock, pthread_cond_t *condition, struct mutex *mutex,
                    int64_t deadline)
{
    if (lock_order_is_checked)
        check_order(mutex);
    struct timespec until = timespec_of(MAX(deadline, 0));
    int result = deadline == NEVER ? pthread_cond_wait(condition, &mutex->raw)
                                   : pthread_cond_clockwait(condition, &mutex->raw, clock, &until);
    if (result != ETIMEDOUT)
        must(result);
    return result == 0;
}

bool condition_wait_until(pthread_cond_t *condition, struct mutex *mutex, int64_t deadline)
{
    return wait_by(CLOCK_MONOTONIC, condition, mutex, deadline);
}

bool condition_wait_until_real(pthread_cond_t *condition, struct mutex *mutex, int64_t deadline)
{
    return wait_by(CLOCK_REALTIME, condition, mutex, deadline);
}

int64_t backoff_ms(unsigned failures, int64_t first, int64_t longest)
{
    while (failures-- > 1 && first < longest)
        first *= 2;
    return MIN(first, longest);
}
