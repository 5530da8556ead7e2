/* Routes what has arrived in a journal, a block at a time. */
#include "sink/journal/private.h"

#include <sys/inotify.h>

/* A block costs a write for each of its places, so it grows with their number. */
#define FOR_EACH_PLACE KIB
#define LARGEST_BLOCK (8 * MIB)
#define WORTH_FOLLOWING (32 * KIB)
#define WORTH_FREEING MIB
#define WORTH_FREEING_WHEN_BUSY (8 * MIB)

enum { BLOCKS_IN_A_TURN = 8, RETRY_MS = 250 };

static bool has_work(const struct journal *journal)
{
    return journal->journals->running && (journal->arrivals.count > 0 || journal->closed) &&
           (!journal->failure || monotonic_ms() >= journal->retry_at);
}

static void enqueue(struct journal *journal)
{
    if (journal->queued || !has_work(journal))
        return;
    journal->queued = true;
    work_queue_add(journal->journals->pumps, &journal->work, 0);
}

void pump_stir(struct journal *journal)
{
    journal_sample(journal);
    journal_regulate(journal);
    enqueue(journal);
}

static void settle_stakes(struct journal *journal, bool all)
{
    size_t kept = 0;
    for (size_t i = 0; i < journal->stakes.count; i++) {
        const struct stake stake = journal->stakes.items[i];
        if (!all && stake.until > journal->seen)
            journal->stakes.items[kept++] = stake;
        else
            vigil_leave(stake.vigil);
    }
    journal->stakes.count = kept;
}

void journal_drop(struct journal *journal)
{
    struct journals *journals = journal->journals;
    mutex_lock(&journals->lock);
    list_remove(&journals->list, &journal->link);
    journal_release_brake(journal);
    if (journal->watch >= 0) /* fails if it has just fired */
        (void)inotify_rm_watch(journals->inotify, journal->watch);
    settle_stakes(journal, true);
    journals->count--;
    mutex_unlock(&journals->lock);
    ending_forget(journal);
    allowance_give_back(journals->allowance, journal->user, journal->charged);
    writer_release(journal->writer);
    strings_free(&journal->areas);
    free(journal->arrivals.items);
    free(journal->stakes.items);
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

static void run_freeing(struct work *work)
{
    struct journal *journal = CONTAINER_OF(work, struct journal, freeing);
    mutex_lock(&journal->journals->lock);
    free_routed(journal);
    bool ended = journal->ended;
    mutex_unlock(&journal->journals->lock);
    if (ended)
        journal_drop(journal);
}

/* That holds the writer up, so another thread does it on the writer's processor. */
static void consider_freeing(struct journal *journal, int64_t routed)
{
    const struct journal_file *file = journal->file;
    int64_t worth = journal->arrivals.count > 0 ? WORTH_FREEING_WHEN_BUSY : WORTH_FREEING;
    int64_t end = MIN(routed, file->routed);
    /* Large pages are then freed whole. On a full disk, every byte may help. */
    end -= journal->failure ? 0 : end % WORTH_FREEING;
    if (journal->brake || journal->old_brake || journal->freeing_until ||
        end - file->freed < (journal->failure ? 1 : worth))
        return;
    journal->freeing_until = end;
    if (journal->failure || journal->arrivals.count == 0)
        free_routed(journal);
    else
        work_queue_add(journal->journals->pumps, &journal->freeing, 0);
}

/* True if that was its end. Lets go of the lock meanwhile. */
static bool take_step(struct journal *journal)
{
    struct journals *journals = journal->journals;
    bool ends = journal->arrivals.count == 0;
    struct arrival next = ends ? (struct arrival){journal->size, 0} : journal->arrivals.items[0];
    bool is_behind = next.end - journal->seen >= WORTH_FOLLOWING;
    int64_t until = MIN(next.end, journal->seen + journal->block_size);
    mutex_unlock(&journals->lock);
    int result = ends ? ending_finish(journal, next.end)
                      : writer_route_journal(journal->writer, until, next.time);
    const struct journal_progress progress = writer_journal_progress(journal->writer);
    mutex_lock(&journals->lock);
    if (ends && result == 0)
        return true;
    if (result < 0 && !journal->failure)
        log_error("cannot route the journal of %s, and will try again: %s", journal->name,
                  error_text(result));
    journal->block_size =
        MAX(JOURNAL_BLOCK_SIZE, MIN(LARGEST_BLOCK, (int64_t)progress.places * FOR_EACH_PLACE));
    journal->failure = result;
    journal->retry_at = monotonic_ms() + RETRY_MS;
    journal_advance(journal, progress.seen);
    settle_stakes(journal, result < 0);
    if (is_behind) /* else a busy writer would be followed line by line */
        journal_sample(journal);
    journal_regulate(journal);
    consider_freeing(journal, progress.routed);
    return false;
}

static void run(struct work *work)
{
    struct journal *journal = CONTAINER_OF(work, struct journal, work);
    pthread_mutex_t *lock = &journal->journals->lock;
    bool ended = false;
    mutex_lock(lock);
    for (int blocks = 0; blocks < BLOCKS_IN_A_TURN && !ended && has_work(journal); blocks++)
        ended = take_step(journal);
    journal->queued = journal->ended = ended;
    enqueue(journal);
    bool drops = ended && !journal->freeing_until;
    mutex_unlock(lock);
    if (drops)
        journal_drop(journal);
}

void pump_prepare(struct journal *journal)
{
    journal->block_size = JOURNAL_BLOCK_SIZE;
    journal->work = (struct work){.key = writer_number(journal->writer), .run = run};
    journal->freeing = (struct work){.key = ~journal->work.key, .run = run_freeing};
}
