#include "mount/fuse/session.h"

#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/process.h"
#include "state/shared_state.h"

struct recipe {
    struct connection *connection;
    const struct fuse_lowlevel_ops *operations;
    const char *source_path;
};

PRINTF_LIKE(2, 0)
static void log_from_library(enum fuse_log_level level UNUSED, const char *format,
                             va_list arguments)
{
    AUTO_FREE char *message = xvasprintf(format, arguments);
    struct slice line = slice_trim(slice_of(message));
    /* It reports unknown options in pieces, and session_open says it better. */
    if (text_ends_with(message, "\n") && line.size > 0 && line.data[0] != '`')
        log_notice("%.*s", (int)line.size, line.data);
}

static struct fuse_session *new_session(const struct recipe *recipe, char *const *options,
                                        size_t count)
{
    AUTO_FREE char *list = NULL;
    AUTO_FREE char *name = xasprintf("fsname=%s", recipe->source_path);
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    bool failed = fuse_opt_add_opt_escaped(&list, name) < 0 ||
                  (geteuid() == 0 && fuse_opt_add_opt(&list, "allow_other") < 0);
    for (size_t i = 0; i < count; i++)
        failed |= fuse_opt_add_opt_escaped(&list, options[i]) < 0;
    if (failed || fuse_opt_add_opt(&list, "subtype=settlefs,default_permissions") < 0 ||
        fuse_opt_add_arg(&arguments, "settlefs") < 0 || fuse_opt_add_arg(&arguments, "-o") < 0 ||
        fuse_opt_add_arg(&arguments, list) < 0)
        log_fatal("out of memory");
    struct fuse_session *session = fuse_session_new(&arguments, recipe->operations,
                                                    sizeof *recipe->operations, recipe->connection);
    fuse_opt_free_args(&arguments);
    return session;
}

static int name_unknown_option(const struct recipe *recipe, const struct strings *options,
                               struct error *error)
{

    for (size_t i = 0; i < options->count; i++) {
        struct fuse_session *session = new_session(recipe, &options->items[i], 1);
        if (!session)
            return FAIL(error, -EINVAL,
                        "-o %s: unknown option; `settlefs --help` lists the options and keys",
                        options->items[i]);
        fuse_session_destroy(session);
    }
    return FAIL(error, -EINVAL, "FUSE does not accept these options together");
}

int session_check_device(struct error *error)
{
    struct stat status;
    if (stat("/dev/fuse", &status) < 0)
        return FAIL(error, -ENODEV,
                    "/dev/fuse is missing; run `modprobe fuse`, or give the container that device");
    if (access("/dev/fuse", R_OK | W_OK) < 0)
        return FAIL_CODE(error, last_error(), "this user cannot open /dev/fuse");
    if (access("/proc/self/fd", X_OK) < 0)
        return FAIL(error, -ENOENT, "/proc is not mounted");
    AUTO_FREE char *helper = geteuid() == 0 ? NULL : process_find("fusermount3");
    if (geteuid() != 0 && !helper && access("/bin/fusermount3", X_OK) < 0)
        return FAIL(error, -ENOENT, "fusermount3 is missing; install the package fuse3");
    return 0;
}

int session_open(struct connection *connection, const struct fuse_lowlevel_ops *operations,
                 const char *source_path, const struct strings *options, struct error *error)
{
    const struct recipe recipe = {connection, operations, source_path};
    for (size_t i = 0; i < options->count; i++) {
        const char *option = options->items[i];
        if (text_starts_with(option, "max_read="))
            connection->max_read = (unsigned)strtoul(option + strlen("max_read="), NULL, 10);
        connection->auto_unmounts |= text_equals(option, "auto_unmount");
        if (text_equals(option, "debug"))
            log_enable_debug();
    }
    fuse_set_log_func(log_from_library);
    connection->session = new_session(&recipe, options->items, options->count);
    if (!connection->session)
        return name_unknown_option(&recipe, options, error);
    connection->slot = shared_state_map(REGION_CONNECTION, sizeof *connection->slot);
    return 0;
}

void session_close(struct connection *connection)
{
    fuse_session_destroy(connection->session);
    shared_state_unmap(connection->slot, sizeof *connection->slot);
}

void session_claim_device(void)
{
    struct connection_slot *slot = shared_state_map(REGION_CONNECTION, sizeof *slot);
    if (slot->mounted && !slot->closed) {
        shared_state_claim(slot->device);
        shared_state_claim(slot->tether);
    }
    shared_state_unmap(slot, sizeof *slot);
}

/* It reads as a device whose mount has ended. */
static int open_dead_device(void)
{
    return checked_fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
}

/* libfuse does not say which it is, but no other socket of this process stays open on exec. */
static int find_tether(void)
{
    struct stat status;
    for (int fd = FD_SETSIZE; fd > STDERR_FILENO; fd--)
        if (fcntl(fd, F_GETFD) == 0 && fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode))
            return fd;
    return -1;
}

int session_mount(struct connection *connection, const char *mountpoint)
{
    struct connection_slot *slot = connection->slot;
    connection->inherited = slot->mounted;
    if (slot->closed)
        slot->device = open_dead_device();
    if (connection->inherited)
        return MIN(slot->device, 0);
    if (fuse_session_mount(connection->session, mountpoint) < 0)
        return -EIO;
    slot->device = fuse_session_fd(connection->session);
    slot->tether = connection->auto_unmounts ? find_tether() : -1;
    slot->mount_number = mount_number(mountpoint);
    slot->mounted = true;
    return 0;
}

static void detach(const char *mountpoint)
{
    if (umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        return;
    AUTO_FREE char *helper = process_find("fusermount3");
    AUTO_BUFFER struct buffer output = {0};
    struct error error;
    const char *const arguments[] = {helper ? helper : "/bin/fusermount3", "-uz", "--", mountpoint,
                                     NULL};
    if (process_run((struct process_options){.arguments = arguments}, &output, &error) < 0)
        log_warning("cannot unmount %s: %s", mountpoint, buffer_text(&output));
}

/* libfuse unmounts only what it has mounted itself. */
static void unmount_inherited(int device, const char *mountpoint)
{
    struct pollfd watch = {.fd = device};
    /* Once the mount has ended, its path may be another's. */
    if (poll(&watch, 1, 0) == 1)
        return;
    /* Closing the device first fails the requests that no one would answer, the unmount's own among
     * them. The number stays in use, for libfuse to close. */
    AUTO_CLOSE int dead = open_dead_device();
    if (dead < 0 || dup3(dead, device, O_CLOEXEC) < 0)
        log_warning("cannot close the FUSE device: %s", error_text(dead < 0 ? dead : last_error()));
    detach(mountpoint);
}

/* After `umount -l` a mount lives on while its path is another's, which must not be unmounted. So
 * the device gives way to a broken pipe, which polls as that of an ended mount does. */
static void end_if_detached(const struct connection_slot *slot, const char *mountpoint)
{
    uint64_t there = mount_number(mountpoint);
    int ends[2] = {-1, -1};
    if (!there || !slot->mount_number || there == slot->mount_number)
        return;
    if (pipe2(ends, O_CLOEXEC) < 0 || dup3(ends[1], slot->device, O_CLOEXEC) < 0)
        log_warning("cannot close the FUSE device: %s", error_text(last_error()));
    close_fd(&ends[0]);
    close_fd(&ends[1]);
}

void session_unmount(struct connection *connection, const char *mountpoint)
{
    if (!connection->slot->mounted || atomic_exchange(&connection->slot->closed, true))
        return;
    end_if_detached(connection->slot, mountpoint);
    if (connection->inherited)
        unmount_inherited(connection->slot->device, mountpoint);
    else
        fuse_session_unmount(connection->session);
}
