/* Where journals are kept: in the state folder or in the source, whichever is on the disk of the
 * output; and what an earlier mount has left there. Any thread may call. */
#pragma once

#include "sink/route/routes.h"
#include "sink/stream/journal_file.h"

enum { FOLDER_STATE, FOLDER_SOURCE, FOLDER_COUNT };

/* Borrows everything. */
struct journal_folders {
    struct routes *routes;
    struct journal_folder items[FOLDER_COUNT];
    const char *sink_name; /* of the sink underneath, in the source */
};

/* For a new journal of this path in the sink. */
int journal_folders_choose(const struct journal_folders *folders, const char *path,
                           struct journal_folder *folder);
NEVER_NULL char *journal_folders_name(const struct journal_folders *folders, uint64_t number);
/* Opens the journal of that name, in whichever has it. */
int journal_folders_find(const struct journal_folders *folders, const char *name,
                         struct journal_file **file);
/* Removes the one in the source if it is empty. */
void journal_folders_tidy(const struct journal_folders *folders);

/* After the machine has restarted, and before the outputs are recovered: takes back the blocks
 * that the last mount was in the middle of, so that they are routed again. */
int journal_folders_rewind(const struct journal_folders *folders);
/* Adds this mount's journals that are not `known` to `strays`, and removes marks that have none. */
int journal_folders_list_strays(const struct journal_folders *folders, struct journal_folder folder,
                                const struct strings *known, struct strings *strays);
/* Where the bytes of a stretch end that have reached the disk. */
int64_t journal_sound_end(const struct journal_file *file, int64_t from, int64_t until);
