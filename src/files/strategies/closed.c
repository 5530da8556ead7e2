/* Complete once no one has it open or mapped for writing. */
#include <stdatomic.h>

#include "base/os/lease.h"
#include "base/os/thread.h"
#include "base/time/clock.h"
#include "files/strategies/builtin.h"

enum { QUIET_MS = 10 };

struct closed {
    _Atomic uint64_t waited_listing;
};

static int configure(const struct settlefs_settings *settings UNUSED, void **instance)
{
    *instance = NEW(struct closed);
    return 0;
}

/* For the microsecond that the lease is held, an O_NONBLOCK open for writing would fail. So a file
 * is left alone while someone keeps changing it. */
static int await_quiet(struct closed *closed, const struct settlefs_file *file, int fd)
{
    struct stat before;
    struct stat after;
    if (fstat(fd, &before) < 0)
        return last_error();
    int64_t age = (real_ns() - timespec_ns(before.st_ctim)) / NS_PER_MS;
    if (age < 0 || age >= QUIET_MS)
        return 0;
    /* After one wait, whatever is still fresh has changed since the listing began. */
    if (file->listing && atomic_exchange(&closed->waited_listing, file->listing) == file->listing)
        return -EBUSY;
    sleep_ms(QUIET_MS);
    if (fstat(fd, &after) < 0)
        return last_error();
    return timespec_ns(after.st_ctim) == timespec_ns(before.st_ctim) ? 0 : -EBUSY;
}

static int probe(struct closed *closed, const struct settlefs_file *file)
{
    AUTO_CLOSE int fd = file->open(file);
    if (fd < 0)
        return fd;
    int result = has_unseen_writers(fd) ? -EREMOTE : closed ? await_quiet(closed, file, fd) : 0;
    if (result < 0)
        return result;
    AUTO_LEASE struct lease lease = LEASE_NONE;
    result = lease_take(&lease, take_fd(&fd));
    return result == 0 && lease.misses_mappings ? -EXDEV : result;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    int result = probe(instance, file);
    if (result == 0)
        verdict_set(verdict, SETTLEFS_COMPLETED, "No process has it open for writing.");
    else if (result == -EAGAIN)
        verdict_set(verdict, SETTLEFS_PENDING, "A process has it open for writing.");
    else if (result == -EBUSY)
        verdict_set(verdict, SETTLEFS_PENDING, "It is being written.");
    else if (result == -EREMOTE)
        verdict_set(verdict, SETTLEFS_INVALID,
                    "Its writers cannot be known on a network or FUSE file system.");
    else if (result == -EXDEV)
        verdict_set(
            verdict, SETTLEFS_INVALID,
            "Its writers cannot be known on an overlayfs whose upper directory is out of reach.");
    else if (result == -EACCES)
        verdict_set(verdict, SETTLEFS_INVALID, "Only root and its owner can know its writers.");
    else
        verdict_set(verdict, SETTLEFS_INVALID, "Its writers cannot be known: %s.",
                    error_text(result));
}

void closed_judge_quiet(const struct settlefs_file *file, struct settlefs_verdict *verdict)
{
    should_complete(NULL, file, verdict);
}

const struct settlefs_strategy closed_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "closed", .configure = configure,
                             .should_complete = should_complete, .release = free);
