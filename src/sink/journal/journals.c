/* A journal is a growing input (stream/input.h). The monitor thread samples its size, which gives
 * its bytes their arrival times: each tick while it is active, and after inotify has fired once it
 * is quiet. A job routes each arrival, a block at a time, and frees what is routed. After the
 * close, what was not cut into records is copied to a whole file, and the journal is removed. A
 * server that takes over in the middle goes on from there. */
#include "sink/journal/journals.h"

#include <sched.h>
#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os/allowance.h"
#include "base/os/jobs.h"
#include "base/os/latch.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/os/throttle.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timespec.h"
#include "base/units.h"
#include "base/wait_group.h"
#include "sink/journal/underneath_file.h"
#include "sink/stream/contents.h"

#define JOURNAL_BLOCK_SIZE MIB

/* Someone waits until a journal is routed this far. */
struct route_wait {
    struct wait_group *wait_group;
    int64_t until;
};

struct journal {
    struct journals *journals;
    struct writer *writer;
    struct journal_file *file; /* the writer's */
    char *name;                /* in the sink */
    uint64_t sink_file;
    uid_t user;
    bool charged;
    struct job routing, freeing;
    struct whole_file *copy; /* the routing job's: of what is not cut into records */
    /* The rest is under the lock. */
    struct list_link link;
    pid_t opener;
    struct strings areas;
    bool orphan, closed;
    bool undecided; /* whether it is a whole file */
    int64_t limit;  /* what lies beyond is not cut into records */
    char *cause;    /* for setting that aside; it stays as it is from the close on */
    int64_t size, sampled_at;
    int64_t seen; /* by its writer */
    int64_t block_size;
    ARRAY(struct arrival) arrivals;
    ARRAY(struct route_wait) waits;
    bool queued, ended;
    int64_t freeing_until; /* 0 unless that is under way */
    int failure;
    /* It is sampled each tick while it is active, and otherwise watched. */
    bool active;
    unsigned quiet_ticks;
    int watch;
    struct throttle *throttle, *old_throttle;
    int64_t throttled_at; /* monotonic */
    int64_t racing_until; /* likewise: its size is looked at between the ticks too */
    int64_t least_lag;    /* what its writer is not held up for: it came while nothing was routed */
    /* Of a file in the sink underneath. */
    bool needs_look;         /* though it has not grown */
    bool is_due, is_retired; /* it has been quiet for long enough; it has lost its name for that */
    int64_t expires;         /* when it will be due, or NEVER */
    int64_t routed_at;       /* monotonic */
    bool has_news;           /* the next two are yet to be given to its writer */
    struct owner owner;
    struct buffer attributes;
};

struct journals {
    const struct streams *streams;
    const struct routes_options *parts;
    struct journal_folders folders;
    struct allowance *allowance;
    struct jobs *jobs, *freeing_jobs; /* apart, since freeing waits for a throttle */
    struct log_limit failures;
    atomic_size_t count;
    int wakeup;
    struct mutex lock; /* never held together with a writer's */
    struct list list;
    bool running, has_monitor, lacks_throttles;
    pthread_t monitor;
    int inotify;
    int64_t horizon;
    struct alarm expiry;
};

/* --- Arrivals, and holding up a writer that is far ahead. All under the lock --- */

#define FIRST_WRITE (128 * KIB) /* at most */
#define MOST_LAG (64 * MIB)
#define THROTTLE_AT (52 * MIB) /* it takes a few milliseconds to bite */
#define RACING_AT MIB
#define RELEASE_AT (32 * MIB)

enum {
    SAME_ARRIVAL_MS = 40,
    /* Whatever routing waits for may be waiting for the throttle, so it is replaced now and then.
     * The new one lines up first, and only the writes that are waiting already get through. */
    RENEWAL_MS = 150,
    OVERLAP_MS = 20,
    /* Beyond MOST_LAG, even those few writes may be more than is routed meanwhile. */
    LATE_RENEWAL_MS = 2000,
    GLANCE_MS = 2,
    RACE_MS = 200,
};

/* Where its records end, as far as is known. */
static int64_t journal_goal(const struct journal *journal)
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
    outputs_set_horizon(journals->parts->outputs, journals->horizon);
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
        (arrival.time - last.time < SAME_ARRIVAL_MS || journal->failure ||
         journal->file->is_underneath))
        journal->arrivals.items[count - 1].end = arrival.end;
    else
        ARRAY_PUSH(&journal->arrivals, arrival);
    if (!journal->failure && arrival.time <= journal->journals->horizon)
        set_horizon(journal->journals, arrival.time - 1);
}

static void expire_in(struct journal *journal, int64_t delay)
{
    if (!journal->file->is_underneath)
        return;
    struct clock *clock = journal->journals->parts->clock;
    journal->is_due = false;
    journal->expires = clock_now(clock) + delay;
    clock_ring_by(clock, &journal->journals->expiry, journal->expires);
}

/* Notes what has been written since the last time, and whether an orphan has been closed. */
static void journal_sample(struct journal *journal)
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
    /* While it is queued, the job looks for that. */
    if (journal->file->is_underneath && !journal->queued)
        journal->needs_look |=
            size < journal->size || underneath_file_is_rewritten(journal->file, journal->seen);
    if (size <= journal->size)
        return;
    expire_in(journal, MINUTE);
    journal->size = size;
    journal->quiet_ticks = 0;
    if (journal->undecided && !journal->file->is_underneath)
        decide_kind(journal);
    note_arrival(journal, (struct arrival){journal_goal(journal), now});
}

static void journal_advance(struct journal *journal, int64_t seen)
{
    journal->seen = seen;
    if (journal->arrivals.count == 0 || journal->arrivals.items[0].end > seen)
        return;
    memmove(journal->arrivals.items, journal->arrivals.items + 1,
            --journal->arrivals.count * sizeof(struct arrival));
}

static void release(struct throttle **throttle)
{
    if (*throttle)
        throttle_release(*throttle);
    *throttle = NULL;
}

static void journal_release_throttle(struct journal *journal)
{
    release(&journal->old_throttle);
    release(&journal->throttle);
}

static void apply_throttle(struct journal *journal)
{
    struct journals *journals = journal->journals;
    release(&journal->old_throttle);
    journal->old_throttle = journal->throttle;
    journal->throttle = NULL;
    int fd = reopen(journal->file->fd, O_WRONLY);
    int result = fd < 0 ? fd : throttle_apply(fd, &journal->throttle);
    journal->throttled_at = monotonic_ms();
    journals->lacks_throttles = result == -EPERM || result == -ENOSYS;
    if (result < 0)
        log_limited(&journals->failures,
                    "%s is written faster than it is routed, and its journal will grow, since "
                    "userfaultfd cannot hold it up: %s",
                    journal->name, error_text(result));
}

/* Before XFS gives ENOSPC to anyone, it waits for each file's lock, which a throttle holds. */
static bool is_disk_nearly_full(const struct journal *journal)
{
    struct statvfs disk;
    return fstatvfs(journal->file->fd, &disk) == 0 && disk.f_blocks > 0 &&
           disk.f_bavail * disk.f_frsize < 16 * MIB;
}

/* Holds its writer up while it is too far ahead, and lets it go. */
static void journal_regulate(struct journal *journal)
{
    if (journal->file->is_underneath) /* which is as fast as any file, and may grow like one */
        return;
    int64_t lag = journal_goal(journal) - journal->seen;
    journal->least_lag = journal->failure ? lag : MIN(journal->least_lag, lag);
    lag -= journal->least_lag;
    int64_t held = monotonic_ms() - journal->throttled_at;
    if (lag < RELEASE_AT)
        journal_release_throttle(journal);
    else if (held >= OVERLAP_MS)
        release(&journal->old_throttle);
    if (journal->throttle && !throttle_extend(journal->throttle))
        journal_release_throttle(journal);
    if (lag >= RACING_AT)
        journal->racing_until = monotonic_ms() + RACE_MS;
    int64_t renewal = lag > MOST_LAG ? LATE_RENEWAL_MS : RENEWAL_MS;
    bool is_due = journal->throttle ? held >= renewal : lag > THROTTLE_AT;
    if (is_due && !journal->closed && journal->journals->running &&
        !journal->journals->lacks_throttles && !is_disk_nearly_full(journal))
        apply_throttle(journal);
    else if (is_due)
        journal_release_throttle(journal);
}

/* Tells the outputs from when on records may still come. */
static void journals_renew_horizon(struct journals *journals)
{
    int64_t earliest = NEVER;
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->failure || !journal->active)
            continue;
        int64_t next =
            journal->arrivals.count > 0 ? journal->arrivals.items[0].time : journal->sampled_at;
        earliest = MIN(earliest, next - 1);
    }
    set_horizon(journals, journals->running ? earliest : NEVER);
}

/* --- The end of a journal --- */

static struct shared_key key_of(const struct writer *writer)
{
    return shared_key_of(SHARED_JOURNAL_END, writer_number(writer));
}

static void commit_end(const struct journal *journal, struct transaction *transaction)
{
    TRANSACTION_PUT_WITH(
        transaction, key_of(journal->writer),
        (&(struct shared_journal_end){journal->copy ? whole_file_key(journal->copy) : 0}),
        text_or_none(journal->cause));
    shared_store_commit(journal->journals->parts->shared_store, transaction);
}

static void ending_begin(struct journal *journal, const char *cause)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    replace_string(&journal->cause, cause);
    commit_end(journal, &transaction);
    journal->closed = true;
}

/* Changes nothing if the last server had not seen it closed. */
static void read_end(const struct journals *journals, const struct writer *writer, char **cause,
                     struct whole_file **copy)
{
    struct shared_journal_end own;
    struct shared_record shared;
    if (!SHARED_STORE_READ(journals->parts->shared_store, key_of(writer), &own, &shared))
        return;
    replace_string(cause, shared.texts[0].data);
    const struct origin origin = writer_origin(writer);
    *copy = own.copy ? whole_file_resume(journals->streams->routes, &origin, own.copy) : NULL;
}

static void ending_resume(struct journal *journal)
{
    read_end(journal->journals, journal->writer, &journal->cause, &journal->copy);
}

static void send_copy(const struct journals *journals, struct whole_file *copy,
                      const struct writer *writer, const char *cause)
{
    if (!copy)
        return;
    const struct origin origin = writer_origin(writer);
    if (cause)
        whole_file_reject(copy, cause);
    streams_finish_file(journals->streams, copy, &origin);
}

static void ending_resume_without_file(const struct journals *journals, const struct writer *writer,
                                       bool was_removed)
{
    AUTO_FREE char *cause = NULL;
    struct whole_file *copy = NULL;
    read_end(journals, writer, &cause, &copy);
    send_copy(journals, copy, writer, was_removed ? cause : "its journal could not be read");
    shared_store_delete(journals->parts->shared_store, key_of(writer));
}

/* Goes on where an earlier try failed. */
static int copy_rest(struct journal *journal, int64_t from, int64_t size)
{
    const struct origin origin = writer_origin(journal->writer);
    int result = journal->copy ? 0
                               : whole_file_new(journal->journals->streams->routes, &origin, false,
                                                &journal->copy);
    while (result == 0 && from + journal->copy->size < size) {
        AUTO_TRANSACTION struct transaction transaction = {0};
        AUTO_JOURNAL_BYTES struct journal_bytes block = {0};
        int64_t done = journal->copy->size;
        result = journal_file_read(journal->file, from + done,
                                   MIN(from + done + JOURNAL_BLOCK_SIZE, size), &block);
        if (result == 0)
            result = whole_file_write(journal->copy, origin.user, block.bytes, done);
        if (result == 0)
            tally_put((struct tally){.bytes = (int64_t)block.bytes.size}, &transaction);
        whole_file_put(journal->copy, &transaction);
        commit_end(journal, &transaction);
    }
    return result < 0 ? result : whole_file_sync(journal->copy);
}

/* A copy gets its name after the journal is gone, so that a crash cannot publish it twice. */
static int ending_finish(struct journal *journal, int64_t size)
{
    int result = writer_finish_input(journal->writer);
    if (result < 0)
        return result;
    int64_t routed = writer_progress(journal->writer).routed;
    if (routed < size && (result = copy_rest(journal, routed, size)) < 0)
        return result;
    result = writer_remove_input(journal->writer, size);
    if (result < 0 || (result = writer_end_input(journal->writer)) < 0)
        return result;
    send_copy(journal->journals, journal->copy, journal->writer, journal->cause);
    journal->copy = NULL;
    return 0;
}

/* Before it is freed, finished or not. */
static void ending_forget(struct journal *journal)
{
    send_copy(journal->journals, journal->copy, journal->writer,
              "the mount ended while it was copied from its journal");
    shared_store_delete(journal->journals->parts->shared_store, key_of(journal->writer));
    free(journal->cause);
}

/* --- Routing --- */

/* A block costs a write for each of its places, so it grows with their number. */
#define FOR_EACH_PLACE KIB
#define LARGEST_BLOCK (8 * MIB)
#define SYNCED_BLOCK LARGEST_BLOCK
#define WORTH_FOLLOWING (32 * KIB)
#define WORTH_FREEING MIB
#define WORTH_FREEING_WHEN_BUSY (8 * MIB)

enum { BLOCKS_IN_A_TURN = 8, RETRY_MS = 250, BETWEEN_SYNCS_MS = 500, SAVED_PAUSES_MS = 5000 };

static bool has_work(const struct journal *journal)
{
    return journal->journals->running && !journal->ended &&
           (journal->arrivals.count > 0 || journal->closed || journal->needs_look ||
            journal->is_due);
}

static void enqueue(struct journal *journal)
{
    /* Each block of a file underneath costs syncs, so it is given time to fill. */
    bool fills = journal->file->is_underneath && !journal->is_due &&
                 journal_goal(journal) - journal->seen < SYNCED_BLOCK;
    if (journal->queued && journal->file->is_underneath && !fills && !journal->failure)
        jobs_hurry_one(journal->journals->jobs, &journal->routing);
    if (journal->queued || !has_work(journal))
        return;
    journal->queued = true;
    jobs_add(journal->journals->jobs, &journal->routing,
             fills ? MAX(0, journal->routed_at + BETWEEN_SYNCS_MS - monotonic_ms()) : 0);
}

/* Samples it, and has it routed if there is anything to do. */
static void poll_journal(struct journal *journal)
{
    journal_sample(journal);
    journal_regulate(journal);
    enqueue(journal);
}

static void end_waits(struct journal *journal, bool all)
{
    size_t kept = 0;
    for (size_t i = 0; i < journal->waits.count; i++) {
        const struct route_wait wait = journal->waits.items[i];
        if (!all && wait.until > journal->seen)
            journal->waits.items[kept++] = wait;
        else
            wait_group_leave(wait.wait_group);
    }
    journal->waits.count = kept;
}

/* Takes it out of the list, wakes those who wait, and frees it. Without the lock. */
static void journal_drop(struct journal *journal)
{
    struct journals *journals = journal->journals;
    mutex_lock(&journals->lock);
    list_remove(&journals->list, &journal->link);
    journal_release_throttle(journal);
    if (journal->watch >= 0) /* fails if it has just fired */
        (void)inotify_rm_watch(journals->inotify, journal->watch);
    end_waits(journal, true);
    journals->count--;
    mutex_unlock(&journals->lock);
    ending_forget(journal);
    allowance_give_back(journals->allowance, journal->user, journal->charged);
    writer_release(journal->writer);
    strings_free(&journal->areas);
    buffer_free(&journal->attributes);
    free(journal->arrivals.items);
    free(journal->waits.items);
    free(journal->name);
    free(journal);
}

/* Lets go of the lock meanwhile. */
static void free_routed(struct journal *journal)
{
    struct journals *journals = journal->journals;
    int64_t end = journal->freeing_until;
    mutex_unlock(&journals->lock);
    int result = journal_file_free_until(journal->file, end);
    if (result < 0)
        log_limited(&journals->failures, "cannot free the routed part of the journal of %s: %s",
                    journal->name, error_text(result));
    mutex_lock(&journals->lock);
    journal->freeing_until = 0;
}

/* For the calling thread. Where this is refused, timing is as good as the machine is idle. */
static void set_real_time(bool on)
{
    (void)sched_setscheduler(0, (on ? SCHED_FIFO : SCHED_OTHER) | SCHED_RESET_ON_FORK,
                             &(struct sched_param){.sched_priority = on});
}

static enum job_result run_freeing(struct job *job)
{
    struct journal *journal = CONTAINER_OF(job, struct journal, freeing);
    mutex_lock(&journal->journals->lock);
    /* The writer slips past a throttle for as long as this is first in line with no processor. */
    bool hurries = journal->throttle != NULL;
    if (hurries)
        set_real_time(true);
    free_routed(journal);
    bool ended = journal->ended;
    mutex_unlock(&journal->journals->lock);
    if (hurries)
        set_real_time(false);
    if (ended)
        journal_drop(journal);
    return JOB_DONE;
}

/* That holds the writer up, so another thread does it on the writer's processor. */
static void consider_freeing(struct journal *journal, int64_t routed)
{
    const struct journal_file *file = journal->file;
    int64_t worth = journal->arrivals.count > 0 ? WORTH_FREEING_WHEN_BUSY : WORTH_FREEING;
    int64_t end = MIN(routed, file->routed);
    /* Large pages are then freed whole. On a full disk, every byte may help. */
    end -= journal->failure ? 0 : end % WORTH_FREEING;
    if (journal->freeing_until || end - file->freed < (journal->failure ? 1 : worth))
        return;
    journal->freeing_until = end;
    if (journal->failure || journal->arrivals.count == 0)
        free_routed(journal);
    else
        jobs_add(journal->journals->freeing_jobs, &journal->freeing, 0);
}

/* True if that was its end. Lets go of the lock meanwhile. */
static bool take_step(struct journal *journal)
{
    struct journals *journals = journal->journals;
    bool ends = journal->arrivals.count == 0;
    struct arrival next = ends ? (struct arrival){journal->size, 0} : journal->arrivals.items[0];
    bool is_behind = next.end - journal->seen >= WORTH_FOLLOWING;
    struct journal_file *file = journal->file;
    int64_t seen = journal->seen;
    int64_t size = journal->size;
    bool is_throttled = journal->throttle != NULL;
    bool costs_syncs = file->unordered || seen < file->written_out;
    int64_t until = MIN(next.end, seen + (costs_syncs ? SYNCED_BLOCK : journal->block_size));
    mutex_unlock(&journals->lock);
    if (!is_throttled)
        journal_file_find_synced(file, seen, size);
    int result = ends ? ending_finish(journal, next.end)
                      : writer_route_input(journal->writer, &(struct arrival){until, next.time});
    const struct input_progress progress = writer_progress(journal->writer);
    mutex_lock(&journals->lock);
    if (ends && result == 0)
        return true;
    if (result < 0 && !journal->failure)
        log_error("cannot route the journal of %s, and will try again: %s", journal->name,
                  error_text(result));
    journal->block_size =
        MAX(JOURNAL_BLOCK_SIZE, MIN(LARGEST_BLOCK, (int64_t)progress.place_count * FOR_EACH_PLACE));
    journal->failure = result;
    journal_advance(journal, progress.seen);
    end_waits(journal, result < 0);
    if (is_behind) /* else a busy writer would be followed line by line */
        journal_sample(journal);
    journal_regulate(journal);
    consider_freeing(journal, progress.routed);
    return false;
}

/* --- A file in the sink underneath. Those with a result let go of the lock meanwhile --- */

/* For a program that had found its name and not opened it yet. */
#define RETIRED_PATIENCE (10 * SECOND)

/* What had been noted of its bytes no longer holds. */
static void sample_afresh(struct journal *journal, int64_t seen)
{
    journal->arrivals.count = 0;
    journal->size = journal->seen = seen;
    journal->limit = INT64_MAX;
    journal->undecided = seen == 0;
    journal->needs_look = true;
    expire_in(journal, MINUTE);
    journal_sample(journal);
    for (size_t i = 0; i < journal->waits.count; i++)
        journal->waits.items[i].until = journal_goal(journal);
}

/* 1 if it has changed other than by growing. */
static int prepare_underneath(struct journal *journal, int64_t size)
{
    AUTO_BUFFER struct buffer attributes = {0};
    const struct owner owner = journal->owner;
    const bool has_news = journal->has_news;
    buffer_add(&attributes, journal->attributes.data, journal->attributes.size);
    journal->has_news = false;
    mutex_unlock(&journal->journals->lock);
    if (has_news) {
        writer_set_attributes(journal->writer, buffer_slice(&attributes));
        (void)writer_set_owner(journal->writer, owner); /* a failure shows with its records */
    }
    int result = underneath_file_prepare(journal->writer, size);
    int64_t now_size = journal_file_size(journal->file);
    int64_t seen = writer_progress(journal->writer).seen;
    mutex_lock(&journal->journals->lock);
    if (result < 0 || (result == 0 && now_size >= size))
        return result;
    sample_afresh(journal, seen);
    return now_size < 0 ? (int)now_size : 1;
}

static void decide_underneath(struct journal *journal)
{
    decide_kind(journal);
    if (routes_format_of(journal->journals->streams->routes, journal->name) == FORMAT_WHOLE_FILE)
        journal->limit = journal->seen;
    if (journal->limit == INT64_MAX)
        return;
    journal->arrivals.count = 0;
    end_waits(journal, true);
}

static void free_underneath(struct journal *journal)
{
    int result = underneath_file_free_routed(journal->writer);
    if (result < 0)
        log_limited(&journal->journals->failures, "cannot free the routed part of %s: %s",
                    journal->name, error_text(result));
}

/* Its first `size` bytes are synced. */
static int route_underneath(struct journal *journal, int64_t size)
{
    struct arrival next = journal->arrivals.count > 0 ? journal->arrivals.items[0]
                                                      : (struct arrival){journal->seen, 0};
    next.end = MIN(MIN(next.end, size), journal->seen + SYNCED_BLOCK);
    const bool has_bytes = next.end > journal->seen;
    mutex_unlock(&journal->journals->lock);
    int result = has_bytes ? writer_route_input(journal->writer, &next) : 0;
    free_underneath(journal);
    int64_t seen = writer_progress(journal->writer).seen;
    mutex_lock(&journal->journals->lock);
    /* Pauses that it has not needed are saved up, since a truncation takes what waits. */
    const int64_t now = monotonic_ms();
    if (has_bytes)
        journal->routed_at =
            MIN(now, MAX(journal->routed_at + BETWEEN_SYNCS_MS, now - SAVED_PAUSES_MS));
    journal_advance(journal, seen);
    return result;
}

/* With a writer it waits for the close, which inotify tells of. */
static int expire_underneath(struct journal *journal)
{
    const bool was_retired = journal->is_retired;
    journal->is_due = false;
    mutex_unlock(&journal->journals->lock);
    const bool is_open = journal_file_has_writer(journal->file);
    int result = is_open || was_retired
                     ? 0
                     : underneath_file_retire(&journal->journals->folders, journal->writer);
    mutex_lock(&journal->journals->lock);
    if (result < 0) {
        log_limited(&journal->journals->failures, "cannot remove %s, which is routed: %s",
                    journal->name, error_text(result));
        expire_in(journal, MINUTE);
    } else if (!is_open) {
        journal->is_retired = true;
        journal->closed = was_retired;
        expire_in(journal, RETIRED_PATIENCE);
    }
    journal_sample(journal);
    return 0;
}

static void take_step_underneath(struct journal *journal)
{
    const int64_t size = journal->size;
    journal->needs_look = false;
    int result = prepare_underneath(journal, size);
    if (result > 0)
        return;
    if (result == 0 && journal->undecided && size > journal->seen)
        decide_underneath(journal);
    if (result == 0)
        result = route_underneath(journal, size);
    if (result == 0 && journal->is_due && journal->arrivals.count == 0)
        result = expire_underneath(journal);
    /* A read fails too if the file is truncated just then. */
    if (result < 0 && journal_file_size(journal->file) < size) {
        journal->needs_look = true;
        return;
    }
    if (result < 0 && !journal->failure)
        log_error("cannot route %s, and will try again: %s", journal->name, error_text(result));
    journal->failure = result;
    journal->needs_look |= result < 0;
    end_waits(journal, result < 0);
}

static void ring_expiry(struct alarm *alarm)
{
    struct journals *journals = CONTAINER_OF(alarm, struct journals, expiry);
    struct clock *clock = journals->parts->clock;
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->expires > clock_now(clock)) {
            clock_ring_by(clock, alarm, journal->expires);
            continue;
        }
        journal->expires = NEVER;
        journal->is_due = true;
        enqueue(journal);
    }
}

/* --- The job --- */

static enum job_result route_some(struct job *job)
{
    struct journal *journal = CONTAINER_OF(job, struct journal, routing);
    struct mutex *lock = &journal->journals->lock;
    mutex_lock(lock);
    for (int blocks = 0; blocks < BLOCKS_IN_A_TURN && has_work(journal); blocks++) {
        if (journal->file->is_underneath && (!journal->closed || journal->arrivals.count > 0))
            take_step_underneath(journal);
        else
            journal->ended = take_step(journal);
        if (journal->failure)
            break;
    }
    enum job_result result = !has_work(journal) ? JOB_DONE
                             : journal->failure ? JOB_FAILED
                                                : JOB_AGAIN;
    journal->queued = result != JOB_DONE || journal->ended;
    bool drops = journal->ended && !journal->freeing_until;
    mutex_unlock(lock);
    if (drops)
        journal_drop(journal);
    return result;
}

/* --- The monitor --- */

enum { TICK_MS = 40, QUIET_TICKS = 3 };

/* Windows end on whole seconds. For this long before one, active journals are sampled with no
 * pause, so that what was written before it is not dated after it. */
#define SPIN_NS (NS_PER_MS / 2)

/* A watch fires once, so that a busy writer pays nothing for it. */
static void go_quiet(struct journal *journal)
{
    if (journal->expires == NEVER && !journal->is_due) /* it may have been closed */
        expire_in(journal, MINUTE);
    if (journal->watch < 0)
        journal->watch =
            inotify_add_watch(journal->journals->inotify, fd_path(journal->file->fd).text,
                              IN_MODIFY | IN_CLOSE_WRITE | IN_ONESHOT);
    poll_journal(journal); /* for what came just before the watch */
    journal->active = journal->watch < 0 || journal->quiet_ticks == 0 || journal->closed;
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
            poll_journal(journal);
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
        if (lag > THROTTLE_AT && !journal->throttle)
            poll_journal(journal);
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

/* Has it sampled from now on. */
static void monitor_alert(struct journal *journal)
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
    journal->active |= journal->arrivals.count > 0;
    if (journal->active)
        wakeup_send(journals->wakeup);
}

static void monitor_stop(struct journals *journals)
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

/* --- Opening, closing and waiting --- */

#define UNFINISHED "it was still being written at unmount"
#define SMALL_LAG MIB

enum { MOST_JOURNALS = 2048, DESCRIPTORS_FOR_EACH = 32, THREADS = 4 };

static struct allowance *new_allowance(void)
{
    int64_t most = MIN(descriptor_limit() / DESCRIPTORS_FOR_EACH, MOST_JOURNALS);
    return allowance_new("journals", most / 2, most);
}

struct journals *journals_new(const struct streams *streams, int state, int source,
                              const char *sink_name)
{
    struct journals *journals = NEW(struct journals);
    *journals = (struct journals){
        .streams = streams,
        .parts = routes_parts(streams->routes),
        .folders =
            {streams->routes,
             {[FOLDER_STATE] = {state, "journals"}, [FOLDER_SOURCE] = {source, JOURNALS_NAME}},
             sink_name},
        .allowance = new_allowance(),
        .jobs = jobs_new((struct jobs_options){.name = "journal",
                                               .threads = THREADS,
                                               .background = false,
                                               .first_retry = RETRY_MS,
                                               .longest_retry = RETRY_MS}),
        .freeing_jobs = jobs_new((struct jobs_options){.name = "punch",
                                                       .threads = THREADS,
                                                       .first_retry = RETRY_MS,
                                                       .longest_retry = RETRY_MS}),
        .wakeup = wakeup_new(),
        .inotify = -1,
        .horizon = NEVER,
        .expiry.ring = ring_expiry};
    mutex_init(&journals->lock, LOCK_JOURNALS);
    return journals;
}

const struct journal_folders *journals_folders(const struct journals *journals)
{
    return &journals->folders;
}

void journals_start(struct journals *journals)
{
    GUARD(&journals->lock);
    journals->running = true;
    LIST_EACH (struct journal, journal, &journals->list, link)
        monitor_alert(journal);
}

void journals_stop(struct journals *journals)
{
    monitor_stop(journals);
    jobs_stop(journals->jobs);
    jobs_stop(journals->freeing_jobs);
    /* No other thread changes the list any more. */
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->file->is_underneath && !journal->ended) /* what a timeout has routed */
            free_underneath(journal);
        journal_drop(journal);
    }
    journal_folders_tidy(&journals->folders);
}

void journals_free(struct journals *journals)
{
    if (!journals)
        return;
    journals_stop(journals);
    jobs_free(journals->jobs);
    jobs_free(journals->freeing_jobs);
    allowance_free(journals->allowance);
    close_fd(&journals->wakeup);
    close_fd(&journals->inotify);
    free(journals);
}

static void find_areas(struct journal *journal)
{
    strings_free(&journal->areas);
    journal->areas = (struct strings){0};
    routes_areas_of(journal->journals->streams->routes, journal->name, &journal->areas);
}

void journals_find_areas(struct journals *journals)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        find_areas(journal);
}

static struct journal *journal_allocate(struct journals *journals, struct writer *writer,
                                        struct journal_file *file)
{
    const struct origin origin = writer_origin(writer);
    const struct input *input = writer_input(writer);
    int64_t seen = writer_progress(writer).seen;
    struct journal *journal = NEW(struct journal);
    *journal = (struct journal){.journals = journals,
                                .writer = writer,
                                .file = file,
                                .name = xstrdup(origin.path),
                                .sink_file = origin.file,
                                .user = origin.user,
                                .orphan = !file->is_underneath,
                                .undecided = input->starts_file && seen == input->start,
                                .limit = INT64_MAX,
                                .cause = file->is_underneath ? NULL : xstrdup(UNFINISHED),
                                .size = seen,
                                .seen = seen,
                                .block_size = JOURNAL_BLOCK_SIZE,
                                .routing = {.run = route_some, .owner = origin.user},
                                .freeing = {.run = run_freeing, .owner = origin.user},
                                .watch = -1,
                                .needs_look = file->is_underneath && seen > 0,
                                .is_retired = file->is_in_folder,
                                .expires = NEVER};
    find_areas(journal);
    return journal;
}

static void journal_enlist(struct journal *journal)
{
    struct journals *journals = journal->journals;
    GUARD(&journals->lock);
    list_append(&journals->list, &journal->link);
    journals->count++;
    monitor_alert(journal);
}

static int make_journal(struct journals *journals, struct journal_folder folder,
                        const struct journal_wish *wish, struct journal **journal)
{
    struct journal_file *file = NULL;
    struct writer *writer = writer_new(journals->streams->writers, wish->origin);
    AUTO_FREE char *name = journal_folders_name(&journals->folders, writer_number(writer));
    int result = journal_file_create(folder, name, wish->origin->owner, wish->size, &file);
    if (result == 0)
        result = writer_start_input(
            writer, input_new_journal(journals->parts, file, wish->is_first), NULL, NULL);
    if (result == 0) {
        *journal = journal_allocate(journals, writer, file);
        return 0;
    }
    if (file)
        (void)journal_file_remove(file); /* else the next mount does */
    writer_release(writer);
    return result;
}

struct journal *journal_open(struct journals *journals, const struct journal_wish *wish)
{
    const struct origin *origin = wish->origin;
    struct journal_folder folder;
    struct journal *journal = NULL;
    int result = journal_folders_choose(&journals->folders, origin->path, &folder);
    if (result == 0 && !allowance_take(journals->allowance, origin->user, 1))
        return NULL;
    if (result == 0 && (result = make_journal(journals, folder, wish, &journal)) < 0)
        allowance_give_back(journals->allowance, origin->user, 1);
    if (!journal) {
        log_debug("%s gets no journal: %s", origin->path, error_text(result));
        return NULL;
    }
    journal->charged = true;
    journal->orphan = false;
    journal->opener = wish->opener;
    closer_sync_state_soon(outputs_closer(journals->parts->outputs));
    journal_enlist(journal);
    return journal;
}

static bool renew_followed(struct journals *journals, uint64_t identity,
                           const struct origin *origin)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journal->file->is_underneath || journal->file->identity != identity)
            continue;
        journal->has_news = true;
        journal->owner = origin->owner;
        journal->attributes.size = 0;
        buffer_add(&journal->attributes, origin->attributes.data, origin->attributes.size);
        return true;
    }
    return false;
}

int journals_follow(struct journals *journals, int fd, uint64_t identity,
                    const struct origin *origin)
{
    AUTO_CLOSE int own = fd;
    if (renew_followed(journals, identity, origin))
        return 0;
    if (!allowance_take(journals->allowance, origin->user, 1))
        return -ENFILE;
    struct writer *writer = writer_new(journals->streams->writers, origin);
    struct journal_file *file =
        underneath_file_new(&journals->folders, take_fd(&own), identity, writer_number(writer));
    int result =
        writer_start_input(writer, input_new_journal(journals->parts, file, true), NULL, NULL);
    if (result < 0) {
        writer_release(writer);
        allowance_give_back(journals->allowance, origin->user, 1);
        return result;
    }
    struct journal *journal = journal_allocate(journals, writer, file);
    journal->charged = true;
    journal_enlist(journal);
    return 0;
}

void journals_list_followed(struct journals *journals,
                            void (*visit)(const struct followed_file *file, void *context),
                            void *context)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        if (journal->file->is_underneath)
            visit(&(struct followed_file){journal->file, journal->name, journal->seen,
                                          journal->failure != 0},
                  context);
}

struct journal *journals_claim(struct journals *journals, uint64_t number, pid_t opener)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (writer_number(journal->writer) == number) {
            journal->orphan = false;
            journal->opener = opener;
            journal->least_lag = 0; /* or each new server would allow it more */
            return journal;
        }
    }
    return NULL;
}

struct writer *journal_writer(const struct journal *journal)
{
    return journal->writer;
}

int journal_descriptor(const struct journal *journal)
{
    return journal->file->fd;
}

bool journal_is_whole(struct journal *journal)
{
    GUARD(&journal->journals->lock);
    return journal->limit != INT64_MAX;
}

int journal_store(struct journal *journal)
{
    return journal_is_whole(journal) ? journal_file_sync(journal->file)
                                     : writer_store(journal->writer);
}

static void poll_and_alert(struct journal *journal)
{
    poll_journal(journal);
    if (journal->arrivals.count > 0 || journal->closed)
        monitor_alert(journal);
}

void journal_close(struct journal *journal, const char *cause)
{
    GUARD(&journal->journals->lock);
    ending_begin(journal, cause);
    poll_and_alert(journal);
}

void journal_abandon(struct journal *journal)
{
    GUARD(&journal->journals->lock);
    journal->orphan = true;
}

bool journals_exist(const struct journals *journals)
{
    return journals->count > 0;
}

static bool is_chosen(const struct journal *journal, struct journal_choice choice)
{
    /* Those who only pass by an area do not wait for much. */
    bool ancestors = journal_goal(journal) - journal->seen < SMALL_LAG;
    return (!choice.file || choice.file == journal->sink_file) &&
           (choice.retry || !journal->failure) &&
           (!choice.path || areas_reach(&journal->areas, choice.path, ancestors));
}

bool journals_await(struct journals *journals, struct journal_choice choice, struct waiter *waiter)
{
    struct wait_group *wait_group = NULL;
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journals->running || !is_chosen(journal, choice))
            continue;
        poll_and_alert(journal);
        jobs_hurry_one(journals->jobs, &journal->routing);
        /* A look for a truncation may be under way, which shows as no work. */
        const bool is_looking = journal->file->is_underneath && journal->queued;
        if (!has_work(journal) && !journal->closed && !is_looking)
            continue;
        wait_group = wait_group_join(wait_group, waiter);
        ARRAY_PUSH(
            &journal->waits,
            (struct route_wait){wait_group, journal->closed ? INT64_MAX : journal_goal(journal)});
    }
    return wait_group != NULL;
}

void journals_settle(struct journals *journals, struct journal_choice choice)
{
    struct latch latch;
    if (journals_await(journals, choice, latch_arm(&latch)))
        latch_wait(&latch);
}

int journals_failure(struct journals *journals, uint64_t file)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        if (journal->failure && (!file || file == journal->sink_file))
            return journal->failure;
    return 0;
}

json_t *describe_writer(const char *name, uid_t user, pid_t opener)
{
    return json_pack("{so sI so ss si si sb sn}", "name", json_text(name), "uid", (json_int_t)user,
                     "pid", opener ? json_integer(opener) : json_null(), "path", "direct",
                     "unrouted_bytes", 0, "journal_bytes", 0, "orphan", false, "error");
}

void journals_describe(struct journals *journals, json_t *array)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        struct stat status;
        json_t *object = describe_writer(journal->name, journal->user, journal->opener);
        json_put(object, "path",
                 json_text(journal->file->is_underneath ? "underneath" : "journal"));
        json_put(object, "orphan", json_boolean(journal->orphan));
        json_put(object, "error",
                 json_text(journal->failure ? error_text(journal->failure) : NULL));
        if (fstat(journal->file->fd, &status) == 0) {
            int64_t routed = journal->file->routed;
            json_put(object, "unrouted_bytes", json_integer(MAX(0, status.st_size - routed)));
            json_put(object, "journal_bytes", json_integer(status.st_blocks * S_BLKSIZE));
        }
        json_push(array, object);
    }
}

/* --- Journals that an earlier mount or server left --- */

/* What is behind a block that never reached the disk is set aside. */
static void limit_to_sound(struct journal *journal)
{
    int64_t size = journal_file_size(journal->file);
    int64_t sound = journal_sound_end(journal->file, journal->seen, size);
    if (sound >= size)
        return;
    journal->limit = MAX(sound, journal->seen);
    replace_string(&journal->cause, "a power cut left a gap in its journal");
}

static struct journal *adopt(struct journals *journals, struct writer *writer,
                             struct journal_file *file)
{
    struct journal *journal = journal_allocate(journals, writer, file);
    journal->charged = allowance_take(journals->allowance, journal->user, 1);
    journal->least_lag = INT64_MAX;
    return journal;
}

static void recover(struct journals *journals, struct writer *writer, bool power_was_cut)
{
    struct journal_file *file = NULL;
    const char *name = writer_input(writer)->name;
    int result = is_underneath_name(name) ? underneath_file_find(&journals->folders, writer, &file)
                                          : journal_folders_find(&journals->folders, name, &file);
    bool was_removed = result == -ENOENT; /* just before a crash */
    if (was_removed)
        result = writer_end_input(writer);
    if (result < 0)
        log_error("cannot go on with the journal of %s, which is left for the next mount: %s",
                  writer_origin(writer).path, error_text(result));
    if (!file) {
        ending_resume_without_file(journals, writer, was_removed);
        writer_release(writer);
        return;
    }
    writer_resume_journal(writer, file, power_was_cut);
    struct journal *journal = adopt(journals, writer, file);
    ending_resume(journal);
    if (power_was_cut && !file->is_underneath)
        limit_to_sound(journal);
    journal_enlist(journal);
}

/* A crash came before its row was made, or durable. Whose it was is not known. */
static int recover_stray(struct journals *journals, struct journal_folder folder, const char *name)
{
    struct stat status;
    struct journal_file *file = NULL;
    int result = journal_file_open(folder, name, &file);
    if (result < 0)
        return result;
    result = checked(fstat(file->fd, &status));
    const struct origin origin = {.path = "journal",
                                  .appends = true,
                                  .owner = {result < 0 ? 0 : status.st_uid,
                                            result < 0 ? 0 : status.st_gid,
                                            S_IFREG | S_IRUSR | S_IWUSR}};
    struct writer *writer = writer_new(journals->streams->writers, &origin);
    if (result < 0)
        journal_file_free(file);
    else
        result =
            writer_start_input(writer, input_new_journal(journals->parts, file, false), NULL, NULL);
    if (result < 0) {
        writer_release(writer);
        return result;
    }
    struct journal *journal = adopt(journals, writer, file);
    journal->limit = journal->seen;
    replace_string(&journal->cause, "what was known of its journal was lost, as by a power cut");
    journal_enlist(journal);
    return 0;
}

static int recover_strays(struct journals *journals, struct journal_folder folder,
                          const struct strings *known)
{
    AUTO_STRINGS struct strings strays = {0};
    int listed = journal_folders_list_strays(&journals->folders, folder, known, &strays);
    int result = 0;
    for (size_t i = 0; result == 0 && i < strays.count; i++)
        result = recover_stray(journals, folder, strays.items[i]);
    return MIN(listed, result);
}

void journals_recover(struct journals *journals, struct writer_list *writers, bool power_was_cut)
{
    AUTO_STRINGS struct strings known = {0};
    for (size_t i = 0; i < writers->count; i++) {
        strings_add(&known, writer_input(writers->items[i])->name);
        recover(journals, writers->items[i], power_was_cut);
    }
    free(writers->items);
    *writers = (struct writer_list){0};
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        int result = recover_strays(journals, journals->folders.items[i], &known);
        /* The last two are for a folder that is another user's, or a state folder yet to be made.
         */
        if (result < 0 && result != -ENOENT && result != -EACCES && result != -EBADF)
            log_warning("cannot look for journals in %s: %s", journals->folders.items[i].name,
                        error_text(result));
    }
}
