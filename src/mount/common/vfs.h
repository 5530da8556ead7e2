/* What the mirror, the views and the sink share. */
#pragma once

#include "base/os/credentials.h"
#include "base/os/thread.h"
#include "files/watcher/watcher.h"
#include "mount/common/attribute_names.h"
#include "mount/fuse/reply.h"
#include "ship/index/index.h"
#include "sink/sink.h"

/* Under a second, as promised for changes made directly in the source. */
#define CACHE_SECONDS 0.9

/* Inode numbers that the source cannot be expected to use. */
#define VIEW_INODE_BIT (UINT64_C(1) << 62)
#define SINK_INODE_BITS (UINT64_C(3) << 61)

/* Threads that have been looking up files one after another, by a hash of their id. */
enum { LOOKER_SLOTS = 64 };
struct looker {
    _Atomic pid_t pid;
    atomic_uint lookups;
};

struct vfs;

/* Adds a name to a listing. False if there is no room. */
typedef bool file_lister(void *context, const char *name, mode_t type, uint64_t inode,
                         int64_t serial);

/* A part of the mount with operations of its own: the mirror, a view or the sink. */
struct area {
    const struct fuse_lowlevel_ops *operations;
    int refusal;      /* the error for an operation that it lacks */
    const char *name; /* in the mount's root; NULL for the mirror */
    ino_t inode_bits; /* set its directories apart, or find and du would see a loop */
    /* For one with a name. `source` is the source's root. `entry` gets a node only if it `counts`
     * as a lookup. */
    void (*describe_root)(struct vfs *vfs, const struct area *area,
                          const struct source_file *source, bool counts,
                          struct fuse_entry_param *entry);
    /* As check_shown. NULL if it shows every file. */
    int (*shows)(struct vfs *vfs, const struct area *area, const struct source_file *file,
                 uint64_t listing, bool *lasting);
    /* For copy_file_range. NULL if nothing there is open for writing. */
    ssize_t (*write)(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                     size_t size, off_t offset);
    /* For a name that the last server was taking away, and that is gone. `version` is what its file
     * had then. May be NULL. */
    int (*finish_removal)(fuse_req_t request, const struct source_file *file, uint64_t version,
                          fuse_ino_t parent);
    /* Drops what the kernel's lookups of an entry held. May be NULL. */
    void (*forget)(void *entry, uint64_t lookups);
    /* The rest is for outboxes, and NULL elsewhere. */
    int consumer;
    bool (*exists)(const struct vfs *vfs);
    mode_t (*shown_mode)(struct vfs *vfs, const struct area *area, mode_t mode);
    /* The path in the source of the file that it shows under this one; NULL if there is none. */
    char *(*find_in_source)(struct vfs *vfs, const struct area *area, const char *path);
    /* As source_file_find, for a file or directory that it shows though the source has lost it. */
    int (*find_held)(struct vfs *vfs, const struct area *area, const char *path,
                     struct source_file *file);
    /* Gives the files of a directory whose serials are above `after`, in that order, and then such
     * directories. */
    int (*list_files)(struct vfs *vfs, const struct area *area, const char *directory,
                      int64_t after, file_lister *add, void *context);
};

enum { LEAVING_LOCKS = 64 };

struct vfs {
    struct connection connection;
    struct layout_paths paths;
    const char *state_path;
    bool show_views;
    uint64_t source_device;
    unsigned long granted_flags; /* see mount_flags.h */
    struct clock *clock;
    struct completion *completion;
    struct watcher *watcher;
    struct index *index;
    struct following *following;
    struct sink *sink;
    struct bus *bus;
    struct notifier *notifier;
    struct fake_rename *fake_rename;
    ARRAY(const struct area *) areas; /* by node_area */
    struct nodes *nodes;
    struct handles *handles;
    struct locks *locks;
    struct watches *watches;
    struct limits limits;
    struct looker lookers[LOOKER_SLOTS];
    atomic_uint sink_changes; /* closes and renames there, which may bring new final names */
    /* Held while a file is checked and taken out of a view, and while a writer's handle is added,
     * so that one of the two comes first. Several files share each. */
    struct mutex leaving[LEAVING_LOCKS];
    /* Held from before a rename in the source until its nodes have moved. */
    struct mutex renaming;
};

static inline struct vfs *vfs_of(fuse_req_t request)
{
    return CONTAINER_OF(fuse_req_userdata(request), struct vfs, connection);
}

/* These two are for ids that dispatch has checked. */
static inline struct node *node_of(const struct vfs *vfs, fuse_ino_t id)
{
    struct node *node = nodes_find(vfs->nodes, id);
    ASSERT(node);
    return node;
}

static inline struct handle *handle_of(fuse_req_t request, const struct fuse_file_info *info)
{
    return handles_get(vfs_of(request)->handles, info->fh);
}

static inline const struct area *area_of(const struct vfs *vfs, const struct node *node)
{
    return vfs->areas.items[node_area(node)];
}

static inline struct mutex *leaving_lock(struct vfs *vfs, const struct node *node)
{
    return &vfs->leaving[node_file(node) % LEAVING_LOCKS];
}

/* Drops cached attributes only, which takes no lock that a waiting caller could hold. It fails
 * only if the kernel has forgotten the node. */
static inline void refresh_attributes(const struct vfs *vfs, fuse_ino_t id)
{
    (void)fuse_lowlevel_notify_inval_inode(vfs->connection.session, id, -1, 0);
}

/* Each lasts until credentials_resume. */
static inline int spend_as_caller(fuse_req_t request)
{
    return credentials_spend_as(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
}

static inline int write_as_caller(fuse_req_t request)
{
    return credentials_write_as(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
}
