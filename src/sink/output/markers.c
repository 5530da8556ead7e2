#include "sink/output/markers.h"

#include <unistd.h>

#include "os/thread.h"
#include "sink/output/file.h"
#include "util/hash.h"

struct marker {
    struct named key;
    char *destination, *directory, *name;
    int64_t deadline;
    struct deadline timer; /* set while nothing holds it */
    unsigned holders;
    bool earned; /* a file has reached its directory */
};

struct markers {
    struct store *store;
    struct alarm alarm;
    pthread_mutex_t lock;
    struct hash table;
    struct heap timers;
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

static int make_local(struct store *store, const struct marker *marker)
{
    struct stat parent;
    AUTO_CLOSE int directory = places_open(&store->places, marker->directory);
    if (directory < 0 || fstat(directory, &parent) < 0)
        return directory == -ENOENT ? 0 : directory < 0 ? directory : last_error();
    AUTO_CLOSE int fd =
        checked_fd(openat(directory, marker->name, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd < 0)
        return fd == -EEXIST ? 0 : fd;
    int result = output_file_apply_owner(
        fd, (struct owner){parent.st_uid, parent.st_gid, parent.st_mode & 0644}, false);
    if (marker->directory[0] != '/')
        bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
    AUTO_FREE char *path = path_join(marker->directory, marker->name);
    bus_publish(store->bus, &(struct event){EVENT_PUBLISHED, path, 0, -1});
    return result < 0 ? result : places_sync(&store->places, directory);
}

static int queue_remote(struct store *store, const struct marker *marker)
{
    struct output_file file;
    output_file_init(store, &file, (struct owner){geteuid(), getegid(), 0600});
    file.row.stage = STAGE_MARKER;
    file.row.name = xstrdup(marker->name);
    file.row.other_name = xstrdup(marker->name);
    int result = output_file_aim(store, &file, marker->destination, marker->directory);
    if (result == 0)
        result = output_file_create(store, &file, NULL, NULL, &(unsigned){0});
    if (result == 0)
        result = output_file_sync(store, &file);
    if (result == 0)
        delivery_add(store->delivery, &file.row, &(struct stat){0}, false);
    output_file_destroy(store, &file);
    return result;
}

/* With the lock held throughout, so that no new file appears in the directory meanwhile. */
static void make_due(struct markers *markers)
{
    struct store *store = markers->store;
    int64_t now = clock_now(store->clock);
    for (struct deadline *due; (due = heap_pop_due(&markers->timers, now));) {
        struct marker *marker = CONTAINER_OF(due, struct marker, timer);
        struct marker_row row = row_of(marker);
        int result = *marker->destination ? queue_remote(store, marker) : make_local(store, marker);
        if (result == 0)
            result = marker_row_delete(store->database, &row);
        if (result == 0) {
            drop(markers, marker);
            continue;
        }
        log_limited(&store->failures, "cannot make %s/%s, and will try again: %s",
                    marker->directory, marker->name, error_text(result));
        heap_set(&markers->timers, &marker->timer, now + MINUTE);
    }
    clock_ring_by(store->clock, &markers->alarm, heap_earliest(&markers->timers));
}

static void ring(struct alarm *alarm)
{
    struct markers *markers = CONTAINER_OF(alarm, struct markers, alarm);
    GUARD(&markers->lock);
    make_due(markers);
}

static void take_row(const struct marker_row *row, void *markers)
{
    add(markers, row)->earned = true;
}

int markers_new(struct store *store, struct markers **markers)
{
    *markers = NEW(struct markers);
    (*markers)->store = store;
    (*markers)->alarm.ring = ring;
    mutex_init(&(*markers)->lock);
    return marker_rows_load(store->database, take_row, *markers);
}

void markers_start(struct markers *markers)
{
    GUARD(&markers->lock);
    HASH_EACH (struct marker, marker, &markers->table)
        if (marker->holders == 0)
            heap_set(&markers->timers, &marker->timer, marker->deadline);
    make_due(markers);
}

void markers_free(struct markers *markers)
{
    if (!markers)
        return;
    HASH_EACH (struct marker, marker, &markers->table)
        drop(markers, marker);
    hash_free(&markers->table);
    heap_free(&markers->timers);
    free(markers);
}

static struct marker *hold(struct markers *markers, const struct output_row *row)
{
    AUTO_FREE char *key = key_of(row->destination, row->final_directory);
    struct marker *marker = hash_find_name(&markers->table, key);
    if (marker) {
        marker->holders++;
        heap_set(&markers->timers, &marker->timer, NEVER);
    }
    return marker;
}

int markers_hold(struct markers *markers, const struct output_row *row, const char *name,
                 int64_t deadline, struct marker **marker)
{
    const struct marker_row wanted = {row->destination ? row->destination : "",
                                      row->final_directory, name, deadline};
    GUARD(&markers->lock);
    *marker = hold(markers, row);
    if (*marker && (*marker)->deadline >= deadline)
        return 0;
    int result = marker_row_save(markers->store->database, &wanted);
    if (result < 0)
        return result;
    if (!*marker) {
        *marker = add(markers, &wanted);
        (*marker)->holders = 1;
    }
    (*marker)->deadline = deadline;
    return 0;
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
    if (!marker->earned && marker_row_delete(markers->store->database, &row) == 0)
        drop(markers, marker);
    else
        heap_set(&markers->timers, &marker->timer, marker->deadline);
    make_due(markers);
}

void markers_withdraw(struct markers *markers, struct marker **marker)
{
    let_go(markers, marker, false);
}

void markers_release(struct markers *markers, struct marker **marker)
{
    let_go(markers, marker, true);
}
