/* One entry: its name, its life, what it passes on to its output, and a directory's row. */
#include "sink/namespace/private.h"

#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/time/timespec.h"
#include "sink/route/privacy.h"

enum { BLOCK_SIZE = 65536, ENTRY_COST = 512 };

void entry_touch(struct entry *entry, bool content)
{
    entry->status.st_ctim = timespec_of_ns(real_ns());
    if (content)
        entry->status.st_mtim = entry->status.st_ctim;
}

static struct owner entry_owner(const struct entry *entry)
{
    return (struct owner){entry->status.st_uid, entry->status.st_gid, entry->status.st_mode};
}

static bool shuts_out_more(struct owner directory, struct owner source)
{
    bool group_passes =
        (directory.mode & S_IXGRP) && (directory.gid == source.gid || (directory.mode & S_IXOTH));
    if (source.mode & S_IXOTH)
        return (directory.mode & 011) != 011;
    return (source.mode & S_IXGRP) && !group_passes;
}

/* The permissions of a file that its directories make void, and that its output must lack. */
static mode_t concealed_in(const struct entry *parent, gid_t group)
{
    mode_t concealed = 0;
    for (const struct entry *above = parent; above; above = above->parent) {
        struct owner directory = entry_owner(above);
        /* The source's own root guards the output as well. */
        if (!shuts_out_more(directory, above->entries->options.source))
            continue;
        bool group_passes = directory.gid == group && (directory.mode & S_IXGRP);
        concealed |= group_passes ? S_IRWXO : S_IRWXO | S_IRWXG;
    }
    return concealed;
}

static mode_t entry_concealed(const struct entry *entry)
{
    ASSERT_HELD(&entry->entries->lock);
    return entry->concealed | concealed_in(entry->parent, entry->status.st_gid);
}

bool entry_charge(struct entry *entry)
{
    ASSERT_HELD(&entry->entries->lock);
    struct allowance *memory = entry->entries->memory;
    size_t size = entry->attributes.size + text_or_none(entry->target).size;
    int64_t cost = entry->removed ? 0 : ENTRY_COST + (int64_t)size;
    if (!allowance_take(memory, entry->maker, cost - entry->charged))
        return false;
    allowance_give_back(memory, entry->maker, entry->charged - cost);
    entry->charged = cost;
    return true;
}

void entry_attach(struct entry *entry, struct entry *directory, const char *name)
{
    ASSERT_HELD(&entry->entries->lock);
    replace_string(&entry->name.name, NULL);
    hash_insert_name(&directory->children, &entry->name, name);
    entry->parent = directory;
    entry->removed = false;
    entry->concealed = 0;
    directory->status.st_nlink += S_ISDIR(entry->status.st_mode);
    entry_touch(directory, true);
}

void entry_detach(struct entry *entry)
{
    ASSERT_HELD(&entry->entries->lock);
    struct entry *directory = entry->parent;
    entry->concealed = entry_concealed(entry);
    hash_remove(&directory->children, &entry->name.link);
    directory->status.st_nlink -= S_ISDIR(entry->status.st_mode);
    entry_touch(directory, true);
    entry->parent = NULL;
    entry->removed = true;
}

struct entry *entry_allocate(struct entries *entries, uint64_t number, struct owner owner)
{
    struct entry *entry = NEW(struct entry);
    entry->entries = entries;
    entry->references = 1;
    entry->lock_anchor = -1;
    entry->maker = owner.uid;
    entry->birth_ns = real_ns();
    entry->status = (struct stat){.st_ino = number,
                                  .st_mode = owner.mode,
                                  .st_nlink = S_ISDIR(owner.mode) ? 2 : 1,
                                  .st_uid = owner.uid,
                                  .st_gid = owner.gid,
                                  .st_blksize = BLOCK_SIZE};
    entry_touch(entry, true);
    entry->status.st_atim = entry->status.st_mtim;
    mutex_init(&entry->io, LOCK_ENTRY);
    list_append(&entries->all, &entry->everywhere);
    return entry;
}

struct entry *entry_add(struct entries *entries, struct entry *directory, const char *name,
                        struct owner owner)
{
    struct entry *entry =
        entry_allocate(entries, routes_new_number(entries->options.streams->routes), owner);
    if (directory)
        entry_attach(entry, directory, name);
    return entry;
}

void entry_stand_for(struct entry *name, struct entry *file)
{
    name->file = file;
    list_append(&file->other_names, &name->among_names);
    file->status.st_nlink++;
}

struct entry *entry_find(const struct entry *directory, const char *name)
{
    struct entry *entry = hash_find_name(&directory->children, name);
    return entry && entry->file ? entry->file : entry;
}

const char *entry_target(const struct entry *entry)
{
    return entry->target;
}

void entry_put_name(const struct entry *entry, struct transaction *transaction)
{
    ASSERT_HELD(&entry->entries->lock);
    const struct shared_name shared = {entry->parent ? entry->parent->status.st_ino : 0,
                                       entry->made_by,
                                       owner_to_shared(entry_owner(entry)),
                                       entry->maker,
                                       entry->last_writer,
                                       entry->concealed,
                                       entry->removed,
                                       entry->file ? entry->file->status.st_ino : 0,
                                       entry->birth_ns};
    TRANSACTION_PUT_WITH(transaction, shared_key_of(SHARED_NAME, entry->status.st_ino), &shared,
                         text_or_none(entry->name.name), text_or_none(entry->target));
}

void entry_note_name(const struct entry *entry)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    entry_put_name(entry, &transaction);
    shared_store_commit(entry->entries->options.shared_store, &transaction);
}

void entry_note_attributes(const struct entry *entry)
{
    ASSERT_HELD(&entry->entries->lock);
    AUTO_TRANSACTION struct transaction transaction = {0};
    TRANSACTION_PUT_WITH(&transaction, shared_key_of(SHARED_ATTRIBUTES, entry->status.st_ino),
                         &(char){0}, buffer_slice(&entry->attributes));
    shared_store_commit(entry->entries->options.shared_store, &transaction);
}

void entry_free(struct entry *entry)
{
    struct entries *entries = entry->entries;
    allowance_give_back(entries->memory, entry->maker, entry->charged);
    list_remove(&entries->all, &entry->everywhere);
    heap_set(&entries->expiries, &entry->expiry, NEVER);
    outputs_end_contributor(routes_parts(entries->options.streams->routes)->outputs,
                            entry->status.st_ino, false);
    transaction_free(&entry->transaction);
    hash_free(&entry->children);
    buffer_free(&entry->attributes);
    close_fd(&entry->lock_anchor);
    free(entry->target);
    free(entry->name.name);
    free(entry);
}

void entry_hold(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    entry->references++;
}

void entry_release(struct entry *entry, uint64_t references)
{
    GUARD(&entry->entries->lock);
    entry->references -= references;
    if (entry->references > 0)
        return;
    struct shared_store *shared_store = entry->entries->options.shared_store;
    AUTO_TRANSACTION struct transaction transaction = {0};
    for (enum sink_record_kind kind = SHARED_NAME; kind <= SHARED_CONTENT; kind++)
        transaction_delete(&transaction, shared_key_of(kind, entry->status.st_ino));
    entry_free(entry);
    shared_store_commit(shared_store, &transaction);
}

char *entry_path(const struct entry *entry)
{
    char *path = xstrdup(entry->name.name ? entry->name.name : "");
    for (entry = entry->parent; entry && entry->parent; entry = entry->parent) {
        char *longer = path_join(entry->name.name, path);
        free(path);
        path = longer;
    }
    return path;
}

void entry_expire_in(struct entry *entry, int64_t linger)
{
    ASSERT_HELD(&entry->entries->lock);
    struct entries *entries = entry->entries;
    struct clock *clock = entries->options.clock;
    int64_t when = linger == NEVER || entry->removed ? NEVER : clock_now(clock) + linger;
    heap_set(&entries->expiries, &entry->expiry, when);
    timed_job_run_by(entries->expiry, when);
}

bool entry_is_leaving(const struct entry *entry)
{
    return entry->is_leaving;
}

int64_t entry_birth_ns(const struct entry *entry)
{
    return entry->birth_ns;
}

struct stat entry_stat(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    struct stat status = entry->status;
    status.st_blocks = status.st_size / 512 + (status.st_size % 512 != 0);
    status.st_nlink = entry->removed ? 0 : status.st_nlink;
    return status;
}

/* Adds the attributes that a file gets from this directory and those above it. */
static void add_inherited(const struct entry *directory, struct buffer *attributes)
{
    ARRAY(const struct entry *) way = {0};
    struct descent descent = {.rights = directory->entries->options.source};
    for (const struct entry *next = directory; next; next = next->parent) {
        buffer_add(attributes, next->attributes.data, next->attributes.size);
        ARRAY_PUSH(&way, next);
    }
    while (way.count > 0) {
        const struct entry *next = way.items[--way.count];
        bool is_contested = false;
        if (!descent_enter(&descent, entry_owner(next), &is_contested))
            continue;
        AUTO_FREE char *path = entry_path(next);
        privacy_note(descent.rights, is_contested, path, attributes);
    }
    free((void *)way.items);
}

void entry_inherit(struct entry *root, const char *path, struct stat *file,
                   struct buffer *attributes)
{
    AUTO_FREE char *names = xstrdup(path);
    char *rest = names;
    GUARD(&root->entries->lock);
    const struct entry *directory = root;
    for (const struct entry *next = root; next && rest && S_ISDIR(next->status.st_mode);
         next = hash_find_name(&directory->children, strsep(&rest, "/")))
        directory = next;
    add_inherited(directory, attributes);
    file->st_mode &= ~concealed_in(directory, file->st_gid);
}

int entry_admit(struct entry *root, const char *path, struct stat *file, struct buffer *attributes)
{
    ARRAY(struct stat) way = {0};
    AUTO_FREE char *names = xstrdup(path);
    char *rest = names;
    mutex_lock(&root->entries->lock);
    const struct entry *directory = root;
    const struct entry *next = root;
    for (; next && rest && S_ISDIR(next->status.st_mode);
         next = entry_find(directory, strsep(&rest, "/"))) {
        directory = next;
        ARRAY_PUSH(&way, directory->status);
    }
    const bool exists = next && !rest && S_ISREG(next->status.st_mode);
    const struct stat last = exists ? next->status : directory->status;
    mutex_unlock(&root->entries->lock);
    entry_inherit(root, path, file, attributes);
    /* With no lock, since a user's groups may have to come from a server. */
    bool may = rights_allows(&last, file->st_uid, file->st_gid, S_IWOTH);
    for (size_t i = 0; may && i < way.count; i++)
        may = rights_allows(&way.items[i], file->st_uid, file->st_gid, S_IXOTH);
    free(way.items);
    return may ? 0 : -EACCES;
}

struct owned_origin entry_origin(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    struct owned_origin owned = {.path = entry_path(entry)};
    buffer_add(&owned.attributes, entry->attributes.data, entry->attributes.size);
    if (entry->parent)
        add_inherited(entry->parent, &owned.attributes);
    else if (entry->concealed) /* it has been removed from a closed directory */
        privacy_note(
            (struct owner){entry->status.st_uid, entry->status.st_gid, 050 & ~entry->concealed},
            true, "", &owned.attributes);
    owned.origin = (struct origin){.path = owned.path,
                                   .user = entry->last_writer,
                                   .owner = entry_owner(entry),
                                   .attributes = buffer_slice(&owned.attributes),
                                   .file = entry->status.st_ino};
    owned.origin.owner.mode &= ~entry_concealed(entry);
    return owned;
}

void owned_origin_free(struct owned_origin *owned)
{
    free(owned->path);
    buffer_free(&owned->attributes);
}

/* --- Directories across remounts --- */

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
    closer_sync_state_soon(
        outputs_closer(routes_parts(directory->entries->options.streams->routes)->outputs));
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

struct entry *directory_at(struct entries *entries, const char *path)
{
    struct entry *directory = entries->root;
    AUTO_FREE char *names = xstrdup(path);
    for (char *rest = names, *name; (name = strsep(&rest, "/")) && *name;)
        directory = child_directory(directory, name);
    return directory;
}

static void take_row(const struct directory_row *row, void *context)
{
    struct entry *directory = directory_at(context, row->path);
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
