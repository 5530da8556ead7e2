/* Walks the source, to drop the rows of files that are gone. */
#include "catalog/file_table_private.h"

#include "os/now.h"
#include "os/thread.h"
#include "os/walk.h"

enum { MOST_SPARED = 100000, LAST_WALK_MS = 1000 };

static bool was_found_on(const struct file_table *table, uint64_t device)
{
    for (size_t i = table->devices.count; i > 0; i--)
        if (table->devices.items[i - 1] == device)
            return true;
    return false;
}

/* False if the file has no row for this path. */
static bool note_row(struct file_table *table, const char *path, struct file_id id)
{
    GUARD(&table->lock);
    if (!was_found_on(table, id.device))
        ARRAY_PUSH(&table->devices, id.device);
    struct slot *slot = file_slot_find(table, id);
    if (!file_slot_is_live(slot))
        return false;
    slot->sweep = table->sweep;
    return slot->row.place == place_of_path(path);
}

static bool note_present(const char *path, int directory, const struct file_status *status,
                         void *context)
{
    struct file_table *table = context;
    if (!note_row(table, path, file_table_stored_id(table, status->id)))
        table->greet(table, &(struct source_file){
                                .path = path, .directory = directory, .fd = -1, .status = *status});
    return !table->stopping;
}

static bool note_last(const char *path, int directory, const struct file_status *status,
                      void *context)
{
    const struct file_table *table = context;
    return note_present(path, directory, status, context) && monotonic_ms() < table->walk_until;
}

static bool count_missing(struct file_table *table, bool remove)
{
    GUARD(&table->lock);
    size_t missing = 0;
    size_t spared = 0;
    HASH_EACH (struct slot, slot, &table->slots) {
        /* A file system with no file in sight may just not be mounted, or restored, yet. */
        if (slot->sweep == table->sweep ||
            (!was_found_on(table, slot->row.id.device) && spared++ < MOST_SPARED))
            continue;
        missing++;
        if (remove)
            file_slot_drop(table, slot);
    }
    table->prune_above = (table->slots.count - (remove ? missing : 0)) * 2 + PRUNE_SLACK;
    return missing > 0;
}

static bool await_growth(struct file_table *table)
{
    GUARD(&table->lock);
    while (!table->stopping && table->slots.count <= table->prune_above)
        condition_wait(&table->changed, &table->lock);
    table->sweep++;
    table->devices.count = 0;
    return !table->stopping;
}

void *file_table_prune(void *argument)
{
    struct file_table *table = argument;
    const struct walker walker = {.file = note_present, .context = table};
    while (await_growth(table)) {
        bool complete = walk_tree(table->source, "", &walker) == 0;
        if (count_missing(table, false) && complete && walk_tree(table->source, "", &walker) == 0)
            count_missing(table, true);
    }
    return NULL;
}

void file_table_walk_last(struct file_table *table)
{
    mutex_lock(&table->lock);
    bool has_rows = table->slots.count > 0;
    mutex_unlock(&table->lock);
    table->walk_until = monotonic_ms() + LAST_WALK_MS;
    if (has_rows)
        (void)walk_tree(table->source, "", &(struct walker){.file = note_last, .context = table});
}
