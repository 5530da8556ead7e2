#include "sink/output/temporary.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/credentials.h"
#include "base/time/uuid.h"
#include "sink/output/names.h"

/* After so many taken names, a number that no other file has saves trying them all. */
enum { MOST_NAMES_PROBED = 16 };

struct output_row temporary_new_row(const struct store *store)
{
    int64_t last = *store->last_id;
    int64_t id = 0;
    do
        id = uuid_next_serial(last);
    while (!atomic_compare_exchange_weak(store->last_id, &last, id));
    return (struct output_row){.id = id};
}

int temporary_aim(const struct store *store, struct output_row *row, const char *destination,
                  const char *directory)
{
    replace_string(&row->destination, destination);
    free(row->final_directory);
    row->final_directory = destination ? xstrdup(directory + strspn(directory, "/"))
                                       : output_dirs_locate(store->dirs, directory);
    return !destination && output_dirs_is_reserved(store->dirs, row->final_directory) ? -EPERM : 0;
}

uint64_t temporary_identity(const struct file_status *status)
{
    return file_id_lasting_hash(status->id) | 1;
}

static int unless_missing(int result)
{
    return result == -ENOTDIR || result == -ELOOP ? -ENOENT : result;
}

static int check_in(int directory, const char *name, const struct output_row *row)
{
    struct file_status status;
    int result = directory < 0 ? directory : file_status_at(directory, name, &status);
    if (result < 0)
        return unless_missing(result);
    return temporary_identity(&status) == row->identity ? 0 : -ENOENT;
}

int temporary_check(const struct store *store, const char *directory, const char *name,
                    const struct output_row *row)
{
    AUTO_CLOSE int fd = output_dirs_open(store->dirs, directory);
    return check_in(fd, name, row);
}

int temporary_remove(const struct store *store, const char *directory, const char *name,
                     const struct output_row *row)
{
    AUTO_CLOSE int fd = output_dirs_open(store->dirs, directory);
    int result = check_in(fd, name, row);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    return unlinkat(fd, name, 0) < 0 ? last_error() : checked(fsync(fd));
}

int temporary_discard(const struct store *store, const struct output_row *row)
{
    int result = temporary_remove(store, row->directory, row->temporary, row);
    return result < 0 ? result : output_row_delete(store->database, row->id);
}

int temporary_open(const struct store *store, const struct output_row *row,
                   struct file_status *status)
{
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, row->directory);
    AUTO_CLOSE int handle =
        directory < 0 ? directory : open_beneath(directory, row->temporary, O_PATH);
    int result = handle < 0 ? handle : file_status_at(handle, "", status);
    if (result < 0)
        return unless_missing(result);
    if (!S_ISREG(status->stat.st_mode))
        return -ENOENT;
    int fd = reopen(handle, O_RDWR);
    /* One that has been made read-only can still be finished. */
    return fd == -EACCES || fd == -EPERM || fd == -EROFS ? reopen(handle, O_RDONLY) : fd;
}

int apply_owner(int fd, struct owner owner, bool temporary)
{
    mode_t mode = (owner.mode & 0777) | (temporary ? S_IRUSR | S_IWUSR : 0);
    /* An ordinary user cannot give files away, and some file systems have no owners or modes. */
    if (fchown(fd, owner.uid, owner.gid) < 0 && errno != EPERM && errno != EINVAL &&
        errno != ENOTSUP)
        return last_error();
    return fchmod(fd, mode) < 0 && errno != EPERM && errno != ENOTSUP ? last_error() : 0;
}

/* Makes a file out of the spender's share of the disk, and returns a descriptor. */
static int create_named(int directory, const char *name, uid_t spender, struct owner owner)
{
    int result = credentials_spend_as(spender, owner.gid);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd =
        checked_fd(openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    result = fd < 0 ? fd : apply_owner(fd, owner, true);
    credentials_resume();
    if (fd >= 0 && result < 0)
        (void)unlinkat(directory, name, 0); /* else it is found empty, and cleared up */
    return result < 0 ? result : take_fd(&fd);
}

static int create_with_row(const struct store *store, struct output_row *row, int directory,
                           uid_t spender, struct owner owner)
{
    struct file_status status;
    int result = file_status_at(directory, row->temporary, &status);
    if (result != -ENOENT)
        return result == 0 ? -EEXIST : result;
    result = output_row_save(store->database, row);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = create_named(directory, row->temporary, spender, owner);
    result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result == 0) {
        row->identity = temporary_identity(&status);
        result = output_row_save(store->database, row);
    }
    if (result == 0)
        return take_fd(&fd);
    /* If either fails, recovery finds an empty file or none, and clears up. */
    if (fd < 0 || unlinkat(directory, row->temporary, 0) == 0)
        (void)output_row_delete(store->database, row->id);
    return result;
}

int temporary_create(const struct store *store, struct output_row *row, uid_t spender,
                     struct owner owner, const char *prefix, const char *suffix)
{
    static atomic_uint unused_number = MOST_NAMES_PROBED;
    if (!row->directory)
        row->directory = xstrdup(spool_path(store->spool));
    PIN_OUTPUT_DIR(store->dirs, row->directory);
    AUTO_CLOSE int directory = output_dirs_make(store->dirs, row->directory, spender);
    if (directory < 0)
        return directory;
    for (unsigned tries = 0;; tries++) {
        free(row->temporary);
        row->temporary =
            prefix ? name_temporary(prefix, tries < MOST_NAMES_PROBED ? tries : unused_number++,
                                    suffix)
                   : name_unique_temporary(row);
        int fd = create_with_row(store, row, directory, spender, owner);
        if (fd != -EEXIST)
            return fd;
    }
}
