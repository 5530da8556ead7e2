/* Hands events to those who follow them. Announcing never waits: a follower that falls too far
 * behind is told so and dropped. Their connections and unsent events pass to the next server, which
 * may send a few again: `serial` grows with each event, and so shows a repeat. Any thread may call.
 */
#pragma once

#include "base/bus.h"
#include "base/time/clock.h"
#include "daemon/channel.h"
#include "daemon/control.h"
#include "state/shared_layouts.h"

struct followers;
struct follower;

struct followers *followers_new(const struct clock *clock, int source, struct bus *bus,
                                struct shared_followers *shared);
void followers_free(struct followers *followers);

/* From here on, events are kept for it, unless they were for the last server already. */
struct follower *followers_add(struct followers *followers, const struct channel *channel);
/* Sends them until the other end closes or followers_end, and then drops `follower`. */
void followers_send(struct followers *followers, struct follower *follower);
/* Lets every follower finish with what it has. */
void followers_end(struct followers *followers);
size_t followers_count(struct followers *followers);
