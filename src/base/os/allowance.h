/* A count of something scarce, with a limit for each user and one for the mount. Any thread may
 * call.
 *
 * The last quarter of the mount's limit is kept for root and for light users, who hold at most a
 * sixteenth of a user's limit. So a few users who take their fill shut out no one else. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

struct allowance;

/* `what` is a plural for the log, such as "open files", and is borrowed. `per_user` holds for root
 * too, and should be at most three quarters of `total`. */
NEVER_NULL struct allowance *allowance_new(const char *what, int64_t per_user, int64_t total);
void allowance_free(struct allowance *allowance);

/* All or nothing. A refusal is logged, at a limited rate. */
bool allowance_take(struct allowance *allowance, uid_t uid, int64_t amount);
void allowance_give_back(struct allowance *allowance, uid_t uid, int64_t amount);
