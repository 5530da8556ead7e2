#include "sink/output/listers.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/text.h"

/* Its value is a struct listers. The mount hides all stored attributes with this prefix. */
#define LISTERS_NAME "user.completion.listers"

enum { MOST_INHERITED = 120, MOST_OWN = 8 };

struct listers {
    struct owner plain;
    struct owner readers; /* as of one file; with S_IROTH if it has not been narrowed */
    struct owner given;   /* what it was left with, to tell a change by hand */
};

struct acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[MOST_INHERITED + MOST_OWN];
};

static struct mutex lock = MUTEX_INITIALIZER(LOCK_LISTERS);

static int owner_of(int directory, struct owner *owner)
{
    struct stat status;
    if (fstat(directory, &status) < 0)
        return last_error();
    *owner = (struct owner){status.st_uid, status.st_gid, status.st_mode & 07777};
    return 0;
}

static int load(int directory, struct listers *listers)
{
    struct owner now = {0};
    int result = owner_of(directory, &now);
    if (result < 0)
        return result;
    if (fgetxattr(directory, LISTERS_NAME, listers, sizeof *listers) != sizeof *listers)
        *listers = (struct listers){now, {0, 0, 0444}, now};
    listers->plain.uid = now.uid == listers->given.uid ? listers->plain.uid : now.uid;
    listers->plain.gid = now.gid;
    listers->plain.mode = now.mode == listers->given.mode ? listers->plain.mode : now.mode;
    return 0;
}

static bool may_read(struct owner file, uid_t user)
{
    const struct stat status = {.st_uid = file.uid, .st_gid = file.gid, .st_mode = file.mode};
    return rights_allows(&status, user, (gid_t)-1, S_IROTH);
}

static struct owner common_readers(struct owner before, struct owner file)
{
    file.mode = S_IRUSR | (file.mode & S_IRGRP);
    if (before.mode & S_IROTH)
        return file;
    const bool keeps_user = !rights_is_trusted(before.uid) && may_read(file, before.uid);
    return (struct owner){keeps_user                   ? before.uid
                          : may_read(before, file.uid) ? file.uid
                                                       : geteuid(),
                          before.gid, before.mode & (file.gid == before.gid ? file.mode : S_IRUSR)};
}

/* In the kernel's order. Adds to the rights of one that is there. */
static void add_entry(struct acl *acl, size_t *count, uint16_t tag, uint32_t id, mode_t rights)
{
    size_t at = 0;
    while (at < *count &&
           (le16toh(acl->entries[at].e_tag) < tag ||
            (le16toh(acl->entries[at].e_tag) == tag && le32toh(acl->entries[at].e_id) < id)))
        at++;
    struct posix_acl_xattr_entry *entry = &acl->entries[at];
    if (at == *count || le16toh(entry->e_tag) != tag || le32toh(entry->e_id) != id) {
        memmove(entry + 1, entry, ((*count)++ - at) * sizeof *entry);
        *entry = (struct posix_acl_xattr_entry){htole16(tag), 0, htole32(id)};
    }
    entry->e_perm |= htole16((uint16_t)(rights & 07));
}

/* Those whom its default ACL names get the outputs too, if their group does. */
static void add_inherited(int directory, bool group_reads, struct acl *acl, size_t *count)
{
    struct acl inherited = {0};
    if (fgetxattr(directory, "system.posix_acl_default", &inherited, sizeof inherited) < 0)
        return; /* mostly there is none */
    for (size_t i = 0; i < MOST_INHERITED; i++) {
        const struct posix_acl_xattr_entry *entry = &inherited.entries[i];
        if (le16toh(entry->e_tag) & (ACL_USER | ACL_GROUP))
            add_entry(acl, count, le16toh(entry->e_tag), le32toh(entry->e_id),
                      le16toh(entry->e_perm) & (group_reads ? 07 : 03));
    }
}

/* `mode` is for those whom `acl` does not name. */
static int set_acl(int directory, struct acl *acl, size_t count, mode_t mode)
{
    const uint32_t none = (uint32_t)ACL_UNDEFINED_ID;
    mode_t mask = mode >> 3;
    for (size_t i = 0; i < count; i++)
        mask |= le16toh(acl->entries[i].e_perm);
    if (count > 0)
        add_entry(acl, &count, ACL_MASK, none, mask);
    add_entry(acl, &count, ACL_USER_OBJ, none, mode >> 6);
    add_entry(acl, &count, ACL_GROUP_OBJ, none, mode >> 3);
    add_entry(acl, &count, ACL_OTHER, none, mode);
    acl->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
    int result = checked(fsetxattr(directory, "system.posix_acl_access", acl,
                                   sizeof acl->header + count * sizeof *acl->entries, 0));
    return result == -EOPNOTSUPP ? checked(fchmod(directory, mode)) : result;
}

/* Readers keep what they would have had, and no one gains anything. */
static int apply(int directory, struct listers *listers)
{
    const struct owner plain = listers->plain;
    const struct owner readers = listers->readers;
    const bool group_reads = readers.mode & S_IRGRP;
    const mode_t everyone = plain.mode & plain.mode >> 3 & 07;
    /* An owner could open it again. */
    const uid_t owner = may_read(readers, plain.uid) ? plain.uid : geteuid();
    struct acl acl = {0};
    size_t count = 0;
    add_inherited(directory, group_reads, &acl, &count);
    if (owner != plain.uid)
        add_entry(&acl, &count, ACL_USER, plain.uid, plain.mode >> 6 & 03);
    const struct owner listing = {plain.uid, plain.gid, plain.mode & 0770};
    const mode_t of_user = may_read(listing, readers.uid) ? plain.mode >> 3 : everyone;
    if (readers.uid != plain.uid && !rights_is_trusted(readers.uid) && (of_user & S_IROTH))
        add_entry(&acl, &count, ACL_USER, readers.uid, of_user);
    if (group_reads && readers.gid != plain.gid && (everyone & S_IROTH))
        add_entry(&acl, &count, ACL_GROUP, readers.gid, everyone);
    const mode_t lost = S_IROTH | (group_reads && readers.gid == plain.gid ? 0 : S_IRGRP);
    int result = set_acl(directory, &acl, count, plain.mode & ~lost);
    if (result == 0 && fchown(directory, owner, plain.gid) < 0 && errno != EPERM)
        result = last_error();
    if (result < 0 || (result = owner_of(directory, &listers->given)) < 0)
        return result;
    return checked(fsetxattr(directory, LISTERS_NAME, listers, sizeof *listers, 0));
}

int listers_narrow(int directory, struct owner file)
{
    struct listers listers;
    GUARD(&lock);
    int result = load(directory, &listers);
    if (result < 0)
        return result;
    const struct owner before = listers.readers;
    listers.readers = common_readers(before, file);
    return owner_equals(before, listers.readers) ? 0 : apply(directory, &listers);
}

int listers_plain_owner(int directory, struct owner *plain)
{
    struct listers listers = {0};
    GUARD(&lock);
    int result = load(directory, &listers);
    *plain = listers.plain;
    return result;
}

int listers_set_plain_owner(int directory, struct owner rights)
{
    struct listers listers;
    GUARD(&lock);
    int result = load(directory, &listers);
    if (result < 0)
        return result;
    if (listers.readers.mode & S_IROTH)
        return rights_give_directory(directory, rights.uid, rights.gid, rights.mode);
    listers.plain = (struct owner){rights.uid, rights.gid, S_IRWXU | rights.mode};
    /* So that the old group never has what is meant for the new. */
    if (fchmod(directory, S_IRWXU) < 0)
        return last_error();
    if (fchown(directory, (uid_t)-1, rights.gid) < 0)
        listers.plain.mode = S_IRWXU;
    return apply(directory, &listers);
}
