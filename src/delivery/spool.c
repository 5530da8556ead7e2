#include "delivery/spool.h"

#include "os/files.h"
#include "os/log.h"
#include "os/now.h"
#include "os/shared_sync.h"
#include "os/thread.h"
#include "util/duration.h"

#define PATIENCE (10 * SECOND)

struct spool {
    char *path;
    _Atomic int64_t used, limit;
    struct log_limit refusals;
    struct shared_sync names;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t progressed;
    int64_t freed_at; /* monotonic */
    bool is_stuck;
};

struct spool *spool_new(const char *state_path)
{
    struct spool *spool = NEW(struct spool);
    spool->path = path_join(state_path, SPOOL_NAME);
    shared_sync_init(&spool->names);
    mutex_init(&spool->lock);
    condition_init(&spool->progressed);
    return spool;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    free(spool->path);
    free(spool);
}

const char *spool_path(const struct spool *spool)
{
    return spool->path;
}

int spool_open(const struct spool *spool)
{
    return checked_fd(open(spool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int spool_sync_names(struct spool *spool, int folder, int64_t changed)
{
    return shared_sync_run(&spool->names, folder, changed);
}

void spool_set_limit(struct spool *spool, int64_t limit)
{
    spool->limit = limit;
}

bool spool_reserve(struct spool *spool, int64_t growth)
{
    int64_t used = spool->used;
    do {
        if (growth > 0 && spool->limit > 0 && used + growth > spool->limit)
            return false;
    } while (!atomic_compare_exchange_weak(&spool->used, &used, used + growth));
    return true;
}

void spool_adjust(struct spool *spool, int64_t growth)
{
    spool->used += growth;
}

int64_t spool_share_of_open_files(const struct spool *spool)
{
    int64_t limit = spool->limit;
    return limit > 0 ? limit / 2 : INT64_MAX;
}

void spool_note_delivery(struct spool *spool, int64_t size)
{
    GUARD(&spool->lock);
    spool->is_stuck = size < 0;
    if (size >= 0) {
        spool->used -= size;
        spool->freed_at = monotonic_ms();
    }
    condition_broadcast(&spool->progressed);
}

bool spool_await_room(struct spool *spool, int64_t size)
{
    const int64_t began = monotonic_ms();
    GUARD(&spool->lock);
    for (int64_t limit; (limit = spool->limit) > 0 && spool->used + size > limit;) {
        int64_t deadline = MAX(began, spool->freed_at) + PATIENCE;
        spool->is_stuck |= monotonic_ms() >= deadline;
        if (spool->is_stuck || size > limit) {
            log_limited(&spool->refusals,
                        "the spool has reached sink.spool.max.size, so writers get "
                        "ENOSPC until more is delivered");
            return false;
        }
        (void)condition_wait_until(&spool->progressed, &spool->lock, deadline);
    }
    return true;
}
