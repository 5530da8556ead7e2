/* A journal on disk: the file that the kernel appends one writer's bytes to, and beside it an empty
 * file whose size says how far routing may have come.
 *
 * That size is raised before each write to an output. The file system commits such changes in
 * order, or else the size is synced, so after a power cut no output holds a byte from beyond it,
 * and none is routed twice. It is a file of its own because a throttle keeps the journal locked. */
#pragma once

#include "base/os/files.h"
#include "state/sink_rows.h"

#define ROUTED_SUFFIX ".routed"

/* Where journals are kept. Borrowed. */
struct journal_folder {
    int parent;
    const char *name;
};

/* EPERM if anyone else could have put files there. */
int journal_folder_open(struct journal_folder folder, bool make);

/* Read-only once open, but for `routed` and what follows it. */
struct journal_file {
    struct journal_folder folder;
    char *name;
    int fd; /* only for reading, so that a lease can tell whether its writer has it open */
    int routed_fd;
    bool locks_reads; /* a read would wait for a writer */
    bool unordered;   /* its file system commits changes in any order */
    _Atomic int64_t routed, freed;
    _Atomic int64_t checked;     /* the writes before this have returned, and were looked for */
    _Atomic int64_t written_out; /* how far it has been seen on the disk */
    /* For whoever checks it: bytes up to the first can be checked once it is past the second. */
    int64_t unchecked_end, last_write_end;
    /* For one in the sink underneath, which has no mark on disk; see journal/underneath_file.h. */
    bool is_underneath;
    uint64_t identity;
    _Atomic uint64_t *shared_identity; /* which leaves `fd` to the next server; or NULL */
    bool is_in_folder, starts_with_hole;
    size_t head_size; /* until then, so many bytes at its start have this hash */
    uint64_t head_hash;
    /* For its copies, in real time: since when it has had a hole, and when it was last found to
     * have lost what followed `cut_at`. Any thread may read them. */
    _Atomic int64_t first_freed_ns, cut_ns, cut_at;
    int64_t followed_ns;
};

/* It starts with a hole of `start` bytes, so that its offsets are those of the sink file. */
int journal_file_create(struct journal_folder folder, const char *name, struct owner owner,
                        int64_t start, struct journal_file **file);
int journal_file_open(struct journal_folder folder, const char *name, struct journal_file **file);
void journal_file_free(struct journal_file *file);
int journal_file_remove(const struct journal_file *file);

/* Or a negative errno. */
int64_t journal_file_size(const struct journal_file *file);
/* Sets the mark, and no later change of another file reaches the disk before it. */
int journal_file_commit_routed(struct journal_file *file, int64_t routed);
/* The kernel serves a synchronous write by itself, and the only trace is that its bytes are on the
 * disk once it has returned. It runs one write at a time, so a later write or the close shows that.
 * This looks for the trace in as many of `size` bytes as it can. Waits while a throttle is on. */
void journal_file_check(struct journal_file *file, int64_t size, bool is_closed);
/* False only if no synchronous write has acknowledged any of these bytes, or ever will. */
bool journal_file_may_be_synced(const struct journal_file *file, int64_t from, int64_t until);
/* Gives back the disk space of what is before `end`. Waits while a throttle is on. */
int journal_file_free_until(struct journal_file *file, int64_t end);
int journal_file_sync(const struct journal_file *file);
/* True also if that cannot be told. */
bool journal_file_has_writer(const struct journal_file *file);

/* A stretch of it in memory. Reading that takes no lock that a throttle holds. */
struct journal_bytes {
    struct slice bytes;
    char *copy;
    void *mapping;
    size_t mapped;
};

int journal_file_read(const struct journal_file *file, int64_t from, int64_t until,
                      struct journal_bytes *stretch);
void journal_bytes_free(struct journal_bytes *stretch);
#define AUTO_JOURNAL_BYTES __attribute__((cleanup(journal_bytes_free)))
