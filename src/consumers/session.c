/* The book's transaction, and what happens when it fails. */
#include "consumers/book_private.h"

#define RETRY_DELAY (5 * SECOND)

/* Each commit writes every index page that was touched, so few large ones cost far less. */
enum { CHANGES_IN_A_COMMIT = 20000 };

/* Within a directory, names and contents hash to anywhere, so a scan needs its part of the indexes
 * at hand. */
int book_set_cache(struct book *book, bool for_scan)
{
    return database_run(book->database,
                        for_scan ? "PRAGMA cache_size = -64000" : "PRAGMA cache_size = -2000",
                        NULL);
}

static void read_totals(struct row *row, void *context)
{
    struct book *book = context;
    book->completed_bytes = column_integer(row, "bytes");
    book->has_packed = column_integer(row, "packing") != 0;
    book->has_old_rows = column_integer(row, "old") != 0;
}

int book_load_totals(struct book *book)
{
    int64_t last = 0;
    int result =
        query_value(book->database, "SELECT seq AS value FROM sqlite_sequence", NULL, &last);
    book->looked = book->last_serial = MAX(book->last_serial, last);
    return result < 0 ? result
                      : database_query(
                            book->database,
                            "SELECT total(size * (state = 1)) AS bytes, max(packing) AS packing, "
                            "max(key AND NOT unread AND digest IS NULL) AS old FROM files",
                            NULL, read_totals, book);
}

int book_commit(struct book *book)
{
    ASSERT_HELD(&book->lock);
    book->uncommitted = 0;
    return database_is_in_transaction(book->database) ? database_run(book->database, "COMMIT", NULL)
                                                      : 0;
}

int book_change(struct book *book)
{
    bool is_full = ++book->uncommitted > CHANGES_IN_A_COMMIT;
    int result = is_full ? book_commit(book) : 0;
    if (is_full && result == 0)
        database_await_room(book->database);
    if (result < 0 || database_is_in_transaction(book->database))
        return result;
    return database_run(book->database, "BEGIN IMMEDIATE", NULL);
}

int book_check(struct book *book, int result)
{
    if (result >= 0 || result == -ENOENT)
        return result;
    log_limited(&book->failures, "cannot keep consumers.db up to date, and will try again: %s",
                error_text(result));
    if (book->database && database_is_in_transaction(book->database))
        (void)database_run(book->database, "ROLLBACK", NULL); /* else the next commit fails too */
    book->is_completing = book->is_complete = false;
    book->has_failed = true;
    book->markers.count = 0;
    digester_cancel(book->digester, 0); /* their rows may be gone */
    chore_run_by(book->retry, clock_now(book->options.clock) + RETRY_DELAY);
    return result;
}

void book_notify(const struct book *book)
{
    for (size_t i = 0; i < book->listeners.count; i++)
        book->listeners.items[i].call(book->listeners.items[i].context);
}

int book_slot_of(const struct book *book, int consumer)
{
    for (size_t i = 0; book->usable && i < book->terms->consumers.count; i++)
        if (book->accounts[i].number == consumer)
            return (int)i;
    return -1;
}

int64_t book_now(const struct book *book)
{
    return clock_now(book->options.clock);
}

bool book_takes_news(const struct book *book)
{
    return book->usable && book->is_completing;
}
