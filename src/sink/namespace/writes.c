/* Each write goes on to a stream of records or to a whole file. */
#include "sink/namespace/private.h"

#include "sink/stream/contents.h"
#include "time/timespec.h"

enum { KEPT_CHANGE = 4096 };

/* On a file's first write. A gap at its start is NUL bytes too. */
static int choose_kind(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends)
{
    struct entry *entry = handle->entry;
    int64_t size = entry_stat(entry).st_size;
    bool gap = !appends && offset > 0 && size == 0;
    bool whole = gap || handle_keeps_whole(handle) || starts_as_binary(bytes);
    /* A logger appends, and will never rename. */
    bool staged = !appends && is_staging_name(path_name(handle->path));
    entry->streaming = !whole && !staged;
    if (entry->streaming)
        return 0;
    /* What the file held before has been published, and cannot be added to. */
    return !appends && offset > 0 && size > 0 ? -ESPIPE : entry_start_draft(entry, !whole);
}

static int write_whole(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends, uint64_t request)
{
    struct entry *entry = handle->entry;
    struct whole *whole = handle->draft->whole;
    int result = whole_write(whole, handle->own.user, bytes, appends ? whole_size(whole) : offset,
                             &entry->change);
    if (result == 0 && handle->draft == entry->draft)
        entry_set_size(entry, whole_size(whole));
    if (result == 0)
        entry->last_write = (struct last_write){request, handle->number};
    entry_note_content(entry, handle);
    return result;
}

int handle_prepare_writer(struct entry_handle *handle)
{
    struct entries *entries = handle->entry->entries;
    uint64_t version = entries->attributes_version;
    if (handle->writer && version == handle->attributes_version)
        return 0;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(handle->entry);
    struct origin origin = {handle->path,        handle->own.user,        owned.origin.owner,
                            handle->own.appends, owned.origin.attributes, owned.origin.file};
    if (!handle->writer)
        handle->writer = writer_new(entries->options.streams->writers, &origin);
    else if (entry_stat(handle->entry).st_nlink > 0) /* a removed one has lost its directories */
        writer_set_attributes(handle->writer, origin.attributes);
    handle->attributes_version = version;
    return writer_set_owner(handle->writer, origin.owner);
}

static int write_records(struct entry_handle *handle, struct slice bytes, int64_t offset,
                         bool appends, uint64_t request)
{
    struct entry *entry = handle->entry;
    struct stat status = entry_stat(entry);
    int64_t size = status.st_size;
    if (!appends && offset != handle->own.position && offset != size) {
        log_limited(
            &entry->entries->refusals,
            "%s is a stream of records, and cannot be written out of order; see sink.data.format",
            handle->path);
        return -ESPIPE;
    }
    int result = handle_prepare_writer(handle);
    if (result < 0)
        return result;
    /* All that the write changes here is committed with its records. */
    struct handle_note own = handle->own;
    int64_t end = (appends ? size : offset) + (int64_t)bytes.size;
    own.position = appends ? own.position : end;
    status.st_size = MAX(size, end);
    status.st_mtim = status.st_ctim = timespec_of_ns(real_ns());
    entry_stage_content(entry, &status, (struct last_write){request, handle->number}, NEVER);
    handle_note(handle, &own, &entry->change);
    result = writer_write(handle->writer, bytes, &entry->change);
    if (result < 0) {
        entry->change.steps.size = 0;
        handle->noted = (struct handle_note){0};
        return result;
    }
    if (entry->change.steps.capacity > KEPT_CHANGE)
        change_free(&entry->change);
    handle->own = own;
    handle->written += (int64_t)bytes.size;
    entry->last_write = (struct last_write){request, handle->number};
    GUARD(&entry->entries->lock);
    entry->status.st_size = status.st_size;
    entry->status.st_mtim = entry->status.st_ctim = status.st_mtim;
    return 0;
}

/* MOST_PROCESSES_NOTED if it has none. */
static size_t slot_of(const struct entry_handle *handle, uint64_t process)
{
    size_t slot = 0;
    while (slot < MOST_PROCESSES_NOTED && handle->own.processes[slot] != process)
        slot++;
    return slot;
}

static void note_writer(struct entry_handle *handle, uint64_t process)
{
    size_t slot = slot_of(handle, process);
    if (slot == MOST_PROCESSES_NOTED)
        slot = handle->own.next_process++ % MOST_PROCESSES_NOTED;
    handle->own.processes[slot] = process;
    handle->own.closed_as[slot] = 0;
    handle->own.unknown_writer |= !process;
}

/* The kernel gives the number of a process that has ended to the next one, so ids must tell. */
bool handle_note_closer(struct entry_handle *handle, struct closing_process closer)
{
    size_t slot = slot_of(handle, closer.process);
    if (slot == MOST_PROCESSES_NOTED)
        return false;
    pid_t *known = &handle->own.closed_as[slot];
    if (!*known)
        *known = closer.id;
    return !closer.id || *known == closer.id;
}

/* The kernel sends the writes to one node one at a time, but an entry can have several nodes. So
 * the write before may be unanswered still, and must be known if it is repeated. */
static void remember_last_write(struct entry *entry)
{
    LIST_EACH (struct entry_handle, other, &entry->handles, link) {
        if (other->number != entry->last_write.handle)
            continue;
        other->own.written_by = entry->last_write.request;
        entry_note_content(entry, other);
    }
}

int entry_write(struct entry_handle *handle, uint64_t process, struct slice bytes, int64_t offset,
                bool appends, uint64_t request)
{
    struct entry *entry = handle->entry;
    GUARD(&entry->io);
    if (handle->journal) /* copy_file_range, which the kernel then does by itself */
        return -EOPNOTSUPP;
    if (request == entry->last_write.request || request == handle->own.written_by)
        return 0;
    if (entry->last_write.handle != handle->number)
        remember_last_write(entry);
    handle->own.closed = handle->own.fresh = handle->own.opener_killed = false;
    note_writer(handle, process);
    int result =
        handle->draft || entry->streaming ? 0 : choose_kind(handle, bytes, offset, appends);
    if (result < 0)
        return result;
    return handle->draft ? write_whole(handle, bytes, offset, appends, request)
                         : write_records(handle, bytes, offset, appends, request);
}

ssize_t entry_read(struct entry_handle *handle, char *bytes, size_t size, int64_t offset)
{
    GUARD(&handle->entry->io);
    return handle_draft(handle) ? whole_read(handle_draft(handle)->whole, bytes, size, offset) : 0;
}

/* fsync is for the file, whoever wrote it: `sync FILE` opens it anew. */
static int store_writers(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    if (handle_draft(handle) && !handle->journal)
        return whole_sync(handle_draft(handle)->whole);
    LIST_EACH (struct entry_handle, other, &handle->entry->handles, link) {
        int result = other->journal  ? journal_store(other->journal)
                     : other->writer ? writer_store(other->writer)
                                     : 0;
        if (result < 0)
            return result;
    }
    return 0;
}

int entry_sync(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    const struct entries_options *options = &entry->entries->options;
    uint64_t file = entry_stat(entry).st_ino;
    int result = journals_failure(options->journals, file);
    if (result < 0 || (result = store_writers(handle)) < 0)
        return result;
    return streams_sync_file(options->streams, file);
}

int entry_truncate(struct entry *entry, int64_t size)
{
    GUARD(&entry->io);
    int64_t current = entry_stat(entry).st_size;
    bool reserves_room =
        !entry->draft && !entry->streaming && current == 0 && size > 0 && entry->handles.count > 0;
    int result = reserves_room ? entry_start_draft(entry, false) : 0;
    if (result == 0 && entry->draft)
        result = whole_truncate(entry->draft->whole, size);
    else if (result == 0 && size != 0 && size != current)
        result = -EINVAL;
    if (result == 0)
        entry_set_size(entry, size);
    entry_note_content(entry, NULL);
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
