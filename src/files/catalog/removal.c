#include "files/catalog/removal.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"

/* Then the file's inode number, a dash, and the version that is to be removed. */
#define ASIDE_PREFIX TEMPORARY_PREFIX "removed-"

static atomic_uint under_way; /* removals whose files may be set aside just now */

static int check_unchanged(const struct source_file *file, const char *name)
{
    struct file_status now;
    int result = file_status_at(file->directory, name, &now);
    if (result < 0)
        return result;
    return source_file_version(&now) == source_file_version(&file->status) ? 0 : -EBUSY;
}

int removal_begin(const struct source_file *file, struct lease *lease)
{
    int fd = source_file_open(file);
    int result = fd < 0 ? fd : lease_take(lease, fd);
    if (result == -EAGAIN || result == -ESTALE)
        return -EBUSY;
    if (result < 0 && result != -EACCES && result != -EINVAL)
        return result;
    if (result < 0) /* its writers cannot be known */
        lease_release(lease);
    return check_unchanged(file, path_name(file->path));
}

static int unlink_unless_wanted(const struct source_file *file, const char *name,
                                const struct lease *lease)
{
    if (lease->fd >= 0 && lease_confirm(lease) < 0)
        return -EBUSY;
    return checked(unlinkat(file->directory, name, 0));
}

static void put_back(const struct source_file *file, const char *aside)
{
    const char *name = path_name(file->path);
    if (rename_exclusive(file->directory, aside, file->directory, name) == 0)
        return;
    AUTO_FREE char *other = xasprintf("kept-%" PRIu64 "-%s", file->status.id.inode, name);
    bool renamed = rename_exclusive(file->directory, aside, file->directory, other) == 0;
    log_warning("%s was not removed, and cannot have its name back; it is now %s", file->path,
                renamed ? other : aside);
}

/* `version` gets 0, which no file has, if the name has none. */
static bool is_aside_name(const char *name, uint64_t *inode, uint64_t *version)
{
    char *rest = NULL;
    if (!text_starts_with(name, ASIDE_PREFIX) || !is_digit(name[strlen(ASIDE_PREFIX)]))
        return false;
    *inode = strtoull(name + strlen(ASIDE_PREFIX), &rest, 10);
    const bool has_version = *rest == '-' && strlen(rest + 1) == 2 * sizeof *version;
    *version = has_version ? strtoull(rest + 1, &rest, 16) : 0;
    return !*rest;
}

/* A writer that is waiting for the lease has found the file already, and an unlink cannot be
 * undone. So the file first moves to where no further writer finds it, and is then checked again.
 */
static int set_aside_and_unlink(const struct source_file *file, const struct lease *lease)
{
    const char *name = path_name(file->path);
    /* Renaming a file of an overlay's lower layer would copy it. */
    if (lease->fd < 0 || (lease->on_overlay && lease->upper < 0))
        return unlink_unless_wanted(file, name, lease);
    AUTO_FREE char *aside = xasprintf(ASIDE_PREFIX "%" PRIu64 "-%016" PRIx64, file->status.id.inode,
                                      source_file_version(&file->status));
    int result = rename_exclusive(file->directory, name, file->directory, aside);
    /* A full disk may have no room for another name, and is in need of this removal. */
    if (result == -ENOSPC || result == -EDQUOT)
        return unlink_unless_wanted(file, name, lease);
    if (result < 0)
        return result;
    result = check_unchanged(file, aside);
    if (result == 0)
        result = unlink_unless_wanted(file, aside, lease);
    if (result == -ENOENT) /* another mount of this source has tidied it away */
        return 0;
    if (result < 0)
        put_back(file, aside);
    return result;
}

int removal_unlink(const struct source_file *file, const struct lease *lease)
{
    under_way++;
    int result = set_aside_and_unlink(file, lease);
    under_way--;
    return result;
}

static int unlink_version(const struct source_file *moved, uint64_t version)
{
    AUTO_LEASE struct lease lease = LEASE_NONE;
    int result =
        source_file_version(&moved->status) == version ? removal_begin(moved, &lease) : -EBUSY;
    return result < 0 ? result : unlink_unless_wanted(moved, moved->path, &lease);
}

int removal_finish(const struct source_file *file, uint64_t version)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(file->directory, "", &listing);
    for (struct dirent *entry;
         result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;) {
        struct source_file moved = {.path = entry->d_name, .directory = file->directory, .fd = -1};
        if (!is_aside_name(moved.path, &(uint64_t){0}, &(uint64_t){0}) ||
            file_status_at(moved.directory, moved.path, &moved.status) < 0 ||
            !file_id_equals(moved.status.id, file->status.id))
            continue;
        if ((result = unlink_version(&moved, version)) < 0 && result != -ENOENT)
            put_back(file, moved.path);
        return result == -ENOENT ? 0 : result;
    }
    return result;
}

bool removal_tidy(int directory, const char *name)
{
    struct source_file moved = {.path = name, .directory = directory, .fd = -1};
    uint64_t inode = 0;
    uint64_t version = 0;
    if (!is_aside_name(name, &inode, &version) || under_way > 0 ||
        file_status_at(directory, name, &moved.status) < 0 || !S_ISREG(moved.status.stat.st_mode) ||
        (!version && inode != moved.status.id.inode))
        return false;
    int result = unlink_version(&moved, version);
    if (result != -EBUSY)
        return result == 0;
    AUTO_FREE char *kept = xasprintf("kept-%" PRIu64, moved.status.id.inode);
    if (rename_exclusive(directory, name, directory, kept) < 0)
        return false; /* it is tried again when it is next seen */
    log_warning("a crash left %s, which may have changed since; it is now %s", name, kept);
    return true;
}
