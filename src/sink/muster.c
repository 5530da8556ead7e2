#include "sink/muster.h"

#include "delivery/carrier.h"
#include "delivery/host_progress.h"
#include "os/log.h"
#include "os/thread.h"
#include "time/timestamp.h"
#include "util/text.h"

/* One sink's gate, and the thread that keeps it. */
struct barrier {
    struct muster *muster;
    const struct profile *profile;
    const struct marker_gate *gate;
    char *area, *folder;
    struct remote_pool *pool;
    pthread_t thread;
    /* Under the muster's lock. */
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

struct muster {
    struct markers *markers;
    struct clock *clock;
    struct alarm alarm;
    struct log_limit failures;
    pthread_mutex_t lock; /* taken after the markers' */
    pthread_cond_t changed;
    struct barrier_set set;
    bool has_started;
};

static void alert(void *context)
{
    struct muster *muster = context;
    GUARD(&muster->lock);
    for (size_t i = 0; i < muster->set.count; i++)
        muster->set.barriers[i].is_alerted = true;
    condition_broadcast(&muster->changed);
}

static void ring(struct alarm *alarm)
{
    alert(CONTAINER_OF(alarm, struct muster, alarm));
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
    struct muster *muster = barrier->muster;
    int64_t done = markers_done_until(muster->markers, barrier->gate);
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
    int64_t waiting = markers_let_through(muster->markers, barrier->gate, agreed);
    GUARD(&muster->lock);
    barrier->waiting = waiting;
    strings_free(&barrier->awaited);
    for (size_t i = 0; waiting != NEVER && i < profile->hosts.count; i++) {
        const char *host = profile->hosts.items[i];
        if ((text_equals(host, profile->host) ? done : host_progress_time_of(progress, host)) <
            waiting)
            strings_add(&barrier->awaited, host);
    }
    /* Whether the others have yet to hear of all that is done here. */
    return deadline_after(profile, done) <= clock_now(muster->clock);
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
    struct muster *muster = barrier->muster;
    unsigned rounds = 0;
    GUARD(&muster->lock);
    for (int64_t next = NEVER; !barrier->is_stopped;) {
        if (!muster->has_started || (!barrier->is_alerted && monotonic_ms() < next)) {
            condition_wait_until(&muster->changed, &muster->lock, next);
            continue;
        }
        struct error error;
        rounds = barrier->is_alerted ? 1 : rounds + 1;
        barrier->is_alerted = false;
        mutex_unlock(&muster->lock);
        clock_ring_by(muster->clock, &muster->alarm,
                      deadline_after(barrier->profile, clock_now(muster->clock)));
        int result = remote_pool_run(barrier->pool, make_round, barrier, NULL, &error);
        mutex_lock(&muster->lock);
        replace_string(&barrier->error, result < 0 ? error.message : NULL);
        if (result < 0 && !barrier->is_stopped)
            log_limited(&muster->failures,
                        "cannot hear from the other hosts at %s, and will try again: %s",
                        barrier->gate->destination, error.message);
        next = result != 0 || barrier->waiting != NEVER
                   ? monotonic_ms() + backoff_ms(rounds, SECOND / 4, MINUTE / 4)
                   : NEVER;
    }
    return NULL;
}

static struct barrier_set plan_set(struct muster *muster, struct profiles *profiles)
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
            .muster = muster,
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

void muster_stop(struct muster *muster)
{
    const struct barrier_set *set = &muster->set;
    mutex_lock(&muster->lock);
    for (size_t i = 0; i < set->count; i++) {
        set->barriers[i].is_stopped = true;
        remote_pool_stop(set->barriers[i].pool);
    }
    condition_broadcast(&muster->changed);
    mutex_unlock(&muster->lock);
    for (size_t i = 0; i < set->count; i++)
        thread_join(set->barriers[i].thread);
}

struct muster *muster_new(struct markers *markers, struct clock *clock)
{
    struct muster *muster = NEW(struct muster);
    *muster = (struct muster){.markers = markers, .clock = clock, .alarm.ring = ring};
    mutex_init(&muster->lock);
    condition_init(&muster->changed);
    return muster;
}

void muster_free(struct muster *muster)
{
    free_set(&muster->set);
    free(muster);
}

void muster_set_profiles(struct muster *muster, struct profiles *profiles)
{
    struct barrier_set next = plan_set(muster, profiles);
    muster_stop(muster);
    markers_set_gates(muster->markers, next.gates, next.count, alert, muster);
    GUARD(&muster->lock);
    free_set(&muster->set);
    muster->set = next;
    for (size_t i = 0; i < next.count; i++)
        thread_start(&next.barriers[i].thread, "muster", keep_gate, &next.barriers[i]);
}

void muster_start(struct muster *muster)
{
    GUARD(&muster->lock);
    muster->has_started = true;
    condition_broadcast(&muster->changed);
}

void muster_describe(struct muster *muster, json_t *array)
{
    GUARD(&muster->lock);
    for (size_t i = 0; i < muster->set.count; i++) {
        const struct barrier *barrier = &muster->set.barriers[i];
        if (barrier->waiting == NEVER && !barrier->error)
            continue;
        json_t *hosts = json_texts(&barrier->awaited);
        json_push(array, json_pack("{so so so so so}", "sink", json_text(barrier->profile->name),
                                   "destination", json_text(barrier->gate->destination), "deadline",
                                   json_time(barrier->waiting), "hosts", hosts, "error",
                                   json_text(barrier->error)));
    }
}
