/* The index's transaction, and what happens when it fails. */
#include "ship/index/index_private.h"

#include <sched.h>

#define RETRY_DELAY (5 * SECOND)

/* Each commit writes every index page that was touched, so few large ones cost far less. */
enum { CHANGES_IN_A_COMMIT = 20000, CHANGES_IN_THE_RESERVE = 8 };

/* Within a directory, names and contents hash to anywhere, so a scan needs its part of the indexes
 * at hand. */
int index_set_cache(struct index *index, bool for_scan)
{
    return database_run(index->database,
                        for_scan ? "PRAGMA cache_size = -64000" : "PRAGMA cache_size = -2000",
                        NULL);
}

static void read_totals(struct row *row, void *context)
{
    struct index *index = context;
    index->completed_bytes = column_integer(row, "bytes");
    index->has_packed = column_integer(row, "packing") != 0;
    index->has_old_rows = column_integer(row, "old") != 0;
}

int index_load_totals(struct index *index)
{
    int64_t last = 0;
    int result =
        query_value(index->database, "SELECT seq AS value FROM sqlite_sequence", NULL, &last);
    index->looked = index->last_serial = MAX(index->last_serial, last);
    return result < 0
               ? result
               : database_query(
                     index->database,
                     "SELECT total(disk_size * (state = 1)) AS bytes, max(packing) AS packing, "
                     "max(key AND NOT unread AND digest IS NULL) AS old FROM files",
                     NULL, read_totals, index);
}

int index_commit(struct index *index)
{
    ASSERT_HELD(&index->lock);
    index->uncommitted = 0;
    return database_is_in_transaction(index->database)
               ? database_run(index->database, "COMMIT", NULL)
               : 0;
}

int index_change(struct index *index)
{
    index->changes++;
    bool is_full = ++index->uncommitted > CHANGES_IN_A_COMMIT ||
                   (index->uncommitted % CHANGES_IN_THE_RESERVE == 0 &&
                    database_is_short_of_room(index->database));
    int result = is_full ? index_commit(index) : 0;
    if (is_full && result == 0)
        database_await_room(index->database);
    if (result < 0 || database_is_in_transaction(index->database))
        return result;
    return database_run(index->database, "BEGIN IMMEDIATE", NULL);
}

int index_check(struct index *index, int result)
{
    if (result >= 0 || result == -ENOENT)
        return result;
    log_limited(&index->failures, "cannot keep consumers.db up to date, and will try again: %s",
                error_text(result));
    if (index->database && database_is_in_transaction(index->database))
        (void)database_run(index->database, "ROLLBACK", NULL); /* else the next commit fails too */
    index->is_completing = index->is_complete = false;
    index->has_failed = true;
    index->markers.count = 0;
    digester_cancel(index->digester, 0); /* their rows may be gone */
    timed_job_run_by(index->retry, clock_now(index->options.clock) + RETRY_DELAY);
    return result;
}

void index_notify(const struct index *index)
{
    for (size_t i = 0; i < index->listeners.count; i++)
        index->listeners.items[i].call(index->listeners.items[i].context);
}

int index_slot_of(const struct index *index, int consumer)
{
    for (size_t i = 0; index->usable && i < index->consumer_config->consumers.count; i++)
        if (index->accounts[i].number == consumer)
            return (int)i;
    return -1;
}

int64_t index_now(const struct index *index)
{
    return clock_now(index->options.clock);
}

bool index_takes_news(const struct index *index)
{
    return index->usable && index->is_completing;
}

bool index_pause_for_others(struct index *index)
{
    mutex_unlock(&index->lock);
    (void)sched_yield();
    mutex_lock(&index->lock);
    return index_takes_news(index);
}
