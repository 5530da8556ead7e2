#include "base/wait_group.h"

struct wait_group {
    struct waiter *waiter;
    size_t left;
};

struct wait_group *wait_group_join(struct wait_group *wait_group, struct waiter *waiter)
{
    wait_group = wait_group ? wait_group : NEW(struct wait_group);
    *wait_group = (struct wait_group){waiter, wait_group->left + 1};
    return wait_group;
}

void wait_group_leave(struct wait_group *wait_group)
{
    if (--wait_group->left > 0)
        return;
    wait_group->waiter->wake(wait_group->waiter);
    free(wait_group);
}
