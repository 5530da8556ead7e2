/* Open sink files: each write goes on to a stream of records or to a whole file. */
#include "sink/namespace/private.h"

#include "os/log.h"
#include "os/thread.h"

#define KILLED "its writer was killed"

enum { MOST_PROCESSES_NOTED = 16 };

/* Under its entry's own lock. */
struct entry_handle {
    struct list_link link;
    struct entry *entry;
    uid_t user;
    bool writes, appends;
    bool fresh;  /* it made or emptied the file, and nothing has been written since */
    bool closed; /* the last thing it saw was a close */
    /* The latest processes that wrote through it. */
    uint64_t processes[MOST_PROCESSES_NOTED];
    unsigned next_process;
    bool unknown_writer; /* a write came from no process in particular */
    pid_t opener;
    bool opener_killed; /* and nothing has been written since */
    char *path; /* when it was opened: a logger's rotation does not change where records go */
    int64_t position;
    uint64_t attributes_version;
    struct writer *writer;
    struct draft *draft;
};

static bool keeps_whole(const struct entry_handle *handle)
{
    return streams_keep_whole(handle->entry->entries->options.streams, handle->path);
}

static void set_size(struct entry *entry, int64_t size)
{
    GUARD(&entry->entries->lock);
    entry->status.st_size = size;
    entry_touch(entry, true);
}

static void join_draft(struct entry_handle *handle)
{
    if (!handle->writes || handle->draft || !handle->entry->draft)
        return;
    handle->draft = handle->entry->draft;
    handle->draft->writers++;
}

static int start_draft(struct entry *entry, bool as_records)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    struct whole *whole = NULL;
    int result = whole_new(entry->entries->options.streams, &owned.origin, as_records, &whole);
    if (result < 0)
        return result;
    entry->draft = NEW(struct draft);
    entry->draft->whole = whole;
    set_size(entry, 0);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        join_draft(handle);
    return 0;
}

static void finish(struct draft *draft, const struct origin *origin)
{
    whole_finish(draft->whole, origin);
    free(draft);
}

static void linger(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    if (S_ISREG(entry->status.st_mode))
        entry_expire_in(entry, entry->handles.count > 0 ? NEVER : entry->draft ? HOUR : MINUTE);
}

void entry_finish_draft(struct entry *entry, const struct origin *origin, const char *cause)
{
    ASSERT_HELD(&entry->io);
    struct draft *draft = entry->draft;
    if (draft && cause)
        whole_condemn(draft->whole, cause);
    if (!draft || draft->writers > 0 ||
        (is_staging_name(path_name(origin->path)) && !whole_is_condemned(draft->whole)))
        return;
    entry->draft = NULL;
    linger(entry);
    finish(draft, origin);
}

/* What was there stays with those who have it open, and is never overwritten. */
static void start_afresh(struct entry *entry)
{
    if (entry->draft && whole_size(entry->draft->whole) > 0) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
        if (entry->draft->writers == 0)
            entry_finish_draft(entry, &owned.origin, "it was overwritten before its rename");
        entry->draft = NULL;
    }
    set_size(entry, 0);
}

int entry_open(struct entry *entry, int flags, uid_t user, pid_t opener,
               struct entry_handle **handle)
{
    struct entries *entries = entry->entries;
    GUARD(&entry->io);
    if (!allowance_take(entries->open_files, user, 1))
        return -ENFILE;
    struct entry_handle opened = {.entry = entry,
                                  .user = user,
                                  .opener = opener,
                                  .writes = (flags & O_ACCMODE) != O_RDONLY,
                                  .appends = (flags & O_APPEND) != 0,
                                  .fresh = (flags & (O_TRUNC | O_CREAT)) != 0};
    mutex_lock(&entries->lock);
    bool removed = entry->removed;
    opened.path = removed ? NULL : entry_path(entry);
    entry->references += !removed;
    entry->last_writer = opened.writes ? user : entry->last_writer;
    mutex_unlock(&entries->lock);
    if (removed) {
        allowance_give_back(entries->open_files, user, 1);
        return -ESTALE;
    }
    if (flags & O_TRUNC)
        start_afresh(entry);
    *handle = NEW(struct entry_handle);
    **handle = opened;
    list_append(&entry->handles, &(*handle)->link);
    join_draft(*handle);
    linger(entry);
    entries->handles++;
    return 0;
}

/* On a file's first write. A gap at its start is NUL bytes too. */
static int choose_kind(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends)
{
    struct entry *entry = handle->entry;
    int64_t size = entry_stat(entry).st_size;
    bool gap = !appends && offset > 0 && size == 0;
    bool whole = gap || keeps_whole(handle) || memchr(bytes.data, '\0', bytes.size);
    /* A logger appends, and will never rename. */
    bool staged = !appends && is_staging_name(path_name(handle->path));
    entry->streaming = !whole && !staged;
    if (entry->streaming)
        return 0;
    /* What the file held before has been published, and cannot be added to. */
    return !appends && offset > 0 && size > 0 ? -ESPIPE : start_draft(entry, !whole);
}

static int write_whole(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends)
{
    struct whole *whole = handle->draft->whole;
    int result = whole_write(whole, handle->user, bytes, appends ? whole_size(whole) : offset);
    if (result == 0 && handle->draft == handle->entry->draft)
        set_size(handle->entry, whole_size(whole));
    return result;
}

static int prepare_writer(struct entry_handle *handle)
{
    struct entries *entries = handle->entry->entries;
    uint64_t version = entries->attributes_version;
    if (handle->writer && version == handle->attributes_version)
        return 0;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(handle->entry);
    struct origin origin = {handle->path,
                            handle->user,
                            owned.origin.owner,
                            handle->appends,
                            owned.origin.attributes,
                            owned.origin.file};
    if (!handle->writer)
        handle->writer = writer_new(entries->options.streams->writers, &origin);
    else if (entry_stat(handle->entry).st_nlink > 0) /* a removed one has lost its directories */
        writer_set_attributes(handle->writer, origin.attributes);
    handle->attributes_version = version;
    return writer_set_owner(handle->writer, origin.owner);
}

static int write_records(struct entry_handle *handle, struct slice bytes, int64_t offset,
                         bool appends)
{
    struct entry *entry = handle->entry;
    int64_t size = entry_stat(entry).st_size;
    if (!appends && offset != handle->position && offset != size) {
        log_limited(
            &entry->entries->refusals,
            "%s is a stream of records, and cannot be written out of order; see sink.data.format",
            handle->path);
        return -ESPIPE;
    }
    int result = prepare_writer(handle);
    if (result == 0)
        result = writer_write(handle->writer, bytes);
    if (result < 0)
        return result;
    handle->position = (appends ? size : offset) + (int64_t)bytes.size;
    set_size(entry, MAX(size, handle->position));
    return 0;
}

static bool has_written(const struct entry_handle *handle, uint64_t process)
{
    for (size_t i = 0; i < MOST_PROCESSES_NOTED; i++)
        if (handle->processes[i] == process)
            return true;
    return false;
}

int entry_write(struct entry_handle *handle, uint64_t process, struct slice bytes, int64_t offset,
                bool appends)
{
    struct entry *entry = handle->entry;
    GUARD(&entry->io);
    handle->closed = handle->fresh = handle->opener_killed = false;
    handle->unknown_writer |= !process;
    if (!has_written(handle, process))
        handle->processes[handle->next_process++ % MOST_PROCESSES_NOTED] = process;
    int result =
        handle->draft || entry->streaming ? 0 : choose_kind(handle, bytes, offset, appends);
    if (result < 0)
        return result;
    return handle->draft ? write_whole(handle, bytes, offset, appends)
                         : write_records(handle, bytes, offset, appends);
}

static struct draft *draft_of(const struct entry_handle *handle)
{
    return handle->draft ? handle->draft : handle->entry->draft;
}

ssize_t entry_read(struct entry_handle *handle, char *bytes, size_t size, int64_t offset)
{
    GUARD(&handle->entry->io);
    return draft_of(handle) ? whole_read(draft_of(handle)->whole, bytes, size, offset) : 0;
}

/* fsync is for the file, whoever wrote it: `sync FILE` opens it anew. */
static int store_writers(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    if (draft_of(handle))
        return whole_sync(draft_of(handle)->whole);
    LIST_EACH (struct entry_handle, other, &handle->entry->handles, link) {
        int result = other->writer ? writer_store(other->writer) : 0;
        if (result < 0)
            return result;
    }
    return 0;
}

int entry_sync(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    int result = store_writers(handle);
    return result < 0
               ? result
               : streams_sync_file(entry->entries->options.streams, entry_stat(entry).st_ino);
}

int entry_truncate(struct entry *entry, int64_t size)
{
    GUARD(&entry->io);
    int64_t current = entry_stat(entry).st_size;
    bool reserves_room =
        !entry->draft && !entry->streaming && current == 0 && size > 0 && entry->handles.count > 0;
    int result = reserves_room ? start_draft(entry, false) : 0;
    if (result == 0 && entry->draft)
        result = whole_truncate(entry->draft->whole, size);
    else if (result == 0 && size != 0 && size != current)
        result = -EINVAL;
    if (result == 0)
        set_size(entry, size);
    return result;
}

int entry_pass_on_owner(struct entry *entry)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    int result = 0;
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        if (handle->writer && result == 0)
            result = writer_set_owner(handle->writer, owned.origin.owner);
    return result;
}

bool entry_is_whole(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    return handle->draft || (handle->writes && handle->fresh && keeps_whole(handle));
}

void entry_note_close(struct entry_handle *handle, struct closing_process closer)
{
    GUARD(&handle->entry->io);
    handle->closed = true;
    handle->fresh &= !closer.killed;
    bool wrote = has_written(handle, closer.process);
    /* A child that only inherited the descriptor says nothing about the file. */
    if (closer.killed && handle->draft && (wrote || handle->unknown_writer))
        whole_condemn(handle->draft->whole, KILLED);
    handle->opener_killed |= closer.killed && closer.pid != 0 && closer.pid == handle->opener;
}

static void leave_draft(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    struct draft *draft = handle->draft;
    if (handle->opener_killed)
        whole_condemn(draft->whole, KILLED);
    if (--draft->writers > 0)
        return;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    if (entry_stat(entry).st_nlink == 0)
        owned.origin.path = handle->path;
    if (draft == entry->draft) {
        entry_finish_draft(entry, &owned.origin, NULL);
        return;
    }
    if (is_staging_name(path_name(handle->path)))
        whole_condemn(draft->whole, "it was overwritten before its rename");
    finish(draft, &owned.origin);
}

static bool has_writers(const struct entry *entry)
{
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        if (handle->writes)
            return true;
    return false;
}

void entry_close(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    mutex_lock(&entry->io);
    list_remove(&entry->handles, &handle->link);
    bool last_writer = !has_writers(entry);
    bool empty_file = last_writer && handle->fresh && !entry->draft && !entry->streaming &&
                      entry_stat(entry).st_size == 0;
    if (empty_file && handle->writes && keeps_whole(handle) && start_draft(entry, false) == 0)
        join_draft(handle);
    if (handle->draft)
        leave_draft(handle);
    if (handle->writer)
        writer_close(handle->writer); /* it keeps what it could not write, and retries */
    entry->streaming &= !last_writer;
    linger(entry);
    if (entry->handles.count == 0) {
        GUARD(&entry->entries->lock);
        close_fd(&entry->lock_anchor);
    }
    mutex_unlock(&entry->io);
    entry->entries->handles--;
    allowance_give_back(entry->entries->open_files, handle->user, 1);
    entry_release(entry, 1);
    free(handle->path);
    free(handle);
}

void entry_close_handles(struct entry *entry, bool writers_gone)
{
    /* No request is served any more, so nothing else changes this list. */
    LIST_EACH (struct entry_handle, handle, &entry->handles, link) {
        bool finished = writers_gone && handle->closed;
        handle->fresh &= finished;
        if (handle->draft && !finished)
            whole_condemn(handle->draft->whole, "it was still being written at unmount");
        if (handle->writer && !finished)
            writer_cut_short(handle->writer);
        entry_close(handle);
    }
}
