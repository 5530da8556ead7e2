/* The command that mounts, and what it does about a mount that is there already. */
#include <signal.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "daemon/daemon.h"
#include "daemon/keeper/background.h"

enum { LONGEST_CGROUP_LIST = 65536 };

/* The restrictions stay, since they may be those of a source that the mount now hides. */
static int change_flags(const char *mountpoint, const struct mount_options *options,
                        struct error *error)
{
    unsigned long flags = 0;
    int result = mount_get_flags(mountpoint, &flags);
    if (result < 0)
        return FAIL(error, result, "%s is not a settlefs mount", mountpoint);
    unsigned long asked = mount_flags_of(&options->fuse, flags);
    if ((asked ^ flags) & (MS_SYNCHRONOUS | MS_DIRSYNC))
        return FAIL(error, -EINVAL, "sync cannot change while %s is mounted; mount again",
                    mountpoint);
    if (flags & ~asked & MS_NOEXEC)
        log_warning("noexec stays until %s is mounted again", mountpoint);
    asked |= flags & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    asked |= options->no_symlinks ? MS_NOSYMFOLLOW : 0;
    return asked == flags ? 0 : mount_set_flags(mountpoint, asked, error);
}

static enum exit_status remount(const struct arguments *arguments)
{
    struct error error;
    AUTO_FREE char *mountpoint = realpath(arguments->operands[1], NULL);
    const char *path = mountpoint ? mountpoint : arguments->operands[1];
    return change_flags(path, &arguments->options, &error) < 0 ? command_failed(&error)
                                                               : reload_mount(path);
}

static bool is_in_this_unit(pid_t process)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/cgroup", process);
    AUTO_BUFFER struct buffer ours = {0};
    AUTO_BUFFER struct buffer theirs = {0};
    return read_file("/proc/self/cgroup", LONGEST_CGROUP_LIST, &ours) >= 0 &&
           read_file(path, LONGEST_CGROUP_LIST, &theirs) >= 0 &&
           text_equals(buffer_text(&ours), buffer_text(&theirs));
}

static json_t *list_of(char *const *words)
{
    json_t *list = json_array();
    for (; *words; words++)
        json_push(list, json_text(*words));
    return list;
}

/* The keeper that outlived this unit's last run; 0 if there is none. */
static pid_t find_keeper(const char *mountpoint, char *const *words)
{
    json_auto_t *answer = NULL;
    if (mount_condition(mountpoint) != MOUNT_ALIVE ||
        client_ask(mountpoint, client_request("adopt"), &answer, &(struct error){0}) < 0)
        return 0;
    pid_t keeper = (pid_t)json_get_integer(answer, "pid");
    if (keeper <= 0 || !is_in_this_unit(keeper))
        return 0;
    json_auto_t *ours = list_of(words + 1);
    if (!json_equal(ours, json_object_get(answer, "arguments")))
        log_warning("the command line has changed, which takes effect after a stop and a start");
    return keeper;
}

static volatile sig_atomic_t adopted;

static void pass_on(int number)
{
    (void)kill(adopted, number); /* it may have ended by itself */
}

/* The second half of `systemctl restart`; see keeper.h. A mount that refuses the new program or
 * configuration goes on, so the unit has started all the same. */
static enum exit_status adopt(const char *mountpoint, pid_t keeper)
{
    adopted = keeper;
    if (signal(SIGTERM, pass_on) == SIG_ERR)
        log_warning("cannot pass SIGTERM on: %s", error_text(last_error()));
    json_auto_t *environment = list_of(environ);
    bool renewed = restart_mount(mountpoint, environment) == STATUS_DONE;
    AUTO_FREE char *state =
        xasprintf("MAINPID=%d\nREADY=1\nSTATUS=%s", keeper,
                  renewed ? "" : "The last restart was refused; see settlefs status");
    notify_service_manager(state);
    return STATUS_DONE;
}

enum exit_status run_mount(struct arguments *arguments)
{
    if (arguments->options.remount)
        return remount(arguments);
    bool starts_unit =
        arguments->foreground && has_service_manager() && !getenv(SHARED_STATE_VARIABLE);
    char *mountpoint = starts_unit ? realpath(arguments->operands[1], NULL) : NULL;
    pid_t keeper = mountpoint ? find_keeper(mountpoint, arguments->words) : 0;
    enum exit_status status = keeper ? adopt(mountpoint, keeper) : STATUS_DONE;
    free(mountpoint);
    return keeper ? status
                  : daemon_run(arguments->operands[0], arguments->operands[1], arguments->words,
                               &arguments->options, arguments->foreground);
}
