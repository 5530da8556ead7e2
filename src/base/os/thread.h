/* Threads, mutexes and conditions. They fail only when misused or out of memory, so a failure
 * aborts. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/assert.h"
#include "base/os/lock_ranks.h"

/* The new thread has every signal blocked. */
int thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);
void thread_detach(pthread_t thread);
void sleep_ms(int64_t duration);

struct mutex {
    pthread_mutex_t raw;
    enum lock_rank rank;
    bool is_recursive;
};

/* Whether taking a mutex out of the order of lock_ranks.h is an assertion failure. It is, except in
 * an optimised build with no sanitizer. Change it only while there is one thread. */
extern bool lock_order_is_checked;

#define MUTEX_INITIALIZER(its_rank)                                                                \
    {                                                                                              \
        .raw = PTHREAD_MUTEX_INITIALIZER, .rank = (its_rank)                                       \
    }
void mutex_init(struct mutex *mutex, enum lock_rank rank);
/* One that its holder may take again. */
void mutex_init_recursive(struct mutex *mutex, enum lock_rank rank);
void mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);
/* By the calling thread. */
bool mutex_is_held(const struct mutex *mutex);
#define ASSERT_HELD(mutex) ASSERT(mutex_is_held(mutex))
void mutex_unlock_slot(struct mutex **slot);

typedef struct mutex *mutex_guard;
#define GUARD_ATTRIBUTES __attribute__((cleanup(mutex_unlock_slot), unused))
#define GUARD_NAME_(line) guard_##line
#define GUARD_NAME(line) GUARD_NAME_(line)
/* Holds `mutex` to the end of the scope. */
#define GUARD(mutex)                                                                               \
    mutex_guard GUARD_NAME(__LINE__) GUARD_ATTRIBUTES = (mutex_lock(mutex), (mutex))

void condition_init(pthread_cond_t *condition);
void condition_signal(pthread_cond_t *condition);
void condition_broadcast(pthread_cond_t *condition);
void condition_wait(pthread_cond_t *condition, struct mutex *mutex);
/* `deadline` is in monotonic_ms(), or NEVER. False once it has passed. */
bool condition_wait_until(pthread_cond_t *condition, struct mutex *mutex, int64_t deadline);
/* The same by the wall clock, which may be stepped meanwhile. */
bool condition_wait_until_real(pthread_cond_t *condition, struct mutex *mutex, int64_t deadline);

/* The pause before the next try: `first`, doubled with each further failure, up to `longest`. */
int64_t backoff_ms(unsigned failures, int64_t first, int64_t longest);
