#include "daemon/keeper/program.h"

#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/text.h"

enum { LARGEST_ENVIRONMENT = 16 << 20 };

void program_locate(struct keeper_state *shared)
{
    /* Links are left as they are, since an upgrade may be a link that is changed. */
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    AUTO_FREE char *here = !path || *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *absolute = path_join(here ? here : "", path ? path : "");
    text_format(shared->program, sizeof shared->program, "%s", absolute);
}

static int set_descriptor_flags(int flags)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return last_error();
    struct dirent *entry = NULL;
    int result = 0;
    while ((result = read_entry(listing, &entry)) == 0 && entry) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(listing) && fcntl(fd, F_SETFD, flags) < 0)
            return last_error();
    }
    return result;
}

void program_settle_in(const struct keeper_state *shared)
{
    int result = checked(unsetenv(SHARED_STATE_VARIABLE));
    if (result == 0)
        result = set_descriptor_flags(FD_CLOEXEC);
    if (result < 0)
        log_warning("cannot hide the mount's descriptors from children: %s", error_text(result));
    (void)prctl(PR_SET_NAME, path_name(shared->program)); /* only for people reading `top` */
}

static int turn_into(const struct keeper_state *shared, const char *path, char **words)
{
    AUTO_FREE char *shared_fd = xasprintf("%d", shared->shared_fd);
    int result = set_descriptor_flags(0);
    if (result == 0)
        result = checked(setenv(SHARED_STATE_VARIABLE, shared_fd, 1));
    if (result == 0)
        result = checked(execv(path, words));
    program_settle_in(shared);
    return result;
}

static void give_up_upgrade(struct keeper_state *shared, const char *cause)
{
    shared->upgrade = UPGRADE_NONE;
    shared->upgrade_failed = true;
    text_format(shared->upgrade_failure, sizeof shared->upgrade_failure, "%s", cause);
    log_error("%s could not take over, so the old program goes on: %s", shared->program, cause);
}

static int replace_environment(int file)
{
    AUTO_BUFFER struct buffer settings = {0};
    int result = read_file(fd_path(file).text, LARGEST_ENVIRONMENT, &settings);
    if (result < 0)
        return result;
    if (clearenv() != 0)
        return -ENOMEM;
    for (size_t at = 0; at < settings.size;) {
        char *value = buffer_text(&settings) + at;
        at += strlen(value) + 1;
        const char *name = strsep(&value, "=");
        if (value && *name && setenv(name, value, 1) < 0)
            return last_error();
    }
    return 0;
}

void program_move_on(struct keeper_state *shared, char **words)
{
    int result = shared->environment > 0 ? replace_environment(shared->environment) : 0;
    shared->environment = 0; /* the next server closes it */
    if (result < 0)
        log_error("cannot take the new environment: %s", error_text(result));
    shared->upgrade = UPGRADE_TRIAL;
    shared->upgrade_failed = false;
    int old = checked_fd(open("/proc/self/exe", O_PATH | O_CLOEXEC));
    shared->old_program = old;
    give_up_upgrade(shared, error_text(old < 0 ? old : turn_into(shared, shared->program, words)));
    shared->old_program = -1; /* the next server closes it */
}

void program_fall_back(struct keeper_state *shared, char **words, const char *cause)
{
    int old = shared->old_program;
    if (old < 0)
        return;
    shared->old_program = -1;
    give_up_upgrade(shared, cause);
    int result = turn_into(shared, fd_path(old).text, words);
    log_error("cannot go back to the old program: %s", error_text(result));
}
