#include "util/vigil.h"

struct vigil {
    struct waiter *waiter;
    size_t left;
};

struct vigil *vigil_join(struct vigil *vigil, struct waiter *waiter)
{
    vigil = vigil ? vigil : NEW(struct vigil);
    *vigil = (struct vigil){waiter, vigil->left + 1};
    return vigil;
}

void vigil_leave(struct vigil *vigil)
{
    if (--vigil->left > 0)
        return;
    vigil->waiter->wake(vigil->waiter);
    free(vigil);
}
