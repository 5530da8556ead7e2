#include "sink/output/recovery.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"
#include "sink/output/names.h"
#include "sink/output/temporary.h"
#include "sink/output/torn.h"

/* A held record that was never synced. A power cut may have kept both it and its later write. */
struct doubt {
    int64_t id;
    uid_t owner;
    struct buffer bytes;
};

struct mended {
    struct output *output;
    int64_t size;
};

struct recovery {
    const struct append_parts *parts;
    const struct store *store;
    bool machine_restarted;
    bool beside_open_files; /* which may have taken the names of rows that are stale */
    ARRAY(struct output_row) rows;
    ARRAY(struct doubt) doubts;
    ARRAY(struct mended) mended;
    struct hash known; /* the paths of the files that a row accounts for */
    int failure;
};

static void take_row(struct output_row *row, void *context)
{
    struct recovery *recovery = context;
    /* The state folder may have been moved. */
    if (row->directory[0] == '/' && text_equals(path_name(row->directory), SPOOL_NAME))
        replace_string(&row->directory, spool_path(recovery->store->spool));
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

static void note_input(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    if (row->input)
        note_known(recovery, spool_path(recovery->store->spool), row->input);
}

static void note_doubt(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    if (!recovery->machine_restarted || (row->flags & (HELD_DURABLE | HELD_JOURNAL)))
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

static int write_torn(struct output *output, struct slice torn)
{
    int fd = output_pin(output);
    if (fd < 0)
        return fd;
    int result = output_write(output, fd, 0, torn, 0);
    output_unpin(output);
    return result < 0 ? result : output_sync(output);
}

static int set_tail_aside(struct recovery *recovery, const struct output_row *row,
                          const struct stat *status, struct slice torn)
{
    const struct aim aim = {.destination = row->destination,
                            .directory = row->error_directory ? row->error_directory : "errors",
                            .prefix = "torn",
                            .suffix = ""};
    struct output *output =
        output_new(recovery->store, recovery->parts->markers,
                   (struct owner){status->st_uid, status->st_gid, status->st_mode}, 0);
    struct output_row *own = output_row(output);
    int result = output_aim(output, &aim, false);
    replace_string(&own->directory, own->destination ? NULL : own->final_directory);
    if (result == 0 && (result = output_create(output, NULL, NULL)) == 0 &&
        (result = write_torn(output, torn)) < 0)
        output_discard(output);
    if (result < 0) {
        output_release(output);
        return result;
    }
    log_warning("the torn end of %s/%s goes to %s", row->directory, row->temporary,
                own->final_directory);
    ARRAY_PUSH(&recovery->mended, (struct mended){output, (int64_t)torn.size});
    return 0;
}

/* Whether the file got its final name just before the crash. */
static bool was_renamed(const struct store *store, const struct output_row *row)
{
    AUTO_CLOSE int directory =
        row->destination ? -1 : output_dirs_open(store->dirs, row->final_directory);
    const char *names[] = {row->name, row->other_name};
    for (size_t i = 0; directory >= 0 && i < COUNT_OF(names); i++) {
        struct file_status status;
        AUTO_CLOSE int fd = open_beneath(directory, names[i], O_PATH);
        if (fd < 0 || file_status_at(fd, "", &status) < 0 ||
            temporary_identity(&status) != row->identity)
            continue;
        if (row->final_directory[0] != '/')
            bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
        AUTO_FREE char *path = path_join(row->final_directory, names[i]);
        (void)output_dirs_sync(store->dirs,
                               row->final_directory); /* else a power cut makes it a stray */
        bus_publish(store->bus, &(struct event){.kind = EVENT_PUBLISHED,
                                                .path = path,
                                                .size = status.stat.st_size,
                                                .fd = -1});
        shared_store_add(store->shared_store, COUNT_PUBLISHED, 1);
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
    return status->st_nlink == 1 && (!name_is_reused ||
                                     (!recovery->beside_open_files &&
                                      (row->identity == 0 || !recovery->machine_restarted)) ||
                                     (row->identity == 0 && status->st_size == 0));
}

/* Returns the size that is left. */
static int64_t cut_torn_end(struct recovery *recovery, const struct output_row *row, int fd,
                            const struct stat *status)
{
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
    if (result == 0 && tear.whole < size)
        result = checked(ftruncate(fd, (off_t)tear.whole));
    return result < 0 ? result : (int64_t)tear.whole;
}

/* Returns its size. ENOENT if there is nothing to publish. */
static int64_t mend(struct recovery *recovery, struct output_row *row)
{
    struct file_status status;
    if (was_renamed(recovery->store, row))
        return -ENOENT;
    AUTO_CLOSE int fd = temporary_open(recovery->store, row, &status);
    if (fd == -ENOENT &&
        SHARED_STORE_READ(recovery->store->shared_store,
                          shared_key_of(SHARED_EXTENT, (uint64_t)row->id), &(char){0}, NULL)) {
        log_error("%s/%s was removed or moved underneath, and cannot be finished", row->directory,
                  row->temporary);
        shared_store_add(recovery->store->shared_store, COUNT_LOST, 1);
    }
    if (fd < 0)
        return fd;
    if (temporary_identity(&status) != row->identity &&
        !may_be_restored(recovery, row, &status.stat))
        return -ENOENT;
    bool may_be_empty = row->identity != 0 && !row->framed;
    row->identity = temporary_identity(&status);
    int64_t size = cut_torn_end(recovery, row, fd, &status.stat);
    if (size < 0)
        return size == -ENOENT ? -EIO : size;
    row->kept = size;
    row->tail = TAIL_LINES;
    return size == 0 && !may_be_empty ? -ENOENT : size;
}

/* Its seal may not have been saved. Only the name with the UUID is sure to be the copy's. */
static void seal_copy(const struct store *store, const struct output_row *row, int directory)
{
    struct stat status;
    AUTO_CLOSE int fd = open_beneath(directory, row->other_name, O_PATH);
    if (fd >= 0 && row->final_directory[0] != '/' && fstat(fd, &status) == 0 &&
        S_ISREG(status.st_mode))
        bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
}

/* A local copy that is gone was renamed just before the crash. */
static int resume_copy(const struct store *store, struct output *output)
{
    const struct output_row *row = output_row(output);
    struct file_status status;
    AUTO_FREE char *name = name_of_copy(row);
    AUTO_CLOSE int directory =
        row->destination ? -1 : output_dirs_open(store->dirs, row->final_directory);
    int result = directory < 0 ? directory : file_status_at(directory, name, &status);
    if (!row->destination && result < 0 && result != -ENOENT)
        return result;
    output_enter(output, OUTPUT_COPIED);
    if (!row->destination && directory >= 0 && result == -ENOENT) {
        seal_copy(store, row, directory);
        output_enter(output, OUTPUT_RENAMED);
    }
    return 0;
}

static void requeue(const struct store *store, struct output_row *row)
{
    struct stat status;
    AUTO_FREE char *path = path_join(spool_path(store->spool), row->temporary);
    if (lstat(path, &status) < 0)
        status = (struct stat){0}; /* delivery looks again, and reports it */
    spool_count(store->spool, status.st_uid, status.st_size);
    delivery_add(store->delivery, row, &status, true);
}

/* `superseded` says that a later row has the same temporary name, so the file there is not ours. */
static void recover(struct recovery *recovery, struct output_row *row, bool superseded)
{
    if (row->stage >= PHASE_QUEUED) {
        requeue(recovery->store, row);
        return;
    }
    struct output *output = output_adopt(recovery->store, recovery->parts->markers, row);
    row = output_row(output);
    if (superseded)
        row->identity = 0;
    int64_t size = -ENOENT;
    if (row->stage == PHASE_COPIED)
        size = resume_copy(recovery->store, output);
    else if (!superseded)
        size = mend(recovery, row);
    if (size >= 0) {
        ARRAY_PUSH(&recovery->mended, (struct mended){output, size});
        return;
    }
    if (size == -ENOENT)
        output_discard(output);
    else /* Its marker stays held back. */
        log_error("cannot recover %s/%s, which is left for the next mount: %s", row->directory,
                  row->temporary, error_text((int)size));
    output_release(output);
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
    hash_free_named(&recovery->known);
}

static void note_row(struct output_row *row, void *context)
{
    struct recovery *recovery = context;
    take_row(row, recovery);
    row = &recovery->rows.items[recovery->rows.count - 1];
    AUTO_FREE char *copy = name_of_copy(row);
    note_known(recovery, row->directory, row->temporary);
    note_known(recovery,
               row->destination ? spool_path(recovery->store->spool) : row->final_directory, copy);
}

static void adopt_stray(struct output_row *row, void *recovery)
{
    recover(recovery, row, false);
}

/* A stray has no row: the state folder was lost, or a power cut lost the row. */
static int recover_strays(struct recovery *recovery, const struct stray_roots *roots,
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
        result = held_rows_load(database, note_input, recovery);
    if (result < 0)
        return result;
    recovery->machine_restarted = true; /* for all that is known of them */
    *stranded = strays_adopt(&(struct stray_search){
        recovery->store, roots, &recovery->known, census == CENSUS_UNKNOWN, adopt_stray, recovery});
    return 0;
}

static void close_mended(struct recovery *recovery)
{
    for (size_t i = 0; i < recovery->mended.count; i++)
        closer_add(recovery->parts->closer, recovery->mended.items[i].output,
                   (struct extent){.size = recovery->mended.items[i].size});
    free(recovery->mended.items);
}

void recover_output(const struct append_parts *parts, struct output_row *row)
{
    struct recovery recovery = {.parts = parts, .store = parts->store, .beside_open_files = true};
    recover(&recovery, row, false);
    close_mended(&recovery);
}

int recover_outputs(const struct append_parts *parts, const struct stray_roots *roots,
                    bool machine_restarted, size_t *stranded)
{
    struct recovery recovery = {
        .parts = parts, .store = parts->store, .machine_restarted = machine_restarted};
    int result = output_rows_load(recovery.store->database, take_row, &recovery);
    if (result == 0)
        result = held_rows_load(recovery.store->database, note_doubt, &recovery);
    result = MIN(result, recovery.failure);
    if (result == 0)
        recover_rows(&recovery);
    forget_rows(&recovery);
    if (result == 0)
        result = recover_strays(&recovery, roots, stranded);
    forget_rows(&recovery);
    /* Only now, so that no file is made or renamed during the search for strays. */
    close_mended(&recovery);
    for (size_t i = 0; i < recovery.doubts.count; i++)
        buffer_free(&recovery.doubts.items[i].bytes);
    free(recovery.doubts.items);
    free(recovery.rows.items);
    return result;
}
