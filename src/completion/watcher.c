#include "completion/watcher.h"

#include "os/thread.h"
#include "os/wakeup.h"

enum {
    /* Gathers a burst of events. It also matters to `closed`: the kernel reports a close a moment
     * before it stops counting the writer. */
    GATHER_MS = 20,
    BLIND_RESCAN_MS = 2000,
    REST_FACTOR = 4, /* rests this many times as long as it worked */
};

struct requests {
    struct strings paths;
    ARRAY(struct waiter *) waiters;
    uint64_t settles;
    bool refresh;
};

struct watcher {
    struct completion *completion;
    struct clock *clock;
    struct hooks *hooks;
    struct bus *bus;
    const struct source_observer *observer;
    int source, wakeup;
    struct alarm alarm;
    pthread_t thread;
    bool started;
    struct watched_source *watched; /* the thread's own; NULL while it is not needed */
    pthread_mutex_t lock;           /* for what follows */
    pthread_cond_t changed;
    struct requests requests;
    uint64_t settled;
    unsigned followers;
    bool active, stopping;
};

static void ring(struct alarm *alarm)
{
    wakeup_send(CONTAINER_OF(alarm, struct watcher, alarm)->wakeup);
}

static void note_change(const struct event *event, void *context)
{
    struct watcher *watcher = context;
    GUARD(&watcher->lock);
    if (!watcher->active)
        return;
    strings_add(&watcher->requests.paths, event->path);
    if (watcher->requests.paths.count == 1)
        wakeup_send(watcher->wakeup);
}

static const struct source_observer *needy_observer(const struct watcher *watcher)
{
    const struct source_observer *observer = watcher->observer;
    return observer && observer->is_needed(observer->context) ? observer : NULL;
}

static void end_requests(struct requests *requests)
{
    for (size_t i = 0; i < requests->waiters.count; i++)
        requests->waiters.items[i]->wake(requests->waiters.items[i]);
    free(requests->waiters.items);
    strings_free(&requests->paths);
}

/* False when it is time to stop. */
static bool take_requests(struct watcher *watcher, int64_t not_before, struct requests *requests,
                          bool *needed)
{
    GUARD(&watcher->lock);
    while (!watcher->stopping && watcher->requests.settles == watcher->settled &&
           condition_wait_until(&watcher->changed, &watcher->lock, not_before))
        continue;
    struct rules *rules = completion_rules(watcher->completion);
    *needed = watcher->active =
        watcher->followers > 0 || rules_have_command(rules) || needy_observer(watcher);
    rules_release(rules);
    *requests = watcher->requests;
    watcher->requests = (struct requests){.settles = requests->settles};
    return !watcher->stopping;
}

static void update(struct watcher *watcher, const struct requests *requests, bool rescan)
{
    const struct source_observer *observer = needy_observer(watcher);
    if (!watcher->watched)
        watcher->watched = watched_source_new(watcher->completion, watcher->hooks, watcher->source,
                                              watcher->bus, observer);
    else if (rescan)
        watched_source_touch_all(watcher->watched);
    watched_source_observe(watcher->watched, observer);
    for (size_t i = 0; i < requests->paths.count; i++)
        watched_source_touch(watcher->watched, requests->paths.items[i]);
    if (watched_source_update(watcher->watched, clock_now(watcher->clock)) &&
        watched_source_update(watcher->watched, clock_now(watcher->clock)))
        wakeup_send(watcher->wakeup);
    clock_ring_by(watcher->clock, &watcher->alarm, watched_source_next_due(watcher->watched));
}

static void *run(void *argument)
{
    struct watcher *watcher = argument;
    int64_t not_before = 0;
    int64_t rescan_at = NEVER;
    struct requests requests = {0};
    for (bool needed = false; take_requests(watcher, not_before, &requests, &needed);) {
        int64_t started = monotonic_ms();
        bool blind = rescan_at != NEVER;
        bool rescan = requests.refresh || started >= rescan_at ||
                      (blind && requests.settles != watcher->settled);
        if (needed) {
            update(watcher, &requests, rescan);
        } else {
            watched_source_free(watcher->watched);
            watcher->watched = NULL;
            watched_source_forget(watcher->completion);
        }
        end_requests(&requests);
        mutex_lock(&watcher->lock);
        watcher->settled = requests.settles;
        condition_broadcast(&watcher->changed);
        mutex_unlock(&watcher->lock);

        int64_t ended = monotonic_ms();
        int64_t rest = (ended - started) * REST_FACTOR;
        if (!needed || !watched_source_is_blind(watcher->watched))
            rescan_at = NEVER;
        else if (rescan || !blind)
            rescan_at = ended + MAX(rest, BLIND_RESCAN_MS);
        struct pollfd watches[] = {
            {.fd = watcher->wakeup, .events = POLLIN},
            {.fd = needed ? watched_source_fd(watcher->watched) : -1, .events = POLLIN}};
        poll_until(watches, COUNT_OF(watches), rescan_at);
        wakeup_clear(watcher->wakeup);
        int64_t rested = ended + MIN(rest, SECOND);
        not_before = MAX(monotonic_ms() + GATHER_MS, rested);
    }
    end_requests(&requests);
    return NULL;
}

struct watcher *watcher_new(struct completion *completion, struct clock *clock, int source,
                            const char *mountpoint, struct bus *bus)
{
    struct watcher *watcher = NEW(struct watcher);
    *watcher = (struct watcher){.completion = completion,
                                .clock = clock,
                                .hooks = hooks_new(completion, source, mountpoint),
                                .bus = bus,
                                .source = source,
                                .wakeup = wakeup_new(),
                                .alarm.ring = ring};
    mutex_init(&watcher->lock);
    condition_init(&watcher->changed);
    bus_subscribe(bus, EVENT_CHANGED, note_change, watcher);
    return watcher;
}

void watcher_set_observer(struct watcher *watcher, const struct source_observer *observer)
{
    watcher->observer = observer;
}

void watcher_start(struct watcher *watcher)
{
    thread_start(&watcher->thread, "watcher", run, watcher);
    watcher->started = true;
}

static void wake(struct watcher *watcher)
{
    ASSERT_HELD(&watcher->lock);
    condition_broadcast(&watcher->changed);
    wakeup_send(watcher->wakeup);
}

void watcher_stop(struct watcher *watcher)
{
    if (!watcher)
        return;
    mutex_lock(&watcher->lock);
    watcher->stopping = true;
    wake(watcher);
    mutex_unlock(&watcher->lock);
    if (watcher->started)
        thread_join(watcher->thread);
    hooks_free(watcher->hooks);
    watcher->hooks = NULL;
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    ASSERT(watcher->stopping);
    watched_source_free(watcher->watched);
    end_requests(&watcher->requests);
    close_fd(&watcher->wakeup);
    free(watcher);
}

static void catch_up(struct watcher *watcher, unsigned new_followers)
{
    GUARD(&watcher->lock);
    watcher->followers += new_followers;
    uint64_t ticket = ++watcher->requests.settles;
    wake(watcher);
    while (watcher->settled < ticket && !watcher->stopping)
        condition_wait(&watcher->changed, &watcher->lock);
}

bool watcher_await(struct watcher *watcher, struct waiter *waiter)
{
    GUARD(&watcher->lock);
    if (watcher->stopping)
        return false;
    ARRAY_PUSH(&watcher->requests.waiters, waiter);
    watcher->requests.settles++;
    wake(watcher);
    return true;
}

void watcher_follow(struct watcher *watcher)
{
    catch_up(watcher, 1);
}

void watcher_inherit_follower(struct watcher *watcher)
{
    GUARD(&watcher->lock);
    watcher->followers++;
}

void watcher_stop_commands(struct watcher *watcher)
{
    hooks_stop(watcher->hooks);
}

void watcher_unfollow(struct watcher *watcher)
{
    GUARD(&watcher->lock);
    watcher->followers--;
    wake(watcher);
}

void watcher_refresh(struct watcher *watcher)
{
    GUARD(&watcher->lock);
    watcher->requests.refresh = true;
    wake(watcher);
}

void watcher_settle(struct watcher *watcher, int64_t patience)
{
    catch_up(watcher, 0);
    hooks_settle(watcher->hooks, patience);
}

struct hook_counts watcher_count_hooks(struct watcher *watcher)
{
    return hooks_count(watcher->hooks);
}
