/* Taking a file away from its name without losing the bytes of a writer underneath the mount. */
#pragma once

#include "base/os/lease.h"
#include "files/catalog/source_file.h"

/* Keeps new writers waiting for as long as `lease` is held, where leases allow. EBUSY if the file
 * has a writer, or is no longer as `file` describes it. */
int removal_begin(const struct source_file *file, struct lease *lease);
/* EBUSY if a writer or another file has come since. */
int removal_unlink(const struct source_file *file, const struct lease *lease);
/* Goes on with a removal_unlink that a kill has cut short, if the file still has that version. */
int removal_finish(const struct source_file *file, uint64_t version);
/* For any name that is come across. If a crash has left it in the middle of a removal, the file is
 * removed, or renamed if it has changed since. True if the name is gone. */
bool removal_tidy(int directory, const char *name);
