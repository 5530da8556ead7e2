#include "state/reserve.h"

#include <sqlite3.h>

#include <stdatomic.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/os/files.h"
#include "base/text.h"
#include "base/units.h"

#define LEAST_ROOM (MIB / 4)
#define MOST_ROOM (8 * MIB)
#define SHORT_DISK (128 * MIB)

enum {
    SHARE_OF_DISK = 64,
    PIECE = 32768,
    /* Of SQLite's file formats. */
    LOG_HEADER_SIZE = 32,
    INDEX_REGION_SIZE = 32768,
    INDEX_IN_USE_BYTE = 128,
};

/* The database's own file, or its log. */
struct part {
    int fd;
    _Atomic int64_t used, allocated;
};

struct reserve {
    sqlite3_vfs vfs;
    sqlite3_vfs *plain;
    char *path, *name;
    int64_t room; /* to keep ahead in each part; 0 until it has started */
    struct part pages, log;
    int index; /* the log's index, which SQLite maps */
};

/* Lies behind the plain VFS's own file, whose methods it replaces. */
struct wrapping {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *plain;
    struct reserve *reserve;
    struct part *part;
};

static const struct wrapping *wrapping_of(const sqlite3_file *file)
{
    return (const struct wrapping *)file->pMethods;
}

static int open_part(const struct reserve *reserve, const char *suffix, int flags)
{
    AUTO_FREE char *path = xasprintf("%s%s", reserve->path, suffix);
    return checked_fd(open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600));
}

static int write_zeros(int fd, int64_t from, int64_t until)
{
    static const char zeros[PIECE];
    int result = 0;
    for (; result == 0 && from < until; from += PIECE)
        result = pwrite_all(fd, zeros, (size_t)MIN(PIECE, until - from), from);
    return result;
}

static int write_part(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    const struct wrapping *wrapping = wrapping_of(file);
    struct part *part = wrapping->part;
    int code = wrapping->plain->xWrite(file, bytes, size, offset);
    if (code != SQLITE_OK)
        return code;
    bool starts_over = part == &wrapping->reserve->log && offset == 0;
    if (starts_over || offset + size > part->used)
        part->used = offset + size;
    return SQLITE_OK;
}

/* Any truncation frees the blocks past the end, even one to the size that the file has. */
static int truncate_part(sqlite3_file *file, sqlite3_int64 size)
{
    const struct wrapping *wrapping = wrapping_of(file);
    struct part *part = wrapping->part;
    sqlite3_int64 present = 0;
    int code = wrapping->plain->xFileSize(file, &present);
    if (code != SQLITE_OK || size == present)
        return code;
    if (part == &wrapping->reserve->log && size == 0) {
        /* A log with no header is as empty as one with no bytes. */
        static const char no_header[LOG_HEADER_SIZE];
        return write_part(file, no_header, sizeof no_header, 0);
    }
    part->allocated = MIN(part->allocated, size);
    return wrapping->plain->xTruncate(file, size);
}

static int lock_index(int fd, short type)
{
    struct flock lock = {.l_type = type, .l_start = INDEX_IN_USE_BYTE, .l_len = 1};
    return checked(fcntl(fd, F_OFD_SETLK, &lock));
}

/* The first user of an index must empty it, which SQLite does by freeing its blocks. So that is
 * done here in place, and the lock then tells SQLite that it is not the first. */
static int open_index(const struct reserve *reserve)
{
    struct stat status;
    AUTO_CLOSE int fd = open_part(reserve, "-shm", O_CREAT);
    int result = fd < 0 ? fd : lock_index(fd, F_WRLCK);
    if (result == 0 && (result = checked(fstat(fd, &status))) == 0) {
        if (status.st_size > INDEX_REGION_SIZE)
            result = checked(ftruncate(fd, INDEX_REGION_SIZE));
        if (result == 0)
            result = write_zeros(fd, 0, INDEX_REGION_SIZE);
    }
    if (result == 0 || result == -EAGAIN)
        result = lock_index(fd, F_RDLCK);
    return result < 0 ? result : take_fd(&fd);
}

/* SQLite would grow the index by one byte in each 4 KiB. With smaller blocks that leaves holes, and
 * a store into a hole on a full disk is SIGBUS. */
static int fill_index(int fd, int64_t size)
{
    struct stat status;
    return fstat(fd, &status) < 0 ? last_error() : write_zeros(fd, status.st_size, size);
}

/* The first call comes from the first connection, before there is another. */
static int map_index(sqlite3_file *file, int region, int size, int extends, void volatile **memory)
{
    const struct wrapping *wrapping = wrapping_of(file);
    struct reserve *reserve = wrapping->reserve;
    if (reserve->index < 0)
        reserve->index = open_index(reserve);
    int result = MIN(reserve->index, 0);
    if (result == 0 && extends)
        result = fill_index(reserve->index, (int64_t)(region + 1) * size);
    if (result == 0)
        return wrapping->plain->xShmMap(file, region, size, extends, memory);
    *memory = NULL;
    errno = -result;
    return result == -ENOSPC || result == -EDQUOT ? SQLITE_FULL
           : result == -EAGAIN                    ? SQLITE_BUSY
                                                  : SQLITE_IOERR_SHMOPEN;
}

static size_t wrapping_offset(const sqlite3_vfs *plain)
{
    const size_t unit = _Alignof(struct wrapping);
    return ((size_t)plain->szOsFile + unit - 1) / unit * unit;
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *given)
{
    struct reserve *reserve = CONTAINER_OF(vfs, struct reserve, vfs);
    int code = reserve->plain->xOpen(reserve->plain, path, file, flags, given);
    if (code != SQLITE_OK || !(flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL)))
        return code;
    struct wrapping *wrapping = (void *)((char *)file + wrapping_offset(reserve->plain));
    *wrapping = (struct wrapping){*file->pMethods, file->pMethods, reserve,
                                  flags & SQLITE_OPEN_WAL ? &reserve->log : &reserve->pages};
    wrapping->methods.xWrite = write_part;
    wrapping->methods.xTruncate = truncate_part;
    if (wrapping->methods.xShmMap)
        wrapping->methods.xShmMap = map_index;
    file->pMethods = &wrapping->methods;
    /* It only sets a flag. */
    (void)wrapping->plain->xFileControl(file, SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    return SQLITE_OK;
}

struct reserve *reserve_new(const char *path)
{
    sqlite3_vfs *plain = sqlite3_vfs_find(NULL);
    if (!plain)
        return NULL;
    struct reserve *reserve = NEW(struct reserve);
    reserve->plain = plain;
    reserve->path = xstrdup(path);
    reserve->name = xasprintf("settlefs-%p", (void *)reserve);
    reserve->pages.fd = reserve->log.fd = reserve->index = -1;
    /* Not a copy of the whole, whose link to the next VFS other threads may change. */
    reserve->vfs =
        (sqlite3_vfs){.iVersion = 1,
                      .szOsFile = (int)(wrapping_offset(plain) + sizeof(struct wrapping)),
                      .mxPathname = plain->mxPathname,
                      .zName = reserve->name,
                      .xOpen = open_file,
                      .xDelete = plain->xDelete,
                      .xAccess = plain->xAccess,
                      .xFullPathname = plain->xFullPathname,
                      .xRandomness = plain->xRandomness,
                      .xSleep = plain->xSleep,
                      .xCurrentTime = plain->xCurrentTime,
                      .xGetLastError = plain->xGetLastError};
    (void)sqlite3_vfs_register(&reserve->vfs, false); /* fails only as finding one does */
    return reserve;
}

const char *reserve_vfs(const struct reserve *reserve)
{
    return reserve->name;
}

static void allocate(const struct reserve *reserve, struct part *part)
{
    struct stat status;
    const int64_t wanted = part->used + reserve->room;
    int result = checked(fallocate(part->fd, FALLOC_FL_KEEP_SIZE, 0, wanted));
    if (result != -ENOSPC && result != -EDQUOT) /* also where no room can be kept */
        part->allocated = MAX(part->allocated, wanted);
    else if (fstat(part->fd, &status) == 0)
        part->allocated = status.st_blocks * S_BLKSIZE;
}

int reserve_start(struct reserve *reserve)
{
    struct stat status;
    struct statvfs disk;
    if ((reserve->pages.fd = open_part(reserve, "", 0)) < 0)
        return reserve->pages.fd;
    if ((reserve->log.fd = open_part(reserve, "-wal", 0)) < 0)
        return reserve->log.fd;
    if (fstat(reserve->pages.fd, &status) < 0 || fstatvfs(reserve->pages.fd, &disk) < 0)
        return last_error();
    int64_t share = (int64_t)(disk.f_blocks / SHARE_OF_DISK * disk.f_frsize);
    reserve->room = MAX(LEAST_ROOM, MIN(share, MOST_ROOM));
    reserve->pages.used = status.st_size;
    allocate(reserve, &reserve->log);
    allocate(reserve, &reserve->pages);
    return 0;
}

static int64_t free_bytes(const struct reserve *reserve)
{
    struct statvfs disk;
    return fstatvfs(reserve->pages.fd, &disk) < 0 || disk.f_blocks == 0
               ? INT64_MAX
               : (int64_t)(disk.f_bavail * disk.f_frsize);
}

static bool has_room(const struct reserve *reserve, const struct part *part)
{
    return part->allocated - part->used >= reserve->room / 2;
}

bool reserve_top_up(struct reserve *reserve)
{
    if (!has_room(reserve, &reserve->pages))
        allocate(reserve, &reserve->pages);
    /* A log that has its share can start over, and leave the last blocks to others. */
    if (!has_room(reserve, &reserve->log) &&
        (reserve->log.allocated < reserve->room || !reserve_is_disk_short(reserve)))
        allocate(reserve, &reserve->log);
    return has_room(reserve, &reserve->log);
}

bool reserve_is_disk_short(const struct reserve *reserve)
{
    return free_bytes(reserve) < SHORT_DISK;
}

int reserve_rewrite_log(struct reserve *reserve)
{
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, PIECE);
    for (int64_t offset = 0;; offset += PIECE) {
        ssize_t size = pread_all(reserve->log.fd, bytes, PIECE, offset);
        int result =
            size <= 0 ? (int)size : pwrite_all(reserve->log.fd, bytes, (size_t)size, offset);
        if (result < 0 || size < PIECE)
            return result;
    }
}

void reserve_free(struct reserve *reserve)
{
    if (!reserve)
        return;
    (void)sqlite3_vfs_unregister(&reserve->vfs); /* cannot fail once it is registered */
    close_fd(&reserve->pages.fd);
    close_fd(&reserve->log.fd);
    close_fd(&reserve->index);
    free(reserve->name);
    free(reserve->path);
    free(reserve);
}
