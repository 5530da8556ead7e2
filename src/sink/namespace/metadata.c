/* The entries' owners, times and attributes. */
#include "sink/namespace/private.h"

#include <sys/mman.h>
#include <sys/xattr.h>

#include "os/thread.h"
#include "util/attributes.h"

static int change_owner(struct entry *entry, struct owner owner)
{
    GUARD(&entry->entries->lock);
    struct stat before = entry->status;
    entry->status.st_uid = owner.uid;
    entry->status.st_gid = owner.gid;
    entry->status.st_mode = (before.st_mode & S_IFMT) | (owner.mode & 07777);
    entry_touch(entry, false);
    entry->entries->attributes_version += S_ISDIR(before.st_mode);
    int result = S_ISDIR(before.st_mode) ? directory_save(entry) : 0;
    if (result < 0)
        entry->status = before;
    entry_note_name(entry);
    return result;
}

int entry_set_owner(struct entry *entry, struct owner owner)
{
    mutex_lock(&entry->io);
    int result = change_owner(entry, owner);
    if (result == 0)
        result = entry_pass_on_owner(entry);
    mutex_unlock(&entry->io);
    if (S_ISDIR(entry_stat(entry).st_mode))
        entries_inform_journals(entry->entries);
    return result;
}

static void change_times(struct entry *entry, struct timespec accessed, struct timespec modified)
{
    GUARD(&entry->entries->lock);
    entry_touch(entry, false);
    if (accessed.tv_nsec != UTIME_OMIT)
        entry->status.st_atim = accessed.tv_nsec == UTIME_NOW ? entry->status.st_ctim : accessed;
    if (modified.tv_nsec != UTIME_OMIT)
        entry->status.st_mtim = modified.tv_nsec == UTIME_NOW ? entry->status.st_ctim : modified;
}

int entry_set_times(struct entry *entry, struct timespec accessed, struct timespec modified)
{
    GUARD(&entry->io);
    int result = entry->draft
                     ? whole_set_times(entry->draft->whole, (struct timespec[]){accessed, modified})
                     : 0;
    change_times(entry, accessed, modified);
    entry_note_content(entry, NULL);
    return result;
}

void entry_get_attributes(struct entry *entry, struct buffer *packed)
{
    GUARD(&entry->entries->lock);
    buffer_add(packed, entry->attributes.data, entry->attributes.size);
}

static int change_attribute(struct entry *entry, const char *name, struct slice value, int flags)
{
    GUARD(&entry->entries->lock);
    bool exists = attributes_get(buffer_slice(&entry->attributes), name).data != NULL;
    if (exists ? (flags & XATTR_CREATE) != 0 : !value.data || (flags & XATTR_REPLACE))
        return exists ? -EEXIST : -ENODATA;
    AUTO_BUFFER struct buffer before = {0};
    buffer_add(&before, entry->attributes.data, entry->attributes.size);
    int result = attributes_set(&entry->attributes, name, value);
    if (result == 0 && !entry_charge(entry))
        result = -ENOSPC;
    if (result == 0 && S_ISDIR(entry->status.st_mode))
        result = directory_save(entry);
    if (result < 0) {
        buffer_free(&entry->attributes);
        buffer_add(&entry->attributes, before.data, before.size);
        (void)entry_charge(entry); /* it had that much before */
    }
    entry_note_attributes(entry);
    entry->entries->attributes_version++;
    return result;
}

int entry_set_attribute(struct entry *entry, const char *name, struct slice value, int flags)
{
    int result = change_attribute(entry, name, value, flags);
    entries_inform_journals(entry->entries);
    return result;
}

int entry_lock_anchor(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    if (entry->lock_anchor < 0)
        entry->lock_anchor = checked_fd(memfd_create("sink-lock", MFD_CLOEXEC));
    return entry->lock_anchor;
}

int entry_resume_lock_anchor(struct entry *entry, int fd)
{
    GUARD(&entry->entries->lock);
    if (entry->lock_anchor < 0)
        entry->lock_anchor = reopen(fd, O_RDWR);
    return MIN(entry->lock_anchor, 0);
}
