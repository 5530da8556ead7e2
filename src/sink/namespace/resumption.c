/* Takes over the entries and handles of the last server, as its shared store has them. */
#include "sink/namespace/private.h"

#include "base/os/thread.h"
#include "base/time/timespec.h"
#include "sink/journal/underneath_file.h"

static void resume_entry(struct entries *entries, uint64_t number)
{
    struct shared_store *shared_store = entries->options.shared_store;
    struct shared_name own;
    struct shared_record shared;
    SHARED_STORE_READ(shared_store, shared_key_of(SHARED_NAME, number), &own, &shared);
    struct entry *entry = entry_allocate(entries, number, owner_of_shared(own.owner));
    replace_string(&entry->name.name, shared.texts[0].data);
    replace_string(&entry->target, shared.texts[1].data);
    entry->status.st_size = (off_t)shared.texts[1].size;
    entry->birth_ns = own.birth_ns ? own.birth_ns : entry->birth_ns;
    entry->made_by = own.made_by;
    entry->maker = own.maker;
    entry->last_writer = own.last_writer;
    entry->concealed = own.concealed;
    entry->removed = own.removed;
    entry->references += !own.removed;
    if (SHARED_STORE_READ(shared_store, shared_key_of(SHARED_ATTRIBUTES, number), &(char){0},
                          &shared))
        buffer_add(&entry->attributes, shared.texts[0].data, shared.texts[0].size);
    (void)entry_charge(entry); /* what is there stays, paid for or not */
    if (!own.parent && !own.removed)
        entries->root = entry;
    hash_put(&entries->resumed_entries, number, entry);
}

static void resume_names(struct entries *entries, const struct shared_keys *names)
{
    GUARD(&entries->lock);
    for (size_t i = 0; i < names->count; i++)
        resume_entry(entries, names->items[i].id);
    for (size_t i = 0; i < names->count; i++) {
        struct shared_name own;
        struct shared_record shared;
        SHARED_STORE_READ(entries->options.shared_store, names->items[i], &own, &shared);
        if (own.file)
            entry_stand_for(hash_get(&entries->resumed_entries, names->items[i].id),
                            hash_get(&entries->resumed_entries, own.file));
        if (own.parent)
            entry_attach(hash_get(&entries->resumed_entries, names->items[i].id),
                         hash_get(&entries->resumed_entries, own.parent), shared.texts[0].data);
    }
}

/* NULL if there is none, or it has been finished. */
static struct whole_file *resume_whole(struct entry *entry, uint64_t key, struct hash *whole_files)
{
    if (!key || hash_get(whole_files, key))
        return hash_get(whole_files, key);
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    struct whole_file *whole =
        whole_file_resume(entry->entries->options.streams->routes, &owned.origin, key);
    if (whole)
        hash_put(whole_files, key, whole);
    return whole;
}

static void resume_content(struct entry *entry, struct hash *whole_files)
{
    struct shared_content shared;
    if (!SHARED_STORE_READ(entry->entries->options.shared_store,
                           shared_key_of(SHARED_CONTENT, entry->status.st_ino), &shared, NULL))
        return;
    entry->status.st_size = shared.size;
    entry->status.st_atim = timespec_of_ns(shared.accessed_ns);
    entry->status.st_mtim = timespec_of_ns(shared.modified_ns);
    entry->status.st_ctim = timespec_of_ns(shared.changed_ns);

    entry->last_write = shared.last_write;
    entry->streaming = shared.streaming;
    entry->bookkeeping = (enum bookkeeping)shared.bookkeeping;
    entry->whole = resume_whole(entry, shared.whole, whole_files);
    /* Not one whose file was finished at the last moment, and lingers for less now. */
    GUARD(&entry->entries->lock);
    if (entry->whole || !shared.whole)
        heap_set(&entry->entries->expiries, &entry->expiry, shared.expires);
}

static void resume_handle(struct entries *entries, struct shared_key key, struct hash *writers,
                          struct hash *whole_files)
{
    struct entry_handle *handle = NEW(struct entry_handle);
    struct shared_record shared;
    SHARED_STORE_READ(entries->options.shared_store, key, &handle->own, &shared);
    struct entry *entry = handle->entry = hash_get(&entries->resumed_entries, handle->own.entry);
    ASSERT(entry);
    handle->number = key.id;
    handle->path = xstrdup(shared.texts[0].data);
    handle->attributes_version = UINT64_MAX; /* so that its next write looks again */
    handle->writer = hash_take(writers, handle->own.writer);
    if (!handle->writer && handle->own.writer)
        handle->journal =
            journals_claim(entries->options.journals, handle->own.writer, handle->own.opener);
    if (handle->journal)
        handle->writer = journal_writer(handle->journal);
    handle_enlist(handle);
    handle->whole = resume_whole(entry, handle->own.whole, whole_files);
    if (handle->whole)
        handle->whole->writers++;
    else if (!handle->own.whole)
        handle_join_whole(handle);
    list_append(&entry->handles, &handle->link);
    entry->references++;
    entries->handles++;
    /* No more are open than the last server allowed, though they come in another order. */
    handle->charged = allowance_take(entries->open_files, handle->own.user, 1);
    hash_put(&entries->resumed_handles, key.id, handle);
}

int entries_resume(struct entries *entries)
{
    struct hash writers = {0};
    struct hash whole_files = {0};
    struct writer_list journaled = {0};
    int result = streams_recover(entries->options.streams, &journaled, &writers);
    if (result < 0)
        return result;
    journals_recover(entries->options.journals, &journaled, false);
    underneath_files_close_inherited();
    AUTO_SHARED_KEYS struct shared_keys names =
        shared_store_list(entries->options.shared_store, SHARED_NAME);
    AUTO_SHARED_KEYS struct shared_keys handles =
        shared_store_list(entries->options.shared_store, SHARED_HANDLE);
    resume_names(entries, &names);
    ASSERT(entries->root);
    HASH_EACH (struct hash_pointer, resumed, &entries->resumed_entries)
        resume_content(resumed->item, &whole_files);
    for (size_t i = 0; i < handles.count; i++)
        resume_handle(entries, handles.items[i], &writers, &whole_files);
    resumed_writers_close(&writers);
    hash_free_items(&whole_files);
    return 0;
}

struct entry *entries_find_resumed(struct entries *entries, uint64_t number)
{
    struct entry *entry = hash_get(&entries->resumed_entries, number);
    if (entry)
        entry_hold(entry);
    return entry;
}

struct entry_handle *entries_take_resumed_handle(struct entries *entries, uint64_t number)
{
    return hash_take(&entries->resumed_handles, number);
}

static void settle(struct entry *entry)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    GUARD(&entry->io);
    if (entry->removed && entry->handles.count == 0 && entry_is_bookkeeping(entry))
        entry_discard_whole(entry);
    entry_finish_whole(entry, &owned.origin,
                       entry->removed ? "it was removed before it was finished" : NULL);
    mutex_lock(&entry->entries->lock);
    bool timed = entry->expiry.position && entry->handles.count == 0 && !entry->removed;
    mutex_unlock(&entry->entries->lock);
    if (!timed)
        entry_linger(entry);
}

void entries_end_resumption(struct entries *entries)
{
    /* The kernel never heard of these: their opens are about to be repeated. */
    HASH_EACH (struct hash_pointer, resumed, &entries->resumed_handles) {
        struct entry_handle *handle = resumed->item;
        handle->own.fresh = false;
        entry_close(handle);
    }
    HASH_EACH (struct hash_pointer, resumed, &entries->resumed_entries) {
        settle(resumed->item);
        entry_release(resumed->item, 1);
    }
    hash_free_items(&entries->resumed_handles);
    hash_free_items(&entries->resumed_entries);
    entries_inform_journals(entries);
    GUARD(&entries->lock);
    timed_job_run_by(entries->expiry, heap_earliest(&entries->expiries));
}
