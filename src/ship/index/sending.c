#include "ship/index/sending.h"

#include <inttypes.h>

#include "ship/index/index_private.h"

/* In these, ?2 is a consumer's bit, ?3 its number, and ?4 its attempts. */
#define ACCOUNT(index, slot)                                                                       \
    INTEGER((index)->accounts[slot].bit), INTEGER((index)->accounts[slot].number),                 \
        INTEGER(attempts_of(index, slot))
/* In its outbox, or on the way there. */
#define IS_DUE "owed AND owed & ?2 AND +state IN (1, 2, 4)"
#define IS_FAILED "(?4 AND id IN (SELECT id FROM attempts WHERE consumer = ?3 AND failures >= ?4))"
#define FILES_BESIDE                                                                               \
    "SELECT 1 FROM files AS other INDEXED BY debts_by_folder WHERE other.folder = files.folder "   \
    "AND NOT marker AND " IS_DUE
/* Under the ticket ?1. A debt may have passed to a later copy. */
#define IS_EARLY                                                                                   \
    "(serial <= ?1 OR (has_copy AND EXISTS (SELECT 1 FROM files AS other INDEXED BY by_id WHERE "  \
    "other.id = files.id AND other.has_copy AND other.serial <= ?1)))"

static int64_t attempts_of(const struct index *index, size_t slot)
{
    return index->consumer_config->consumers.items[slot].attempts;
}

static int change(struct index *index, const char *sql, const struct parameter *parameters)
{
    ASSERT_HELD(&index->lock);
    int result = index_change(index);
    if (result == 0)
        result = database_run(index->database, sql, parameters);
    return index_check(index, result < 0 ? result : index_commit(index));
}

static void read_attempt(struct row *row, void *context)
{
    struct attempt *attempt = context;
    const struct slice digest = column_bytes(row, "digest");
    attempt->path = column_text(row, "path");
    attempt->size = column_integer(row, "size");
    attempt->is_converted = column_integer(row, "is_converted") != 0;
    if (digest.size == sizeof attempt->digest)
        memcpy(&attempt->digest, digest.data, digest.size);
}

int index_find_attempt(struct index *index, int consumer, const struct file_row *row,
                       struct attempt *attempt)
{
    *attempt = (struct attempt){0};
    return database_query(
        index->database,
        "SELECT path, size, digest, is_converted FROM attempts WHERE id = ? AND consumer = ?",
        PARAMETERS(INTEGER(row->id), INTEGER(consumer)), read_attempt, attempt);
}

int index_note_attempt(struct index *index, int consumer, const struct file_row *row,
                       const struct attempt *attempt)
{
    const struct slice digest = {(const char *)&attempt->digest, sizeof attempt->digest};
    mutex_lock(&index->lock);
    int result =
        change(index,
               "INSERT INTO attempts (id, consumer, path, size, digest, is_converted) "
               "VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id, consumer) DO UPDATE SET "
               "path = ?3, size = ?4, digest = ?5, is_converted = ?6",
               PARAMETERS(INTEGER(row->id), INTEGER(consumer), TEXT(attempt->path),
                          INTEGER(attempt->size), BYTES(digest), INTEGER(attempt->is_converted)));
    mutex_unlock(&index->lock);
    return result < 0 ? result : database_sync(index->database);
}

static void add_directory(struct row *row, void *directories)
{
    AUTO_FREE char *place = column_text(row, "place");
    AUTO_FREE char *directory = path_directory(place ? place : "");
    if (place)
        strings_intern(directories, directory);
}

int index_list_places_beside(struct index *index, int consumer, const struct file_row *marker,
                             struct strings *directories)
{
    return database_query(index->database,
                          "SELECT place FROM files INDEXED BY by_name CROSS JOIN receipts USING "
                          "(id) WHERE folder = (SELECT folder FROM files WHERE serial = ?) AND NOT "
                          "marker AND consumer = ?",
                          PARAMETERS(INTEGER(marker->serial), INTEGER(consumer)), add_directory,
                          directories);
}

int index_note_failure(struct index *index, int consumer, const struct file_row *row)
{
    GUARD(&index->lock);
    const int slot = index_slot_of(index, consumer);
    if (slot < 0 || attempts_of(index, (size_t)slot) == 0)
        return 0;
    return change(index,
                  "INSERT INTO attempts (id, consumer, failures) VALUES (?, ?, 1) ON CONFLICT (id, "
                  "consumer) DO UPDATE SET failures = failures + 1",
                  PARAMETERS(INTEGER(row->id), INTEGER(consumer)));
}

bool index_has_failed(struct index *index, int consumer, const struct file_row *row)
{
    int64_t failures = 0;
    GUARD(&index->lock);
    const int slot = index_slot_of(index, consumer);
    const int64_t attempts = slot < 0 ? 0 : attempts_of(index, (size_t)slot);
    return attempts > 0 &&
           query_value(index->database,
                       "SELECT failures AS value FROM attempts WHERE id = ? AND consumer = ?",
                       PARAMETERS(INTEGER(row->id), INTEGER(consumer)), &failures) == 0 &&
           failures >= attempts;
}

int index_retry_failed(struct index *index)
{
    int result = 0;
    GUARD(&index->lock);
    const size_t count = index->usable ? index->consumer_config->consumers.count : 0;
    for (size_t slot = 0; result == 0 && slot < count; slot++)
        if (attempts_of(index, slot) > 0)
            result = change(
                index,
                "UPDATE attempts SET failures = ?2 - 1 WHERE consumer = ?1 AND failures >= ?2",
                PARAMETERS(INTEGER(index->accounts[slot].number),
                           INTEGER(attempts_of(index, slot))));
    return result;
}

static int count_failed(struct index *index, size_t slot, int64_t ticket, int64_t *count)
{
    *count = 0;
    return attempts_of(index, slot) == 0
               ? 0
               : query_value(index->database,
                             "SELECT count(*) AS value FROM files INDEXED BY debts WHERE " IS_DUE
                             " AND " IS_FAILED " AND " IS_EARLY,
                             PARAMETERS(INTEGER(ticket), ACCOUNT(index, slot)), count);
}

void index_describe_failed(struct index *index, json_t *consumers)
{
    const char *name = NULL;
    json_t *member = NULL;
    json_object_foreach (consumers, name, member)
        json_put(member, "failed_files", json_integer(0));
    GUARD(&index->lock);
    for (size_t slot = 0; index->usable && slot < index->consumer_config->consumers.count; slot++) {
        int64_t count = 0;
        member = json_object_get(consumers, index->accounts[slot].name);
        if (member && count_failed(index, slot, INT64_MAX, &count) == 0)
            json_put(member, "failed_files", json_integer(count));
    }
}

int index_list_oldest(struct index *index, int consumer, size_t most, struct file_rows *rows)
{
    GUARD(&index->lock);
    const int slot = index_slot_of(index, consumer);
    if (slot < 0 || !index->is_complete || index->is_in_pass)
        return -EAGAIN;
    return file_rows_find(index->database,
                          SELECT_FILE_ROWS
                          "WHERE serial IN (SELECT serial FROM files INDEXED BY debts WHERE " IS_DUE
                          " AND NOT " IS_FAILED " AND NOT (marker AND EXISTS (" FILES_BESIDE
                          ")) ORDER BY modified, serial LIMIT ?1) ORDER BY modified, serial",
                          PARAMETERS(INTEGER(most), ACCOUNT(index, (size_t)slot)), rows);
}

int64_t index_ticket(struct index *index)
{
    GUARD(&index->lock);
    return index->is_complete ? index->last_serial : INT64_MAX;
}

/* A marker beside a failed file will not go either. */
static int check_progress(struct index *index, size_t slot, int64_t ticket)
{
    int64_t waits = !index->is_complete;
    int result = waits ? 0
                       : query_value(index->database,
                                     "SELECT 1 AS value FROM files INDEXED BY debts WHERE " IS_DUE
                                     " AND " IS_EARLY " AND NOT " IS_FAILED
                                     " AND NOT (marker AND ?4 AND EXISTS (" FILES_BESIDE
                                     " AND " IS_FAILED ")) LIMIT 1",
                                     PARAMETERS(INTEGER(ticket), ACCOUNT(index, slot)), &waits);
    return waits ? -EAGAIN : result;
}

int index_check_sent(struct index *index, int64_t ticket, struct error *error)
{
    GUARD(&index->lock);
    const struct consumer *consumers = index->consumer_config->consumers.items;
    const size_t count = index->consumer_config->consumers.count;
    int result = 0;
    for (size_t slot = 0; result == 0 && slot < count; slot++)
        if (consumers[slot].kind != CONSUMER_OUTBOX)
            result = check_progress(index, slot, ticket);
    for (size_t slot = 0; result == 0 && slot < count; slot++) {
        int64_t failed = 0;
        if ((result = count_failed(index, slot, ticket, &failed)) == 0 && failed > 0)
            return FAIL(error, -EIO,
                        "files that have failed for the consumer %s: %" PRId64
                        "; see settlefs status",
                        consumers[slot].name, failed);
    }
    return result < 0 && result != -EAGAIN ? FAIL_CODE(error, result, "cannot read consumers.db")
                                           : result;
}
