/* Where held files lie: in `held/` of the state folder, or, if that is on another disk, in a hidden
 * folder of the source, so that holding a file needs no copy and fills no other disk. Each is named
 * SERIAL-MODIFIED after its row.
 *
 * `held-directories/` of the state folder has their directories, empty, with the owners and
 * permissions that those had. Outboxes show one in place of a directory that is gone.
 * Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "files/catalog/source_file.h"
#include "state/index_rows.h"

/* Borrowed. */
struct held_folder {
    const char *state_path, *instance;
    int source;
};

/* `file` is as from source_file_find, but has no directory. */
int held_folder_find(const struct held_folder *folder, const struct file_row *row,
                     struct source_file *file);
int held_folder_link(const struct held_folder *folder, const struct file_row *row,
                     const struct source_file *file);
/* Durable when it returns. ENOSPC unless `reserve` bytes would be left. One caller at a time. */
int held_folder_copy(const struct held_folder *folder, const struct file_row *row,
                     const struct source_file *file, int64_t reserve);
void held_folder_remove(const struct held_folder *folder, const struct file_row *row);
/* Of the rows that have a file here; only `serial` and `modified_ns` are filled in. */
void held_folder_list(const struct held_folder *folder, struct file_rows *rows);

struct disk_room {
    int64_t available, tenth;
};

/* That of a disk which cannot be asked is all zeros. */
struct disk_room disk_room_of(int fd);
struct disk_room held_folder_room(const struct held_folder *folder);

/* Notes the directory of `path`, and those above it. `directory` is open on it, though it may have
 * been removed; if it is negative, those that the source lacks are closed to other users. */
int held_folder_note_directory(const struct held_folder *folder, const char *path, int directory);
/* With O_PATH. */
int held_folder_open_directory(const struct held_folder *folder, const char *path);
/* Removes the directories for which `is_used` is false, and the folders if they are empty. */
void held_folder_prune(const struct held_folder *folder,
                       bool (*is_used)(const char *directory, void *context), void *context);
