#include "base/os/wakeup.h"

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/os/log.h"
#include "base/os/now.h"

int wakeup_new(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        log_fatal(error_text(last_error()));
    return fd;
}

void wakeup_send(int fd)
{
    (void)eventfd_write(fd, 1); /* fails only if the count is full, and then it is awake */
}

void wakeup_clear(int fd)
{
    eventfd_t count = 0;
    (void)eventfd_read(fd, &count); /* fails only if it is clear */
}

void poll_until(struct pollfd *watches, size_t count, int64_t deadline)
{
    int64_t left = deadline == NEVER ? -1 : deadline - monotonic_ms();
    if (poll(watches, count, (int)(deadline == NEVER ? -1 : MAX(0, MIN(left, DAY)))) < 0)
        for (size_t i = 0; i < count; i++)
            watches[i].revents = 0;
}
