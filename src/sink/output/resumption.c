#include "sink/output/resumption.h"

#include <unistd.h>

#include "base/os/log.h"
#include "sink/output/recovery.h"
#include "sink/output/temporary.h"

struct resumed {
    struct hash_link link; /* by its key */
    struct output *output;
    struct extent extent;
};

struct resumption {
    const struct append_parts *parts;
    struct shared_store *shared_store;
    ARRAY(struct output_row) rows;
    ARRAY(struct output_row) others; /* that are not open, or are not where they were */
    struct hash outputs;
};

static void take_row(struct output_row *row, void *context)
{
    struct resumption *resumption = context;
    ARRAY_PUSH(&resumption->rows, *row);
}

/* Returns the file's size. ENOENT if it has been renamed, or removed. */
static int64_t size_of(const struct store *store, const struct output_row *row)
{
    struct file_status status;
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, row->directory);
    int result = directory < 0 ? directory : file_status_at(directory, row->temporary, &status);
    if (result < 0)
        return result;
    return temporary_identity(&status) == row->identity ? status.stat.st_size : -ENOENT;
}

/* The row first: it may speak of records that are about to be cut off. */
static int undo_write(struct output *output, int64_t size, int64_t committed)
{
    struct output_row *row = output_row(output);
    if (row->tail != TAIL_LINES || row->kept > committed) {
        row->tail = TAIL_LINES;
        row->kept = committed;
        int result = output_row_save(output_store(output)->database, row);
        if (result < 0)
            return result;
    }
    return size > committed ? output_truncate(output, committed) : 0;
}

static void resume(struct resumption *resumption, struct output_row *row)
{
    const struct append_parts *parts = resumption->parts;
    uint64_t key = (uint64_t)row->id;
    struct shared_extent bytes;
    char nothing = 0;
    bool committed = SHARED_STORE_READ(resumption->shared_store, shared_key_of(SHARED_EXTENT, key),
                                       &bytes, NULL);
    bool noted = committed || SHARED_STORE_READ(resumption->shared_store,
                                                shared_key_of(SHARED_OUTPUT, key), &nothing, NULL);
    int64_t size = noted && row->stage == PHASE_OPEN ? size_of(parts->store, row) : -ENOENT;
    if (size < 0) {
        ARRAY_PUSH(&resumption->others, *row);
        return;
    }
    struct output *output = output_adopt(parts->store, parts->markers, row);
    if (!committed) {
        output_discard(output);
        output_release(output);
        return;
    }
    row = output_row(output);
    int result = undo_write(output, size, bytes.size);
    if (result < 0) { /* the closer tries again */
        log_warning("cannot go on with %s/%s, which is closed: %s", row->directory, row->temporary,
                    error_text(result));
        row->tail = TAIL_UNCONFIRMED;
        row->kept = bytes.size;
        shared_store_delete(resumption->shared_store, shared_key_of(SHARED_PARTITION, key));
    }
    (void)output_reserve(output, bytes.size); /* the spool has no limit yet */
    struct resumed *resumed = NEW(struct resumed);
    *resumed = (struct resumed){.output = output, .extent = extent_of_shared(&bytes)};
    hash_insert(&resumption->outputs, &resumed->link, key);
}

static void resume_contributions(const struct resumption *resumption)
{
    AUTO_SHARED_KEYS struct shared_keys contributions =
        shared_store_list(resumption->shared_store, SHARED_CONTRIBUTION);
    for (size_t i = 0; i < contributions.count; i++) {
        const struct resumed *resumed =
            hash_first(&resumption->outputs, contributions.items[i].part);
        if (resumed)
            contributions_resume(resumption->parts->contributions, resumption->shared_store,
                                 contributions.items[i], resumed->output);
        else
            shared_store_delete(resumption->shared_store, contributions.items[i]);
    }
}

/* Those of outputs that have no row any more, or never got one. */
static void forget_stale_shared_records(const struct resumption *resumption)
{
    AUTO_SHARED_KEYS struct shared_keys noted =
        shared_store_list(resumption->shared_store, SHARED_OUTPUT);
    AUTO_TRANSACTION struct transaction transaction = {0};
    size_t row = 0;
    for (size_t i = 0; i < noted.count; i++) {
        uint64_t key = noted.items[i].id;
        while (row < resumption->others.count && (uint64_t)resumption->others.items[row].id < key)
            row++;
        const struct output_row *other =
            row < resumption->others.count ? &resumption->others.items[row] : NULL;
        bool goes_on = other && (uint64_t)other->id == key && other->stage <= PHASE_COPIED;
        if (!goes_on && !hash_first(&resumption->outputs, key))
            output_forget(&transaction, key);
    }
    shared_store_commit(resumption->shared_store, &transaction);
}

static void put_back(const struct resumption *resumption, const struct resumed *resumed,
                     struct hash *whole_files)
{
    uint64_t key = output_key(resumed->output);
    char nothing = 0;
    if (!SHARED_STORE_READ(resumption->shared_store, shared_key_of(SHARED_PARTITION, key), &nothing,
                           NULL)) {
        closer_add(resumption->parts->closer, resumed->output, resumed->extent);
    } else if (!partitions_resume(resumption->parts->partitions, resumed->output)) {
        hash_put(whole_files, key, resumed->output);
    }
}

int resume_outputs(const struct append_parts *parts, struct hash *whole_files)
{
    struct resumption resumption = {.parts = parts, .shared_store = parts->store->shared_store};
    int result = output_rows_load(parts->store->database, take_row, &resumption);
    AUTO_FREE uint64_t *keys = xcalloc(resumption.rows.count, sizeof *keys);
    for (size_t i = 0; i < resumption.rows.count; i++) {
        keys[i] = (uint64_t)resumption.rows.items[i].id;
        if (result < 0)
            output_row_free(&resumption.rows.items[i]);
        else
            resume(&resumption, &resumption.rows.items[i]);
    }
    if (result == 0) {
        resume_contributions(&resumption);
        forget_stale_shared_records(&resumption);
    }
    for (size_t i = 0; i < resumption.others.count; i++) {
        recover_output(parts, &resumption.others.items[i]);
        output_row_free(&resumption.others.items[i]);
    }
    for (size_t i = 0; i < resumption.rows.count; i++) {
        const struct resumed *resumed = hash_first(&resumption.outputs, keys[i]);
        if (resumed)
            put_back(&resumption, resumed, whole_files);
    }
    hash_free_items(&resumption.outputs);
    free(resumption.others.items);
    free(resumption.rows.items);
    return result;
}
