#include "sink/output/markers.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/timed_job.h"
#include "sink/output/temporary.h"

struct marker {
    struct named key;
    char *destination, *directory, *name;
    int64_t deadline;
    struct deadline timer; /* set while nothing holds it */
    unsigned holders;
    bool earned; /* a file has reached its directory */
    bool making;
};

struct markers {
    const struct store *store;
    struct timed_job *timed_job;
    struct log_limit failures;
    struct mutex lock;
    pthread_cond_t made;
    struct hash table;
    struct heap timers;
    const struct marker_gate *gates;
    size_t gate_count;
    void (*alert)(void *context);
    void *context;
};

static char *key_of(const char *destination, const char *directory)
{
    return xasprintf("%s\n%s", destination ? destination : "", directory);
}

static struct marker_row row_of(const struct marker *marker)
{
    return (struct marker_row){marker->destination, marker->directory, marker->name,
                               marker->deadline};
}

static struct marker *add(struct markers *markers, const struct marker_row *row)
{
    AUTO_FREE char *key = key_of(row->destination, row->directory);
    struct marker *marker = NEW(struct marker);
    *marker = (struct marker){.destination = xstrdup(row->destination),
                              .directory = xstrdup(row->directory),
                              .name = xstrdup(row->name),
                              .deadline = row->deadline};
    hash_insert_name(&markers->table, &marker->key, key);
    return marker;
}

static void drop(struct markers *markers, struct marker *marker)
{
    heap_set(&markers->timers, &marker->timer, NEVER);
    hash_remove_name(&markers->table, &marker->key);
    free(marker->destination);
    free(marker->directory);
    free(marker->name);
    free(marker);
}

static int make_local(const struct store *store, const struct marker *marker)
{
    struct stat parent;
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, marker->directory);
    if (directory < 0 || fstat(directory, &parent) < 0)
        return directory == -ENOENT ? 0 : directory < 0 ? directory : last_error();
    AUTO_CLOSE int fd =
        checked_fd(openat(directory, marker->name, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd < 0)
        return fd == -EEXIST ? 0 : fd;
    int result =
        apply_owner(fd, (struct owner){parent.st_uid, parent.st_gid, parent.st_mode & 0644}, false);
    if (marker->directory[0] != '/')
        bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
    AUTO_FREE char *path = path_join(marker->directory, marker->name);
    bus_publish(store->bus,
                &(struct event){.kind = EVENT_PUBLISHED, .path = path, .size = 0, .fd = -1});
    return result < 0 ? result : output_dirs_sync(store->dirs, marker->directory);
}

static int queue_remote(const struct store *store, const struct marker *marker,
                        enum output_phase stage)
{
    struct output_row row = temporary_new_row(store);
    row.stage = stage;
    row.name = xstrdup(marker->name);
    row.other_name = xstrdup(marker->name);
    (void)temporary_aim(store, &row, marker->destination, marker->directory); /* never reserved */
    AUTO_CLOSE int fd =
        temporary_create(store, &row, 0, (struct owner){geteuid(), getegid(), 0600}, NULL, NULL);
    int result = fd < 0 ? fd : output_dirs_sync(store->dirs, row.directory);
    if (result == 0)
        delivery_add(store->delivery, &row, &(struct stat){0}, false);
    output_row_free(&row);
    return result;
}

/* Lets go of the lock meanwhile. No new file appears in its directory until it is done. */
static void make(struct markers *markers, struct marker *marker)
{
    const struct store *store = markers->store;
    const struct marker_row row = row_of(marker);
    ASSERT(marker->holders == 0 && !marker->making);
    marker->making = true;
    mutex_unlock(&markers->lock);
    int result = *marker->destination ? queue_remote(store, marker, PHASE_MARKER)
                                      : make_local(store, marker);
    if (result == 0)
        result = marker_row_delete(store->database, &row);
    mutex_lock(&markers->lock);
    marker->making = false;
    condition_broadcast(&markers->made);
    if (result == 0) {
        drop(markers, marker);
        return;
    }
    log_limited(&markers->failures, "cannot make %s/%s, and will try again: %s", marker->directory,
                marker->name, error_text(result));
    heap_set(&markers->timers, &marker->timer, clock_now(store->clock) + MINUTE);
    timed_job_run_by(markers->timed_job, marker->timer.when);
}

static bool is_behind(const struct marker *marker, const struct marker_gate *gate)
{
    return text_equals(marker->destination, gate->destination) &&
           text_equals(marker->name, gate->name) &&
           (!*gate->area || path_below(gate->area, marker->directory));
}

/* True if it is behind a gate, whose keeper has now been told. */
static bool alert_gate(const struct markers *markers, const struct marker *marker)
{
    for (size_t i = 0; i < markers->gate_count; i++) {
        if (is_behind(marker, &markers->gates[i])) {
            markers->alert(markers->context);
            return true;
        }
    }
    return false;
}

static void fall_due(struct markers *markers, struct marker *marker)
{
    if (!alert_gate(markers, marker))
        make(markers, marker);
}

static void make_due(void *context)
{
    struct markers *markers = context;
    GUARD(&markers->lock);
    for (struct deadline *due; (due = heap_pop_due(&markers->timers, store_time(markers->store)));)
        fall_due(markers, CONTAINER_OF(due, struct marker, timer));
    timed_job_run_by(markers->timed_job,
                     store_next_look(markers->store, heap_earliest(&markers->timers)));
}

static void take_row(const struct marker_row *row, void *markers)
{
    add(markers, row)->earned = true;
}

void markers_free(struct markers *markers)
{
    timed_job_free(markers->timed_job);
    HASH_EACH (struct marker, marker, &markers->table)
        drop(markers, marker);
    hash_free(&markers->table);
    heap_free(&markers->timers);
    free(markers);
}

int markers_new(const struct store *store, struct markers **markers)
{
    struct markers *made = NEW(struct markers);
    made->store = store;
    made->timed_job = timed_job_new(store->clock, "markers", make_due, made);
    mutex_init(&made->lock, LOCK_MARKERS);
    condition_init(&made->made);
    int result = marker_rows_load(store->database, take_row, made);
    if (result < 0)
        markers_free(made);
    else
        *markers = made;
    return result;
}

static void set_timers(struct markers *markers)
{
    HASH_EACH (struct marker, marker, &markers->table)
        if (marker->holders == 0 && !marker->making)
            heap_set(&markers->timers, &marker->timer, marker->deadline);
}

void markers_start(struct markers *markers)
{
    mutex_lock(&markers->lock);
    set_timers(markers);
    mutex_unlock(&markers->lock);
    make_due(markers);
}

static struct marker *hold(struct markers *markers, const struct output_row *row)
{
    AUTO_FREE char *key = key_of(row->destination, row->final_directory);
    struct marker *marker = NULL;
    while ((marker = hash_find_name(&markers->table, key)) && marker->making)
        condition_wait(&markers->made, &markers->lock);
    if (marker) {
        marker->holders++;
        heap_set(&markers->timers, &marker->timer, NEVER);
    }
    return marker;
}

/* 1 if one stood there, else 0. A file with bytes in it is no marker. */
static int remove_local(const struct store *store, const struct marker *marker)
{
    struct file_status status;
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, marker->directory);
    if (directory < 0 || file_status_at(directory, marker->name, &status) < 0 ||
        !S_ISREG(status.stat.st_mode) || status.stat.st_size > 0)
        return 0;
    /* Or after a power cut no one would know to make it again. */
    int result = database_sync(store->database);
    if (result == 0 && (unlinkat(directory, marker->name, 0) < 0 || fsync(directory) < 0))
        result = last_error();
    return result < 0 && result != -ENOENT ? result : 1;
}

/* For a directory that is getting an open file, and had none. Lets go of the lock meanwhile. */
static int take_down(struct markers *markers, struct marker *marker)
{
    const struct store *store = markers->store;
    bool is_remote = *marker->destination;
    if (is_remote && marker->deadline > store_time(store))
        return 0;
    marker->making = true;
    mutex_unlock(&markers->lock);
    int result =
        is_remote ? queue_remote(store, marker, PHASE_UNMARK) : remove_local(store, marker);
    mutex_lock(&markers->lock);
    marker->making = false;
    marker->earned |= is_remote || result != 0;
    condition_broadcast(&markers->made);
    (void)alert_gate(markers, marker);
    return MIN(result, 0);
}

int markers_hold(struct markers *markers, const struct output_row *row, const char *name,
                 int64_t deadline, struct marker **marker)
{
    const struct marker_row wanted = {row->destination ? row->destination : "",
                                      row->final_directory, name, deadline};
    GUARD(&markers->lock);
    *marker = hold(markers, row);
    if (!*marker || (*marker)->deadline < deadline) {
        int result = marker_row_save(markers->store->database, &wanted);
        if (result < 0)
            return result;
        if (!*marker) {
            *marker = add(markers, &wanted);
            (*marker)->holders = 1;
        }
        (*marker)->deadline = deadline;
    }
    return (*marker)->holders == 1 ? take_down(markers, *marker) : 0;
}

struct marker *markers_hold_known(struct markers *markers, const struct output_row *row)
{
    GUARD(&markers->lock);
    return hold(markers, row);
}

static void let_go(struct markers *markers, struct marker **slot, bool earned)
{
    struct marker *marker = *slot;
    if (!marker)
        return;
    *slot = NULL;
    GUARD(&markers->lock);
    struct marker_row row = row_of(marker);
    marker->earned |= earned;
    if (--marker->holders > 0)
        return;
    if (!marker->earned && marker_row_delete(markers->store->database, &row) == 0) {
        drop(markers, marker);
    } else if (marker->deadline <= store_time(markers->store)) {
        fall_due(markers, marker);
    } else {
        heap_set(&markers->timers, &marker->timer, marker->deadline);
        timed_job_run_by(markers->timed_job, marker->deadline);
    }
}

void markers_withdraw(struct markers *markers, struct marker **marker)
{
    let_go(markers, marker, false);
}

void markers_release(struct markers *markers, struct marker **marker)
{
    let_go(markers, marker, true);
}

void markers_set_gates(struct markers *markers, const struct marker_gate *gates, size_t count,
                       void (*alert)(void *context), void *context)
{
    GUARD(&markers->lock);
    bool had_gates = markers->gate_count > 0;
    markers->gates = gates;
    markers->gate_count = count;
    markers->alert = alert;
    markers->context = context;
    if (!had_gates)
        return;
    set_timers(markers); /* of those that were waiting */
    timed_job_run_by(markers->timed_job, heap_earliest(&markers->timers));
}

static bool is_done_here(const struct markers *markers, const struct marker *marker, int64_t now)
{
    return marker->holders == 0 && marker->deadline <= now &&
           !delivery_has_directory(markers->store->delivery, marker->destination,
                                   marker->directory);
}

int64_t markers_done_until(struct markers *markers, const struct marker_gate *gate)
{
    GUARD(&markers->lock);
    const int64_t now = store_time(markers->store);
    int64_t until = now;
    HASH_EACH (struct marker, marker, &markers->table)
        if (is_behind(marker, gate) && !is_done_here(markers, marker, now))
            until = MIN(until, marker->deadline - 1);
    return until;
}

int64_t markers_let_through(struct markers *markers, const struct marker_gate *gate, int64_t agreed)
{
    AUTO_STRINGS struct strings keys = {0}; /* since the table changes while one is made */
    int64_t earliest = NEVER;
    GUARD(&markers->lock);
    const int64_t now = store_time(markers->store);
    HASH_EACH (struct marker, marker, &markers->table)
        if (is_behind(marker, gate) && marker->deadline <= now)
            strings_add(&keys, marker->key.name);
    for (size_t i = 0; i < keys.count; i++) {
        struct marker *marker = hash_find_name(&markers->table, keys.items[i]);
        if (marker && marker->deadline <= agreed && !marker->making &&
            is_done_here(markers, marker, now)) {
            heap_set(&markers->timers, &marker->timer, NEVER);
            make(markers, marker);
        } else if (marker) {
            earliest = MIN(earliest, marker->deadline);
        }
    }
    return earliest;
}
