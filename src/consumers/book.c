/* The book's beginning and end, its consumers, and what retention asks of it. */
#include "consumers/book_private.h"

#include "consumers/content.h"
#include "os/estate.h"
#include "util/text.h"
#include "util/units.h"

struct known {
    struct book *book;
    ARRAY(struct account) dropped;
    uint64_t taken; /* bits */
};

static void read_account(struct row *row, void *context)
{
    struct known *known = context;
    struct book *book = known->book;
    const struct account account = {.number = (int)column_integer(row, "number"),
                                    .bit = (uint64_t)column_integer(row, "bit")};
    AUTO_FREE char *name = column_text(row, "name");
    for (size_t i = 0; i < book->terms->consumers.count; i++) {
        if (text_equals(book->terms->consumers.items[i].name, name)) {
            book->accounts[i] = account;
            book->accounts[i].has_new_scope = (uint64_t)column_integer(row, "scope") !=
                                              consumer_scope(&book->terms->consumers.items[i]);
            known->taken |= account.bit;
            return;
        }
    }
    if (account.bit)
        ARRAY_PUSH(&known->dropped, account);
}

/* Its receipts stay, in case it comes back. */
static int close_account(struct book *book, struct account account)
{
    int result = database_run(
        book->database, "UPDATE files SET owed = owed & ~?1, stamp = 0 WHERE owed AND owed & ?1",
        PARAMETERS(INTEGER(account.bit)));
    return result < 0
               ? result
               : database_run(book->database, "UPDATE consumers SET bit = 0 WHERE number = ?",
                              PARAMETERS(INTEGER(account.number)));
}

static int open_account(struct book *book, size_t slot, uint64_t *taken)
{
    int64_t number = 0;
    uint64_t bit = ~*taken & (*taken + 1);
    const char *name = book->terms->consumers.items[slot].name;
    int result = database_run(book->database,
                              "INSERT INTO consumers (name, bit) VALUES (?1, ?2) ON CONFLICT "
                              "(name) DO UPDATE SET bit = ?2",
                              PARAMETERS(TEXT(name), INTEGER(bit)));
    if (result == 0)
        result = query_value(book->database, "SELECT number AS value FROM consumers WHERE name = ?",
                             PARAMETERS(TEXT(name)), &number);
    *taken |= bit;
    book->accounts[slot] = (struct account){(int)number, bit, .has_new_scope = true};
    return result == 0 && number >= MOST_CONSUMER_NUMBERS ? -EOVERFLOW : result;
}

static int update_accounts(struct book *book)
{
    struct known known = {.book = book};
    memset(book->accounts, 0, sizeof book->accounts);
    int result = book_change(book);
    if (result == 0)
        result = database_query(book->database, "SELECT number, bit, name, scope FROM consumers",
                                NULL, read_account, &known);
    for (size_t i = 0; result == 0 && i < known.dropped.count; i++)
        result = close_account(book, known.dropped.items[i]);
    free(known.dropped.items);
    for (size_t slot = 0; result == 0 && slot < book->terms->consumers.count; slot++)
        if (!book->accounts[slot].bit)
            result = open_account(book, slot, &known.taken);
    if (result < 0 || (result = book_commit(book)) < 0)
        return result;
    return book_load_totals(book);
}

static int put_in_force(struct book *book, struct error *error)
{
    ASSERT_HELD(&book->lock);
    AUTO_FREE char *path = path_join(book->options.state_path, "consumers.db");
    book->usable = book->is_completing = book->is_complete = false;
    if (!book->is_needed)
        digester_cancel(book->digester, 0);
    if (!book->database && !book->is_needed)
        return 0;
    int result = book->database
                     ? 0
                     : database_open_book(path, estate_is_inherited(), &book->database, error);
    if (result == 0 && (result = update_accounts(book)) == -EOVERFLOW)
        (void)FAIL(error, result, "%s has had %d consumers' names, and takes no more", path,
                   MOST_CONSUMER_NUMBERS - 1);
    else if (result < 0 && book->database)
        (void)FAIL_CODE(error, result, "cannot write %s", path);
    book->usable = result == 0;
    book_check(book,
               result == -ENOENT ? -ENOSPC : result); /* a full disk may have no state folder */
    return result == -ENOENT ? -ENOSPC : result;
}

static void retry(void *context)
{
    struct book *book = context;
    struct error error;
    mutex_lock(&book->lock);
    int result = put_in_force(book, &error);
    mutex_unlock(&book->lock);
    if (result == 0)
        book->options.refresh(book->options.context);
}

int book_set_terms(struct book *book, struct terms *terms, struct error *error)
{
    GUARD(&book->lock);
    terms_release(book->terms);
    book->terms = terms;
    book->has_consumers = terms->consumers.count > 0;
    book->is_needed = book->has_consumers || terms->retention;
    return put_in_force(book, error);
}

static void note_replay(const struct event *event, void *context)
{
    struct book *book = context;
    struct file_status status;
    if (!book->has_consumers || file_status_at(event->fd, "", &status) < 0)
        return;
    uint64_t file = file_id_lasting_hash(status.id);
    GUARD(&book->lock);
    if (!hash_get(&book->replayed, file))
        hash_put(&book->replayed, file, book);
}

struct book *book_new(const struct book_options *options)
{
    struct book *book = NEW(struct book);
    book->options = *options;
    book->observer = passes_observer(book);
    book->retry = chore_new(options->clock, "book", retry, book);
    book->digester = digester_new(options->source, options->bus);
    mutex_init(&book->lock);
    bus_subscribe(options->bus, EVENT_REPLAYED, note_replay, book);
    return book;
}

void book_stop(struct book *book)
{
    if (!book)
        return;
    chore_stop(book->retry);
    digester_stop(book->digester);
}

void book_free(struct book *book)
{
    if (!book)
        return;
    chore_free(book->retry);
    database_close(book->database);
    terms_release(book->terms);
    free(book->listeners.items);
    free(book->markers.items);
    strings_free(&book->unswept);
    digester_free(book->digester);
    hash_free_items(&book->replayed);
    free(book);
}

struct terms *book_terms(struct book *book)
{
    GUARD(&book->lock);
    return terms_hold(book->terms);
}

const struct source_observer *book_observer(struct book *book)
{
    return &book->observer;
}

void book_subscribe(struct book *book, void (*listener)(void *context), void *context)
{
    GUARD(&book->lock);
    ARRAY_PUSH(&book->listeners, (struct listener){listener, context});
}

bool book_has_consumers(const struct book *book)
{
    return book->has_consumers;
}

bool book_is_needed(const struct book *book)
{
    return book->is_needed;
}

void book_await_digests(struct book *book, int64_t deadline)
{
    digester_await(book->digester, deadline);
}

json_t *book_describe_digests(struct book *book)
{
    return digester_describe(book->digester);
}

bool book_digest_of(struct book *book, const struct source_file *file, struct digest *digest)
{
    AUTO_OFFER struct offer offer = {0};
    GUARD(&book->lock);
    bool is_known = book->usable && book->is_needed &&
                    offer_at(book->database, file->path, &offer) == 0 &&
                    match_is_version(&offer, &file->status) && offer.trust != TRUST_NONE;
    *digest = offer.content.digest;
    return is_known && digest_is_known(digest);
}

struct database *book_database(struct book *book)
{
    GUARD(&book->lock);
    return book->is_complete ? book->database : NULL;
}

int64_t book_completed_bytes(struct book *book)
{
    GUARD(&book->lock);
    return book->completed_bytes;
}

static enum clearance clearance_of(struct book *book, const struct source_file *file,
                                   struct offer *offer)
{
    int64_t debts = 0;
    int64_t receipts = 0;
    GUARD(&book->lock);
    if (!book->is_complete || offer_at(book->database, file->path, offer) < 0 ||
        !match_is_version(offer, &file->status) || offer->state != OFFER_COMPLETED ||
        offer->stamp != terms_stamp(book->terms, offer->path) || offer->owed ||
        (offer->unread && book->has_consumers) ||
        query_value(book->database,
                    "SELECT count(*) AS value FROM files INDEXED BY by_id WHERE id = ? AND "
                    "has_copy AND owed",
                    PARAMETERS(INTEGER(offer->id)), &debts) < 0 ||
        debts > 0 ||
        query_value(book->database, "SELECT count(*) AS value FROM receipts WHERE id = ?",
                    PARAMETERS(INTEGER(offer->id)), &receipts) < 0)
        return CLEARANCE_REFUSED;
    return receipts == 0 ? CLEARANCE_GIVEN : CLEARANCE_IF_UNCHANGED;
}

enum clearance book_clearance(struct book *book, const struct source_file *file,
                              struct offer *offer)
{
    struct file_status now;
    enum clearance clearance = clearance_of(book, file, offer);
    if (clearance == CLEARANCE_REFUSED || database_sync(book->database) < 0 ||
        file_status_at(file->fd, "", &now) < 0)
        return CLEARANCE_REFUSED;
    return match_trust(offer, &now, ACTIVITY_UNKNOWN) == TRUST_EXACT ? CLEARANCE_GIVEN : clearance;
}

bool book_is_cleared(struct book *book, const struct source_file *file, struct offer *offer)
{
    return book_clearance(book, file, offer) == CLEARANCE_GIVEN;
}

static int save_trust(struct book *book, const struct offer *offer, int64_t changed_ns,
                      enum trust trust)
{
    GUARD(&book->lock);
    int result = book_change(book);
    if (result == 0)
        result =
            database_run(book->database,
                         "UPDATE files SET changed = ?, trust = ? WHERE serial = ? AND changed = ?",
                         PARAMETERS(INTEGER(changed_ns), INTEGER(trust), INTEGER(offer->serial),
                                    INTEGER(offer->changed_ns)));
    return book_check(book, result < 0 ? result : book_commit(book));
}

int book_check_bytes(struct book *book, const struct source_file *file, const struct offer *offer,
                     const atomic_bool *stopping)
{
    const int64_t changed = trusted_ctime(&file->status);
    struct content content = {0};
    if (!changed)
        return -EAGAIN;
    AUTO_CLOSE int fd = source_file_open(file);
    if (fd < 0)
        return fd;
    AUTO_CONTENT_READER struct content_reader *reader =
        content_reader_new(fd, offer->size, 0, false);
    int result = 0;
    while (result == 0)
        result = *stopping ? -ECANCELED : content_reader_step(reader, &(int64_t){MIB}, &content);
    if (result < 0)
        return result;
    bool is_same = digest_equals(&content.stored_digest, &offer->content.stored_digest);
    result = save_trust(book, offer, changed, is_same ? TRUST_EXACT : TRUST_NONE);
    if (!is_same)
        bus_publish(book->options.bus,
                    &(struct event){.kind = EVENT_CHANGED, .path = file->path, .fd = -1});
    return result < 0 || is_same ? result : -EBUSY;
}
