/* One waiter for several things, which are all under one lock of the caller's. */
#pragma once

#include "base/memory.h"
#include "base/waiter.h"

struct wait_group;

/* Adds a thing to `wait_group`, or with NULL makes one for the first. */
NEVER_NULL struct wait_group *wait_group_join(struct wait_group *wait_group, struct waiter *waiter);
/* One of its things is over. After the last, it wakes its waiter and is freed. */
void wait_group_leave(struct wait_group *wait_group);
