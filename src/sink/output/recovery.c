#include "sink/output/recovery.h"

#include <sys/mman.h>
#include <unistd.h>

#include "sink/output/names.h"
#include "sink/output/strays.h"
#include "sink/output/torn.h"
#include "util/text.h"

/* A held record that was never synced. A power cut may have kept both it and its later write. */
struct doubt {
    int64_t id;
    uid_t owner;
    struct buffer bytes;
};

struct recovery {
    struct outputs *outputs;
    struct store *store;
    bool machine_restarted;
    ARRAY(struct output_row) rows;
    ARRAY(struct doubt) doubts;
    ARRAY(struct output *) mended;
    struct hash known; /* the paths of the files that a row accounts for */
    int failure;
};

static void take_row(struct output_row *row, void *context)
{
    struct recovery *recovery = context;
    /* The state folder may have been moved. */
    if (row->directory[0] == '/' && text_equals(path_name(row->directory), SPOOL_NAME))
        replace_string(&row->directory, recovery->store->spool);
    ARRAY_PUSH(&recovery->rows, *row);
}

/* False if it was known already. */
static bool note_known(struct recovery *recovery, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    if (hash_find_name(&recovery->known, path))
        return false;
    hash_insert_name(&recovery->known, NEW(struct named), path);
    return true;
}

static void note_backlog(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    if (row->backlog)
        note_known(recovery, recovery->store->spool, row->backlog);
}

static void note_doubt(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    if (!recovery->machine_restarted || (row->flags & HELD_DURABLE))
        return;
    struct doubt doubt = {.id = row->id, .owner = row->owner.uid};
    int result = held_row_bytes(recovery->store->database, row->id, &doubt.bytes);
    recovery->failure = MIN(recovery->failure, result);
    ARRAY_PUSH(&recovery->doubts, doubt);
}

static int drop_held(struct database *database, int64_t id)
{
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : held_row_delete(database, id));
}

/* Drops the doubtful records that the file has, among those that its row knows nothing of. */
static int settle_doubts(const struct recovery *recovery, const struct output_row *row,
                         struct slice records, uid_t owner)
{
    struct slice unknown = slice_from(records, MIN(records.size, (size_t)row->kept));
    int result = 0;
    for (size_t i = 0; i < recovery->doubts.count && result == 0; i++) {
        const struct doubt *doubt = &recovery->doubts.items[i];
        struct slice record = slice_skip_bom(buffer_slice(&doubt->bytes));
        if (doubt->owner == owner && memmem(unknown.data, unknown.size, record.data, record.size))
            result = drop_held(recovery->store->database, doubt->id);
    }
    return result;
}

static int set_tail_aside(struct recovery *recovery, const struct output_row *row,
                          const struct stat *status, struct slice torn)
{
    struct store *store = recovery->store;
    struct output *tail = output_new(recovery->outputs);
    struct output_file *file = &tail->file;
    output_file_init(store, file, (struct owner){status->st_uid, status->st_gid, status->st_mode});
    name_by_parts(&file->row, "torn", "");
    int result = output_file_aim(store, file, row->destination,
                                 row->error_directory ? row->error_directory : "errors");
    if (result == 0)
        result = output_file_create(store, file, "torn", "", &(unsigned){0});
    int to = result < 0 ? result : output_file_pin(store, file);
    if (to < 0) {
        output_free(tail);
        return to;
    }
    result = write_all(to, torn.data, torn.size);
    output_file_unpin(store, file);
    if (result == 0)
        result = output_file_sync(store, file);
    log_warning("the torn end of %s/%s goes to %s", row->directory, row->temporary,
                file->row.final_directory);
    ARRAY_PUSH(&recovery->mended, tail);
    return result;
}

/* Whether the file got its final name just before the crash. */
static bool was_renamed(struct store *store, const struct output_row *row)
{
    AUTO_CLOSE int directory =
        row->destination ? -1 : places_open(&store->places, row->final_directory);
    const char *names[] = {row->name, row->other_name};
    for (size_t i = 0; directory >= 0 && i < COUNT_OF(names); i++) {
        struct file_status status;
        AUTO_CLOSE int fd = open_beneath(directory, names[i], O_PATH);
        if (fd < 0 || file_status_at(fd, "", &status) < 0 ||
            output_identity(&status) != row->identity)
            continue;
        if (row->final_directory[0] != '/')
            bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
        return true;
    }
    return false;
}

/* Whether another file under the row's temporary name may be the row's own, restored from a backup.
 * A hard link could be to anything, and a power cut can lose the row of a later file. */
static bool may_be_restored(const struct recovery *recovery, const struct output_row *row,
                            const struct stat *status)
{
    bool name_is_reused = row->framed && !row->destination;
    return status->st_nlink == 1 &&
           (row->identity == 0 || !name_is_reused || !recovery->machine_restarted);
}

static int cut_torn_end(struct recovery *recovery, struct output *output, int fd,
                        const struct stat *status)
{
    const struct output_row *row = &output->file.row;
    size_t size = (size_t)status->st_size;
    if (size == 0)
        return 0;
    char *content = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (content == MAP_FAILED)
        return last_error();
    struct tear tear = tear_find(row, (struct slice){content, size}, recovery->machine_restarted);
    const struct slice torn = {content + tear.whole, tear.accepted - tear.whole};
    int result = torn.size > 0 ? set_tail_aside(recovery, row, status, torn) : 0;
    if (result == 0)
        result =
            settle_doubts(recovery, row, (struct slice){content, tear.accepted}, status->st_uid);
    (void)munmap(content, size); /* fails only for a wrong address */
    output->extent.size = (int64_t)tear.whole;
    return result < 0 || tear.whole == size ? result : checked(ftruncate(fd, (off_t)tear.whole));
}

/* 1 if there is something to publish. */
static int mend(struct recovery *recovery, struct output *output)
{
    struct store *store = recovery->store;
    struct output_row *row = &output->file.row;
    struct file_status status;
    if (was_renamed(store, row))
        return 0;
    AUTO_CLOSE int directory = places_open(&store->places, row->directory);
    AUTO_CLOSE int fd = directory < 0 ? directory : output_open(directory, row->temporary, &status);
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
    if (output_identity(&status) != row->identity && !may_be_restored(recovery, row, &status.stat))
        return 0;
    bool never_written = row->identity == 0 || row->framed;
    row->identity = output_identity(&status);
    int result = cut_torn_end(recovery, output, fd, &status.stat);
    return result < 0 ? result : output->extent.size > 0 || !never_written;
}

static void requeue(struct store *store, struct output_row *row)
{
    struct stat status;
    AUTO_FREE char *path = path_join(store->spool, row->temporary);
    if (lstat(path, &status) < 0)
        status = (struct stat){0}; /* delivery looks again, and reports it */
    spool_adjust(store->count, status.st_size);
    delivery_add(store->delivery, row, &status, true);
}

/* `superseded` says that a later row has the same temporary name, so the file there is not ours. */
static void recover(struct recovery *recovery, struct output_row *row, bool superseded)
{
    struct store *store = recovery->store;
    if (row->stage == STAGE_QUEUED || row->stage == STAGE_MARKER) {
        requeue(store, row);
        return;
    }
    struct output *output = output_new(recovery->outputs);
    struct output_file *file = &output->file;
    file->row = *row;
    *row = (struct output_row){0};
    if (superseded)
        file->row.identity = 0;
    int result = file->row.stage == STAGE_COPIED ? 1 : superseded ? 0 : mend(recovery, output);
    if (result > 0) {
        file->marker = markers_hold_known(store->markers, &file->row);
        ARRAY_PUSH(&recovery->mended, output);
        return;
    }
    if (result == 0) {
        output_file_discard(store, file);
    } else {
        log_error("cannot recover %s/%s, which is left for the next mount: %s", file->row.directory,
                  file->row.temporary, error_text(result));
        markers_hold_known(store->markers, &file->row);
    }
    output_free(output);
}

static void recover_rows(struct recovery *recovery)
{
    size_t count = recovery->rows.count;
    AUTO_FREE bool *superseded = xcalloc(count, sizeof *superseded);
    for (size_t i = count; i-- > 0;)
        superseded[i] = !note_known(recovery, recovery->rows.items[i].directory,
                                    recovery->rows.items[i].temporary);
    for (size_t i = 0; i < count; i++)
        recover(recovery, &recovery->rows.items[i], superseded[i]);
}

static void forget_rows(struct recovery *recovery)
{
    for (size_t i = 0; i < recovery->rows.count; i++)
        output_row_free(&recovery->rows.items[i]);
    recovery->rows.count = 0;
    HASH_EACH (struct named, path, &recovery->known) {
        free(path->name);
        free(path);
    }
    hash_free(&recovery->known);
    recovery->known = (struct hash){0};
}

static void note_row(struct output_row *row, void *context)
{
    struct recovery *recovery = context;
    take_row(row, recovery);
    row = &recovery->rows.items[recovery->rows.count - 1];
    AUTO_FREE char *copy = name_of_copy(row);
    note_known(recovery, row->directory, row->temporary);
    note_known(recovery, row->destination ? recovery->store->spool : row->final_directory, copy);
}

static void adopt_stray(struct output_row *row, void *recovery)
{
    recover(recovery, row, false);
}

/* A stray has no row: the state folder was lost, or a power cut lost the row. */
static int recover_strays(struct recovery *recovery, const struct profiles *profiles,
                          size_t *stranded)
{
    struct database *database = recovery->store->database;
    enum census census = CENSUS_UNKNOWN;
    int result = census_load(database, &census);
    if (result < 0 || census == CENSUS_COMPLETE ||
        (census == CENSUS_UNLESS_POWER_CUT && !recovery->machine_restarted))
        return result;
    result = output_rows_load(database, note_row, recovery);
    if (result == 0)
        result = held_rows_load(database, note_backlog, recovery);
    if (result < 0)
        return result;
    recovery->machine_restarted = true; /* for all that is known of them */
    *stranded = strays_adopt(recovery->store, profiles, &recovery->known, census == CENSUS_UNKNOWN,
                             adopt_stray, recovery);
    return 0;
}

int recover_outputs(struct outputs *outputs, const struct profiles *profiles,
                    bool machine_restarted, size_t *stranded, struct error *error)
{
    struct recovery recovery = {
        .outputs = outputs, .store = outputs->store, .machine_restarted = machine_restarted};
    int result = output_rows_load(recovery.store->database, take_row, &recovery);
    if (result == 0)
        result = held_rows_load(recovery.store->database, note_doubt, &recovery);
    result = MIN(result, recovery.failure);
    if (result == 0)
        recover_rows(&recovery);
    forget_rows(&recovery);
    if (result == 0)
        result = recover_strays(&recovery, profiles, stranded);
    forget_rows(&recovery);
    /* Only now, so that no file is made or renamed during the search for strays. */
    for (size_t i = 0; i < recovery.mended.count; i++)
        outputs_close_file(recovery.mended.items[i]);
    for (size_t i = 0; i < recovery.doubts.count; i++)
        buffer_free(&recovery.doubts.items[i].bytes);
    free(recovery.doubts.items);
    free(recovery.mended.items);
    free(recovery.rows.items);
    return result < 0 ? FAIL_CODE(error, result, "cannot load the sink's unfinished files") : 0;
}
