#include "mount/fuse/caller.h"

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/text.h"
#include "mount/fuse/requests.h"

enum { FALL_ASLEEP_PATIENCE_MS = 200, INTERRUPT_PATIENCE_MS = 20, TRIES_BEFORE_PARKING = 4 };
enum { MOST_ANCESTORS = 64 };
#define LARGEST_SPLICE (UINT64_C(1) << 62)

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

/* A /proc of another pid namespace has other processes under the same numbers. */
static bool can_be_seen(pid_t pid)
{
    char self[16] = "";
    return pid > 0 && readlink("/proc/self", self, sizeof self - 1) > 0 &&
           strtol(self, NULL, 10) == getpid();
}

static char *process_path(pid_t pid, const char *name)
{
    return xasprintf("/proc/%d/task/%d/%s", pid, pid, name);
}

static bool read_process_file(pid_t pid, const char *name, struct buffer *text)
{
    AUTO_FREE char *path = process_path(pid, name);
    return can_be_seen(pid) && read_file(path, 1024 * 1024UL, text) == 0;
}

static bool is_child(pid_t pid)
{
    siginfo_t ignored;
    return pid > 0 && waitid(P_PID, (id_t)pid, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static pid_t parent_of(pid_t pid)
{
    AUTO_BUFFER struct buffer status = {0};
    const char *field =
        read_process_file(pid, "status", &status) ? strstr(buffer_text(&status), "\nPPid:") : NULL;
    return field ? (pid_t)strtol(field + strlen("\nPPid:"), NULL, 10) : 0;
}

/* A command leads a process group. That tells its orphans, and parents tell those that have left
 * the group, as under timeout(1). */
bool caller_is_command(fuse_req_t request)
{
    pid_t pid = fuse_req_ctx(request)->pid;
    for (int depth = 0; pid > 1 && depth < MOST_ANCESTORS; depth++, pid = parent_of(pid))
        if (is_child(pid) || is_child(getpgid(pid)))
            return true;
    return false;
}

static bool shows_fatal_signal(pid_t pid, const char *status)
{
    const int exit_code_field = 52;
    AUTO_BUFFER struct buffer stat = {0};
    /* Reading stat would deadlock with a process that is closing files in exec. One that is
     * exiting has no memory left, which status shows without that lock. */
    if (strstr(status, "\nVmSize:"))
        return false;
    /* The exit code is hidden from some readers, but the fatal signal then still shows here. */
    const char *pending = strstr(status, "\nShdPnd:");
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

int caller_find_closer(fuse_req_t request, struct closer_status *closer)
{
    pid_t pid = fuse_req_ctx(request)->pid;
    if (can_be_seen(pid)) {
        AUTO_BUFFER struct buffer status = {0};
        const char *group = read_process_file(pid, "status", &status)
                                ? strstr(buffer_text(&status), "\nTgid:")
                                : NULL;
        closer->process = group ? (pid_t)strtol(group + strlen("\nTgid:"), NULL, 10) : 0;
        closer->killed = group && shows_fatal_signal(pid, status.data);
        return 0;
    }
    /* A process that is dying of a signal still has it pending, so the kernel interrupts its close.
     */
    *closer = (struct closer_status){.killed = request_is_interrupted()};
    return !closer->killed && request_retry(INTERRUPT_PATIENCE_MS, NULL) == PARKED ? PARKED : 0;
}

struct system_call {
    long number;
    uint64_t arguments[6];
};

/* It shows only once the caller has gone to sleep on its request. EAGAIN until then. */
static int find_system_call(pid_t pid, struct system_call *call)
{
    AUTO_BUFFER struct buffer text = {0};
    if (!read_process_file(pid, "syscall", &text))
        return -EPERM;
    if (text_starts_with(buffer_text(&text), "running"))
        return -EAGAIN;
    char *rest = NULL;
    call->number = strtol(buffer_text(&text), &rest, 10);
    for (size_t i = 0; i < COUNT_OF(call->arguments); i++)
        call->arguments[i] = strtoull(rest, &rest, 16);
    return 0;
}

static int find_position(pid_t pid, int fd, int64_t *position)
{
    AUTO_FREE char *name = xasprintf("fdinfo/%d", fd);
    AUTO_BUFFER struct buffer text = {0};
    if (!read_process_file(pid, name, &text) || !text_starts_with(buffer_text(&text), "pos:"))
        return -EPERM;
    *position = strtoll(text.data + strlen("pos:"), NULL, 10);
    return 0;
}

int caller_find_splice(fuse_req_t request, struct splice_call *found)
{
    pid_t pid = fuse_req_ctx(request)->pid;
    struct system_call call;
    int result = find_system_call(pid, &call);
    for (int tries = 1; result == -EAGAIN && tries < TRIES_BEFORE_PARKING && sched_yield() == 0;
         tries++)
        result = find_system_call(pid, &call);
    if (result == -EAGAIN)
        return request_retry(FALL_ASLEEP_PATIENCE_MS, NULL) == PARKED ? PARKED : -ETIMEDOUT;
    if (result < 0)
        return result;
    if (call.number != SYS_sendfile && call.number != SYS_splice)
        return -ENOENT;
    /* sendfile(out, in, position, count), and splice(in, position, out, _, count, _) */
    const uint64_t *input = call.arguments + (call.number == SYS_sendfile);
    uint64_t count = call.arguments[call.number == SYS_sendfile ? 3 : 4];
    *found = (struct splice_call){.start = -1, .count = (int64_t)MIN(count, LARGEST_SPLICE)};
    return input[1] ? 0 : find_position(pid, (int)input[0], &found->start);
}
