#include "daemon/keeper/keeper.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "daemon/keeper/background.h"
#include "daemon/keeper/memory_use.h"
#include "daemon/keeper/program.h"
#include "daemon/keeper/server.h"

enum {
    MOST_DESCRIPTORS = 1024 * 1024,
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 5000,
    STEADY_MS = 1000,      /* a server that ends by itself sooner may be one of a series */
    FREE_SHORT_LIVES = 20, /* a few bad files or requests cost this many */
    MOST_TRIES_TO_END = 3,
    LEAVING_PATIENCE_MS = 10000,
};

#define LEAST_OWN_SPACE ((rlim_t)2 << 30) /* mostly for the stacks of threads */

struct keeper {
    struct keeper_state *shared;
    char **words;
    int command; /* waits to hear that the mount is ready; or -1 */
    sigset_t handled, original_mask;
    pid_t server; /* 0 while there is none */
    int64_t started;
    unsigned failed_starts, short_lives, tries_to_end;
    bool leaving;                   /* this process is to end, and the mount to go on */
    int64_t leave_by;               /* when the server is killed for that; or NEVER */
    bool said_ready, said_stopping; /* as systemd was last told */
};

static int prepare_process(struct keeper *keeper)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return last_error();
    limit.rlim_cur = MIN(limit.rlim_max, MOST_DESCRIPTORS);
    const int handled[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGCHLD, NEWS_SIGNAL};
    bool failed = sigemptyset(&keeper->handled) < 0;
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        failed |= sigaddset(&keeper->handled, handled[i]) < 0;
    if (failed || setrlimit(RLIMIT_NOFILE, &limit) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
        return last_error();
    return checked(sigprocmask(SIG_BLOCK, &keeper->handled, &keeper->original_mask));
}

/* The limit on a file's size applies to it too, so that is lifted for a moment if it can be. */
static int create_shared_state(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0)
        return last_error();
    (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    AUTO_CLOSE int shared_fd = shared_state_create();
    return setrlimit(RLIMIT_FSIZE, &limit) < 0 ? last_error() : take_fd(&shared_fd);
}

/* The shared state is mapped whole though little of it is used, so it is added to any limit. */
static int allow_address_space(void)
{
    const rlim_t mapped = (rlim_t)SHARED_STATE_ADDRESS_GIB << 30;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) < 0)
        return last_error();
    if (limit.rlim_cur >= 2 * mapped)
        return 0;
    limit.rlim_cur += mapped;
    if (limit.rlim_max > mapped + LEAST_OWN_SPACE)
        limit.rlim_cur = MIN(limit.rlim_cur, limit.rlim_max);
    limit.rlim_max = MAX(limit.rlim_max, limit.rlim_cur);
    return checked(setrlimit(RLIMIT_AS, &limit));
}

static int begin(struct keeper *keeper, bool foreground, struct error *error)
{
    /* Left open on failure: the command then learns the status from this process's exit. */
    if (!foreground && (keeper->command = background_start()) < 0)
        return FAIL_CODE(error, keeper->command, "cannot go into the background");
    int result = prepare_process(keeper);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot set up the process");
    if ((result = allow_address_space()) < 0)
        return FAIL_CODE(
            error, result,
            "cannot raise `ulimit -v` by the %d GiB that are mapped, though hardly used",
            SHARED_STATE_ADDRESS_GIB);
    int shared_fd = create_shared_state();
    if (shared_fd < 0)
        return FAIL_CODE(error, shared_fd, "cannot make the memory that outlives a server%s",
                         shared_fd == -EFBIG ? ", which `ulimit -f` counts as a file" : "");
    shared_state_use(shared_fd, false);
    struct keeper_state *shared = keeper->shared = shared_state_map(REGION_KEEPER, sizeof *shared);
    shared->shared_fd = shared_fd;
    shared->keeper = getpid();
    shared->old_program = -1;
    shared->in_background = !foreground;
    shared->oom_score = oom_score_read();
    oom_score_set(OOM_SCORE_NEVER);
    program_locate(shared);
    return 0;
}

static int go_on(struct keeper *keeper, const char *shared_fd, struct error *error)
{
    shared_state_use((int)strtol(shared_fd, NULL, 10), true);
    keeper->shared = shared_state_map(REGION_KEEPER, sizeof *keeper->shared);
    if (keeper->shared->keeper != getpid())
        return FAIL(error, -EINVAL, SHARED_STATE_VARIABLE " is for settlefs's own use; unset it");
    if (keeper->shared->in_background)
        log_to_syslog();
    keeper->said_ready = true;
    program_settle_in(keeper->shared);
    int result = prepare_process(keeper);
    return result < 0 ? FAIL_CODE(error, result, "cannot set up the process") : 0;
}

/* fork, but for the descriptors. The C library has no call for it that needs no second stack. It
 * goes on taking the keeper's thread id for that of the server's first thread, which is harmless:
 * no other thread has that id, and raise() asks the kernel. */
static pid_t fork_sharing_descriptors(void)
{
#ifdef __s390__
    return (pid_t)syscall(SYS_clone, 0, CLONE_FILES | SIGCHLD, 0, 0, 0);
#else
    return (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
#endif
}

static void ask_to_end(struct keeper *keeper, int number)
{
    keeper->shared->ending = true;
    if (keeper->server)
        (void)kill(keeper->server, number); /* it is there until it is reaped */
}

static void ask_to_leave(struct keeper *keeper)
{
    if (keeper->shared->phase == PHASE_STARTING) {
        ask_to_end(keeper, SIGTERM);
        return;
    }
    if (keeper->shared->ending)
        return;
    keeper->leaving = true;
    keeper->shared->outlives_unit = true;
    if (!keeper->server)
        return;
    /* A server cannot outlive its parent. */
    keeper->leave_by = monotonic_ms() + LEAVING_PATIENCE_MS;
    (void)kill(keeper->server, SIGTERM);
}

/* Between two servers. Returns in the process that is the keeper from now on. */
static void leave_if_asked(struct keeper *keeper)
{
    bool leaves = keeper->leaving && !keeper->shared->ending;
    keeper->leaving = false;
    keeper->leave_by = NEVER;
    if (!leaves)
        return;
    pid_t next = fork_sharing_descriptors();
    if (next > 0)
        _exit(EXIT_SUCCESS);
    if (next < 0) {
        log_error("the mount cannot outlive its unit: %s", error_text(last_error()));
        keeper->shared->ending = true;
    }
    keeper->shared->keeper = getpid();
}

static void note_serving(struct keeper *keeper)
{
    keeper->failed_starts = 0;
    int result = keeper->command < 0 ? 0 : background_detach(&keeper->command);
    if (result < 0) {
        log_error("cannot leave the terminal: %s", error_text(result));
        ask_to_end(keeper, SIGTERM);
    }
    if (!keeper->said_stopping && !keeper->said_ready)
        notify_service_manager("READY=1");
    keeper->said_ready = true;
}

static void hear(struct keeper *keeper, const siginfo_t *news)
{
    if (news->si_code != SI_QUEUE || news->si_pid != keeper->server)
        return;
    int what = news->si_value.sival_int;
    if (what == NEWS_SERVING) {
        note_serving(keeper);
    } else if (what == NEWS_STOPPING && !keeper->said_stopping) {
        notify_service_manager("STOPPING=1");
        keeper->said_stopping = true;
    } else if (what == NEWS_RELOADING || what == NEWS_RELOADED) {
        keeper->said_ready = what == NEWS_RELOADED;
        notify_service_manager(keeper->said_ready ? "READY=1" : "RELOADING=1");
    }
}

/* False if none of `signals` came by `deadline`. */
static bool handle_signal(struct keeper *keeper, const sigset_t *signals, int64_t deadline)
{
    siginfo_t received;
    int64_t left = deadline == NEVER ? 0 : MAX(deadline - monotonic_ms(), 0);
    const struct timespec patience = {left / 1000, left % 1000 * 1000000};
    int number = sigtimedwait(signals, &received, deadline == NEVER ? NULL : &patience);
    if (number == NEWS_SIGNAL) {
        hear(keeper, &received);
    } else if (number == SIGTERM || number == SIGINT) {
        ask_to_end(keeper, number);
    } else if (number == SIGUSR2 && has_service_manager()) {
        ask_to_leave(keeper);
    } else if (number == SIGHUP) {
        keeper->shared->reload_asked = true;
        if (keeper->server)
            (void)kill(keeper->server, SIGHUP);
    }
    return number > 0 || errno == EINTR;
}

/* Its wait status. As process 1 of a container, the keeper also reaps what others have left. */
static int await_server(struct keeper *keeper)
{
    int status = 0;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) != keeper->server;) {
        if (ended > 0)
            continue;
        release_code_pages();
        if (!handle_signal(keeper, &keeper->handled, keeper->leave_by)) {
            (void)kill(keeper->server, SIGKILL);
            keeper->leave_by = NEVER;
        }
    }
    sigset_t news;
    if (sigemptyset(&news) == 0 && sigaddset(&news, NEWS_SIGNAL) == 0)
        while (handle_signal(keeper, &news, 0))
            continue;
    keeper->server = 0;
    return status;
}

/* The wait status of `server`, which is an error if none could be made. */
static int attend(struct keeper *keeper, pid_t server)
{
    if (server < 0) {
        log_error("cannot make a process for the server: %s", error_text(server));
        text_format(keeper->shared->failure, sizeof keeper->shared->failure, "%s",
                    error_text(server));
        return W_EXITCODE(EXIT_FAILURE, 0);
    }
    keeper->server = server;
    /* Only the first server reads relative paths. */
    if (chdir("/") < 0)
        log_warning("cannot leave the working directory: %s", error_text(last_error()));
    return await_server(keeper);
}

static void rest(struct keeper *keeper, int64_t duration)
{
    int64_t until = monotonic_ms() + duration;
    while (handle_signal(keeper, &keeper->handled,
                         keeper->shared->ending || keeper->leaving ? 0 : until))
        continue;
}

/* With nothing mounted, the keeper ends as its server did. */
static int end_alike(int status)
{
    sigset_t none;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* the server's core is the one to keep */
    (void)signal(WTERMSIG(status), SIG_DFL);
    if (sigemptyset(&none) == 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        (void)raise(WTERMSIG(status));
    return EXIT_FAILURE;
}

static int abandon(const struct keeper_state *shared)
{
    struct error error;
    log_error("no server could end the mount in good order; the next mount finishes its files");
    closefrom(STDERR_FILENO + 1);
    if (mount_condition(shared->mountpoint) == MOUNT_DEAD &&
        mount_detach(shared->mountpoint, &error) < 0)
        log_error("%s", error.message);
    return EXIT_FAILURE;
}

static void describe_end(const struct keeper_state *shared, int status, struct error *cause)
{
    if (*shared->failure)
        error_format(cause, "%.*s", (int)sizeof shared->failure, shared->failure);
    else if (WIFSIGNALED(status))
        error_format(cause, "the server was killed by signal %d (%s)", WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
    else
        error_format(cause, "the server exited with status %d", WEXITSTATUS(status));
}

static void count_restart(struct keeper_state *shared, const char *cause)
{
    shared->restarts++;
    shared->restart_time = real_ms();
    text_format(shared->restart_cause, sizeof shared->restart_cause, "%s", cause);
}

/* Returns when it is time for the next server, unless the keeper turns into another program. */
static void prepare_next(struct keeper *keeper, int status)
{
    struct keeper_state *shared = keeper->shared;
    struct error cause;
    describe_end(shared, status, &cause);
    shared->server_quit = WIFEXITED(status) && !*shared->failure;
    /* That comes from outside, and says nothing about the next server's chances. */
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    bool made_way = keeper->leaving && shared->serving;
    leave_if_asked(keeper);
    if (shared->upgrade == UPGRADE_ASKED) {
        count_restart(shared, "settlefs restart");
        program_move_on(shared, keeper->words);
        return;
    }
    if (made_way)
        return;
    if (!shared->serving) {
        keeper->failed_starts++;
        if (shared->upgrade == UPGRADE_TRIAL && (!killed || keeper->failed_starts > 1))
            program_fall_back(shared, keeper->words, cause.message);
        int64_t pause = killed && keeper->failed_starts < FREE_SHORT_LIVES
                            ? 0
                            : backoff_ms(keeper->failed_starts, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
        log_error("a new server could not start: %s; trying again in %d ms", cause.message,
                  (int)pause);
        rest(keeper, pause);
        return;
    }
    count_restart(shared, cause.message);
    log_error("%s; starting another", cause.message);
    bool short_lived = !killed && monotonic_ms() - keeper->started < STEADY_MS;
    keeper->short_lives = short_lived ? keeper->short_lives + 1 : 0;
    if (keeper->short_lives > FREE_SHORT_LIVES)
        rest(keeper, backoff_ms(keeper->short_lives - FREE_SHORT_LIVES, FIRST_PAUSE_MS, STEADY_MS));
}

int keeper_run(char **words, bool foreground, server_main *serve, void *context)
{
    struct keeper keeper = {.words = words, .command = -1, .leave_by = NEVER};
    struct error error;
    const char *shared_fd = getenv(SHARED_STATE_VARIABLE);
    if ((shared_fd ? go_on(&keeper, shared_fd, &error) : begin(&keeper, foreground, &error)) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    struct keeper_state *shared = keeper.shared;
    for (;;) {
        leave_if_asked(&keeper);
        shared->serving = false;
        shared->failure[0] = '\0';
        keeper.started = monotonic_ms();
        pid_t server = fork_sharing_descriptors();
        if (server == 0) {
            server_begin(shared, &keeper.original_mask);
            return serve(shared, context);
        }
        int status = attend(&keeper, checked_fd(server));
        if (shared->phase == PHASE_STARTING)
            return end_alike(status);
        if (shared->phase == PHASE_FINISHED)
            return WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : shared->status;
        if (shared->ending && ++keeper.tries_to_end > MOST_TRIES_TO_END)
            return abandon(shared);
        prepare_next(&keeper, status);
    }
}
