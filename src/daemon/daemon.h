/* One mount, from its command line to its end. */
#pragma once

#include "completion/watcher.h"
#include "daemon/followers.h"
#include "daemon/mount_options.h"
#include "daemon/setup.h"
#include "vfs/filesystem.h"

struct daemon {
    struct mount_options *options;
    char *source_path, *mountpoint, *state_path, *config_path;
    struct layout_paths paths;
    char *zone;
    int signals, ended;
    struct clock *clock;
    struct state *state;
    struct followers *followers;
    struct catalog *catalog;
    struct completion *completion;
    struct watcher *watcher;
    struct bus *bus;
    struct spool *spool;
    struct delivery *delivery;
    struct sink *sink;
    struct filesystem *filesystem;
    struct control *control;
    _Atomic int64_t reloads, failed_reloads;
};

enum exit_status daemon_run(const char *source, const char *mountpoint,
                            struct mount_options *options, bool foreground);

/* preflight.c: settles the daemon's paths and opens the source, or says what is in the way. */
enum exit_status daemon_find_paths(struct daemon *daemon, const char *source,
                                   const char *mountpoint);

/* requests.c: a request_handler. */
void daemon_handle_request(const struct channel *channel, const json_t *request, void *daemon);
