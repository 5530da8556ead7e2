/* Loads the table, and saves its changes on a thread. */
#include "catalog/file_table_private.h"

#include "catalog/notes.h"
#include "os/log.h"
#include "os/now.h"
#include "os/thread.h"

enum { SAVE_DELAY_MS = 200, RETRY_DELAY_MS = 2000, ROWS_PER_COMMIT = 500 };

/* Rows are copied inside the transaction, so an older copy never overwrites a newer one. */
int file_table_save(struct file_table *table, struct file_id id)
{
    struct file_row row;
    int result = database_begin(table->database);
    if (result == 0 && file_table_get(table, id, &row))
        result = file_row_save(table->database, &row);
    return database_end(table->database, result);
}

static size_t take_dirty(struct file_table *table, struct slot **taken, struct slot *copies)
{
    GUARD(&table->lock);
    size_t count = 0;
    for (; count < ROWS_PER_COMMIT && table->dirty.count > 0; count++) {
        taken[count] = table->dirty.items[--table->dirty.count];
        taken[count]->dirty = false;
        copies[count] = *taken[count];
    }
    return count;
}

static int save_some(struct file_table *table, bool *more)
{
    struct slot *taken[ROWS_PER_COMMIT];
    AUTO_FREE struct slot *copies = xcalloc(ROWS_PER_COMMIT, sizeof *copies);
    int result = database_begin(table->database);
    size_t count = take_dirty(table, taken, copies);
    for (size_t i = 0; i < count && result == 0; i++)
        result = copies[i].gone ? file_row_delete(table->database, copies[i].row.id)
                                : file_row_save(table->database, &copies[i].row);
    result = database_end(table->database, result);
    GUARD(&table->lock);
    for (size_t i = 0; i < count; i++) {
        if (result < 0)
            file_slot_mark_dirty(table, taken[i]);
        if (taken[i]->dirty)
            continue;
        ledger_delete(table->ledger, unsaved_row_key(taken[i]->row.id));
        if (taken[i]->gone) {
            hash_remove(&table->slots, &taken[i]->link);
            free(taken[i]);
        }
    }
    *more = result == 0 && count == ROWS_PER_COMMIT;
    return result;
}

static void *run_saver(void *argument)
{
    struct file_table *table = argument;
    int result = 0;
    for (bool last = false; !last;) {
        mutex_lock(&table->lock);
        while (!table->stopping && table->dirty.count == 0)
            condition_wait(&table->changed, &table->lock);
        int64_t until = monotonic_ms() + (result < 0 ? RETRY_DELAY_MS : SAVE_DELAY_MS);
        while (!table->stopping && condition_wait_until(&table->changed, &table->lock, until))
            continue;
        last = table->stopping;
        mutex_unlock(&table->lock);
        for (bool more = true; more;)
            result = save_some(table, &more);
    }
    if (result < 0)
        log_error("the latest read offsets could not be saved: %s", error_text(result));
    return NULL;
}

static void take_row(const struct file_row *row, void *table)
{
    file_slot_add(table, row);
}

static void take_unsaved_rows(struct file_table *table)
{
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(table->ledger, NOTE_UNSAVED_ROW);
    GUARD(&table->lock);
    for (size_t i = 0; i < keys.count; i++) {
        struct unsaved_row unsaved;
        if (!LEDGER_READ(table->ledger, keys.items[i], &unsaved, NULL))
            continue;
        struct slot *slot = file_slot_find(table, unsaved.row.id);
        if (!slot)
            slot = file_slot_add(table, &unsaved.row);
        file_slot_set_place(table, slot, unsaved.row.place);
        slot->row = unsaved.row;
        slot->gone = unsaved.gone;
        file_slot_mark_dirty(table, slot);
    }
}

static void free_memory(struct file_table *table)
{
    hash_free_items(&table->slots);
    hash_free(&table->places);
    free(table->devices.items);
    free(table->dirty.items);
    change_free(&table->change);
    free(table);
}

int file_table_new(struct database *database, struct ledger *ledger, int source,
                   file_greeter *greet, struct file_table **table, struct error *error)
{
    struct file_status root;
    int result = file_status_at(source, "", &root);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the source");
    struct file_table *made = NEW(struct file_table);
    *made = (struct file_table){.database = database,
                                .ledger = ledger,
                                .source = source,
                                .greet = greet,
                                .source_device = root.id.device};
    result = file_rows_load(database, take_row, made);
    if (result < 0) {
        free_memory(made);
        return FAIL_CODE(error, result, "cannot load the read offsets");
    }
    /* A mount starts with a sweep, and a server that takes over does not. */
    made->prune_above =
        made->slots.count > 0 && !estate_is_inherited() ? 0 : made->slots.count * 2 + PRUNE_SLACK;
    mutex_init(&made->lock);
    condition_init(&made->changed);
    take_unsaved_rows(made);
    thread_start(&made->saver, "offsets", run_saver, made);
    thread_start(&made->pruner, "prune", file_table_prune, made);
    *table = made;
    return 0;
}

void file_table_free(struct file_table *table)
{
    if (!table)
        return;
    file_table_walk_last(table);
    mutex_lock(&table->lock);
    table->stopping = true;
    condition_broadcast(&table->changed);
    mutex_unlock(&table->lock);
    thread_join(table->pruner);
    thread_join(table->saver);
    free_memory(table);
}
