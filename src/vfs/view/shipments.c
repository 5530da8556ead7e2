#include "vfs/view/shipments.h"

#include "os/allowance.h"
#include "os/files.h"
#include "os/thread.h"
#include "state/shipment_rows.h"
#include "time/clock.h"
#include "util/hash.h"
#include "util/list.h"

/* The path and place of a record which says that some opens of its user have gone unrecorded. No
 * name has this hash, since those are odd. */
enum { UNRECORDED = 0 };

struct record {
    struct hash_link by_path, by_place;
    struct list_link by_age;
    struct shipment_row row;
};

struct records {
    struct record **items;
    size_t count, capacity;
};

/* A failure of the database is logged there, and costs only the next mount's memory of a name. */
struct shipments {
    struct database *database;
    struct allowance *allowance;
    pthread_mutex_t lock; /* for what follows; taken before the database's */
    struct hash paths, places;
    struct list ages;
    int64_t next_sweep;
};

static struct shipment_row row_of(const struct shipment *shipment)
{
    const char *name = path_name(shipment->path);
    return (struct shipment_row){.path = hash_text(shipment->path) | 1,
                                 .place = hash_mix(shipment->directory, hash_text(name)) | 1,
                                 .uid = shipment->uid,
                                 .version = shipment->version,
                                 .opened_at = shipment->now};
}

/* All users' records of the same path or place, for the caller to free. */
static struct records find(const struct shipments *shipments, const struct shipment_row *row)
{
    struct records found = {0};
    for (struct record *record = hash_first(&shipments->paths, row->path); record;
         record = hash_next(&record->by_path))
        ARRAY_PUSH(&found, record);
    for (struct hash_link *link = hash_first(&shipments->places, row->place); link;
         link = hash_next(link)) {
        struct record *record = CONTAINER_OF(link, struct record, by_place);
        if (record->row.path != row->path)
            ARRAY_PUSH(&found, record);
    }
    return found;
}

static struct record *find_exactly(const struct shipments *shipments,
                                   const struct shipment_row *row)
{
    struct record *record = hash_first(&shipments->paths, row->path);
    while (record && (record->row.uid != row->uid || record->row.place != row->place))
        record = hash_next(&record->by_path);
    return record;
}

static void drop(struct shipments *shipments, struct record *record)
{
    hash_remove(&shipments->paths, &record->by_path);
    hash_remove(&shipments->places, &record->by_place);
    list_remove(&shipments->ages, &record->by_age);
    allowance_give_back(shipments->allowance, record->row.uid, record->row.path != UNRECORDED);
    free(record);
}

/* Returns what was stored, which past a limit is only that something was not. */
static struct shipment_row store(struct shipments *shipments, struct shipment_row row)
{
    struct record *record = find_exactly(shipments, &row);
    if (!record && !allowance_take(shipments->allowance, row.uid, row.path != UNRECORDED)) {
        row.path = row.place = UNRECORDED;
        record = find_exactly(shipments, &row);
    }
    if (record) {
        list_remove(&shipments->ages, &record->by_age);
    } else {
        record = NEW(struct record);
        hash_insert(&shipments->paths, &record->by_path, row.path);
        hash_insert(&shipments->places, &record->by_place, row.place);
    }
    list_append(&shipments->ages, &record->by_age);
    record->row = row;
    return row;
}

static void expire(struct shipments *shipments, int64_t now)
{
    bool dropped = false;
    LIST_EACH (struct record, record, &shipments->ages, by_age) {
        if (record->row.opened_at > now - DAY)
            break;
        drop(shipments, record);
        dropped = true;
    }
    /* It reads the whole table. */
    if (dropped && now >= shipments->next_sweep) {
        (void)shipment_rows_delete_until(shipments->database, now - DAY);
        shipments->next_sweep = now + HOUR;
    }
}

static void load(const struct shipment_row *row, void *shipments)
{
    store(shipments, *row);
}

int shipments_new(struct database *database, int64_t per_user, int64_t total,
                  struct shipments **shipments)
{
    struct shipments *made = NEW(struct shipments);
    made->database = database;
    made->allowance = allowance_new("records of files opened in the view", per_user, total);
    mutex_init(&made->lock);
    int result = shipment_rows_load(database, load, made);
    if (result < 0) {
        shipments_free(made);
        return result;
    }
    *shipments = made;
    return 0;
}

void shipments_free(struct shipments *shipments)
{
    if (!shipments)
        return;
    LIST_EACH (struct record, record, &shipments->ages, by_age)
        free(record);
    hash_free(&shipments->paths);
    hash_free(&shipments->places);
    allowance_free(shipments->allowance);
    free(shipments);
}

static void erase(struct shipments *shipments, struct record *record)
{
    (void)shipment_row_delete(shipments->database, &record->row);
    drop(shipments, record);
}

void shipments_note_open(struct shipments *shipments, const struct shipment *shipment)
{
    struct shipment_row row = row_of(shipment);
    GUARD(&shipments->lock);
    expire(shipments, shipment->now);
    struct records found = find(shipments, &row);
    bool saved = false;
    for (size_t i = 0; i < found.count; i++) {
        const struct shipment_row *old = &found.items[i]->row;
        if (old->uid != row.uid)
            continue;
        if (old->path != row.path || old->place != row.place)
            erase(shipments, found.items[i]);
        else /* Reading a file again and again costs one write a minute. */
            saved =
                old->version == row.version && old->opened_at / MINUTE == row.opened_at / MINUTE;
    }
    free(found.items);
    row = store(shipments, row);
    if (!saved)
        (void)shipment_row_save(shipments->database, &row);
}

bool shipments_allow_removal(struct shipments *shipments, const struct shipment *shipment)
{
    const struct shipment_row row = row_of(shipment);
    struct {
        bool same, other;
    } own = {0}, others = {0};
    GUARD(&shipments->lock);
    expire(shipments, shipment->now);
    struct records found = find(shipments, &row);
    for (size_t i = 0; i < found.count; i++) {
        const struct shipment_row *old = &found.items[i]->row;
        bool same = old->version == row.version;
        own.same |= old->uid == row.uid && same;
        own.other |= old->uid == row.uid && !same;
        others.same |= old->uid != row.uid && same;
        others.other |= old->uid != row.uid && !same && old->version != 0;
    }
    free(found.items);
    if (own.same || own.other)
        return !own.other;
    const struct shipment_row unrecorded = {
        .path = UNRECORDED, .place = UNRECORDED, .uid = row.uid};
    return (others.same || !others.other) && !find_exactly(shipments, &unrecorded);
}

void shipments_note_removal(struct shipments *shipments, const struct shipment *shipment)
{
    const struct shipment_row row = row_of(shipment);
    GUARD(&shipments->lock);
    struct records found = find(shipments, &row);
    for (size_t i = 0; i < found.count; i++) {
        struct record *record = found.items[i];
        if (record->row.uid == row.uid) {
            erase(shipments, record);
        } else if (record->row.version != 0) {
            /* That user may be about to remove it too, and must not hit the name's next file. */
            record->row.version = 0;
            (void)shipment_row_save(shipments->database, &record->row);
        }
    }
    free(found.items);
}
