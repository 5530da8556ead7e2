#include "files/catalog/source_file.h"

#include <sys/mman.h>

#include "base/hash.h"
#include "base/os/lease.h"

int source_file_find(int root, const char *path, struct source_file *file)
{
    AUTO_FREE char *directory = path_directory(path);
    *file = (struct source_file){
        .path = path, .directory = open_beneath(root, directory, O_PATH | O_DIRECTORY), .fd = -1};
    if (file->directory < 0)
        return file->directory;
    file->fd = open_beneath(file->directory, path_name(path), O_PATH);
    int result = file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
    return result == 0 && !S_ISREG(file->status.stat.st_mode) ? -ENOENT : result;
}

void source_file_close(struct source_file *file)
{
    close_fd(&file->fd);
    close_fd(&file->directory);
}

static int reopen_quietly(int fd)
{
    /* Not waiting for someone's lease to be broken, and leaving the access time where allowed. */
    int opened = reopen(fd, O_RDONLY | O_NONBLOCK | O_NOATIME);
    return opened == -EPERM ? reopen(fd, O_RDONLY | O_NONBLOCK) : opened;
}

int source_file_open(const struct source_file *file)
{
    if (file->fd >= 0)
        return reopen_quietly(file->fd);
    if (file->imagined) {
        AUTO_CLOSE int empty = checked_fd(memfd_create("empty", MFD_CLOEXEC));
        return empty < 0 ? empty : reopen(empty, O_RDONLY);
    }
    /* By way of O_PATH, so that a device put in the file's place is never opened. */
    struct file_status status;
    AUTO_CLOSE int handle = open_beneath(file->directory, path_name(file->path), O_PATH);
    int result = handle < 0 ? handle : file_status_at(handle, "", &status);
    if (result < 0)
        return result;
    return S_ISREG(status.stat.st_mode) && file_id_equals(status.id, file->status.id)
               ? reopen_quietly(handle)
               : -ESTALE;
}

/* 0 if there is no handle. */
static uint64_t hash_handle(const struct source_file *file, int flags, int *type)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};
    int mount = 0;
    bool by_fd = file->fd >= 0;
    if (name_to_handle_at(by_fd ? file->fd : file->directory, by_fd ? "" : path_name(file->path),
                          &found.handle, &mount, AT_EMPTY_PATH | flags) < 0)
        return 0;
    *type = found.handle.handle_type;
    return hash_bytes(found.room + sizeof(struct file_handle), found.handle.handle_bytes) | 1;
}

uint64_t source_file_generation(const struct source_file *file)
{
    /* AT_HANDLE_FID and OVL_FILEID_V1, which the C library's headers may lack. */
    enum { ONLY_TO_IDENTIFY = 0x200, OVERLAY_HANDLE = 0xf8 };
    int type = 0;
    uint64_t generation = hash_handle(file, 0, &type);
    if (generation)
        return generation;
    /* overlayfs gives only this kind, which a copy-up leaves as it is. That of other file systems
     * may be no more than the inode number. */
    generation = hash_handle(file, ONLY_TO_IDENTIFY, &type);
    return type == OVERLAY_HANDLE ? generation : 0;
}

uint64_t source_file_version(const struct file_status *status)
{
    uint64_t identity = file_id_lasting_hash(status->id);
    return hash_mix(hash_mix(identity, (uint64_t)status->stat.st_size),
                    (uint64_t)timespec_ns(status->stat.st_mtim)) |
           1;
}

bool source_file_has_writer(const struct source_file *file)
{
    AUTO_LEASE struct lease lease = LEASE_NONE;
    int fd = source_file_open(file);
    return fd >= 0 && lease_take(&lease, fd) == -EAGAIN;
}
