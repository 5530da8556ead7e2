#include "completion/stocktake.h"

#include "os/now.h"
#include "os/thread.h"
#include "os/walk.h"

enum {
    REST_FACTOR = 20, /* rests this many times as long as it worked */
    CHEAP_MS = 50,    /* a count that takes no longer earns no rest */
};

struct counts {
    json_int_t states[SETTLEFS_INVALID + 1], overdue;
};

struct stocktake {
    struct completion *completion;
    int source;
    atomic_bool stopping;
    pthread_mutex_t lock; /* for what follows */
    struct counts counts;
    uint64_t listing;
    int64_t rested;
};

struct stocktake *stocktake_new(struct completion *completion, int source)
{
    struct stocktake *stocktake = NEW(struct stocktake);
    *stocktake = (struct stocktake){.completion = completion, .source = source};
    mutex_init(&stocktake->lock);
    return stocktake;
}

void stocktake_free(struct stocktake *stocktake)
{
    free(stocktake);
}

void stocktake_stop(struct stocktake *stocktake)
{
    stocktake->stopping = true;
}

static void enter(const char *path UNUSED, int fd UNUSED, void *context)
{
    struct stocktake *stocktake = context;
    stocktake->listing = completion_new_listing(stocktake->completion);
}

static bool count_file(const char *path, int directory, const struct file_status *status,
                       void *context)
{
    struct stocktake *stocktake = context;
    const struct source_file file = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    struct judgement judgement;
    completion_judge(stocktake->completion, &file, stocktake->listing, &judgement);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    stocktake->counts.states[verdict->state]++;
    stocktake->counts.overdue +=
        verdict->state == SETTLEFS_PENDING && judgement.awaited <= judgement.now;
    return !stocktake->stopping;
}

json_t *stocktake_describe(struct stocktake *stocktake, bool *is_old)
{
    GUARD(&stocktake->lock);
    const struct counts *counts = &stocktake->counts;
    int64_t started = monotonic_ms();
    *is_old = started < stocktake->rested;
    if (!*is_old) {
        const struct walker walker = {.directory = enter, .file = count_file, .context = stocktake};
        stocktake->counts = (struct counts){0};
        (void)walk_tree(stocktake->source, "", &walker); /* what cannot be read is not counted */
        int64_t cost = monotonic_ms() - started;
        stocktake->rested = cost > CHEAP_MS ? started + cost * REST_FACTOR : 0;
    }
    return json_pack("{s{sI sI sI} sI}", "states", "PENDING", counts->states[SETTLEFS_PENDING],
                     "COMPLETED", counts->states[SETTLEFS_COMPLETED], "INVALID",
                     counts->states[SETTLEFS_INVALID], "overdue", counts->overdue);
}
