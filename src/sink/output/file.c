#include "sink/output/file.h"

#include <unistd.h>

#include "os/credentials.h"
#include "os/thread.h"
#include "sink/output/names.h"
#include "time/uuid.h"
#include "util/hash.h"

void output_file_init(struct store *store, struct output_file *file, struct owner owner)
{
    int64_t last = store->last_id;
    *file =
        (struct output_file){.owner = owner, .spender = owner.uid, .knows_owner = true, .fd = -1};
    do
        file->row.id = uuid_next_serial(last);
    while (!atomic_compare_exchange_weak(&store->last_id, &last, file->row.id));
}

int output_file_aim(struct store *store, struct output_file *file, const char *destination,
                    const char *directory)
{
    struct output_row *row = &file->row;
    replace_string(&row->destination, destination);
    free(row->final_directory);
    row->final_directory = destination ? xstrdup(directory + strspn(directory, "/"))
                                       : places_locate(&store->places, directory);
    return !destination && places_is_reserved(&store->places, row->final_directory) ? -EPERM : 0;
}

uint64_t output_identity(const struct file_status *status)
{
    return hash_mix(status->id.inode, (uint64_t)status->id.birth_ns) | 1;
}

int output_open(int directory, const char *name, struct file_status *status)
{
    AUTO_CLOSE int handle = open_beneath(directory, name, O_PATH);
    int result = handle < 0 ? handle : file_status_at(handle, "", status);
    if (result < 0 || !S_ISREG(status->stat.st_mode))
        return result < 0 ? result : -ENOENT;
    int fd = reopen(handle, O_RDWR);
    /* One that has been made read-only can still be finished. */
    return fd == -EACCES || fd == -EPERM || fd == -EROFS ? reopen(handle, O_RDONLY) : fd;
}

int output_file_apply_owner(int fd, struct owner owner, bool temporary)
{
    mode_t mode = (owner.mode & 0777) | (temporary ? S_IRUSR | S_IWUSR : 0);
    /* An ordinary user cannot give files away, and some file systems have no owners or modes. */
    if (fchown(fd, owner.uid, owner.gid) < 0 && errno != EPERM && errno != EINVAL &&
        errno != ENOTSUP)
        return last_error();
    return fchmod(fd, mode) < 0 && errno != EPERM && errno != ENOTSUP ? last_error() : 0;
}

int output_create(int directory, const char *name, uid_t spender, struct owner owner)
{
    int result = credentials_spend_as(spender, owner.gid);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd =
        checked_fd(openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    result = fd < 0 ? fd : output_file_apply_owner(fd, owner, true);
    credentials_resume();
    if (fd >= 0 && result < 0)
        (void)unlinkat(directory, name, 0); /* else it is found empty, and cleared up */
    return result < 0 ? result : take_fd(&fd);
}

/* With the lock held. */
static void close_surplus(struct store *store)
{
    while (store->idle_descriptors.count > store->descriptor_budget) {
        struct output_file *oldest = LIST_FIRST(&store->idle_descriptors, struct output_file, idle);
        list_remove(&store->idle_descriptors, &oldest->idle);
        close_fd(&oldest->fd);
    }
}

/* Pins the descriptor that the file has, or else `fd`, which is taken over. */
static int pin(struct store *store, struct output_file *file, int fd)
{
    GUARD(&store->descriptors_lock);
    if (file->fd >= 0 && file->pins == 0)
        list_remove(&store->idle_descriptors, &file->idle);
    if (file->fd >= 0)
        close_fd(&fd);
    else
        file->fd = fd;
    file->pins += file->fd >= 0;
    return file->fd;
}

int output_file_pin(struct store *store, struct output_file *file)
{
    int fd = pin(store, file, -1);
    if (fd >= 0)
        return fd;
    struct file_status status;
    AUTO_CLOSE int directory = places_open(&store->places, file->row.directory);
    AUTO_CLOSE int opened =
        directory < 0 ? directory : output_open(directory, file->row.temporary, &status);
    if (opened < 0)
        return opened == -ENOENT || opened == -ENOTDIR || opened == -ELOOP ? -ESTALE : opened;
    return output_identity(&status) == file->row.identity ? pin(store, file, take_fd(&opened))
                                                          : -ESTALE;
}

void output_file_unpin(struct store *store, struct output_file *file)
{
    GUARD(&store->descriptors_lock);
    if (--file->pins == 0)
        list_append(&store->idle_descriptors, &file->idle);
    close_surplus(store);
}

void output_file_close(struct store *store, struct output_file *file)
{
    GUARD(&store->descriptors_lock);
    if (file->fd >= 0)
        list_remove(&store->idle_descriptors, &file->idle);
    close_fd(&file->fd);
}

/* The row comes first, so that there is never a file which recovery does not know. */
static int create_named(struct store *store, struct output_file *file, int directory)
{
    struct file_status status;
    int result = file_status_at(directory, file->row.temporary, &status);
    if (result != -ENOENT)
        return result == 0 ? -EEXIST : result;
    result = output_row_save(store->database, &file->row);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = output_create(directory, file->row.temporary, file->spender, file->owner);
    result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result == 0) {
        file->row.identity = output_identity(&status);
        result = output_row_save(store->database, &file->row);
    }
    if (result < 0) {
        /* If either fails, recovery finds an empty file or none, and clears up. */
        if (fd < 0 || unlinkat(directory, file->row.temporary, 0) == 0)
            (void)output_row_delete(store->database, file->row.id);
        return result;
    }
    pin(store, file, take_fd(&fd));
    output_file_unpin(store, file);
    return 0;
}

int output_file_create(struct store *store, struct output_file *file, const char *prefix,
                       const char *suffix, unsigned *index)
{
    struct output_row *row = &file->row;
    bool in_spool = row->destination || !prefix;
    if (in_spool || !row->directory)
        replace_string(&row->directory, in_spool ? store->spool : row->final_directory);
    AUTO_CLOSE int directory = places_make(&store->places, row->directory, file->spender);
    int result = directory < 0 ? directory : -EEXIST;
    for (; result == -EEXIST; ++*index) {
        free(row->temporary);
        row->temporary = row->framed && !in_spool ? name_temporary(prefix, *index, suffix)
                                                  : name_unique_temporary(row);
        result = create_named(store, file, directory);
    }
    return result;
}

int remove_durably(int directory, const char *name)
{
    return unlinkat(directory, name, 0) < 0 ? last_error() : checked(fsync(directory));
}

void output_file_discard(struct store *store, struct output_file *file)
{
    struct file_status status;
    AUTO_CLOSE int directory = places_open(&store->places, file->row.directory);
    int result =
        directory < 0 ? directory : file_status_at(directory, file->row.temporary, &status);
    if (result == 0 && output_identity(&status) == file->row.identity)
        result = remove_durably(directory, file->row.temporary);
    if (result == 0 || result == -ENOENT)
        result = output_row_delete(store->database, file->row.id);
    if (result < 0)
        log_limited(&store->failures, "cannot remove %s/%s: %s", file->row.directory,
                    file->row.temporary, error_text(result));
}

void output_file_destroy(struct store *store, struct output_file *file)
{
    output_file_close(store, file);
    spool_adjust(store->count, -file->spooled);
    free(file->final_path);
    output_row_free(&file->row);
}

int output_file_sync(struct store *store, struct output_file *file)
{
    int fd = output_file_pin(store, file);
    if (fd < 0)
        return fd;
    int result = checked(fdatasync(fd));
    output_file_unpin(store, file);
    if (result < 0) {
        file->suspect = true;
        return result;
    }
    if (file->name_synced)
        return 0;
    AUTO_CLOSE int directory = places_open(&store->places, file->row.directory);
    result = directory < 0 ? directory : places_sync(&store->places, directory);
    file->name_synced = result == 0;
    return result == -ENOENT ? 0 : result;
}

int output_file_reserve(struct store *store, struct output_file *file, int64_t size)
{
    int64_t growth = size - file->spooled;
    if (!file->row.destination)
        return 0;
    if (!spool_reserve(store->count, growth))
        return -ENOSPC;
    file->spooled = size;
    return 0;
}
