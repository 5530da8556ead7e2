#include "delivery/spool.h"

#include "os/files.h"
#include "os/log.h"

struct spool {
    char *path;
    _Atomic int64_t used, limit;
    struct log_limit refusals;
};

struct spool *spool_new(const char *state_path)
{
    struct spool *spool = NEW(struct spool);
    spool->path = path_join(state_path, SPOOL_NAME);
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

void spool_set_limit(struct spool *spool, int64_t limit)
{
    spool->limit = limit;
}

bool spool_reserve(struct spool *spool, int64_t growth)
{
    int64_t used = spool->used;
    do {
        if (growth > 0 && spool->limit > 0 && used + growth > spool->limit) {
            log_limited(&spool->refusals,
                        "the spool has reached sink.spool.max.size, so writers get "
                        "ENOSPC until more is delivered");
            return false;
        }
    } while (!atomic_compare_exchange_weak(&spool->used, &used, used + growth));
    return true;
}

void spool_adjust(struct spool *spool, int64_t growth)
{
    spool->used += growth;
}
