/* The FUSE file system: the mirror, the view of completed files, and the sink. */
#pragma once

#include "files/completion/completion.h"
#include "mount/common/attribute_names.h"
#include "mount/inotify/notifier.h"
#include "sink/sink.h"

struct following;
struct index;
struct watcher;
struct filesystem;

/* Borrowed. */
struct filesystem_options {
    struct layout_paths paths;
    const char *state_path;
    const struct strings *fuse_options;
    bool show_views, allow_passthrough;
    int max_threads;
    int ended; /* a wakeup, sent when the kernel ends the mount */
};

/* With an inherited shared state, before shared_state_close_unclaimed. */
void filesystem_claim_descriptors(void);
/* EINVAL for an option that FUSE does not know. */
int filesystem_new(const struct filesystem_options *options, struct filesystem **filesystem,
                   struct error *error);
/* Names what would keep anyone from mounting on this machine. */
int filesystem_check_device(struct error *error);
/* Before it is mounted. Borrows all three. */
void filesystem_set_index(struct filesystem *fs, struct index *index, struct following *following,
                          struct watcher *watcher);
/* Returns once requests are being served. With an inherited shared state it mounts nothing: it
 * takes over the connection, the open files and the unanswered requests, and ends the sink's
 * resumption. */
int filesystem_mount(struct filesystem *fs, struct database *database, struct clock *clock,
                     struct completion *completion, struct sink *sink, struct notifier *notifier,
                     struct error *error);
/* Stops reading, and gives running requests a short while to end. The process then just exits. */
void filesystem_hand_over(struct filesystem *fs);
/* Stops serving and unmounts. True if it had been unmounted from outside. */
bool filesystem_unmount(struct filesystem *fs);
void filesystem_free(struct filesystem *fs);

bool filesystem_uses_passthrough(const struct filesystem *fs);
/* How many requests of each kind have been served. */
json_t *filesystem_count_requests(const struct filesystem *fs);
const char *filesystem_library_version(void);
