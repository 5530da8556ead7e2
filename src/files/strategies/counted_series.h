/* Series whose newest file has the highest number, as with pino-roll, winston and Serilog. Workers
 * and hosts are numbered too, so a file follows another only if it began as that one ended. */
#pragma once

#include <settlefs/strategy.h>
#include <stdbool.h>

#include "files/strategies/series_order.h"

enum counted {
    COUNTED_NOT,      /* nothing shows that it is in such a series */
    COUNTED_NEWEST,   /* it follows another, and none follows it */
    COUNTED_FOLLOWED, /* a higher number has taken over */
};

/* `is_known` says that it has been found in such a series before. */
enum counted counted_series_place(const struct settlefs_file *file, bool is_known);
/* The opposite, as logrotate's copytruncate leaves it: the file was written in one go, its live log
 * has changed since, and higher numbers are older. */
bool counted_series_is_of_copies(const struct settlefs_file *file,
                                 const struct series_member *live);
