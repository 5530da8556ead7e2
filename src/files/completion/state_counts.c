#include "files/completion/state_counts.h"

#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/walk.h"

enum {
    REST_FACTOR = 20, /* rests this many times as long as it worked */
    CHEAP_MS = 50,    /* a count that takes no longer earns no rest */
};

struct counts {
    json_int_t states[SETTLEFS_INVALID + 1], overdue;
};

struct state_counts {
    struct completion *completion;
    int source;
    atomic_bool stopping;
    struct mutex lock; /* for what follows */
    struct counts counts;
    uint64_t listing;
    int64_t rested;
};

struct state_counts *state_counts_new(struct completion *completion, int source)
{
    struct state_counts *state_counts = NEW(struct state_counts);
    *state_counts = (struct state_counts){.completion = completion, .source = source};
    mutex_init(&state_counts->lock, LOCK_STATE_COUNTS);
    return state_counts;
}

void state_counts_free(struct state_counts *state_counts)
{
    free(state_counts);
}

void state_counts_stop(struct state_counts *state_counts)
{
    state_counts->stopping = true;
}

static void enter(const char *path UNUSED, int fd UNUSED, void *context)
{
    struct state_counts *state_counts = context;
    state_counts->listing = completion_new_listing(state_counts->completion);
}

static bool count_file(const char *path, int directory, const struct file_status *status,
                       void *context)
{
    struct state_counts *state_counts = context;
    const struct source_file file = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    struct judgement judgement;
    completion_judge(state_counts->completion, &file, state_counts->listing, &judgement);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    state_counts->counts.states[verdict->state]++;
    state_counts->counts.overdue +=
        verdict->state == SETTLEFS_PENDING && judgement.awaited <= judgement.now;
    return !state_counts->stopping;
}

json_t *state_counts_describe(struct state_counts *state_counts, bool *is_old)
{
    GUARD(&state_counts->lock);
    const struct counts *counts = &state_counts->counts;
    int64_t started = monotonic_ms();
    *is_old = started < state_counts->rested;
    if (!*is_old) {
        const struct walker walker = {
            .directory = enter, .file = count_file, .context = state_counts};
        state_counts->counts = (struct counts){0};
        (void)walk_tree(state_counts->source, "", &walker); /* what cannot be read is not counted */
        int64_t cost = monotonic_ms() - started;
        state_counts->rested = cost > CHEAP_MS ? started + cost * REST_FACTOR : 0;
    }
    return json_pack("{s{sI sI sI} sI}", "states", "PENDING", counts->states[SETTLEFS_PENDING],
                     "COMPLETED", counts->states[SETTLEFS_COMPLETED], "INVALID",
                     counts->states[SETTLEFS_INVALID], "overdue", counts->overdue);
}
