#include "files/watcher/watcher.h"

#include "base/os/thread.h"
#include "base/os/wakeup.h"

enum {
    /* Gathers a burst of events. It also matters to `closed`: the kernel reports a close a moment
     * before it stops counting the writer. */
    GATHER_MS = 20,
    BLIND_RESCAN_MS = 2000,
    RETRY_MS = 5000, /* for entries that cannot be looked at */
    LONGEST_REST_MS = 500,
    CHEAP_REST_MS = 100, /* a rescan that earns no more is not worth saving */
    REST_FACTOR = 4,     /* rests this many times as long as it worked */
};

struct lookup {
    char *path;
    struct moment moment;
};

struct requests {
    ARRAY(struct lookup) lookups;
    struct strings paths;
    ARRAY(struct waiter *) waiters;
    uint64_t settles;
    bool refresh, insists; /* on a rescan of a blind source, however costly */
};

struct watcher {
    struct completion *completion;
    struct clock *clock;
    struct hooks *hooks;
    const struct source_observer *observer;
    int wakeup;
    struct alarm alarm;
    pthread_t thread;
    bool started;
    struct watched_source *watched; /* the thread's own */
    struct mutex lock;              /* for what follows */
    pthread_cond_t changed;
    struct requests requests;
    uint64_t settled;
    json_t *unreadable;
    unsigned followers;
    bool active;
    atomic_bool stopping;
};

static void ring(struct alarm *alarm)
{
    wakeup_send(CONTAINER_OF(alarm, struct watcher, alarm)->wakeup);
}

static void note_change(const struct event *event, void *context)
{
    struct watcher *watcher = context;
    GUARD(&watcher->lock);
    struct strings *paths = &watcher->requests.paths;
    if (!watcher->active ||
        (paths->count > 0 && strcmp(paths->items[paths->count - 1], event->path) == 0))
        return;
    strings_add(paths, event->path);
    if (paths->count == 1)
        wakeup_send(watcher->wakeup);
}

static void note_lookup(const struct event *event, void *context)
{
    struct watcher *watcher = context;
    const struct lookup lookup = {xstrdup(event->path),
                                  {file_time_ns(), clock_now(watcher->clock)}};
    GUARD(&watcher->lock);
    watcher->active = true;
    ARRAY_PUSH(&watcher->requests.lookups, lookup);
    if (watcher->requests.lookups.count > 1)
        return;
    condition_broadcast(&watcher->changed);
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
    for (size_t i = 0; i < requests->lookups.count; i++)
        free(requests->lookups.items[i].path);
    free(requests->lookups.items);
    strings_free(&requests->paths);
}

/* False when it is time to stop. A lookup cannot wait, since a close leaves no trace to find. */
static bool take_requests(struct watcher *watcher, int64_t not_before, struct requests *requests,
                          bool *everything)
{
    GUARD(&watcher->lock);
    while (!watcher->stopping && watcher->requests.settles == watcher->settled &&
           watcher->requests.lookups.count == 0 &&
           condition_wait_until(&watcher->changed, &watcher->lock, not_before))
        continue;
    struct rules *rules = completion_rules(watcher->completion);
    *everything = watcher->followers > 0 || rules_have_command(rules) ||
                  rules_go_by_rotation(rules) || needy_observer(watcher);
    rules_release(rules);
    watcher->active = true;
    *requests = watcher->requests;
    watcher->requests = (struct requests){.settles = requests->settles};
    return !watcher->stopping;
}

static void update(struct watcher *watcher, const struct requests *requests, bool everything)
{
    struct watched_source *watched = watcher->watched;
    watched_source_serve(watched, everything, everything ? needy_observer(watcher) : NULL);
    for (size_t i = 0; i < requests->lookups.count; i++)
        watched_source_wake(watched, requests->lookups.items[i].path,
                            requests->lookups.items[i].moment);
    for (size_t i = 0; i < requests->paths.count; i++)
        watched_source_touch(watched, requests->paths.items[i]);
    bool wants_another = watched_source_update(watched, clock_now(watcher->clock));
    if (wants_another && watched_source_update(watched, clock_now(watcher->clock)))
        wakeup_send(watcher->wakeup);
    clock_ring_by(watcher->clock, &watcher->alarm, watched_source_next_due(watched));
}

static void report_progress(struct watcher *watcher, uint64_t settles)
{
    json_t *unreadable = watched_source_describe_unreadable(watcher->watched);
    GUARD(&watcher->lock);
    json_decref(watcher->unreadable);
    watcher->unreadable = unreadable;
    watcher->settled = settles;
    watcher->active =
        watched_source_is_awake(watcher->watched) || watcher->requests.lookups.count > 0;
    condition_broadcast(&watcher->changed);
}

/* When a blind source is rescanned. Both are NEVER for any other. */
struct rescans {
    int64_t due;
    int64_t rested; /* from then on a waiter gets one, so that listings cannot keep it scanning */
};

static bool wants_rescan(const struct rescans *rescans, const struct requests *requests,
                         int64_t now)
{
    return requests->refresh || now >= rescans->due ||
           (requests->insists && rescans->due != NEVER) ||
           (requests->waiters.count > 0 && now >= rescans->rested);
}

static void plan_rescans(const struct watcher *watcher, struct rescans *rescans, bool has_rescanned,
                         int64_t now, int64_t rest)
{
    if (!watched_source_is_blind(watcher->watched))
        *rescans = (struct rescans){NEVER, NEVER};
    else if (has_rescanned || rescans->due == NEVER)
        *rescans = (struct rescans){now + MAX(rest, BLIND_RESCAN_MS),
                                    rest > CHEAP_REST_MS ? now + rest : now};
}

static int64_t next_retry(const struct watcher *watcher, int64_t now, int64_t rest)
{
    return watched_source_needs_retry(watcher->watched) ? now + MAX(rest, RETRY_MS) : NEVER;
}

static void *run(void *argument)
{
    struct watcher *watcher = argument;
    int64_t not_before = 0;
    int64_t retry_at = NEVER;
    struct rescans rescans = {NEVER, NEVER};
    struct requests requests = {0};
    for (bool everything = false; take_requests(watcher, not_before, &requests, &everything);) {
        int64_t started = monotonic_ms();
        bool rescan = wants_rescan(&rescans, &requests, started);
        if (rescan)
            watched_source_touch_all(watcher->watched);
        else if (started >= retry_at)
            watched_source_retry(watcher->watched);
        update(watcher, &requests, everything);
        int64_t ended = monotonic_ms();
        int64_t rest = (ended - started) * REST_FACTOR;
        end_requests(&requests);
        report_progress(watcher, requests.settles);

        plan_rescans(watcher, &rescans, rescan, ended, rest);
        if (retry_at == NEVER || started >= retry_at)
            retry_at = next_retry(watcher, ended, rest);
        struct pollfd watches[] = {
            {.fd = watcher->wakeup, .events = POLLIN},
            {.fd = watched_source_fd(watcher->watched), .events = POLLIN},
            {.fd = watched_source_mounts_fd(watcher->watched), .events = POLLPRI}};
        poll_until(watches, COUNT_OF(watches), MIN(rescans.due, retry_at));
        wakeup_clear(watcher->wakeup);
        int64_t rested = ended + MIN(rest, LONGEST_REST_MS);
        not_before = MAX(monotonic_ms() + GATHER_MS, rested);
    }
    end_requests(&requests);
    return NULL;
}

struct watcher *watcher_new(struct completion *completion, struct clock *clock, int source,
                            const char *mountpoint, struct bus *bus, struct audience audience)
{
    struct watcher *watcher = NEW(struct watcher);
    *watcher = (struct watcher){.completion = completion,
                                .clock = clock,
                                .hooks = hooks_new(completion, bus, source, mountpoint),
                                .wakeup = wakeup_new(),
                                .alarm.ring = ring};
    watcher->watched = watched_source_new(&(struct watched_source_options){
        completion, watcher->hooks, bus, audience, &watcher->stopping, source});
    watcher->unreadable = watched_source_describe_unreadable(watcher->watched);
    mutex_init(&watcher->lock, LOCK_WATCHER);
    condition_init(&watcher->changed);
    bus_subscribe(bus, EVENT_LOOKED_UP, note_lookup, watcher);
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
    json_decref(watcher->unreadable);
    free(watcher);
}

static void catch_up(struct watcher *watcher, unsigned new_followers, int64_t deadline)
{
    GUARD(&watcher->lock);
    watcher->followers += new_followers;
    watcher->requests.insists = true;
    uint64_t ticket = ++watcher->requests.settles;
    wake(watcher);
    while (watcher->settled < ticket && !watcher->stopping &&
           condition_wait_until(&watcher->changed, &watcher->lock, deadline))
        continue;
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
    catch_up(watcher, 1, NEVER);
}

void watcher_add_follower(struct watcher *watcher)
{
    GUARD(&watcher->lock);
    watcher->followers++;
    wake(watcher);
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
    catch_up(watcher, 0, NEVER);
    hooks_settle(watcher->hooks, patience);
}

json_t *watcher_describe_hooks(struct watcher *watcher)
{
    return hooks_describe(watcher->hooks);
}

void watcher_catch_up(struct watcher *watcher, int64_t patience)
{
    catch_up(watcher, 0, monotonic_ms() + patience);
}

json_t *watcher_describe_unreadable(struct watcher *watcher)
{
    GUARD(&watcher->lock);
    return json_deep_copy(watcher->unreadable);
}
