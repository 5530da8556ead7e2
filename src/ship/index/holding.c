/* Held files: those that were removed while they were owed, and stay in outboxes.
 *
 * A removal through the mount links the file into the held folder first. One underneath finds it
 * pinned, and it is served from the pin until a job has copied it there. The same job removes what
 * all have acknowledged, and lets the oldest go when the disk is down to its last tenth. */
#include "ship/index/index_private.h"

#include "base/text.h"

#define LOOK_EVERY (2 * SECOND)  /* at the disk, while anything is held */
#define PRUNE_AFTER (5 * SECOND) /* a shipper may still be in a directory that it has emptied */

enum { ROWS_AT_A_TIME = 256, DIGESTS_AT_A_TIME = 16 };

#define HELD SELECT_FILE_ROWS "INDEXED BY held WHERE state = 4 "

static bool needs_keeping(const struct file_row *row)
{
    return row->serial && row->owed && !row->marker && row->state != ROW_GONE;
}

static bool has_left_source(const struct file_row *row)
{
    return row->state == ROW_VANISHED || row->state == ROW_HELD;
}

static bool is_short_of_room(int fd)
{
    const struct disk_room room = disk_room_of(fd);
    return room.available < room.tenth;
}

static void run_soon(struct index *index, int64_t delay)
{
    struct holding *holding = &index->holding;
    if (!holding->is_queued)
        jobs_add(holding->jobs, &holding->job, delay);
    else if (delay == 0)
        jobs_hurry_one(holding->jobs, &holding->job);
    holding->is_queued = true;
}

static void release_later(struct index *index, const struct file_row *row)
{
    ARRAY_PUSH(&index->holding.released,
               ((struct file_row){.serial = row->serial, .modified_ns = row->modified_ns}));
    run_soon(index, 0);
}

void holding_follow(struct index *index, const struct file_row *before, const struct file_row *row)
{
    bool was_away = has_left_source(before) && before->owed;
    /* To free a removed file's blocks takes a while. */
    if ((was_away && !(needs_keeping(row) && has_left_source(row))) ||
        (before->owed && row->state == ROW_GONE))
        release_later(index, before);
    else if (before->owed && !needs_keeping(row))
        pins_remove(index->holding.pins, row->serial);
    if (needs_keeping(row) && !has_left_source(row))
        (void)pins_add(index->holding.pins, row); /* a refusal is logged */
}

static int check_version(const struct file_row *row, const struct source_file *file, int result)
{
    return result == 0 && (file->status.stat.st_size != row->size ||
                           timespec_ns(file->status.stat.st_mtim) != row->modified_ns)
               ? -ENOENT
               : result;
}

int holding_open(struct index *index, const struct file_row *row, struct source_file *file)
{
    int result = held_folder_find(&index->holding.folder, row, file);
    if (result == -ENOENT)
        result = pins_open(index->holding.pins, row, file);
    close_fd(&file->directory);
    file->status.stat.st_nlink = 1;
    return check_version(row, file, result);
}

static void note_directory(struct index *index, const char *path, int directory)
{
    struct holding *holding = &index->holding;
    if (holding->noted && path_is_beside(holding->noted, path))
        return;
    int result = held_folder_note_directory(&holding->folder, path, directory);
    if (result < 0)
        log_limited(&index->misses, "cannot note the directory of the held file %s: %s", path,
                    error_text(result));
    replace_string(&holding->noted, result < 0 ? NULL : path);
    holding->prune_at = monotonic_ms() + PRUNE_AFTER;
}

/* A writer may go on with a file that has been removed. */
static bool has_grown(const struct file_row *row, const struct source_file *file)
{
    const struct stat *status = &file->status.stat;
    return status->st_nlink == 0 &&
           (status->st_size > row->size ||
            (status->st_size == row->size && timespec_ns(status->st_mtim) != row->modified_ns));
}

/* For a row whose bytes are yet to be read. `file` has its present version, unless it is NULL. */
static void take_as_it_is(struct file_row *row, const struct source_file *file)
{
    if (file) {
        row->size = file->status.stat.st_size;
        row->modified_ns = timespec_ns(file->status.stat.st_mtim);
        row->disk_size = (int64_t)file->status.stat.st_blocks * 512;
        /* Its receipts, its copies and its name were those of other bytes. */
        row->id = hash_mix(row->id, source_file_version(&file->status)) | 1;
        row->has_copy = false;
        replace_string(&row->shown, NULL);
    }
    row->content = (struct content){0};
    row->key = match_key(row->path, &row->content.digest);
    row->unread = true;
}

static int follow_growth(struct index *index, struct file_row *row, const struct source_file *file)
{
    if (!has_grown(row, file) || !row->unread)
        return 0;
    AUTO_FILE_ROW struct file_row before = file_row_copy(row);
    take_as_it_is(row, file);
    digester_cancel(index->digester, row->serial);
    int result = index_change(index);
    return result < 0 ? result : file_row_save(index->database, &before, row);
}

int holding_begin(struct index *index, const struct file_row *before)
{
    AUTO_SOURCE_FILE struct source_file file;
    AUTO_SOURCE_FILE struct source_file pinned;
    (void)pins_open(index->holding.pins, before, &pinned);
    int result = holding_open(index, before, &file);
    if (!needs_keeping(before) ||
        (result == -ENOENT && (pinned.fd < 0 || !has_grown(before, &pinned))))
        return 0;
    note_directory(index, before->path, pinned.directory);
    AUTO_FILE_ROW struct file_row row = file_row_copy(before);
    row.state = ROW_HELD;
    if (result == -ENOENT || !row.key)
        take_as_it_is(&row, result == -ENOENT ? &pinned : NULL);
    if (row.unread)
        digester_cancel(index->digester, row.serial);
    ARRAY_PUSH(&index->holding.uncopied, row.serial);
    run_soon(index, 0);
    if ((result = index_change(index)) < 0 || (result = debts_settle(index, before, &row, -1)) < 0)
        return result;
    return 1;
}

static int find_leaving(struct index *index, const struct source_file *file, struct file_row *row)
{
    const struct file_id id = file->status.id;
    return file_row_find(index->database,
                         SELECT_FILE_ROWS
                         "INDEXED BY by_inode WHERE inode = ? AND file = ? AND size = ? AND "
                         "modified = ? AND +state < 3 ORDER BY +owed <> 0 DESC LIMIT 1",
                         PARAMETERS(INTEGER(id.inode), INTEGER(file_id_lasting_hash(id)),
                                    INTEGER(file->status.stat.st_size),
                                    INTEGER(timespec_ns(file->status.stat.st_mtim))),
                         row);
}

bool index_may_owe_unseen(struct index *index, const struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    return index->is_complete && consumer_config_covering(index->consumer_config, file->path) &&
           find_leaving(index, file, &row) == 0 && !row.serial;
}

void index_prepare_removal(struct index *index, const struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    if (!index->usable || find_leaving(index, file, &row) < 0 || !needs_keeping(&row))
        return;
    /* The link is no use to the next server without its row. */
    (void)index_check(index, index_commit(index));
    note_directory(index, file->path, file->directory);
    if (source_file_has_writer(file) || held_folder_link(&index->holding.folder, &row, file) < 0)
        (void)pins_add_leaving(index->holding.pins, &row, file); /* else it is missed */
}

void index_cancel_removal(struct index *index, const struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    GUARD(&index->lock);
    if (index->usable && find_leaving(index, file, &row) == 0 && needs_keeping(&row))
        held_folder_remove(&index->holding.folder, &row);
}

int holding_pin_all(struct index *index)
{
    AUTO_SERIALS struct serials owners = {0};
    int result = debts_list_owners(index, &owners);
    for (size_t i = 0; result == 0 && i < owners.count; i++) {
        bool has_room = true;
        for (int64_t after = 0; result == 0 && has_room && index_pause_for_others(index);) {
            AUTO_FILE_ROWS struct file_rows rows = {0};
            result = file_rows_find(
                index->database,
                SELECT_FILE_ROWS "INDEXED BY debts WHERE owed AND owner = ? AND serial > ? "
                                 "AND +state < 2 AND NOT marker ORDER BY serial LIMIT ?",
                PARAMETERS(INTEGER(owners.items[i]), INTEGER(after), INTEGER(ROWS_AT_A_TIME)),
                &rows);
            has_room = rows.count > 0;
            for (size_t at = 0; has_room && at < rows.count; at++) {
                has_room = pins_add(index->holding.pins, &rows.items[at]);
                after = rows.items[at].serial;
            }
        }
    }
    return result;
}

/* Checks one row against what is there for it. */
static int check_held(struct index *index, int64_t serial)
{
    AUTO_FILE_ROW struct file_row row = {0};
    AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
    int result = file_row_numbered(index->database, serial, &row);
    if (result < 0 ||
        (row.owed && (holding_open(index, &row, &file) != -ENOENT ||
                      (file.fd >= 0 && row.unread && file.status.stat.st_size > row.size)))) {
        ARRAY_PUSH(&index->holding.uncopied, serial);
        run_soon(index, 0);
        return result;
    }
    release_later(index, &row);
    return debts_give_up(index, &row, "is gone");
}

/* A file that no row tells of may be an only copy. */
static int check_stored(struct index *index)
{
    AUTO_FILE_ROWS struct file_rows stored = {0};
    size_t strangers = 0;
    int result = 0;
    held_folder_list(&index->holding.folder, &stored);
    for (size_t i = 0; result == 0 && i < stored.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        result = file_row_numbered(index->database, stored.items[i].serial, &row);
        if (!row.serial || row.modified_ns != stored.items[i].modified_ns)
            strangers++;
        else if (!has_left_source(&row))
            release_later(index, &row);
    }
    if (strangers > 0)
        log_warning("%zu held files are not in consumers.db, and are left in held/ of the state "
                    "folder or in " JOURNALS_NAME " of the source",
                    strangers);
    return result;
}

int holding_list(struct index *index, struct serials *held)
{
    return serials_find(index->database,
                        "SELECT serial AS value FROM files INDEXED BY held WHERE state = 4", NULL,
                        held);
}

int holding_reconcile(struct index *index)
{
    AUTO_SERIALS struct serials held = {0};
    AUTO_SERIALS struct serials pinned = {0};
    int result = holding_list(index, &held);
    for (size_t i = 0; result == 0 && i < held.count; i++)
        result = check_held(index, held.items[i]);
    pins_list(index->holding.pins, &pinned);
    for (size_t i = 0; result == 0 && i < pinned.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        if ((result = file_row_numbered(index->database, pinned.items[i], &row)) == 0 &&
            !needs_keeping(&row))
            pins_remove(index->holding.pins, pinned.items[i]);
    }
    return result < 0 ? result : check_stored(index);
}

int holding_end_pass(struct index *index)
{
    replace_string(&index->holding.noted, NULL);
    if (index->holding.has_unread)
        run_soon(index, 0);
    return pins_take_vacancy(index->holding.pins) ? holding_pin_all(index) : 0;
}

static int by_age(const void *a, const void *b)
{
    return ORDER_OF(((const struct file_row *)a)->modified_ns,
                    ((const struct file_row *)b)->modified_ns);
}

void holding_make_room(struct index *index)
{
    const struct held_folder *folder = &index->holding.folder;
    AUTO_FILE_ROWS struct file_rows stored = {0};
    pins_drop_removed(index->holding.pins, is_short_of_room);
    held_folder_list(folder, &stored);
    if (stored.count > 0)
        qsort(stored.items, stored.count, sizeof *stored.items, by_age);
    for (size_t i = 0; i < stored.count; i++) {
        const struct disk_room room = held_folder_room(folder);
        if (room.available >= room.tenth)
            break;
        held_folder_remove(folder, &stored.items[i]);
    }
}

/* The rest is the job's. Each of these may let go of the lock meanwhile. */

static void drop_pin(struct index *index, const struct file_row *row)
{
    AUTO_SOURCE_FILE struct source_file last;
    (void)pins_open(index->holding.pins, row,
                    &last); /* so that its blocks are freed with no lock */
    pins_remove(index->holding.pins, row->serial);
    mutex_unlock(&index->lock);
    source_file_close(&last);
    mutex_lock(&index->lock);
}

/* Only once the acknowledgement is durable, or a power cut would make the file a missed one. */
static int release(struct index *index)
{
    AUTO_FILE_ROWS struct file_rows released = index->holding.released;
    index->holding.released = (struct file_rows){0};
    int result = released.count > 0 ? index_commit(index) : 1;
    if (result != 0)
        return MIN(result, 0);
    mutex_unlock(&index->lock);
    result = database_sync(index->database);
    mutex_lock(&index->lock);
    for (size_t i = 0; result == 0 && i < released.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        AUTO_SOURCE_FILE struct source_file last = {.directory = -1, .fd = -1};
        result = file_row_numbered(index->database, released.items[i].serial, &row);
        if (result < 0 || (needs_keeping(&row) && has_left_source(&row)))
            continue;
        if (held_folder_find(&index->holding.folder, &released.items[i], &last) == 0)
            held_folder_remove(&index->holding.folder, &released.items[i]);
        if (!needs_keeping(&row))
            drop_pin(index, &row);
        mutex_unlock(&index->lock);
        source_file_close(&last);
        mutex_lock(&index->lock);
    }
    index->holding.prune_at = monotonic_ms() + PRUNE_AFTER;
    return result;
}

#define SHORT_OF_ROOM "was removed, and its disk is too full to hold it"

static int keep_last_tenth(struct index *index)
{
    const struct disk_room room = held_folder_room(&index->holding.folder);
    int result = 0;
    for (int64_t lacking = room.tenth - room.available; result == 0 && lacking > 0;) {
        AUTO_FILE_ROW struct file_row row = {0};
        result = file_row_find(index->database, HELD "ORDER BY modified LIMIT 1", NULL, &row);
        if (result < 0 || !row.serial)
            break;
        lacking -= row.disk_size;
        result = debts_give_up(index, &row, SHORT_OF_ROOM);
    }
    return result;
}

/* 1 if it is to be tried again: the pin takes no more room than the file did. */
static int copy_one(struct index *index, int64_t serial)
{
    struct holding *holding = &index->holding;
    AUTO_FILE_ROW struct file_row row = {0};
    AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
    int result = file_row_numbered(index->database, serial, &row);
    if (result < 0 || row.state != ROW_HELD)
        return result;
    if (held_folder_find(&holding->folder, &row, &file) == 0) {
        drop_pin(index, &row);
        return 0;
    }
    result = pins_open(holding->pins, &row, &file);
    if (result == 0 && row.unread && source_file_has_writer(&file) && !is_short_of_room(file.fd))
        return 1;
    if (result == 0 && (result = follow_growth(index, &row, &file)) < 0)
        return result;
    result = check_version(&row, &file, result);
    if (result == -ENOENT)
        return debts_give_up(index, &row, "was moved away and changed");
    if (result == 0 && is_short_of_room(file.fd))
        return debts_give_up(index, &row, SHORT_OF_ROOM);
    mutex_unlock(&index->lock);
    if (result == 0)
        result = held_folder_copy(&holding->folder, &row, &file,
                                  held_folder_room(&holding->folder).tenth);
    mutex_lock(&index->lock);
    if (result < 0 && result != -ENOSPC)
        log_limited(&index->misses, "cannot copy the held file %s, and will try again: %s",
                    row.path, error_text(result));
    if (result < 0)
        return 1;
    release_later(index, &row); /* in case it was acknowledged meanwhile */
    drop_pin(index, &row);
    return 0;
}

static int copy_pinned(struct index *index)
{
    AUTO_SERIALS struct serials serials = index->holding.uncopied;
    index->holding.uncopied = (struct serials){0};
    int result = 0;
    for (size_t i = 0; i < serials.count; i++) {
        int outcome =
            result < 0 || index->holding.is_stopping ? 1 : copy_one(index, serials.items[i]);
        if (outcome != 0)
            ARRAY_PUSH(&index->holding.uncopied, serials.items[i]);
        result = MIN(result, outcome);
    }
    return result;
}

/* For those that were removed before their turn to be read. */
static int digest_unread(struct index *index)
{
    AUTO_FILE_ROWS struct file_rows rows = {0};
    int result = file_rows_find(
        index->database,
        SELECT_FILE_ROWS "INDEXED BY held_unread WHERE state = 4 AND unread ORDER BY size LIMIT ?",
        PARAMETERS(INTEGER(DIGESTS_AT_A_TIME)), &rows);
    index->holding.has_unread = rows.count > 0;
    for (size_t i = 0; result == 0 && i < rows.count; i++) {
        AUTO_SOURCE_FILE struct source_file file;
        struct content content;
        if (holding_open(index, &rows.items[i], &file) < 0 || source_file_has_writer(&file) ||
            digester_ask(index->digester, rows.items[i].serial, &file, &content, &(int64_t){0}) !=
                DIGEST_READY)
            continue;
        run_soon(index, 0);
        return intake_identify_held(index, &rows.items[i], &file, &content);
    }
    return result;
}

static bool has_held_file(const char *directory, void *context)
{
    const struct index *index = context;
    int64_t found = 0;
    return query_value(index->database,
                       "SELECT 1 AS value FROM files INDEXED BY debts_by_folder WHERE folder = " FOLDER(?) " AND owed AND +state >= 2 LIMIT 1",
                       PARAMETERS(TEXT(directory)), &found) < 0 ||
           found;
}

static int update_held_files(struct index *index)
{
    struct holding *holding = &index->holding;
    int64_t any = 0;
    int result = keep_last_tenth(index);
    if (result < 0 || (result = release(index)) < 0 || (result = copy_pinned(index)) < 0 ||
        (result = digest_unread(index)) < 0 || (result = index_commit(index)) < 0)
        return result;
    if (monotonic_ms() >= holding->prune_at) {
        holding->prune_at = NEVER;
        replace_string(&holding->noted, NULL);
        held_folder_prune(&holding->folder, has_held_file, index);
    }
    result = query_value(index->database,
                         "SELECT 1 AS value FROM files INDEXED BY held WHERE state = 4 LIMIT 1",
                         NULL, &any);
    if (any || holding->prune_at != NEVER)
        run_soon(index, LOOK_EVERY);
    return result;
}

/* After a failure, the next whole pass finds what is left to do. */
static enum job_result run(struct job *job)
{
    struct index *index = CONTAINER_OF(job, struct index, holding.job);
    GUARD(&index->lock);
    const uint64_t changes = index->changes;
    index->holding.is_queued = false;
    if (index->usable)
        index_check(index, update_held_files(index));
    if (index->changes != changes) {
        index_notify(index);
        bus_publish(index->options.bus, &(struct event){.kind = EVENT_COUNTED, .fd = -1});
    }
    return JOB_DONE;
}

void holding_init(struct index *index)
{
    const struct index_options *options = &index->options;
    index->holding =
        (struct holding){.folder = {options->state_path, options->instance, options->source},
                         .pins = pins_new(options->source),
                         .jobs = jobs_new((struct jobs_options){.name = "hold", .threads = 1}),
                         .job.run = run,
                         .prune_at = NEVER};
}

/* The pins end with the mount. The next finds a copy also for a row that it has yet to lose. */
static void copy_removed(struct index *index)
{
    AUTO_SERIALS struct serials serials = {0};
    pins_list(index->holding.pins, &serials);
    for (size_t i = 0; i < serials.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        AUTO_SOURCE_FILE struct source_file stored = {.directory = -1, .fd = -1};
        AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
        if (file_row_numbered(index->database, serials.items[i], &row) < 0 ||
            !needs_keeping(&row) || pins_open(index->holding.pins, &row, &file) < 0 ||
            follow_growth(index, &row, &file) < 0 || index_commit(index) < 0 ||
            check_version(&row, &file, 0) < 0 ||
            (file.status.stat.st_nlink > 0 && !has_left_source(&row)) ||
            held_folder_find(&index->holding.folder, &row, &stored) == 0)
            continue;
        note_directory(index, row.path, file.directory);
        int result = held_folder_copy(&index->holding.folder, &row, &file, 0);
        if (result < 0)
            log_error("cannot hold %s until the next mount: %s", row.path, error_text(result));
    }
}

void holding_stop(struct index *index)
{
    index->holding.is_stopping = true;
    jobs_cancel(index->holding.jobs);
    jobs_stop(index->holding.jobs);
}

void holding_free(struct index *index)
{
    struct holding *holding = &index->holding;
    holding_stop(index);
    mutex_lock(&index->lock);
    if (index->usable && release(index) == 0)
        copy_removed(index);
    mutex_unlock(&index->lock);
    jobs_free(holding->jobs);
    pins_free(holding->pins);
    file_rows_free(&holding->released);
    serials_free(&holding->uncopied);
    free(holding->noted);
}
