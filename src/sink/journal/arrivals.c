/* What has arrived in a journal and when, and keeping its writer from running too far ahead. */
#include "sink/journal/private.h"

#include "os/brake.h"
#include "sink/stream/contents.h"
#include "time/calendar.h"

#define FIRST_WRITE (128 * KIB) /* at most */
#define BRAKE_AT (64 * MIB)
#define RELEASE_AT (32 * MIB)

enum {
    SAME_ARRIVAL_MS = 40,
    /* Whatever routing waits for may be waiting for the brake, so it is replaced now and then. The
     * new one lines up first, and only the writes that are waiting already get through. */
    RENEWAL_MS = 150,
    OVERLAP_MS = 20,
};

int64_t journal_goal(const struct journal *journal)
{
    return MAX(journal->seen, MIN(journal->size, journal->limit));
}

/* The first look comes right after the first write, and stands in for it. */
static void decide_kind(struct journal *journal)
{
    AUTO_JOURNAL_BYTES struct journal_bytes first = {0};
    int64_t end = MIN(journal_goal(journal), journal->seen + FIRST_WRITE);
    journal->undecided = false;
    if (journal_file_read(journal->file, journal->seen, end, &first) == 0 &&
        starts_as_binary(first.bytes))
        journal->limit = journal->seen;
}

static void set_horizon(struct journals *journals, int64_t horizon)
{
    /* A rehearsal clock is moved only after all has been routed. */
    journals->horizon = clock_is_rehearsal(journals->parts->clock) ? NEVER : horizon;
    depot_set_horizon(journals->parts->depot, journals->horizon);
}

/* No window is shorter than a second, so that much is always kept apart. */
static void note_arrival(struct journal *journal, struct arrival arrival)
{
    size_t count = journal->arrivals.count;
    const struct arrival last =
        count > 0 ? journal->arrivals.items[count - 1] : (struct arrival){journal->seen, 0};
    if (arrival.end <= last.end)
        return;
    if (count > 0 && floor_div(last.time, SECOND) == floor_div(arrival.time, SECOND) &&
        (arrival.time - last.time < SAME_ARRIVAL_MS || journal->failure))
        journal->arrivals.items[count - 1].end = arrival.end;
    else
        ARRAY_PUSH(&journal->arrivals, arrival);
    if (!journal->failure && arrival.time <= journal->journals->horizon)
        set_horizon(journal->journals, arrival.time - 1);
}

void journal_sample(struct journal *journal)
{
    ASSERT_HELD(&journal->journals->lock);
    /* In this order: nothing is written after a close, and what is there was written by now. */
    bool closed = journal->closed || (journal->orphan && !journal_file_has_writer(journal->file));
    int64_t size = journal_file_size(journal->file);
    int64_t now = clock_now(journal->journals->parts->clock);
    if (size < 0) {
        log_limited(&journal->journals->failures, "cannot look at the journal of %s: %s",
                    journal->name, error_text((int)size));
        return;
    }
    journal->closed = closed;
    journal->sampled_at = now;
    if (size <= journal->size)
        return;
    journal->size = size;
    journal->quiet_ticks = 0;
    if (journal->undecided)
        decide_kind(journal);
    note_arrival(journal, (struct arrival){journal_goal(journal), now});
}

void journal_advance(struct journal *journal, int64_t seen)
{
    journal->seen = seen;
    if (journal->arrivals.count == 0 || journal->arrivals.items[0].end > seen)
        return;
    memmove(journal->arrivals.items, journal->arrivals.items + 1,
            --journal->arrivals.count * sizeof(struct arrival));
}

static void release(struct brake **brake)
{
    if (*brake)
        brake_release(*brake);
    *brake = NULL;
}

void journal_release_brake(struct journal *journal)
{
    release(&journal->old_brake);
    release(&journal->brake);
}

static void apply_brake(struct journal *journal)
{
    struct journals *journals = journal->journals;
    journal->old_brake = journal->brake;
    journal->brake = NULL;
    int fd = reopen(journal->file->fd, O_WRONLY);
    int result = fd < 0 ? fd : brake_apply(fd, &journal->brake);
    journal->braked_at = monotonic_ms();
    journals->lacks_brakes = result == -EPERM || result == -ENOSYS;
    if (result < 0)
        log_limited(&journals->failures,
                    "%s is written faster than it is routed, and its journal will grow, since "
                    "userfaultfd cannot hold it up: %s",
                    journal->name, error_text(result));
}

void journal_regulate(struct journal *journal)
{
    int64_t lag = journal_goal(journal) - journal->seen;
    journal->least_lag = journal->failure ? lag : MIN(journal->least_lag, lag);
    lag -= journal->least_lag;
    int64_t held = monotonic_ms() - journal->braked_at;
    if (lag < RELEASE_AT)
        journal_release_brake(journal);
    else if (held >= OVERLAP_MS)
        release(&journal->old_brake);
    bool is_due = journal->brake ? held >= RENEWAL_MS : lag > BRAKE_AT;
    if (is_due && !journal->closed && !journal->freeing_until && !journal->journals->lacks_brakes)
        apply_brake(journal);
    else if (is_due)
        journal_release_brake(journal);
}

void journals_renew_horizon(struct journals *journals)
{
    int64_t earliest = NEVER;
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->failure || !journal->lively)
            continue;
        int64_t next =
            journal->arrivals.count > 0 ? journal->arrivals.items[0].time : journal->sampled_at;
        earliest = MIN(earliest, next - 1);
    }
    set_horizon(journals, journals->running ? earliest : NEVER);
}
