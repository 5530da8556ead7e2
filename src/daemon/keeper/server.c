#include "daemon/keeper/server.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "base/os/crash.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "daemon/keeper/memory_use.h"

static void die_with_keeper(const struct keeper_state *shared)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != shared->keeper)
        _exit(EXIT_FAILURE);
}

/* The kernel forgets that wish of a thread that acts as another user, which this one never does. */
static void *hold_tether(void *shared)
{
    die_with_keeper(shared);
    while (pause() < 0)
        continue;
    return NULL;
}

void server_begin(struct keeper_state *shared, const sigset_t *mask)
{
    pthread_t tether;
    die_with_keeper(shared);
    oom_score_set(shared->oom_score);
    shared_state_use(shared->shared_fd, shared->phase != PHASE_STARTING);
    process_set_descriptor_holder(shared->keeper);
    crash_watch();
    thread_start(&tether, "tether", hold_tether, shared);
    thread_detach(tether);
    /* Until there is something to put in order, a signal just ends the command. */
    if (shared->phase == PHASE_STARTING && pthread_sigmask(SIG_SETMASK, mask, NULL) != 0)
        _exit(EXIT_FAILURE);
}

void server_claim_descriptors(const struct keeper_state *shared)
{
    shared_state_claim(shared->old_program);
}

void server_forgo_fallback(struct keeper_state *shared)
{
    int old = shared->old_program;
    shared->old_program = -1;
    close_fd(&old);
}

void server_tell(struct keeper_state *shared, enum news news)
{
    if (news == NEWS_SERVING) {
        shared->serving = true;
        shared->upgrade = UPGRADE_NONE;
        server_forgo_fallback(shared);
        if (shared->in_background)
            log_to_syslog();
    }
    if (sigqueue(shared->keeper, NEWS_SIGNAL, (union sigval){.sival_int = (int)news}) < 0)
        log_warning("cannot reach the keeper: %s", error_text(last_error()));
}

void server_leave(struct keeper_state *shared, const char *cause)
{
    text_format(shared->failure, sizeof shared->failure, "%s", cause);
    _exit(EXIT_FAILURE);
}
