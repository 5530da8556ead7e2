/* Who is owed a file, under which name, and telling of each change in that. */
#include "ship/index/index_private.h"

#include "base/text.h"
#include "base/time/calendar.h"
#include "files/completion/rotation.h"
#include "files/matching/naming.h"

static int64_t modified_ms(const struct file_row *row)
{
    return floor_div(row->modified_ns, NS_PER_MS);
}

static uint64_t shown_place(const struct file_row *row)
{
    AUTO_FREE char *path = file_row_shown_path(row);
    return place_of(path);
}

int debts_drop_name(struct index *index, struct file_row *row)
{
    int result =
        row->shown && row->serial > index->looked
            ? database_run(index->database, "DELETE FROM names WHERE place = ? AND serial = ?",
                           PARAMETERS(INTEGER(shown_place(row)), INTEGER(row->serial)))
            : 0;
    replace_string(&row->shown, NULL);
    return result;
}

/* 1 if its name is its own now, and 0 if another id has had it. */
static int claim_name(struct index *index, const struct file_row *row)
{
    int64_t owner = (int64_t)row->id;
    uint64_t place = shown_place(row);
    int result = query_value(index->database, "SELECT id AS value FROM names WHERE place = ?",
                             PARAMETERS(INTEGER(place)), &owner);
    if (result < 0 || (uint64_t)owner != row->id)
        return result;
    index->named = true;
    result =
        database_run(index->database,
                     "INSERT OR REPLACE INTO names (place, id, serial, used) VALUES (?, ?, ?, ?)",
                     PARAMETERS(INTEGER(place), INTEGER(row->id), INTEGER(row->serial),
                                INTEGER(index_now(index))));
    return result < 0 ? result : 1;
}

static int give_name(struct index *index, struct file_row *row)
{
    int result = 0;
    for (unsigned try = 0; result == 0; try++) {
        free(row->shown);
        row->shown =
            shown_name(path_name(row->path), (enum numbering)row->numbering, modified_ms(row), try);
        result = claim_name(index, row);
    }
    return MIN(result, 0);
}

int debts_hold_back(struct index *index, const struct file_row *row, uint64_t bit)
{
    int64_t found = 0;
    if (!row->marker)
        return 0;
    AUTO_FREE char *directory = path_directory(row->path);
    int result = query_value(index->database,
                             "SELECT 1 AS value FROM files INDEXED BY debts_by_folder "
 "WHERE folder = " FOLDER(?) " AND owed AND owed & ? AND NOT marker AND +state > 0 LIMIT 1",
                             PARAMETERS(TEXT(directory), INTEGER(bit)), &found);
    return result < 0 ? result : (int)found;
}

static void tell(const struct index *index, enum event_kind kind, const struct file_row *row,
                 size_t slot)
{
    if (slot >= index->consumer_config->consumers.count) /* it has no outbox */
        return;
    AUTO_FREE char *path = file_row_shown_path(row);
    bus_publish(index->options.bus, &(struct event){.kind = kind,
                                                    .path = path,
                                                    .size = row->size,
                                                    .fd = -1,
                                                    .id = row->id,
                                                    .consumer = index->accounts[slot].name});
}

/* Once a consumer has the last file of a directory. */
static int offer_markers(struct index *index, const struct file_row *last, size_t slot)
{
    AUTO_FILE_ROWS struct file_rows markers = {0};
    AUTO_FREE char *directory = path_directory(last->path);
    uint64_t bit = index->accounts[slot].bit;
    int result = file_rows_find(
        index->database,
        SELECT_FILE_ROWS "INDEXED BY owed_markers WHERE folder = " FOLDER(?) " AND marker AND owed AND owed & ?",
        PARAMETERS(TEXT(directory), INTEGER(bit)), &markers);
    for (size_t i = 0; result == 0 && i < markers.count; i++)
        if ((result = debts_hold_back(index, &markers.items[i], bit)) == 0)
            tell(index, EVENT_OFFERED, &markers.items[i], slot);
    return MIN(result, 0);
}

static uint64_t bits_shown(const struct file_row *row)
{
    return (row->state == ROW_COMPLETED || row->state == ROW_HELD) && !row->unread ? row->owed : 0;
}

static int tell_one(struct index *index, const struct file_row *before, const struct file_row *row,
                    size_t slot, bool silent)
{
    uint64_t bit = index->accounts[slot].bit;
    bool was = bits_shown(before) & bit;
    bool is = bits_shown(row) & bit;
    bool is_unchanged = was == is && (!is || shown_place(before) == shown_place(row));
    int held = is_unchanged ? 1 : debts_hold_back(index, row, bit);
    if (held == 0 && was && !silent)
        tell(index, EVENT_WITHDRAWN, before, slot);
    if (held == 0 && is)
        tell(index, EVENT_OFFERED, row, slot);
    bool has_left = (before->owed & bit) && !before->marker && before->state != ROW_PENDING &&
                    (!(row->owed & bit) || row->state == ROW_PENDING ||
                     !path_is_beside(before->path, row->path));
    return held >= 0 && has_left ? offer_markers(index, before, slot) : MIN(held, 0);
}

void debts_remember_path(const struct index *index, struct file_row *row, const char *earlier)
{
    if (row->former.count < MOST_FORMER_PATHS && !text_equals(earlier, row->path) &&
        (consumer_config_covering(index->consumer_config, earlier) &
         ~consumer_config_covering(index->consumer_config, row->path)))
        strings_intern(&row->former, earlier);
}

int debts_move_name(struct index *index, const struct file_row *before)
{
    AUTO_FILE_ROW struct file_row row = file_row_copy(before);
    int result = bits_shown(before) ? claim_name(index, before) : 0;
    if (result == 0) {
        replace_string(&row.shown, NULL);
        result = bits_shown(before) ? give_name(index, &row) : 0;
        result = result < 0 ? result : file_row_save(index->database, before, &row);
    }
    for (size_t slot = 0; result >= 0 && slot < index->consumer_config->consumers.count; slot++)
        result = tell_one(index, &(struct file_row){0}, &row, slot, false);
    return MIN(result, 0);
}

static int64_t completed_size(const struct file_row *row)
{
    return row->state == ROW_COMPLETED ? row->disk_size : 0;
}

static int store(struct index *index, const struct file_row *before, struct file_row *row,
                 int silent)
{
    if (row->state == ROW_HELD && !row->owed) {
        row->state = ROW_GONE;
        row->since = index_now(index);
    }
    if (row->state == ROW_GONE && row->unread) {
        digester_cancel(index->digester, row->serial);
        row->unread = false;
        row->key = 0;
    }
    int result = bits_shown(row) && !row->shown ? give_name(index, row) : 0;
    if (result < 0 || (result = file_row_save(index->database, before, row)) < 0)
        return result;
    index->completed_bytes += completed_size(row) - completed_size(before);
    index->follow(index, before, row);
    for (size_t slot = 0; result == 0 && slot < index->consumer_config->consumers.count; slot++)
        result = tell_one(index, before, row, slot, (int)slot == silent);
    return result;
}

struct receipts {
    const struct index *index;
    uint64_t bits;
};

static void add_receipt(struct row *row, void *context)
{
    struct receipts *receipts = context;
    const struct index *index = receipts->index;
    const int64_t number = column_integer(row, "consumer");
    for (size_t slot = 0; slot < index->account_count; slot++)
        receipts->bits |= index->accounts[slot].number == number ? index->accounts[slot].bit : 0;
}

/* One that has left the settings is owed nothing new. */
static bool is_covered(const struct index *index, size_t slot, const char *path)
{
    return slot < index->consumer_config->consumers.count &&
           consumer_covers(&index->consumer_config->consumers.items[slot], path);
}

/* Whether it lies in the olddir of a log that is. */
static bool is_covered_above(const struct index *index, size_t slot, const struct file_row *row)
{
    AUTO_FREE char *log = row->former.count > 0 ? log_path_above(row->path) : NULL;
    return log && strings_contain(&row->former, log) &&
           slot < index->consumer_config->consumers.count &&
           consumer_covers_log(&index->consumer_config->consumers.items[slot], row->path, log);
}

/* Of the rows with one id, each consumer is owed one: one that it covers, and that which it may
 * have seen already, or else a plain one. With `is_in_debt`, any will do, since rotation or
 * compression must not cancel a debt; a pending one keeps it for later, and is held if it goes. */
static int claim_of(const struct index *index, const struct file_row *row, size_t slot,
                    bool is_in_debt)
{
    bool covers = is_covered(index, slot, row->path) || is_covered_above(index, slot, row);
    bool has_it = row->owed & index->accounts[slot].bit;
    bool is_seen = has_it && row->serial <= index->looked;
    if (row->state == ROW_PENDING)
        return is_in_debt || (covers && row->is_nearly_completed);
    if (row->state == ROW_HELD)
        return !has_it || !is_in_debt ? 0 : is_seen ? 17 : 2;
    if (row->state != ROW_COMPLETED || !row->stamp || !(covers || is_in_debt))
        return 0;
    return 3 + has_it + 2 * !row->content.packing + 4 * is_seen + 8 * covers;
}

static bool was_covered(const struct index *index, size_t slot, const struct file_row *row)
{
    for (size_t i = 0; i < row->former.count; i++)
        if (is_covered(index, slot, row->former.items[i]))
            return true;
    return is_covered(index, slot, row->path);
}

/* A changed match cancels a debt only if it covers none of the names that the file has had. */
static bool has_debt(const struct index *index, const struct file_rows *family, size_t slot)
{
    const struct account *account = &index->accounts[slot];
    bool is_owed = false;
    bool stands = !account->has_new_scope;
    for (size_t i = 0; i < family->count; i++) {
        const struct file_row *row = &family->items[i];
        is_owed |= row->state != ROW_GONE && (row->owed & account->bit);
        stands = stands || was_covered(index, slot, row);
    }
    return is_owed && stands;
}

/* A bit for each row that the watcher has yet to lose. The debts of one that has gone before must
 * not pass to it. */
static uint64_t find_absent(const struct index *index, const struct file_rows *family)
{
    bool has_left = false;
    uint64_t absent = 0;
    for (size_t i = 0; i < family->count; i++)
        has_left |= family->items[i].owed && family->items[i].state > ROW_COMPLETED;
    for (size_t i = 0; has_left && i < MIN(family->count, (size_t)64); i++) {
        AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
        if (family->items[i].state <= ROW_COMPLETED && !family->items[i].owed &&
            is_not_there(source_file_find(index->options.source, family->items[i].path, &file)))
            absent |= UINT64_C(1) << i;
    }
    return absent;
}

static void share_out(const struct index *index, struct file_rows *family, size_t slot,
                      bool is_paid, uint64_t absent)
{
    uint64_t bit = index->accounts[slot].bit;
    bool is_in_debt = has_debt(index, family, slot);
    size_t best = family->count;
    int best_claim = 0;
    for (size_t i = 0; i < family->count; i++) {
        int claim = is_paid || (i < 64 && (absent >> i & 1))
                        ? 0
                        : claim_of(index, &family->items[i], slot, is_in_debt);
        best = claim > best_claim ? i : best;
        best_claim = MAX(best_claim, claim);
    }
    for (size_t i = 0; i < family->count; i++) {
        struct file_row *row = &family->items[i];
        /* What has vanished keeps its debts, until it is held or they are counted as missed. */
        bool stays = row->state == ROW_VANISHED && best == family->count && !is_paid;
        row->owed = i == best ? row->owed | bit : stays ? row->owed : row->owed & ~bit;
    }
}

int debts_settle(struct index *index, const struct file_row *before, struct file_row *row,
                 int silent)
{
    AUTO_FILE_ROWS struct file_rows family = {0};
    AUTO_FILE_ROWS struct file_rows earlier = {0};
    struct receipts receipts = {index, 0};
    ARRAY_PUSH(&family, file_row_copy(row));
    int result = row->has_copy
                     ? file_rows_find(index->database,
                                      SELECT_FILE_ROWS
                                      "INDEXED BY by_id WHERE id = ? AND has_copy AND serial <> ?",
                                      PARAMETERS(INTEGER(row->id), INTEGER(row->serial)), &family)
                     : 0;
    if (result == 0)
        result = database_query(index->database, "SELECT consumer FROM receipts WHERE id = ?",
                                PARAMETERS(INTEGER(row->id)), add_receipt, &receipts);
    for (size_t i = 0; i < family.count; i++)
        ARRAY_PUSH(&earlier, file_row_copy(i == 0 ? before : &family.items[i]));
    const uint64_t absent = find_absent(index, &family);
    for (size_t slot = 0; slot < index->account_count; slot++)
        share_out(index, &family, slot, receipts.bits & index->accounts[slot].bit, absent);
    for (size_t i = 0; result == 0 && i < family.count; i++)
        if (i == 0 || family.items[i].owed != earlier.items[i].owed)
            result = store(index, &earlier.items[i], &family.items[i], i == 0 ? silent : -1);
    return result;
}

int debts_give_up(struct index *index, const struct file_row *before, const char *why)
{
    AUTO_FILE_ROW struct file_row row = file_row_copy(before);
    int result = index_change(index);
    /* A marker goes when its directory is open again. */
    for (size_t slot = 0; result == 0 && !row.marker && slot < index->account_count; slot++) {
        const struct account *account = &index->accounts[slot];
        if (!(row.owed & account->bit))
            continue;
        log_limited(&index->misses, "%s %s, and the consumer %s has missed it", row.path, why,
                    account->name);
        bus_publish(index->options.bus, &(struct event){.kind = EVENT_MISSED,
                                                        .path = row.path,
                                                        .size = row.size,
                                                        .fd = -1,
                                                        .id = row.id,
                                                        .consumer = account->name});
        result = database_run(index->database,
                              "UPDATE consumers SET missed = missed + 1 WHERE number = ?",
                              PARAMETERS(INTEGER(account->number)));
    }
    row.state = ROW_GONE;
    row.since = before->state == ROW_HELD ? index_now(index) : row.since;
    return result < 0 ? result : debts_settle(index, before, &row, -1);
}

int debts_list_owners(struct index *index, struct serials *owners)
{
    for (int64_t owner = -1;;) {
        const int64_t last = owner;
        int result = query_value(index->database,
                                 "SELECT owner AS value FROM files INDEXED BY debts WHERE owed AND "
                                 "owner > ? ORDER BY owner LIMIT 1",
                                 PARAMETERS(INTEGER(last)), &owner);
        if (result < 0 || owner == last)
            return result;
        ARRAY_PUSH(owners, owner);
    }
}

/* For which a consumer that has left may come back for the files that have completed since. */
#define GRACE HOUR

static void read_departures(struct row *row, void *context)
{
    struct index *index = context;
    const int64_t last = column_integer(row, "last");
    index->first_departure = last ? column_integer(row, "first") : NEVER;
    if (last)
        timed_job_run_by(index->retry, column_integer(row, "first") + GRACE);
}

int debts_load_departures(struct index *index)
{
    return database_query(index->database,
                          "SELECT min(left_at) AS first, max(left_at) AS last FROM consumers "
                          "WHERE left_at > ?",
                          PARAMETERS(INTEGER(index_now(index) - GRACE)), read_departures, index);
}

int debts_note_returns(struct index *index)
{
    int result = index_change(index);
    for (size_t slot = 0; result == 0 && slot < index->consumer_config->consumers.count; slot++)
        result = database_run(index->database,
                              "UPDATE consumers SET left_at = 0 WHERE number = ? AND left_at",
                              PARAMETERS(INTEGER(index->accounts[slot].number)));
    return result < 0 ? result : debts_load_departures(index);
}
