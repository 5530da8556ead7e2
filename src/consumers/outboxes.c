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

/* Before a consumer learns of a name: not even a power cut may then give it to another file. */
static int prepare_look(struct book *book, int consumer, uint64_t *bit)
{
    int slot = book_slot_of(book, consumer);
    if (slot < 0)
        return -ENOENT;
    *bit = book->accounts[slot].bit;
    int result = book->named ? book_check(book, book_commit(book)) : 0;
    if (result < 0 || (book->named && (result = database_sync(book->database)) < 0))
        return result;
    book->named = false;
    book->looked = book->last_serial;
    return 0;
}

static int check_owed(struct book *book, const struct offer *offer, uint64_t bit)
{
    if (offer->state != OFFER_COMPLETED || !(offer->owed & bit))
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
    GUARD(&book->lock);
    int result = prepare_look(book, consumer, &bit);
    if (result < 0 || (result = find_named(book, shown_path, offer)) < 0)
        return result;
    return check_owed(book, offer, bit);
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
    if (gone->state <= OFFER_COMPLETED || !gone->kin || !has_opened(book, consumer, gone->serial))
        return -ENOENT;
    result =
        offer_find(book->database,
                   SELECT_OFFERS
                   "INDEXED BY by_id WHERE id = ?1 AND kin AND +state < 2 AND "
                   "NOT EXISTS (SELECT 1 FROM receipts WHERE receipts.id = ?1 AND consumer = ?2)",
                   PARAMETERS(INTEGER(gone->id), INTEGER(consumer)), copy);
    return result == 0 && !copy->serial ? -ENOENT : result;
}

int book_find_file(struct book *book, int consumer, const struct source_file *file,
                   struct offer *offer)
{
    uint64_t bit = 0;
    GUARD(&book->lock);
    int result = prepare_look(book, consumer, &bit);
    if (result < 0 || (result = offer_at(book->database, file->path, offer)) < 0)
        return result;
    return offer_is_file(offer, &file->status) ? check_owed(book, offer, bit) : -ENOENT;
}

#define OWED                                                                                       \
    "serial > ?1 AND owed AND owed & ?2 AND +state = 1 AND (NOT marker OR NOT EXISTS (SELECT 1 "   \
    "FROM offers AS other "                                                                        \
    "INDEXED BY debts_by_folder WHERE other.folder = offers.folder AND other.owed AND other.owed " \
    "& ?2 AND NOT other.marker)) "                                                                 \
    "ORDER BY serial LIMIT ?3"

int book_list(struct book *book, int consumer, const char *directory, int64_t after, size_t most,
              struct offers *offers)
{
    uint64_t bit = 0;
    GUARD(&book->lock);
    int result = prepare_look(book, consumer, &bit);
    if (result < 0)
        return result;
    if (!directory && !book->is_complete)
        return -EAGAIN;
    if (!directory)
        return offers_find(book->database, SELECT_OFFERS "INDEXED BY debts WHERE " OWED,
                           PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most)), offers);
    return offers_find(
        book->database, SELECT_OFFERS "INDEXED BY debts_by_folder WHERE folder = ?4 AND " OWED,
        PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most), INTEGER(place_of(directory))),
        offers);
}

int book_acknowledge(struct book *book, int consumer, const struct offer *offer, bool unlinked)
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
        result = database_run(book->database, "INSERT OR IGNORE INTO receipts VALUES (?, ?)", keys);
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
                    offer_is_file(&offer, &file->status) && offer.state == OFFER_COMPLETED &&
                    offer.stamp == terms->stamp;
    for (size_t i = 0; i < terms->consumers.count; i++)
        if (is_known ? (offer.owed & book->accounts[i].bit) != 0
                     : consumer_covers(&terms->consumers.items[i], file->path))
            strings_add(names, terms->consumers.items[i].name);
}

struct backlog {
    int64_t files, bytes, since;
};

struct backlogs {
    const struct book *book;
    struct backlog of[MOST_CONSUMERS];
};

static void add_backlog(struct row *row, void *context)
{
    struct backlogs *backlogs = context;
    uint64_t owed = (uint64_t)column_integer(row, "owed");
    for (size_t i = 0; i < backlogs->book->terms->consumers.count; i++) {
        struct backlog *backlog = &backlogs->of[i];
        if (!(owed & backlogs->book->accounts[i].bit))
            continue;
        int64_t since = column_integer(row, "since");
        backlog->since = backlog->files > 0 ? MIN(backlog->since, since) : since;
        backlog->files++;
        backlog->bytes += column_integer(row, "size");
    }
}

static void add_counts(struct row *row, void *object)
{
    json_put(object, "acknowledged", json_integer(column_integer(row, "acknowledged")));
    json_put(object, "missed", json_integer(column_integer(row, "missed")));
}

void book_describe(struct book *book, json_t *object)
{
    static const char *const kinds[] = {"outbox", "command", "destination"};
    struct backlogs backlogs = {.book = book};
    GUARD(&book->lock);
    bool is_read =
        book->usable && book->terms->consumers.count > 0 &&
        database_query(
            book->database,
            "SELECT owed, since, size FROM offers INDEXED BY debts WHERE owed AND +state = 1", NULL,
            add_backlog, &backlogs) == 0;
    int64_t now = clock_now(book->options.clock);
    for (size_t i = 0; i < book->terms->consumers.count; i++) {
        const struct consumer *consumer = &book->terms->consumers.items[i];
        const struct backlog *backlog = &backlogs.of[i];
        json_t *member = json_pack(
            "{ss sI sI sI sI si si sn sn}", "kind", kinds[consumer->kind], "owed_files",
            (json_int_t)backlog->files, "owed_bytes", (json_int_t)backlog->bytes,
            "oldest_age_seconds",
            (json_int_t)(backlog->files > 0 ? MAX(0, now - backlog->since) / SECOND : 0),
            "oldest_timestamp", (json_int_t)(backlog->files > 0 ? backlog->since / SECOND : 0),
            "acknowledged", 0, "missed", 0, "last_error", "last_error_time");
        if (!is_read || book->has_failed ||
            database_query(book->database,
                           "SELECT acknowledged, missed FROM consumers WHERE number = ?",
                           PARAMETERS(INTEGER(book->accounts[i].number)), add_counts, member) < 0)
            json_put(member, "last_error",
                     json_text("consumers.db cannot be kept up to date; see the log"));
        json_put(object, consumer->name, member);
    }
}
