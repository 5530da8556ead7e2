/* The server of one mount, from its command line or what the last server left to its end. */
#pragma once

#include "base/os/thread.h"
#include "daemon/keeper/server.h"
#include "daemon/metrics_file.h"
#include "daemon/mount_options.h"
#include "daemon/server_state.h"
#include "files/watcher/watcher.h"
#include "mount/filesystem.h"
#include "ship/consumer_workers.h"
#include "ship/retention.h"

struct daemon {
    struct mount_options *options;
    char **words; /* the whole command line */
    const char *source_operand, *mountpoint_operand;
    struct keeper_state *keeper_state;
    struct server_state *server_state;
    char *source_path, *mountpoint, *state_path;
    struct layout_paths paths;
    int signals, ended;
    struct clock *clock;
    struct state *state;
    struct followers *followers;
    struct catalog *catalog;
    struct completion *completion;
    struct watcher *watcher;
    struct index *index;
    struct consumer_workers *consumer_workers;
    struct following *following;
    struct archives *archives;
    struct retention *retention;
    struct notifier *notifier;
    struct bus *bus;
    struct spool *spool;
    struct delivery *delivery;
    struct sink *sink;
    struct filesystem *filesystem;
    struct control *control;
    struct state_counts *state_counts;
    struct metrics_file *metrics;
    struct mutex noting;   /* for reload_failure and upgrade_failure */
    struct mutex changing; /* held by a reload or a restart, and from the end of serving on */
    bool stopping;
};

/* Becomes the keeper. Returns in it, and in the server that ends the mount. */
enum exit_status daemon_run(const char *source, const char *mountpoint, char **words,
                            struct mount_options *options, bool foreground);

/* changes.c: the configuration file as it is now, checked against the mount. */
struct setup daemon_load_anew(const struct daemon *daemon, struct report *report);
/* Logs what it adds to `report`. False if the mount is ending. */
bool daemon_reload(struct daemon *daemon, struct report *report);
/* Logs, and adds to `report`, each consumer that has left while it is owed files. */
void daemon_warn_of_dropped(struct daemon *daemon, struct report *report);
/* For the status: the first mistake of the last reload, or empty. */
void daemon_note_reload(struct daemon *daemon, const char *failure);
/* For the status too, until a restart succeeds. */
void daemon_note_refused_restart(struct daemon *daemon, const char *failure);
/* Gives running commands a moment to end, before a planned hand-over. Hold `changing`. */
void daemon_stop_commands(struct daemon *daemon);
/* Makes way for the next server. */
_Noreturn void daemon_hand_over(struct daemon *daemon, const char *cause);

/* preflight.c: settles the daemon's paths and opens the source, or says what is in the way. */
enum exit_status daemon_find_paths(struct daemon *daemon, const char *source,
                                   const char *mountpoint);

/* Checks consumers and retention against those paths. */
void daemon_prepare_consumer_config(const struct daemon *daemon,
                                    struct consumer_config *consumer_config, struct report *report);

/* The same as the first server left them, with no look at any of them. */
void daemon_recall_paths(struct daemon *daemon);
void daemon_forget_paths(struct daemon *daemon);

/* status.c: all but the counts of files by state, which are costly. */
json_t *daemon_describe(struct daemon *daemon);

/* requests.c: a request_handler. */
void daemon_handle_request(const struct channel *channel, const json_t *request, void *daemon);
/* Goes on sending events to those who followed the last server. Before watcher_start. */
void daemon_adopt_followers(struct daemon *daemon);
