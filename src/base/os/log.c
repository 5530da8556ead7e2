#include "base/os/log.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/now.h"
#include "base/text.h"

enum { LIMIT_PERIOD_MS = 10000, LIMIT_MESSAGES = 10 };

static atomic_bool use_syslog, debugging;

void log_to_syslog(void)
{
    use_syslog = true;
    log_fatal_to_syslog();
}

/* syslog(3) blocks while the log daemon is busy, and that daemon may be waiting for this very
 * mount. A dropped message is better than that deadlock. */
static void send_to_syslog(int priority, const char *line)
{
    static const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "/dev/log"};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_FREE char *packet =
        xasprintf("<%d>settlefs[%d]: %s", LOG_DAEMON | priority, getpid(), line);
    if (fd >= 0)
        (void)sendto(fd, packet, strlen(packet), 0, (const struct sockaddr *)&address,
                     sizeof address);
}

PRINTF_LIKE(2, 0) static void log_line(int priority, const char *format, va_list arguments)
{
    AUTO_FREE char *message = xvasprintf(format, arguments);
    AUTO_FREE char *line = text_printable(message);
    if (use_syslog)
        send_to_syslog(priority, line);
    else
        (void)fprintf(stderr, "settlefs: %s%s\n", priority == LOG_WARNING ? "warning: " : "", line);
}

#define LOG_ARGUMENTS(priority, format)                                                            \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        log_line(priority, format, arguments);                                                     \
        va_end(arguments);                                                                         \
    } while (0)

void log_error(const char *format, ...)
{
    LOG_ARGUMENTS(LOG_ERR, format);
}

void log_warning(const char *format, ...)
{
    LOG_ARGUMENTS(LOG_WARNING, format);
}

void log_notice(const char *format, ...)
{
    LOG_ARGUMENTS(LOG_NOTICE, format);
}

void log_enable_debug(void)
{
    debugging = true;
}

void log_debug(const char *format, ...)
{
    if (debugging)
        LOG_ARGUMENTS(LOG_DEBUG, format);
}

void log_limited(struct log_limit *limit, const char *format, ...)
{
    int64_t period = monotonic_ms() / LIMIT_PERIOD_MS;
    if (atomic_exchange(&limit->period, period) != period)
        limit->count = 0;
    unsigned count = ++limit->count;
    if (count <= LIMIT_MESSAGES)
        LOG_ARGUMENTS(LOG_WARNING, format);
    else if (count == LIMIT_MESSAGES + 1)
        log_warning("more messages of this kind are left out for a few seconds");
}
