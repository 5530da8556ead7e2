#include "base/os/now.h"

#include <time.h>

#include "base/fatal.h"

static int64_t read_ns(clockid_t which)
{
    struct timespec now;
    if (clock_gettime(which, &now) < 0)
        log_fatal("the system clock cannot be read");
    return (int64_t)now.tv_sec * SECOND * NS_PER_MS + now.tv_nsec;
}

int64_t real_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

int64_t real_ms(void)
{
    return real_ns() / NS_PER_MS;
}

int64_t monotonic_ns(void)
{
    return read_ns(CLOCK_MONOTONIC);
}

int64_t monotonic_ms(void)
{
    return monotonic_ns() / NS_PER_MS;
}

int64_t file_time_ns(void)
{
    return read_ns(CLOCK_REALTIME_COARSE);
}
