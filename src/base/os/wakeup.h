/* Wakes a thread that waits in poll. */
#pragma once

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

/* A descriptor that is readable from wakeup_send until wakeup_clear. */
int wakeup_new(void);
void wakeup_send(int fd);
void wakeup_clear(int fd);
/* poll until a time in monotonic_ms(), or NEVER. May return early with nothing ready. */
void poll_until(struct pollfd *watches, size_t count, int64_t deadline);
