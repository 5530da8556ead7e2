/* A running rclone, what it has found out about its store, and what can be done there. Paths are
 * below the destination, and valid UTF-8. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/os/rights.h"
#include "base/os/shared_sync.h"
#include "base/os/thread.h"
#include "ship/delivery/rclone.h"

enum { DIRECTORIES_REMEMBERED = 256 };

/* One of a disk, to which the way is durable. */
struct known_directory {
    uint64_t hash;
    struct shared_sync names;
};

/* Which names this mount can reserve; see reservation.h. */
enum reserving { RESERVING_UNTRIED, RESERVING_EACH, RESERVING_ALL, RESERVING_NONE };

struct remote_store {
    struct rclone *rclone;
    const struct store_calls *calls;
    char *remote;
    char *checksum;  /* the kind that the store has; or NULL */
    char *directory; /* for a store that is a directory of this machine; or NULL */
    char *s3_root;   /* BUCKET/PATH, for S3; or NULL */
    bool renames;    /* else it is an object store, where an upload shows only once it is whole */
    bool publishes;  /* every file is readable by all there */
    bool converts_names; /* so rclone speaks of them as in rclone_names.h */
    /* A file was read back whole, and its checksum was not that of its bytes, as under SSE-KMS. */
    atomic_bool has_false_checksums;
    const atomic_bool *stopping, *may_publish;
    struct mutex lock; /* for `calls` to use */
    _Atomic enum reserving reserving;
    _Atomic int64_t next_choice; /* of that; monotonic */
    struct known_directory known[DIRECTORIES_REMEMBERED];
};

/* The file that is sent. */
struct upload_source {
    int fd; /* open for reading */
    struct stat status;
    bool is_spooled;       /* it is synced, never changes, and is removed afterwards */
    const struct way *way; /* to it; or NULL */
};

/* A store that will not say whether a name is taken gives FOUND_UNKNOWN. */
enum found { FOUND_NOTHING, FOUND_FILE, FOUND_DIRECTORY, FOUND_UNKNOWN };

struct finding {
    enum found found;
    int64_t size;
};

enum claim_kind {
    NAME_IS_OURS,   /* no one else gives it, and it is free */
    NAME_IS_SHARED, /* it was free a moment ago; EEXIST if that has changed */
    NAME_IS_TORN,   /* no one else gives it, and it holds an upload that went wrong */
};

struct put_request {
    const char *path, *temporary;
    enum claim_kind claim;
    bool is_first_try;
};

struct store_calls {
    /* With NAME_IS_OURS, it saves telling a directory or a refusal from nothing. */
    int (*look)(struct remote_store *store, const char *path, enum claim_kind claim,
                struct finding *finding, struct error *error);
    /* 1 if that file has the source's bytes, as safely as after `put`; else 0. */
    int (*holds)(struct remote_store *store, const char *path, const struct upload_source *source,
                 struct error *error);
    /* Hands its bytes to `take`, until that returns false. They are as safe as after `put`.
     * ENOENT if there is no such file, and EACCES if the store does not open it. */
    int (*read)(struct remote_store *store, const char *path,
                bool (*take)(void *context, struct slice bytes), void *context,
                struct error *error);
    /* The path gets all of the source, checked, or nothing. */
    int (*put)(struct remote_store *store, const struct upload_source *source,
               const struct put_request *request, struct error *error);
    int (*put_empty)(struct remote_store *store, const char *path, const struct way *way,
                     struct error *error);
    /* Succeeds if there is no such file. */
    int (*remove)(struct remote_store *store, const char *path, struct error *error);
    /* As `read`, for the bytes that the file has in a range. It syncs nothing. */
    int (*read_range)(struct remote_store *store, const char *path, struct byte_range range,
                      bool (*take)(void *context, struct slice bytes), void *context,
                      struct error *error);
};

/* For a directory on one of this machine's disks, and for every other store. */
extern const struct store_calls disk_store_calls, rclone_store_calls;

/* Makes a source of those bytes, that all may read. Gives its descriptor, the caller's to close. */
int upload_source_of(struct slice bytes, struct upload_source *source, struct error *error);
/* Has rclone copy one open file to another, at the bandwidth that it is allowed. */
int remote_store_copy_here(struct remote_store *store, const struct upload_source *source, int to,
                           struct error *error);
/* Hands those bytes of an open file to `take`, until that returns false. */
int remote_store_read_here(const struct remote_store *store, int fd, struct byte_range range,
                           bool (*take)(void *context, struct slice bytes), void *context);
/* The names of the files in a directory, which need not exist. */
int remote_store_list(struct remote_store *store, const char *directory, struct strings *names,
                      struct error *error);
/* Aborts the unfinished uploads to exactly that path, whose parts S3 would keep and bill for. A
 * failure is only logged. `size` is that of the file that was being sent. */
void remote_store_abort_uploads(struct remote_store *store, const char *path, int64_t size);
/* The empty file with which this host finds out what it may do in a directory. */
NEVER_NULL char *remote_store_probe_path(const char *directory);
