#include "sink/output/append.h"

#include <unistd.h>

#include "os/credentials.h"
#include "os/thread.h"
#include "sink/output/names.h"

enum {
    MOST_CLOSING = 1024, /* past this, writers wait for the closer, so that memory stays flat */
    MOST_NAMES_PROBED = 16,
};

/* What one batch adds to one output. */
struct addition {
    struct output *output;
    const struct group *group;
    struct extent extent; /* afterwards */
    /* A stretch of the writer's own bytes while they lie together, else a copy in `gathered`. */
    const char *stretch;
    size_t gathered_at, size;
    bool created, full, written;
};

struct transaction {
    struct outputs *outputs;
    struct store *store;
    struct appender *appender;
    struct batch *batch;
    bool two_phase; /* recovery could not tell from the line ends what has been written whole */
};

static enum compression compression_of(const struct profile *profile, const struct group *group)
{
    return group->outcome == OUTCOME_ERROR ? COMPRESSION_NONE : profile->compression;
}

static uint64_t build_key(const struct transaction *transaction, const struct group *group)
{
    struct appender *appender = transaction->appender;
    const struct profile *profile = appender->profile;
    const uint64_t numbers[] = {group->header_hash, group->oversized, appender->user,
                                compression_of(profile, group), group->outcome == OUTCOME_ERROR};
    struct buffer *key = &appender->key;
    key->size = 0;
    buffer_add(key, numbers, sizeof numbers);
    /* The fragments of one record stay together, even past midnight. */
    if (group->oversized)
        return group->oversized;
    buffer_add(key, group_place(transaction->batch, group), group->place_size);
    buffer_add_text(key, profile->destination ? profile->destination : "");
    return hash_mix(group->hash, appender->user);
}

static struct partition *find_partition(const struct transaction *transaction,
                                        const struct group *group)
{
    struct outputs *outputs = transaction->outputs;
    const struct buffer *key = &transaction->appender->key;
    uint64_t hash = build_key(transaction, group);
    struct partition *partition = hash_first(&outputs->partitions, hash);
    struct owner owner = transaction->appender->owner;
    while (partition && !(slice_equals(buffer_slice(&partition->key), buffer_slice(key)) &&
                          owner_equals(partition->owner, owner)))
        partition = hash_next(&partition->link);
    if (!partition) {
        partition = NEW(struct partition);
        partition->owner = owner;
        buffer_add(&partition->key, key->data, key->size);
        hash_insert(&outputs->partitions, &partition->link, hash);
    }
    return partition;
}

/* With the lock held. */
static void release_partitions(const struct transaction *transaction, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct partition *partition = transaction->batch->groups.items[i].partition;
        partition->claimed = false;
        if (partition->current && partition->current->must_close)
            output_close(partition->current);
        partition_drop_if_unused(transaction->outputs, partition);
    }
}

/* All at once or none, so that two writers never wait for each other. */
static void claim_partitions(const struct transaction *transaction)
{
    struct outputs *outputs = transaction->outputs;
    GUARD(&outputs->lock);
    for (size_t i = 0; i < transaction->batch->groups.count;) {
        struct group *group = &transaction->batch->groups.items[i];
        struct partition *partition = group->partition = find_partition(transaction, group);
        if (partition->claimed) {
            release_partitions(transaction, i);
            condition_wait(&outputs->released, &outputs->lock);
            i = 0;
            continue;
        }
        partition->claimed = true;
        if (partition->current && partition->current->timer.when <= transaction->appender->now)
            output_close(partition->current);
        if (partition->closing < MOST_NAMES_PROBED)
            partition->next_index = 0;
        i++;
    }
}

static bool is_directory(struct store *store, const char *path)
{
    AUTO_FREE char *located = places_locate(&store->places, path);
    AUTO_CLOSE int fd = places_open(&store->places, located);
    return fd >= 0;
}

static int create_file(const struct transaction *transaction, const struct group *group,
                       struct output_file *file)
{
    struct store *store = transaction->store;
    const struct appender *appender = transaction->appender;
    const struct profile *profile = appender->profile;
    const char *place = group_place(transaction->batch, group);
    bool single = profile->may_name_file && !group->diverted &&
                  (profile->destination || !is_directory(store, place));
    AUTO_FREE char *directory = single ? path_directory(place) : xstrdup(place);
    output_file_init(store, file, appender->owner);
    file->row.compression = (int)compression_of(profile, group);
    file->row.framed = !group->oversized;
    file->row.error_directory = xstrdup(appender->error_directory);
    if (single)
        name_exactly(&file->row, path_name(place), strchr(place, '\0'));
    else
        name_by_parts(&file->row, place_prefix(place), place_suffix(place));
    replace_string(&file->row.start_pattern, profile->start_text);
    file->spender = appender->user;
    int result = output_file_aim(store, file, profile->destination, directory);
    if (result == 0 && profile->marker && !group->diverted)
        result = markers_hold(store->markers, &file->row, profile->marker, group->deadline,
                              &file->marker);
    return result < 0 ? result
                      : output_file_create(store, file, place_prefix(place), place_suffix(place),
                                           &group->partition->next_index);
}

static void abandon(struct store *store, struct output *output)
{
    markers_withdraw(store->markers, &output->file.marker);
    output_free(output);
}

static int create_output(const struct transaction *transaction, const struct group *group,
                         struct output **created)
{
    struct output *output = output_new(transaction->outputs);
    const struct output_row *row = &output->file.row;
    int result = create_file(transaction, group, &output->file);
    if (result < 0) {
        if (result == -ENOTDIR || result == -ELOOP || result == -EACCES || result == -EPERM ||
            result == -EROFS || result == -ENAMETOOLONG || result == -EILSEQ || result == -EINVAL ||
            result == -EMLINK)
            transaction->appender->refused = group;
        abandon(transaction->store, output);
        return result;
    }
    AUTO_FREE char *directory =
        path_join(row->destination ? row->destination : "", row->final_directory);
    output->shown_path = path_join(directory, row->destination ? row->name : row->temporary);
    output->partition = group->partition;
    output->deadline = group->oversized ? NEVER : group->closes;
    outputs_sync_state_soon(transaction->outputs);
    *created = output;
    return 0;
}

static bool has_room(const struct profile *profile, const struct group *group, struct extent extent,
                     size_t size)
{
    return group->oversized || extent.records == 0 ||
           ((!profile->max_records || extent.records < profile->max_records) &&
            (!profile->max_size ||
             extent.size + extent.mid_line + (int64_t)size <= profile->max_size));
}

static void gather(struct buffer *gathered, struct addition *addition, const char *data,
                   size_t size)
{
    if (size == 0)
        return;
    if (addition->size == 0) {
        addition->stretch = data;
    } else if (!addition->stretch || addition->stretch + addition->size != data) {
        if (addition->stretch) {
            addition->gathered_at = gathered->size;
            buffer_add(gathered, addition->stretch, addition->size);
        }
        addition->stretch = NULL;
        buffer_add(gathered, data, size);
    }
    addition->size += size;
}

/* Takes as many records from *next as fit. */
static void fill(const struct transaction *transaction, struct addition *addition, int32_t *next)
{
    const struct profile *profile = transaction->appender->profile;
    const struct group *group = addition->group;
    struct buffer *gathered = &transaction->appender->gathered;
    struct extent *extent = &addition->extent;
    struct slice header = group_header(transaction->batch, group);
    if (extent->size == 0) {
        gather(gathered, addition, header.data, header.size);
        extent->size = (int64_t)header.size;
    }
    for (; *next != NO_INDEX; *next = transaction->batch->records.items[*next].next) {
        const struct batch_record *record = &transaction->batch->records.items[*next];
        if (record->size == 0)
            continue;
        if (!has_room(profile, group, *extent, record->size))
            break;
        if (extent->mid_line)
            gather(gathered, addition, "\n", 1);
        gather(gathered, addition, record->data, record->size);
        extent->size += extent->mid_line + (int64_t)record->size;
        extent->records = group->oversized ? 1 : extent->records + 1;
        extent->mid_line = !group->oversized && record->data[record->size - 1] != '\n';
    }
    addition->full = *next != NO_INDEX || group->ends || !has_room(profile, group, *extent, 1);
}

/* Decides which outputs get which of the group's records, and makes those that are missing. */
static int plan_group(const struct transaction *transaction, const struct group *group)
{
    struct appender *appender = transaction->appender;
    struct output *output = group->partition->current;
    /* The end of an oversized record whose file a flush has closed already. */
    if (!output && group->oversized && group->first == group->last &&
        transaction->batch->records.items[group->first].size == 0)
        return 0;
    for (int32_t next = group->first; next != NO_INDEX; output = NULL) {
        bool created = !output;
        int result = created ? create_output(transaction, group, &output) : 0;
        if (result < 0)
            return result;
        struct addition addition = {
            .output = output, .group = group, .extent = output->extent, .created = created};
        fill(transaction, &addition, &next);
        ARRAY_PUSH(&appender->additions, addition);
    }
    return 0;
}

/* ESTALE if it has been removed or changed underneath. */
static int write_to(const struct transaction *transaction, struct addition *addition, int fd)
{
    const struct appender *appender = transaction->appender;
    struct output *output = addition->output;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    if (status.st_nlink == 0 || status.st_size != output->extent.size)
        return -ESTALE;
    int result = output_file_reserve(transaction->store, &output->file, addition->extent.size);
    if (result == 0)
        result = credentials_spend_as(appender->user, appender->owner.gid);
    if (result < 0)
        return result;
    addition->written = true;
    result = pwrite_all(
        fd, addition->stretch ? addition->stretch : appender->gathered.data + addition->gathered_at,
        addition->size, output->extent.size);
    credentials_resume();
    /* Only a head start, so that the syncs to come share one journal commit. */
    if (result == 0 && appender->durable)
        (void)sync_file_range(fd, output->extent.size, 0, SYNC_FILE_RANGE_WRITE);
    return result == -EBADF ? -ESTALE : result;
}

static int write_addition(const struct transaction *transaction, struct addition *addition)
{
    struct output *output = addition->output;
    if (addition->size == 0)
        return 0;
    int fd = output_file_pin(transaction->store, &output->file);
    int result = fd < 0 ? fd : write_to(transaction, addition, fd);
    if (fd >= 0)
        output_file_unpin(transaction->store, &output->file);
    if (result == -ESTALE) {
        GUARD(&transaction->outputs->lock);
        output->must_close = true;
    }
    return result;
}

static struct output_row row_with_tail(const struct addition *addition, enum output_tail tail)
{
    struct output_row row = addition->output->file.row;
    row.kept = tail == TAIL_LINES ? addition->extent.size : addition->output->extent.size;
    row.tail = tail;
    return row;
}

/* Commits `tail` for every output of the batch: before the write, or with TAIL_LINES after it. */
static int mark_rows(const struct transaction *transaction, enum output_tail tail)
{
    const struct appender *appender = transaction->appender;
    struct database *database = transaction->store->database;
    int result = database_begin(database);
    for (size_t i = 0; i < appender->additions.count && result == 0; i++) {
        const struct output_row row = row_with_tail(&appender->additions.items[i], tail);
        result = output_row_save(database, &row);
    }
    if (result == 0 && tail == TAIL_LINES && appender->confirm)
        result = appender->confirm(appender->context);
    result = database_end(database, result);
    for (size_t i = 0; i < appender->additions.count && result == 0; i++) {
        const struct addition *addition = &appender->additions.items[i];
        struct output_row *row = &addition->output->file.row;
        row->kept = row_with_tail(addition, tail).kept;
        row->tail = tail;
    }
    return result;
}

static int write_batch(const struct transaction *transaction)
{
    struct appender *appender = transaction->appender;
    int result = 0;
    appender->gathered.size = 0;
    for (size_t i = 0; i < transaction->batch->groups.count && result == 0; i++)
        result = plan_group(transaction, &transaction->batch->groups.items[i]);
    if (result == 0 && transaction->two_phase)
        result = mark_rows(transaction, appender->durable ? TAIL_REPEATED : TAIL_UNCONFIRMED);
    /* Or a power cut could keep the records but not the mark, and they would be written twice. */
    if (result == 0 && appender->durable)
        result = database_sync(transaction->store->database);
    for (size_t i = 0; i < appender->additions.count && result == 0; i++)
        result = write_addition(transaction, &appender->additions.items[i]);
    for (size_t i = 0; i < appender->additions.count && result == 0 && appender->durable; i++)
        result = output_file_sync(transaction->store, &appender->additions.items[i].output->file);
    return result == 0 && transaction->two_phase ? mark_rows(transaction, TAIL_LINES) : result;
}

static int cut_back(const struct transaction *transaction, struct output *output)
{
    int fd = output_file_pin(transaction->store, &output->file);
    if (fd < 0)
        return fd;
    int result = checked(ftruncate(fd, output->extent.size));
    if (result == 0 && transaction->appender->durable)
        result = checked(fdatasync(fd));
    output_file_unpin(transaction->store, &output->file);
    return result;
}

static void roll_back(const struct transaction *transaction)
{
    struct store *store = transaction->store;
    struct appender *appender = transaction->appender;
    while (appender->additions.count > 0) {
        const struct addition *addition = &appender->additions.items[--appender->additions.count];
        struct output *output = addition->output;
        struct output_row *row = &output->file.row;
        bool overlong = addition->written && cut_back(transaction, output) < 0;
        if (addition->created) {
            output_file_discard(store, &output->file);
            abandon(store, output);
            continue;
        }
        output_file_reserve(store, &output->file, output->extent.size);
        /* While its row has that mark, recovery would cut off whatever came next. */
        bool marked = row->tail != TAIL_LINES;
        if (!overlong)
            row->tail = TAIL_LINES;
        bool unusable = overlong || output->file.suspect ||
                        (marked && output_row_save(store->database, row) < 0);
        GUARD(&transaction->outputs->lock);
        output->overlong = overlong;
        output->must_close |= unusable;
    }
}

static void attach(struct output *output, struct appender *appender)
{
    for (size_t i = output->writers.count; i-- > 0;)
        if (output->writers.items[i] == appender)
            return;
    ARRAY_PUSH(&output->writers, appender);
    output->writers_ever++;
    appender->attached++;
}

/* With the lock held. */
static void commit(const struct transaction *transaction, const struct addition *addition)
{
    struct outputs *outputs = transaction->outputs;
    const struct appender *appender = transaction->appender;
    const struct group *group = addition->group;
    struct output *output = addition->output;
    if (addition->extent.size != output->extent.size)
        attach(output, transaction->appender);
    output->extent = addition->extent;
    if (addition->full) {
        output_close(output);
        return;
    }
    if (!addition->created)
        list_remove(&outputs->open, &output->link);
    list_append(&outputs->open, &output->link);
    output->partition->current = output;
    /* When the clocks go back, one directory can have a second window. */
    if (group->windowed && group->outcome == OUTCOME_OK)
        output->deadline = MAX(output->deadline, group->closes);
    int64_t idle = appender->profile->idle_timeout && !group->oversized
                       ? appender->now + appender->profile->idle_timeout
                       : NEVER;
    int64_t closes = MIN(output->deadline, idle);
    if (addition->created || closes != output->timer.when) {
        heap_set(&outputs->timers, &output->timer, closes);
        clock_ring_by(outputs->store->clock, &outputs->alarm, closes);
    }
}

static void close_surplus(struct outputs *outputs)
{
    size_t surplus = outputs->open.count - MIN(outputs->open.count, (size_t)outputs->max_open);
    LIST_EACH (struct output, oldest, &outputs->open, link) {
        if (surplus-- == 0)
            break;
        outputs->closed_early += !oldest->must_close;
        output_close_soon(oldest);
    }
}

static void finish(const struct transaction *transaction)
{
    struct outputs *outputs = transaction->outputs;
    struct appender *appender = transaction->appender;
    GUARD(&outputs->lock);
    uint64_t turns = outputs->turns;
    for (size_t i = 0; i < appender->additions.count; i++)
        commit(transaction, &appender->additions.items[i]);
    appender->additions.count = 0;
    release_partitions(transaction, transaction->batch->groups.count);
    close_surplus(outputs);
    condition_broadcast(&outputs->released);
    if (outputs->turns != turns)
        while (outputs->unsettled > MOST_CLOSING)
            condition_wait(&outputs->progressed, &outputs->lock);
}

int append_batch(struct outputs *outputs, struct appender *appender, struct batch *batch)
{
    const struct transaction transaction = {outputs, outputs->store, appender, batch,
                                            batch->irregular || appender->confirm};
    int result = -ESTALE;
    appender->refused = NULL;
    /* Each restart closes one output that was changed underneath. */
    for (size_t restarts = 0; result == -ESTALE && restarts <= batch->groups.count + 1;
         restarts++) {
        claim_partitions(&transaction);
        result = write_batch(&transaction);
        if (result < 0)
            roll_back(&transaction);
        finish(&transaction);
    }
    return result == -ESTALE ? -EIO : result;
}

void appender_free(struct appender *appender)
{
    free(appender->additions.items);
    appender->additions.items = NULL;
    appender->additions.capacity = 0;
    buffer_free(&appender->key);
    buffer_free(&appender->gathered);
}

size_t appender_footprint(const struct appender *appender)
{
    return appender->additions.capacity * sizeof(struct addition) + appender->gathered.capacity;
}
