/* Open sink files whose writes the kernel appends to a journal, so that none comes this way. */
#include "sink/namespace/private.h"

#include "os/thread.h"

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
           !entry->draft && !is_in_loop(entry, monotonic_ms()) &&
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
