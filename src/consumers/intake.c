/* Follows the source's files through renames, growth and compression, as the watcher reports them.
 *
 * A file whose version and change time the book knows is not read. Any other that matters is: at
 * once if it is small, and else by the digester, while an unread row stands for it and holds its
 * debts. With its digest, the matcher says which row it came from, if any. */
#include "consumers/book_private.h"

#include "completion/rotation.h"
#include "consumers/content.h"
#include "consumers/naming.h"
#include "os/lease.h"
#include "time/timespec.h"
#include "util/text.h"

/* What the watcher reads of any file without drawing on its pass's budget. */
enum { ALWAYS_READ = 64 * 1024 };

/* One file on its way into the book. */
struct arrival {
    const struct source_file *file;
    bool completed;
    enum activity activity;
    struct offer at;     /* the row at its path */
    struct offer latest; /* the last row of its inode */
    struct offer row;    /* what it becomes */
    struct offer origin; /* the row that it came from */
    enum relation relation;
};

static void arrival_free(struct arrival *arrival)
{
    offer_free(&arrival->at);
    offer_free(&arrival->latest);
    offer_free(&arrival->row);
    offer_free(&arrival->origin);
}

int intake_retire(struct book *book, const struct offer *before, bool lives_on)
{
    AUTO_OFFER struct offer offer = offer_copy(before);
    offer.state = lives_on || !(offer.owed || offer.unread) ? OFFER_GONE : OFFER_VANISHED;
    offer.since = book_now(book);
    if (offer.unread && offer.state == OFFER_GONE)
        intake_stop_reading(book, &offer);
    book->has_vanished |= offer.state == OFFER_VANISHED;
    int result = offer.serial > book->looked ? debts_drop_name(book, &offer) : 0;
    return result < 0 ? result : debts_settle(book, before, &offer, -1);
}

void intake_stop_reading(struct book *book, struct offer *offer)
{
    digester_cancel(book->digester, offer->serial);
    offer->unread = false;
    offer->key = 0;
}

int intake_is_reading_beside(struct book *book, const char *path)
{
    int64_t found = 0;
    int result = query_value(
        book->database,
        "SELECT 1 AS value FROM files INDEXED BY by_key WHERE key = ? AND key AND unread AND "
        "+state < 2 LIMIT 1",
        PARAMETERS(INTEGER(match_key(path, &(struct digest){{0}}))), &found);
    return result < 0 ? result : (int)found;
}

/* Whether the row's file has its name still, and that is not the arrival's. */
static bool is_elsewhere(const struct book *book, const struct arrival *arrival,
                         const struct offer *row)
{
    if (row->state > OFFER_COMPLETED || text_equals(row->path, arrival->file->path))
        return false;
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(book->options.source, row->path, &file);
    return result < 0 ? !is_not_there(result) : file_id_lasting_hash(file.status.id) == row->file;
}

static bool has_content(const struct offer *row)
{
    return row->key && !row->unread;
}

#define OF_INODE SELECT_OFFERS "INDEXED BY by_inode WHERE inode = ? AND file = ? AND "

static int load_latest(struct book *book, struct arrival *arrival)
{
    const struct file_id id = arrival->file->status.id;
    offer_free(&arrival->latest);
    return offer_find(
        book->database,
        OF_INODE "(key OR state < 3) ORDER BY changed DESC, state, unread DESC LIMIT 1",
        PARAMETERS(INTEGER(id.inode), INTEGER(file_id_lasting_hash(id))), &arrival->latest);
}

/* The row that has the file's version; blank if there is none. */
static const struct offer *own_row(const struct arrival *arrival)
{
    static const struct offer none;
    const struct file_status *status = &arrival->file->status;
    return match_is_version(&arrival->at, status)       ? &arrival->at
           : match_is_version(&arrival->latest, status) ? &arrival->latest
                                                        : &none;
}

static void describe(const struct book *book, struct arrival *arrival, uint64_t stamp)
{
    const struct source_file *file = arrival->file;
    const struct stat *status = &file->status.stat;
    const uint64_t version = source_file_version(&file->status);
    const int64_t changed = timespec_ns(status->st_ctim);
    arrival->row = (struct offer){
        .path = xstrdup(file->path),
        /* A file that is rewritten can have a version that it has had before. */
        .id = arrival->latest.serial
                  ? hash_mix(version, (uint64_t)book->last_serial ^ (uint64_t)changed) | 1
                  : version,
        .file = file_id_lasting_hash(file->status.id),
        .inode = file->status.id.inode,
        .owner = status->st_uid,
        .size = status->st_size,
        .modified_ns = timespec_ns(status->st_mtim),
        .changed_ns = changed,
        .trust = trusted_ctime(&file->status) ? TRUST_EXACT : TRUST_LIKELY,
        .state = arrival->completed ? OFFER_COMPLETED : OFFER_PENDING,
        .marker = strings_contain(&book->terms->markers, path_name(file->path)),
        .stamp = stamp,
        .since = book_now(book),
        .expires = terms_expiry(book->terms, file->path, timespec_ms(status->st_mtim))};
}

static bool has_writer(const struct source_file *file)
{
    AUTO_LEASE struct lease lease = LEASE_NONE;
    int fd = source_file_open(file);
    return fd >= 0 && lease_take(&lease, fd) == -EAGAIN;
}

/* 1 for an archive that may be taking the place of an owed file, and so its debts. */
static int may_inherit_debt(struct book *book, const struct source_file *file)
{
    const char *name = path_name(file->path);
    int64_t found = 0;
    if (packing_of_name(name) == PACKING_NONE || book->terms->consumers.count == 0)
        return 0;
    AUTO_FREE char *directory = path_directory(file->path);
    int result = query_value(
        book->database,
        "SELECT 1 AS value FROM files INDEXED BY by_name WHERE folder = " FOLDER(?1) " AND name = ?2 AND state < 3 AND owed "
        "UNION ALL SELECT 1 FROM files INDEXED BY vanished WHERE folder = " FOLDER(?1) " AND state = 2 LIMIT 1",
        PARAMETERS(TEXT(directory), BYTES((struct slice){name, rotation_of(name).plain})), &found);
    return result < 0 ? result : found && !has_writer(file);
}

static int needs_digest(struct book *book, const struct arrival *arrival)
{
    const struct offer *latest = &arrival->latest;
    if (own_row(arrival)->key ||
        (arrival->completed &&
         (terms_concern(book->terms, arrival->file->path) || (latest->serial && latest->owed))))
        return 1;
    return may_inherit_debt(book, arrival->file);
}

/* Lets go of the lock meanwhile. False if it is too large, or fails: the digester then says why. */
static bool read_at_once(struct book *book, const struct source_file *file, struct content *content)
{
    const struct stat *status = &file->status.stat;
    int64_t budget = ALWAYS_READ + book->reading_budget;
    struct file_status after = file->status;
    if (status->st_size > budget)
        return false;
    mutex_unlock(&book->lock);
    int fd = status->st_size > 0 ? source_file_open(file) : -1;
    struct content_reader *reader =
        content_reader_new(fd, status->st_size, timespec_ms(status->st_mtim), true);
    bool is_read = content_reader_step(reader, &budget, content) > 0 &&
                   (fd < 0 || file_status_at(fd, "", &after) == 0) &&
                   timespec_ns(after.stat.st_ctim) == timespec_ns(status->st_ctim);
    content_reader_free(&reader);
    close_fd(&fd);
    mutex_lock(&book->lock);
    book->reading_budget = MAX(0, MIN(budget, book->reading_budget));
    return is_read;
}

/* The rows that the file could have come from, or that from it. Each query stops at the nearest in
 * time, since a quiet log has the same bytes for years. */
static int find_candidates(struct book *book, const struct arrival *arrival, struct offers *found)
{
    const struct offer *row = &arrival->row;
    const int64_t second = floor_div(row->modified_ns, NS_PER_SECOND) * NS_PER_SECOND;
    const uint64_t keys[] = {row->key, row->content.old_hash};
    int result = 0;
    if (arrival->at.serial)
        ARRAY_PUSH(found, offer_copy(&arrival->at));
    if (arrival->latest.serial)
        result = offers_find(book->database,
                             OF_INODE "key AND NOT unread ORDER BY changed DESC, state LIMIT 1",
                             PARAMETERS(INTEGER(row->inode), INTEGER(row->file)), found);
    book->has_packed |= row->content.packing != PACKING_NONE;
    if (row->content.size == 0 && !book->has_packed)
        return result;
    for (size_t i = 0; result == 0 && i < 1U + book->has_old_rows; i++)
        result =
            row->content.packing
                ? offers_find(book->database,
                              SELECT_OFFERS
                              "INDEXED BY by_key WHERE key = ? AND key AND modified < ? "
                              "AND file <> ? ORDER BY modified DESC LIMIT 16",
                              PARAMETERS(INTEGER(keys[i]), INTEGER(second + NS_PER_SECOND),
                                         INTEGER(row->file)),
                              found)
                : offers_find(
                      book->database,
                      SELECT_OFFERS "INDEXED BY by_key WHERE key = ? AND key AND modified >= ? "
                                    "AND file <> ? ORDER BY modified LIMIT 4",
                      PARAMETERS(INTEGER(keys[i]), INTEGER(second), INTEGER(row->file)), found);
    if (result < 0 || !book->has_packed)
        return result;
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_FREE char *plain = xmemdup(path_name(row->path), rotation_of(path_name(row->path)).plain);
    AUTO_FREE char *last = xasprintf("%s.zz", plain);
    return offers_find(book->database,
                       SELECT_OFFERS "WHERE serial IN (SELECT serial FROM files INDEXED BY by_name WHERE folder = " FOLDER(?) " AND name BETWEEN ? AND ? LIMIT 8) AND packing <> ? AND file <> ?",
                       PARAMETERS(TEXT(directory), TEXT(plain), TEXT(last), INTEGER(row->content.packing), INTEGER(row->file)), found);
}

static struct match_facts facts_of(const struct book *book, const struct arrival *arrival,
                                   const struct offer *row)
{
    return (struct match_facts){.row_is_there = is_elsewhere(book, arrival, row),
                                .knows_births = arrival->file->status.id.birth_ns != 0,
                                .is_rehearsal = clock_is_rehearsal(book->options.clock)};
}

static int find_origin(struct book *book, struct arrival *arrival)
{
    AUTO_OFFERS struct offers found = {0};
    int result = find_candidates(book, arrival, &found);
    int best = 0;
    for (size_t i = 0; result == 0 && i < found.count; i++) {
        const struct offer *row = &found.items[i];
        if (!match_has_bytes_of(&arrival->row, row))
            continue;
        const struct match match = match_origin(&arrival->row, row, facts_of(book, arrival, row));
        if (match.rank <= best)
            continue;
        best = match.rank;
        arrival->relation = match.relation;
        offer_free(&arrival->origin);
        arrival->origin = offer_copy(row);
    }
    return result;
}

/* An original that was compressed before its turn to be read is not missed. Nothing was
 * acknowledged, so nothing is risked by going on its size. */
static int excuse_unread_original(struct book *book, struct arrival *arrival)
{
    struct offer *copy = &arrival->row;
    AUTO_OFFERS struct offers found = {0};
    int result = offers_find(
        book->database,
        SELECT_OFFERS
        "INDEXED BY by_key WHERE key = ? AND key AND unread AND +state = 2 AND size = ?",
        PARAMETERS(INTEGER(match_key(copy->path, &(struct digest){{0}})),
                   INTEGER(copy->content.size)),
        &found);
    for (size_t i = 0; result == 0 && i < found.count; i++) {
        const struct offer *original = &found.items[i];
        if (match_origin(copy, original, facts_of(book, arrival, original)).relation ==
            RELATION_COPY) {
            copy->owed |= original->owed;
            return intake_retire(book, original, true);
        }
    }
    return result;
}

/* A file that is rotated keeps the name under which a consumer may be copying it. */
static bool keeps_shown_name(const struct book *book, const struct offer *before,
                             const struct offer *offer)
{
    if (before->serial > book->looked)
        return before->modified_ns == offer->modified_ns && text_equals(before->path, offer->path);
    const char *name = path_name(offer->path);
    return text_equals(before->path, offer->path) ||
           (path_is_beside(before->path, offer->path) && rotation_of(name).kind != ROTATION_NONE &&
            is_same_log(path_name(before->path), name));
}

static int take_over(struct book *book, const struct offer *before, struct offer *offer)
{
    offer->serial = before->serial;
    offer->id = before->id;
    offer->has_copy = before->has_copy;
    offer->owed |= before->owed;
    if (before->state == offer->state || before->state == OFFER_VANISHED)
        offer->since = before->since;
    if (keeps_shown_name(book, before, offer)) {
        replace_string(&offer->shown, before->shown);
        return 0;
    }
    AUTO_OFFER struct offer old = offer_copy(before);
    return debts_drop_name(book, &old);
}

static int join_family(struct book *book, struct offer *offer, const struct offer *other)
{
    offer->id = other->id;
    offer->has_copy = true;
    return database_run(book->database, "UPDATE files SET has_copy = 1 WHERE serial = ?",
                        PARAMETERS(INTEGER(other->serial)));
}

/* For a row that the arrival has not taken over, though it has its path or its inode. */
static int supersede(struct book *book, const struct arrival *arrival, int64_t serial)
{
    const struct offer *row = &arrival->row;
    AUTO_OFFER struct offer old = {0};
    int result = serial && serial != row->serial ? offer_numbered(book->database, serial, &old) : 0;
    if (result < 0 || !old.serial)
        return result;
    bool is_same_inode = old.file == row->file;
    if (is_same_inode && old.trust != TRUST_NONE && !old.unread &&
        !digest_equals(&old.content.digest, &row->content.digest))
        result = database_run(book->database, "UPDATE files SET trust = 0 WHERE serial = ?",
                              PARAMETERS(INTEGER(serial)));
    if (result < 0 || old.state == OFFER_GONE || is_elsewhere(book, arrival, &old))
        return result;
    old.trust = is_same_inode ? TRUST_NONE : old.trust;
    return intake_retire(book, &old, is_same_inode && row->size >= old.size);
}

/* `blank` is a row of the file's version that no consumer has seen, or NULL. */
static int store(struct book *book, struct arrival *arrival, const struct offer *blank)
{
    static const struct offer none;
    struct offer *row = &arrival->row;
    const struct offer *before = arrival->relation == RELATION_SELF ? &arrival->origin
                                 : blank                            ? blank
                                                                    : &none;
    /* A change of its bytes cancels no debt, even under a name that a `match` leaves out. */
    const struct offer *earlier = arrival->at.file == row->file ? &arrival->at : &arrival->latest;
    if (earlier->owed && !is_elsewhere(book, arrival, earlier))
        row->owed |= earlier->owed;
    int result = before->serial ? take_over(book, before, row) : 0;
    if (result == 0 && arrival->relation == RELATION_COPY)
        result = join_family(book, row, &arrival->origin);
    if (result < 0 || (!arrival->completed && !before->serial && !row->key))
        return result;
    row->stamp = row->marker && !row->owed ? 0 : row->stamp;
    row->serial = row->serial ? row->serial : ++book->last_serial;
    if (!row->stamp)
        ARRAY_PUSH(&book->markers, row->serial);
    return debts_settle(book, before, row, -1);
}

static int reload(struct book *book, struct arrival *arrival)
{
    int result = book_change(book);
    if (result < 0 || (!arrival->at.serial && !arrival->latest.serial))
        return result;
    offer_free(&arrival->at);
    result = offer_at(book->database, arrival->file->path, &arrival->at);
    return result < 0 ? result : load_latest(book, arrival);
}

/* Gives the row its content, or marks it as unread. ECANCELED if the pass is of no use any more. */
static int read_content(struct book *book, struct arrival *arrival, bool is_under_way)
{
    struct offer *row = &arrival->row;
    bool is_read = false;
    if (is_under_way) {
        int64_t changed = 0;
        is_read = digester_ask(book->digester, own_row(arrival)->serial, arrival->file,
                               &row->content, &changed) == DIGEST_READY;
        if (is_read)
            row->trust = changed == row->changed_ns ? TRUST_EXACT : TRUST_LIKELY;
    } else {
        is_read = read_at_once(book, arrival->file, &row->content);
        int result = book_takes_news(book) ? reload(book, arrival) : -ECANCELED;
        if (result < 0)
            return result;
    }
    if (!is_read)
        row->content = (struct content){0};
    row->unread = !is_read;
    row->key = match_key(row->path, &row->content.digest);
    int result = is_read ? find_origin(book, arrival) : 0;
    return result == 0 && is_read && row->content.packing && !arrival->relation
               ? excuse_unread_original(book, arrival)
               : result;
}

static int identify(struct book *book, struct arrival *arrival)
{
    const struct offer *own = own_row(arrival);
    struct offer *row = &arrival->row;
    enum trust trust =
        own->serial ? match_trust(own, &arrival->file->status, arrival->activity) : TRUST_NONE;
    bool is_link = own->serial && is_elsewhere(book, arrival, own);
    if (trust != TRUST_NONE && has_content(own)) {
        row->content = own->content;
        row->key = match_key(row->path, &row->content.digest);
        row->trust = trust;
        arrival->origin = offer_copy(own);
        arrival->relation = is_link ? RELATION_COPY : RELATION_SELF;
        return store(book, arrival, NULL);
    }
    bool is_blank = own->serial && !is_link && !has_content(own);
    if (is_blank && own->unread && trust == TRUST_NONE)
        digester_cancel(book->digester, own->serial);
    int result = needs_digest(book, arrival);
    if (result > 0)
        result = read_content(book, arrival, is_blank && own->unread && trust != TRUST_NONE);
    return result < 0 ? result : store(book, arrival, is_blank ? own_row(arrival) : NULL);
}

/* Its id is final unless it may yet turn out to be another file's. */
static struct sighting have_it_read(struct book *book, const struct arrival *arrival)
{
    const struct offer *row = &arrival->row;
    bool is_failing =
        digester_ask(book->digester, row->serial, arrival->file, NULL, NULL) == DIGEST_FAILING;
    return (struct sighting){row->id, !is_failing && packing_of_name(row->path) != PACKING_NONE};
}

int intake_take(struct book *book, const struct source_file *file, bool completed,
                enum activity activity, struct sighting *sighting)
{
    __attribute__((cleanup(arrival_free))) struct arrival arrival = {
        .file = file, .completed = completed, .activity = activity};
    const struct offer *at = &arrival.at;
    int result = book_change(book); /* also for a mere look, which then takes no lock of its own */
    if (result < 0 || (result = offer_at(book->database, file->path, &arrival.at)) < 0)
        return result;
    const uint64_t stamp = terms_stamp(book->terms, file->path);
    sighting->id = at->id;
    if (match_is_version(at, &file->status) && !at->unread && at->trust != TRUST_NONE &&
        at->changed_ns == timespec_ns(file->status.stat.st_ctim) && activity != ACTIVITY_WRITE &&
        (at->state == OFFER_COMPLETED) == completed && at->stamp == stamp)
        return 0;
    if ((result = load_latest(book, &arrival)) < 0)
        return result;
    describe(book, &arrival, stamp);
    if ((result = identify(book, &arrival)) < 0)
        return result == -ECANCELED ? 0 : result;
    /* Only now, so that no marker finds its directory without debts in between. */
    if ((result = supersede(book, &arrival, at->serial)) < 0 ||
        (arrival.latest.serial != at->serial &&
         (result = supersede(book, &arrival, arrival.latest.serial)) < 0))
        return result;
    *sighting = arrival.row.unread ? have_it_read(book, &arrival)
                                   : (struct sighting){arrival.row.id, false};
    return 0;
}
