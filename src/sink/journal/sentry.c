/* The thread that sees journals grow. It samples a lively journal each tick, which gives its
 * records their arrival times, and sleeps on inotify while all are quiet. */
#include "sink/journal/private.h"

#include <sched.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "os/wakeup.h"
#include "time/timespec.h"

enum { TICK_MS = 40, QUIET_TICKS = 3 };

/* Windows end on whole seconds. For this long before one, lively journals are sampled with no
 * pause, so that what was written before it is not dated after it. */
#define VIGIL_NS (NS_PER_MS / 2)

/* A watch fires once, so that a busy writer pays nothing for it. */
static void go_quiet(struct journal *journal)
{
    if (journal->watch < 0)
        journal->watch =
            inotify_add_watch(journal->journals->inotify, fd_path(journal->file->fd).text,
                              IN_MODIFY | IN_CLOSE_WRITE | IN_ONESHOT);
    pump_stir(journal); /* for what came just before the watch */
    journal->lively = journal->watch < 0 || journal->quiet_ticks == 0 || journal->closed;
}

/* True if any is still lively. */
static bool sample_lively(struct journals *journals, bool is_tick)
{
    bool any = false;
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journal->lively)
            continue;
        journal->quiet_ticks += is_tick;
        if (journal->quiet_ticks > QUIET_TICKS && !journal->queued && !journal->failure)
            go_quiet(journal);
        else
            pump_stir(journal);
        any |= journal->lively;
    }
    journals_renew_horizon(journals);
    return any;
}

static void note_event(struct journals *journals, int watch)
{
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->watch != watch)
            continue;
        journal->watch = -1;
        journal->lively = true;
        journal->quiet_ticks = 0;
    }
}

static void read_events(struct journals *journals)
{
    struct inotify_event event; /* which has no name, since no directory is watched */
    while (journals->inotify >= 0 && read(journals->inotify, &event, sizeof event) == sizeof event)
        note_event(journals, event.wd);
}

static int64_t pause_ns(const struct journals *journals, int64_t next_tick)
{
    int64_t to_tick = next_tick - monotonic_ns();
    int64_t to_vigil = NS_PER_SECOND - real_ns() % NS_PER_SECOND - VIGIL_NS;
    return MAX(0, clock_is_rehearsal(journals->parts->clock) ? to_tick : MIN(to_tick, to_vigil));
}

/* Lets go of the lock meanwhile. */
static void rest(struct journals *journals, bool lively, int64_t next_tick)
{
    struct pollfd watches[] = {{.fd = journals->wakeup, .events = POLLIN},
                               {.fd = journals->inotify, .events = POLLIN}};
    int64_t pause = pause_ns(journals, next_tick);
    const struct timespec timeout = timespec_of_ns(pause);
    mutex_unlock(&journals->lock);
    if (ppoll(watches, COUNT_OF(watches), lively ? &timeout : NULL, NULL) < 0 && errno != EINTR)
        log_fatal("cannot wait for journals");
    if (watches[0].revents)
        wakeup_clear(journals->wakeup);
    mutex_lock(&journals->lock);
    if (watches[1].revents)
        read_events(journals);
}

static void *keep_watch(void *argument)
{
    struct journals *journals = argument;
    /* Where this is refused, arrival times are as good as the machine is idle. */
    (void)sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK,
                             &(struct sched_param){.sched_priority = 1});
    GUARD(&journals->lock);
    for (int64_t next_tick = 0; journals->running;) {
        bool is_tick = monotonic_ns() >= next_tick;
        if (is_tick)
            next_tick = monotonic_ns() + TICK_MS * NS_PER_MS;
        rest(journals, sample_lively(journals, is_tick), next_tick);
    }
    return NULL;
}

void sentry_alert(struct journal *journal)
{
    struct journals *journals = journal->journals;
    ASSERT_HELD(&journals->lock);
    if (!journals->running || journal->lively)
        return;
    if (!journals->has_sentry) {
        journals->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        if (journals->inotify < 0)
            log_warning("journals are polled, for want of inotify: %s", error_text(last_error()));
        thread_start(&journals->sentry, "sentry", keep_watch, journals);
        journals->has_sentry = true;
    }
    /* A new one is watched at once, so that its first write is seen by itself. */
    journal->quiet_ticks = 1;
    go_quiet(journal);
    journal->lively |= journal->arrivals.count > 0;
    if (journal->lively)
        wakeup_send(journals->wakeup);
}

void sentry_stop(struct journals *journals)
{
    mutex_lock(&journals->lock);
    bool joins = journals->running && journals->has_sentry;
    journals->running = false;
    journals_renew_horizon(journals);
    LIST_EACH (struct journal, journal, &journals->list, link)
        journal_release_brake(journal);
    mutex_unlock(&journals->lock);
    wakeup_send(journals->wakeup);
    if (joins)
        thread_join(journals->sentry);
}
