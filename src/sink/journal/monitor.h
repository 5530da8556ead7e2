/* The thread that samples journals: each tick while one is active, and after inotify has fired once
 * it is quiet. */
#pragma once

#include "sink/journal/routing.h"

/* Has it sampled from now on. */
void monitor_alert(struct journal *journal);
void monitor_stop(struct journals *journals);
