/* Hands events to those who follow them. Announcing never waits: a follower that falls too far
 * behind is told so and dropped. Their connections and unsent events pass to the next server, which
 * may send a few again: `serial` grows with each event, and so shows a repeat. Any thread may call.
 */
#pragma once

#include "daemon/channel.h"
#include "daemon/control.h"
#include "events/bus.h"
#include "time/clock.h"

enum { EVENT_RING_SIZE = 32 * 1024 * 1024 };

struct seat {
    _Atomic int32_t fd;        /* 0 if it is free */
    _Atomic uint64_t position; /* of the next line to send */
};

/* In the estate. Positions count the bytes ever written to the ring. */
struct followers_legacy {
    struct seat seats[MOST_CONNECTIONS];
    _Atomic uint64_t end;
    char ring[EVENT_RING_SIZE];
};

struct followers;
struct follower;

struct followers *followers_new(const struct clock *clock, int source, struct bus *bus,
                                struct followers_legacy *legacy);
void followers_free(struct followers *followers);

/* From here on, events are kept for it, unless they were for the last server already. */
struct follower *followers_add(struct followers *followers, const struct channel *channel);
/* Sends them until the other end closes or followers_end, and then drops `follower`. */
void followers_send(struct followers *followers, struct follower *follower);
/* Lets every follower finish with what it has. */
void followers_end(struct followers *followers);
size_t followers_count(struct followers *followers);
