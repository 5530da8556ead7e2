/* The watcher's passes, as the book takes them: what is left to do at the end of each. */
#include "consumers/book_private.h"

#include <sched.h>

#include "util/units.h"

#define GONE_ARE_KEPT (30 * DAY)
#define NAMES_ARE_KEPT (400 * DAY) /* a yearly report does not get last year's name */
/* So that a file which is not small mostly shows in outboxes at once, and no one waits for it. */
#define READ_IN_A_PASS (8 * MIB)

enum { ROWS_AT_A_TIME = 1000 };

static struct sighting saw(void *context, const struct source_file *file,
                           const struct judgement *judgement, enum activity activity)
{
    struct book *book = context;
    struct sighting sighting = {0};
    if (is_temporary(file->path))
        return sighting;
    GUARD(&book->lock);
    if (book_takes_news(book))
        book_check(book, intake_take(book, file, judgement->verdict.state == SETTLEFS_COMPLETED,
                                     activity, &sighting));
    return sighting;
}

static int lose(struct book *book, const struct offer *offer)
{
    int result = offer->serial && offer->state <= OFFER_COMPLETED ? book_change(book) : 1;
    return result != 0
               ? MIN(result, 0)
               : intake_retire(book, offer, hash_take(&book->replayed, offer->file) != NULL);
}

static void lost(void *context, const char *path)
{
    struct book *book = context;
    AUTO_OFFER struct offer offer = {0};
    GUARD(&book->lock);
    if (book_takes_news(book) && book_check(book, offer_at(book->database, path, &offer)) == 0)
        book_check(book, lose(book, &offer));
    /* This may be the new name of what has vanished, left again for a third. */
    book->has_vanished |= book->had_vanished;
}

static void lost_directory(void *context, const char *path)
{
    struct book *book = context;
    GUARD(&book->lock);
    strings_add(&book->unswept, path);
}

/* For the directories at and below the path ?1. In ASCII, '0' follows '/'. */
#define AT_OR_BELOW                                                                                \
    "(path = ?1 OR (path > CAST(?1 || '/' AS BLOB) AND path < CAST(?1 || '0' AS BLOB)))"

struct numbers {
    int64_t *items;
    size_t count, capacity;
};

static void numbers_free(struct numbers *numbers)
{
    free(numbers->items);
}
#define AUTO_NUMBERS __attribute__((cleanup(numbers_free)))

static void add_number(struct row *row, void *numbers)
{
    ARRAY_PUSH((struct numbers *)numbers, column_integer(row, "value"));
}

/* Lets others have the lock. False if the pass is of no use any more. */
static bool pause_for_others(struct book *book)
{
    mutex_unlock(&book->lock);
    (void)sched_yield();
    mutex_lock(&book->lock);
    return book_takes_news(book);
}

/* In the order of the table, so that changing them all writes each of its pages once. */
static int list_folder(struct book *book, int64_t folder, struct numbers *serials)
{
    return database_query(book->database,
                          "SELECT serial AS value FROM files INDEXED BY by_name WHERE folder = ? "
                          "AND state < 2 ORDER BY serial",
                          PARAMETERS(INTEGER(folder)), add_number, serials);
}

/* Registers the names of a directory's files under its new path, where some may be taken. */
static int rename_in_outboxes(struct book *book, int64_t folder)
{
    AUTO_NUMBERS struct numbers serials = {0};
    int result = list_folder(book, folder, &serials);
    for (size_t i = 0; result == 0 && i < serials.count; i++) {
        AUTO_OFFER struct offer offer = {0};
        if (i % ROWS_AT_A_TIME == ROWS_AT_A_TIME - 1 && !pause_for_others(book))
            return 0;
        if ((result = book_change(book)) == 0 &&
            (result = offer_numbered(book->database, serials.items[i], &offer)) == 0 && offer.shown)
            result = debts_move_name(book, &offer);
    }
    if (result < 0 || (result = book_change(book)) < 0)
        return result;
    return database_run(book->database, "UPDATE folders SET is_renamed = 0 WHERE number = ?",
                        PARAMETERS(INTEGER(folder)));
}

static int finish_renames(struct book *book)
{
    AUTO_NUMBERS struct numbers folders = {0};
    int result = database_query(
        book->database, "SELECT number AS value FROM folders INDEXED BY renamed WHERE is_renamed",
        NULL, add_number, &folders);
    book->is_renaming = true;
    for (size_t i = 0; result == 0 && i < folders.count && book_takes_news(book); i++)
        result = rename_in_outboxes(book, folders.items[i]);
    book->is_renaming = false;
    return result;
}

/* A directory whose new path has rows already stays behind, and its files follow one by one. */
static void moved_directory(void *context, const char *from, const char *to)
{
    struct book *book = context;
    GUARD(&book->lock);
    strings_add(&book->unswept, from);
    strings_add(&book->unswept, to);
    if (!book_takes_news(book))
        return;
    int result = book_change(book);
    if (result == 0)
        result = database_run(book->database,
                              "UPDATE OR IGNORE folders SET is_renamed = 1, path = CAST(?2 || "
                              "substr(path, length(?1) + 1) AS BLOB) WHERE " AT_OR_BELOW,
                              PARAMETERS(TEXT(from), TEXT(to)));
    book_check(book, result < 0 ? result : finish_renames(book));
}

/* What cannot be looked at is not absent. */
static bool is_absent(int directory, const char *path)
{
    struct file_status status;
    int result = directory < 0 ? directory : file_status_at(directory, path_name(path), &status);
    return result == 0 ? !S_ISREG(status.stat.st_mode) : is_not_there(result);
}

/* Lets go of the lock while it looks at the source. */
static int sweep_some(struct book *book, const int64_t *serials, size_t count)
{
    AUTO_OFFERS struct offers offers = {0};
    AUTO_NUMBERS struct numbers absent = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++)
        result = offers_find(book->database, SELECT_OFFERS "WHERE serial = ?",
                             PARAMETERS(INTEGER(serials[i])), &offers);
    if (result < 0 || offers.count == 0)
        return result;
    AUTO_FREE char *path = path_directory(offers.items[0].path);
    mutex_unlock(&book->lock);
    AUTO_CLOSE int directory = open_beneath(book->options.source, path, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < offers.count; i++)
        if (is_absent(directory, offers.items[i].path))
            ARRAY_PUSH(&absent, offers.items[i].serial);
    mutex_lock(&book->lock);
    for (size_t i = 0; result == 0 && i < absent.count && book_takes_news(book); i++) {
        AUTO_OFFER struct offer offer = {0};
        if ((result = offer_numbered(book->database, absent.items[i], &offer)) == 0)
            result = lose(book, &offer);
    }
    return result;
}

/* Finds the files at or below `path` that went while no one was watching. One that is newer than
 * `last` has just been seen. */
static int sweep(struct book *book, const char *path, int64_t last)
{
    AUTO_NUMBERS struct numbers folders = {0};
    int result = *path ? database_query(book->database,
                                        "SELECT number AS value FROM folders WHERE " AT_OR_BELOW,
                                        PARAMETERS(TEXT(path)), add_number, &folders)
                       : database_query(book->database, "SELECT number AS value FROM folders", NULL,
                                        add_number, &folders);
    for (size_t i = 0; result == 0 && i < folders.count && book_takes_news(book); i++) {
        AUTO_NUMBERS struct numbers serials = {0};
        result = list_folder(book, folders.items[i], &serials);
        while (serials.count > 0 && serials.items[serials.count - 1] > last)
            serials.count--;
        for (size_t at = 0; result == 0 && at < serials.count && book_takes_news(book);
             at += ROWS_AT_A_TIME)
            result = sweep_some(book, serials.items + at,
                                MIN(serials.count - at, (size_t)ROWS_AT_A_TIME));
    }
    return result;
}

static int count_as_missed(struct book *book, const struct offer *before)
{
    AUTO_OFFER struct offer offer = offer_copy(before);
    int result = book_change(book);
    /* A marker goes when its directory is open again. */
    for (size_t slot = 0; result == 0 && !offer.marker && slot < book->terms->consumers.count;
         slot++) {
        const char *consumer = book->terms->consumers.items[slot].name;
        if (!(offer.owed & book->accounts[slot].bit))
            continue;
        log_limited(&book->misses, "%s is gone, and the consumer %s has missed it", offer.path,
                    consumer);
        bus_publish(book->options.bus, &(struct event){.kind = EVENT_MISSED,
                                                       .path = offer.path,
                                                       .size = offer.size,
                                                       .fd = -1,
                                                       .id = offer.id,
                                                       .consumer = consumer});
        result = database_run(book->database,
                              "UPDATE consumers SET missed = missed + 1 WHERE number = ?",
                              PARAMETERS(INTEGER(book->accounts[slot].number)));
    }
    if (offer.unread)
        intake_stop_reading(book, &offer);
    offer.state = OFFER_GONE;
    return result < 0 ? result : debts_settle(book, before, &offer, -1);
}

/* But for those whose copy may be among the files that are being read. */
static int count_missed(struct book *book)
{
    AUTO_NUMBERS struct numbers serials = {0};
    int result = database_query(
        book->database,
        "SELECT serial AS value FROM files INDEXED BY vanished WHERE state = 2 ORDER BY +serial",
        NULL, add_number, &serials);
    book->awaits_copies = false;
    for (size_t i = 0; result >= 0 && i < serials.count; i++) {
        AUTO_OFFER struct offer offer = {0};
        if (i % ROWS_AT_A_TIME == ROWS_AT_A_TIME - 1 && !pause_for_others(book))
            break;
        if ((result = offer_numbered(book->database, serials.items[i], &offer)) < 0)
            break;
        result = intake_is_reading_beside(book, offer.path);
        book->awaits_copies |= result > 0;
        if (result == 0)
            result = count_as_missed(book, &offer);
    }
    return MIN(result, 0);
}

/* Its receipts go with the last row of an id, and a directory with its last file. */
static int forget(struct book *book, const struct offer *offer)
{
    AUTO_FREE char *directory = path_directory(offer->path);
    int64_t copies = 0;
    int result = book_change(book);
    if (result == 0)
        result = database_run(book->database, "DELETE FROM files WHERE serial = ?",
                              PARAMETERS(INTEGER(offer->serial)));
    if (result == 0)
        result = database_run(book->database,
                              "DELETE FROM folders WHERE path = ? AND NOT EXISTS (SELECT 1 FROM "
                              "files INDEXED BY by_name WHERE folder = number)",
                              PARAMETERS(TEXT(directory)));
    if (result == 0)
        result = query_value(
            book->database,
            "SELECT count(*) AS value FROM files INDEXED BY by_id WHERE id = ? AND has_copy",
            PARAMETERS(INTEGER(offer->id)), &copies);
    if (result < 0 || copies > 0)
        return result;
    result = database_run(book->database, "DELETE FROM receipts WHERE id = ?",
                          PARAMETERS(INTEGER(offer->id)));
    return result < 0 ? result
                      : database_run(book->database, "DELETE FROM attempts WHERE id = ?",
                                     PARAMETERS(INTEGER(offer->id)));
}

/* One that is still in use, or of unknown age, gets another term. */
static int forget_name(struct book *book, int64_t place)
{
    int result = book_change(book);
    if (result == 0)
        result = database_run(book->database,
                              "DELETE FROM names WHERE place = ? AND used AND NOT EXISTS (SELECT 1 "
                              "FROM files WHERE files.serial = names.serial)",
                              PARAMETERS(INTEGER(place)));
    return result < 0 ? result
                      : database_run(book->database, "UPDATE names SET used = ? WHERE place = ?",
                                     PARAMETERS(INTEGER(book_now(book)), INTEGER(place)));
}

/* A few at a time, with another pass if there are more. */
static int forget_old(struct book *book)
{
    AUTO_OFFERS struct offers offers = {0};
    AUTO_NUMBERS struct numbers names = {0};
    int result = offers_find(
        book->database, SELECT_OFFERS "INDEXED BY gone WHERE state = 3 AND since < ? LIMIT ?",
        PARAMETERS(INTEGER(book_now(book) - GONE_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)), &offers);
    for (size_t i = 0; result == 0 && i < offers.count; i++)
        result = forget(book, &offers.items[i]);
    if (result == 0 && offers.count < ROWS_AT_A_TIME)
        result = database_query(
            book->database,
            "SELECT place AS value FROM names INDEXED BY names_by_use WHERE used < ? LIMIT ?",
            PARAMETERS(INTEGER(book_now(book) - NAMES_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)),
            add_number, &names);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = forget_name(book, names.items[i]);
    book->has_more_to_forget = MAX(offers.count, names.count) == ROWS_AT_A_TIME;
    return result;
}

static int offer_markers(struct book *book)
{
    int result = 0;
    while (result == 0 && book->markers.count > 0) {
        AUTO_OFFER struct offer before = {0};
        result =
            offer_numbered(book->database, book->markers.items[--book->markers.count], &before);
        if (result < 0 || !before.serial || (result = book_change(book)) < 0)
            continue;
        AUTO_OFFER struct offer offer = offer_copy(&before);
        offer.stamp = terms_stamp(book->terms, offer.path);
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

static int end_pass(struct book *book, bool whole, const struct strings *unswept)
{
    int result = whole ? sweep(book, "", book->serial_before_pass) : 0;
    for (size_t i = 0; result == 0 && i < unswept->count; i++)
        result = sweep(book, unswept->items[i], INT64_MAX);
    if (result < 0 || !book_takes_news(book) || (result = offer_markers(book)) < 0)
        return result;
    /* A pass may see that a file is gone before it hears of the new name, but the next has. */
    if (!book->has_vanished && (whole || book->had_vanished || book->awaits_copies) &&
        ((result = count_missed(book)) < 0 || !book_takes_news(book)))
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
    AUTO_STRINGS struct strings unswept = book->unswept;
    book->unswept = (struct strings){0};
    book->has_more_to_forget = false;
    if (book_takes_news(book))
        book_check(book, end_pass(book, whole, &unswept));
    book->had_vanished = book->has_vanished;
    book->has_vanished = false;
    book_notify(book);
    return book->had_vanished || book->has_more_to_forget;
}

static void begin(void *context, bool whole)
{
    struct book *book = context;
    GUARD(&book->lock);
    book->reading_budget = READ_IN_A_PASS;
    book->serial_before_pass = book->last_serial;
    book->is_completing |= whole && book->usable;
    /* A crash may have cut a rename short. */
    if (whole && book->usable && book_check(book, book_set_cache(book, true)) == 0)
        book_check(book, finish_renames(book));
}

static bool is_needed(void *context)
{
    return ((const struct book *)context)->is_needed;
}

struct source_observer passes_observer(struct book *book)
{
    return (struct source_observer){book, is_needed,      begin,           saw,
                                    lost, lost_directory, moved_directory, end};
}
