/* The entries' names and lifetimes. */
#include "sink/namespace/internal.h"

#include "os/thread.h"
#include "util/units.h"

enum {
    BLOCK_SIZE = 65536,
    ENTRY_COST = 512,
    HANDLES_FOR_A_USER = 4096,
    HANDLES_FOR_THE_MOUNT = 16384
};
#define MEMORY_FOR_A_USER (128 * MIB)
#define MEMORY_FOR_THE_MOUNT (512 * MIB)

void entry_touch(struct entry *entry, bool content)
{
    int64_t now = real_ns();
    entry->status.st_ctim =
        (struct timespec){now / (SECOND * NS_PER_MS), now % (SECOND * NS_PER_MS)};
    if (content)
        entry->status.st_mtim = entry->status.st_ctim;
}

struct owner entry_owner(const struct entry *entry)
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

mode_t entry_concealed(const struct entry *entry)
{
    mode_t concealed = entry->concealed;
    for (const struct entry *above = entry->parent; above; above = above->parent) {
        struct owner directory = entry_owner(above);
        /* The source's own root guards the output as well. */
        if (!shuts_out_more(directory, entry->entries->source))
            continue;
        bool group_passes = directory.gid == entry->status.st_gid && (directory.mode & S_IXGRP);
        concealed |= group_passes ? S_IRWXO : S_IRWXO | S_IRWXG;
    }
    return concealed;
}

bool entry_charge(struct entry *entry)
{
    struct allowance *memory = entry->entries->memory;
    int64_t cost = entry->removed ? 0 : ENTRY_COST + (int64_t)entry->attributes.size;
    if (!allowance_take(memory, entry->maker, cost - entry->charged))
        return false;
    allowance_give_back(memory, entry->maker, entry->charged - cost);
    entry->charged = cost;
    return true;
}

void entry_attach(struct entry *entry, struct entry *directory, const char *name)
{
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
    struct entry *directory = entry->parent;
    entry->concealed = entry_concealed(entry);
    hash_remove(&directory->children, &entry->name.link);
    directory->status.st_nlink -= S_ISDIR(entry->status.st_mode);
    entry_touch(directory, true);
    entry->parent = NULL;
    entry->removed = true;
}

struct entry *entry_add(struct entries *entries, struct entry *directory, const char *name,
                        struct owner owner)
{
    struct entry *entry = NEW(struct entry);
    entry->entries = entries;
    entry->references = 1;
    entry->lock_anchor = -1;
    entry->maker = owner.uid;
    entry->status = (struct stat){.st_ino = ++entries->inodes,
                                  .st_mode = owner.mode,
                                  .st_nlink = S_ISDIR(owner.mode) ? 2 : 1,
                                  .st_uid = owner.uid,
                                  .st_gid = owner.gid,
                                  .st_blksize = BLOCK_SIZE};
    entry_touch(entry, true);
    entry->status.st_atim = entry->status.st_mtim;
    mutex_init(&entry->io);
    list_append(&entries->all, &entry->everywhere);
    if (directory)
        entry_attach(entry, directory, name);
    return entry;
}

static void entry_free(struct entry *entry)
{
    struct entries *entries = entry->entries;
    allowance_give_back(entries->memory, entry->maker, entry->charged);
    list_remove(&entries->all, &entry->everywhere);
    heap_set(&entries->expiries, &entry->expiry, NEVER);
    hash_free(&entry->children);
    buffer_free(&entry->attributes);
    close_fd(&entry->lock_anchor);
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
    if (entry->references == 0)
        entry_free(entry);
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

int entry_lookup(struct entry *directory, const char *name, struct entry **entry)
{
    GUARD(&directory->entries->lock);
    *entry = hash_find_name(&directory->children, name);
    if (!*entry)
        return strlen(name) > NAME_MAX ? -ENAMETOOLONG : -ENOENT;
    (*entry)->references++;
    return 0;
}

static int check_new_name(const struct entry *directory, const char *name)
{
    AUTO_FREE char *path = entry_path(directory);
    if (directory->removed)
        return -ENOENT;
    return strlen(name) > NAME_MAX || strlen(path) + strlen(name) > PATH_MAX / 4 ? -ENAMETOOLONG
                                                                                 : 0;
}

int entry_create(struct entry *directory, const char *name, struct owner owner,
                 struct entry **entry)
{
    struct entries *entries = directory->entries;
    bool is_directory = S_ISDIR(owner.mode);
    GUARD(&entries->lock);
    int result =
        hash_find_name(&directory->children, name) ? -EEXIST : check_new_name(directory, name);
    if (result < 0)
        return result;
    if (directory->status.st_mode & S_ISGID) {
        owner.gid = directory->status.st_gid;
        owner.mode |= is_directory ? S_ISGID : 0;
    }
    struct entry *made = entry_add(entries, directory, name, owner);
    result = !entry_charge(made) ? -ENOSPC : is_directory ? directory_save(made) : 0;
    if (result < 0) {
        entry_detach(made);
        entry_free(made);
        return result;
    }
    if (!is_directory)
        entry_expire_in(made, MINUTE);
    made->references++;
    *entry = made;
    return 0;
}

/* With the lock held. On success the directory's reference has passed to the caller. */
static int unlink_entry(struct entry *entry, bool is_directory)
{
    if (S_ISDIR(entry->status.st_mode) != is_directory)
        return is_directory ? -ENOTDIR : -EISDIR;
    if (entry->named_sink || entry->children.count > 0)
        return entry->named_sink ? -EBUSY : -ENOTEMPTY;
    AUTO_FREE char *path = entry_path(entry);
    int result =
        is_directory ? directory_row_delete(entry->entries->sink->store.database, path) : 0;
    if (result < 0)
        return result;
    entry_detach(entry);
    entry_charge(entry);
    return 0;
}

/* Takes over a reference. */
static void let_go(struct entry *entry, const struct origin *origin, const char *cause)
{
    mutex_lock(&entry->io);
    (void)entry_finish_upload(entry, origin, cause); /* setting aside does not fail */
    mutex_unlock(&entry->io);
    entry_release(entry, 1);
}

int entry_remove(struct entry *directory, const char *name, bool is_directory)
{
    struct entry *entry = NULL;
    int result = entry_lookup(directory, name, &entry);
    if (result < 0)
        return result;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    mutex_lock(&directory->entries->lock);
    result = entry->removed ? -ENOENT : unlink_entry(entry, is_directory);
    entry->references -= result == 0;
    mutex_unlock(&directory->entries->lock);
    if (result == 0)
        let_go(entry, &owned.origin, "it was removed before it was finished");
    else
        entry_release(entry, 1);
    return result;
}

static int move(struct entry *entry, struct entry *directory, const char *name)
{
    GUARD(&entry->entries->lock);
    if (entry->removed || entry->named_sink || hash_find_name(&directory->children, name))
        return entry->removed ? -ENOENT : entry->named_sink ? -EBUSY : -EEXIST;
    struct entry *old_directory = entry->parent;
    AUTO_FREE char *old_path = entry_path(entry);
    int result = check_new_name(directory, name);
    if (result < 0)
        return result;
    entry_detach(entry);
    entry_attach(entry, directory, name);
    entry->entries->attributes_version++;
    result = S_ISDIR(entry->status.st_mode) ? directory_save_moved(entry, old_path) : 0;
    if (result < 0) {
        entry_detach(entry);
        entry_attach(entry, old_directory, path_name(old_path));
    }
    return result;
}

int entry_rename(struct entry *directory, const char *name, struct entry *new_directory,
                 const char *new_name, bool may_replace)
{
    struct entry *entry = NULL;
    int result = entry_lookup(directory, name, &entry);
    if (result < 0)
        return result;
    if (may_replace && !entry->named_sink)
        result = entry_remove(new_directory, new_name, S_ISDIR(entry_stat(entry).st_mode));
    if (result == 0 || result == -ENOENT)
        result = move(entry, new_directory, new_name);
    if (result == 0) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
        GUARD(&entry->io);
        result = entry_finish_upload(entry, &owned.origin, NULL);
    }
    entry_release(entry, 1);
    return result;
}

void entry_list(struct entry *directory,
                void (*visit)(const char *name, const struct stat *status, void *context),
                void *context)
{
    GUARD(&directory->entries->lock);
    HASH_EACH (struct entry, child, &directory->children)
        visit(child->name.name, &child->status, context);
}

void entry_expire_in(struct entry *entry, int64_t linger)
{
    struct entries *entries = entry->entries;
    struct clock *clock = entries->sink->store.clock;
    int64_t when = linger == NEVER || entry->removed ? NEVER : clock_now(clock) + linger;
    heap_set(&entries->expiries, &entry->expiry, when);
    clock_ring_by(clock, &entries->alarm, when);
}

/* With a reference. */
static struct entry *next_expired(struct entries *entries)
{
    struct clock *clock = entries->sink->store.clock;
    GUARD(&entries->lock);
    struct deadline *due = heap_pop_due(&entries->expiries, clock_now(clock));
    struct entry *entry = due ? CONTAINER_OF(due, struct entry, expiry) : NULL;
    if (entry)
        entry->references++;
    else
        clock_ring_by(clock, &entries->alarm, heap_earliest(&entries->expiries));
    return entry;
}

static void ring(struct alarm *alarm)
{
    struct entries *entries = CONTAINER_OF(alarm, struct entries, alarm);
    for (struct entry *entry; (entry = next_expired(entries)); entry_release(entry, 1)) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
        GUARD(&entry->io);
        mutex_lock(&entries->lock);
        /* It may have been opened, and even closed again, since its time was up. */
        bool expired = entry->handles.count == 0 && !entry->removed && !entry->expiry.position;
        if (expired) {
            entry_detach(entry);
            entry_charge(entry);
            entry->references--;
        }
        mutex_unlock(&entries->lock);
        if (expired)
            (void)entry_finish_upload(entry, &owned.origin, "it kept its staging name for an hour");
    }
}

int entries_new(struct sink *sink, struct entries **entries)
{
    struct entries *made = *entries = NEW(struct entries);
    struct stat source = {0};
    made->sink = sink;
    made->alarm.ring = ring;
    mutex_init(&made->lock);
    int result = checked(fstat(sink->store.places.paths.source, &source));
    made->open_files =
        allowance_new("open files in the sink", HANDLES_FOR_A_USER, HANDLES_FOR_THE_MOUNT);
    made->memory =
        allowance_new("bytes for names in the sink", MEMORY_FOR_A_USER, MEMORY_FOR_THE_MOUNT);
    made->source = (struct owner){source.st_uid, source.st_gid, S_IFDIR | source.st_mode};
    made->root = entry_add(made, NULL, "", made->source);
    return result < 0 ? result : directories_load(made);
}

void entries_close_all(struct entries *entries, bool writers_gone)
{
    ARRAY(struct entry *) all = {0};
    mutex_lock(&entries->lock);
    LIST_EACH (struct entry, entry, &entries->all, everywhere) {
        entry->references++;
        ARRAY_PUSH(&all, entry);
    }
    mutex_unlock(&entries->lock);
    for (size_t i = 0; i < all.count; i++) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(all.items[i]);
        entry_close_handles(all.items[i], writers_gone);
        let_go(all.items[i], &owned.origin, "it still had its staging name at unmount");
    }
    free(all.items);
}

void entries_free(struct entries *entries)
{
    LIST_EACH (struct entry, entry, &entries->all, everywhere)
        entry_free(entry);
    heap_free(&entries->expiries);
    allowance_free(entries->open_files);
    allowance_free(entries->memory);
    free(entries);
}

struct entry *entries_root(struct entries *entries)
{
    return entries->root;
}

size_t entries_count_handles(struct entries *entries)
{
    return entries->handles;
}
