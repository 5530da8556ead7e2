/* Follows the source's files through renames, growth and compression, as the watcher reports them.
 */
#include "consumers/book_private.h"

#include "completion/rotation.h"
#include "consumers/likeness.h"
#include "consumers/naming.h"
#include "time/calendar.h"
#include "util/text.h"

#define GONE_ARE_KEPT (30 * DAY)

enum { ROWS_AT_A_TIME = 1000 };

static int64_t now_of(const struct book *book)
{
    return clock_now(book->options.clock);
}

/* With `grew`, its content is still there, and no one misses it. */
static int retire(struct book *book, const struct offer *before, bool grew)
{
    AUTO_OFFER struct offer offer = offer_copy(before);
    offer.state = grew || !offer.owed ? OFFER_GONE : OFFER_VANISHED;
    offer.since = now_of(book);
    book->has_vanished |= offer.state == OFFER_VANISHED;
    int result = offer.serial > book->looked ? debts_drop_name(book, &offer) : 0;
    return result < 0 ? result : debts_settle(book, before, &offer, -1);
}

static bool is_still_there(const struct book *book, const struct offer *offer)
{
    AUTO_SOURCE_FILE struct source_file file;
    return source_file_find(book->options.source, offer->path, &file) == 0 &&
           file_id_lasting_hash(file.status.id) == offer->file && offer->state <= OFFER_COMPLETED;
}

static bool is_beside(const char *path, const char *other)
{
    size_t length = (size_t)(path_name(path) - path);
    return length == (size_t)(path_name(other) - other) && memcmp(path, other, length) == 0;
}

/* gzip, zstd and logrotate give a copy its original's time. Loggers do not, but keep its name. */
static bool is_copy(const struct offer *plain, const struct offer *packed)
{
    if (floor_div(plain->modified_ns, NS_PER_SECOND) ==
            floor_div(packed->modified_ns, NS_PER_SECOND) &&
        (plain->modified_ns == packed->modified_ns || packed->modified_ns % NS_PER_SECOND == 0) &&
        is_same_series(path_name(plain->path), path_name(packed->path)))
        return true;
    const char *name = path_name(packed->path);
    bool keeps_name = text_starts_with(packed->path, plain->path) &&
                      strlen(path_name(plain->path)) == rotation_of(name).plain;
    bool was_renumbered = plain->state > OFFER_COMPLETED &&
                          rotation_of(name).kind == ROTATION_NUMBER &&
                          is_same_series(path_name(plain->path), name);
    return !plain->kin && !packed->kin && packed->modified_ns >= plain->modified_ns &&
           is_beside(plain->path, packed->path) && (keeps_name || was_renumbered);
}

static int join_family(struct book *book, struct offer *offer, const struct offer *other)
{
    offer->id = other->id;
    offer->kin = true;
    return database_run(book->database, "UPDATE offers SET kin = 1 WHERE serial = ?",
                        PARAMETERS(INTEGER(other->serial)));
}

static int find_copy(struct book *book, struct offer *offer)
{
    book->has_packed |= offer->packed;
    if (!book->has_packed)
        return 0;
    AUTO_OFFERS struct offers alike = {0};
    AUTO_FREE char *directory = path_directory(offer->path);
    /* The inner limit is for a directory with many files of one content. */
    int result =
        offers_find(book->database,
                    SELECT_OFFERS "WHERE serial IN (SELECT serial FROM offers WHERE folder = ? AND "
                                  "likeness = ? LIMIT ?) AND packed <> ? ORDER BY serial DESC",
                    PARAMETERS(INTEGER(place_of(directory)), INTEGER(offer->likeness),
                               INTEGER(offer->packed ? 1000 : 4), INTEGER(offer->packed)),
                    &alike);
    for (size_t i = 0; result == 0 && i < alike.count; i++) {
        const struct offer *other = &alike.items[i];
        if (offer->packed ? is_copy(other, offer) : is_copy(offer, other))
            return join_family(book, offer, other);
    }
    return result;
}

/* Restored from a backup, or only touched. The second cannot be told of a large file, nor where an
 * inode number that is used again shows no new birth. */
static bool has_same_content(const struct offer *before, const struct offer *offer,
                             bool knows_birth)
{
    return before->likeness == offer->likeness && before->size == offer->size &&
           (before->modified_ns == offer->modified_ns ||
            (knows_birth && before->file == offer->file && offer->size <= LIKENESS_WHOLE &&
             !offer->packed));
}

/* For a file with no row at its path. If it was renamed, `before` becomes its row. */
static int find_origin(struct book *book, bool knows_birth, struct offer *offer,
                       struct offer *before)
{
    AUTO_OFFER struct offer same = {0};
    int result =
        offer_find(book->database,
                   SELECT_OFFERS
                   "INDEXED BY by_inode WHERE inode = ? AND file = ? AND likeness = ? AND size = ? "
                   "ORDER BY modified = ? DESC, state DESC",
                   PARAMETERS(INTEGER(offer->inode), INTEGER(offer->file), INTEGER(offer->likeness),
                              INTEGER(offer->size), INTEGER(offer->modified_ns)),
                   &same);
    if (result < 0 || !same.serial || !has_same_content(&same, offer, knows_birth))
        return result < 0 ? result : find_copy(book, offer);
    if (!text_equals(same.path, offer->path) && is_still_there(book, &same)) /* a second link */
        return join_family(book, offer, &same);
    *before = offer_copy(&same);
    return 0;
}

/* A file that is rotated keeps the name under which a consumer may be copying it. */
static bool keeps_shown_name(const struct book *book, const struct offer *before,
                             const struct offer *offer)
{
    if (before->serial > book->looked)
        return before->modified_ns == offer->modified_ns && text_equals(before->path, offer->path);
    const char *name = path_name(offer->path);
    return text_equals(before->path, offer->path) ||
           (is_beside(before->path, offer->path) && rotation_of(name).kind != ROTATION_NONE &&
            is_same_series(path_name(before->path), name));
}

static int take_over(struct book *book, const struct offer *before, struct offer *offer)
{
    offer->serial = before->serial;
    offer->id = before->id;
    offer->kin = before->kin;
    offer->owed = before->owed;
    if (before->state == offer->state || before->state == OFFER_VANISHED)
        offer->since = before->since;
    if (keeps_shown_name(book, before, offer)) {
        replace_string(&offer->shown, before->shown);
        return 0;
    }
    AUTO_OFFER struct offer old = offer_copy(before);
    return debts_drop_name(book, &old);
}

/* Leaves in `before` the row that `offer` goes on from, if there is one. */
static int identify(struct book *book, const struct source_file *file, struct offer *offer,
                    struct offer *before)
{
    bool is_known = offer_is_file(before, &file->status);
    bool knows_birth = file->status.id.birth_ns != 0;
    offer->likeness = before->likeness;
    offer->packed = before->packed;
    if (is_known)
        return 0;
    const struct likeness likeness = likeness_of(file);
    offer->likeness = likeness.hash;
    offer->packed = likeness.packed;
    /* Its own row comes first: rotation can put it where a file with the same bytes and time was.
     */
    AUTO_OFFER struct offer there = *before;
    *before = (struct offer){0};
    int result = find_origin(book, knows_birth, offer, before);
    if (result < 0 || !there.serial || there.serial == before->serial)
        return result;
    if (!before->serial && !offer->kin && has_same_content(&there, offer, knows_birth)) {
        *before = offer_copy(&there);
        return 0;
    }
    offer_free(&there);
    result = offer_at(book->database, file->path, &there); /* it may have got kin */
    return result < 0
               ? result
               : retire(book, &there, there.file == offer->file && offer->size >= there.size);
}

/* In a first scan, there is nothing that could have vanished. */
static void note_sighting(struct book *book, const struct offer *offer)
{
    if (book->looked == 0 && !book->is_complete)
        return;
    struct sighting *sighting = hash_first(&book->sightings, offer->file);
    if (!sighting) {
        sighting = NEW(struct sighting);
        hash_insert(&book->sightings, &sighting->link, offer->file);
    }
    sighting->size = offer->size;
}

static int take_in(struct book *book, const struct source_file *file, bool completed, uint64_t *id)
{
    const struct terms *terms = book->terms;
    const enum offer_state state = completed ? OFFER_COMPLETED : OFFER_PENDING;
    AUTO_OFFER struct offer before = {0};
    int result = book_change(book); /* also for a mere look, which then takes no lock of its own */
    if (result == 0)
        result = offer_at(book->database, file->path, &before);
    *id = before.id;
    if (result < 0 || (offer_is_file(&before, &file->status) && before.state == state &&
                       before.stamp == terms->stamp))
        return result;
    int64_t modified = timespec_ns(file->status.stat.st_mtim);
    AUTO_OFFER struct offer offer = {
        .path = xstrdup(file->path),
        .id = source_file_version(&file->status),
        .file = file_id_lasting_hash(file->status.id),
        .inode = file->status.id.inode,
        .size = file->status.stat.st_size,
        .modified_ns = modified,
        .state = state,
        .marker = strings_contain(&terms->markers, path_name(file->path)),
        .stamp = terms->stamp,
        .since = now_of(book),
        .expires = terms_expiry(terms, file->path, floor_div(modified, NS_PER_MS))};
    if ((result = identify(book, file, &offer, &before)) < 0 ||
        (before.serial && (result = take_over(book, &before, &offer)) < 0))
        return result;
    *id = offer.id;
    if (!before.serial)
        note_sighting(book, &offer);
    if (!completed && !before.serial && !offer.kin)
        return 0;
    offer.stamp = offer.marker && !offer.owed ? 0 : offer.stamp;
    result = debts_settle(book, &before, &offer, -1);
    if (!offer.stamp)
        ARRAY_PUSH(&book->markers, offer.serial);
    return result;
}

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
    if (text_starts_with(path_name(file->path), TEMPORARY_PREFIX))
        return 0;
    GUARD(&book->lock);
    if (takes_news(book))
        book_check(book, take_in(book, file, judgement->verdict.state == SETTLEFS_COMPLETED, &id));
    return id;
}

static int lose(struct book *book, const char *path)
{
    AUTO_OFFER struct offer offer = {0};
    int result = offer_at(book->database, path, &offer);
    if (result < 0 || !offer.serial || (result = book_change(book)) < 0)
        return result;
    return retire(book, &offer, false);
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
    if (!*directory || !is_beside(*directory, path)) {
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
        PARAMETERS(INTEGER(now_of(book) - GONE_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)), &offers);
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

static int end_pass(struct book *book, bool whole)
{
    int result = whole ? sweep(book) : 0;
    if (result < 0 || !takes_news(book) || (result = offer_markers(book)) < 0)
        return result;
    /* A pass may see that a file is gone before it hears of the new name, but the next has. */
    if (!book->has_vanished && (whole || book->had_vanished) && (result = count_missed(book)) < 0)
        return result;
    if ((result = forget_old(book)) < 0 || (result = book_commit(book)) < 0)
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

struct source_observer intake_observer(struct book *book)
{
    return (struct source_observer){book, is_needed, begin, saw, lost, end};
}
