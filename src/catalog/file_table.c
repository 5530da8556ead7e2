/* Finding and changing rows in memory. */
#include "catalog/file_table_private.h"

#include "catalog/notes.h"
#include "os/now.h"
#include "os/thread.h"

enum { MOST_PER_INODE = 8 };

struct file_row file_row_blank(struct file_id id)
{
    return (struct file_row){.id = id, .read_at = NEVER, .published_size = -1};
}

void file_row_unfinish(struct file_row *row)
{
    row->published_size = -1;
    row->handled = 0;
    if (row->override == OVERRIDE_COMPLETED)
        row->override = OVERRIDE_NONE;
}

struct file_id file_table_stored_id(const struct file_table *table, struct file_id id)
{
    if (id.device == table->source_device)
        id.device = 0;
    return id;
}

static struct slot *first_of_inode(const struct file_table *table, struct file_id id)
{
    return hash_first(&table->slots, id.inode);
}

struct slot *file_slot_find(const struct file_table *table, struct file_id id)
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

void file_slot_set_place(struct file_table *table, struct slot *slot, uint64_t place)
{
    if (slot->row.place)
        hash_remove(&table->places, &slot->by_place);
    slot->row.place = place;
    if (place)
        hash_insert(&table->places, &slot->by_place, place);
}

struct slot *file_slot_add(struct file_table *table, const struct file_row *row)
{
    struct slot *slot = NEW(struct slot);
    slot->row = *row;
    slot->row.place = 0;
    file_slot_set_place(table, slot, row->place);
    hash_insert(&table->slots, &slot->link, row->id.inode);
    return slot;
}

struct note_key unsaved_row_key(struct file_id id)
{
    return (struct note_key){NOTE_UNSAVED_ROW, id.inode,
                             hash_mix(id.device, (uint64_t)id.birth_ns)};
}

void file_slot_mark_dirty(struct file_table *table, struct slot *slot)
{
    ASSERT_HELD(&table->lock);
    const struct unsaved_row unsaved = {slot->gone, slot->row};
    CHANGE_PUT(&table->change, unsaved_row_key(slot->row.id), &unsaved);
    ledger_commit(table->ledger, &table->change);
    if (slot->dirty)
        return;
    slot->dirty = true;
    ARRAY_PUSH(&table->dirty, slot);
    if (table->dirty.count == 1 || table->slots.count == table->prune_above + 1)
        condition_broadcast(&table->changed);
}

void file_slot_drop(struct file_table *table, struct slot *slot)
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

bool file_slot_is_live(const struct slot *slot)
{
    return slot && !slot->gone;
}

uint64_t place_of_path(const char *path)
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

bool file_table_get_at(struct file_table *table, uint64_t place, struct file_row *row)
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
                         struct file_row *row)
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

bool file_table_get(struct file_table *table, struct file_id id, struct file_row *row)
{
    id = file_table_stored_id(table, id);
    GUARD(&table->lock);
    struct slot *slot = file_slot_find(table, id);
    bool found = file_slot_is_live(slot);
    *row = found ? slot->row : file_row_blank(id);
    return found;
}

/* Leaves out `changed_ns`, which only saves work and is not worth a commit. */
static bool rows_agree(const struct file_row *a, const struct file_row *b)
{
    return a->generation == b->generation && a->offset == b->offset &&
           a->fingerprint.samples == b->fingerprint.samples &&
           a->fingerprint.tail == b->fingerprint.tail && a->read_at == b->read_at &&
           a->size == b->size && a->modified_ns == b->modified_ns &&
           a->published_size == b->published_size && a->handled == b->handled &&
           a->override == b->override && a->place == b->place && a->stamp == b->stamp &&
           a->content == b->content;
}

bool file_table_replace(struct file_table *table, const struct file_row *seen,
                        const struct file_row *row)
{
    GUARD(&table->lock);
    struct slot *slot = file_slot_find(table, row->id);
    struct file_row current = file_slot_is_live(slot) ? slot->row : file_row_blank(row->id);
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
