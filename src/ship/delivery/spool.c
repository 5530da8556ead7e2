#include "ship/delivery/spool.h"

#include <unistd.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/shared_sync.h"
#include "base/os/thread.h"

#define PATIENCE (10 * SECOND)

/* Of one user, or of all. */
struct usage {
    struct hash_link link; /* by uid */
    int64_t used, refused;
    int64_t freed_at; /* monotonic */
    bool is_stuck;
};

struct spool {
    char *path;
    uid_t own_user;
    _Atomic int64_t limit;
    struct log_limit refusals;
    struct shared_sync names;
    struct mutex lock; /* for what follows */
    pthread_cond_t progressed;
    struct usage all;
    struct hash users;
    bool has_outage;
};

struct spool *spool_new(const char *state_path)
{
    struct spool *spool = NEW(struct spool);
    spool->path = path_join(state_path, SPOOL_NAME);
    spool->own_user = geteuid();
    shared_sync_init(&spool->names);
    mutex_init(&spool->lock, LOCK_SPOOL);
    condition_init(&spool->progressed);
    return spool;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    hash_free_items(&spool->users);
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

static struct usage *usage_of(struct spool *spool, uid_t user)
{
    ASSERT_HELD(&spool->lock);
    struct usage *usage = hash_first(&spool->users, user);
    if (!usage) {
        usage = NEW(struct usage);
        hash_insert(&spool->users, &usage->link, user);
    }
    return usage;
}

/* The usage that leaves no room for `size` more bytes, with its bound in *most; or NULL. */
static struct usage *find_full(struct spool *spool, uid_t user, int64_t size, int64_t *most)
{
    const int64_t limit = spool->limit;
    struct usage *own = usage_of(spool, user);
    if (limit == 0 || size <= 0)
        return NULL;
    *most = own->refused > 0 ? limit / 2 : user == spool->own_user ? limit : limit - limit / 10;
    if (own->used + size > *most)
        return own;
    *most = limit;
    return spool->all.used + size > limit ? &spool->all : NULL;
}

static void count(struct spool *spool, uid_t user, int64_t growth)
{
    usage_of(spool, user)->used += growth;
    spool->all.used += growth;
}

bool spool_take(struct spool *spool, uid_t user, int64_t growth)
{
    int64_t most = 0;
    GUARD(&spool->lock);
    if (find_full(spool, user, growth, &most))
        return false;
    count(spool, user, growth);
    return true;
}

void spool_count(struct spool *spool, uid_t user, int64_t growth)
{
    GUARD(&spool->lock);
    count(spool, user, growth);
    if (growth < 0)
        condition_broadcast(&spool->progressed);
}

int64_t spool_share_of_open_files(const struct spool *spool)
{
    int64_t limit = spool->limit;
    return limit > 0 ? limit / 2 : INT64_MAX;
}

void spool_note_delivery(struct spool *spool, uid_t user, int64_t size)
{
    GUARD(&spool->lock);
    struct usage *own = usage_of(spool, user);
    count(spool, user, -size);
    own->freed_at = spool->all.freed_at = monotonic_ms();
    own->is_stuck = spool->all.is_stuck = spool->has_outage = false;
    condition_broadcast(&spool->progressed);
}

void spool_note_refusal(struct spool *spool, uid_t user, int64_t growth)
{
    GUARD(&spool->lock);
    usage_of(spool, user)->refused += growth;
    spool->all.refused += growth;
    condition_broadcast(&spool->progressed);
}

void spool_note_outage(struct spool *spool)
{
    GUARD(&spool->lock);
    spool->has_outage = true;
    condition_broadcast(&spool->progressed);
}

bool spool_await_share(struct spool *spool, uid_t user, int64_t size)
{
    const int64_t began = monotonic_ms();
    int64_t most = 0;
    GUARD(&spool->lock);
    for (struct usage *full; (full = find_full(spool, user, size, &most));) {
        int64_t deadline = MAX(began, full->freed_at) + PATIENCE;
        full->is_stuck |= monotonic_ms() >= deadline;
        if (!full->is_stuck && !spool->has_outage && full->refused + size <= most) {
            (void)condition_wait_until(&spool->progressed, &spool->lock, deadline);
            continue;
        }
        if (most < spool->limit)
            log_limited(&spool->refusals,
                        "user %u has reached a user's share of sink.spool.max.size, and gets "
                        "ENOSPC until more of that is delivered",
                        user);
        else
            log_limited(&spool->refusals,
                        "the spool has reached sink.spool.max.size, so writers get "
                        "ENOSPC until more is delivered");
        return false;
    }
    return true;
}
