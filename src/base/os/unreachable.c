#include "base/os/unreachable.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/assert.h"
#include "base/os/paths.h"

/* Has no rank, since ranked mutexes are built on the files that ask here. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct strings unreachable;
static atomic_int their_root = -1; /* negative while there are none */

void unreachable_set(int root, const struct strings *paths)
{
    ASSERT(pthread_mutex_lock(&lock) == 0);
    strings_free(&unreachable);
    unreachable = strings_copy(paths);
    their_root = paths->count > 0 ? root : -1;
    ASSERT(pthread_mutex_unlock(&lock) == 0);
}

bool is_unreachable(int root, const char *path)
{
    if (root < 0 || root != their_root)
        return false;
    ASSERT(pthread_mutex_lock(&lock) == 0);
    bool is_below = false;
    for (size_t i = 0; i < unreachable.count; i++)
        is_below |= path_below(unreachable.items[i], path) != NULL;
    ASSERT(pthread_mutex_unlock(&lock) == 0);
    return is_below;
}
