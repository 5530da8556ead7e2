#include "sink/host_barrier.h"

#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/timestamp.h"
#include "ship/delivery/host_progress.h"
#include "ship/delivery/remote_pool.h"

/* One sink's gate, and the thread that keeps it. */
struct barrier {
    struct host_barrier *host_barrier;
    const struct profile *profile;
    const struct marker_gate *gate;
    char *area, *folder;
    struct remote_pool *pool;
    pthread_t thread;
    /* Under the barrier's lock. */
    bool is_alerted, is_stopped;
    int64_t waiting; /* the earliest deadline of a marker that is; or NEVER */
    struct strings awaited;
    char *error;
};

struct barrier_set {
    struct profiles *profiles;
    struct barrier *barriers;
    struct marker_gate *gates;
    size_t count;
};

struct host_barrier {
    struct markers *markers;
    struct clock *clock;
    struct alarm alarm;
    struct log_limit failures;
    struct mutex lock;
    pthread_cond_t changed;
    struct barrier_set set;
    bool has_started;
};

static void alert(void *context)
{
    struct host_barrier *host_barrier = context;
    GUARD(&host_barrier->lock);
    for (size_t i = 0; i < host_barrier->set.count; i++)
        host_barrier->set.barriers[i].is_alerted = true;
    condition_broadcast(&host_barrier->changed);
}

static void ring(struct alarm *alarm)
{
    alert(CONTAINER_OF(alarm, struct host_barrier, alarm));
}

/* Of any directory that the sink could have, whether or not this host has a record for it. */
static int64_t deadline_after(const struct profile *profile, int64_t time)
{
    return template_window_end(profile->directory, time + 1 - profile->output.late_limit) - 1 +
           profile->output.late_limit;
}

static int exchange_progress(struct barrier *barrier, struct host_progress *progress,
                             struct error *error)
{
    const struct profile *profile = barrier->profile;
    struct host_barrier *host_barrier = barrier->host_barrier;
    int64_t done = markers_done_until(host_barrier->markers, barrier->gate);
    int result = host_progress_read(progress, error);
    if (result == 0 && deadline_after(profile, host_progress_time_of(progress, profile->host)) !=
                           deadline_after(profile, done))
        result = host_progress_write(progress, profile->host, done, error);
    if (result < 0)
        return result;
    int64_t agreed = NEVER;
    for (size_t i = 0; i < profile->hosts.count; i++)
        if (!text_equals(profile->hosts.items[i], profile->host))
            agreed = MIN(agreed, host_progress_time_of(progress, profile->hosts.items[i]));
    int64_t waiting = markers_let_through(host_barrier->markers, barrier->gate, agreed);
    GUARD(&host_barrier->lock);
    barrier->waiting = waiting;
    strings_free(&barrier->awaited);
    for (size_t i = 0; waiting != NEVER && i < profile->hosts.count; i++) {
        const char *host = profile->hosts.items[i];
        if ((text_equals(host, profile->host) ? done : host_progress_time_of(progress, host)) <
            waiting)
            strings_add(&barrier->awaited, host);
    }
    /* Whether the others have yet to hear of all that is done here. */
    return deadline_after(profile, done) <= clock_now(host_barrier->clock);
}

/* 1 if it should be made again soon, else 0. */
static int make_round(struct remote_store *store, void *context, struct error *error)
{
    struct barrier *barrier = context;
    struct host_progress progress = {.store = store, .folder = barrier->folder};
    int result = exchange_progress(barrier, &progress, error);
    strings_free(&progress.names);
    return result;
}

static void *keep_gate(void *argument)
{
    struct barrier *barrier = argument;
    struct host_barrier *host_barrier = barrier->host_barrier;
    unsigned rounds = 0;
    GUARD(&host_barrier->lock);
    for (int64_t next = NEVER; !barrier->is_stopped;) {
        if (!host_barrier->has_started || (!barrier->is_alerted && monotonic_ms() < next)) {
            condition_wait_until(&host_barrier->changed, &host_barrier->lock, next);
            continue;
        }
        struct error error;
        rounds = barrier->is_alerted ? 1 : rounds + 1;
        barrier->is_alerted = false;
        mutex_unlock(&host_barrier->lock);
        clock_ring_by(host_barrier->clock, &host_barrier->alarm,
                      deadline_after(barrier->profile, clock_now(host_barrier->clock)));
        int result = remote_pool_run(barrier->pool, make_round, barrier, NULL, &error);
        mutex_lock(&host_barrier->lock);
        replace_string(&barrier->error, result < 0 ? error.message : NULL);
        if (result < 0 && !barrier->is_stopped)
            log_limited(&host_barrier->failures,
                        "cannot hear from the other hosts at %s, and will try again: %s",
                        barrier->gate->destination, error.message);
        next = result != 0 || barrier->waiting != NEVER
                   ? monotonic_ms() + backoff_ms(rounds, SECOND / 4, MINUTE / 4)
                   : NEVER;
    }
    return NULL;
}

static struct barrier_set plan_set(struct host_barrier *host_barrier, struct profiles *profiles)
{
    struct barrier_set set = {.profiles = profiles_hold(profiles),
                              .barriers = xcalloc(profiles->list.count, sizeof *set.barriers),
                              .gates = xcalloc(profiles->list.count, sizeof *set.gates)};
    for (size_t i = 0; i < profiles->list.count; i++) {
        const struct profile *profile = profiles->list.items[i];
        if (!profile->host)
            continue;
        const char *start = template_start(profile->directory);
        char *area = path_directory(start + strspn(start, "/"));
        AUTO_FREE char *name =
            xasprintf("_hosts%s%s", profile->name ? "-" : "", profile->name ? profile->name : "");
        AUTO_FREE char *folder = path_join(area, name);
        set.gates[set.count] =
            (struct marker_gate){profile->output.destination, area, profile->output.marker};
        set.barriers[set.count] = (struct barrier){
            .host_barrier = host_barrier,
            .profile = profile,
            .gate = &set.gates[set.count],
            .area = area,
            .folder = text_valid_utf8(folder, ESCAPE_PERCENT),
            .pool = remote_pool_new(profile->output.destination, profiles->stall_timeout),
            .is_alerted = true,
            .waiting = NEVER};
        set.count++;
    }
    return set;
}

static void free_set(struct barrier_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        struct barrier *barrier = &set->barriers[i];
        remote_pool_free(barrier->pool);
        strings_free(&barrier->awaited);
        free(barrier->error);
        free(barrier->area);
        free(barrier->folder);
    }
    profiles_release(set->profiles);
    free(set->barriers);
    free(set->gates);
}

void host_barrier_stop(struct host_barrier *host_barrier)
{
    const struct barrier_set *set = &host_barrier->set;
    mutex_lock(&host_barrier->lock);
    for (size_t i = 0; i < set->count; i++) {
        set->barriers[i].is_stopped = true;
        remote_pool_stop(set->barriers[i].pool);
    }
    condition_broadcast(&host_barrier->changed);
    mutex_unlock(&host_barrier->lock);
    for (size_t i = 0; i < set->count; i++)
        thread_join(set->barriers[i].thread);
}

struct host_barrier *host_barrier_new(struct markers *markers, struct clock *clock)
{
    struct host_barrier *host_barrier = NEW(struct host_barrier);
    *host_barrier = (struct host_barrier){.markers = markers, .clock = clock, .alarm.ring = ring};
    mutex_init(&host_barrier->lock, LOCK_HOST_BARRIER);
    condition_init(&host_barrier->changed);
    return host_barrier;
}

void host_barrier_free(struct host_barrier *host_barrier)
{
    free_set(&host_barrier->set);
    free(host_barrier);
}

void host_barrier_set_profiles(struct host_barrier *host_barrier, struct profiles *profiles)
{
    struct barrier_set next = plan_set(host_barrier, profiles);
    host_barrier_stop(host_barrier);
    markers_set_gates(host_barrier->markers, next.gates, next.count, alert, host_barrier);
    GUARD(&host_barrier->lock);
    free_set(&host_barrier->set);
    host_barrier->set = next;
    for (size_t i = 0; i < next.count; i++)
        thread_start(&next.barriers[i].thread, "barrier", keep_gate, &next.barriers[i]);
}

void host_barrier_start(struct host_barrier *host_barrier)
{
    GUARD(&host_barrier->lock);
    host_barrier->has_started = true;
    condition_broadcast(&host_barrier->changed);
}

void host_barrier_describe(struct host_barrier *host_barrier, json_t *array)
{
    GUARD(&host_barrier->lock);
    for (size_t i = 0; i < host_barrier->set.count; i++) {
        const struct barrier *barrier = &host_barrier->set.barriers[i];
        if (barrier->waiting == NEVER && !barrier->error)
            continue;
        json_t *hosts = json_texts(&barrier->awaited);
        json_push(array, json_pack("{so so so so so}", "sink", json_text(barrier->profile->name),
                                   "destination", json_text(barrier->gate->destination), "deadline",
                                   json_time(barrier->waiting), "hosts", hosts, "error",
                                   json_text(barrier->error)));
    }
}
