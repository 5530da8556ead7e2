/* Durations are milliseconds. */
#pragma once

#include <stdint.h>

#define SECOND INT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_SECOND (SECOND * NS_PER_MS)
