/* The watcher's passes, as the index takes them: what is left to do at the end of each. */
#include "ship/index/index_private.h"

#include "base/units.h"

#define GONE_ARE_KEPT (30 * DAY)
#define NAMES_ARE_KEPT (400 * DAY) /* a yearly report does not get last year's name */
/* So that a file which is not small mostly shows in outboxes at once, and no one waits for it. */
#define READ_IN_A_PASS (8 * MIB)

enum { ROWS_AT_A_TIME = 1000 };

static void saw(void *context, const struct source_file *file, const struct judgement *judgement,
                enum activity activity, struct sighting *sighting)
{
    struct index *index = context;
    if (is_temporary(file->path))
        return;
    GUARD(&index->lock);
    if (index_takes_news(index))
        index_check(index, intake_take(index, file, judgement, activity, sighting));
}

static int lose(struct index *index, const struct file_row *row)
{
    int result = row->serial && row->state <= ROW_COMPLETED ? index_change(index) : 1;
    return result != 0 ? MIN(result, 0)
                       : intake_retire(index, row, hash_take(&index->replayed, row->file) != NULL);
}

static void lost(void *context, const char *path)
{
    struct index *index = context;
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    if (index_takes_news(index) &&
        index_check(index, file_row_at(index->database, path, &row)) == 0)
        index_check(index, lose(index, &row));
    /* This may be the new name of what has vanished, left again for a third. */
    index->has_vanished |= index->had_vanished;
}

static void lost_directory(void *context, const char *path)
{
    struct index *index = context;
    GUARD(&index->lock);
    strings_add(&index->unswept, path);
}

/* For the directories at and below the path ?1. In ASCII, '0' follows '/'. */
#define AT_OR_BELOW                                                                                \
    "(path = ?1 OR (path > CAST(?1 || '/' AS BLOB) AND path < CAST(?1 || '0' AS BLOB)))"

/* In the order of the table, so that changing them all writes each of its pages once. */
static int list_folder(struct index *index, int64_t folder, struct serials *serials)
{
    return serials_find(index->database,
                        "SELECT serial AS value FROM files INDEXED BY by_name WHERE folder = ? "
                        "AND state < 2 ORDER BY serial",
                        PARAMETERS(INTEGER(folder)), serials);
}

/* So that a changed match cancels no debt that the old path gave rise to. */
static int remember_old_path(struct index *index, struct file_row *row, const char *from,
                             const char *to)
{
    const char *below = to && row->owed ? path_below(to, row->path) : NULL;
    if (!below)
        return 0;
    AUTO_FILE_ROW struct file_row before = file_row_copy(row);
    AUTO_FREE char *earlier = path_join(from, below);
    debts_remember_path(index, row, earlier);
    return row->former.count > before.former.count ? file_row_save(index->database, &before, row)
                                                   : 0;
}

/* Registers the names of a directory's files under its new path, where some may be taken. */
static int rename_in_outboxes(struct index *index, int64_t folder, const char *from, const char *to)
{
    AUTO_SERIALS struct serials serials = {0};
    int result = list_folder(index, folder, &serials);
    for (size_t i = 0; result == 0 && i < serials.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        if (i % ROWS_AT_A_TIME == ROWS_AT_A_TIME - 1 && !index_pause_for_others(index))
            return 0;
        if ((result = index_change(index)) == 0 &&
            (result = file_row_numbered(index->database, serials.items[i], &row)) == 0 &&
            (result = remember_old_path(index, &row, from, to)) == 0 && row.shown)
            result = debts_move_name(index, &row);
    }
    if (result < 0 || (result = index_change(index)) < 0)
        return result;
    return database_run(index->database, "UPDATE folders SET is_renamed = 0 WHERE number = ?",
                        PARAMETERS(INTEGER(folder)));
}

/* The two paths are NULL if they are not known. */
static int finish_renames(struct index *index, const char *from, const char *to)
{
    AUTO_SERIALS struct serials folders = {0};
    int result = serials_find(
        index->database, "SELECT number AS value FROM folders INDEXED BY renamed WHERE is_renamed",
        NULL, &folders);
    index->is_renaming = true;
    for (size_t i = 0; result == 0 && i < folders.count && index_takes_news(index); i++)
        result = rename_in_outboxes(index, folders.items[i], from, to);
    index->is_renaming = false;
    return result;
}

/* A directory that has held files, or whose new path has rows already, stays behind, and its files
 * follow one by one. */
static void moved_directory(void *context, const char *from, const char *to)
{
    struct index *index = context;
    GUARD(&index->lock);
    strings_add(&index->unswept, from);
    strings_add(&index->unswept, to);
    if (!index_takes_news(index))
        return;
    int result = index_change(index);
    if (result == 0)
        result = database_run(index->database,
                              "UPDATE OR IGNORE folders SET is_renamed = 1, path = CAST(?2 || "
                              "substr(path, length(?1) + 1) AS BLOB) WHERE " AT_OR_BELOW
                              " AND NOT EXISTS (SELECT 1 FROM files INDEXED BY debts_by_folder "
                              "WHERE folder = number AND owed AND +state = 4)",
                              PARAMETERS(TEXT(from), TEXT(to)));
    index_check(index, result < 0 ? result : finish_renames(index, from, to));
}

/* What cannot be looked at is not absent. */
static bool is_absent(int directory, const char *path)
{
    struct file_status status;
    int result = directory < 0 ? directory : file_status_at(directory, path_name(path), &status);
    return result == 0 ? !S_ISREG(status.stat.st_mode) : is_not_there(result);
}

/* Lets go of the lock while it looks at the source. */
static int sweep_some(struct index *index, const int64_t *serials, size_t count)
{
    AUTO_FILE_ROWS struct file_rows rows = {0};
    AUTO_SERIALS struct serials absent = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++)
        result = file_rows_find(index->database, SELECT_FILE_ROWS "WHERE serial = ?",
                                PARAMETERS(INTEGER(serials[i])), &rows);
    if (result < 0 || rows.count == 0)
        return result;
    AUTO_FREE char *path = path_directory(rows.items[0].path);
    mutex_unlock(&index->lock);
    AUTO_CLOSE int directory = open_beneath(index->options.source, path, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < rows.count; i++)
        if (is_absent(directory, rows.items[i].path))
            ARRAY_PUSH(&absent, rows.items[i].serial);
    mutex_lock(&index->lock);
    for (size_t i = 0; result == 0 && i < absent.count && index_takes_news(index); i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        if ((result = file_row_numbered(index->database, absent.items[i], &row)) == 0)
            result = lose(index, &row);
    }
    return result;
}

/* Finds the files at or below `path` that went while no one was watching. One that is newer than
 * `last` has just been seen. */
static int sweep(struct index *index, const char *path, int64_t last)
{
    AUTO_SERIALS struct serials folders = {0};
    int result = *path ? serials_find(index->database,
                                      "SELECT number AS value FROM folders WHERE " AT_OR_BELOW,
                                      PARAMETERS(TEXT(path)), &folders)
                       : serials_find(index->database, "SELECT number AS value FROM folders", NULL,
                                      &folders);
    for (size_t i = 0; result == 0 && i < folders.count && index_takes_news(index); i++) {
        AUTO_SERIALS struct serials serials = {0};
        result = list_folder(index, folders.items[i], &serials);
        while (serials.count > 0 && serials.items[serials.count - 1] > last)
            serials.count--;
        for (size_t at = 0; result == 0 && at < serials.count && index_takes_news(index);
             at += ROWS_AT_A_TIME)
            result = sweep_some(index, serials.items + at,
                                MIN(serials.count - at, (size_t)ROWS_AT_A_TIME));
    }
    return result;
}

/* Rotation may have given it another number as well, but has kept its time. */
static int has_packed_successor(struct index *index, const struct file_row *row)
{
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_FILE_ROWS struct file_rows rows = {0};
    const int64_t second = row->modified_ns / NS_PER_SECOND * NS_PER_SECOND;
    int result = file_rows_find(
        index->database,
        SELECT_FILE_ROWS "INDEXED BY by_name WHERE folder = " FOLDER(?1) " AND state <= 1 AND modified IN (?2, ?3)",
        PARAMETERS(TEXT(directory), INTEGER(row->modified_ns), INTEGER(second)), &rows);
    for (size_t i = 0; result == 0 && i < rows.count; i++)
        result = packing_of_name(rows.items[i].path) != PACKING_NONE &&
                 (rows.items[i].owed & row->owed) == row->owed &&
                 is_same_log(path_name(rows.items[i].path), path_name(row->path));
    return result;
}

/* 1 for a log that was compressed before it was ever offered, so that its copy will be. */
static int was_compressed_unread(struct index *index, const struct file_row *row)
{
    int result = 0;
    if (row->key)
        return 0;
    for (enum packing packing = PACKING_GZIP; result == 0 && packing < PACKING_COUNT; packing++) {
        AUTO_FREE char *path = xasprintf("%s%s", row->path, packing_extension(packing));
        AUTO_FILE_ROW struct file_row copy = {0};
        if ((result = file_row_at(index->database, path, &copy)) == 0)
            result = (copy.owed & row->owed) == row->owed &&
                     copy.modified_ns / NS_PER_SECOND >= row->modified_ns / NS_PER_SECOND;
    }
    return result != 0 ? result : has_packed_successor(index, row);
}

static int hold_or_miss(struct index *index, const struct file_row *row)
{
    int result = row->owed ? was_compressed_unread(index, row) : 0;
    if (result > 0)
        return (result = index_change(index)) < 0 ? result : intake_retire(index, row, true);
    if (result == 0 && (result = holding_begin(index, row)) == 0)
        result = debts_give_up(index, row, "is gone");
    return result;
}

/* Each is held or missed, but for those whose copy may be among the files that are being read. */
static int settle_vanished(struct index *index)
{
    AUTO_SERIALS struct serials serials = {0};
    int result = serials_find(
        index->database,
        "SELECT serial AS value FROM files INDEXED BY vanished WHERE state = 2 ORDER BY +serial",
        NULL, &serials);
    index->awaits_copies = false;
    for (size_t i = 0; result >= 0 && i < serials.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        if (i % ROWS_AT_A_TIME == ROWS_AT_A_TIME - 1 && !index_pause_for_others(index))
            break;
        if ((result = file_row_numbered(index->database, serials.items[i], &row)) < 0)
            break;
        result = intake_is_reading_beside(index, row.path);
        index->awaits_copies |= result > 0;
        if (result == 0)
            result = hold_or_miss(index, &row);
    }
    return MIN(result, 0);
}

/* Its receipts go with the last row of an id, and a directory with its last file. */
static int forget(struct index *index, const struct file_row *row)
{
    AUTO_FREE char *directory = path_directory(row->path);
    int64_t copies = 0;
    int64_t is_archived = 0;
    int result = index_change(index);
    if (result == 0)
        result =
            query_value(index->database, "SELECT 1 AS value FROM archived WHERE id = ? LIMIT 1",
                        PARAMETERS(INTEGER(row->id)), &is_archived);
    if (result == 0 && is_archived) /* it may be restored at any time */
        return database_run(index->database, "UPDATE files SET since = ? WHERE serial = ?",
                            PARAMETERS(INTEGER(index_now(index)), INTEGER(row->serial)));
    if (result == 0)
        result = database_run(index->database, "DELETE FROM files WHERE serial = ?",
                              PARAMETERS(INTEGER(row->serial)));
    if (result == 0)
        result = database_run(index->database,
                              "DELETE FROM folders WHERE path = ? AND NOT EXISTS (SELECT 1 FROM "
                              "files INDEXED BY by_name WHERE folder = number)",
                              PARAMETERS(TEXT(directory)));
    if (result == 0)
        result = query_value(
            index->database,
            "SELECT count(*) AS value FROM files INDEXED BY by_id WHERE id = ? AND has_copy",
            PARAMETERS(INTEGER(row->id)), &copies);
    if (result < 0 || copies > 0)
        return result;
    result = database_run(index->database, "DELETE FROM receipts WHERE id = ?",
                          PARAMETERS(INTEGER(row->id)));
    return result < 0 ? result
                      : database_run(index->database, "DELETE FROM attempts WHERE id = ?",
                                     PARAMETERS(INTEGER(row->id)));
}

/* One that is still in use, or of unknown age, gets another term. */
static int forget_name(struct index *index, int64_t place)
{
    int result = index_change(index);
    if (result == 0)
        result = database_run(index->database,
                              "DELETE FROM names WHERE place = ? AND used AND NOT EXISTS (SELECT 1 "
                              "FROM files WHERE files.serial = names.serial)",
                              PARAMETERS(INTEGER(place)));
    return result < 0 ? result
                      : database_run(index->database, "UPDATE names SET used = ? WHERE place = ?",
                                     PARAMETERS(INTEGER(index_now(index)), INTEGER(place)));
}

/* A few at a time, with another pass if there are more. */
static int forget_old(struct index *index)
{
    AUTO_FILE_ROWS struct file_rows rows = {0};
    AUTO_SERIALS struct serials names = {0};
    int result = file_rows_find(
        index->database, SELECT_FILE_ROWS "INDEXED BY gone WHERE state = 3 AND since < ? LIMIT ?",
        PARAMETERS(INTEGER(index_now(index) - GONE_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)), &rows);
    for (size_t i = 0; result == 0 && i < rows.count; i++)
        result = forget(index, &rows.items[i]);
    if (result == 0 && rows.count < ROWS_AT_A_TIME)
        result = serials_find(
            index->database,
            "SELECT place AS value FROM names INDEXED BY names_by_use WHERE used < ? LIMIT ?",
            PARAMETERS(INTEGER(index_now(index) - NAMES_ARE_KEPT), INTEGER(ROWS_AT_A_TIME)),
            &names);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = forget_name(index, names.items[i]);
    index->has_more_to_forget = MAX(rows.count, names.count) == ROWS_AT_A_TIME;
    return result;
}

/* Works out again who is owed a file that this pass has not met. */
static int settle_numbered(struct index *index, int64_t serial, bool is_marker)
{
    AUTO_FILE_ROW struct file_row before = {0};
    int result = file_row_numbered(index->database, serial, &before);
    if (result < 0 || !before.serial || (!is_marker && before.state != ROW_HELD) ||
        (result = index_change(index)) < 0)
        return result;
    AUTO_FILE_ROW struct file_row row = file_row_copy(&before);
    if (is_marker)
        row.stamp = consumer_config_stamp(index->consumer_config, row.path);
    return debts_settle(index, &before, &row, -1);
}

static int offer_markers(struct index *index)
{
    int result = 0;
    while (result == 0 && index->markers.count > 0)
        result = settle_numbered(index, index->markers.items[--index->markers.count], true);
    return result;
}

static int settle_held(struct index *index)
{
    AUTO_SERIALS struct serials held = {0};
    int result = holding_list(index, &held);
    for (size_t i = 0; result == 0 && i < held.count; i++)
        result = settle_numbered(index, held.items[i], false);
    return result;
}

/* Every file of the source has been compared with the consumers' matches now. */
static int settle_scopes(struct index *index)
{
    bool has_any = false;
    for (size_t slot = 0; slot < index->consumer_config->consumers.count; slot++)
        has_any |= index->accounts[slot].has_new_scope;
    int result = has_any ? settle_held(index) : 0;
    for (size_t slot = 0; result == 0 && slot < index->consumer_config->consumers.count; slot++) {
        struct account *account = &index->accounts[slot];
        if (account->has_new_scope && (result = index_change(index)) == 0)
            result = database_run(
                index->database, "UPDATE consumers SET scope = ? WHERE number = ?",
                PARAMETERS(INTEGER(consumer_scope(&index->consumer_config->consumers.items[slot])),
                           INTEGER(account->number)));
        account->has_new_scope = false;
    }
    return result;
}

static int end_pass(struct index *index, bool whole, const struct strings *unswept)
{
    int result = whole ? sweep(index, "", index->serial_before_pass) : 0;
    for (size_t i = 0; result == 0 && i < unswept->count; i++)
        result = sweep(index, unswept->items[i], INT64_MAX);
    if (result < 0 || !index_takes_news(index) || (result = offer_markers(index)) < 0)
        return result;
    /* A pass may see that a file is gone before it hears of the new name, but the next has. */
    if (!index->has_vanished && (whole || index->had_vanished || index->awaits_copies) &&
        ((result = settle_vanished(index)) < 0 || !index_takes_news(index)))
        return result;
    if (whole && !index->is_complete &&
        ((result = holding_reconcile(index)) < 0 || (result = holding_pin_all(index)) < 0))
        return result;
    if ((result = holding_end_pass(index)) < 0 || !index_takes_news(index))
        return result;
    if (whole && ((result = settle_scopes(index)) < 0 || (result = debts_note_returns(index)) < 0))
        return result;
    if ((result = forget_old(index)) < 0 || (result = index_commit(index)) < 0)
        return result;
    index->is_complete |= whole;
    index->has_failed &= !whole;
    return whole ? index_set_cache(index, false) : 0;
}

static bool end(void *context, bool whole)
{
    struct index *index = context;
    GUARD(&index->lock);
    AUTO_STRINGS struct strings unswept = index->unswept;
    index->unswept = (struct strings){0};
    index->has_more_to_forget = false;
    if (index_takes_news(index))
        index_check(index, end_pass(index, whole, &unswept));
    index->had_vanished = index->has_vanished;
    index->has_vanished = index->is_in_pass = false;
    index_notify(index);
    return index->had_vanished || index->has_more_to_forget;
}

static void begin(void *context, bool whole)
{
    struct index *index = context;
    GUARD(&index->lock);
    index->is_in_pass = true;
    index->reading_budget = READ_IN_A_PASS;
    index->serial_before_pass = index->last_serial;
    index->is_completing |= whole && index->usable;
    /* A crash may have cut a rename short. */
    if (whole && index->usable && index_check(index, index_set_cache(index, true)) == 0)
        index_check(index, finish_renames(index, NULL, NULL));
    if (whole && !index->is_complete && index_takes_news(index)) /* the scan may take long */
        index_check(index, holding_pin_all(index));
}

static bool is_needed(void *context)
{
    return ((const struct index *)context)->is_needed;
}

struct source_observer passes_observer(struct index *index)
{
    return (struct source_observer){index, is_needed,      begin,           saw,
                                    lost,  lost_directory, moved_directory, end};
}
