#include "sink/journal/folders.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "sink/output/torn.h"
#include "sink/stream/members.h"

/* A journal fails a write that only partly fits by storing that part, and needs room to be routed.
 */
#define LEAST_ROOM (128 * MIB)

/* These can punch holes, and a mark can be made to reach them before an output. */
static bool suits_journals(const struct statfs *disk)
{
    uint32_t type = (uint32_t)disk->f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == TMPFS_MAGIC;
}

int journal_folders_choose(const struct journal_folders *folders, const char *path,
                           struct journal_folder *folder)
{
    dev_t device = 0;
    int result = routes_journal_device(folders->routes, path, &device);
    if (result < 0)
        return result;
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        struct stat status;
        struct statfs disk;
        *folder = folders->items[i];
        if (fstat(folder->parent, &status) < 0 || status.st_dev != device)
            continue;
        if (fstatfs(folder->parent, &disk) < 0)
            return last_error();
        if (!suits_journals(&disk))
            return -EOPNOTSUPP;
        return (int64_t)disk.f_bavail * disk.f_bsize < LEAST_ROOM ? -ENOSPC : 0;
    }
    return -EXDEV;
}

/* Several mounts may share a source. */
char *journal_folders_name(const struct journal_folders *folders, uint64_t number)
{
    return xasprintf("%s-%" PRIu64, routes_parts(folders->routes)->instance, number);
}

void journal_folders_tidy(const struct journal_folders *folders)
{
    const struct journal_folder *folder = &folders->items[FOLDER_SOURCE];
    (void)unlinkat(folder->parent, folder->name, AT_REMOVEDIR); /* mostly there is none */
}

int journal_folders_find(const struct journal_folders *folders, const char *name,
                         struct journal_file **file)
{
    int result = journal_file_open(folders->items[FOLDER_STATE], name, file);
    return result == -ENOENT ? journal_file_open(folders->items[FOLDER_SOURCE], name, file)
                             : result;
}

/* Members have NULs of their own, and checksums that tell of any smaller hole. */
static size_t first_empty_sector(struct slice bytes)
{
    static const char empty[SECTOR_SIZE];
    for (size_t at = 0; at + SECTOR_SIZE <= bytes.size; at += SECTOR_SIZE)
        if (memcmp(bytes.data + at, empty, SECTOR_SIZE) == 0)
            return at;
    return bytes.size;
}

int64_t journal_sound_end(const struct journal_file *file, int64_t from, int64_t until)
{
    AUTO_JOURNAL_BYTES struct journal_bytes stretch = {0};
    int64_t start = from - from % SECTOR_SIZE;
    int result = journal_file_read(file, start, until, &stretch);
    if (result < 0)
        return 0;
    const bool is_packed =
        from < until && starts_as_member(slice_from(stretch.bytes, (size_t)(from - start)));
    return start + (int64_t)(is_packed ? first_empty_sector : first_hole)(stretch.bytes);
}

/* One that was being written to its outputs, as far as the database knows. */
struct block {
    char *journal;
    int64_t start, end;
};

struct blocks {
    struct block *items;
    size_t count, capacity;
};

static void note_block(const struct held_row *row, void *context)
{
    struct blocks *blocks = context;
    if (row->block_end > row->position)
        ARRAY_PUSH(blocks, (struct block){xstrdup(row->input), row->position, row->block_end});
}

/* If the journal's mark names the same block, the database is not behind the outputs. What those
 * have of the writes that were under way can then be cut off, as after a kill. */
static int take_back(const struct journal_folders *folders, const struct block *block)
{
    struct database *database = routes_parts(folders->routes)->database;
    struct journal_file *file = NULL;
    if (journal_folders_find(folders, block->journal, &file) < 0)
        return 0; /* which its recovery reports */
    int result = 0;
    if (file->routed == block->end &&
        journal_sound_end(file, block->start, block->end) == block->end &&
        (result = output_rows_disown_tails(database)) == 0 &&
        (result = database_sync(database)) == 0)
        result = journal_file_commit_routed(file, block->start);
    journal_file_free(file);
    return result;
}

int journal_folders_rewind(const struct journal_folders *folders)
{
    struct blocks blocks = {0};
    int result = held_rows_load(routes_parts(folders->routes)->database, note_block, &blocks);
    for (size_t i = 0; i < blocks.count; i++) {
        result = result < 0 ? result : take_back(folders, &blocks.items[i]);
        free(blocks.items[i].journal);
    }
    free(blocks.items);
    return result;
}

static int list_own(const struct journal_folders *folders, int directory, struct strings *names,
                    bool *has_others)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(directory, "", &listing);
    for (struct dirent *entry; result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;)
        if (text_starts_with(entry->d_name, routes_parts(folders->routes)->instance))
            strings_add(names, entry->d_name);
        else
            *has_others |= text_ends_with(entry->d_name, ROUTED_SUFFIX);
    return result;
}

int journal_folders_list_strays(const struct journal_folders *folders, struct journal_folder folder,
                                const struct strings *known, struct strings *strays)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_CLOSE int directory = journal_folder_open(folder, false);
    bool has_others = false;
    int result = directory < 0 ? directory : list_own(folders, directory, &names, &has_others);
    if (has_others)
        log_warning("%s has journals of another state folder, which this mount does not route",
                    folder.name);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FREE char *stem = xmemdup(name, strcspn(name, "."));
        if (!strings_contain(&names, stem))
            result = checked(unlinkat(directory, name, 0));
        else if (text_equals(stem, name) && !strings_contain(known, name))
            strings_add(strays, name);
    }
    return result;
}
