/* Opening and closing sink files. */
#include "sink/namespace/private.h"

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
    if (handle->own.writes)
        list_append(writers_like(handle), &handle->among_writers);
}

void handle_delist(struct entry_handle *handle)
{
    GUARD(&handle->entry->entries->lock);
    handle->entry->journals -= handle->journal != NULL;
    handle->entry->readers -= !handle->own.writes;
    if (handle->own.writes)
        list_remove(writers_like(handle), &handle->among_writers);
}

void handle_observe_journal(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    struct stat journal;
    if (!handle->journal || fstat(journal_descriptor(handle->journal), &journal) < 0 ||
        journal.st_size <= handle->own.position)
        return;
    if (!entry->draft) {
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
                                  .number = streams_new_file(entries->options.streams),
                                  .own = {.user = user,
                                          .opener = opener,
                                          .writes = (flags & O_ACCMODE) != O_RDONLY,
                                          .appends = (flags & O_APPEND) != 0,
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
    handle_join_draft(*handle);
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
    if (entry->readers == 0)
        return false;
    GUARD(&entry->io);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link) {
        if (handle->own.opener == process && (handle->own.writes || handle_draft(handle)))
            return false;
        reads |= handle->own.opener == process;
    }
    return reads && process != 0;
}

bool entry_is_whole(struct entry_handle *handle)
{
    GUARD(&handle->entry->io);
    if (handle->journal)
        return journal_is_whole(handle->journal);
    return handle->draft || (handle->own.writes && handle->own.fresh && handle_keeps_whole(handle));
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
    if (closer.killed && handle->draft && (wrote || handle->own.unknown_writer))
        whole_condemn(handle->draft->whole, KILLED);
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

void entry_close(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    mutex_lock(&entry->io);
    handle_observe_journal(handle);
    handle_delist(handle);
    count_brief_opens(handle);
    list_remove(&entry->handles, &handle->link);
    bool last_writer = !has_writers(entry);
    bool empty_file = last_writer && handle->own.fresh && !entry->draft && !entry->streaming &&
                      entry_stat(entry).st_size == 0;
    if (empty_file && handle->own.writes && handle_keeps_whole(handle) &&
        entry_start_draft(entry, false) == 0)
        handle_join_draft(handle);
    if (handle->draft) {
        handle->own.fresh = false;
        entry_note_content(entry, handle);
        handle_leave_draft(handle);
        handle->draft = NULL;
    }
    if (handle->journal)
        journal_close(handle->journal, handle->own.writer_killed ? KILLED : NULL);
    else if (handle->writer)
        writer_close(handle->writer); /* it keeps what it could not write, and retries */
    entry->streaming &= !last_writer;
    entry_linger(entry);
    change_delete(&entry->change, note_of(NOTE_HANDLE, handle->number));
    entry_note_content(entry, NULL);
    change_free(&entry->change);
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
        if (handle->draft && !finished)
            whole_condemn(handle->draft->whole, "it was still being written at unmount");
        if (handle->writer && !finished)
            writer_cut_short(handle->writer);
        entry_close(handle);
    }
}
