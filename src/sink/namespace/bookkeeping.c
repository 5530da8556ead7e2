/* Carries the files that loggers keep for themselves from one mount to the next. */
#include "sink/namespace/private.h"

void bookkeeping_save(struct entry *entry)
{
    struct database *database = entry->entries->options.database;
    const size_t size = (size_t)entry->whole->size;
    /* Never given back, since the mount is ending. It bounds a user's share of the database. */
    if (!allowance_take(entry->entries->memory, entry->maker, (int64_t)size))
        return;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    AUTO_FREE char *bytes = xcalloc(1, size + 1);
    const struct stat status = entry_stat(entry);
    const struct bookkeeping_row row = {
        owned.path, {status.st_uid, status.st_gid, status.st_mode}, {bytes, size}};
    if (status.st_nlink > 0 && whole_file_read(entry->whole, bytes, size, 0) == (ssize_t)size &&
        bookkeeping_row_save(database, &row) == 0 && database_sync(database) == 0)
        entry_discard_whole(entry);
}

struct saved_file {
    char *path;
    struct owner owner;
    struct buffer bytes;
};

struct saved_files {
    struct saved_file *items;
    size_t count, capacity;
};

static void take_row(const struct bookkeeping_row *row, void *context)
{
    struct saved_files *files = context;
    struct saved_file file = {.path = xstrdup(row->path), .owner = row->owner};
    buffer_add(&file.bytes, row->bytes.data, row->bytes.size);
    ARRAY_PUSH(files, file);
}

/* NULL if the name is taken. */
static struct entry *add_entry(struct entries *entries, const struct saved_file *file)
{
    AUTO_FREE char *above = path_directory(file->path);
    GUARD(&entries->lock);
    struct entry *directory = directory_at(entries, above);
    if (entry_find(directory, path_name(file->path)))
        return NULL;
    struct entry *entry = entry_add(entries, directory, path_name(file->path), file->owner);
    entry->bookkeeping = BOOKKEEPING_YES;
    (void)entry_charge(entry); /* what is there stays, paid for or not */
    entry_note_name(entry);
    return entry;
}

static int restore(struct entries *entries, const struct saved_file *file)
{
    struct entry_handle *handle = NULL;
    struct entry *entry = add_entry(entries, file);
    int result =
        entry ? entry_open(entry, O_WRONLY | O_TRUNC, file->owner.uid, 0, &handle) : -EEXIST;
    if (result < 0)
        return result;
    if (file->bytes.size > 0)
        result = entry_write(handle, 1, buffer_slice(&file->bytes), 0, false, UINT64_MAX);
    if (result == 0)
        result = entry_sync(handle);
    entry_close(handle);
    return result < 0 ? result : bookkeeping_row_delete(entries->options.database, file->path);
}

int entries_restore_bookkeeping(struct entries *entries)
{
    struct saved_files files = {0};
    int result = bookkeeping_rows_load(entries->options.database, take_row, &files);
    for (size_t i = 0; i < files.count; i++) {
        struct saved_file *file = &files.items[i];
        int restored = result < 0 ? 0 : restore(entries, file);
        if (restored < 0)
            log_limited(&entries->refusals,
                        "cannot put %s back in the sink before the next mount: %s", file->path,
                        error_text(restored));
        free(file->path);
        buffer_free(&file->bytes);
    }
    free(files.items);
    return result;
}
