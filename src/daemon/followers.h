/* Hands events to those who follow them. Announcing never waits: a follower that falls too far
 * behind is told so and dropped. Any thread may call. */
#pragma once

#include "daemon/channel.h"
#include "events/bus.h"
#include "time/clock.h"

struct followers;
struct follower;

struct followers *followers_new(const struct clock *clock, struct bus *bus);
void followers_free(struct followers *followers);

/* From here on, events are kept for it. */
struct follower *followers_add(struct followers *followers);
/* Sends them until the other end closes or followers_end, and then frees `follower`. */
void followers_send(struct followers *followers, struct follower *follower,
                    const struct channel *channel);
/* Lets every follower finish with what it has. */
void followers_end(struct followers *followers);
size_t followers_count(struct followers *followers);
