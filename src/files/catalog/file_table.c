#include "files/catalog/file_table.h"

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/walk.h"
#include "state/shared_layouts.h"

enum { PRUNE_SLACK = 1000 };

struct slot {
    struct hash_link link, by_place;
    struct catalog_row row;
    bool dirty, gone;
    unsigned sweep; /* the last one that found the file */
};

struct file_table {
    struct database *database;
    struct shared_store *shared_store;
    struct transaction transaction; /* under `lock` */
    int source;
    uint64_t source_device;
    struct mutex lock;
    pthread_cond_t changed;
    struct hash slots, places;
    file_visitor *on_unknown;
    ARRAY(uint64_t) devices; /* those on which this sweep found files */
    int64_t walk_until;      /* for the walk at unmount */
    ARRAY(struct slot *) dirty;
    unsigned sweep;
    size_t prune_above;
    atomic_bool stopping;
    pthread_t saver, pruner;
};

enum { MOST_PER_INODE = 8 };

struct catalog_row catalog_row_blank(struct file_id id)
{
    return (struct catalog_row){.id = id, .read_at = NEVER, .published_size = -1};
}

void catalog_row_unfinish(struct catalog_row *row)
{
    row->published_size = -1;
    row->handled = 0;
    if (row->override == OVERRIDE_COMPLETED)
        row->override = OVERRIDE_NONE;
}

static struct file_id file_table_stored_id(const struct file_table *table, struct file_id id)
{
    if (id.device == table->source_device)
        id.device = 0;
    return id;
}

static struct slot *first_of_inode(const struct file_table *table, struct file_id id)
{
    return hash_first(&table->slots, id.inode);
}

static struct slot *file_slot_find(const struct file_table *table, struct file_id id)
{
    struct slot *slot = first_of_inode(table, id);
    while (slot && !file_id_equals(slot->row.id, id))
        slot = hash_next(&slot->link);
    return slot;
}

static struct slot *find_at(const struct file_table *table, uint64_t place)
{
    struct hash_link *link = hash_first(&table->places, place);
    return link ? CONTAINER_OF(link, struct slot, by_place) : NULL;
}

static void file_slot_set_place(struct file_table *table, struct slot *slot, uint64_t place)
{
    if (slot->row.place)
        hash_remove(&table->places, &slot->by_place);
    slot->row.place = place;
    if (place)
        hash_insert(&table->places, &slot->by_place, place);
}

static struct slot *file_slot_add(struct file_table *table, const struct catalog_row *row)
{
    struct slot *slot = NEW(struct slot);
    slot->row = *row;
    slot->row.place = 0;
    file_slot_set_place(table, slot, row->place);
    hash_insert(&table->slots, &slot->link, row->id.inode);
    return slot;
}

static struct shared_key unsaved_row_key(struct file_id id)
{
    return (struct shared_key){SHARED_UNSAVED_ROW, id.inode,
                               hash_mix(id.device, (uint64_t)id.birth_ns)};
}

static struct unsaved_row unsaved_from(const struct slot *slot)
{
    const struct catalog_row *row = &slot->row;
    return (struct unsaved_row){.gone = slot->gone,
                                .device = row->id.device,
                                .inode = row->id.inode,
                                .birth_ns = row->id.birth_ns,
                                .samples = row->fingerprint.samples,
                                .tail = row->fingerprint.tail,
                                .generation = row->generation,
                                .offset = row->offset,
                                .read_at = row->read_at,
                                .size = row->size,
                                .modified_ns = row->modified_ns,
                                .changed_ns = row->changed_ns,
                                .published_size = row->published_size,
                                .handled = row->handled,
                                .place = row->place,
                                .stamp = row->stamp,
                                .content = row->content,
                                .override = row->override};
}

static struct catalog_row row_from(const struct unsaved_row *unsaved)
{
    return (struct catalog_row){.id = {unsaved->device, unsaved->inode, unsaved->birth_ns},
                                .fingerprint = {unsaved->samples, unsaved->tail},
                                .generation = unsaved->generation,
                                .offset = unsaved->offset,
                                .read_at = unsaved->read_at,
                                .size = unsaved->size,
                                .modified_ns = unsaved->modified_ns,
                                .changed_ns = unsaved->changed_ns,
                                .published_size = unsaved->published_size,
                                .handled = unsaved->handled,
                                .place = unsaved->place,
                                .stamp = unsaved->stamp,
                                .content = unsaved->content,
                                .override = (enum override)unsaved->override};
}

static void file_slot_mark_dirty(struct file_table *table, struct slot *slot)
{
    ASSERT_HELD(&table->lock);
    const struct unsaved_row unsaved = unsaved_from(slot);
    TRANSACTION_PUT(&table->transaction, unsaved_row_key(slot->row.id), &unsaved);
    shared_store_commit(table->shared_store, &table->transaction);
    if (slot->dirty)
        return;
    slot->dirty = true;
    ARRAY_PUSH(&table->dirty, slot);
    if (table->dirty.count == 1 || table->slots.count == table->prune_above + 1)
        condition_broadcast(&table->changed);
}

static void file_slot_drop(struct file_table *table, struct slot *slot)
{
    slot->gone = true;
    file_slot_set_place(table, slot, 0);
    file_slot_mark_dirty(table, slot);
}

/* A few earlier files of an inode number are kept, since they may have been restored elsewhere. */
static void make_room(struct file_table *table, struct file_id id)
{
    struct slot *oldest = NULL;
    size_t count = 0;
    for (struct slot *slot = first_of_inode(table, id); slot; slot = hash_next(&slot->link)) {
        if (slot->gone || slot->row.id.device != id.device || slot->row.id.inode != id.inode)
            continue;
        count++;
        if (!oldest || slot->row.id.birth_ns < oldest->row.id.birth_ns)
            oldest = slot;
    }
    if (count >= MOST_PER_INODE)
        file_slot_drop(table, oldest);
}

static bool file_slot_is_live(const struct slot *slot)
{
    return slot && !slot->gone;
}

static uint64_t place_of_path(const char *path)
{
    return hash_text(path) | 1;
}

uint64_t file_table_place(const struct file_table *table, const struct source_file *file)
{
    if (*file->path)
        return place_of_path(file->path);
    char root[PATH_MAX];
    char whole[PATH_MAX];
    if (!fd_target(table->source, root) || !fd_target(file->fd, whole))
        return 0;
    const char *path = path_below(root, whole);
    return path ? place_of_path(path) : 0;
}

bool file_table_get_at(struct file_table *table, uint64_t place, struct catalog_row *row)
{
    GUARD(&table->lock);
    const struct slot *slot = find_at(table, place);
    if (slot)
        *row = slot->row;
    return slot != NULL;
}

static bool overrules(const struct slot *slot)
{
    return file_slot_is_live(slot) &&
           (slot->row.override != OVERRIDE_NONE || slot->row.published_size >= 0);
}

bool file_table_may_overrule(struct file_table *table, const char *path, uint64_t inode)
{
    GUARD(&table->lock);
    for (struct slot *slot = first_of_inode(table, (struct file_id){.inode = inode}); slot;
         slot = hash_next(&slot->link))
        if (overrules(slot))
            return true;
    return table->slots.count > 0 && overrules(find_at(table, place_of_path(path)));
}

static bool has_inode(struct file_table *table, struct file_id id)
{
    GUARD(&table->lock);
    return first_of_inode(table, id) != NULL;
}

bool file_table_get_twin(struct file_table *table, const struct source_file *file,
                         struct catalog_row *row)
{
    struct file_id id = file->status.id;
    uint64_t generation = has_inode(table, id) ? source_file_generation(file) : 0;
    if (!generation)
        return false;
    GUARD(&table->lock);
    for (struct slot *slot = first_of_inode(table, id); slot; slot = hash_next(&slot->link)) {
        if (!slot->gone && slot->row.id.inode == id.inode && slot->row.generation == generation) {
            *row = slot->row;
            return true;
        }
    }
    return false;
}

bool file_table_get(struct file_table *table, struct file_id id, struct catalog_row *row)
{
    id = file_table_stored_id(table, id);
    GUARD(&table->lock);
    struct slot *slot = file_slot_find(table, id);
    bool found = file_slot_is_live(slot);
    *row = found ? slot->row : catalog_row_blank(id);
    return found;
}

/* Leaves out `changed_ns`, which only saves work and is not worth a commit. */
static bool rows_agree(const struct catalog_row *a, const struct catalog_row *b)
{
    return a->generation == b->generation && a->offset == b->offset &&
           a->fingerprint.samples == b->fingerprint.samples &&
           a->fingerprint.tail == b->fingerprint.tail && a->read_at == b->read_at &&
           a->size == b->size && a->modified_ns == b->modified_ns &&
           a->published_size == b->published_size && a->handled == b->handled &&
           a->override == b->override && a->place == b->place && a->stamp == b->stamp &&
           a->content == b->content;
}

bool file_table_replace(struct file_table *table, const struct catalog_row *seen,
                        const struct catalog_row *row)
{
    GUARD(&table->lock);
    struct slot *slot = file_slot_find(table, row->id);
    struct catalog_row current = file_slot_is_live(slot) ? slot->row : catalog_row_blank(row->id);
    if (!rows_agree(&current, seen))
        return false;
    /* A place belongs to one row: the last that was seen there. */
    struct slot *rival = row->place != current.place ? find_at(table, row->place) : NULL;
    if (rival) {
        file_slot_set_place(table, rival, 0);
        file_slot_mark_dirty(table, rival);
    }
    if (!slot) {
        make_room(table, row->id);
        slot = file_slot_add(table, row);
    }
    file_slot_set_place(table, slot, row->place);
    slot->row = *row;
    slot->gone = false;
    slot->sweep = table->sweep;
    if (!rows_agree(&current, row))
        file_slot_mark_dirty(table, slot);
    return true;
}

void file_table_remove(struct file_table *table, struct file_id id)
{
    id = file_table_stored_id(table, id);
    GUARD(&table->lock);
    struct slot *slot = file_slot_find(table, id);
    if (file_slot_is_live(slot))
        file_slot_drop(table, slot);
}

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
        table->on_unknown(table,
                          &(struct source_file){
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

/* A file keeps its row when it is renamed, at any time, so only a walk can tell which are gone. One
 * walk can miss a file that is being renamed, so it takes two. */
static void *file_table_prune(void *argument)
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

/* Notes where renamed files are now, so that a restore of them is recognised. */
static void file_table_walk_last(struct file_table *table)
{
    mutex_lock(&table->lock);
    bool has_rows = table->slots.count > 0;
    mutex_unlock(&table->lock);
    table->walk_until = monotonic_ms() + LAST_WALK_MS;
    if (has_rows)
        (void)walk_tree(table->source, "", &(struct walker){.file = note_last, .context = table});
}

enum { SAVE_DELAY_MS = 200, RETRY_DELAY_MS = 2000, ROWS_PER_COMMIT = 500 };

/* Rows are copied inside the transaction, so an older copy never overwrites a newer one. */
int file_table_save(struct file_table *table, struct file_id id)
{
    struct catalog_row row;
    int result = database_begin(table->database);
    if (result == 0 && file_table_get(table, id, &row))
        result = catalog_row_save(table->database, &row);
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
        result = copies[i].gone ? catalog_row_delete(table->database, copies[i].row.id)
                                : catalog_row_save(table->database, &copies[i].row);
    result = database_end(table->database, result);
    GUARD(&table->lock);
    for (size_t i = 0; i < count; i++) {
        if (result < 0)
            file_slot_mark_dirty(table, taken[i]);
        if (taken[i]->dirty)
            continue;
        shared_store_delete(table->shared_store, unsaved_row_key(taken[i]->row.id));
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

static void take_row(const struct catalog_row *row, void *table)
{
    file_slot_add(table, row);
}

static void take_unsaved_rows(struct file_table *table)
{
    AUTO_SHARED_KEYS struct shared_keys keys =
        shared_store_list(table->shared_store, SHARED_UNSAVED_ROW);
    GUARD(&table->lock);
    for (size_t i = 0; i < keys.count; i++) {
        struct unsaved_row unsaved;
        if (!SHARED_STORE_READ(table->shared_store, keys.items[i], &unsaved, NULL))
            continue;
        const struct catalog_row row = row_from(&unsaved);
        struct slot *slot = file_slot_find(table, row.id);
        if (!slot)
            slot = file_slot_add(table, &row);
        file_slot_set_place(table, slot, row.place);
        slot->row = row;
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
    transaction_free(&table->transaction);
    free(table);
}

int file_table_new(struct database *database, struct shared_store *shared_store, int source,
                   file_visitor *on_unknown, struct file_table **table, struct error *error)
{
    struct file_status root;
    int result = file_status_at(source, "", &root);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the source");
    struct file_table *made = NEW(struct file_table);
    *made = (struct file_table){.database = database,
                                .shared_store = shared_store,
                                .source = source,
                                .on_unknown = on_unknown,
                                .source_device = root.id.device};
    result = catalog_rows_load(database, take_row, made);
    if (result < 0) {
        free_memory(made);
        return FAIL_CODE(error, result, "cannot load the read offsets");
    }
    /* A mount starts with a sweep, and a server that takes over does not. */
    made->prune_above = made->slots.count > 0 && !shared_state_is_inherited()
                            ? 0
                            : made->slots.count * 2 + PRUNE_SLACK;
    mutex_init(&made->lock, LOCK_CATALOG);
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
