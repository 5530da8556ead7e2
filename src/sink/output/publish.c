#include "sink/output/publish.h"

#include <limits.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/os/copy.h"
#include "base/os/log.h"
#include "base/records/pack.h"
#include "base/records/stamp.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "sink/output/labelling.h"
#include "sink/output/links.h"
#include "sink/output/names.h"
#include "sink/output/temporary.h"

static struct log_limit failures;

/* Where its last temporary name is, and for a local file its final one. */
static const char *home_of(const struct store *store, const struct output_row *row)
{
    return row->destination ? spool_path(store->spool) : row->final_directory;
}

static int compress_copy(const struct copy *copy, int to)
{
    const struct output_row *row = copy->context;
    struct pack_request request = {
        .from = copy->from,
        .to = to,
        .packing = row->compression == COMPRESSION_GZIP ? PACKING_GZIP : PACKING_ZSTD,
        .rules = record_rules_default(timespec_ms(copy->status->st_mtim))};
    /* A whole file has none, nor has a stray or a file that an older release began. */
    if (!record_rules_load(buffer_slice(&row->record_rules), &request.rules))
        request.rules.start_pattern = row->start_pattern;
    return pack(&request, &(struct packed){0});
}

static int copy_every_byte(const struct copy *copy, int to)
{
    const size_t piece = 32 * 1024L;
    AUTO_FREE char *bytes = xcalloc(piece, 1);
    for (int64_t offset = 0;;) {
        ssize_t size = pread_all(copy->from, bytes, piece, offset);
        int result = size < 0 ? (int)size : write_all(to, bytes, (size_t)size);
        if (result < 0 || size == 0)
            return result;
        offset += size;
    }
}

static int write_copy(struct output *output, int from, int directory, const char *name)
{
    struct output_row *row = output_row(output);
    struct stat status;
    if (fstat(from, &status) < 0)
        return last_error();
    status.st_mode |= S_IRUSR | S_IWUSR; /* until it has its final name */
    struct copy copy = {.from = from,
                        .status = &status,
                        .directory = directory,
                        .temporary = name,
                        .spender = output_spender(output),
                        .context = row};
    if (row->compression != COMPRESSION_NONE)
        copy.fill = compress_copy;
    else if (output_sync_has_failed(output)) /* bytes that are only in memory may pass for a hole */
        copy.fill = copy_every_byte;
    int result = copy_into_place(&copy);
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_CLOSE int made = result < 0 ? result : open_beneath(directory, name, O_PATH);
    struct stamp stamp;
    if (made >= 0 && stamp_read(from, &bytes, &stamp))
        (void)stamp_write(made, &stamp); /* not every disk takes one */
    return result;
}

static int give_up(struct output *output, struct publication *publication)
{
    const struct output_row *row = output_row(output);
    int result = output_row_delete(output_store(output)->database, row->id);
    if (result < 0)
        return result;
    log_error("%s/%s was removed or moved underneath, and cannot be finished", row->directory,
              row->temporary);
    publication->lost = true;
    output_enter(output, OUTPUT_DONE);
    return 0;
}

/* A file that was moved underneath would otherwise be there twice. */
static void remove_moved(const struct store *store, const struct output_row *row, int fd)
{
    char path[PATH_MAX];
    if (!fd_target(fd, path) || !is_temporary(path))
        return;
    AUTO_FREE char *parent = path_directory(path);
    AUTO_FREE char *directory = output_dirs_locate(store->dirs, parent);
    int result = temporary_remove(store, directory, path_name(path), row);
    if (result < 0)
        log_limited(&failures, "cannot remove %s: %s", path, error_text(result));
}

static int remove_original(struct output *output)
{
    const struct store *store = output_store(output);
    struct output_row *row = output_row(output);
    if (row->stage != PHASE_COPIED || !row->identity)
        return 0;
    int result = temporary_remove(store, row->directory, row->temporary, row);
    if (result < 0)
        return result;
    int fd = output_pin(output);
    if (fd >= 0) {
        remove_moved(store, row, fd);
        output_unpin(output);
    }
    output_close_descriptor(output);
    row->identity = 0;
    return 0;
}

static int hand_to_delivery(struct output *output, const char *name, int64_t records)
{
    const struct store *store = output_store(output);
    struct output_row *row = output_row(output);
    struct file_status status;
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, spool_path(store->spool));
    int result = directory < 0 ? directory : file_status_at(directory, name, &status);
    if (result < 0)
        return result;
    label_note_records(&row->label, records);
    struct output_row queued = *row;
    AUTO_FREE char *temporary = xstrdup(name);
    queued.stage = PHASE_QUEUED;
    queued.temporary = temporary;
    if ((result = remove_original(output)) < 0 ||
        (result = spool_sync_names(store->spool, directory, output_named_at(output))) < 0 ||
        (result = output_dirs_sync_way(store->dirs, spool_path(store->spool))) < 0 ||
        (result = output_row_save(store->database, &queued)) < 0)
        return result;
    replace_string(&row->temporary, temporary);
    row->stage = PHASE_QUEUED;
    /* In one step, so that no writer finds room that is not there. */
    spool_count(store->spool, output_spender(output),
                status.stat.st_size - output_take_reserve(output));
    status.stat.st_uid = output_spender(output); /* whose share and turns it takes */
    output_close_descriptor(output);
    delivery_add(store->delivery, row, &status.stat, false);
    output_enter(output, OUTPUT_DONE);
    return 0;
}

static int give_final_name(struct output *output, const char *directory, const char *temporary,
                           struct publication *publication)
{
    const struct store *store = output_store(output);
    const struct output_row *row = output_row(output);
    struct file_status status;
    PIN_OUTPUT_DIR(store->dirs, row->final_directory);
    AUTO_CLOSE int to = output_dirs_make(store->dirs, row->final_directory, 0);
    AUTO_CLOSE int from = to < 0 ? to : output_dirs_open(store->dirs, directory);
    AUTO_CLOSE int fd = from < 0 ? from : open_beneath(from, temporary, O_PATH);
    int result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result < 0)
        return result;
    label_apply(fd, buffer_slice(&row->label), publication->records);
    int mode = output_final_mode(output, &status.stat);
    if (mode >= 0 && chmod(fd_path(fd).text, (mode_t)mode) < 0)
        return last_error();
    if (row->final_directory[0] != '/' && S_ISREG(status.stat.st_mode))
        bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
    /* No row has a copy's identity, so recovery could not always tell which file to seal. */
    if (row->stage == PHASE_COPIED && (result = database_sync(store->database)) < 0)
        return result;
    const char *name = row->name;
    /* A follower would print a copy's bytes again. */
    link_hand_on(store, row, row->temporary, row->stage == PHASE_COPIED ? NULL : name);
    result = rename_exclusive(from, temporary, to, name);
    if (result == -EEXIST && !text_equals(name, row->other_name)) {
        name = row->other_name;
        link_hand_on(store, row, row->name, name);
        result = rename_exclusive(from, temporary, to, name);
    }
    if (result < 0)
        return result;
    publication->path = path_join(row->final_directory, name);
    publication->size = status.stat.st_size;
    output_enter(output, OUTPUT_RENAMED);
    return 0;
}

static int finish_locally(struct output *output, const struct publication *publication)
{
    const struct store *store = output_store(output);
    const struct output_row *row = output_row(output);
    int result = output_dirs_sync(store->dirs, row->final_directory);
    if (result < 0 || (result = remove_original(output)) < 0)
        return result;
    output_close_descriptor(output);

    if (publication->path)
        bus_publish(store->bus, &(struct event){.kind = EVENT_PUBLISHED,
                                                .path = publication->path,
                                                .size = publication->size,
                                                .fd = -1});
    (void)output_row_delete(store->database, row->id); /* else recovery finds nothing to do */
    output_enter(output, OUTPUT_DONE);
    return 0;
}

/* Whether the file is sound, and a rename would get it to where its copy was to be. */
static bool can_do_without_copy(struct output *output, int home)
{
    const struct store *store = output_store(output);
    const struct output_row *row = output_row(output);
    struct stat status;
    dev_t device = 0;
    if (output_state(output) != OUTPUT_COPYING || output_sync_has_failed(output) ||
        temporary_check(store, row->directory, row->temporary, row) < 0)
        return false;
    if (row->destination)
        return text_equals(row->directory, spool_path(store->spool));
    return fstat(home, &status) == 0 &&
           output_dirs_device(store->dirs, row->directory, &device) == 0 && device == status.st_dev;
}

/* Room comes only from finished files being shipped, so none may wait for room to be compressed. */
static int finish_plain(struct output *output, struct publication *publication)
{
    const struct store *store = output_store(output);
    struct output_row *row = output_row(output);
    /* The part of a copy must not come back after a power cut, under a name that no row has. */
    int result = output_dirs_sync(store->dirs, home_of(store, row));
    if (result < 0)
        return result;
    if (row->compression != COMPRESSION_NONE)
        log_limited(&failures, "there is no room to compress %s/%s, so it is finished plain",
                    row->directory, row->temporary);
    name_as_plain(row);
    AUTO_TRANSACTION struct transaction transaction = {0};
    output_note_aim(output, &transaction);
    shared_store_commit(store->shared_store, &transaction);
    if ((result = output_row_save(store->database, row)) < 0 ||
        (result = database_sync(store->database)) < 0)
        return result;
    return row->destination ? hand_to_delivery(output, row->temporary, publication->records)
                            : give_final_name(output, row->directory, row->temporary, publication);
}

static int copy(struct output *output, struct publication *publication)
{
    const struct store *store = output_store(output);
    struct output_row *row = output_row(output);
    AUTO_FREE char *name = name_of_copy(row);
    PIN_OUTPUT_DIR(store->dirs, home_of(store, row));
    AUTO_CLOSE int directory = output_dirs_make(store->dirs, home_of(store, row), 0);
    int from = directory < 0 ? directory : output_pin(output);
    if (from < 0)
        return from == -ESTALE ? give_up(output, publication) : from;
    int result = write_copy(output, from, directory, name);
    output_unpin(output);
    if ((result == -ENOSPC || result == -EDQUOT) && can_do_without_copy(output, directory))
        return finish_plain(output, publication);
    if (result < 0)
        return result;
    result = output_dirs_sync(store->dirs, home_of(store, row));
    if (result < 0)
        return result;
    struct output_row copied = *row;
    copied.stage = PHASE_COPIED;
    result = output_row_save(store->database, &copied);
    if (result < 0)
        return result;
    row->stage = PHASE_COPIED;
    output_enter(output, OUTPUT_COPIED);
    return 0;
}

static int finish_copy(struct output *output, struct publication *publication)
{
    struct output_row *row = output_row(output);
    AUTO_FREE char *name = name_of_copy(row);
    /* Only a durable row may let the original go. Giving a final name sees to that itself. */
    int result = row->destination ? database_sync(output_store(output)->database) : 0;
    if (result < 0)
        return result;
    result = row->destination ? hand_to_delivery(output, name, publication->records)
                              : give_final_name(output, row->final_directory, name, publication);
    if (result != -ENOENT || !row->identity)
        return result;
    row->stage = PHASE_OPEN; /* someone has removed the copy */
    output_enter(output, OUTPUT_COPYING);
    return 0;
}

/* A whole file's row points to the error directory until its content is durable. */
static int make_durable(struct output *output)
{
    struct database *database = output_store(output)->database;
    const struct output_row *row = output_row(output);
    /* What a failed write has left behind. */
    int result = row->tail == TAIL_LINES ? 0 : output_truncate(output, row->kept);
    if (result < 0 || (result = output_sync_last(output)) < 0)
        return result;
    if (!row->framed && !output_sync_has_failed(output) &&
        (result = output_row_save(database, row)) < 0)
        return result;
    /* After a power cut, the database must know of every record that has a final name. Delivery
     * sees to that itself. */
    return row->destination ? 0 : database_sync(database);
}

static int finish_original(struct output *output, struct publication *publication)
{
    const struct store *store = output_store(output);
    const struct output_row *row = output_row(output);
    GUARD(output_sync_lock(output));
    int result = make_durable(output);
    if (result < 0)
        return result == -ESTALE ? give_up(output, publication) : result;
    result = temporary_check(store, row->directory, row->temporary, row);
    if (result < 0 && result != -ENOENT)
        return result;
    if (result < 0)
        log_limited(&failures, "%s/%s was removed or moved underneath; its records are rescued",
                    row->directory, row->temporary);
    if (result < 0 || output_sync_has_failed(output)) {
        output_enter(output, OUTPUT_RESCUING);
        return 0;
    }
    if (row->compression == COMPRESSION_NONE && !row->destination) {
        result = give_final_name(output, row->directory, row->temporary, publication);
        if (result != -EXDEV)
            return result;
    } else if (row->compression == COMPRESSION_NONE &&
               text_equals(row->directory, spool_path(store->spool))) {
        return hand_to_delivery(output, row->temporary, publication->records);
    }
    /* So that a writer's fsync need not wait for the copy. */
    result = output_dirs_sync(store->dirs, row->directory);
    if (result == 0)
        output_enter(output, OUTPUT_COPYING);
    return result;
}

int publish_step(struct output *output, struct publication *publication)
{
    enum output_state state = output_state(output);
    ASSERT(state != OUTPUT_OPEN && state != OUTPUT_DONE);
    if (state == OUTPUT_SYNCING)
        return finish_original(output, publication);
    if (state == OUTPUT_COPIED)
        return finish_copy(output, publication);
    return state == OUTPUT_RENAMED ? finish_locally(output, publication)
                                   : copy(output, publication);
}
