/* What one user, and all together, may hold through the mirror and the view. */
#pragma once

#include "base/os/allowance.h"

struct limits {
    struct allowance *descriptors;   /* open files and directories, and owners of record locks */
    struct allowance *directories;   /* each has a buffer of 32 KiB */
    struct allowance *lock_waiters;  /* each is tried again and again */
    struct allowance *lease_waiters; /* likewise */
};

/* After the limit on open files has been raised. */
void limits_init(struct limits *limits);
void limits_free(struct limits *limits);

/* One unit of an allowance. Zeroed, it is none. */
struct charge {
    struct allowance *allowance;
    uid_t uid;
};

bool charge_take(struct charge *charge, struct allowance *allowance, uid_t uid);
/* Returns *charge, and leaves none there. */
struct charge charge_move(struct charge *charge);
void charge_release(struct charge *charge);
#define AUTO_CHARGE __attribute__((cleanup(charge_release)))
