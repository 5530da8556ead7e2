#include "fs/credentials.h"

#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fs/caller.h"

/* The kernel keeps credentials for each thread, and so does this copy of them. */
static _Thread_local enum { SETID_UNKNOWN, SETID_KEPT, SETID_CLEARED } setid_handling;
static _Thread_local bool creating;

static int set_capabilities(bool keep_setid)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return last_error();
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        sets[i].effective = sets[i].permitted;
    if (!keep_setid)
        sets[CAP_TO_INDEX(CAP_FSETID)].effective &= ~(uint32_t)CAP_TO_MASK(CAP_FSETID);
    if (syscall(SYS_capset, &header, sets) < 0)
        return last_error();
    setid_handling = keep_setid ? SETID_KEPT : SETID_CLEARED;
    return 0;
}

int credentials_keep_setid(bool keep)
{
    return setid_handling == (keep ? SETID_KEPT : SETID_CLEARED) ? 0 : set_capabilities(keep);
}

int credentials_write_as(fuse_req_t request)
{
    return credentials_keep_setid(caller_is_root(request));
}

/* These calls report no error, but can be asked what is in force. */
static bool set_file_ids(uid_t uid, gid_t gid)
{
    setfsgid(gid);
    setfsuid(uid);
    return (gid_t)setfsgid((gid_t)-1) == gid && (uid_t)setfsuid((uid_t)-1) == uid;
}

int credentials_begin_creating(fuse_req_t request)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    creating = geteuid() == 0 && (caller->uid != 0 || caller->gid != getegid());
    if (!creating)
        return credentials_keep_setid(true);
    /* Leaving uid 0 drops the capabilities that stand in for the caller's other groups. */
    return set_file_ids(caller->uid, caller->gid) ? set_capabilities(true) : -EPERM;
}

void credentials_end_creating(void)
{
    if (!creating)
        return;
    if (!set_file_ids(0, getegid()))
        log_fatal("a thread cannot get its own identity back");
    creating = false;
    setid_handling = SETID_UNKNOWN;
}
