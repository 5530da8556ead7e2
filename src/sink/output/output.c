#include "sink/output/output.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/os/credentials.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/records/stamp.h"
#include "sink/output/labelling.h"
#include "sink/output/names.h"
#include "sink/output/temporary.h"
#include "state/sequence_rows.h"

struct output {
    const struct store *store;
    struct markers *markers;
    uint64_t key;
    atomic_uint references;
    _Atomic enum output_state state;
    struct output_row row;
    struct owner owner; /* a mode of 0 if it is not known */
    uid_t spender;
    struct marker *marker;
    int64_t reserved; /* of the spool */
    struct descriptor descriptor;
    struct mutex syncing;
    bool name_synced; /* under `syncing` */
    atomic_bool suspect;
    int64_t named_at;
};

_Static_assert((int)COMPRESSION_NONE == AIM_PLAIN && (int)COMPRESSION_GZIP == AIM_GZIP &&
                   (int)COMPRESSION_ZSTD == AIM_ZSTD,
               "a note has the compression of a row");

#define TO(state) (1U << OUTPUT_##state)

static const struct {
    const char *name;
    unsigned next;
} states[] = {
    [OUTPUT_OPEN] = {"open", TO(SYNCING) | TO(COPIED) | TO(DONE)},
    [OUTPUT_SYNCING] = {"syncing", TO(RESCUING) | TO(COPYING) | TO(RENAMED) | TO(DONE)},
    [OUTPUT_RESCUING] = {"rescuing", TO(COPIED) | TO(DONE)},
    [OUTPUT_COPYING] = {"copying", TO(COPIED) | TO(RENAMED) | TO(DONE)},
    [OUTPUT_COPIED] = {"copied", TO(COPYING) | TO(RENAMED) | TO(DONE)},
    [OUTPUT_RENAMED] = {"renamed", TO(DONE)},
    [OUTPUT_DONE] = {"done", 0},
};

void output_enter(struct output *output, enum output_state state)
{
    enum output_state before = atomic_exchange(&output->state, state);
    ASSERT(states[before].next & 1U << state);
    log_debug("output %p: %s, now %s", (void *)output, states[before].name, states[state].name);
}

static struct output *allocate(const struct store *store, struct markers *markers,
                               struct output_row row)
{
    struct output *output = NEW(struct output);
    *output = (struct output){.store = store,
                              .markers = markers,
                              .key = (uint64_t)row.id,
                              .references = 1,
                              .row = row,
                              .named_at = monotonic_ns(),
                              .descriptor = DESCRIPTOR_NONE};
    mutex_init(&output->syncing, LOCK_OUTPUT_SYNC);
    return output;
}

static void note_output(const struct output *output)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    TRANSACTION_PUT(&transaction, shared_key_of(SHARED_OUTPUT, output->key),
                    (&(struct shared_output){owner_to_shared(output->owner), output->spender}));
    shared_store_commit(output->store->shared_store, &transaction);
}

void output_forget(struct transaction *transaction, uint64_t key)
{
    for (enum sink_record_kind kind = SHARED_OUTPUT; kind <= SHARED_AIM; kind++)
        transaction_delete(transaction, shared_key_of(kind, key));
}

static void forget_now(const struct output *output)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    output_forget(&transaction, output->key);
    shared_store_commit(output->store->shared_store, &transaction);
}

void output_note_aim(const struct output *output, struct transaction *transaction)
{
    const struct output_row *row = &output->row;
    TRANSACTION_PUT_WITH(transaction, shared_key_of(SHARED_AIM, output->key),
                         (&(struct shared_aim){row->compression}), text_or_none(row->destination),
                         slice_of(row->final_directory), slice_of(row->name),
                         slice_of(row->other_name), buffer_slice(&row->label));
}

static void recall(struct output *output)
{
    struct shared_store *shared_store = output->store->shared_store;
    struct output_row *row = &output->row;
    struct shared_output own;
    struct shared_record aim;
    struct shared_aim noted;
    SHARED_STORE_READ(shared_store, shared_key_of(SHARED_OUTPUT, output->key), &own, NULL);
    output->owner = owner_of_shared(own.owner);
    output->spender = own.spender;
    if (!SHARED_STORE_READ(shared_store, shared_key_of(SHARED_AIM, output->key), &noted, &aim))
        return;
    row->compression = noted.compression;
    replace_string(&row->destination, aim.texts[0].data);
    replace_string(&row->final_directory, aim.texts[1].data);
    replace_string(&row->name, aim.texts[2].data);
    replace_string(&row->other_name, aim.texts[3].data);
    row->label.size = 0;
    buffer_add(&row->label, aim.texts[4].data, aim.texts[4].size);
}

struct output *output_new(const struct store *store, struct markers *markers, struct owner owner,
                          uid_t spender)
{
    struct output *output = allocate(store, markers, temporary_new_row(store));
    output->owner = owner;
    output->owner.mode |= S_IFREG;
    output->spender = spender;
    return output;
}

struct output *output_adopt(const struct store *store, struct markers *markers,
                            struct output_row *row)
{
    struct output *output = allocate(store, markers, *row);
    *row = (struct output_row){0};
    recall(output);
    output->marker = markers_hold_known(markers, &output->row);
    return output;
}

struct output *output_hold(struct output *output)
{
    output->references++;
    return output;
}

void output_release(struct output *output)
{
    if (--output->references > 0)
        return;
    output_close_descriptor(output);
    spool_count(output->store->spool, output->spender, -output->reserved);
    output_row_free(&output->row);
    free(output);
}

uint64_t output_key(const struct output *output)
{
    return output->key;
}

enum output_state output_state(const struct output *output)
{
    return output->state;
}

struct output_row *output_row(struct output *output)
{
    return &output->row;
}

const struct store *output_store(const struct output *output)
{
    return output->store;
}

int64_t output_named_at(const struct output *output)
{
    return output->named_at;
}

uid_t output_spender(const struct output *output)
{
    return output->spender;
}

int output_final_mode(const struct output *output, const struct stat *status)
{
    mode_t mode = output->owner.mode & 0777;
    bool ours =
        output->owner.mode && S_ISREG(status->st_mode) && status->st_uid == output->owner.uid;
    return ours && (mode & 0600) != 0600 && (status->st_mode & 0777) == (mode | 0600) ? (int)mode
                                                                                      : -1;
}

int output_aim(struct output *output, const struct aim *aim, bool keep_marker)
{
    struct output_row *row = &output->row;
    ASSERT(output->state == OUTPUT_OPEN);
    row->compression = (int)aim->compression;
    if (aim->name)
        name_exactly(row, aim->name, aim->split);
    else
        name_by_parts(row, aim->prefix, aim->suffix);
    int result = temporary_aim(output->store, row, aim->destination, aim->directory);
    if (keep_marker)
        return result;
    struct marker *earlier = output->marker;
    output->marker = NULL;
    if (result == 0 && aim->marker)
        result = markers_hold(output->markers, row, aim->marker, aim->deadline, &output->marker);
    markers_withdraw(output->markers, &earlier);
    return result;
}

int output_create(struct output *output, const char *prefix, const char *suffix)
{
    note_output(output);
    int fd = temporary_create(output->store, &output->row, output->spender, output->owner, prefix,
                              suffix);
    if (fd < 0) {
        forget_now(output);
        return fd;
    }
    output->named_at = monotonic_ns();
    log_debug("output %p: made as %s/%s", (void *)output, output->row.directory,
              output->row.temporary);
    if (output->row.framed && !output->row.destination)
        label_apply(fd, buffer_slice(&output->row.label), 0);
    descriptor_pin(output->store->descriptors, &output->descriptor, fd);
    output_unpin(output);
    return 0;
}

void output_stamp(struct output *output, const char *log, struct slice rules)
{
    static struct log_limit failures;
    struct output_row *row = &output->row;
    int result = output_row_number(output->store->database, row, hash_text(log));
    const int fd = result < 0 ? result : output_pin(output);
    const struct stamp stamp = {{row->id, row->sequence, row->number}, log, rules};
    result = fd < 0 ? fd : stamp_write(fd, &stamp);
    if (fd >= 0)
        output_unpin(output);
    if (result < 0 && result != -EOPNOTSUPP)
        log_limited(&failures, "`settlefs cat` will find an output of %s by its own path only: %s",
                    log, error_text(result));
}

void output_discard(struct output *output)
{
    static struct log_limit failures;
    const struct output_row *row = &output->row;
    (void)output_row_give_up_number(output->store->database, row); /* or a reader misses it */
    int result = temporary_discard(output->store, row);
    if (result < 0)
        log_limited(&failures, "cannot remove %s/%s: %s", row->directory, row->temporary,
                    error_text(result));
    output_leave_marker(output, false);
    forget_now(output);
    output_enter(output, OUTPUT_DONE);
}

void output_leave_marker(struct output *output, bool earned)
{
    (earned ? markers_release : markers_withdraw)(output->markers, &output->marker);
}

int output_pin(struct output *output)
{
    struct descriptors *descriptors = output->store->descriptors;
    int fd = descriptor_pin(descriptors, &output->descriptor, -1);
    if (fd >= 0)
        return fd;
    struct file_status status;
    AUTO_CLOSE int opened = temporary_open(output->store, &output->row, &status);
    if (opened < 0)
        return opened == -ENOENT ? -ESTALE : opened;
    if (temporary_identity(&status) != output->row.identity)
        return -ESTALE;
    return descriptor_pin(descriptors, &output->descriptor, take_fd(&opened));
}

void output_unpin(struct output *output)
{
    descriptor_unpin(output->store->descriptors, &output->descriptor);
}

void output_close_descriptor(struct output *output)
{
    descriptor_close(output->store->descriptors, &output->descriptor);
}

int output_reserve(struct output *output, int64_t size)
{
    if (!output->row.destination)
        return 0;
    if (!spool_take(output->store->spool, output->spender, size - output->reserved))
        return -ENOSPC;
    output->reserved = size;
    return 0;
}

int64_t output_reserved(const struct output *output)
{
    return output->reserved;
}

int64_t output_take_reserve(struct output *output)
{
    int64_t reserved = output->reserved;
    output->reserved = 0;
    return reserved;
}

int output_write(struct output *output, int fd, uid_t user, struct slice bytes, int64_t offset)
{
    ASSERT(output->state == OUTPUT_OPEN);
    int result = credentials_spend_as(user, output->owner.gid);
    if (result < 0)
        return result;
    result = pwrite_all(fd, bytes.data, bytes.size, offset);
    credentials_resume();
    return result;
}

int output_truncate(struct output *output, int64_t size)
{
    int fd = output_pin(output);
    if (fd < 0)
        return fd;
    int result = checked(ftruncate(fd, size));
    output_unpin(output);
    return result;
}

int output_set_owner(struct output *output, struct owner owner)
{
    output->owner = owner;
    output->owner.mode |= S_IFREG;
    note_output(output);
    int fd = output_pin(output);
    if (fd < 0)
        return fd;
    int result = apply_owner(fd, owner, true);
    output_unpin(output);
    return result;
}

static int sync_content(struct output *output, int (*sync_file)(int fd))
{
    ASSERT_HELD(&output->syncing);
    int fd = output_pin(output);
    if (fd < 0)
        return fd;
    int result = checked(sync_file(fd));
    output_unpin(output);
    if (result < 0)
        output->suspect = true;
    return result;
}

int output_sync(struct output *output)
{
    GUARD(&output->syncing);
    if (output->state != OUTPUT_OPEN && (output->state != OUTPUT_SYNCING || output->suspect))
        return -EINPROGRESS;
    int result = sync_content(output, fdatasync);
    if (result < 0 || output->name_synced)
        return result;
    result = output_dirs_sync(output->store->dirs, output->row.directory);
    output->name_synced = result == 0;
    return result;
}

struct mutex *output_sync_lock(struct output *output)
{
    return &output->syncing;
}

int output_sync_last(struct output *output)
{
    ASSERT(output->state == OUTPUT_SYNCING);
    return output->suspect ? 0 : sync_content(output, fsync);
}

bool output_sync_has_failed(const struct output *output)
{
    return output->suspect;
}
