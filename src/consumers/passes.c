/* The watcher's passes, as the book takes them: what is left to do at the end of each. */
#include "consumers/book_private.h"

#define GONE_ARE_KEPT (30 * DAY)

enum { ROWS_AT_A_TIME = 1000 };

/* After a failure, the rest of a pass is left to the next whole one. */
static bool takes_news(const struct book *book)
{
    return book->usable && book->is_completing;
}

static uint64_t saw(void *context, const struct source_file *file,
                    const struct judgement *judgement)
{
    struct book *book = context;
    uint64_t id = 0;
    if (is_temporary(file->path))
        return 0;
    GUARD(&book->lock);
    if (takes_news(book))
        book_check(book,
                   intake_take(book, file, judgement->verdict.state == SETTLEFS_COMPLETED, &id));
    return id;
}

static int lose(struct book *book, const char *path)
{
    AUTO_OFFER struct offer offer = {0};
    int result = offer_at(book->database, path, &offer);
    if (result < 0 || !offer.serial || (result = book_change(book)) < 0)
        return result;
    return intake_retire(book, &offer, hash_take(&book->replayed, offer.file) != NULL);
}

static void lost(void *context, const char *path)
{
    struct book *book = context;
    GUARD(&book->lock);
    if (takes_news(book))
        book_check(book, lose(book, path));
    /* This may be the new name of what has vanished, left again for a third. */
    book->has_vanished |= book->had_vanished;
}

static bool is_absent(int source, const char *path, char **directory, int *fd)
{
    struct file_status status;
    if (!*directory || !path_is_beside(*directory, path)) {
        AUTO_FREE char *name = path_directory(path);
        replace_string(directory, path);
        close_fd(fd);
        *fd = open_beneath(source, name, O_PATH | O_DIRECTORY);
    }
    int result = *fd < 0 ? *fd : file_status_at(*fd, path_name(path), &status);
    return result == 0 ? !S_ISREG(status.stat.st_mode) : is_not_there(result);
}

/* Finds the files that went while no one was watching. Lets go of the lock now and then. */
static int sweep(struct book *book)
{
    AUTO_FREE char *directory = NULL;
    AUTO_CLOSE int fd = -1;
    for (int64_t after = 0; takes_news(book);) {
        AUTO_OFFERS struct offers offers = {0};
        int result = offers_find(
            book->database, SELECT_OFFERS "WHERE serial > ? AND +state < 2 ORDER BY serial LIMIT ?",
            PARAMETERS(INTEGER(after), INTEGER(ROWS_AT_A_TIME)), &offers);
        if (result < 0 || offers.count == 0)
            return result;
        after = offers.items[offers.count - 1].serial;
        mutex_unlock(&book->lock);
        for (size_t i = 0; i < offers.count; i++)
            if (is_absent(book->options.source, offers.items[i].path, &directory, &fd))
                lost(book, offers.items[i].path);
        mutex_lock(&book->lock);
    }
    return 0;
}

static int count_as_missed(struct book *book, struct offer *offer)
{
    const struct sighting *sighting = hash_first(&book->sightings, offer->file);
    /* It has grown under another name, or is a marker whose directory is open again. */
    if ((sighting && sighting->size > offer->size) || offer->marker)
        offer->owed = 0;
    int result = book_change(book);
    for (size_t slot = 0; result == 0 && slot < book->terms->consumers.count; slot++) {
        const char *consumer = book->terms->consumers.items[slot].name;
        if (!(offer->owed & book->accounts[slot].bit))
            continue;
        log_limited(&book->misses, "%s is gone, and the consumer %s has missed it", offer->path,
                    consumer);
        bus_publish(book->options.bus, &(struct event){.kind = EVENT_MISSED,
                                                       .path = offer->path,
                                                       .size = offer->size,
                                                       .fd = -1,
                                                       .id = offer->id,
                                                       .consumer = consumer});
        result = database_run(book->database,
                              "UPDATE consumers SET missed = missed + 1 WHERE number = ?",
                              PARAMETERS(INTEGER(book->accounts[slot].number)));
    }
    offer->state = OFFER_GONE;
    offer->owed = 0;
    return result < 0 ? result : offer_save(book->database, offer);
}

static int count_missed(struct book *book)
{
    for (;;) {
        AUTO_OFFERS struct offers offers = {0};
        int result =
            offers_find(book->database, SELECT_OFFERS "WHERE state >= 2 AND state = 2 LIMIT ?",
                        PARAMETERS(INTEGER(ROWS_AT_A_TIME)), &offers);
        for (size_t i = 0; result == 0 && i < offers.count; i++)
            result = count_as_missed(book, &offers.items[i]);
        if (result < 0 || offers.count < ROWS_AT_A_TIME)
            return result;
    }
}

/* Its receipts go with the last row of an id. Its name stays taken. */
static int forget(struct book *book, const struct offer *offer)
{
    int64_t copies = 0;
    int result = book_change(book);
    if (result == 0)
        result = database_run(book->database, "DELETE FROM offers WHERE serial = ?",
                              PARAMETERS(INTEGER(offer->serial)));
    if (result == 0)
        result = query_value(
            book->database,
            "SELECT count(*) AS value FROM offers INDEXED BY by_id WHERE id = ? AND kin",
            PARAMETERS(INTEGER(offer->id)), &copies);
    if (result < 0 || copies > 0)
        return result;
    result = database_run(book->database, "DELETE FROM receipts WHERE id = ?",
                          PARAMETERS(INTEGER(offer->id)));
    return result < 0 ? result
                      : database_run(book->database, "DELETE FROM attempts WHERE id = ?",
                                     PARAMETERS(INTEGER(offer->id)));
}

static int forget_old(struct book *book)
{
    AUTO_OFFERS struct offers offers = {0};
    int result = offers_find(
        book->database, SELECT_OFFERS "WHERE state >= 2 AND state = 3 AND since < ? LIMIT ?",
        PARAMETERS(INTEGER(book_now(book) - GONE_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)), &offers);
    for (size_t i = 0; result == 0 && i < offers.count; i++)
        result = forget(book, &offers.items[i]);
    return result;
}

static int offer_markers(struct book *book)
{
    int result = 0;
    while (result == 0 && book->markers.count > 0) {
        AUTO_OFFER struct offer before = {0};
        result =
            offer_numbered(book->database, book->markers.items[--book->markers.count], &before);
        AUTO_OFFER struct offer offer = offer_copy(&before);
        offer.stamp = book->terms->stamp;
        if (result == 0 && offer.serial && (result = book_change(book)) == 0)
            result = debts_settle(book, &before, &offer, -1);
    }
    return result;
}

/* Every file has been held against the consumers' matches now. */
static int settle_scopes(struct book *book)
{
    int result = 0;
    for (size_t slot = 0; result == 0 && slot < book->terms->consumers.count; slot++) {
        struct account *account = &book->accounts[slot];
        if (account->has_new_scope && (result = book_change(book)) == 0)
            result = database_run(
                book->database, "UPDATE consumers SET scope = ? WHERE number = ?",
                PARAMETERS(INTEGER(consumer_scope(&book->terms->consumers.items[slot])),
                           INTEGER(account->number)));
        account->has_new_scope = false;
    }
    return result;
}

static int end_pass(struct book *book, bool whole)
{
    int result = whole ? sweep(book) : 0;
    if (result < 0 || !takes_news(book) || (result = offer_markers(book)) < 0)
        return result;
    /* A pass may see that a file is gone before it hears of the new name, but the next has. */
    if (!book->has_vanished && (whole || book->had_vanished) && (result = count_missed(book)) < 0)
        return result;
    if ((whole && (result = settle_scopes(book)) < 0) || (result = forget_old(book)) < 0 ||
        (result = book_commit(book)) < 0)
        return result;
    book->is_complete |= whole;
    book->has_failed &= !whole;
    return whole ? book_set_cache(book, false) : 0;
}

static bool end(void *context, bool whole)
{
    struct book *book = context;
    GUARD(&book->lock);
    if (takes_news(book))
        book_check(book, end_pass(book, whole));
    if (!book->has_vanished)
        hash_free_items(&book->sightings);
    book->had_vanished = book->has_vanished;
    book->has_vanished = false;
    book_notify(book);
    return book->had_vanished;
}

static void begin(void *context, bool whole)
{
    struct book *book = context;
    GUARD(&book->lock);
    book->is_completing |= whole && book->usable;
    if (whole && book->usable)
        book_check(book, book_set_cache(book, true));
}

static bool is_needed(void *context)
{
    struct book *book = context;
    GUARD(&book->lock);
    return book->terms && (book->terms->consumers.count > 0 || book->terms->retention);
}

struct source_observer passes_observer(struct book *book)
{
    return (struct source_observer){book, is_needed, begin, saw, lost, end};
}
