#include "sink/output/recovery.h"

#include <unistd.h>

#include "base/text.h"
#include "sink/output/names.h"

enum { BLOCK_SIZE = 65536 };

struct recovery {
    struct outputs *outputs;
    struct store *store;
    bool machine_restarted;
    ARRAY(struct output_row) rows;
};

static void take_row(struct output_row *row, void *context)
{
    struct recovery *recovery = context;
    ARRAY_PUSH(&recovery->rows, *row);
}

/* The length of the file's whole records. */
static int64_t whole_length(const struct output_row *row, int fd, int64_t size)
{
    if (!row->framed)
        return size;
    if (row->unconfirmed && row->kept <= size)
        return row->kept;
    AUTO_FREE char *block = xcalloc(BLOCK_SIZE, 1);
    int64_t floor = row->kept <= size ? row->kept : 0;
    for (int64_t end = size; end > floor;) {
        int64_t start = MAX(floor, end - BLOCK_SIZE);
        ssize_t got = pread_all(fd, block, (size_t)(end - start), start);
        if (got < 0)
            return got;
        const char *line_end = memrchr(block, '\n', (size_t)got);
        if (line_end)
            return start + (line_end - block) + 1;
        end = start;
    }
    return floor;
}

static int copy_tail(int from, int64_t offset, int to)
{
    AUTO_FREE char *block = xcalloc(BLOCK_SIZE, 1);
    for (;; offset += BLOCK_SIZE) {
        ssize_t got = pread_all(from, block, BLOCK_SIZE, offset);
        int result = got < 0 ? (int)got : write_all(to, block, (size_t)got);
        if (result < 0 || got < BLOCK_SIZE)
            return result;
    }
}

static int set_tail_aside(const struct recovery *recovery, const struct output_row *row, int fd,
                          const struct stat *status, int64_t from)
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
    result = copy_tail(fd, from, to);
    output_file_unpin(store, file);
    if (result == 0)
        result = output_file_sync(store, file);
    log_warning("the torn end of %s/%s goes to %s", row->directory, row->temporary,
                file->row.final_directory);
    outputs_close_file(tail);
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
            store->listener.finished(fd, store->listener.context);
        return true;
    }
    return false;
}

/* 1 if there is something to publish. */
static int mend(const struct recovery *recovery, struct output *output)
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
    /* A tree restored from a backup has new inodes. A hard link could be to anything. */
    if (output_identity(&status) != row->identity && status.stat.st_nlink != 1)
        return 0;
    bool never_written = row->identity == 0 || row->framed;
    row->identity = output_identity(&status);
    int64_t length = whole_length(row, fd, status.stat.st_size);
    if (length < 0)
        return (int)length;
    output->extent.size = length;
    if (length < status.stat.st_size) {
        int result = recovery->machine_restarted
                         ? set_tail_aside(recovery, row, fd, &status.stat, length)
                         : 0;
        if (result < 0 || ftruncate(fd, length) < 0)
            return result < 0 ? result : last_error();
    }
    return length > 0 || !never_written;
}

static void requeue(struct store *store, struct output_row *row)
{
    struct stat status;
    AUTO_FREE char *path = path_join(store->spool, row->temporary);
    if (lstat(path, &status) < 0)
        status = (struct stat){0}; /* delivery looks again, and reports it */
    store->spooled += status.st_size;
    delivery_add(store->delivery, row, &status, true);
}

/* `superseded` says that a later row has the same temporary name, so the file there is not ours. */
static void recover(const struct recovery *recovery, struct output_row *row, bool superseded)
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
        outputs_close_file(output);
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

int recover_outputs(struct outputs *outputs, bool machine_restarted, struct error *error)
{
    struct recovery recovery = {
        .outputs = outputs, .store = outputs->store, .machine_restarted = machine_restarted};
    int result = output_rows_load(recovery.store->database, take_row, &recovery);
    size_t count = recovery.rows.count;
    AUTO_FREE struct named *names = xcalloc(count, sizeof *names);
    struct hash taken = {0};
    for (size_t i = count; i-- > 0;) {
        struct output_row *row = &recovery.rows.items[i];
        /* The state folder may have been moved. */
        if (row->directory[0] == '/' && text_equals(path_name(row->directory), SPOOL_NAME))
            replace_string(&row->directory, recovery.store->spool);
        AUTO_FREE char *path = path_join(row->directory, row->temporary);
        if (!hash_find_name(&taken, path))
            hash_insert_name(&taken, &names[i], path);
    }
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            recover(&recovery, &recovery.rows.items[i], !names[i].name);
        output_row_free(&recovery.rows.items[i]);
        free(names[i].name);
    }
    hash_free(&taken);
    free(recovery.rows.items);
    return result < 0 ? FAIL_CODE(error, result, "cannot load the sink's unfinished files") : 0;
}
