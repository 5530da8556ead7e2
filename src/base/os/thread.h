/* Threads, mutexes and conditions. They fail only when misused or out of memory, so a failure
 * aborts. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/assert.h"

/* The new thread has every signal blocked. */
int thread_try_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);
void thread_detach(pthread_t thread);
void sleep_ms(int64_t duration);

void mutex_init(pthread_mutex_t *mutex);
void mutex_lock(pthread_mutex_t *mutex);
void mutex_unlock(pthread_mutex_t *mutex);
/* By the calling thread. */
bool mutex_is_held(const pthread_mutex_t *mutex);
#define ASSERT_HELD(mutex) ASSERT(mutex_is_held(mutex))
void mutex_unlock_slot(pthread_mutex_t **slot);

typedef pthread_mutex_t *mutex_guard;
#define GUARD_ATTRIBUTES __attribute__((cleanup(mutex_unlock_slot), unused))
#define GUARD_NAME_(line) guard_##line
#define GUARD_NAME(line) GUARD_NAME_(line)
/* Holds `mutex` to the end of the scope. */
#define GUARD(mutex)                                                                               \
    mutex_guard GUARD_NAME(__LINE__) GUARD_ATTRIBUTES = (mutex_lock(mutex), (mutex))

void condition_init(pthread_cond_t *condition);
void condition_signal(pthread_cond_t *condition);
void condition_broadcast(pthread_cond_t *condition);
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
/* `deadline` is in monotonic_ms(), or NEVER. False once it has passed. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);
/* The same by the wall clock, which may be stepped meanwhile. */
bool condition_wait_until_real(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

/* The pause before the next try: `first`, doubled with each further failure, up to `longest`. */
int64_t backoff_ms(unsigned failures, int64_t first, int64_t longest);
