/* What each consumer is owed, as it is asked for, and its acknowledgements. */
#include "ship/index/index_private.h"

#include "base/text.h"

int index_number_of(struct index *index, const char *name)
{
    GUARD(&index->lock);
    for (size_t i = 0; i < index->consumer_config->consumers.count; i++)
        if (text_equals(index->consumer_config->consumers.items[i].name, name))
            return index->usable ? index->accounts[i].number : -EIO;
    return -ENOENT;
}

bool index_user_of(struct index *index, int consumer, uid_t *user)
{
    GUARD(&index->lock);
    int slot = index_slot_of(index, consumer);
    if (slot < 0)
        return false;
    *user = index->consumer_config->consumers.items[slot].user;
    return index->consumer_config->consumers.items[slot].has_user;
}

/* Takes the lock, for a query whose names a consumer is to learn. `end_look` follows whatever this
 * returns. */
static int begin_look(struct index *index, int consumer, uint64_t *bit)
{
    mutex_lock(&index->lock);
    int slot = index_slot_of(index, consumer);
    if (slot < 0)
        return -ENOENT;
    *bit = index->accounts[slot].bit;
    int result = index->named ? index_check(index, index_commit(index)) : 0;
    if (result < 0)
        return result;
    if (index->named)
        index->named_mark = database_mark(index->database);
    index->named = false;
    index->looked = index->last_serial;
    return 0;
}

/* Not even a power cut may give those names to other files. */
static int end_look(struct index *index, int result)
{
    uint64_t mark = index->named_mark;
    mutex_unlock(&index->lock);
    return result < 0 ? result : database_sync_to(index->database, mark);
}

static int check_owed(struct index *index, const struct file_row *row, uint64_t bit)
{
    if ((row->state != ROW_COMPLETED && row->state != ROW_HELD) || row->unread ||
        !(row->owed & bit))
        return -ENOENT;
    int held = debts_hold_back(index, row, bit);
    return held > 0 ? -ENOENT : held;
}

static int find_named(struct index *index, const char *shown_path, struct file_row *row)
{
    int result =
        file_row_find(index->database,
                      SELECT_FILE_ROWS "WHERE serial = (SELECT serial FROM names WHERE place = ?)",
                      PARAMETERS(INTEGER(place_of(shown_path))), row);
    if (result < 0 || !row->serial)
        return result < 0 ? result : -ENOENT;
    AUTO_FREE char *now_shown = file_row_shown_path(row);
    return text_equals(now_shown, shown_path) ? 0 : -ENOENT;
}

int index_find_shown(struct index *index, int consumer, const char *shown_path,
                     struct file_row *row)
{
    uint64_t bit = 0;
    int result = begin_look(index, consumer, &bit);
    if (result == 0)
        result = find_named(index, shown_path, row);
    return end_look(index, result < 0 ? result : check_owed(index, row, bit));
}

void index_note_open(struct index *index, int consumer, const struct file_row *row)
{
    GUARD(&index->lock);
    index->opens[index->open_count++ % OPENS_REMEMBERED] = (struct opening){consumer, row->serial};
}

static bool has_opened(const struct index *index, int consumer, int64_t serial)
{
    for (size_t i = 0; i < MIN(index->open_count, (size_t)OPENS_REMEMBERED); i++)
        if (index->opens[i].serial == serial && index->opens[i].consumer == consumer)
            return true;
    return false;
}

int index_find_replaced(struct index *index, int consumer, const char *shown_path,
                        struct file_row *gone, struct file_row *copy)
{
    GUARD(&index->lock);
    int result = index_slot_of(index, consumer) < 0 ? -ENOENT : find_named(index, shown_path, gone);
    if (result < 0)
        return result;
    if (gone->state <= ROW_COMPLETED || !has_opened(index, consumer, gone->serial))
        return -ENOENT;
    if (!gone->has_copy) {
        result = gone->state == ROW_VANISHED ? intake_is_reading_beside(index, gone->path) : 0;
        return result < 0 ? result : result ? -EINPROGRESS : -ENOENT;
    }
    result = file_row_find(
        index->database,
        SELECT_FILE_ROWS
        "INDEXED BY by_id WHERE id = ?1 AND has_copy AND +state < 2 AND "
        "NOT EXISTS (SELECT 1 FROM receipts WHERE receipts.id = ?1 AND consumer = ?2)",
        PARAMETERS(INTEGER(gone->id), INTEGER(consumer)), copy);
    return result == 0 && !copy->serial ? -ENOENT : result;
}

int index_find_file(struct index *index, int consumer, const struct source_file *file,
                    struct file_row *row)
{
    uint64_t bit = 0;
    int result = begin_look(index, consumer, &bit);
    if (result == 0)
        result = file_row_at(index->database, file->path, row);
    if (result == 0)
        result = match_is_version(row, &file->status) ? check_owed(index, row, bit) : -ENOENT;
    return end_look(index, result);
}

/* What an outbox shows to the consumer whose bit is ?2. */
#define IS_SHOWN                                                                                   \
    "owed AND owed & ?2 AND +state IN (1, 4) AND NOT unread AND (NOT marker OR NOT EXISTS "        \
    "(SELECT 1 "                                                                                   \
    "FROM files AS other INDEXED BY debts_by_folder WHERE other.folder = files.folder AND "        \
    "other.owed AND other.owed & ?2 AND NOT other.marker AND +other.state > 0))"
#define NEXT_SHOWN "serial > ?1 AND " IS_SHOWN " ORDER BY serial LIMIT ?3"

int index_list(struct index *index, int consumer, const char *directory, int64_t after, size_t most,
               struct file_rows *rows)
{
    uint64_t bit = 0;
    int result = begin_look(index, consumer, &bit);
    if (result == 0)
        result = file_rows_find(
            index->database, SELECT_FILE_ROWS "INDEXED BY debts_by_folder WHERE folder = " FOLDER(?4) " AND " NEXT_SHOWN,
            PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most), TEXT(directory)), rows);
    return end_look(index, result);
}

int index_list_owners(struct index *index, int consumer, struct owners *owners)
{
    AUTO_SERIALS struct serials found = {0};
    GUARD(&index->lock);
    int result = index_slot_of(index, consumer) < 0 ? -ENOENT : debts_list_owners(index, &found);
    for (size_t i = 0; i < found.count; i++)
        ARRAY_PUSH(owners, (uid_t)found.items[i]);
    return result;
}

void index_find_way(struct index *index, const struct file_row *row, struct way *way)
{
    AUTO_FREE char *directory = path_directory(row->path);
    if (row->state != ROW_HELD || !*directory) {
        way_find(index->options.source, directory, way);
        return;
    }
    AUTO_WAY struct way noted = {0};
    AUTO_CLOSE int root = held_folder_open_directory(&index->holding.folder, "");
    way_find(index->options.source, "", way);
    way_find(root, directory, &noted);
    for (size_t i = 1; i < noted.count; i++) {
        ARRAY_PUSH(way, noted.items[i]);
        noted.items[i].name = NULL;
    }
}

/* Someone may have made its directory anew, and open. */
static void narrow_held(struct index *index, const struct file_row *row, struct source_file *file)
{
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_WAY struct way then = {0};
    AUTO_WAY struct way now = {0};
    index_find_way(index, row, &then);
    way_find(index->options.source, directory, &now);
    for (size_t i = 0; i < then.count; i++) {
        const struct gate *old = &then.items[i];
        const struct gate *new = &now.items[i];
        if (old->owner != new->owner || old->group != new->group || (new->mode & ~old->mode & 011))
            rights_narrow(&(struct way){then.items + i, 1, 1}, file->fd, &file->status.stat);
    }
}

int index_open_owed(struct index *index, int consumer, const struct file_row *listed,
                    struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    uint64_t bit = 0;
    *file = (struct source_file){.directory = -1, .fd = -1};
    int result = begin_look(index, consumer, &bit);
    if (result == 0 && (result = file_row_numbered(index->database, listed->serial, &row)) == 0)
        result = row.id == listed->id && text_equals(row.path, listed->path)
                     ? check_owed(index, &row, bit)
                     : -ENOENT;
    if (result == 0 && row.state == ROW_HELD)
        result = holding_open(index, listed, file);
    if ((result = end_look(index, result)) < 0)
        return result;
    if (row.state == ROW_HELD) {
        narrow_held(index, &row, file);
        return 0;
    }
    result = source_file_find(index->options.source, listed->path, file);
    return result == 0 && !match_is_version(&row, &file->status) ? -ENOENT : result;
}

int index_open_held_directory(struct index *index, const char *path)
{
    return held_folder_open_directory(&index->holding.folder, path);
}

int index_list_of(struct index *index, int consumer, uid_t owner, int64_t after, size_t most,
                  struct file_rows *rows)
{
    uint64_t bit = 0;
    int result = begin_look(index, consumer, &bit);
    if (result == 0 && (!index->is_complete || index->is_renaming))
        result = -EAGAIN;
    if (result == 0)
        result = file_rows_find(
            index->database, SELECT_FILE_ROWS "INDEXED BY debts WHERE owner = ?4 AND " NEXT_SHOWN,
            PARAMETERS(INTEGER(after), INTEGER(bit), INTEGER(most), INTEGER(owner)), rows);
    return end_look(index, result);
}

static int acknowledge(struct index *index, int consumer, const struct file_row *row,
                       const char *place, bool unlinked)
{
    AUTO_FILE_ROW struct file_row before = {0};
    int64_t had = 0;
    GUARD(&index->lock);
    int slot = index_slot_of(index, consumer);
    if (slot < 0)
        return -ENOENT;
    const struct parameter *keys = PARAMETERS(INTEGER(row->id), INTEGER(consumer));
    int result = index_change(index);
    if (result == 0)
        result = query_value(index->database,
                             "SELECT 1 AS value FROM receipts WHERE id = ? AND consumer = ?", keys,
                             &had);
    if (result == 0)
        result =
            database_run(index->database,
                         "INSERT OR IGNORE INTO receipts (id, consumer, place) VALUES (?, ?, ?)",
                         PARAMETERS(INTEGER(row->id), INTEGER(consumer), TEXT(place)));
    if (result == 0)
        result = database_run(index->database, "DELETE FROM attempts WHERE id = ? AND consumer = ?",
                              keys);
    if (result == 0)
        result =
            database_run(index->database,
                         "UPDATE consumers SET acknowledged = acknowledged + ? WHERE number = ?",
                         PARAMETERS(INTEGER(!had), INTEGER(consumer)));
    if (result == 0 && (result = file_row_numbered(index->database, row->serial, &before)) == 0 &&
        before.serial) {
        AUTO_FILE_ROW struct file_row after = file_row_copy(&before);
        result = debts_settle(index, &before, &after, unlinked ? slot : -1);
    }
    if (index_check(index, result < 0 ? result : (result = index_commit(index))) < 0)
        return result;
    if (!had)
        bus_publish(
            index->options.bus,
            &(struct event){.kind = EVENT_ACKNOWLEDGED,
                            .path = before.path ? before.path : row->path,
                            .size = row->size,
                            .fd = -1,
                            .id = row->id,
                            .consumer = index->consumer_config->consumers.items[slot].name});
    index_notify(index);
    return 0;
}

int index_acknowledge(struct index *index, int consumer, const struct file_row *row, bool unlinked)
{
    AUTO_FREE char *place = file_row_shown_path(row);
    return acknowledge(index, consumer, row, place, unlinked);
}

int index_acknowledge_at(struct index *index, int consumer, const struct file_row *row,
                         const struct stored_copy *copy)
{
    return acknowledge(index, consumer, row, copy->path, false);
}

void index_list_owed(struct index *index, const struct source_file *file, struct strings *names)
{
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    const struct consumer_config *consumer_config = index->consumer_config;
    bool is_known = index->usable && file_row_at(index->database, file->path, &row) == 0 &&
                    match_is_version(&row, &file->status) && row.state == ROW_COMPLETED &&
                    row.stamp == consumer_config_stamp(consumer_config, file->path);
    const size_t count = is_known ? index->account_count : consumer_config->consumers.count;
    for (size_t i = 0; i < count; i++)
        if (is_known ? (row.owed & index->accounts[i].bit) != 0
                     : consumer_covers(&consumer_config->consumers.items[i], file->path))
            strings_add(names, is_known ? index->accounts[i].name
                                        : consumer_config->consumers.items[i].name);
}

static void add_debts(struct row *row, void *context)
{
    json_t *member = context;
    json_put(member, "owed_files", json_integer(column_integer(row, "files")));
    json_put(member, "owed_bytes", json_integer(column_integer(row, "bytes")));
    json_put(member, "held_files", json_integer(column_integer(row, "held_files")));
    json_put(member, "held_bytes", json_integer(column_integer(row, "held_bytes")));
    json_put(member, "oldest_age_seconds",
             json_integer(MAX(0, column_integer(row, "age")) / SECOND));
    json_put(member, "oldest_timestamp", json_integer(column_integer(row, "since") / SECOND));
}

static void add_counts(struct row *row, void *member)
{
    json_put(member, "acknowledged", json_integer(column_integer(row, "acknowledged")));
    json_put(member, "missed", json_integer(column_integer(row, "missed")));
}

#define COUNT_DEBTS                                                                                \
    "SELECT count(*) AS files, total(size) AS bytes, total(state = 4) AS held_files, "             \
    "total(size * (state = 4)) AS held_bytes, ?1 - min(since) AS age, "                            \
    "min(since) AS since FROM files INDEXED BY debts WHERE "

/* One that has left has no outbox, and its files may be pending under what is now the strategy. */
static int count_debts(struct index *index, const struct account *account, json_t *member)
{
    const bool has_left = account >= index->accounts + index->consumer_config->consumers.count;
    int result = database_query(
        index->database, has_left ? COUNT_DEBTS "owed AND owed & ?2" : COUNT_DEBTS IS_SHOWN,
        PARAMETERS(INTEGER(index_now(index)), INTEGER(account->bit)), add_debts, member);
    return result < 0
               ? result
               : database_query(index->database,
                                "SELECT acknowledged, missed FROM consumers WHERE number = ?",
                                PARAMETERS(INTEGER(account->number)), add_counts, member);
}

static json_t *describe_account(struct index *index, size_t slot, const char *kind)
{
    json_t *member =
        json_pack("{ss si si si si si si si si sn sn}", "kind", kind, "owed_files", 0, "owed_bytes",
                  0, "held_files", 0, "held_bytes", 0, "oldest_age_seconds", 0, "oldest_timestamp",
                  0, "acknowledged", 0, "missed", 0, "last_error", "last_error_time");
    if (!index->usable || count_debts(index, &index->accounts[slot], member) < 0 ||
        index->has_failed)
        json_put(member, "last_error",
                 json_text("consumers.db cannot be kept up to date; see the log"));
    return member;
}

void index_describe(struct index *index, json_t *object)
{
    static const char *const kinds[] = {"outbox", "command", "destination", "sink"};
    GUARD(&index->lock);
    size_t slot = 0;
    for (; slot < index->consumer_config->consumers.count; slot++) {
        const struct consumer *consumer = &index->consumer_config->consumers.items[slot];
        json_put(object, consumer->name, describe_account(index, slot, kinds[consumer->kind]));
    }
    for (; index->usable && slot < index->account_count; slot++)
        json_put(object, index->accounts[slot].name, describe_account(index, slot, "dropped"));
}
