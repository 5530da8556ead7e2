/* ext4 gives its reserve to file system uid 0 and to CAP_SYS_RESOURCE. That capability also lifts
 * the quota limits of ext4 and tmpfs and, where enabled, of btrfs. XFS makes no exception. */
#include "base/os/credentials.h"

#include <pthread.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/os/log.h"

/* Set once. The capabilities are NULL unless the daemon is root. */
static struct {
    gid_t gid;
    cap_t all, spending, writing;
} own;

/* The kernel keeps credentials for each thread, and these calls change only the caller's. */
static _Thread_local struct role {
    uid_t uid;
    gid_t gid;
    const cap_t *capabilities; /* NULL while it acts for no one */
} acting;

static cap_t without(cap_t capabilities, cap_value_t dropped)
{
    cap_t fewer = cap_dup(capabilities);
    if (!fewer || cap_set_flag(fewer, CAP_EFFECTIVE, 1, &dropped, CAP_CLEAR) < 0)
        log_fatal("cannot read the process's capabilities");
    return fewer;
}

static void learn_own(void)
{
    if (geteuid() != 0)
        return;
    own.gid = getegid();
    own.all = cap_get_proc();
    own.spending = without(own.all, CAP_SYS_RESOURCE);
    own.writing = without(own.spending, CAP_FSETID);
}

/* These calls report no error, but can be asked what is in force. */
static bool set_file_ids(uid_t uid, gid_t gid)
{
    setfsgid(gid);
    setfsuid(uid);
    return (gid_t)setfsgid((gid_t)-1) == gid && (uid_t)setfsuid((uid_t)-1) == uid;
}

static int act_as(uid_t uid, gid_t gid, const cap_t *capabilities)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pthread_once(&once, learn_own) != 0)
        log_fatal("cannot read the process's capabilities");
    if (acting.capabilities == capabilities && acting.uid == uid && acting.gid == gid)
        return 0;
    credentials_resume();
    if (!own.all || (uid == 0 && gid == own.gid))
        return 0;
    acting = (struct role){uid, gid, capabilities};
    /* Leaving uid 0 drops the capabilities that stand in for the user's other groups. */
    int result =
        set_file_ids(uid, gid) ? checked(cap_set_proc(uid == 0 ? own.all : *capabilities)) : -EPERM;
    if (result < 0)
        credentials_resume();
    return result;
}

int credentials_spend_as(uid_t uid, gid_t gid)
{
    return act_as(uid, gid, &own.spending);
}

int credentials_write_as(uid_t uid, gid_t gid)
{
    return act_as(uid, gid, &own.writing);
}

void credentials_resume(void)
{
    if (!acting.capabilities)
        return;
    int saved = errno;
    if (!set_file_ids(0, own.gid) || cap_set_proc(own.all) < 0)
        log_fatal("a thread cannot get its own identity back");
    acting.capabilities = NULL;
    errno = saved;
}

/* The C library's call would change every thread. */
static int set_effective_user(uid_t uid)
{
#ifdef SYS_setresuid32
    return checked(syscall(SYS_setresuid32, -1, uid, -1));
#else
    return checked(syscall(SYS_setresuid, -1, uid, -1));
#endif
}

int credentials_make_inotify(uid_t uid)
{
    credentials_resume();
    const bool acts = uid != 0 && geteuid() == 0;
    int result = acts ? set_effective_user(uid) : 0;
    if (result < 0)
        return result;
    int fd = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (acts && set_effective_user(0) < 0)
        log_fatal("a thread cannot get its own identity back");
    return fd;
}
