/* The whole file of an entry, from its first byte until its last writer has gone. */
#include "sink/namespace/private.h"

bool handle_keeps_whole(const struct entry_handle *handle)
{
    return streams_keep_whole(handle->entry->entries->options.streams, handle->path);
}

void handle_join_draft(struct entry_handle *handle)
{
    if (!handle->own.writes || handle->draft || handle->journal || !handle->entry->draft)
        return;
    handle->draft = handle->entry->draft;
    handle->draft->writers++;
}

int entry_start_draft(struct entry *entry, bool as_records)
{
    AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
    struct whole *whole = NULL;
    int result = whole_new(entry->entries->options.streams, &owned.origin, as_records, &whole);
    if (result < 0)
        return result;
    entry->draft = NEW(struct draft);
    entry->draft->whole = whole;
    entry_set_size(entry, 0);
    LIST_EACH (struct entry_handle, handle, &entry->handles, link)
        handle_join_draft(handle);
    return 0;
}

static void finish(struct draft *draft, const struct origin *origin)
{
    whole_finish(draft->whole, origin);
    free(draft);
}

void entry_finish_draft(struct entry *entry, const struct origin *origin, const char *cause)
{
    ASSERT_HELD(&entry->io);
    struct draft *draft = entry->draft;
    if (draft && cause) {
        whole_condemn(draft->whole, cause);
        entry_note_content(entry, NULL);
    }
    if (!draft || draft->writers > 0 ||
        (is_staging_name(path_name(origin->path)) && !whole_is_condemned(draft->whole)))
        return;
    entry->draft = NULL;
    entry_linger(entry);
    finish(draft, origin);
    entry_note_content(entry, NULL);
}

void entry_start_afresh(struct entry *entry)
{
    if (entry->draft && whole_size(entry->draft->whole) > 0) {
        AUTO_ORIGIN struct owned_origin owned = entry_origin(entry);
        if (entry->draft->writers == 0)
            entry_finish_draft(entry, &owned.origin, "it was overwritten before its rename");
        LIST_EACH (struct entry_handle, handle, &entry->handles, link)
            entry_note_content(entry, handle); /* which of them have it */
        entry->draft = NULL;
    }
    entry_set_size(entry, 0);
}

struct draft *handle_draft(const struct entry_handle *handle)
{
    return handle->draft ? handle->draft : handle->entry->draft;
}

void handle_leave_draft(struct entry_handle *handle)
{
    struct entry *entry = handle->entry;
    struct draft *draft = handle->draft;
    if (handle->own.opener_killed)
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
