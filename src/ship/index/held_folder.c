#include "ship/index/held_folder.h"

#include <inttypes.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os/copy.h"
#include "base/os/log.h"
#include "base/os/walk.h"
#include "base/text.h"

#define FILES_NAME "held"
#define DIRECTORIES_NAME "held-directories"
#define COPY_NAME TEMPORARY_PREFIX "copy"

enum home { IN_STATE, IN_SOURCE, HOME_COUNT };

struct name {
    char text[64];
};

static struct name name_of(const struct file_row *row)
{
    struct name name;
    text_format(name.text, sizeof name.text, "%" PRId64 "-%" PRId64, row->serial, row->modified_ns);
    return name;
}

/* Several mounts may share a source. */
static struct name name_in_source(const struct held_folder *folder)
{
    struct name name;
    text_format(name.text, sizeof name.text, FILES_NAME "-%s", folder->instance);
    return name;
}

static int open_in_state(const struct held_folder *folder, const char *name, bool makes)
{
    AUTO_CLOSE int state = checked_fd(open(folder->state_path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    return state < 0 ? state : open_private_directory(state, name, makes);
}

static int open_home(const struct held_folder *folder, enum home home, bool makes)
{
    if (home == IN_STATE)
        return open_in_state(folder, FILES_NAME, makes);
    AUTO_CLOSE int hidden = open_private_directory(folder->source, JOURNALS_NAME, makes);
    return hidden < 0 ? hidden : open_private_directory(hidden, name_in_source(folder).text, makes);
}

static enum home best_home(const struct held_folder *folder)
{
    struct stat state;
    struct stat source;
    AUTO_CLOSE int hidden = open_private_directory(folder->source, JOURNALS_NAME, false);
    if (hidden < 0 && hidden != -ENOENT) /* a user has taken the name */
        return IN_STATE;
    return stat(folder->state_path, &state) == 0 && fstat(folder->source, &source) == 0 &&
                   state.st_dev != source.st_dev && faccessat(folder->source, ".", W_OK, 0) == 0
               ? IN_SOURCE
               : IN_STATE;
}

int held_folder_find(const struct held_folder *folder, const struct file_row *row,
                     struct source_file *file)
{
    *file = (struct source_file){.path = row->path, .directory = -1, .fd = -ENOENT};
    for (enum home home = 0; home < HOME_COUNT && file->fd == -ENOENT; home++) {
        AUTO_CLOSE int directory = open_home(folder, home, false);
        file->fd = directory < 0 ? directory : open_beneath(directory, name_of(row).text, O_PATH);
        file->fd = is_not_there(file->fd) || directory == -EPERM ? -ENOENT : file->fd;
    }
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

int held_folder_link(const struct held_folder *folder, const struct file_row *row,
                     const struct source_file *file)
{
    AUTO_CLOSE int home = open_home(folder, best_home(folder), true);
    AUTO_CLOSE int fd = home < 0 ? home : source_file_open(file);
    int result = fd < 0 ? fd
                        : checked(linkat(AT_FDCWD, fd_path(fd).text, home, name_of(row).text,
                                         AT_SYMLINK_FOLLOW));
    return result == -EEXIST ? 0 : result;
}

static int check_unchanged(const struct copy *copy)
{
    struct stat now;
    if (fstat(copy->from, &now) < 0)
        return last_error();
    return timespec_ns(now.st_mtim) == timespec_ns(copy->status->st_mtim) ? 0 : -EBUSY;
}

int held_folder_copy(const struct held_folder *folder, const struct file_row *row,
                     const struct source_file *file, int64_t reserve)
{
    if (held_folder_room(folder).available - row->disk_size < reserve)
        return -ENOSPC;
    AUTO_CLOSE int home = open_home(folder, best_home(folder), true);
    AUTO_CLOSE int from = home < 0 ? home : source_file_open(file);
    if (from < 0)
        return from;
    int result = copy_into_place(&(struct copy){.from = from,
                                                .status = &file->status.stat,
                                                .directory = home,
                                                .temporary = COPY_NAME,
                                                .name = name_of(row).text,
                                                .replaces = true,
                                                .prepare = check_unchanged});
    return result < 0 ? result : checked(fsync(home));
}

void held_folder_remove(const struct held_folder *folder, const struct file_row *row)
{
    for (enum home home = 0; home < HOME_COUNT; home++) {
        AUTO_CLOSE int directory = open_home(folder, home, false);
        if (directory >= 0 && unlinkat(directory, name_of(row).text, 0) < 0 && errno != ENOENT)
            log_warning("cannot remove the held file %s: %s", name_of(row).text,
                        error_text(last_error()));
    }
}

void held_folder_list(const struct held_folder *folder, struct file_rows *rows)
{
    for (enum home home = 0; home < HOME_COUNT; home++) {
        AUTO_CLOSE int directory = open_home(folder, home, false);
        AUTO_CLOSEDIR DIR *listing = NULL;
        if (directory < 0 || open_listing(directory, "", &listing) < 0)
            continue;
        for (struct dirent *entry; read_entry(listing, &entry) == 0 && entry;) {
            char *end = NULL;
            struct file_row row = {.serial = strtoll(entry->d_name, &end, 10)};
            row.modified_ns = *end ? strtoll(end + 1, NULL, 10) : 0;
            if (text_equals(name_of(&row).text, entry->d_name))
                ARRAY_PUSH(rows, row);
        }
    }
}

struct disk_room disk_room_of(int fd)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) < 0)
        return (struct disk_room){0};
    return (struct disk_room){(int64_t)(disk.f_bavail * disk.f_frsize),
                              (int64_t)(disk.f_blocks / 10 * disk.f_frsize)};
}

struct disk_room held_folder_room(const struct held_folder *folder)
{
    if (best_home(folder) == IN_SOURCE)
        return disk_room_of(folder->source);
    AUTO_CLOSE int state = checked_fd(open(folder->state_path, O_PATH | O_CLOEXEC));
    return disk_room_of(state);
}

/* `original` is negative if it is not known. */
static int note_one(int parent, const char *name, int original)
{
    struct stat status;
    if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
        return last_error();
    AUTO_CLOSE int made = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int from = original < 0 ? original : reopen(original, O_RDONLY | O_DIRECTORY);
    if (made < 0 || from < 0 || fstat(from, &status) < 0)
        return take_fd(&made);
    /* Not all who may write a sticky directory may remove its files. */
    status.st_mode = (status.st_mode & (status.st_mode & S_ISVTX ? 0755 : 0777)) | S_IRWXU;
    int result = copy_access(from, made, &status);
    return result < 0 ? result : take_fd(&made);
}

/* Gives the descriptor of the copy. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as a path that is watched */
static int note_chain(const struct held_folder *folder, const char *path, int original)
{
    if (!*path)
        return open_in_state(folder, DIRECTORIES_NAME, true);
    AUTO_FREE char *above = path_directory(path);
    AUTO_CLOSE int own =
        original < 0 ? open_beneath(folder->source, path, O_PATH | O_DIRECTORY) : -1;
    original = original < 0 ? own : original;
    AUTO_CLOSE int original_above =
        original < 0 ? -1 : checked_fd(openat(original, "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
    AUTO_CLOSE int parent = note_chain(folder, above, original_above);
    return parent < 0 ? parent : note_one(parent, path_name(path), original);
}

int held_folder_note_directory(const struct held_folder *folder, const char *path, int directory)
{
    AUTO_FREE char *own = path_directory(path);
    AUTO_CLOSE int made = *own ? note_chain(folder, own, directory) : -ENOENT;
    return *own ? MIN(made, 0) : 0;
}

int held_folder_open_directory(const struct held_folder *folder, const char *path)
{
    AUTO_CLOSE int root = open_in_state(folder, DIRECTORIES_NAME, false);
    return root < 0 ? root : open_beneath(root, path, O_PATH | O_DIRECTORY);
}

static bool add_directory(const char *path, void *paths)
{
    strings_add(paths, path);
    return true;
}

static bool pass_file(const char *path UNUSED, int directory UNUSED,
                      const struct file_status *status UNUSED, void *context UNUSED)
{
    return true;
}

/* Each removal fails where something is left, as it should. */
void held_folder_prune(const struct held_folder *folder,
                       bool (*is_used)(const char *directory, void *context), void *context)
{
    AUTO_STRINGS struct strings paths = {0};
    AUTO_CLOSE int root = open_in_state(folder, DIRECTORIES_NAME, false);
    if (root >= 0)
        (void)walk_tree(
            root, "",
            &(struct walker){.enters = add_directory, .file = pass_file, .context = &paths});
    for (size_t i = paths.count; i-- > 1;)
        if (!is_used(paths.items[i], context))
            (void)unlinkat(root, paths.items[i], AT_REMOVEDIR);
    AUTO_CLOSE int hidden = open_private_directory(folder->source, JOURNALS_NAME, false);
    if (hidden >= 0 && unlinkat(hidden, name_in_source(folder).text, AT_REMOVEDIR) == 0)
        (void)unlinkat(folder->source, JOURNALS_NAME, AT_REMOVEDIR);
}
