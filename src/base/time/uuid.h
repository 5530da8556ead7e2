/* Version 7 UUIDs (RFC 9562) that sort in the order they were made. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct uuid {
    char text[37];
};

/* The number after `previous`: the time in milliseconds above a counter of 12 bits. It grows
 * even when the clock steps back. */
int64_t uuid_next_serial(int64_t previous);
int64_t uuid_serial_time(int64_t serial);
int64_t uuid_serial_at(int64_t time);
/* A UUID that starts with `serial` and ends at random. */
struct uuid uuid_make(int64_t serial);
void random_bytes(void *bytes, size_t size);
