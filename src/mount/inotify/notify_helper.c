#include "mount/inotify/notify_helper.h"

#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/now.h"
#include "base/os/wakeup.h"
#include "base/text.h"

enum {
    SOCKET = 3,    /* in the helper */
    LINGER_MS = 2, /* how long it keeps the mount open for a further order */
    LONGEST_HOLD_MS = 50,
    TREE_CLONE = 1, /* OPEN_TREE_CLONE, which older C libraries lack */
};

struct order {
    enum notify_action action;
    char path[PATH_MAX];
};

int notify_helper_start(const char *mountpoint, const char *hidden, struct notify_helper *helper,
                        struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_CODE(error, last_error(), "cannot make a socket");
    const char *const arguments[] = {"/proc/self/exe", NOTIFY_HELPER_OPTION, mountpoint, hidden,
                                     NULL};
    int result = process_start(&(struct process_options){.arguments = arguments,
                                                         .output = -1,
                                                         .ends_with_thread = true,
                                                         .passed = {ends[1], ends[1]}},
                               &helper->process, error);
    close_fd(&ends[1]);
    if (result < 0)
        close_fd(&ends[0]);
    helper->socket = ends[0];
    return result;
}

void notify_helper_stop(struct notify_helper *helper)
{
    if (helper->socket < 0)
        return;
    close_fd(&helper->socket);
    process_kill(&helper->process);
}

int notify_helper_ask(const struct notify_helper *helper, enum notify_action action,
                      const char *path, int stop)
{
    struct order order = {.action = action};
    size_t size = strlen(path) + 1;
    if (size > sizeof order.path)
        return -ENAMETOOLONG;
    memcpy(order.path, path, size);
    if (send(helper->socket, &order, offsetof(struct order, path) + size, MSG_NOSIGNAL) < 0)
        return -EPIPE;
    struct pollfd watches[] = {{.fd = helper->socket, .events = POLLIN},
                               {.fd = stop, .events = POLLIN}};
    while (!watches[0].revents && !watches[1].revents)
        poll_until(watches, COUNT_OF(watches), NEVER);
    int result = 0;
    return recv(helper->socket, &result, sizeof result, MSG_DONTWAIT) == sizeof result ? result
                                                                                       : -EPIPE;
}

/* The hidden directory is opened first, which proves that this is still the server's own mount. */
static int obey(int root, const char *hidden_name, const struct order *order)
{
    AUTO_CLOSE int hidden = open_beneath(root, hidden_name, O_PATH | O_DIRECTORY);
    if (hidden < 0)
        return hidden == -ENOENT ? -ENOTCONN : hidden;
    const char *name = path_name(order->path);
    AUTO_FREE char *above = path_directory(order->path);
    AUTO_CLOSE int directory = open_beneath(
        root, order->action == NOTIFY_LOOKUP ? order->path : above, O_PATH | O_DIRECTORY);
    if (directory < 0 || order->action == NOTIFY_LOOKUP)
        return MIN(directory, 0);
    return checked(order->action == NOTIFY_ARRIVAL
                       ? renameat2(hidden, "name", directory, name, RENAME_NOREPLACE)
                       : renameat2(directory, name, hidden, "name", RENAME_NOREPLACE));
}

/* False once the server is gone. */
static bool serve_order(int root, const char *hidden)
{
    struct order order = {0};
    if (recv(SOCKET, &order, sizeof order - 1, 0) <= 0)
        return false;
    int result = root < 0 ? root : obey(root, hidden, &order);
    return send(SOCKET, &result, sizeof result, MSG_NOSIGNAL) == sizeof result;
}

static bool has_order(int patience)
{
    return poll(&(struct pollfd){.fd = SOCKET, .events = POLLIN}, 1, patience) > 0;
}

static int copy_mount(const char *mountpoint)
{
    return checked_fd(syscall(SYS_open_tree, AT_FDCWD, mountpoint, TREE_CLONE | O_CLOEXEC));
}

static int copy_mount_and_exit(void *mountpoint)
{
    int copy = copy_mount(mountpoint);
    _exit(MAX(copy, 0));
}

/* Any user may copy a mount in namespaces of its own, where the system allows those. A child makes
 * the copy, into the descriptors that it shares with this process. */
static int copy_mount_as_user(const char *mountpoint)
{
    static _Alignas(16) char stack[256 * 1024];
    static bool is_forbidden;
    int status = 0;
    if (is_forbidden)
        return -EPERM;
    AUTO_FREE char *path = xstrdup(mountpoint);
    pid_t child = clone(copy_mount_and_exit, stack + sizeof stack,
                        CLONE_NEWUSER | CLONE_NEWNS | CLONE_FILES | SIGCHLD, path);
    is_forbidden = child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status) ||
                   WEXITSTATUS(status) == 0;
    return is_forbidden ? -EPERM : WEXITSTATUS(status);
}

/* Work in a detached copy of the mount does not make `umount` fail. With no copy, the mount is
 * held for one order only. */
static bool serve_burst(const char *mountpoint, const char *hidden)
{
    AUTO_CLOSE int root = geteuid() == 0 ? copy_mount(mountpoint) : copy_mount_as_user(mountpoint);
    if (root < 0) {
        root = checked_fd(open(mountpoint, O_PATH | O_CLOEXEC));
        return serve_order(root, hidden);
    }
    int64_t until = monotonic_ms() + LONGEST_HOLD_MS;
    while (serve_order(root, hidden))
        if (monotonic_ms() >= until || !has_order(LINGER_MS))
            return true;
    return false;
}

int notify_helper_run(const char *mountpoint, const char *hidden)
{
    (void)prctl(PR_SET_NAME, "settlefs-notify"); /* only for people reading `top` */
    while (has_order(-1) && serve_burst(mountpoint, hidden))
        continue;
    return EXIT_SUCCESS;
}
