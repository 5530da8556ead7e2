/* The system's clocks. */
#pragma once

#include "base/duration.h"
#include "base/heap.h"

int64_t real_ns(void);
int64_t real_ms(void);
/* No file that is changed from now on gets an earlier time. */
int64_t file_time_ns(void);
int64_t monotonic_ns(void);
int64_t monotonic_ms(void);
