/* The sink's directories across remounts. */
#include "sink/namespace/private.h"

#include "os/thread.h"

static int save_row(struct entry *directory)
{
    AUTO_FREE char *path = entry_path(directory);
    const struct directory_row row = {path, entry_owner(directory),
                                      buffer_slice(&directory->attributes)};
    return directory_row_save(directory->entries->options.database, &row);
}

int directory_save(struct entry *directory)
{
    if (directory->removed)
        return 0;
    streams_sync_state_soon(directory->entries->options.streams);
    return save_row(directory);
}

int directory_save_moved(struct entry *directory, const char *old_path)
{
    struct database *database = directory->entries->options.database;
    AUTO_FREE char *new_path = entry_path(directory);
    ARRAY(struct entry *) waiting = {0};
    ARRAY_PUSH(&waiting, directory);
    int result = database_begin(database);
    while (result == 0 && waiting.count > 0) {
        struct entry *next = waiting.items[--waiting.count];
        AUTO_FREE char *path = entry_path(next);
        AUTO_FREE char *former = path_join(old_path, path_below(new_path, path));
        result = directory_row_delete(database, former);
        if (result == 0)
            result = save_row(next);
        HASH_EACH (struct entry, child, &next->children)
            if (S_ISDIR(child->status.st_mode))
                ARRAY_PUSH(&waiting, child);
    }
    free(waiting.items);
    return database_end(database, result);
}

/* A named sink's own directory has no row until it is changed. */
static struct entry *child_directory(struct entry *directory, const char *name)
{
    struct entry *child = hash_find_name(&directory->children, name);
    if (!child) {
        child = entry_add(directory->entries, directory, name, entry_owner(directory));
        entry_note_name(child);
    }
    return child;
}

static void take_row(const struct directory_row *row, void *context)
{
    struct entry *directory = ((struct entries *)context)->root;
    AUTO_FREE char *path = xstrdup(row->path);
    for (char *rest = path, *name; (name = strsep(&rest, "/")) && *name;)
        directory = child_directory(directory, name);
    directory->status.st_uid = row->owner.uid;
    directory->status.st_gid = row->owner.gid;
    directory->status.st_mode = S_IFDIR | (row->owner.mode & 07777);
    buffer_add(&directory->attributes, row->attributes.data, row->attributes.size);
    if (directory->charged == 0)
        directory->maker = row->owner.uid;
    (void)entry_charge(directory); /* what is there stays, paid for or not */
    entry_note_name(directory);
    entry_note_attributes(directory);
}

int directories_load(struct entries *entries)
{
    return directory_rows_load(entries->options.database, take_row, entries);
}

void entries_name_sinks(struct entries *entries, const struct strings *names)
{
    GUARD(&entries->lock);
    HASH_EACH (struct entry, child, &entries->root->children)
        child->named_sink = false;
    for (size_t i = 0; i < names->count; i++) {
        struct entry *child = child_directory(entries->root, names->items[i]);
        child->named_sink = S_ISDIR(child->status.st_mode);
    }
}
