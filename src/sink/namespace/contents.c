/* What an entry's own lock guards, as the ledger has it. */
#include "sink/namespace/private.h"

void handle_note(struct entry_handle *handle, const struct handle_note *own, struct change *change)
{
    struct handle_note note = *own;
    note.writer = handle->writer ? writer_number(handle->writer) : 0;
    note.draft = handle->draft ? whole_key(handle->draft->whole) : 0;
    if (memcmp(&note, &handle->noted, sizeof note) != 0)
        CHANGE_PUT_WITH(change, note_of(NOTE_HANDLE, handle->number), &note,
                        slice_of(handle->path));
    handle->noted = note;
}

void entry_stage_content(struct entry *entry, const struct stat *status,
                         struct last_write last_write, int64_t expires)
{
    const struct content_note note = {status->st_size,
                                      timespec_ns(status->st_atim),
                                      timespec_ns(status->st_mtim),
                                      timespec_ns(status->st_ctim),
                                      entry->draft ? whole_key(entry->draft->whole) : 0,
                                      last_write,
                                      expires,
                                      entry->streaming};
    CHANGE_PUT(&entry->change, note_of(NOTE_CONTENT, status->st_ino), &note);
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
    entry_stage_content(entry, &status, entry->last_write, expiry_of(entry));
    if (entry->draft)
        whole_note(entry->draft->whole, &entry->change);
    if (handle && handle->draft && handle->draft != entry->draft)
        whole_note(handle->draft->whole, &entry->change);
    if (handle)
        handle_note(handle, &handle->own, &entry->change);
    ledger_commit(entry->entries->options.ledger, &entry->change);
}

void entry_set_size(struct entry *entry, int64_t size)
{
    GUARD(&entry->entries->lock);
    entry->status.st_size = size;
    entry_touch(entry, true);
}

void entry_linger(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    if (S_ISREG(entry->status.st_mode))
        entry_expire_in(entry, entry->handles.count > 0 ? NEVER : entry->draft ? HOUR : MINUTE);
}
