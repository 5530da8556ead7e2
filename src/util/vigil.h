/* One waiter for several things, which are all under one lock of the caller's. */
#pragma once

#include "util/memory.h"
#include "util/waiter.h"

struct vigil;

/* Adds a thing to `vigil`, or with NULL makes one for the first. */
NEVER_NULL struct vigil *vigil_join(struct vigil *vigil, struct waiter *waiter);
/* One of its things is over. After the last, it wakes its waiter and is freed. */
void vigil_leave(struct vigil *vigil);
