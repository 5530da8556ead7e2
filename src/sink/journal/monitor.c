#include "sink/journal/monitor.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/os/wakeup.h"
#include "base/time/timespec.h"

enum { TICK_MS = 32, QUIET_TICKS = 3, GLANCE_MS = 2 };

/* Windows end on whole seconds. For this long before one, active journals are sampled with no
 * pause, so that what was written before it is not dated after it. */
#define SPIN_NS (NS_PER_MS / 2)

/* A watch fires once, so that a busy writer pays nothing for it. */
static void go_quiet(struct journal *journal)
{
    if (journal->expires == NEVER && !journal->is_due) /* it may have been closed */
        journal_expire_in(journal, MINUTE);
    if (journal->watch < 0)
        journal->watch =
            inotify_add_watch(journal->journals->inotify, fd_path(journal->file->fd).text,
                              IN_MODIFY | IN_CLOSE_WRITE | IN_ONESHOT);
    journal_poll(journal); /* for what came just before the watch */
    journal->active = journal->watch < 0 || journal->quiet_ticks == 0 || journal->closed ||
                      journal->arrivals.count > 0;
}

/* True if any is still active. */
static bool sample_active(struct journals *journals, bool is_tick)
{
    bool any = false;
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journal->active)
            continue;
        journal->quiet_ticks += is_tick;
        if (journal->quiet_ticks > QUIET_TICKS && !journal->queued && !journal->failure)
            go_quiet(journal);
        else
            journal_poll(journal);
        any |= journal->active;
    }
    journals_renew_horizon(journals);
    return any;
}

/* After an overflow, any watch may have fired. */
static void note_event(struct journals *journals, const struct inotify_event *event)
{
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (event->wd != journal->watch && !(event->mask & IN_Q_OVERFLOW))
            continue;
        journal->racing_until = MAX(journal->racing_until, monotonic_ms() + (int64_t)2 * GLANCE_MS);
        journal->watch = -1;
        journal->active = true;
        journal->quiet_ticks = 0;
    }
}

static void read_events(struct journals *journals)
{
    struct inotify_event event; /* which has no name, since no directory is watched */
    while (journals->inotify >= 0 && read(journals->inotify, &event, sizeof event) == sizeof event)
        note_event(journals, &event);
}

static int64_t pause_ns(const struct journals *journals, int64_t next_tick)
{
    int64_t to_tick = next_tick - monotonic_ns();
    int64_t to_spin = NS_PER_SECOND - real_ns() % NS_PER_SECOND - SPIN_NS;
    return MAX(0, clock_is_rehearsal(journals->parts->clock) ? to_tick : MIN(to_tick, to_spin));
}

/* A writer can go further than MOST_LAG in one tick. This notes no arrival unless it must be held,
 * so blocks stay large. True if any journal needs another glance. */
static bool glance(struct journals *journals)
{
    bool any = false;
    int64_t now = monotonic_ms();
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->racing_until < now || journals->lacks_throttles ||
            journal->file->is_underneath)
            continue;
        any = true;
        int64_t size = MIN(journal_file_size(journal->file), journal->limit);
        int64_t lag = size - journal->seen - MIN(journal->least_lag, size);
        if (lag >= RACING_AT)
            journal->racing_until = now + RACE_MS;
        journal_consider_checking(journal, size);
        const bool waits_for_growth = journal->arrivals.count > 0 && !journal->queued;
        if (lag > (waits_for_growth ? RACING_AT : THROTTLE_AT) && !journal->throttle)
            journal_poll(journal);
    }
    return any;
}

/* True if it was only for a glance. Lets go of the lock meanwhile. */
static bool rest(struct journals *journals, bool active, int64_t next_tick)
{
    struct pollfd watches[] = {{.fd = journals->wakeup, .events = POLLIN},
                               {.fd = journals->inotify, .events = POLLIN}};
    int64_t pause = pause_ns(journals, next_tick);
    bool is_brief = active && glance(journals) && pause > GLANCE_MS * NS_PER_MS;
    const struct timespec timeout = timespec_of_ns(is_brief ? GLANCE_MS * NS_PER_MS : pause);
    mutex_unlock(&journals->lock);
    if (ppoll(watches, COUNT_OF(watches), active ? &timeout : NULL, NULL) < 0 && errno != EINTR)
        log_fatal("cannot wait for journals");
    if (watches[0].revents)
        wakeup_clear(journals->wakeup);
    mutex_lock(&journals->lock);
    if (watches[1].revents)
        read_events(journals);
    return is_brief && !watches[0].revents && !watches[1].revents;
}

static void *run_monitor(void *argument)
{
    struct journals *journals = argument;
    set_real_time(true);
    GUARD(&journals->lock);
    for (int64_t next_tick = 0; journals->running;) {
        bool is_tick = monotonic_ns() >= next_tick;
        if (is_tick)
            next_tick = monotonic_ns() + TICK_MS * NS_PER_MS;
        bool active = sample_active(journals, is_tick);
        while (rest(journals, active, next_tick) && journals->running)
            continue;
    }
    return NULL;
}

void monitor_alert(struct journal *journal)
{
    struct journals *journals = journal->journals;
    ASSERT_HELD(&journals->lock);
    if (!journals->running || journal->active)
        return;
    if (!journals->has_monitor) {
        journals->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        if (journals->inotify < 0)
            log_warning("journals are polled, for want of inotify: %s", error_text(last_error()));
        thread_start(&journals->monitor, "monitor", run_monitor, journals);
        journals->has_monitor = true;
    }
    /* A new one is watched at once, so that its first write is seen by itself. */
    journal->quiet_ticks = 1;
    go_quiet(journal);
    if (journal->active)
        wakeup_send(journals->wakeup);
}

void monitor_stop(struct journals *journals)
{
    mutex_lock(&journals->lock);
    bool joins = journals->running && journals->has_monitor;
    journals->running = false;
    journals_renew_horizon(journals);
    LIST_EACH (struct journal, journal, &journals->list, link)
        journal_release_throttle(journal);
    mutex_unlock(&journals->lock);
    wakeup_send(journals->wakeup);
    if (joins)
        thread_join(journals->monitor);
}
