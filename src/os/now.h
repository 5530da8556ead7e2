/* The system's clocks. */
#pragma once

#include "util/duration.h"
#include "util/heap.h"

int64_t real_ns(void);
int64_t real_ms(void);
int64_t monotonic_ns(void);
int64_t monotonic_ms(void);
