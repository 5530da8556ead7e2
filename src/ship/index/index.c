/* The index's beginning and end, its consumers, and what retention asks of it. */
#include "ship/index/index_private.h"

#include <unistd.h>

#include "base/text.h"
#include "base/time/timespec.h"
#include "base/units.h"
#include "files/matching/content.h"
#include "state/shared_state.h"

struct known {
    struct index *index;
    ARRAY(struct account) dropped;
    uint64_t taken; /* bits */
};

static void read_account(struct row *row, void *context)
{
    struct known *known = context;
    struct index *index = known->index;
    struct account account = {.number = (int)column_integer(row, "number"),
                              .bit = (uint64_t)column_integer(row, "bit")};
    AUTO_FREE char *name = column_text(row, "name");
    text_format(account.name, sizeof account.name, "%s", name);
    for (size_t i = 0; i < index->consumer_config->consumers.count; i++) {
        if (text_equals(index->consumer_config->consumers.items[i].name, name)) {
            index->accounts[i] = account;
            index->accounts[i].has_new_scope =
                (uint64_t)column_integer(row, "scope") !=
                consumer_scope(&index->consumer_config->consumers.items[i]);
            known->taken |= account.bit;
            return;
        }
    }
    if (account.bit)
        ARRAY_PUSH(&known->dropped, account);
}

/* Its receipts stay, in case it comes back. */
static int close_account(struct index *index, struct account account)
{
    int result = database_run(
        index->database, "UPDATE files SET owed = owed & ~?1, stamp = 0 WHERE owed AND owed & ?1",
        PARAMETERS(INTEGER(account.bit)));
    return result < 0
               ? result
               : database_run(index->database, "UPDATE consumers SET bit = 0 WHERE number = ?",
                              PARAMETERS(INTEGER(account.number)));
}

static int open_account(struct index *index, size_t slot, uint64_t *taken)
{
    int64_t number = 0;
    uint64_t bit = ~*taken & (*taken + 1);
    const char *name = index->consumer_config->consumers.items[slot].name;
    if (!bit)
        return -EUSERS;
    int result = database_run(index->database,
                              "INSERT INTO consumers (name, bit) VALUES (?1, ?2) ON CONFLICT "
                              "(name) DO UPDATE SET bit = ?2",
                              PARAMETERS(TEXT(name), INTEGER(bit)));
    if (result == 0)
        result =
            query_value(index->database, "SELECT number AS value FROM consumers WHERE name = ?",
                        PARAMETERS(TEXT(name)), &number);
    *taken |= bit;
    index->accounts[slot] =
        (struct account){.number = (int)number, .bit = bit, .has_new_scope = true};
    text_format(index->accounts[slot].name, sizeof index->accounts[slot].name, "%s", name);
    return result == 0 && number >= MOST_CONSUMER_NUMBERS ? -EOVERFLOW : result;
}

/* Its debts stand, if it has any. */
static int drop_account(struct index *index, struct account account, uint64_t *taken)
{
    int64_t has_debts = 0;
    int result = database_run(index->database,
                              "UPDATE consumers SET left_at = ? WHERE number = ? AND NOT left_at",
                              PARAMETERS(INTEGER(index_now(index)), INTEGER(account.number)));
    if (result == 0)
        result = query_value(
            index->database,
            "SELECT 1 AS value FROM files INDEXED BY debts WHERE owed AND owed & ? LIMIT 1",
            PARAMETERS(INTEGER(account.bit)), &has_debts);
    if (result < 0 || !has_debts)
        return result < 0 ? result : close_account(index, account);
    if (index->account_count == MOST_ACCOUNTS)
        return -EUSERS;
    index->accounts[index->account_count++] = account;
    *taken |= account.bit;
    return 0;
}

static int open_archives(struct index *index)
{
    int result = 0;
    for (size_t slot = 0; result == 0 && slot < index->consumer_config->consumers.count; slot++) {
        const uint64_t archive = index->consumer_config->consumers.items[slot].archive;
        result = archive ? archived_open(index, archive, index->accounts[slot].number) : 0;
    }
    return result;
}

static int update_accounts(struct index *index)
{
    struct known known = {.index = index};
    memset(index->accounts, 0, sizeof index->accounts);
    index->account_count = index->consumer_config->consumers.count;
    int result = index_change(index);
    if (result == 0)
        result = database_query(index->database, "SELECT number, bit, name, scope FROM consumers",
                                NULL, read_account, &known);
    for (size_t i = 0; result == 0 && i < known.dropped.count; i++)
        result = drop_account(index, known.dropped.items[i], &known.taken);
    free(known.dropped.items);
    if (result == 0)
        result = debts_load_departures(index);
    for (size_t slot = 0; result == 0 && slot < index->consumer_config->consumers.count; slot++)
        if (!index->accounts[slot].bit)
            result = open_account(index, slot, &known.taken);
    if (result < 0 || (result = open_archives(index)) < 0 || (result = index_commit(index)) < 0)
        return result;
    return index_load_totals(index);
}

static int put_in_force(struct index *index, struct error *error)
{
    ASSERT_HELD(&index->lock);
    AUTO_FREE char *path = path_join(index->options.state_path, "consumers.db");
    index->usable = index->is_completing = index->is_complete = false;
    if (!index->database && !index->is_needed && access(path, F_OK) < 0)
        return 0;
    int result = index->database ? 0
                                 : database_open_index(path, shared_state_is_inherited(),
                                                       &index->database, error);
    if (result == 0 && (result = update_accounts(index)) == -EOVERFLOW)
        (void)FAIL(error, result, "%s has had %d consumers' names, and takes no more", path,
                   MOST_CONSUMER_NUMBERS - 1);
    else if (result == -EUSERS)
        (void)FAIL(error, result,
                   "%s would have over %d consumers, with those that have left; put one of those "
                   "back, and forget it",
                   path, MOST_ACCOUNTS);
    else if (result < 0 && index->database)
        (void)FAIL_CODE(error, result, "cannot write %s", path);
    index->usable = result == 0;
    if (index->usable) {
        index->keeps_debts = index->account_count > 0;
        index->is_needed = index->keeps_debts || index->consumer_config->retention;
    }
    if (index->usable && !index->is_needed) { /* so no pass follows */
        digester_cancel(index->digester, 0);
        if ((result = holding_reconcile(index)) == 0)
            result = index_commit(index);
    }
    index_check(index,
                result == -ENOENT ? -ENOSPC : result); /* a full disk may have no state folder */
    return result == -ENOENT ? -ENOSPC : result;
}

static void retry(void *context)
{
    struct index *index = context;
    struct error error;
    mutex_lock(&index->lock);
    holding_make_room(index);
    int result = put_in_force(index, &error);
    mutex_unlock(&index->lock);
    if (result == 0)
        index->options.refresh(index->options.context);
}

int index_set_consumer_config(struct index *index, struct consumer_config *consumer_config,
                              struct error *error)
{
    GUARD(&index->lock);
    consumer_config_release(index->consumer_config);
    index->consumer_config = consumer_config;
    index->keeps_debts = index->has_consumers = consumer_config->consumers.count > 0;
    index->is_needed = index->has_consumers || consumer_config->retention;
    return put_in_force(index, error);
}

int index_forget(struct index *index, const char *name, struct error *error)
{
    GUARD(&index->lock);
    size_t slot = 0;
    while (slot < index->account_count && !text_equals(index->accounts[slot].name, name))
        slot++;
    if (index->database && !index->usable)
        return FAIL(error, -EIO, "consumers.db cannot be used; see the log");
    if (slot < index->consumer_config->consumers.count)
        return FAIL(error, -EBUSY, "%s is still in the configuration; take it out, and reload",
                    name);
    int64_t left_at = 0;
    int result =
        index->database
            ? query_value(index->database, "SELECT left_at AS value FROM consumers WHERE name = ?",
                          PARAMETERS(TEXT(name)), &left_at)
            : 0;
    if (result == 0 && !left_at)
        return FAIL(error, -ENOENT, "no consumer named %s is owed anything", name);
    if (result == 0 && (result = index_change(index)) == 0)
        result = database_run(index->database, "UPDATE consumers SET left_at = 0 WHERE name = ?",
                              PARAMETERS(TEXT(name)));
    if (result == 0 && slot < index->account_count)
        result = close_account(index, index->accounts[slot]);
    if (index_check(index, result) < 0)
        return FAIL_CODE(error, result, "cannot write consumers.db");
    return put_in_force(index, error);
}

void index_list_dropped(struct index *index, struct strings *names)
{
    GUARD(&index->lock);
    for (size_t slot = index->consumer_config->consumers.count;
         index->usable && slot < index->account_count; slot++)
        strings_add(names, index->accounts[slot].name);
}

static void note_replay(const struct event *event, void *context)
{
    struct index *index = context;
    struct file_status status;
    if (!index->keeps_debts || file_status_at(event->fd, "", &status) < 0)
        return;
    uint64_t file = file_id_lasting_hash(status.id);
    GUARD(&index->lock);
    if (!hash_get(&index->replayed, file))
        hash_put(&index->replayed, file, index);
}

struct index *index_new(const struct index_options *options)
{
    struct index *index = NEW(struct index);
    index->options = *options;
    index->observer = passes_observer(index);
    index->retry = timed_job_new(options->clock, "index", retry, index);
    index->digester = digester_new(options->source, options->bus);
    mutex_init(&index->lock, LOCK_INDEX);
    index->follow = holding_follow;
    holding_init(index);
    bus_subscribe(options->bus, EVENT_REPLAYED, note_replay, index);
    return index;
}

void index_stop(struct index *index)
{
    if (!index)
        return;
    timed_job_stop(index->retry);
    holding_stop(index);
    digester_stop(index->digester);
}

void index_free(struct index *index)
{
    if (!index)
        return;
    holding_free(index);
    timed_job_free(index->retry);
    database_close(index->database);
    consumer_config_release(index->consumer_config);
    free(index->listeners.items);
    free(index->markers.items);
    strings_free(&index->unswept);
    digester_free(index->digester);
    hash_free_items(&index->replayed);
    free(index);
}

struct consumer_config *index_consumer_config(struct index *index)
{
    GUARD(&index->lock);
    return consumer_config_hold(index->consumer_config);
}

const struct source_observer *index_observer(struct index *index)
{
    return &index->observer;
}

void index_subscribe(struct index *index, void (*listener)(void *context), void *context)
{
    GUARD(&index->lock);
    ARRAY_PUSH(&index->listeners, (struct listener){listener, context});
}

bool index_has_consumers(const struct index *index)
{
    return index->has_consumers;
}

bool index_keeps_debts(const struct index *index)
{
    return index->keeps_debts;
}

int64_t index_aged_from(struct index *index, const struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    const int64_t modified = timespec_ms(file->status.stat.st_mtim);
    GUARD(&index->lock);
    return index->usable && file_row_at(index->database, file->path, &row) == 0 &&
                   match_is_version(&row, &file->status)
               ? row.aged_from
               : MIN(modified, index_now(index));
}

bool index_is_needed(const struct index *index)
{
    return index->is_needed;
}

void index_await_digests(struct index *index, int64_t deadline)
{
    digester_await(index->digester, deadline);
}

json_t *index_describe_digests(struct index *index)
{
    return digester_describe(index->digester);
}

bool index_digest_of(struct index *index, const struct source_file *file, struct digest *digest)
{
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    bool is_known = index->usable && index->is_needed &&
                    file_row_at(index->database, file->path, &row) == 0 &&
                    match_is_version(&row, &file->status) && row.trust != TRUST_NONE;
    *digest = row.content.digest;
    return is_known && digest_is_known(digest);
}

struct database *index_database(struct index *index)
{
    GUARD(&index->lock);
    return index->is_complete ? index->database : NULL;
}

int64_t index_completed_bytes(struct index *index)
{
    GUARD(&index->lock);
    return index->completed_bytes;
}

static enum clearance clearance_of(struct index *index, const struct source_file *file,
                                   struct file_row *row)
{
    int64_t debts = 0;
    int64_t receipts = 0;
    GUARD(&index->lock);
    if (!index->is_complete || file_row_at(index->database, file->path, row) < 0 ||
        !match_is_version(row, &file->status) || row->state != ROW_COMPLETED ||
        row->stamp != consumer_config_stamp(index->consumer_config, row->path) || row->owed ||
        (row->unread && index->keeps_debts) || row->since >= index->first_departure ||
        query_value(index->database,
                    "SELECT count(*) AS value FROM files INDEXED BY by_id WHERE id = ? AND "
                    "has_copy AND owed",
                    PARAMETERS(INTEGER(row->id)), &debts) < 0 ||
        debts > 0 ||
        query_value(index->database, "SELECT count(*) AS value FROM receipts WHERE id = ?",
                    PARAMETERS(INTEGER(row->id)), &receipts) < 0)
        return CLEARANCE_REFUSED;
    return receipts == 0 ? CLEARANCE_GIVEN : CLEARANCE_IF_UNCHANGED;
}

enum clearance index_clearance(struct index *index, const struct source_file *file,
                               struct file_row *row)
{
    struct file_status now;
    enum clearance clearance = clearance_of(index, file, row);
    if (clearance == CLEARANCE_REFUSED || database_sync(index->database) < 0 ||
        file_status_at(file->fd, "", &now) < 0)
        return CLEARANCE_REFUSED;
    return match_trust(row, &now, ACTIVITY_UNKNOWN) == TRUST_EXACT ? CLEARANCE_GIVEN : clearance;
}

bool index_is_cleared(struct index *index, const struct source_file *file, struct file_row *row)
{
    return index_clearance(index, file, row) == CLEARANCE_GIVEN;
}

static int save_trust(struct index *index, const struct file_row *row, int64_t changed_ns,
                      enum trust trust)
{
    GUARD(&index->lock);
    int result = index_change(index);
    if (result == 0)
        result =
            database_run(index->database,
                         "UPDATE files SET changed = ?, trust = ? WHERE serial = ? AND changed = ?",
                         PARAMETERS(INTEGER(changed_ns), INTEGER(trust), INTEGER(row->serial),
                                    INTEGER(row->changed_ns)));
    return index_check(index, result < 0 ? result : index_commit(index));
}

int index_check_bytes(struct index *index, const struct source_file *file,
                      const struct file_row *row, const atomic_bool *stopping)
{
    const int64_t changed = trusted_ctime(&file->status);
    struct content content = {0};
    if (!changed)
        return -EAGAIN;
    AUTO_CLOSE int fd = source_file_open(file);
    if (fd < 0)
        return fd;
    AUTO_CONTENT_READER struct content_reader *reader = content_reader_new(fd, row->size, 0, false);
    int result = 0;
    while (result == 0)
        result = *stopping ? -ECANCELED : content_reader_step(reader, &(int64_t){MIB}, &content);
    if (result < 0)
        return result;
    bool is_same = digest_equals(&content.stored_digest, &row->content.stored_digest);
    result = save_trust(index, row, changed, is_same ? TRUST_EXACT : TRUST_NONE);
    if (!is_same)
        bus_publish(index->options.bus,
                    &(struct event){.kind = EVENT_CHANGED, .path = file->path, .fd = -1});
    return result < 0 || is_same ? result : -EBUSY;
}
