/* A file in the sink underneath, as a growing input. Programs write it with no help from settlefs,
 * and may sync, truncate, rename or remove it at any time.
 *
 * No one tells of an fsync, so every block is routed as one that was synced: the file is synced,
 * then the outputs, then the position. It needs no mark. All that is routed is then turned into a
 * hole at once. So a copy of the file shows what was routed, and a first byte that is no NUL shows
 * that the file has been truncated and written again, even with the same bytes.
 *
 * For whoever routes the file, one thread at a time. */
#pragma once

#include "sink/journal/folders.h"
#include "sink/stream/writer.h"

/* Where systemd keeps the directories of services with DynamicUser. */
#define DYNAMIC_USERS_NAME "private"

/* A file that has lost its name is within reach only by its descriptor, so those pass from server
 * to server. They are claimed first, and closed once each file has been found. */
void underneath_files_claim_descriptors(void);
void underneath_files_close_inherited(void);
/* Followed logs pass the same way. Store 0 in what the first gives, unless NULL, before closing. */
_Atomic uint64_t *underneath_files_share(int fd, uint64_t identity);
void underneath_files_list_inherited(void (*visit)(int fd, void *context), void *context);

/* Takes over `fd`, which is open for reading. `number` is its writer's. */
NEVER_NULL struct journal_file *underneath_file_new(const struct journal_folders *folders, int fd,
                                                    uint64_t identity, uint64_t number);
/* Whether an input of this name is one. */
bool is_underneath_name(const char *name);
/* Opens that of a writer which an earlier mount or server left, wherever in the sink it is now. */
int underneath_file_find(const struct journal_folders *folders, const struct writer *writer,
                         struct journal_file **file);

/* Whether it has been truncated since it was read up to `seen`. */
bool underneath_file_is_rewritten(const struct journal_file *file, int64_t seen);
/* Whether its first `size` bytes end in room that a writer has made, and may still fill through a
 * mapping. That must not be taken for a hole. */
bool underneath_file_has_room(const struct journal_file *file, int64_t size);
/* Where the hole at the start of any file ends: 0 if there is none, or a negative errno. */
int64_t underneath_first_hole(int fd, int64_t size);
/* Whether it has a hole, lines, and a hole again from a sector's start, as when routing has
 * overtaken the program that copied it. */
bool underneath_is_torn_copy(int fd, int64_t size);
/* Before a block, with a `size` that it has had. Moves the writer back to the start if the file was
 * truncated, and past a hole, and narrows its mode to the file's. Returns whether it has moved, or
 * a negative errno. */
int underneath_file_prepare(struct writer *writer, int64_t size);
/* After a block. */
int underneath_file_free_routed(struct writer *writer);
/* Takes its name away. A program that was just opening it may still write to it, so it is kept
 * among the journals until the input is removed. */
int underneath_file_retire(const struct journal_folders *folders, const struct writer *writer);
