#include "fs/credentials.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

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

bool caller_is_root(fuse_req_t request)
{
    return fuse_req_ctx(request)->uid == 0;
}

bool caller_is_in_group(fuse_req_t request, gid_t group)
{
    int room = fuse_req_getgroups(request, 0, NULL);
    AUTO_FREE gid_t *groups = xcalloc((size_t)MAX(room, 0), sizeof *groups);
    int count = room > 0 ? fuse_req_getgroups(request, room, groups) : 0;
    for (int i = 0; i < MIN(count, room); i++)
        if (groups[i] == group)
            return true;
    return fuse_req_ctx(request)->gid == group;
}

static bool read_process_file(pid_t pid, const char *name, struct buffer *text)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/task/%d/%s", pid, pid, name);
    return pid > 0 && read_file(path, 1024 * 1024UL, text) == 0;
}

bool caller_was_killed(fuse_req_t request)
{
    const int exit_code_field = 52;
    pid_t pid = fuse_req_ctx(request)->pid;
    AUTO_BUFFER struct buffer status = {0};
    AUTO_BUFFER struct buffer stat = {0};
    /* Reading stat would deadlock with a process that is closing files in exec. One that is
     * exiting has no memory left, which status shows without that lock. */
    if (!read_process_file(pid, "status", &status) || strstr(buffer_text(&status), "\nVmSize:"))
        return false;
    /* The exit code is hidden from some readers, but the fatal signal then still shows here. */
    const char *pending = strstr(status.data, "\nShdPnd:");
    const char *field =
        read_process_file(pid, "stat", &stat) ? strrchr(buffer_text(&stat), ')') : NULL;
    for (int number = 2; field && number < exit_code_field; number++)
        field = strchr(field + 1, ' ');
    long code = field ? strtol(field, NULL, 10) : 0;
    const unsigned long long fatal = 1ULL << (SIGKILL - 1) | 1ULL << (SIGTERM - 1) |
                                     1ULL << (SIGINT - 1) | 1ULL << (SIGHUP - 1) |
                                     1ULL << (SIGPIPE - 1);
    return (code & 0x7f) != 0 || (code == 0 && pending &&
                                  (strtoull(pending + strlen("\nShdPnd:"), NULL, 16) & fatal) != 0);
}
