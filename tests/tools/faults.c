/* Preloaded into a mount, makes one of its server's file system calls fail, or kills it there. It
 * strikes once, however many servers there are.
 *
 *     FAULT_THREADS     the names of the threads whose calls count, with commas between
 *     FAULT_AT          which of those calls, from 1
 *     FAULT_ERRNO       its error; 0 for SIGKILL just before it, to the keeper too
 *     FAULT_COUNTDOWN   instead of those two: a file that holds a native long, which a test may set
 *                       again and again. It goes down just before and just after each call, and
 *                       the server alone is killed when it reaches 0
 *     FAULT_BAD_LINKS   if set, making a symbolic link crashes every server
 *     FAULT_NO_WATCHES  if set, inotify has run out of watches */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static pid_t keeper;
static atomic_long *countdown; /* shared by its servers */
static bool kills_server;

static long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

__attribute__((constructor)) static void prepare(void)
{
    const char *path = getenv("FAULT_COUNTDOWN");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    countdown = mmap(NULL, sizeof *countdown, PROT_READ | PROT_WRITE,
                     MAP_SHARED | (path ? 0 : MAP_ANONYMOUS), fd, 0);
    if (countdown == MAP_FAILED || (fd >= 0 && close(fd) < 0))
        abort();
    if (!path)
        *countdown = setting("FAULT_AT");
    kills_server = path != NULL;
    keeper = getpid();
}

static bool is_due(const char *when, const char *call)
{
    char thread[16] = "";
    const char *threads = getenv("FAULT_THREADS");
    /* A child of the server has the name of the thread that forked it. */
    if (!threads || !keeper || getppid() != keeper || prctl(PR_GET_NAME, thread) < 0 ||
        !strstr(threads, thread) || --*countdown != 0)
        return false;
    (void)fprintf(stderr, "fault injected %s %s\n", when, call);
    return true;
}

static void pass(const char *when, const char *call)
{
    if (kills_server && is_due(when, call))
        (void)raise(SIGKILL);
}

static bool fails(const char *call)
{
    if (kills_server || !is_due("in", call))
        return false;
    if (setting("FAULT_ERRNO") == 0 && kill(keeper, SIGKILL) == 0)
        (void)raise(SIGKILL);
    errno = (int)setting("FAULT_ERRNO");
    return true;
}

/* Every argument of these calls fits a register, so one signature passes them all on. */
typedef long any_call(long, long, long, long, long, long);

#define INTERCEPT(name, counts_before, failure, counts_after)                                      \
    long intercept_##name(long a, long b, long c, long d, long e, long f) __asm__(#name);          \
    long intercept_##name(long a, long b, long c, long d, long e, long f)                          \
    {                                                                                              \
        if (counts_before)                                                                         \
            pass("before", #name);                                                                 \
        if (failure)                                                                               \
            return -1;                                                                             \
        long result = ((any_call *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);                     \
        if (counts_after)                                                                          \
            pass("after", #name);                                                                  \
        return result;                                                                             \
    }
#define FALLIBLE_IF(name, condition)                                                               \
    INTERCEPT(name, condition, (condition) && fails(#name), condition)
#define FALLIBLE(name) INTERCEPT(name, true, fails(#name), true)
/* These count only for FAULT_COUNTDOWN. */
#define WATCHED(name) INTERCEPT(name, true, false, true)

FALLIBLE(fchmod)
FALLIBLE(fchown)
FALLIBLE(fdatasync)
FALLIBLE(fstat)
FALLIBLE(fstat64)
FALLIBLE(fsync)
FALLIBLE(ftruncate)
FALLIBLE(ftruncate64)
FALLIBLE(futimens)
FALLIBLE(mkdirat)
FALLIBLE(open)
FALLIBLE(openat)
FALLIBLE(pread)
FALLIBLE(pread64)
FALLIBLE(pwrite)
FALLIBLE(pwrite64)
FALLIBLE(renameat2)
FALLIBLE(statx)
FALLIBLE(unlinkat)
FALLIBLE_IF(write, (int)a > 2 && c != sizeof(long long)) /* not an eventfd's */
FALLIBLE_IF(syscall, a == SYS_openat2)
WATCHED(close)
WATCHED(closedir)
WATCHED(copy_file_range)
WATCHED(fallocate)
WATCHED(fallocate64)
WATCHED(flock)
WATCHED(ioctl)
WATCHED(linkat)
WATCHED(lseek)
WATCHED(lseek64)
WATCHED(mknodat)
WATCHED(pwritev2)
WATCHED(pwritev64v2)
WATCHED(removexattr)
WATCHED(setxattr)
INTERCEPT(symlinkat, true, getenv("FAULT_BAD_LINKS") && raise(SIGABRT), true)
WATCHED(writev)
INTERCEPT(read, false, false, result > (long)sizeof(long long))
INTERCEPT(inotify_add_watch, false, getenv("FAULT_NO_WATCHES") && (errno = ENOSPC), false)
