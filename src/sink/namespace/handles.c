/* An open sink file, from its open to its close. Its writes go to a stream of records, to a whole
 * file, or past the server to a journal. All is under its entry's own lock. */
#include "sink/namespace/private.h"

#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "sink/stream/contents.h"
#include "sink/stream/members.h"

/* --- What the shared store has of it --- */

static void handle_put(struct entry_handle *handle, const struct shared_handle *own,
                       struct transaction *transaction)
{
    struct shared_handle shared = *own;
    shared.writer = handle->writer ? writer_number(handle->writer) : 0;
    shared.whole = handle->whole ? whole_file_key(handle->whole) : 0;
    if (memcmp(&shared, &handle->noted, sizeof shared) != 0)
        TRANSACTION_PUT_WITH(transaction, shared_key_of(SHARED_HANDLE, handle->number), &shared,
                             slice_of(handle->path));
    handle->noted = shared;
}

static void entry_put_content(struct entry *entry, const struct stat *status,
                              struct last_write last_write, int64_t expires)
{
    const struct shared_content shared = {status->st_size,
                                          timespec_ns(status->st_atim),
                                          timespec_ns(status->st_mtim),
                                          timespec_ns(status->st_ctim),
                                          entry->whole ? whole_file_key(entry->whole) : 0,
                                          last_write,
                                          expires,
                                          entry->streaming,
                                          entry->bookkeeping};
    TRANSACTION_PUT(&entry->transaction, shared_key_of(SHARED_CONTENT, status->st_ino), &shared);
}

static int64_t expiry_of(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    return entry->expiry.position ? entry->expiry.when : NEVER;
}

void entry_note_content(struct entry *entry, struct entry_handle *handle)
{
    ASSERT_HELD(&entry->io);
    const struct stat status = entry_stat(entry);
    entry_put_content(entry, &status, entry->last_write, expiry_of(entry));
    if (entry->whole)
        whole_file_put(entry->whole, &entry->transaction);
    if (handle && handle->whole && handle->whole != entry->whole)
        whole_file_put(handle->whole, &entry->transaction);
    if (handle)
        handle_put(handle, &handle->own, &entry->transaction);
    shared_store_commit(entry->entries->options.shared_store, &entry->transaction);
}

static void entry_set_size(struct entry *entry, int64_t size)
{
    GUARD(&entry->entries->lock);
    entry->status.st_size = size;
    entry_touch(entry, true);
}

void entry_linger(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    if (S_ISREG(entry->status.st_mode) && !entry->file)
        entry_expire_in(entry, entry->handles.count > 0 ? NEVER : entry->whole ? HOUR : MINUTE);
}

/* --- A whole file, from its first byte until its last writer has gone --- */

static bool handle_keeps_whole(const struct entry_handle *handle)
{
    return routes_format_of(handle->entry->entries->options.streams->routes, handle->path) ==
           FORMAT_WHOLE_FILE;
}

void handle_join_whole(struct entry_handle *handle)
{
    if (!handle->own.writes || handle->whole || handle->journal || !handle->entry->whole)
        return;
    handle->whole = handle->entry->whole;
    handle->whole->writers++;
}

static int entry_start_whole(struct entry *entry, bool staged)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    int result = whole_file_new(entry->entries->options.streams->routes, &owned.origin, staged,
                                &entry->whole);
    if (result < 0)
        return result;
    entry_set_size(entry, 0);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        handle_join_whole(handle);
    return 0;
}

void entry_finish_whole(struct entry *entry, const struct origin *origin, const char *cause)
{
    ASSERT_HELD(&entry->io);
    struct whole_file *whole = entry->whole;
    if (whole && cause) {
        whole_file_reject(whole, cause);
        entry_note_content(entry, NULL);
    }
    if (!whole || whole->writers > 0 ||
        (is_staging_name(path_name(origin->path)) && !whole_file_is_rejected(whole)))
        return;
    entry->whole = NULL;
    entry_linger(entry);
    streams_finish_file(entry->entries->options.streams, whole, origin);
    entry_note_content(entry, NULL);
}

/* Uploaders use hidden names too. A logger shows itself by a log of its own in that directory, or
 * by writing the file again. */
static bool judge_bookkeeping(struct entry *entry, bool is_rewritten)
{
    ASSERT_HELD(&entry->io);
    const struct whole_file *whole = entry->whole;
    if (entry->bookkeeping == BOOKKEEPING_NO || !whole || !whole->staged || whole->writers > 0 ||
        whole_file_is_rejected(whole))
        return false;
    GUARD(&entry->entries->lock);
    if (!may_be_bookkeeping(entry->name.name, whole->size))
        return false;
    const struct entry *directory = entry->parent;
    if (is_rewritten ||
        (directory && directory->has_log && directory->logger == entry->last_writer))
        entry->bookkeeping = BOOKKEEPING_YES;
    return entry->bookkeeping == BOOKKEEPING_YES;
}

bool entry_is_bookkeeping(struct entry *entry)
{
    return judge_bookkeeping(entry, false);
}

void entry_discard_whole(struct entry *entry)
{
    whole_file_discard(entry->whole);
    entry->whole = NULL;
    entry_note_content(entry, NULL);
}

/* What was there stays with those who have it open, and is never overwritten. */
static void entry_start_afresh(struct entry *entry)
{
    if (judge_bookkeeping(entry, true))
        entry_discard_whole(entry);
    if (entry->whole && entry->whole->size == 0)
        entry->whole->start = 0;
    if (entry->whole && entry->whole->size > 0) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
        if (entry->whole->writers == 0)
            entry_finish_whole(entry, &owned.origin, "it was overwritten before its rename");
        LIST_EACH (struct entry_handle, handle, &entry->handles, link)
            entry_note_content(entry, handle); /* which of them have it */
        entry->whole = NULL;
    }
    entry_set_size(entry, 0);
}

static struct whole_file *handle_whole(const struct entry_handle *handle)
{
    return handle->whole ? handle->whole : handle->entry->whole;
}

static void handle_leave_whole(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    struct whole_file *whole = handle->whole;
    if (handle->own.opener_killed)
        whole_file_reject(whole, KILLED);
    if (--whole->writers > 0)
        return;
    /* As in a stream, the lines of a logger that was killed are good. */
    if (!handle_keeps_whole(handle) && whole_file_trim_mapped_log(whole) && whole->cause &&
        text_equals(whole->cause, KILLED))
        replace_string(&whole->cause, NULL);
    (void)entry_is_bookkeeping(entry); /* while its logger is the last that was seen */
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    if (entry_stat(entry).st_nlink == 0)
        owned.origin.path = handle->path;
    if (whole == entry->whole) {
        entry_finish_whole(entry, &owned.origin, NULL);
        return;
    }
    if (is_staging_name(path_name(handle->path)))
        whole_file_reject(whole, "it was overwritten before its rename");
    streams_finish_file(entry->entries->options.streams, whole, &owned.origin);
}

/* --- Writes --- */

enum { KEPT_CHANGE = 4096 };

/* On a file's first write. A gap at its start is NUL bytes too. */
static int choose_kind(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends)
{
    struct entry *entry = handle->entry;
    int64_t size = entry_stat(entry).st_size;
    bool gap = !appends && offset > 0 && size == 0;
    bool whole =
        gap || handle_keeps_whole(handle) ||
        (starts_as_binary(bytes) && !(appends && first_member_of(bytes) == FIRST_MEMBER_TEXT));
    /* A logger appends, and will never rename. */
    bool staged = !appends && is_staging_name(path_name(handle->path));
    entry->streaming = !whole && !staged;
    if (entry->streaming)
        return 0;
    if (staged && !handle->own.exclusive && entry->bookkeeping == BOOKKEEPING_NO)
        entry->bookkeeping = BOOKKEEPING_MAYBE;
    /* What the file held before has been published, and cannot be added to. */
    return !appends && offset > 0 && size > 0 ? -ESPIPE : entry_start_whole(entry, !whole);
}

static int write_whole(struct entry_handle *handle, struct slice bytes, int64_t offset,
                       bool appends, uint64_t request)
{
    struct entry *entry = handle->entry;
    struct whole_file *whole = handle->whole;
    int result = whole_file_write(whole, handle->own.user, bytes,
                                  appends ? whole->start + whole->size : offset);
    if (result == 0 && handle->whole == entry->whole)
        entry_set_size(entry, whole->start + whole->size);
    if (result == 0) {
        tally_put((struct tally){.bytes = (int64_t)bytes.size}, &entry->transaction);
        entry->last_write = (struct last_write){request, handle->number};
    }
    entry_note_content(entry, handle);
    return result;
}

/* Makes its writer, or tells that of changes. */
static int handle_prepare_writer(struct entry_handle *handle)
{
    struct entries *entries = handle->entry->entries;
    uint64_t version = entries->attributes_version;
    if (handle->writer && version == handle->attributes_version)
        return 0;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(handle->entry);
    struct origin origin = {handle->path,
                            handle->own.user,
                            owned.origin.owner,
                            handle->own.appends || handle->own.continues,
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
    if (!handle->writer && offset != size)
        handle->own.continues = false;
    handle->own.sized = false;
    int result = handle_prepare_writer(handle);
    if (result < 0)
        return result;
    /* All that the write changes here is committed with its records. */
    struct shared_handle own = handle->own;
    int64_t end = (appends ? size : offset) + (int64_t)bytes.size;
    own.position = appends ? own.position : end;
    status.st_size = MAX(size, end);
    status.st_mtim = status.st_ctim = timespec_of_ns(real_ns());
    entry_put_content(entry, &status, (struct last_write){request, handle->number}, NEVER);
    handle_put(handle, &own, &entry->transaction);
    result = writer_write(handle->writer, bytes, &entry->transaction);
    if (result < 0) {
        entry->transaction.steps.size = 0;
        handle->noted = (struct shared_handle){0};
        return result;
    }
    if (entry->transaction.steps.capacity > KEPT_CHANGE)
        transaction_free(&entry->transaction);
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
/* Notes the close, and says whether that process has written through the handle. */
static bool handle_note_closer(struct entry_handle *handle, struct closing_process closer)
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
        handle->whole || entry->streaming ? 0 : choose_kind(handle, bytes, offset, appends);
    if (result < 0)
        return result;
    if (handle->whole && !process) /* the kernel writes pages back in no one's name */
        handle->whole->is_mapped = true;
    return handle->whole ? write_whole(handle, bytes, offset, appends, request)
                         : write_records(handle, bytes, offset, appends, request);
}

ssize_t entry_read(struct entry_handle *handle, char *bytes, size_t size, int64_t offset)
{
    GUARD(&handle->entry->io);
    return handle_whole(handle) ? whole_file_read(handle_whole(handle), bytes, size, offset) : 0;
}

/* fsync is for the file, whoever wrote it: `sync FILE` opens it anew. */
static int store_writers(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    if (handle_whole(handle) && !handle->journal)
        return whole_file_sync(handle_whole(handle));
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
    if (result < 0 || (result = store_writers(handle)) < 0 ||
        (result = backlog_sync_file(options->streams->backlog, file)) < 0)
        return result;
    return outputs_sync_contributor(routes_parts(options->streams->routes)->outputs, file);
}

/* What the file held before has been published, so only what is added is kept. */
static int entry_make_room(struct entry *entry, int64_t current)
{
    int result = entry_start_whole(entry, false);
    if (result < 0)
        return result;
    entry->whole->start = current;
    entry->whole->is_grown = true;
    entry_set_size(entry, current);
    return 0;
}

/* Some programs that replace a file open it as a logger does, and truncate it instead: .NET before
 * it writes, and scp afterwards. */
static void note_truncation(struct entry *entry, int64_t size)
{
    LIST_EACH (struct entry_handle, handle, &entry->handles, link) {
        if (!handle->own.continues)
            continue;
        handle->own.continues = handle->writer || size > 0;
        handle->own.sized = handle->writer && size > 0;
        entry_note_content(entry, handle);
    }
}

int entry_truncate(struct entry *entry, int64_t size)
{
    GUARD(&entry->io);
    int64_t current = entry_stat(entry).st_size;
    bool reserves_room =
        !entry->whole && !entry->streaming && size > current && entry->handles.count > 0;
    int result = reserves_room ? entry_make_room(entry, current) : 0;
    if (result == 0 && entry->whole)
        result = whole_file_truncate(entry->whole, size);
    else if (result == 0 && size != 0 && size != current)
        result = -EINVAL;
    if (result == 0) {
        entry_set_size(entry, size);
        note_truncation(entry, size);
    }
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

/* --- Opening and closing --- */

enum { BRIEF_MS = 100, BRIEF_BYTES = 16384 };

static struct list *writers_like(const struct entry_handle *handle)
{
    struct entries *entries = handle->entry->entries;
    return handle->journal ? &entries->journaled : &entries->direct;
}

void handle_enlist(struct entry_handle *handle)
{
    GUARD(&handle->entry->entries->lock);
    handle->user = handle->own.user;
    handle->opener = handle->own.opener;
    handle->entry->journals += handle->journal != NULL;
    handle->entry->readers += !handle->own.writes;
    struct entry *directory = handle->entry->parent;
    if (directory && handle->own.writes && (handle->own.appends || handle->own.continues) &&
        !is_staging_name(path_name(handle->path))) {
        directory->has_log = true;
        directory->logger = handle->user;
    }
    if (handle->own.writes)
        list_append(writers_like(handle), &handle->among_writers);
}

static void handle_delist(struct entry_handle *handle)
{
    GUARD(&handle->entry->entries->lock);
    handle->entry->journals -= handle->journal != NULL;
    handle->entry->readers -= !handle->own.writes;
    if (handle->own.writes)
        list_remove(writers_like(handle), &handle->among_writers);
}

/* Adds what its journal has gained to the entry's size. */
static void handle_observe_journal(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    struct stat journal;
    if (!handle->journal || fstat(journal_descriptor(handle->journal), &journal) < 0 ||
        journal.st_size <= handle->own.position)
        return;
    if (!entry->whole) {
        GUARD(&entry->entries->lock);
        entry->status.st_size += journal.st_size - handle->own.position;
        if (timespec_ns(journal.st_mtim) > timespec_ns(entry->status.st_mtim))
            entry->status.st_mtim = entry->status.st_ctim = journal.st_mtim;
        entry->streaming = true;
    }
    handle->written += journal.st_size - handle->own.position;
    handle->own.position = journal.st_size;
    handle->own.fresh = false;
    entry_note_content(entry, handle);
}

int entry_open(struct entry *entry, int flags, uid_t user, pid_t opener,
               struct entry_handle **handle)
{
    struct entries *entries = entry->entries;
    GUARD(&entry->io);
    if (!allowance_take(entries->open_files, user, 1))
        return -ENFILE;
    struct entry_handle opened = {.entry = entry,
                                  .charged = true,
                                  .opened_at = monotonic_ms(),
                                  .number = routes_new_number(entries->options.streams->routes),
                                  .own = {.user = user,
                                          .opener = opener,
                                          .writes = (flags & O_ACCMODE) != O_RDONLY,
                                          .appends = (flags & O_APPEND) != 0,
                                          .continues = !(flags & (O_APPEND | O_TRUNC | O_EXCL)),
                                          .exclusive = (flags & O_EXCL) != 0,
                                          .fresh = (flags & (O_TRUNC | O_CREAT)) != 0}};
    mutex_lock(&entries->lock);
    bool removed = entry->removed;
    opened.path = removed ? NULL : entry_path(entry);
    entry->references += !removed;
    opened.own.entry = entry->status.st_ino;
    if (opened.own.writes && entry->last_writer != user) {
        entry->last_writer = user;
        entry_note_name(entry);
    }
    mutex_unlock(&entries->lock);
    if (removed) {
        allowance_give_back(entries->open_files, user, 1);
        return -ESTALE;
    }
    if (flags & O_TRUNC)
        entry_start_afresh(entry);
    *handle = NEW(struct entry_handle);
    **handle = opened;
    list_append(&entry->handles, &(*handle)->link);
    handle_enlist(*handle);
    handle_join_whole(*handle);
    entry_linger(entry);
    entry_note_content(entry, *handle);
    entries->handles++;
    return 0;
}

uint64_t entry_handle_number(const struct entry_handle *handle)
{
    return handle->number;
}

bool entry_reads_as_empty_to(struct entry *entry, pid_t process)
{
    bool reads = false;
    bool has_bytes = false;
    if (entry->readers == 0)
        return false;
    GUARD(&entry->io);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link) {
        const bool gives_bytes = handle->own.writes || handle_whole(handle);
        if (handle->own.opener == process && gives_bytes)
            return false;
        reads |= handle->own.opener == process;
        has_bytes |= gives_bytes;
    }
    return (reads || !has_bytes) && process != 0;
}

bool entry_is_whole(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    if (handle->journal)
        return journal_is_whole(handle->journal);
    return handle->whole || (handle->own.writes && handle->own.fresh && handle_keeps_whole(handle));
}

void entry_note_close(struct entry_handle *handle, struct closing_process closer)
{
    GUARD(&handle->entry->io);
    handle->own.closed = true;
    handle->own.fresh &= !closer.killed;
    /* Who wrote to a journal is not known. */
    handle->own.writer_killed |= closer.killed && handle->journal;
    bool wrote = handle_note_closer(handle, closer);
    /* A child that only inherited the descriptor says nothing about the file. */
    if (closer.killed && handle->whole && (wrote || handle->own.unknown_writer))
        whole_file_reject(handle->whole, KILLED);
    handle->own.opener_killed |=
        closer.killed && closer.pid != 0 && closer.pid == handle->own.opener;
    entry_note_content(handle->entry, handle);
}

static bool has_writers(const struct entry *entry)
{
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        if (handle->own.writes)
            return true;
    return false;
}

static void count_brief_opens(const struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    if (!handle->own.writes)
        return;
    unsigned before = handle->opened_at - entry->closed_at < SECOND ? entry->brief_opens : 0;
    entry->closed_at = monotonic_ms();
    bool is_brief =
        entry->closed_at - handle->opened_at < BRIEF_MS && handle->written < BRIEF_BYTES;
    entry->brief_opens = is_brief ? before + 1 : 0;
}

/* For a writer that was taken for an appender, and has turned out to be a copy. */
static void publish_copy(const struct entry_handle *handle)
{
    struct routes *routes = handle->entry->entries->options.streams->routes;
    struct profiles *profiles = routes_hold_profiles(routes);
    const bool is_due =
        profiles_find(profiles, handle->path, &(const char *){0})->publish_on_close == PUBLISH_AUTO;
    profiles_release(profiles);
    if (is_due && writer_finish_input(handle->writer) == 0) /* else closing tries again */
        outputs_end_contributor(routes_parts(routes)->outputs, writer_number(handle->writer), true);
}

void entry_close(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    mutex_lock(&entry->io);
    handle_observe_journal(handle);
    handle_delist(handle);
    count_brief_opens(handle);
    list_remove(&entry->handles, &handle->link);
    bool last_writer = !has_writers(entry);
    bool empty_file = last_writer && handle->own.fresh && !entry->whole && !entry->streaming &&
                      entry_stat(entry).st_size == 0;
    if (empty_file && handle->own.writes && handle_keeps_whole(handle) &&
        entry_start_whole(entry, false) == 0)
        handle_join_whole(handle);
    if (handle->whole) {
        handle->own.fresh = false;
        entry_note_content(entry, handle);
        handle_leave_whole(handle);
        handle->whole = NULL;
    }
    if (handle->own.sized && handle->writer)
        publish_copy(handle);
    if (handle->journal)
        journal_close(handle->journal, handle->own.writer_killed ? KILLED : NULL);
    else if (handle->writer)
        writer_close(handle->writer); /* it keeps what it could not write, and retries */
    entry->streaming &= !last_writer;
    entry_linger(entry);
    transaction_delete(&entry->transaction, shared_key_of(SHARED_HANDLE, handle->number));
    entry_note_content(entry, NULL);
    transaction_free(&entry->transaction);
    if (entry->handles.count == 0) {
        GUARD(&entry->entries->lock);
        close_fd(&entry->lock_anchor);
    }
    mutex_unlock(&entry->io);
    entry->entries->handles--;
    allowance_give_back(entry->entries->open_files, handle->own.user, handle->charged);
    entry_release(entry, 1);
    free(handle->path);
    free(handle);
}

void entry_close_handles(struct entry *entry, bool writers_gone)
{
    /* No request is served any more, so nothing else changes this list. */
    LIST_EACH (struct entry_handle, handle, &entry->handles, link) {
        bool finished = writers_gone && handle->own.closed;
        handle->own.fresh &= finished;
        if (handle->journal && !finished) {
            handle_delist(handle);
            journal_abandon(handle->journal);
            handle->journal = NULL;
            handle->writer = NULL;
            handle_enlist(handle);
        }
        if (handle->whole && !finished)
            whole_file_reject(handle->whole, "it was still being written at unmount");
        if (handle->writer && !finished)
            writer_cut_short(handle->writer);
        entry_close(handle);
    }
}

/* --- Journals --- */

enum { BRIEF_OPENS_OF_A_LOOP = 3 };

/* A journal costs more than it saves where each line has an open of its own. */
static bool is_in_loop(const struct entry *entry, int64_t when)
{
    return entry->brief_opens >= BRIEF_OPENS_OF_A_LOOP && when - entry->closed_at < SECOND;
}

bool entry_name_lasts(const struct entry *entry, int64_t duration)
{
    return is_in_loop(entry, monotonic_ms() + duration) && !entry_has_journals(entry) &&
           !clock_is_rehearsal(entry->entries->options.clock);
}

static bool suits_journal(const struct entry_handle *handle, int flags)
{
    const struct entry *entry = handle->entry;
    /* A reader would see the journal, and a synchronous write would make only that durable. */
    return (flags & (O_ACCMODE | O_APPEND | O_DSYNC | O_DIRECT)) == (O_WRONLY | O_APPEND) &&
           !entry->whole && !is_in_loop(entry, monotonic_ms()) &&
           !is_staging_name(path_name(handle->path));
}

static void set_journal(struct entry_handle *handle, struct journal *journal)
{
    handle_delist(handle);
    handle->journal = journal;
    handle->writer = journal ? journal_writer(journal) : NULL;
    handle_enlist(handle);
    entry_note_content(handle->entry, handle);
}

int entry_start_journal(struct entry_handle *handle, int flags)
{
    struct entry *entry = handle->entry;
    GUARD(&entry->io);
    if (!suits_journal(handle, flags))
        return -EOPNOTSUPP;
    handle->attributes_version = entry->entries->attributes_version;
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    owned.origin.path = handle->path;
    owned.origin.user = handle->own.user;
    owned.origin.appends = true;
    const struct journal_wish wish = {&owned.origin, handle->own.opener, entry_stat(entry).st_size,
                                      !entry->streaming};
    struct journal *journal = journal_open(entry->entries->options.journals, &wish);
    if (!journal)
        return -EOPNOTSUPP;
    handle->own.position = wish.size;
    set_journal(handle, journal);
    /* For a change that came before it was in the list. A failure shows with its records. */
    (void)handle_prepare_writer(handle);
    return journal_descriptor(journal);
}

void entry_withdraw_journal(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    struct journal *journal = handle->journal;
    handle->own.position = 0;
    set_journal(handle, NULL);
    journal_close(journal, NULL);
}

bool entry_has_journals(const struct entry *entry)
{
    return entry->journals > 0;
}

void entry_observe_journals(struct entry *entry)
{
    if (!entry_has_journals(entry))
        return;
    GUARD(&entry->io);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        handle_observe_journal(handle);
}

static void inform(struct entry *entry)
{
    GUARD(&entry->io);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        if (handle->journal)
            (void)handle_prepare_writer(handle);
}

void entries_inform_journals(struct entries *entries)
{
    ARRAY(struct entry *) journaled = {0};
    mutex_lock(&entries->lock);
    LIST_EACH (struct entry_handle, handle, &entries->journaled, among_writers) {
        handle->entry->references++;
        ARRAY_PUSH(&journaled, handle->entry);
    }
    mutex_unlock(&entries->lock);

    for (size_t i = 0; i < journaled.count; i++) {
        inform(journaled.items[i]);
        entry_release(journaled.items[i], 1);
    }
    free(journaled.items);
}

void entries_describe_writers(struct entries *entries, json_t *array)
{
    GUARD(&entries->lock);
    LIST_EACH (struct entry_handle, handle, &entries->direct, among_writers)
        json_push(array, describe_writer(handle->path, handle->user, handle->opener));
}
