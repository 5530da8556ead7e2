/* What `verify` and `restore` share. */
#pragma once

#include "cli/command.h"
#include "ship/archive/contents.h"

/* One archive, while its store is open. */
struct open_archive {
    const struct arguments *arguments;
    struct remote_store *store;
    const char *destination;
    const char *mount, *consumer; /* NULL if it was named by its destination */
    const json_t *manifests;      /* that its mount has written; or NULL */
    struct archive_contents contents;
    _Atomic int64_t bytes; /* fetched so far */
    bool has_faults;
};

typedef int archive_task(struct open_archive *archive, struct error *error);

/* Runs `task` for the first operand: a destination, or each archive of a mount. */
enum exit_status archive_run(const struct arguments *arguments, archive_task *task);
/* Fills in its contents. An archive with no manifest at all is a failure. */
int archive_read_manifests(struct open_archive *archive, struct error *error);

/* A progress_teller, whose context starts with a pointer to the open archive. */
void archive_tell_progress(size_t done, size_t count, void *context);
