#include "base/os/allowance.h"

#include <inttypes.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"

/* Exists while its user holds anything. */
struct share {
    struct hash_link link; /* by uid, which is all that there is to compare */
    int64_t held;
    int64_t quiet_until; /* monotonic; a backlog is refused once for each of its files */
};

struct allowance {
    const char *what;
    int64_t per_user, total;
    struct log_limit refusals;
    struct mutex lock; /* for what follows */
    struct hash shares;
    int64_t held;
};

struct allowance *allowance_new(const char *what, int64_t per_user, int64_t total)
{
    struct allowance *allowance = NEW(struct allowance);
    *allowance = (struct allowance){.what = what, .per_user = per_user, .total = total};
    mutex_init(&allowance->lock, LOCK_ALLOWANCE);
    return allowance;
}

void allowance_free(struct allowance *allowance)
{
    if (!allowance)
        return;
    hash_free_items(&allowance->shares);
    free(allowance);
}

/* How far a user who would then hold `held` may fill the mount. */
static int64_t ceiling(const struct allowance *allowance, uid_t uid, int64_t held)
{
    int64_t total = allowance->total;
    if (held <= allowance->per_user / 16)
        return uid == 0 ? total : total - total / 16;
    return uid == 0 ? total - total / 8 : total - total / 4;
}

bool allowance_take(struct allowance *allowance, uid_t uid, int64_t amount)
{
    if (amount <= 0)
        return true;
    mutex_lock(&allowance->lock);
    struct share *share = hash_first(&allowance->shares, uid);
    int64_t held = share ? share->held : 0;
    bool within_own = amount <= allowance->per_user - held;
    bool granted = within_own && amount <= ceiling(allowance, uid, held + amount) - allowance->held;
    if (granted && !share) {
        share = NEW(struct share);
        hash_insert(&allowance->shares, &share->link, uid);
    }
    if (granted) {
        share->held += amount;
        allowance->held += amount;
    }
    const bool logs = !granted && (!share || monotonic_ms() >= share->quiet_until);
    if (logs && share)
        share->quiet_until = monotonic_ms() + MINUTE;
    mutex_unlock(&allowance->lock);
    if (logs)
        log_limited(&allowance->refusals,
                    "user %u is refused more %s: it has %" PRId64 ", and %s %" PRId64, uid,
                    allowance->what, held,
                    within_own ? "the mount is near its limit of" : "the limit for a user is",
                    within_own ? allowance->total : allowance->per_user);
    return granted;
}

void allowance_give_back(struct allowance *allowance, uid_t uid, int64_t amount)
{
    if (amount <= 0)
        return;
    GUARD(&allowance->lock);
    struct share *share = hash_first(&allowance->shares, uid);
    if (!share || share->held < amount)
        log_fatal("more of an allowance was given back than had been taken");
    allowance->held -= amount;
    share->held -= amount;
    if (share->held > 0)
        return;
    hash_remove(&allowance->shares, &share->link);
    free(share);
}
