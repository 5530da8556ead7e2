#include "mount/view/opens.h"

#include "base/hash.h"
#include "base/list.h"
#include "base/os/allowance.h"
#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/time/clock.h"
#include "state/shipment_rows.h"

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
struct view_opens {
    struct database *database;
    struct allowance *allowance;
    struct mutex lock; /* for what follows */
    struct hash paths, places;
    struct list ages;
    int64_t next_sweep;
};

static struct shipment_row row_of(const struct name_use *use)
{
    const char *name = path_name(use->path);
    return (struct shipment_row){.path = hash_text(use->path) | 1,
                                 .place = hash_mix(use->directory, hash_text(name)) | 1,
                                 .uid = use->uid,
                                 .version = use->version,
                                 .opened_at = use->now};
}

/* All users' records of the same path or place, for the caller to free. */
static struct records find(const struct view_opens *opens, const struct shipment_row *row)
{
    struct records found = {0};
    for (struct record *record = hash_first(&opens->paths, row->path); record;
         record = hash_next(&record->by_path))
        ARRAY_PUSH(&found, record);
    for (struct hash_link *link = hash_first(&opens->places, row->place); link;
         link = hash_next(link)) {
        struct record *record = CONTAINER_OF(link, struct record, by_place);
        if (record->row.path != row->path)
            ARRAY_PUSH(&found, record);
    }
    return found;
}

static struct record *find_exactly(const struct view_opens *opens, const struct shipment_row *row)
{
    struct record *record = hash_first(&opens->paths, row->path);
    while (record && (record->row.uid != row->uid || record->row.place != row->place))
        record = hash_next(&record->by_path);
    return record;
}

static void drop(struct view_opens *opens, struct record *record)
{
    hash_remove(&opens->paths, &record->by_path);
    hash_remove(&opens->places, &record->by_place);
    list_remove(&opens->ages, &record->by_age);
    allowance_give_back(opens->allowance, record->row.uid, record->row.path != UNRECORDED);
    free(record);
}

/* Returns what was stored, which past a limit is only that something was not. */
static struct shipment_row store(struct view_opens *opens, struct shipment_row row)
{
    struct record *record = find_exactly(opens, &row);
    if (!record && !allowance_take(opens->allowance, row.uid, row.path != UNRECORDED)) {
        row.path = row.place = UNRECORDED;
        record = find_exactly(opens, &row);
    }
    if (record) {
        list_remove(&opens->ages, &record->by_age);
    } else {
        record = NEW(struct record);
        hash_insert(&opens->paths, &record->by_path, row.path);
        hash_insert(&opens->places, &record->by_place, row.place);
    }
    list_append(&opens->ages, &record->by_age);
    record->row = row;
    return row;
}

static void expire(struct view_opens *opens, int64_t now)
{
    bool dropped = false;
    LIST_EACH (struct record, record, &opens->ages, by_age) {
        if (record->row.opened_at > now - DAY)
            break;
        drop(opens, record);
        dropped = true;
    }
    /* It reads the whole table. */
    if (dropped && now >= opens->next_sweep) {
        (void)shipment_rows_delete_until(opens->database, now - DAY);
        opens->next_sweep = now + HOUR;
    }
}

static void load(const struct shipment_row *row, void *opens)
{
    store(opens, *row);
}

int view_opens_new(struct database *database, int64_t per_user, int64_t total,
                   struct view_opens **opens)
{
    struct view_opens *made = NEW(struct view_opens);
    made->database = database;
    made->allowance = allowance_new("records of files opened in the view", per_user, total);
    mutex_init(&made->lock, LOCK_VIEW_OPENS);
    int result = shipment_rows_load(database, load, made);
    if (result < 0) {
        view_opens_free(made);
        return result;
    }
    *opens = made;
    return 0;
}

void view_opens_free(struct view_opens *opens)
{
    if (!opens)
        return;
    LIST_EACH (struct record, record, &opens->ages, by_age)
        free(record);
    hash_free(&opens->paths);
    hash_free(&opens->places);
    allowance_free(opens->allowance);
    free(opens);
}

static void erase(struct view_opens *opens, struct record *record)
{
    (void)shipment_row_delete(opens->database, &record->row);
    drop(opens, record);
}

void view_opens_note_open(struct view_opens *opens, const struct name_use *use)
{
    struct shipment_row row = row_of(use);
    GUARD(&opens->lock);
    expire(opens, use->now);
    struct records found = find(opens, &row);
    bool saved = false;
    for (size_t i = 0; i < found.count; i++) {
        const struct shipment_row *old = &found.items[i]->row;
        if (old->uid != row.uid)
            continue;
        if (old->path != row.path || old->place != row.place)
            erase(opens, found.items[i]);
        else /* Reading a file again and again costs one write a minute. */
            saved =
                old->version == row.version && old->opened_at / MINUTE == row.opened_at / MINUTE;
    }
    free(found.items);
    row = store(opens, row);
    if (!saved)
        (void)shipment_row_save(opens->database, &row);
}

bool view_opens_allow_removal(struct view_opens *opens, const struct name_use *use)
{
    const struct shipment_row row = row_of(use);
    struct {
        bool same, other;
    } own = {0}, others = {0};
    GUARD(&opens->lock);
    expire(opens, use->now);
    struct records found = find(opens, &row);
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
    return (others.same || !others.other) && !find_exactly(opens, &unrecorded);
}

void view_opens_note_removal(struct view_opens *opens, const struct name_use *use)
{
    const struct shipment_row row = row_of(use);
    GUARD(&opens->lock);
    struct records found = find(opens, &row);
    for (size_t i = 0; i < found.count; i++) {
        struct record *record = found.items[i];
        if (record->row.uid == row.uid) {
            erase(opens, record);
        } else if (record->row.version != 0) {
            /* That user may be about to remove it too, and must not hit the name's next file. */
            record->row.version = 0;
            (void)shipment_row_save(opens->database, &record->row);
        }
    }
    free(found.items);
}
