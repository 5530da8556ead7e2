/* Keeps the success markers of sinks with sink.success.marker.hosts waiting until every host has
 * delivered its files, and tells the other hosts how far this one is. One thread calls at a time,
 * and any may describe. */
#pragma once

#include "sink/output/markers.h"
#include "sink/route/profile.h"

struct host_barrier;

NEVER_NULL struct host_barrier *host_barrier_new(struct markers *markers, struct clock *clock);
/* Before the markers are freed, which go on waiting until then. */
void host_barrier_stop(struct host_barrier *host_barrier);
/* After that, and once the clock has stopped. */
void host_barrier_free(struct host_barrier *host_barrier);
void host_barrier_set_profiles(struct host_barrier *host_barrier, struct profiles *profiles);
/* Once all that the last mount or server left is open, closing or queued again. */
void host_barrier_start(struct host_barrier *host_barrier);
/* Adds an object for each sink that has a marker waiting, or cannot reach its store. */
void host_barrier_describe(struct host_barrier *host_barrier, json_t *array);
