#include "keeper/server.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "keeper/memory_use.h"
#include "os/crash.h"
#include "os/files.h"
#include "os/log.h"
#include "os/thread.h"
#include "util/text.h"

static void die_with_keeper(const struct pact *pact)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != pact->keeper)
        _exit(EXIT_FAILURE);
}

/* The kernel forgets that wish of a thread that acts as another user, which this one never does. */
static void *hold_tether(void *pact)
{
    die_with_keeper(pact);
    while (pause() < 0)
        continue;
    return NULL;
}

void server_begin(struct pact *pact, const sigset_t *mask)
{
    pthread_t tether;
    die_with_keeper(pact);
    oom_score_set(pact->oom_score);
    estate_use(pact->estate, pact->phase != PHASE_STARTING);
    crash_watch();
    thread_start(&tether, "tether", hold_tether, pact);
    thread_detach(tether);
    /* Until there is something to put in order, a signal just ends the command. */
    if (pact->phase == PHASE_STARTING && pthread_sigmask(SIG_SETMASK, mask, NULL) != 0)
        _exit(EXIT_FAILURE);
}

void server_claim_descriptors(const struct pact *pact)
{
    estate_claim(pact->old_program);
}

void server_forgo_fallback(struct pact *pact)
{
    int old = pact->old_program;
    pact->old_program = -1;
    close_fd(&old);
}

void server_tell(struct pact *pact, enum news news)
{
    if (news == NEWS_SERVING) {
        pact->serving = true;
        pact->upgrade = UPGRADE_NONE;
        server_forgo_fallback(pact);
        if (pact->in_background)
            log_to_syslog();
    }
    if (sigqueue(pact->keeper, NEWS_SIGNAL, (union sigval){.sival_int = (int)news}) < 0)
        log_warning("cannot reach the keeper: %s", error_text(last_error()));
}

void server_leave(struct pact *pact, const char *cause)
{
    text_format(pact->failure, sizeof pact->failure, "%s", cause);
    _exit(EXIT_FAILURE);
}
