/* What archives have of the files, and the manifests that say so. Each line stays here, so a
 * manifest that is lost can be written again, byte for byte. */
#include "ship/index/index_private.h"

#include "base/text.h"
#include "files/completion/rotation.h"

enum { LINES_IN_A_MANIFEST = 10000, LINES_IN_THE_RESERVE = 100 };

void manifest_text_free(struct manifest_text *manifest)
{
    free(manifest->path);
    buffer_free(&manifest->text);
}

char *index_log_of(struct index *index, const struct file_row *row, const struct source_file *file)
{
    struct judgement judgement;
    if (row->state == ROW_HELD)
        return log_path(row->path);
    completion_judge(index->options.completion, file, 0, &judgement);
    return completion_log_of(index->options.completion, file, &judgement);
}

int index_note_archived(struct index *index, uint64_t archive, const struct file_row *row,
                        const struct manifest_entry *entry)
{
    AUTO_FREE char *line = manifest_entry_format(entry);
    GUARD(&index->lock);
    int result = index->usable ? index_change(index) : -EIO;
    if (result == 0)
        result =
            database_run(index->database,
                         "INSERT INTO archived (archive, id, serial, log, modified, line) VALUES "
                         "(?, ?, ?, ?, ?, ?)",
                         PARAMETERS(INTEGER(archive), INTEGER(row->id), INTEGER(row->serial),
                                    TEXT(entry->log), INTEGER(entry->modified_ns), TEXT(line)));
    return index_check(index, result);
}

static void add_text(struct row *row, void *text)
{
    const struct slice bytes = column_bytes(row, "text");
    buffer_add(text, bytes.data, bytes.size);
}

struct stored_manifest {
    int64_t number;
    char *path;
    struct digest digest;
    struct buffer heading;
};

static void read_manifest(struct row *row, void *context)
{
    struct stored_manifest *manifest = context;
    AUTO_FREE char *digest = column_text(row, "digest");
    manifest->number = column_integer(row, "number");
    manifest->path = column_text(row, "path");
    manifest->digest = digest_parse(digest ? digest : "");
    add_text(row, &manifest->heading);
}

#define MANIFESTS "SELECT number, path, digest, heading AS text FROM manifests "

static int add_lines(struct index *index, uint64_t archive, int64_t number, struct buffer *text)
{
    return database_query(index->database,
                          "SELECT line AS text FROM archived INDEXED BY archived_by_manifest WHERE "
                          "archive = ? AND manifest = ? ORDER BY number",
                          PARAMETERS(INTEGER(archive), INTEGER(number)), add_text, text);
}

/* Gives the next manifest some of the lines that are in none. */
static int begin_manifest(struct index *index, uint64_t archive, const char *folder)
{
    struct stored_manifest last = {0};
    int result =
        database_query(index->database, MANIFESTS "WHERE archive = ? ORDER BY number DESC LIMIT 1",
                       PARAMETERS(INTEGER(archive)), read_manifest, &last);
    /* A chain stays in its folder though the host is renamed. */
    AUTO_FREE char *own = last.path ? path_directory(last.path) : xstrdup(folder);
    const int64_t number = last.number + 1;
    const int most =
        database_is_short_of_room(index->database) ? LINES_IN_THE_RESERVE : LINES_IN_A_MANIFEST;
    AUTO_FREE char *heading =
        manifest_heading_format(&(struct manifest_heading){number, last.digest});
    AUTO_BUFFER struct buffer text = {0};
    free(last.path);
    buffer_free(&last.heading);
    buffer_add_text(&text, heading);
    if (result < 0 || (result = index_change(index)) < 0)
        return result;
    result = database_run(index->database,
                          "UPDATE archived SET manifest = ? WHERE number IN (SELECT number FROM "
                          "archived INDEXED BY archived_by_manifest WHERE archive = ? AND "
                          "manifest = 0 ORDER BY number LIMIT ?)",
                          PARAMETERS(INTEGER(number), INTEGER(archive), INTEGER(most)));
    if (result < 0 || (result = add_lines(index, archive, number, &text)) < 0)
        return result;
    const struct digest digest = sha256_of(buffer_slice(&text));
    const struct digest_text shown = digest_format(&digest);
    AUTO_FREE char *path = manifest_path(own, number, &digest);
    result = database_run(
        index->database,
        "INSERT INTO manifests (archive, number, path, digest, heading, "
        "is_stored) VALUES (?, ?, ?, ?, ?, 0)",
        PARAMETERS(INTEGER(archive), INTEGER(number), TEXT(path), TEXT(shown.text), TEXT(heading)));
    return result < 0 ? result : index_commit(index);
}

static int find_unlisted(struct index *index, uint64_t archive, int64_t *found)
{
    *found = 0;
    return query_value(index->database,
                       "SELECT 1 AS value FROM archived INDEXED BY archived_by_manifest WHERE "
                       "archive = ? AND manifest = 0 LIMIT 1",
                       PARAMETERS(INTEGER(archive)), found);
}

int index_read_manifest(struct index *index, uint64_t archive, int64_t number,
                        struct manifest_text *manifest)
{
    struct stored_manifest found = {0};
    GUARD(&index->lock);
    int result =
        !index->usable
            ? -EIO
            : database_query(index->database, MANIFESTS "WHERE archive = ? AND number = ?",
                             PARAMETERS(INTEGER(archive), INTEGER(number)), read_manifest, &found);
    *manifest = (struct manifest_text){found.path, found.heading};
    return result < 0 ? result : add_lines(index, archive, number, &manifest->text);
}

int index_gather_manifests(struct index *index, uint64_t archive, const char *folder)
{
    GUARD(&index->lock);
    if (!index->usable)
        return -EIO;
    int64_t unlisted = 0;
    int result = 0;
    while (result == 0 && (result = find_unlisted(index, archive, &unlisted)) == 0 && unlisted > 0)
        result = begin_manifest(index, archive, folder);
    return index_check(index, result);
}

int index_next_manifest(struct index *index, uint64_t archive, struct manifest_text *manifest)
{
    int64_t number = 0;
    mutex_lock(&index->lock);
    int result = !index->usable
                     ? -EIO
                     : query_value(index->database,
                                   "SELECT number AS value FROM manifests INDEXED BY unstored "
                                   "WHERE archive = ? AND NOT is_stored ORDER BY number LIMIT 1",
                                   PARAMETERS(INTEGER(archive)), &number);
    mutex_unlock(&index->lock);
    /* Synced, or after a power cut its number would be given to another. */
    if (result < 0 || !number ||
        (result = index_read_manifest(index, archive, number, manifest)) < 0 ||
        (result = database_sync(index->database)) < 0)
        return result;
    return 1;
}

int index_note_manifest(struct index *index, uint64_t archive, const char *path, bool is_stored)
{
    int64_t found = 0;
    const struct parameter *parameters =
        PARAMETERS(INTEGER(archive), INTEGER(strtoll(path_name(path), NULL, 10)), TEXT(path));
    GUARD(&index->lock);
    int result = index->usable ? index_change(index) : -EIO;
    if (result == 0)
        result = query_value(
            index->database,
            "SELECT 1 AS value FROM manifests WHERE archive = ? AND number = ? AND path = ?",
            parameters, &found);
    if (result == 0)
        result = database_run(
            index->database,
            is_stored
                ? "UPDATE manifests SET is_stored = 1 WHERE archive = ? AND number = ? AND path = ?"
                : "UPDATE manifests SET is_stored = 0 WHERE archive = ? AND number = ? AND path = "
                  "?",
            parameters);
    if (index_check(index, result < 0 ? result : (result = index_commit(index))) < 0)
        return result;
    index_notify(index);
    return (int)found;
}

static void add_path(struct row *row, void *paths)
{
    ARRAY_PUSH((struct strings *)paths, column_text(row, "path"));
}

int index_list_manifests(struct index *index, uint64_t archive, struct strings *paths)
{
    GUARD(&index->lock);
    return !index->usable ? -EIO
                          : database_query(index->database,
                                           "SELECT path FROM manifests WHERE archive = ? AND "
                                           "is_stored AND number > 0",
                                           PARAMETERS(INTEGER(archive)), add_path, paths);
}

struct archived {
    char *line;
    bool is_listed;
    int64_t manifest;
};

static void read_archived(struct row *row, void *context)
{
    *(struct archived *)context =
        (struct archived){column_text(row, "line"), column_integer(row, "is_listed") != 0,
                          column_integer(row, "manifest")};
}

static int number_of(const struct index *index, const char *consumer)
{
    for (size_t slot = 0; index->usable && slot < index->account_count; slot++)
        if (text_equals(index->accounts[slot].name, consumer))
            return index->accounts[slot].number;
    return -EIO;
}

int index_find_archived(struct index *index, const char *consumer, uint64_t archive, uint64_t id,
                        char **line, int64_t *manifest)
{
    struct archived found = {0};
    int64_t has_receipt = 0;
    GUARD(&index->lock);
    int result = number_of(index, consumer);
    if (result >= 0)
        result = query_value(index->database,
                             "SELECT 1 AS value FROM receipts WHERE id = ? AND consumer = ?",
                             PARAMETERS(INTEGER(id), INTEGER(result)), &has_receipt);
    if (result < 0 || !has_receipt)
        return result < 0 ? result : ARCHIVED_NOT;
    result = database_query(
        index->database,
        "SELECT line, manifest, (SELECT is_stored FROM manifests WHERE manifests.archive = "
        "archived.archive "
        "AND manifests.number = manifest AND manifest) AS is_listed FROM archived INDEXED BY "
        "archived_by_id WHERE id = ? AND archive = ? ORDER BY number DESC LIMIT 1",
        PARAMETERS(INTEGER(id), INTEGER(archive)), read_archived, &found);
    *line = found.line;
    *manifest = found.manifest;
    return result < 0 ? result : found.line && !found.is_listed ? ARCHIVED_UNLISTED : ARCHIVED;
}

static void add_line(struct row *row, void *lines)
{
    ARRAY_PUSH((struct strings *)lines, column_text(row, "line"));
}

int index_list_archived(struct index *index, uint64_t archive, const char *directory,
                        const char *name, struct strings *lines)
{
    AUTO_FREE char *first = xasprintf("%s%s", directory, *directory ? "/" : "");
    AUTO_FREE char *end = xasprintf("%s\xff\xff", first);
    GUARD(&index->lock);
    return !index->usable
               ? -EIO
               : database_query(
                     index->database,
                     "SELECT line FROM archived INDEXED BY archived_by_log WHERE log >= ?1 AND log "
                     "< ?2 AND +archive = ?3 "
                     "AND (length(?4) = 0 OR substr(log, -length(?4)) = ?4) ORDER BY +number DESC",
                     PARAMETERS(TEXT(first), TEXT(end), INTEGER(archive), TEXT(name)), add_line,
                     lines);
}

int64_t index_last_archived(struct index *index, const char *log, int64_t before_ns)
{
    int64_t modified_ns = 0;
    GUARD(&index->lock);
    if (index->usable) /* after a failure it is as if there were none */
        (void)query_value(
            index->database,
            "SELECT max(modified) AS value FROM archived WHERE log = ? AND modified < ?",
            PARAMETERS(TEXT(log), INTEGER(before_ns)), &modified_ns);
    return modified_ns;
}

static void describe_held(struct index *index, const struct file_row *row, json_t *files,
                          const char *outboxes)
{
    size_t slot = 0;
    while (slot < index->consumer_config->consumers.count &&
           !(row->owed & index->accounts[slot].bit))
        slot++;
    AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
    if (slot == index->consumer_config->consumers.count || !row->shown ||
        holding_open(index, row, &file) < 0)
        return;
    AUTO_MANIFEST_ENTRY struct manifest_entry entry = {.path = file_row_shown_path(row),
                                                       .source = xstrdup(row->path),
                                                       .log = log_path(row->path),
                                                       .id = row->id,
                                                       .stored_size = row->size,
                                                       .digest = row->content.digest,
                                                       .stored_digest = row->content.stored_digest,
                                                       .modified_ns = row->modified_ns,
                                                       .earliest = NEVER,
                                                       .latest = NEVER};
    manifest_entry_add_stamp(&entry, file.fd);
    AUTO_FREE char *line = manifest_entry_format(&entry);
    AUTO_FREE char *outbox = path_join(outboxes, index->accounts[slot].name);
    json_push(files, json_pack("{so so sb}", "destination", json_text(outbox), "line",
                               json_text(line), "held", true));
}

int index_describe_held(struct index *index, const char *outboxes, json_t *files)
{
    AUTO_FILE_ROWS struct file_rows rows = {0};
    GUARD(&index->lock);
    int result = index->usable ? file_rows_find(index->database,
                                                SELECT_FILE_ROWS "INDEXED BY held WHERE state = 4",
                                                NULL, &rows)
                               : 0;
    for (size_t i = 0; i < rows.count; i++)
        describe_held(index, &rows.items[i], files, outboxes);
    return result;
}

int64_t index_archived_serial(struct index *index, uint64_t archive, uint64_t id)
{
    int64_t serial = 0;
    GUARD(&index->lock);
    int result = !index->usable ? -EIO
                                : query_value(index->database,
                                              "SELECT serial AS value FROM archived INDEXED BY "
                                              "archived_by_id WHERE id = ? AND archive = ?",
                                              PARAMETERS(INTEGER(id), INTEGER(archive)), &serial);
    return result < 0 ? result : serial;
}

static int owe_again(struct index *index, int consumer, int64_t serial)
{
    AUTO_FILE_ROW struct file_row before = {0};
    int64_t is_owed = 0;
    int result = index_change(index);
    if (result < 0 || (result = file_row_numbered(index->database, serial, &before)) < 0 ||
        !before.serial)
        return result;
    AUTO_FILE_ROW struct file_row row = file_row_copy(&before);
    result = database_run(index->database, "DELETE FROM receipts WHERE id = ? AND consumer = ?",
                          PARAMETERS(INTEGER(row.id), INTEGER(consumer)));
    if (result < 0 || (result = debts_settle(index, &before, &row, -1)) < 0)
        return result;
    result = query_value(index->database,
                         "SELECT 1 AS value FROM files WHERE serial = ? AND owed UNION ALL SELECT "
                         "1 FROM files INDEXED BY by_id WHERE id = ? AND has_copy AND owed",
                         PARAMETERS(INTEGER(serial), INTEGER(row.id)), &is_owed);
    return result < 0 ? result : (int)is_owed;
}

int index_owe_again(struct index *index, const char *consumer, int64_t serial)
{
    GUARD(&index->lock);
    const int number = number_of(index, consumer);
    int result = number < 0 ? number : owe_again(index, number, serial);
    int failure = index_check(index, result < 0 ? result : index_commit(index));
    index_notify(index);
    return failure < 0 ? failure : result;
}

int archived_open(struct index *index, uint64_t archive, int consumer)
{
    int64_t is_known = 0;
    const struct parameter *own = PARAMETERS(INTEGER(consumer));
    int result =
        query_value(index->database, "SELECT 1 AS value FROM manifests WHERE archive = ? LIMIT 1",
                    PARAMETERS(INTEGER(archive)), &is_known);
    if (result < 0 || is_known)
        return result;
    result = database_run(index->database,
                          "UPDATE files SET stamp = 0 WHERE state = 1 AND NOT marker AND EXISTS "
                          "(SELECT 1 FROM receipts WHERE receipts.id = files.id AND consumer = ?)",
                          own);
    if (result == 0)
        result = database_run(index->database,
                              "DELETE FROM receipts WHERE consumer = ? AND id IN (SELECT id FROM "
                              "files WHERE state = 1 AND NOT marker)",
                              own);
    return result < 0
               ? result
               : database_run(index->database,
                              "INSERT INTO manifests (archive, number, is_stored) VALUES (?, 0, 1)",
                              PARAMETERS(INTEGER(archive)));
}
