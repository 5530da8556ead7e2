/* Waiting without a thread. A function that takes a waiter returns false if there is nothing to
 * wait for. Otherwise it calls `wake` once, from any thread, perhaps before it returns. */
#pragma once

struct waiter {
    /* Must be quick, and must not call back into what woke it. */
    void (*wake)(struct waiter *waiter);
};
