/* The tree of entries: their metadata, making, removing and renaming them, and their going away by
 * themselves. */
#include "sink/namespace/private.h"

#include <sys/mman.h>
#include <sys/xattr.h>

#include "base/attributes.h"
#include "base/os/thread.h"
#include "base/units.h"

/* --- Owners, times and attributes --- */

static int change_owner(struct entry *entry, struct owner owner)
{
    GUARD(&entry->entries->lock);
    struct stat before = entry->status;
    entry->status.st_uid = owner.uid;
    entry->status.st_gid = owner.gid;
    entry->status.st_mode = (before.st_mode & S_IFMT) | (owner.mode & 07777);
    entry_touch(entry, false);
    entry->entries->attributes_version += S_ISDIR(before.st_mode);
    int result = S_ISDIR(before.st_mode) ? directory_save(entry) : 0;
    if (result < 0)
        entry->status = before;
    entry_note_name(entry);
    return result;
}

int entry_set_owner(struct entry *entry, struct owner owner)
{
    mutex_lock(&entry->io);
    int result = change_owner(entry, owner);
    if (result == 0)
        result = entry_pass_on_owner(entry);
    mutex_unlock(&entry->io);
    if (S_ISDIR(entry_stat(entry).st_mode))
        entries_inform_journals(entry->entries);
    return result;
}

static void change_times(struct entry *entry, struct timespec accessed, struct timespec modified)
{
    GUARD(&entry->entries->lock);
    entry_touch(entry, false);
    if (accessed.tv_nsec != UTIME_OMIT)
        entry->status.st_atim = accessed.tv_nsec == UTIME_NOW ? entry->status.st_ctim : accessed;
    if (modified.tv_nsec != UTIME_OMIT)
        entry->status.st_mtim = modified.tv_nsec == UTIME_NOW ? entry->status.st_ctim : modified;
}

int entry_set_times(struct entry *entry, struct timespec accessed, struct timespec modified)
{
    GUARD(&entry->io);
    int result = entry->whole
                     ? whole_file_set_times(entry->whole, (struct timespec[]){accessed, modified})
                     : 0;
    change_times(entry, accessed, modified);
    entry_note_content(entry, NULL);
    return result;
}

void entry_get_attributes(struct entry *entry, struct buffer *packed)
{
    GUARD(&entry->entries->lock);
    buffer_add(packed, entry->attributes.data, entry->attributes.size);
}

static int change_attribute(struct entry *entry, const char *name, struct slice value, int flags)
{
    GUARD(&entry->entries->lock);
    bool exists = attributes_get(buffer_slice(&entry->attributes), name).data != NULL;
    if (exists ? (flags & XATTR_CREATE) != 0 : !value.data || (flags & XATTR_REPLACE))
        return exists ? -EEXIST : -ENODATA;
    AUTO_BUFFER struct buffer before = {0};
    buffer_add(&before, entry->attributes.data, entry->attributes.size);
    int result = attributes_set(&entry->attributes, name, value);
    if (result == 0 && !entry_charge(entry))
        result = -ENOSPC;
    if (result == 0 && S_ISDIR(entry->status.st_mode))
        result = directory_save(entry);
    if (result < 0) {
        buffer_free(&entry->attributes);
        buffer_add(&entry->attributes, before.data, before.size);
        (void)entry_charge(entry); /* it had that much before */
    }
    entry_note_attributes(entry);
    entry->entries->attributes_version++;
    return result;
}

int entry_set_attribute(struct entry *entry, const char *name, struct slice value, int flags)
{
    int result = change_attribute(entry, name, value, flags);
    entries_inform_journals(entry->entries);
    return result;
}

int entry_lock_anchor(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    if (entry->lock_anchor < 0)
        entry->lock_anchor = checked_fd(memfd_create("sink-lock", MFD_CLOEXEC));
    return entry->lock_anchor;
}

int entry_resume_lock_anchor(struct entry *entry, int fd)
{
    GUARD(&entry->entries->lock);
    if (entry->lock_anchor < 0)
        entry->lock_anchor = reopen(fd, O_RDWR);
    return MIN(entry->lock_anchor, 0);
}

/* --- Names --- */

enum { HANDLES_FOR_A_USER = 4096, HANDLES_FOR_THE_MOUNT = 16384 };
#define MEMORY_FOR_A_USER (128 * MIB)
#define MEMORY_FOR_THE_MOUNT (512 * MIB)

int entry_lookup(struct entry *directory, const char *name, struct entry **entry)
{
    GUARD(&directory->entries->lock);
    *entry = entry_find(directory, name);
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

struct new_entry {
    struct owner owner;
    const char *target; /* for a symbolic link */
    struct entry *file; /* for a hard link */
};

static int create(struct entry *directory, const char *name, struct new_entry wish,
                  uint64_t request, struct entry **entry)
{
    struct entries *entries = directory->entries;
    struct owner owner = wish.owner;
    bool is_directory = S_ISDIR(owner.mode);
    GUARD(&entries->lock);
    if (wish.file && wish.file->removed)
        return -ENOENT;
    struct entry *existing = hash_find_name(&directory->children, name);
    if (existing && existing->made_by == request) {
        existing->references++;
        *entry = existing;
        return 0;
    }
    int result = existing ? -EEXIST : check_new_name(directory, name);
    if (result < 0)
        return result;
    if (directory->status.st_mode & S_ISGID) {
        owner.gid = directory->status.st_gid;
        owner.mode |= is_directory ? S_ISGID : 0;
    }
    struct entry *made = entry_add(entries, directory, name, owner);
    replace_string(&made->target, wish.target);
    made->status.st_size = (off_t)text_or_none(wish.target).size;
    result = !entry_charge(made) ? -ENOSPC : is_directory ? directory_save(made) : 0;
    if (result < 0) {
        entry_detach(made);
        entry_free(made);
        return result;
    }
    if (wish.file)
        entry_stand_for(made, wish.file);
    else if (S_ISREG(owner.mode))
        entry_expire_in(made, MINUTE);
    made->made_by = request;
    entry_note_name(made);
    made->references++;
    *entry = made;
    return 0;
}

int entry_create(struct entry *directory, const char *name, struct owner owner, uint64_t request,
                 struct entry **entry)
{
    return create(directory, name, (struct new_entry){.owner = owner}, request, entry);
}

int entry_create_symlink(struct entry *directory, const char *name, const char *target,
                         struct owner owner, uint64_t request, struct entry **entry)
{
    return create(directory, name, (struct new_entry){.owner = owner, .target = target}, request,
                  entry);
}

int entry_link(struct entry *entry, struct entry *directory, const char *name, uint64_t request)
{
    const struct stat status = entry_stat(entry);
    if (!S_ISREG(status.st_mode) && !entry->target)
        return -EPERM;
    const struct new_entry wish = {.owner = {status.st_uid, status.st_gid, status.st_mode},
                                   .file = entry};
    struct entry *made = NULL;
    int result = create(directory, name, wish, request, &made);
    if (made)
        entry_release(made, 1);
    return result;
}

/* With the lock held: takes one name from a file that has several. If that is its own, it moves to
 * the next. Returns the hard link that is left over, with a reference. */
static struct entry *drop_name(struct entry *file, struct entry *named)
{
    struct entry *spare =
        named != file ? named : LIST_FIRST(&file->other_names, struct entry, among_names);
    ASSERT(spare);
    struct entry *directory = spare->parent;
    list_remove(&file->other_names, &spare->among_names);
    spare->file = NULL;
    file->status.st_nlink--;
    entry_detach(spare);
    entry_charge(spare);
    if (named == file) {
        entry_detach(file);
        entry_attach(file, directory, spare->name.name);
        file->entries->attributes_version++;
    }
    AUTO_TRANSACTION struct transaction transaction = {0};
    entry_put_name(spare, &transaction);
    entry_put_name(file, &transaction);
    shared_store_commit(file->entries->options.shared_store, &transaction);
    return spare;
}

/* A file that waited for its real name may have it now. */
static void note_new_name(struct entry *entry)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    GUARD(&entry->io);
    entry_finish_whole(entry, &owned.origin, NULL);
    if (!entry->whole || entry->bookkeeping == BOOKKEEPING_YES)
        return;
    entry->bookkeeping = BOOKKEEPING_MAYBE;
    (void)entry_is_bookkeeping(entry); /* while it has a directory to tell by */
    entry_note_content(entry, NULL);
}

/* With the lock held. On success the directory's reference has passed to the caller. */
static int unlink_entry(struct entry *entry, bool is_directory)
{
    if (S_ISDIR(entry->status.st_mode) != is_directory)
        return is_directory ? -ENOTDIR : -EISDIR;
    if (entry->named_sink || entry->children.count > 0)
        return entry->named_sink ? -EBUSY : -ENOTEMPTY;
    AUTO_FREE char *path = entry_path(entry);
    int result = is_directory ? directory_row_delete(entry->entries->options.database, path) : 0;
    if (result < 0)
        return result;
    entry_detach(entry);
    entry_charge(entry);
    entry_note_name(entry);
    return 0;
}

/* Takes over a reference. */
static void let_go(struct entry *entry, const struct origin *origin, const char *cause,
                   void (*end_bookkeeping)(struct entry *entry))
{
    mutex_lock(&entry->io);
    if (entry_is_bookkeeping(entry))
        end_bookkeeping(entry);
    entry_finish_whole(entry, origin, cause);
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
    struct entry *spare = NULL;
    struct entry *named = hash_find_name(&directory->children, name);
    if (!named || (named != entry && named->file != entry))
        result = -ENOENT;
    else if (entry->other_names.count > 0 && !is_directory)
        spare = drop_name(entry, named);
    else if ((result = unlink_entry(entry, is_directory)) == 0)
        entry->references--;
    mutex_unlock(&directory->entries->lock);
    if (spare) {
        entry_release(spare, 1);
        note_new_name(entry);
        entries_inform_journals(entry->entries);
    }
    if (result == 0 && !spare)
        let_go(entry, &owned.origin, "it was removed before it was finished", entry_discard_whole);
    else
        entry_release(entry, 1);
    return result;
}

static int move(struct entry *directory, const char *name, struct entry *new_directory,
                const char *new_name)
{
    GUARD(&new_directory->entries->lock);
    struct entry *entry = hash_find_name(&directory->children, name);
    if (!entry || entry->named_sink || hash_find_name(&new_directory->children, new_name))
        return !entry ? -ENOENT : entry->named_sink ? -EBUSY : -EEXIST;
    AUTO_FREE char *old_path = entry_path(entry);
    int result = check_new_name(new_directory, new_name);
    if (result < 0)
        return result;
    entry_detach(entry);
    entry_attach(entry, new_directory, new_name);
    entry->entries->attributes_version++;
    result = S_ISDIR(entry->status.st_mode) ? directory_save_moved(entry, old_path) : 0;
    if (result < 0) {
        entry_detach(entry);
        entry_attach(entry, directory, path_name(old_path));
    }
    entry_note_name(entry);
    return result;
}

static bool has_name(const struct entry *entry, const struct entry *directory, const char *name)
{
    GUARD(&entry->entries->lock);
    return entry_find(directory, name) == entry;
}

int entry_rename(struct entry *directory, const char *name, struct entry *new_directory,
                 const char *new_name, bool may_replace)
{
    struct entry *entry = NULL;
    int result = entry_lookup(directory, name, &entry);
    if (result < 0)
        return result;
    if (may_replace && has_name(entry, new_directory, new_name)) { /* both stay, says POSIX */
        entry_release(entry, 1);
        return 0;
    }
    if (may_replace && !entry->named_sink)
        result = entry_remove(new_directory, new_name, S_ISDIR(entry_stat(entry).st_mode));
    if (result == 0 || result == -ENOENT)
        result = move(directory, name, new_directory, new_name);
    if (result == 0)
        note_new_name(entry);
    if (directory != new_directory)
        entries_inform_journals(entry->entries);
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

/* With a reference. */
static struct entry *next_expired(struct entries *entries)
{
    struct clock *clock = entries->options.clock;
    GUARD(&entries->lock);
    struct deadline *due = heap_pop_due(&entries->expiries, clock_now(clock));
    struct entry *entry = due ? CONTAINER_OF(due, struct entry, expiry) : NULL;
    if (entry)
        entry->references++;
    else
        timed_job_run_by(entries->expiry, heap_earliest(&entries->expiries));
    return entry;
}

enum { MOST_NAMES_OF_A_LOGGER = 256 };

/* multilog and its kin lock a file in their directory, and count on the others to stay. */
static bool is_kept_by_logger(const struct entry *directory)
{
    if (directory->children.count > MOST_NAMES_OF_A_LOGGER)
        return false;
    HASH_EACH (struct entry, child, &directory->children)
        if (child->lock_anchor >= 0)
            return true;
    return false;
}

struct spare_links {
    struct entry **items; /* each with a reference */
    size_t count, capacity;
};

/* With the lock held. */
static void remove_all_names(struct entry *entry, struct spare_links *spares)
{
    while (entry->other_names.count > 0) {
        struct entry *spare =
            drop_name(entry, LIST_FIRST(&entry->other_names, struct entry, among_names));
        ARRAY_PUSH(spares, spare);
    }
    entry_detach(entry);
    entry_charge(entry);
    entry_note_name(entry);
    entry->references--;
}

static void expire_entry(struct entry *entry)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    GUARD(&entry->io);
    const bool is_bookkeeping = entry_is_bookkeeping(entry);
    struct spare_links spares = {0};
    mutex_lock(&entry->entries->lock);
    /* It may have been opened, and even closed again, since its time was up. */
    bool expired = entry->handles.count == 0 && !entry->removed && !entry->expiry.position;
    if (expired && (entry->whole ? is_bookkeeping : is_kept_by_logger(entry->parent))) {
        entry_expire_in(entry, entry->whole ? HOUR : MINUTE);
        expired = false;
    }
    if (expired)
        remove_all_names(entry, &spares);
    mutex_unlock(&entry->entries->lock);
    for (size_t i = 0; i < spares.count; i++)
        entry_release(spares.items[i], 1);
    free((void *)spares.items);
    if (is_bookkeeping)
        entry_note_content(entry, NULL);
    if (expired)
        entry_finish_whole(entry, &owned.origin, "it kept its staging name for an hour");
}

static void expire(void *context)
{
    for (struct entry *entry; (entry = next_expired(context)); entry_release(entry, 1))
        expire_entry(entry);
}

void entries_free(struct entries *entries)
{
    timed_job_free(entries->expiry);
    LIST_EACH (struct entry, entry, &entries->all, everywhere)
        entry_free(entry);
    heap_free(&entries->expiries);
    allowance_free(entries->open_files);
    allowance_free(entries->memory);
    free(entries);
}

static int load(struct entries *entries)
{
    GUARD(&entries->lock);
    entries->root = entry_add(entries, NULL, "", entries->options.source);
    entry_note_name(entries->root);
    return directories_load(entries);
}

int entries_new(const struct entries_options *options, struct entries **entries)
{
    struct entries *made = NEW(struct entries);
    made->options = *options;
    made->expiry = timed_job_new(options->clock, "expire", expire, made);
    mutex_init(&made->lock, LOCK_ENTRIES);
    made->open_files =
        allowance_new("open files in the sink", HANDLES_FOR_A_USER, HANDLES_FOR_THE_MOUNT);
    made->memory =
        allowance_new("bytes for names in the sink", MEMORY_FOR_A_USER, MEMORY_FOR_THE_MOUNT);
    int result = shared_state_is_inherited() ? entries_resume(made) : load(made);
    if (result < 0)
        entries_free(made);
    else
        *entries = made;
    return result;
}

void entries_close_all(struct entries *entries, bool writers_gone)
{
    ARRAY(struct entry *) all = {0};
    timed_job_stop(entries->expiry);
    mutex_lock(&entries->lock);
    LIST_EACH (struct entry, entry, &entries->all, everywhere) {
        entry->references++;
        ARRAY_PUSH(&all, entry);
    }
    mutex_unlock(&entries->lock);
    for (size_t i = 0; i < all.count; i++) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(all.items[i]);
        entry_close_handles(all.items[i], writers_gone);
        let_go(all.items[i], &owned.origin, "it still had its staging name at unmount",
               bookkeeping_save);
    }
    free(all.items);
}

struct entry *entries_root(struct entries *entries)
{
    return entries->root;
}

size_t entries_count_handles(struct entries *entries)
{
    return entries->handles;
}
