#include "fuse/caller.h"

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/thread.h"
#include "time/clock.h"
#include "util/text.h"

enum { FALL_ASLEEP_PATIENCE_MS = 200, INTERRUPT_PATIENCE_MS = 20 };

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

/* A process that is dying of a signal still has it pending, so the kernel interrupts its close. */
static bool is_interrupted(fuse_req_t request)
{
    for (int waited = 0; waited < INTERRUPT_PATIENCE_MS && !fuse_req_interrupted(request); waited++)
        sleep_ms(1);
    return fuse_req_interrupted(request);
}

bool caller_was_killed(fuse_req_t request)
{
    if (!can_be_seen(fuse_req_ctx(request)->pid))
        return is_interrupted(request);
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

struct system_call {
    long number;
    uint64_t arguments[6];
};

static bool find_system_call(pid_t pid, struct system_call *call)
{
    AUTO_BUFFER struct buffer text = {0};
    int64_t until = monotonic_ms() + FALL_ASLEEP_PATIENCE_MS;
    /* It shows only once the caller has gone to sleep on its request. */
    do {
        text.size = 0;
        if (monotonic_ms() > until || !read_process_file(pid, "syscall", &text))
            return false;
    } while (text_starts_with(buffer_text(&text), "running") && sched_yield() == 0);
    char *rest = NULL;
    call->number = strtol(buffer_text(&text), &rest, 10);
    for (size_t i = 0; i < COUNT_OF(call->arguments); i++)
        call->arguments[i] = strtoull(rest, &rest, 16);
    return true;
}

/* Such a call starts where `pointer` says or, with none, at the descriptor's position. */
static bool find_position(pid_t pid, int fd, uint64_t pointer, int64_t *position)
{
    if (pointer) {
        AUTO_FREE char *path = process_path(pid, "mem");
        AUTO_CLOSE int memory = open(path, O_RDONLY | O_CLOEXEC);
        return memory >= 0 &&
               pread_all(memory, position, sizeof *position, (int64_t)pointer) == sizeof *position;
    }
    AUTO_FREE char *name = xasprintf("fdinfo/%d", fd);
    AUTO_BUFFER struct buffer text = {0};
    if (!read_process_file(pid, name, &text) || !text_starts_with(buffer_text(&text), "pos:"))
        return false;
    *position = strtoll(text.data + strlen("pos:"), NULL, 10);
    return true;
}

bool caller_is_splicing(fuse_req_t request, int64_t *start, int64_t *end)
{
    pid_t pid = fuse_req_ctx(request)->pid;
    struct system_call call;
    if (!find_system_call(pid, &call) || (call.number != SYS_sendfile && call.number != SYS_splice))
        return false;
    /* sendfile(out, in, position, count), and splice(in, position, out, _, count, _) */
    const uint64_t *input = call.arguments + (call.number == SYS_sendfile);
    uint64_t count = call.arguments[call.number == SYS_sendfile ? 3 : 4];
    if (!find_position(pid, (int)input[0], input[1], start) || *start < 0)
        return false;
    *end = *start + (int64_t)MIN(count, (uint64_t)(INT64_MAX - *start));
    return true;
}
