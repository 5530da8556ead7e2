#include "daemon/keeper/background.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"

_Noreturn static void await_child(pid_t child, int news)
{
    char ready = 0;
    int status = 0;
    if (TEMP_FAILURE_RETRY(read(news, &ready, 1)) == 1)
        _exit(EXIT_SUCCESS);
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFEXITED(status) &&
        WEXITSTATUS(status) != 0)
        _exit(WEXITSTATUS(status));
    log_error("the daemon ended before the mount was ready");
    _exit(EXIT_FAILURE);
}

int background_start(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return last_error();
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t command = getpid();
    pid_t child = fork();
    if (child > 0) {
        close_fd(&writer);
        await_child(child, reader);
    }
    /* Until the mount is ready, whoever ends the command ends the daemon too. */
    if (child < 0 || setsid() < 0 || signal(SIGTERM, SIG_DFL) == SIG_ERR ||
        prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
        return last_error();
    return getppid() == command ? take_fd(&writer) : -ECANCELED;
}

int background_detach(int *parent)
{
    AUTO_CLOSE int null = checked_fd(open("/dev/null", O_RDWR | O_CLOEXEC));
    if (null < 0)
        return null;
    log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(null, fd) < 0)
            return last_error();
    if (prctl(PR_SET_PDEATHSIG, 0) < 0)
        return last_error();
    /* The command has been ended: unmount in good order. */
    if (write_all(*parent, "", 1) < 0 && kill(getpid(), SIGTERM) < 0)
        return last_error();
    close_fd(parent);
    return 0;
}

bool has_service_manager(void)
{
    return getenv("NOTIFY_SOCKET") != NULL;
}

void notify_service_manager(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
    if (fd < 0 ||
        sendto(fd, state, strlen(state), 0, (const struct sockaddr *)&address, length) < 0)
        log_warning("cannot notify systemd: %s", error_text(last_error()));
}
