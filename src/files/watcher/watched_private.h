/* The watched source as its own files see it, and no other. They call in this order:
 * watched_source.c, watched_scan.c, watched_verdicts.c, watched_tree.c. */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "base/os/log.h"
#include "files/watcher/inner_mounts.h"
#include "files/watcher/mark_set.h"
#include "files/watcher/rotation_watch.h"
#include "files/watcher/watched_source.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define WATCHED_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)

/* A directory's value in `announced`. */
enum { GONE, ASLEEP, AWAKE };

/* One that is asleep is kept only to tell it from a new one. */
struct directory {
    struct named path;
    struct hash_link by_watch;
    struct directory *parent; /* NULL for the root */
    struct list children;
    struct list_link sibling;
    int watch; /* negative if it has none */
    announced_mark mark;
    struct hash files;
    struct mark_set nameless; /* completed files of which nothing else needs to be known */
    struct strings touched;   /* names to judge again */
    unsigned needs;           /* every dependency that a file here has had */
    unsigned happened;        /* the dependencies met since the last update */
    int64_t awake_until;      /* in monotonic_ms(); after that, only while it is needed */
    struct moment since;      /* until its first scan is over, what is older is no news */
    bool queued, queued_siblings, blind;
    uint8_t scan;
};

/* Kept only while there is something to remember, so a pending file under eof has none. There are
 * millions, so it is kept small. */
struct file {
    struct hash_link link;
    struct timer *timer;
    announced_mark mark; /* for the version last found completed */
    uint8_t depends_on, scan;
    uint8_t activity; /* since it was last judged */
    bool touched;
    char name[];
};

struct timer {
    struct deadline due;
    struct directory *directory;
    struct file *file;
};

/* An entry that cannot be looked at. What is known of it, and of all below it, is kept. */
struct unreadable {
    struct named path;
    int error;
    uint8_t scan;
};

/* The first half of a rename, until the next event. */
struct departure {
    uint32_t cookie; /* 0 if there is none */
    enum activity activity;
    char *directory; /* its path, if it is one */
    char *file;      /* its path, if it is one */
};

struct watched_source {
    struct watched_source_options with;
    const struct source_observer *observer;
    struct announced *announced;
    struct inner_mounts *mounts;
    struct rotation_watch *rotations;
    int inotify;
    struct hash directories, watches, unreadable;
    struct departure departure;
    struct heap dues;
    struct strings queued, unscanned; /* paths of directories */
    struct directory *scanning;
    uint64_t listing;
    size_t awake, blind; /* counts of directories */
    uint8_t scan;
    bool everything, rescan, rescanning, warned;
    struct log_limit complaints;
    bool has_news; /* this pass has judged or lost something */
};

static const struct moment no_moment = {NEVER, NEVER};

/* watched_tree.c */
void watched_publish(const struct watched_source *watched, enum event_kind kind, const char *path);
struct file *watched_file(struct watched_source *watched, struct directory *directory,
                          const char *name);
void watched_set_timer(struct watched_source *watched, struct directory *directory,
                       struct file *file, int64_t when);
void watched_drop_file(struct watched_source *watched, struct directory *directory,
                       struct file *file);
void watched_lose_file(struct watched_source *watched, struct directory *directory,
                       struct file *file);
void watched_forget_watch(struct watched_source *watched, struct directory *directory);
void watched_set_blind(struct watched_source *watched, struct directory *directory, bool blind);
void watched_set_state(struct watched_source *watched, struct directory *directory, uint64_t state);
bool directory_is_awake(const struct directory *directory);
bool watched_has_scanned(const struct watched_source *watched, const struct directory *directory);
void watched_wake(struct watched_source *watched, struct directory *directory, struct moment since);
/* Nothing wakes for this: it is looked into when the directory would cost work. */
void watched_doze(struct watched_source *watched, struct directory *directory);
struct directory *watched_add_directory(struct watched_source *watched, struct directory *parent,
                                        const char *path);
void watched_free_directory(struct watched_source *watched, struct directory *directory);
void watched_lose_subtree(struct watched_source *watched, const char *path);
struct directory *watched_directory_of(const struct watched_source *watched, int watch);

void watched_note_unreadable(struct watched_source *watched, const char *path, int error);
/* Of those at and below `path`. */
void watched_forget_unreadable(struct watched_source *watched, const char *path);

/* watched_verdicts.c */
void watched_judge(struct watched_source *watched, struct directory *directory, struct file *file,
                   const struct source_file *source, enum activity activity);

/* watched_scan.c */
void watched_scan(struct watched_source *watched, const char *path);
/* False if it was cut short. What it missed is then not taken for gone. */
bool watched_rescan(struct watched_source *watched);
