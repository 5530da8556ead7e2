/* What each consumer is owed, as it is asked for, and its acknowledgements. */
#include "consumers/book_private.h"

#include "util/text.h"

int book_number_of(struct book *book, const char *name)
{
    GUARD(&book->lock);
    for (size_t i = 0; i < book->terms->consumers.count; i++)
        if (text_equals(book->terms->consumers.items[i].name, name))
            return book->usable ? book->accounts[i].number : -EIO;
    return -ENOENT;
}

bool book_user_of(struct book *book, int consumer, uid_t *user)
{
    GUARD(&book->lock);
    int slot = book_slot_of(book, consumer);
    if (slot < 0)
        return false;
    *user = book->terms->consumers.items[slot].user;
    return book->terms->consumers.items[slot].has_user;
}

/* Takes the lock, for a query whose names a consumer is to learn. `end_look` follows whatever this
 * returns. */
static int begin_look(struct book *book, int consumer, uint64_t *bit)
{
    mutex_lock(&book->lock);
    int slot = book_slot_of(book, consumer);
    if (slot < 0)
        return -ENOENT;
    *bit = book->accounts[slot].bit;
    int result = book->named ? book_check(book, book_commit(book)) : 0;
    if (result < 0)
        return result;
    if (book->named)
        book->named_mark = database_mark(book->database);
    book->named = false;
    book->looked = book->last_serial;
    return 0;
}

/* Not even a power cut may give those names to other files. */
static int end_look(struct book *book, int result)
{
    uint64_t mark = book->named_mark;
    mutex_unlock(&book->lock);
    return result < 0 ? result : database_sync_to(book->database, mark);
}

static int check_owed(struct book *book, const struct offer *offer, uint64_t bit)
{
    if (offer->state != OFFER_COMPLETED || offer->unread || !(offer->owed & bit))
        return -ENOENT;
    int held = debts_hold_back(book, offer, bit);
    return held > 0 ? -ENOENT : held;
}

static int find_named(struct book *book, const char *shown_path, struct offer *offer)
{
    int result = offer_find(
        book->database, SELECT_OFFERS "WHERE serial = (SELECT serial FROM names WHERE place = ?)",
        PARAMETERS(INTEGER(place_of(shown_path))), offer);
    if (result < 0 || !offer->serial)
        return result < 0 ? result : -ENOENT;
    AUTO_FREE char *now_shown = offer_shown_path(offer);
    return text_equals(now_shown, shown_path) ? 0 : -ENOENT;
}

int book_find_shown(struct book *book, int consumer, const char *shown_path, struct offer *offer)
{
    uint64_t bit = 0;
    int result = begin_look(book, consumer, &bit);
    if (result == 0)
        result = find_named(book, shown_path, offer);
    return end_look(book, result < 0 ? result : check_owed(book, offer, bit));
}

void book_note_open(struct book *book, int consumer, const struct offer *offer)
{
    GUARD(&book->lock);
    book->opens[book->open_count++ % OPENS_REMEMBERED] = (struct opening){consumer, offer->serial};
}

static bool has_opened(const struct book *book, int consumer, int64_t serial)
{
    for (size_t i = 0; i < MIN(book->open_count, (size_t)OPENS_REMEMBERED); i++)
        if (book->opens[i].serial == serial && book->opens[i].consumer == consumer)
            return true;
    return false;
}

int book_find_replaced(struct book *book, int consumer, const char *shown_path, struct offer *gone,
                       struct offer *copy)
{
    GUARD(&book->lock);
    int result = book_slot_of(book, consumer) < 0 ? -ENOENT : find_named(book, shown_path, gone);
    if (result < 0)
        return result;
    if (gone->state <= OFFER_COMPLETED || !has_opened(book, consumer, gone->serial))
        return -ENOENT;
    if (!gone->has_copy) {
        result = gone->state == OFFER_VANISHED ? intake_is_reading_beside(book, gone->path) : 0;
        return result < 0 ? result : result ? -EINPROGRESS : -ENOENT;
    }
    result =
        offer_find(book->database,
                   SELECT_OFFERS
                   "INDEXED BY by_id WHERE id = ?1 AND has_copy AND +state < 2 AND "
                   "NOT EXISTS (SELECT 1 FROM receipts WHERE receipts.id = ?1 AND consumer = ?2)",
                   PARAMETERS(INTEGER(gone->id), INTEGER(consumer)), copy);
    return result == 0 && !copy->serial ? -ENOENT : result;
}

int book_find_file(struct book *book, int consumer, const struct source_file *file,
                   struct offer *offer)
{
    uint64_t bit = 0;
    int result = begin_look(book, consumer, &bit);
    if (result == 0)
        result = offer_at(book->database, file->path, offer);
    if (result == 0)
        result = match_is_version(offer, &file->status) ? check_owed(book, offer, bit) : -ENOENT;
    return end_look(book, result);
}

/* What an outbox shows to the consumer whose bit is ?2. */
#define IS_SHOWN                                                                                   \
    "owed AND owed & ?2 AND +state = 1 AND NOT unread AND (NOT marker OR NOT EXISTS (SELECT 1 "    \
    "FROM files AS other INDEXED BY debts_by_folder WHERE other.folder = files.folder AND "        \
    "other.owed AND other.owed & ?2 AND NOT other.marker))"
#define NEXT_SHOWN "serial > ?1 AND " IS_SHOWN " ORDER BY serial LIMIT ?3"

int book_list(struct book *book, int consumer, const char *directory, int64_t after, size_t most,
              struct offers *offers)
{
    uint64_t bit = 0;
    int result = begin_look(book, consumer, &bit);
    if (result == 0)
        result = offers_find(
            book->database, SELECT_OFFERS "INDEXED BY debts_by_folder WHERE folder = " FOLDER(?4) " AND " NEXT_SHOWN,
            PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most), TEXT(directory)), offers);
    return end_look(book, result);
}

int book_list_owners(struct book *book, int consumer, struct owners *owners)
{
    GUARD(&book->lock);
    int result = book_slot_of(book, consumer) < 0 ? -ENOENT : 0;
    for (int64_t owner = -1; result == 0;) {
        const int64_t last = owner;
        result = query_value(book->database,
                             "SELECT owner AS value FROM files INDEXED BY debts WHERE owed AND "
                             "owner > ? ORDER BY owner LIMIT 1",
                             PARAMETERS(INTEGER(last)), &owner);
        if (owner == last)
            break;
        ARRAY_PUSH(owners, (uid_t)owner);
    }
    return result;
}

int book_list_of(struct book *book, int consumer, uid_t owner, int64_t after, size_t most,
                 struct offers *offers)
{
    uint64_t bit = 0;
    int result = begin_look(book, consumer, &bit);
    if (result == 0 && (!book->is_complete || book->is_renaming))
        result = -EAGAIN;
    if (result == 0)
        result = offers_find(
            book->database, SELECT_OFFERS "INDEXED BY debts WHERE owner = ?4 AND " NEXT_SHOWN,
            PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most), INTEGER(owner)), offers);
    return end_look(book, result);
}

static int acknowledge(struct book *book, int consumer, const struct offer *offer,
                       const char *place, bool unlinked)
{
    AUTO_OFFER struct offer before = {0};
    int64_t had = 0;
    GUARD(&book->lock);
    int slot = book_slot_of(book, consumer);
    if (slot < 0)
        return -ENOENT;
    const struct parameter *keys = PARAMETERS(INTEGER(offer->id), INTEGER(consumer));
    int result = book_change(book);
    if (result == 0)
        result = query_value(book->database,
                             "SELECT 1 AS value FROM receipts WHERE id = ? AND consumer = ?", keys,
                             &had);
    if (result == 0)
        result = database_run(
            book->database, "INSERT OR IGNORE INTO receipts (id, consumer, place) VALUES (?, ?, ?)",
            PARAMETERS(INTEGER(offer->id), INTEGER(consumer), TEXT(place)));
    if (result == 0)
        result = database_run(book->database, "DELETE FROM attempts WHERE id = ? AND consumer = ?",
                              keys);
    if (result == 0)
        result = database_run(
            book->database, "UPDATE consumers SET acknowledged = acknowledged + ? WHERE number = ?",
            PARAMETERS(INTEGER(!had), INTEGER(consumer)));
    if (result == 0 && (result = offer_numbered(book->database, offer->serial, &before)) == 0 &&
        before.serial) {
        AUTO_OFFER struct offer after = offer_copy(&before);
        result = debts_settle(book, &before, &after, unlinked ? slot : -1);
    }
    if (book_check(book, result < 0 ? result : (result = book_commit(book))) < 0)
        return result;
    if (!had)
        bus_publish(book->options.bus,
                    &(struct event){.kind = EVENT_ACKNOWLEDGED,
                                    .path = before.path ? before.path : offer->path,
                                    .size = offer->size,
                                    .fd = -1,
                                    .id = offer->id,
                                    .consumer = book->terms->consumers.items[slot].name});
    book_notify(book);
    return 0;
}

int book_acknowledge(struct book *book, int consumer, const struct offer *offer, bool unlinked)
{
    AUTO_FREE char *place = offer_shown_path(offer);
    return acknowledge(book, consumer, offer, place, unlinked);
}

int book_acknowledge_at(struct book *book, int consumer, const struct offer *offer,
                        const char *place)
{
    return acknowledge(book, consumer, offer, place, false);
}

struct attempt {
    char *path;
    int64_t size;
};

static void read_attempt(struct row *row, void *context)
{
    struct attempt *attempt = context;
    attempt->path = column_text(row, "path");
    attempt->size = column_integer(row, "size");
}

static int save_attempt(struct book *book, int consumer, const struct offer *offer,
                        const char *path)
{
    GUARD(&book->lock);
    int result = book_change(book);
    if (result == 0)
        result = database_run(
            book->database, "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?)",
            PARAMETERS(INTEGER(offer->id), INTEGER(consumer), TEXT(path), INTEGER(offer->size)));
    return book_check(book, result < 0 ? result : book_commit(book));
}

int book_note_attempt(struct book *book, int consumer, const struct offer *offer, bool anew,
                      char **earlier, int64_t *earlier_size)
{
    AUTO_FREE char *path = offer_shown_path(offer);
    struct attempt attempt = {0};
    int result =
        anew ? 0
             : database_query(
                   book->database, "SELECT path, size FROM attempts WHERE id = ? AND consumer = ?",
                   PARAMETERS(INTEGER(offer->id), INTEGER(consumer)), read_attempt, &attempt);
    if (attempt.path && !text_equals(attempt.path, path)) {
        *earlier = attempt.path;
        *earlier_size = attempt.size;
        return result;
    }
    if (result == 0 && !attempt.path)
        result = save_attempt(book, consumer, offer, path);
    free(attempt.path);
    return result < 0 ? result : database_sync(book->database);
}

void book_list_owed(struct book *book, const struct source_file *file, struct strings *names)
{
    AUTO_OFFER struct offer offer = {0};
    GUARD(&book->lock);
    const struct terms *terms = book->terms;
    bool is_known = terms->consumers.count > 0 && book->usable &&
                    offer_at(book->database, file->path, &offer) == 0 &&
                    match_is_version(&offer, &file->status) && offer.state == OFFER_COMPLETED &&
                    offer.stamp == terms_stamp(terms, file->path);
    for (size_t i = 0; i < terms->consumers.count; i++)
        if (is_known ? (offer.owed & book->accounts[i].bit) != 0
                     : consumer_covers(&terms->consumers.items[i], file->path))
            strings_add(names, terms->consumers.items[i].name);
}

static void add_debts(struct row *row, void *context)
{
    json_t *member = context;
    json_put(member, "owed_files", json_integer(column_integer(row, "files")));
    json_put(member, "owed_bytes", json_integer(column_integer(row, "bytes")));
    json_put(member, "oldest_age_seconds",
             json_integer(MAX(0, column_integer(row, "age")) / SECOND));
    json_put(member, "oldest_timestamp", json_integer(column_integer(row, "since") / SECOND));
}

static void add_counts(struct row *row, void *member)
{
    json_put(member, "acknowledged", json_integer(column_integer(row, "acknowledged")));
    json_put(member, "missed", json_integer(column_integer(row, "missed")));
}

static int count_debts(struct book *book, const struct account *account, json_t *member)
{
    int result = database_query(
        book->database,
        "SELECT count(*) AS files, total(size) AS bytes, ?1 - min(since) AS age, "
        "min(since) AS since FROM files INDEXED BY debts WHERE " IS_SHOWN,
        PARAMETERS(INTEGER(book_now(book)), INTEGER(account->bit)), add_debts, member);
    return result < 0
               ? result
               : database_query(book->database,
                                "SELECT acknowledged, missed FROM consumers WHERE number = ?",
                                PARAMETERS(INTEGER(account->number)), add_counts, member);
}

void book_describe(struct book *book, json_t *object)
{
    static const char *const kinds[] = {"outbox", "command", "destination"};
    GUARD(&book->lock);
    for (size_t i = 0; i < book->terms->consumers.count; i++) {
        const struct consumer *consumer = &book->terms->consumers.items[i];
        json_t *member =
            json_pack("{ss si si si si si si sn sn}", "kind", kinds[consumer->kind], "owed_files",
                      0, "owed_bytes", 0, "oldest_age_seconds", 0, "oldest_timestamp", 0,
                      "acknowledged", 0, "missed", 0, "last_error", "last_error_time");
        if (!book->usable || count_debts(book, &book->accounts[i], member) < 0 || book->has_failed)
            json_put(member, "last_error",
                     json_text("consumers.db cannot be kept up to date; see the log"));
        json_put(object, consumer->name, member);
    }
}
