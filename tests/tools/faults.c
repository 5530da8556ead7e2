/* Preloaded into the daemon, makes one of its file system calls fail or kills it there.
 *
 *     FAULT_THREADS     the names of the threads whose calls count, with commas between
 *     FAULT_AT          which of those calls, from 1
 *     FAULT_ERRNO       its error; 0 for SIGKILL just before it
 *     FAULT_NO_WATCHES  if set, inotify has run out of watches */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static bool strikes(const char *call)
{
    static atomic_long count;
    static atomic_int daemon; /* a child that it forks has the name of the forking thread */
    atomic_compare_exchange_strong(&daemon, &(int){0}, getpid());
    char thread[16] = "";
    const char *threads = getenv("FAULT_THREADS");
    if (!threads || getpid() != daemon || prctl(PR_GET_NAME, thread) < 0 ||
        !strstr(threads, thread) || ++count != setting("FAULT_AT"))
        return false;
    (void)fprintf(stderr, "fault injected in %s\n", call);
    if (setting("FAULT_ERRNO") == 0)
        (void)raise(SIGKILL);
    errno = (int)setting("FAULT_ERRNO");
    return true;
}

/* Every argument of these calls fits a register, so one signature passes them all on. */
typedef long any_call(long, long, long, long, long, long);

#define INTERCEPT(name, condition)                                                                 \
    long intercept_##name(long a, long b, long c, long d, long e, long f) __asm__(#name);          \
    long intercept_##name(long a, long b, long c, long d, long e, long f)                          \
    {                                                                                              \
        return (condition) ? -1 : ((any_call *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f);         \
    }
#define FALLIBLE(name) INTERCEPT(name, strikes(#name))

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
INTERCEPT(write, (int)a > 2 && c != sizeof(long long) && strikes("write")) /* not an eventfd's */
INTERCEPT(syscall, a == SYS_openat2 && strikes("openat2"))
INTERCEPT(inotify_add_watch, getenv("FAULT_NO_WATCHES") && (errno = ENOSPC))
