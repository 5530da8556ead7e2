#include "keeper/program.h"

#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "os/files.h"
#include "os/log.h"
#include "util/text.h"

void program_locate(struct pact *pact)
{
    /* Links are left as they are, since an upgrade may be a link that is changed. */
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    AUTO_FREE char *here = !path || *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *absolute = path_join(here ? here : "", path ? path : "");
    text_format(pact->program, sizeof pact->program, "%s", absolute);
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

void program_settle_in(const struct pact *pact)
{
    int result = checked(unsetenv(ESTATE_VARIABLE));
    if (result == 0)
        result = set_descriptor_flags(FD_CLOEXEC);
    if (result < 0)
        log_warning("cannot hide the mount's descriptors from children: %s", error_text(result));
    (void)prctl(PR_SET_NAME, path_name(pact->program)); /* only for people reading `top` */
}

static int turn_into(const struct pact *pact, const char *path, char **words)
{
    AUTO_FREE char *estate = xasprintf("%d", pact->estate);
    int result = set_descriptor_flags(0);
    if (result == 0)
        result = checked(setenv(ESTATE_VARIABLE, estate, 1));
    if (result == 0)
        result = checked(execv(path, words));
    program_settle_in(pact);
    return result;
}

static void give_up_upgrade(struct pact *pact, const char *cause)
{
    pact->upgrade = UPGRADE_NONE;
    pact->upgrade_failed = true;
    text_format(pact->upgrade_failure, sizeof pact->upgrade_failure, "%s", cause);
    log_error("%s could not take over, so the old program goes on: %s", pact->program, cause);
}

void program_move_on(struct pact *pact, char **words)
{
    pact->upgrade = UPGRADE_TRIAL;
    pact->upgrade_failed = false;
    int old = checked_fd(open("/proc/self/exe", O_PATH | O_CLOEXEC));
    pact->old_program = old;
    give_up_upgrade(pact, error_text(old < 0 ? old : turn_into(pact, pact->program, words)));
    pact->old_program = -1; /* the next server closes it */
}

void program_fall_back(struct pact *pact, char **words, const char *cause)
{
    int old = pact->old_program;
    if (old < 0)
        return;
    pact->old_program = -1;
    give_up_upgrade(pact, cause);
    int result = turn_into(pact, fd_path(old).text, words);
    log_error("cannot go back to the old program: %s", error_text(result));
}
