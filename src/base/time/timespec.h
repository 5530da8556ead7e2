/* Between the kernel's times and numbers. Times before 1970 round down too. */
#pragma once

#include "base/duration.h"
#include "base/os/files.h"
#include "base/time/calendar.h"

static inline struct timespec timespec_of_ns(int64_t time)
{
    return (struct timespec){floor_div(time, NS_PER_SECOND), floor_mod(time, NS_PER_SECOND)};
}

static inline int64_t timespec_ms(struct timespec time)
{
    return floor_div(timespec_ns(time), NS_PER_MS);
}
