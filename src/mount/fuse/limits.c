#include "mount/fuse/limits.h"

#include "base/error.h"
#include "base/os/files.h"

enum {
    MOST_DESCRIPTORS = 65536,
    MOST_DIRECTORIES = 4096,
    MOST_LOCK_WAITERS = 1024,
    MOST_LEASE_WAITERS = 256
};

void limits_init(struct limits *limits)
{
    /* A third is the sink's, and the rest serves requests and commands. */
    int64_t descriptors = MIN(descriptor_limit() / 2, MOST_DESCRIPTORS);
    *limits = (struct limits){
        .descriptors = allowance_new("open files", descriptors / 2, descriptors),
        .directories = allowance_new("open directories", MOST_DIRECTORIES / 4, MOST_DIRECTORIES),
        .lock_waiters = allowance_new("waits for locks", MOST_LOCK_WAITERS / 4, MOST_LOCK_WAITERS),
        .lease_waiters =
            allowance_new("waits for leases", MOST_LEASE_WAITERS / 4, MOST_LEASE_WAITERS),
    };
}

void limits_free(struct limits *limits)
{
    allowance_free(limits->descriptors);
    allowance_free(limits->directories);
    allowance_free(limits->lock_waiters);
    allowance_free(limits->lease_waiters);
}

bool charge_take(struct charge *charge, struct allowance *allowance, uid_t uid)
{
    if (!allowance_take(allowance, uid, 1))
        return false;
    *charge = (struct charge){allowance, uid};
    return true;
}

struct charge charge_move(struct charge *charge)
{
    struct charge moved = *charge;
    charge->allowance = NULL;
    return moved;
}

void charge_release(struct charge *charge)
{
    if (charge->allowance)
        allowance_give_back(charge->allowance, charge->uid, 1);
    charge->allowance = NULL;
}
