/* The file system as its own parts see it. */
#pragma once

#include <fuse_lowlevel.h>

#include "util/list.h"
#include "vfs/common/limits.h"
#include "vfs/filesystem.h"

/* Under a second, as promised for changes made directly in the source. */
#define CACHE_SECONDS 0.9

enum { LARGEST_TRANSFER = 1024 * 1024 };

struct features {
    uint64_t offered;               /* the kernel's flags */
    bool maps_direct_files;         /* mmap works on files opened with direct_io */
    atomic_bool passthrough, ready; /* the rest is settled before `ready` */
};

/* Threads that have been looking up files one after another, by a hash of their id. */
enum { LOOKER_SLOTS = 64 };
struct looker {
    _Atomic pid_t pid;
    atomic_uint lookups;
};

struct filesystem {
    struct filesystem_options options;
    uint64_t source_device;
    unsigned max_read;
    unsigned long granted_flags; /* see mount_flags.h */
    struct clock *clock;
    struct completion *completion;
    struct sink *sink;
    struct fuse_session *session;
    struct features features;
    struct loop *loop;
    struct nodes *nodes;
    struct locks *locks;
    struct shipments *shipments;
    struct limits limits;
    struct looker lookers[LOOKER_SLOTS];
    pthread_mutex_t sink_handles_lock;
    struct list sink_handles;
};

/* A handle's unbroken run of reads for the page cache. */
struct cache_reads {
    _Atomic int64_t next;         /* where it goes on */
    _Atomic int64_t spliced_from; /* where its sendfile or splice began; negative for mmap */
    _Atomic int64_t refused_end;  /* of the last read that was refused */
};

/* An open file or directory. */
struct handle {
    struct list_link link; /* in its node's, or in the sink's */
    struct node *node;     /* NULL in the sink */
    int fd;                /* in the sink, only once it has been used for flock */
    uint64_t file;         /* the same for all handles whose locks meet */
    uid_t uid;             /* who opened it */
    gid_t gid;
    struct charge charge; /* for `fd` */
    bool writes, in_view;
    bool counts_reads;
    struct cache_reads cache_reads;
    struct entry *entry;
    struct entry_handle *stream;
    struct listing *listing;
};

static inline struct filesystem *filesystem_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
    return (struct handle *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

/* A node id is an address. That of a sink entry has this bit set. */
enum { SINK_ID_BIT = 2 };

static inline bool is_sink_id(fuse_ino_t id)
{
    return (id & SINK_ID_BIT) != 0;
}

/* Inode numbers that the source cannot be expected to use. */
#define VIEW_INODE_BIT (UINT64_C(1) << 62)
#define SINK_INODE_BITS (UINT64_C(3) << 61)

/* A reply fails only if its caller has been interrupted or the mount is gone. Where something was
 * made for the caller, the result is checked; elsewhere there is nothing to undo. */
static inline void reply_result(fuse_req_t request, int result)
{
    (void)fuse_reply_err(request, result < 0 ? -result : 0);
}

/* For getxattr and listxattr: `size` is the caller's room, or 0 to ask how much is needed. */
static inline void reply_value(fuse_req_t request, size_t size, int result, struct slice value)
{
    if (result < 0 || (size > 0 && value.size > size))
        reply_result(request, result < 0 ? result : -ERANGE);
    else if (size == 0)
        (void)fuse_reply_xattr(request, value.size);
    else
        (void)fuse_reply_buf(request, value.data, value.size);
}

static inline void reply_written(fuse_req_t request, ssize_t result)
{
    if (result < 0)
        reply_result(request, (int)result);
    else
        (void)fuse_reply_write(request, (size_t)result);
}

static inline void reply_bytes(fuse_req_t request, const char *bytes, ssize_t size)
{
    if (size < 0)
        reply_result(request, (int)size);
    else
        (void)fuse_reply_buf(request, bytes, (size_t)size);
}

/* Drops cached attributes only, which takes no lock that a waiting caller could hold. It fails
 * only if the kernel has forgotten the node. */
static inline void refresh_attributes(const struct filesystem *fs, fuse_ino_t id)
{
    (void)fuse_lowlevel_notify_inval_inode(fs->session, id, -1, 0);
}
