/* Hands events to those who follow them. Announcing never waits: a follower that falls too far
 * behind is told so and dropped. Any thread may call. */
#pragma once

#include "daemon/channel.h"
#include "time/clock.h"

struct events;
struct follower;

struct events *events_new(const struct clock *clock);
void events_free(struct events *events);
void events_announce(struct events *events, const char *event, const char *path, int64_t size);

/* From here on, events are kept for it. */
struct follower *events_follow(struct events *events);
/* Sends them until the other end closes or events_end, and then frees `follower`. */
void events_send(struct events *events, struct follower *follower, const struct channel *channel);
/* Lets every follower finish with what it has. */
void events_end(struct events *events);
size_t events_count_followers(struct events *events);
