/* A journal is a growing input (stream/input.h). Samples of its size give its bytes their arrival
 * times. A job routes each arrival, a block at a time, and frees what is routed. After the close,
 * what was not cut into records is copied to a whole file, and the journal is removed. A server
 * that takes over in the middle goes on from there. */
#include "sink/journal/routing.h"

#include <sched.h>
#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os/allowance.h"
#include "base/os/throttle.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/wait_group.h"
#include "sink/journal/underneath_file.h"
#include "sink/stream/contents.h"
#include "sink/stream/members.h"

/* --- Arrivals, and holding up a writer that is far ahead. All under the lock --- */

#define FIRST_WRITE (128 * KIB) /* at most */
#define MOST_LAG (64 * MIB)
#define RELEASE_AT (32 * MIB)

enum {
    SAME_ARRIVAL_MS = 32,
    /* Whatever routing waits for may be waiting for the throttle, so it is replaced now and then.
     * The new one lines up first, and only the writes that are waiting already get through. */
    RENEWAL_MS = 150,
    OVERLAP_MS = 20,
    /* Beyond MOST_LAG, even those few writes may be more than is routed meanwhile. */
    LATE_RENEWAL_MS = 2000,
    FIRST_GAP_AFTER_MS = 1000,
    GAP_MS = 30,
};

int64_t journal_goal(const struct journal *journal)
{
    return MAX(journal->seen, MIN(journal->size, journal->limit));
}

/* A file underneath that no one has open is an archive, until a logger appends to it. */
static bool is_packed_log(struct journal *journal)
{
    const struct journal_file *file = journal->file;
    const enum first_member first = first_member_in(file, journal->seen, journal->size);
    const bool is_log =
        first == FIRST_MEMBER_TEXT && (!file->is_underneath || journal_file_has_writer(file));
    journal->may_be_members = first != FIRST_MEMBER_NONE && !is_log && journal->limit == INT64_MAX;
    return is_log;
}

/* The first look comes right after the first write, and stands in for it. */
static void decide_kind(struct journal *journal)
{
    AUTO_JOURNAL_BYTES struct journal_bytes first = {0};
    int64_t end = MIN(journal_goal(journal), journal->seen + FIRST_WRITE);
    journal->undecided = false;
    if (journal_file_read(journal->file, journal->seen, end, &first) == 0 &&
        starts_as_binary(first.bytes) && (journal->copy || !is_packed_log(journal)))
        journal->limit = journal->seen;
}

static void decide_again(struct journal *journal)
{
    journal->limit = INT64_MAX;
    if (!is_packed_log(journal))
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

void journal_expire_in(struct journal *journal, int64_t delay)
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
    if (size <= journal->size ||
        (journal->file->is_underneath && !closed && underneath_file_has_room(journal->file, size)))
        return;
    journal_expire_in(journal, MINUTE);
    journal->size = size;
    journal->grown_at = monotonic_ms();
    journal->quiet_ticks = 0;
    if (journal->undecided && !journal->file->is_underneath)
        decide_kind(journal);
    else if (journal->may_be_members)
        decide_again(journal);
    note_arrival(journal, (struct arrival){journal_goal(journal), now});
}

static void journal_advance(struct journal *journal, int64_t seen)
{
    if (seen > journal->seen)
        journal->stalled_since = 0;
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

void journal_release_throttle(struct journal *journal)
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

static int64_t room_on_disk(const struct journal *journal)
{
    struct statvfs disk;
    return fstatvfs(journal->file->fd, &disk) == 0 && disk.f_blocks > 0
               ? (int64_t)(disk.f_bavail * disk.f_frsize)
               : INT64_MAX;
}

/* Before XFS gives ENOSPC to anyone, it waits for each file's lock, which a throttle holds. */
static bool is_disk_nearly_full(const struct journal *journal)
{
    return room_on_disk(journal) < 16 * MIB;
}

/* Routing may have begun that wait before there was room again. XFS only tries the lock now and
 * then, so one throttle must not follow another for ever. Gaps get rarer, as the writer gains. */
static bool leaves_gap(struct journal *journal, bool is_far_ahead)
{
    const int64_t now = monotonic_ms();
    if (!is_far_ahead || !journal->stalled_since) {
        journal->stalled_since = now;
        journal->gap_at = now + FIRST_GAP_AFTER_MS;
    }
    if (journal->file->locks_reads && now >= journal->gap_at) {
        journal->gap_until = now + GAP_MS;
        journal->gap_at = now + (now - journal->stalled_since);
    }
    return now < journal->gap_until;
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
    const bool is_gap = leaves_gap(journal, lag >= RELEASE_AT);
    if (lag < RELEASE_AT || is_gap)
        journal_release_throttle(journal);
    else if (held >= OVERLAP_MS)
        release(&journal->old_throttle);
    if (journal->throttle && !throttle_extend(journal->throttle))
        journal_release_throttle(journal);
    if (lag >= RACING_AT)
        journal->racing_until = monotonic_ms() + RACE_MS;
    int64_t renewal = lag > MOST_LAG ? LATE_RENEWAL_MS : RENEWAL_MS;
    bool is_due = journal->throttle ? held >= renewal : lag > THROTTLE_AT;
    if (is_due && !is_gap && !journal->closed && journal->journals->running &&
        !journal->journals->lacks_throttles && !is_disk_nearly_full(journal))
        apply_throttle(journal);
    else if (is_due)
        journal_release_throttle(journal);
}

void journals_renew_horizon(struct journals *journals)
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

void ending_begin(struct journal *journal, const char *cause)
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

void ending_resume(struct journal *journal)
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

void ending_resume_without_file(const struct journals *journals, const struct writer *writer,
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
#define SMALLEST_BLOCK (16 * KIB)
#define LARGEST_BLOCK (8 * MIB)
#define SYNCED_BLOCK LARGEST_BLOCK
#define BETWEEN_CHECKS (6 * MIB) /* two of them must be well short of RELEASE_AT */
#define WORTH_FOLLOWING (32 * KIB)
#define WORTH_FREEING MIB
#define WORTH_FREEING_WHEN_BUSY (8 * MIB)

enum { BLOCKS_IN_A_TURN = 8, BETWEEN_SYNCS_MS = 500, SAVED_PAUSES_MS = 5000, NEXT_WRITE_MS = 30 };

bool journal_has_work(const struct journal *journal)
{
    return journal->journals->running && !journal->ended &&
           (journal->arrivals.count > 0 || journal->closed || journal->needs_look ||
            journal->is_due);
}

/* Bytes that are not checked cost syncs, so they wait a moment for the write that allows that. */
static bool awaits_next_write(const struct journal *journal)
{
    return !journal->file->is_underneath && journal->seen >= journal->file->checked &&
           !journal->closed && !journal->failure && !journal->throttle &&
           journal->waits.count == 0 && monotonic_ms() - journal->grown_at < NEXT_WRITE_MS;
}

static bool awaits_check(const struct journal *journal)
{
    return journal->is_checking && !journal->throttle && journal->seen >= journal->file->checked;
}

static bool is_ready(const struct journal *journal)
{
    return journal_has_work(journal) && !awaits_check(journal) &&
           (journal->size > journal->size_at_check || !awaits_next_write(journal));
}

void journal_enqueue(struct journal *journal)
{
    /* Each block of a file underneath costs syncs, so it is given time to fill. */
    bool fills = journal->file->is_underneath && !journal->is_due &&
                 journal_goal(journal) - journal->seen < SYNCED_BLOCK;
    if (journal->queued && journal->file->is_underneath && !fills && !journal->failure)
        jobs_hurry_one(journal->journals->jobs, &journal->routing);
    if (journal->queued || !is_ready(journal))
        return;
    journal->queued = true;
    jobs_add(journal->journals->jobs, &journal->routing,
             fills ? MAX(0, journal->routed_at + BETWEEN_SYNCS_MS - monotonic_ms()) : 0);
}

void journal_poll(struct journal *journal)
{
    journal_sample(journal);
    journal_regulate(journal);
    journal_enqueue(journal);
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

void journal_drop(struct journal *journal)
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

/* The last of its jobs drops it. */
static bool is_spent(const struct journal *journal)
{
    return journal->ended && !journal->freeing_until && !journal->owes_check;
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

void set_real_time(bool on)
{
    (void)sched_setscheduler(0, (on ? SCHED_FIFO : SCHED_OTHER) | SCHED_RESET_ON_FORK,
                             &(struct sched_param){.sched_priority = on});
}

enum job_result journal_run_freeing(struct job *job)
{
    struct journal *journal = CONTAINER_OF(job, struct journal, freeing);
    mutex_lock(&journal->journals->lock);
    /* The writer slips past a throttle for as long as this is first in line with no processor. */
    bool hurries = journal->throttle != NULL;
    if (hurries)
        set_real_time(true);
    free_routed(journal);
    bool drops = is_spent(journal);
    mutex_unlock(&journal->journals->lock);
    if (hurries)
        set_real_time(false);
    if (drops)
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
    const bool is_urgent = journal->failure || (!journal->throttle && is_disk_nearly_full(journal));
    end -= is_urgent ? 0 : end % WORTH_FREEING;
    if (journal->freeing_until || end - file->freed < (is_urgent ? 1 : worth))
        return;
    journal->freeing_until = end;
    if (is_urgent || journal->arrivals.count == 0)
        free_routed(journal);
    else
        jobs_add(journal->journals->freeing_jobs, &journal->freeing, 0);
}

static bool may_check(const struct journal *journal, int64_t size)
{
    return !journal->throttle && !journal->is_checking && !journal->file->is_underneath &&
           size > journal->file->checked;
}

/* Lets go of the lock meanwhile. */
static void check_bytes(struct journal *journal, int64_t size)
{
    const bool is_closed = journal->closed;
    journal->is_checking = true;
    mutex_unlock(&journal->journals->lock);
    journal_file_check(journal->file, size, is_closed);
    mutex_lock(&journal->journals->lock);
    journal->is_checking = false;
}

/* No check is possible under a throttle, and one sync writes out all that was routed before. So a
 * job of its own keeps up with a fast writer, however long a block takes. */
void journal_consider_checking(struct journal *journal, int64_t size)
{
    if (journal->owes_check || journal->closed || !may_check(journal, size) ||
        size - journal->file->unchecked_end < BETWEEN_CHECKS)
        return;
    journal->owes_check = true;
    jobs_add(journal->journals->freeing_jobs, &journal->checking, 0);
}

enum job_result journal_run_checking(struct job *job)
{
    struct journal *journal = CONTAINER_OF(job, struct journal, checking);
    mutex_lock(&journal->journals->lock);
    const int64_t size = journal->closed ? -1 : journal_file_size(journal->file);
    if (may_check(journal, size))
        check_bytes(journal, size);
    journal->owes_check = false;
    journal_enqueue(journal);
    const bool drops = is_spent(journal);
    mutex_unlock(&journal->journals->lock);
    if (drops)
        journal_drop(journal);
    return JOB_DONE;
}

static void check_arrivals(struct journal *journal)
{
    const int64_t size = journal->size_at_check = journal->size;
    if (may_check(journal, size) && journal->file->checked - journal->seen < journal->block_size)
        check_bytes(journal, size);
}

static int64_t end_of_block(const struct journal *journal)
{
    const struct journal_file *file = journal->file;
    const int64_t seen = journal->seen;
    const bool costs_syncs = file->unordered || journal_file_may_be_synced(file, seen, seen + 1);
    /* The journal itself may have filled the disk, and then only routing makes room. */
    const int64_t fitting = MAX(SMALLEST_BLOCK, room_on_disk(journal) / 4);
    const int64_t end = seen + MIN(fitting, costs_syncs ? SYNCED_BLOCK : journal->block_size);
    return seen < file->checked ? MIN(end, file->checked) : end;
}

/* True if that was its end. Lets go of the lock meanwhile. */
static bool take_step(struct journal *journal)
{
    struct journals *journals = journal->journals;
    check_arrivals(journal);
    if (awaits_next_write(journal) || awaits_check(journal))
        return false;
    bool ends = journal->arrivals.count == 0;
    struct arrival next = ends ? (struct arrival){journal->size, 0} : journal->arrivals.items[0];
    bool is_behind = next.end - journal->seen >= WORTH_FOLLOWING;
    int64_t until = MIN(next.end, end_of_block(journal));
    mutex_unlock(&journals->lock);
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
    journal->may_be_members = false;
    journal->needs_look = true;
    journal_expire_in(journal, MINUTE);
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
    if (routes_format_of(journal->journals->streams->routes, journal->name) == FORMAT_WHOLE_FILE) {
        journal->limit = journal->seen;
        journal->may_be_members = false;
    }
    if (journal->limit == INT64_MAX)
        return;
    journal->arrivals.count = 0;
    end_waits(journal, true);
}

void journal_free_underneath(struct journal *journal)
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
    journal_free_underneath(journal);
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
        journal_expire_in(journal, MINUTE);
    } else if (!is_open) {
        journal->is_retired = true;
        journal->closed = was_retired;
        journal_expire_in(journal, RETIRED_PATIENCE);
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

void journals_ring_expiry(struct alarm *alarm)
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
        journal_enqueue(journal);
    }
}

/* --- The job --- */

enum job_result journal_route_some(struct job *job)
{
    struct journal *journal = CONTAINER_OF(job, struct journal, routing);
    struct mutex *lock = &journal->journals->lock;
    mutex_lock(lock);
    for (int blocks = 0; blocks < BLOCKS_IN_A_TURN && is_ready(journal); blocks++) {
        if (journal->file->is_underneath && (!journal->closed || journal->arrivals.count > 0))
            take_step_underneath(journal);
        else
            journal->ended = take_step(journal);
        if (journal->failure)
            break;
    }
    enum job_result result = !is_ready(journal) ? JOB_DONE
                             : journal->failure ? JOB_FAILED
                                                : JOB_AGAIN;
    journal->queued = result != JOB_DONE || journal->ended;
    bool drops = is_spent(journal);
    mutex_unlock(lock);
    if (drops)
        journal_drop(journal);
    return result;
}
