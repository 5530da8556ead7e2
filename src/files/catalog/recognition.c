#include "files/catalog/recognition.h"

#include <endian.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/hash.h"
#include "base/time/clock.h"
#include "files/catalog/fingerprint.h"

/* The mirror hides and refuses names with this prefix. */
#define PUBLISHED_NAME "user.completion.published"

struct published_mark {
    uint64_t by_inode, by_place; /* little-endian */
};

static uint64_t hash_size_and_time(const struct stat *status)
{
    return hash_mix((uint64_t)status->st_size, (uint64_t)timespec_ns(status->st_mtim));
}

static uint32_t stamp_of(const struct stat *status)
{
    return (uint32_t)hash_size_and_time(status) | 1;
}

/* 0 if it cannot be read. */
static uint32_t content_of(const struct source_file *file)
{
    AUTO_CLOSE int opened = file->readable ? -1 : source_file_open(file);
    const struct byte_source source = {.fd = file->readable ? file->fd : opened};
    struct fingerprint found = {0};
    if (source.fd < 0 || fingerprint_extend(&found, 0, file->status.stat.st_size, &source) < 0)
        return 0;
    return (uint32_t)hash_mix(found.samples, found.tail) | 1;
}

void remember_marked_content(struct catalog_row *row, const struct source_file *file)
{
    bool marked = row->override != OVERRIDE_NONE || row->published_size >= 0 || row->handled;
    uint32_t stamp = marked ? stamp_of(&file->status.stat) : 0;
    if (stamp == row->stamp)
        return;
    row->stamp = stamp;
    row->content = marked ? content_of(file) : 0;
}

static bool is_on_overlay(const struct source_file *file)
{
    struct statfs status;
    return fstatfs(file->fd >= 0 ? file->fd : file->directory, &status) == 0 &&
           status.f_type == OVERLAYFS_SUPER_MAGIC;
}

static bool is_exact_copy(const struct catalog_row *row, const struct source_file *file)
{
    const struct stat *status = &file->status.stat;
    /* A file that was written, and not copied with its times, has these two alike. */
    if (timespec_ns(status->st_ctim) == timespec_ns(status->st_mtim) &&
        !(row->id.birth_ns && row->id.birth_ns == file->status.id.birth_ns))
        return false;
    if (row->stamp)
        return row->stamp == stamp_of(status) && row->content && row->content == content_of(file);
    return row->read_at != NEVER && row->size == status->st_size &&
           row->modified_ns == timespec_ns(status->st_mtim);
}

/* A log that grew after it was last seen, and was then copied together with its directory. */
static bool is_grown_copy(const struct catalog_row *row, const struct source_file *file)
{
    const struct file_status *status = &file->status;
    int64_t modified = timespec_ns(status->stat.st_mtim);
    if (!row->id.birth_ns || status->stat.st_size <= row->size || modified < row->modified_ns ||
        modified >= status->id.birth_ns)
        return false;
    AUTO_FREE char *whole = file->directory < 0 ? realpath(fd_path(file->fd).text, NULL) : NULL;
    AUTO_FREE char *path = path_directory(whole ? whole : "");
    struct file_status directory;
    return file_status_at(file->directory, path, &directory) == 0 &&
           directory.id.birth_ns > MAX(row->id.birth_ns, modified);
}

static enum relation find_earlier_row(struct file_table *table, const struct source_file *file,
                                      uint64_t place, struct catalog_row *row)
{
    if (file_table_get_twin(table, file, row) &&
        (row->id.birth_ns == file->status.id.birth_ns || is_on_overlay(file)))
        return RELATION_SAME;
    if (!place || !file_table_get_at(table, place, row))
        return RELATION_NONE;
    if (is_exact_copy(row, file))
        return RELATION_COPY;
    catalog_row_unfinish(row);
    if (is_grown_copy(row, file))
        return RELATION_COPY;
    /* An overlay that gives no handles: a copy-up cannot be told from a reused inode number. */
    if (row->generation || row->override != OVERRIDE_PENDING ||
        row->id.inode != file->status.id.inode || !is_on_overlay(file))
        return RELATION_NONE;
    *row = catalog_row_blank(row->id);
    row->override = OVERRIDE_PENDING;
    return RELATION_COPY;
}

enum relation recognise_file(struct file_table *table, const struct source_file *file,
                             uint64_t place, struct catalog_row *row)
{
    enum relation relation = find_earlier_row(table, file, place, row);
    if (relation == RELATION_NONE)
        return relation;
    const struct file_status before = {file->status.stat, row->id};
    if (row->handled == source_file_version(&before))
        row->handled = source_file_version(&file->status);
    return relation;
}

static struct published_mark mark_of(const struct source_file *file, uint64_t place)
{
    return (struct published_mark){
        htole64(source_file_version(&file->status)),
        htole64(hash_mix(place, hash_size_and_time(&file->status.stat)))};
}

int published_mark_set(const struct source_file *file, uint64_t place)
{
    const struct published_mark mark = mark_of(file, place);
    if (published_marks_absent(file->directory) &&
        setxattr(fd_path(file->directory).text, PUBLISHED_NAME, "", 0, 0) < 0)
        return last_error();
    return checked(setxattr(fd_path(file->fd).text, PUBLISHED_NAME, &mark, sizeof mark, 0));
}

bool published_marks_absent(int directory)
{
    return getxattr(fd_path(directory).text, PUBLISHED_NAME, NULL, 0) < 0 &&
           (errno == ENODATA || errno == EOPNOTSUPP);
}

bool published_mark_holds(const struct source_file *file, uint64_t place)
{
    if (file->unmarked)
        return false;
    struct published_mark found;
    AUTO_FREE char *path =
        file->fd >= 0 ? NULL : path_join(fd_path(file->directory).text, path_name(file->path));
    ssize_t size = path ? lgetxattr(path, PUBLISHED_NAME, &found, sizeof found)
                        : getxattr(fd_path(file->fd).text, PUBLISHED_NAME, &found, sizeof found);
    const struct published_mark mark = mark_of(file, place);
    return size == sizeof found &&
           (found.by_inode == mark.by_inode || (place && found.by_place == mark.by_place));
}
