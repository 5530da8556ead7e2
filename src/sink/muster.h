/* Keeps the success markers of sinks with sink.success.marker.hosts waiting until every host has
 * delivered its files, and tells the other hosts how far this one is. One thread calls at a time,
 * and any may describe. */
#pragma once

#include "sink/output/markers.h"
#include "sink/route/profile.h"

struct muster;

NEVER_NULL struct muster *muster_new(struct markers *markers, struct clock *clock);
/* Before the markers are freed, which go on waiting until then. */
void muster_stop(struct muster *muster);
/* After that, and once the clock has stopped. */
void muster_free(struct muster *muster);
void muster_set_profiles(struct muster *muster, struct profiles *profiles);
/* Once all that the last mount or server left is open, closing or queued again. */
void muster_start(struct muster *muster);
/* Adds an object for each sink that has a marker waiting, or cannot reach its store. */
void muster_describe(struct muster *muster, json_t *array);
