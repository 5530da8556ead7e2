#include "base/os/process.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/os/files.h"
#include "base/os/now.h"
#include "base/os/wakeup.h"
#include "base/text.h"

#define RUN_TIMEOUT (30 * SECOND)

enum { EXEC_FAILED = 127, LONGEST_OUTPUT = 16 << 20, GRACE_MS = 1000, REVIEW_MS = 500 };

static pid_t descriptor_holder;

void process_set_descriptor_holder(pid_t holder)
{
    descriptor_holder = holder;
}

pid_t process_descriptor_holder(void)
{
    return descriptor_holder ? descriptor_holder : getpid();
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

char *process_find(const char *program)
{
    if (strchr(program, '/'))
        return is_program(program) ? xstrdup(program) : NULL;
    /* mount(8) starts its helpers with no PATH. */
    const char *search = getenv("PATH");
    AUTO_FREE char *folders =
        xstrdup(search ? search : "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        char *path = path_join(folder, program);
        if (*folder && is_program(path))
            return path;
        free(path);
    }
    return NULL;
}

static bool is_set_in(const char *const *settings, const char *setting)
{
    for (; settings && *settings; settings++)
        if (strncmp(*settings, setting, strcspn(setting, "=") + 1) == 0)
            return true;
    return false;
}

static void build_environment(const struct process_options *options, struct strings *environment)
{
    const char *const *added = options->environment;
    /* A child must not speak to systemd in the daemon's name. */
    for (char **setting = environ; *setting; setting++)
        if (!is_set_in(added, *setting) && !text_starts_with(*setting, "NOTIFY_SOCKET=") &&
            (!options->inherits || options->inherits(*setting)))
            strings_add(environment, *setting);
    for (; added && *added; added++)
        strings_add(environment, *added);
    ARRAY_PUSH(environment, NULL);
}

/* What the daemon has changed for itself would outlive exec, and select cannot take more. */
static bool restore_defaults(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return false;
    files.rlim_cur = MIN(files.rlim_cur, (rlim_t)FD_SETSIZE);
    for (int number = 1; number < SIGSYS; number++)
        (void)signal(number, SIG_DFL); /* two cannot be changed */
    return setrlimit(RLIMIT_NOFILE, &files) == 0;
}

/* Only system calls: it runs in the memory of the parent, which has other threads. */
_Noreturn static void become(const char *program, const struct process_options *options,
                             char **environment)
{
    sigset_t none;
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    umask(022); /* the daemon's own is 0 */
    bool ready = input >= 0 && dup2(input, STDIN_FILENO) >= 0 && setpgid(0, 0) == 0 &&
                 sigemptyset(&none) == 0;
    if (ready && options->output >= 0)
        ready =
            dup2(options->output, STDOUT_FILENO) >= 0 && dup2(options->output, STDERR_FILENO) >= 0;
    if (ready && options->ends_with_thread)
        ready = prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
    int unused = STDERR_FILENO + 1;
    if (ready && options->passed[0]) {
        int first = fcntl(options->passed[0], F_DUPFD_CLOEXEC, unused + 2);
        int second = fcntl(options->passed[1], F_DUPFD_CLOEXEC, unused + 2);
        ready =
            first >= 0 && second >= 0 && dup2(first, unused) >= 0 && dup2(second, unused + 1) >= 0;
        unused += 2;
    }
    /* At once, or a child stuck in exec on the mount would keep that mount's device open. */
    closefrom(unused);
    if (ready && restore_defaults() && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(program, (char *const *)options->arguments, environment);
    _exit(EXEC_FAILED);
}

static int watch(struct process *process, const char *name, struct error *error)
{
    process->exited = checked_fd(syscall(SYS_pidfd_open, process->pid, 0));
    if (process->exited >= 0)
        return 0;
    int result = FAIL_CODE(error, process->exited, "cannot watch %s", name);
    process_kill(process);
    return result;
}

/* fork would need the room to copy all of this process, which strict overcommit may refuse. */
__attribute__((noinline)) static pid_t
launch(const char *program, const struct process_options *options, char **environment)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid == 0)
        become(program, options, environment);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return pid < 0 ? last_error() : pid;
}

int process_start(const struct process_options *options, struct process *process,
                  struct error *error)
{
    const char *name = options->arguments[0];
    AUTO_FREE char *program = process_find(name);
    if (!program)
        return FAIL(error, -ENOENT, "%s was not found, or cannot be run", name);
    AUTO_STRINGS struct strings environment = {0};
    build_environment(options, &environment);
    process->pid = launch(program, options, environment.items);
    return process->pid < 0 ? FAIL_CODE(error, process->pid, "cannot start %s", name)
                            : watch(process, name, error);
}

int process_start_function(int (*run)(void *argument), void *argument, struct process *process,
                           struct error *error)
{
    process->pid = fork();
    if (process->pid == 0)
        _exit(run(argument));
    return process->pid < 0 ? FAIL_CODE(error, last_error(), "cannot start a process")
                            : watch(process, "a process", error);
}

bool process_has_ended(const struct process *process, int timeout)
{
    struct pollfd watch = {.fd = process->exited, .events = POLLIN};
    return poll(&watch, 1, timeout) > 0;
}

/* 0 if it succeeded. */
static int reap(struct process *process, struct error *error)
{
    int status = 0;
    int result = checked(TEMP_FAILURE_RETRY(waitpid(process->pid, &status, 0)));
    close_fd(&process->exited);
    process->pid = 0;
    if (result < 0)
        return FAIL_CODE(error, result, "its status is unknown");
    if (WIFSIGNALED(status))
        return FAIL(error, -EINTR, "it was killed by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status) == 0
               ? 0
               : FAIL(error, -EIO, "it exited with status %d", WEXITSTATUS(status));
}

void process_kill(struct process *process)
{
    struct error ignored;
    /* It may not have made its group yet, or may be gone already. */
    (void)kill(-process->pid, SIGKILL);
    (void)kill(process->pid, SIGKILL);
    (void)reap(process, &ignored);
}

int process_wait(struct process *process, int64_t deadline, int interrupt, struct error *error)
{
    struct pollfd watches[] = {{.fd = process->exited, .events = POLLIN},
                               {.fd = interrupt, .events = POLLIN}};
    do {
        poll_until(watches, COUNT_OF(watches), deadline);
        if (watches[0].revents)
            return reap(process, error);
        if (watches[1].revents)
            return -EAGAIN;
    } while (monotonic_ms() < deadline);
    process_kill(process);
    return FAIL(error, -ETIMEDOUT, "it did not end in time");
}

/* False once the pipe is closed. */
static bool collect(int reader, struct buffer *output)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(reader, buffer_reserve(output, 4096), 4096));
    output->size += (size_t)MAX(got, 0);
    return got > 0 && output->size < LONGEST_OUTPUT;
}

int process_run(struct process_options options, struct buffer *output, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_CODE(error, last_error(), "cannot start %s", options.arguments[0]);
    AUTO_CLOSE int reader = ends[0];
    struct process process;
    options.output = ends[1];
    int result = process_start(&options, &process, error);
    close_fd(&ends[1]);
    if (result < 0)
        return result;
    const int64_t deadline = monotonic_ms() + RUN_TIMEOUT;
    while ((result = process_wait(&process, deadline, reader, error)) == -EAGAIN)
        if (!collect(reader, output) || monotonic_ms() >= deadline)
            close_fd(&reader);
    /* A child of its own may keep the pipe open, so only what is there already is read. */
    for (struct pollfd rest = {.fd = reader, .events = POLLIN};
         monotonic_ms() < deadline && poll(&rest, 1, 0) > 0 && collect(reader, output);)
        continue;
    return result;
}

static int end_soon(struct process *process, const char *cause, struct error *error)
{
    int result = process_wait(process, monotonic_ms() + GRACE_MS, -1, error);
    return result == -ETIMEDOUT ? FAIL(error, -ECANCELED, "%s", cause) : result;
}

int process_run_command(const struct user_command *command, struct error *error)
{
    AUTO_STRINGS struct strings words = strings_copy(command->words);
    strings_add(&words, command->path);
    ARRAY_PUSH(&words, NULL);
    struct process process;
    int result = process_start(
        &(struct process_options){
            .arguments = (const char *const *)words.items, .output = -1, .ends_with_thread = true},
        &process, error);
    if (result < 0)
        return result;
    for (const int64_t began = monotonic_ms();;) {
        const int64_t timeout = command->timeout(command->context);
        if (timeout < 0)
            return end_soon(&process, "it was ended, since a reload has changed the command",
                            error);
        const int64_t deadline = timeout > 0 ? began + timeout : NEVER;
        struct pollfd watches[] = {{.fd = process.exited, .events = POLLIN},
                                   {.fd = command->stop, .events = POLLIN}};
        poll_until(watches, COUNT_OF(watches), MIN(deadline, monotonic_ms() + REVIEW_MS));
        if (watches[1].revents)
            return end_soon(&process, "it was still running when the server stopped", error);
        if (watches[0].revents || monotonic_ms() >= deadline)
            break;
    }
    result = process_wait(&process, 0, -1, error);
    return result == -ETIMEDOUT ? FAIL(error, result, "it ran past on.completed.timeout") : result;
}
