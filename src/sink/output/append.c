#include "sink/output/append.h"

#include <unistd.h>

#include "base/assert.h"
#include "base/hash.h"
#include "base/time/uuid.h"
#include "sink/output/links.h"

enum { WORTH_WRITING_OUT = 256 << 10 };

/* What one batch adds to one output. */
struct addition {
    struct output *output;
    const struct group *group;
    struct claim *claim;
    struct extent before, extent;
    /* A stretch of the writer's own bytes while they lie together, else a copy in `gathered`. */
    const char *stretch;
    size_t gathered_at, size;
    bool created, full, written, unusable, lacks_room;
    uid_t spender; /* of its output, which a roll-back may free */
};

struct appender {
    struct append_parts parts;
    const struct append *append; /* the one under way */
    const struct group *refused;
    ARRAY(struct claim) claims; /* one for each group */
    ARRAY(struct addition) additions;
    struct buffer keys, gathered;
};

struct appender *appender_new(struct append_parts parts)
{
    struct appender *appender = NEW(struct appender);
    appender->parts = parts;
    return appender;
}

void appender_trim(struct appender *appender)
{
    free(appender->claims.items);
    free(appender->additions.items);
    buffer_free(&appender->keys);
    buffer_free(&appender->gathered);
    *appender = (struct appender){.parts = appender->parts};
}

void appender_free(struct appender *appender)
{
    appender_trim(appender);
    free(appender);
}

size_t appender_footprint(const struct appender *appender)
{
    return appender->claims.capacity * sizeof(struct claim) +
           appender->additions.capacity * sizeof(struct addition) + appender->keys.capacity +
           appender->gathered.capacity;
}

const struct group *appender_refused(const struct appender *appender)
{
    return appender->refused;
}

static enum compression compression_of(const struct append *append, const struct group *group)
{
    return group->placement.set_aside ? COMPRESSION_NONE : append->policy->compression;
}

/* Adds it to `keys`, and returns its hash. */
static uint64_t add_key(struct buffer *keys, const struct append *append, const struct group *group)
{
    const struct placement *placement = &group->placement;
    const uint64_t numbers[] = {placement->header_hash ^ placement->label_hash,
                                placement->oversized, append->user, compression_of(append, group),
                                placement->set_aside};
    buffer_add(keys, numbers, sizeof numbers);
    /* The fragments of one record stay together, even past midnight. */
    if (placement->oversized)
        return placement->oversized;
    buffer_add(keys, group_place(append->batch, group), placement->place.size);
    buffer_add_text(keys, append->policy->destination ? append->policy->destination : "");
    return hash_mix(group->hash, append->user ^ placement->label_hash);
}

static void claim_partitions(struct appender *appender)
{
    const struct append *append = appender->append;
    size_t count = append->batch->groups.count;
    appender->claims.count = appender->keys.size = 0;
    for (size_t i = 0; i < count; i++) {
        size_t start = appender->keys.size;
        uint64_t hash = add_key(&appender->keys, append, &append->batch->groups.items[i]);
        ARRAY_PUSH(&appender->claims, (struct claim){.key.size = appender->keys.size - start,
                                                     .owner = append->owner,
                                                     .hash = hash});
    }
    const char *key = appender->keys.data;
    for (size_t i = 0; i < count; key += appender->claims.items[i++].key.size)
        appender->claims.items[i].key.data = key;
    partitions_claim(appender->parts.partitions, appender->claims.items, count, append->now);
}

static bool is_directory(const struct store *store, const char *path)
{
    AUTO_FREE char *located = output_dirs_locate(store->dirs, path);
    AUTO_CLOSE int fd = output_dirs_open(store->dirs, located);
    return fd >= 0;
}

/* Whether the path of an output shows values that not everyone may read. */
static bool is_secret(const struct append *append)
{
    return (append->owner.mode & 044) != 044 && append->shown &&
           (append->shown->in_file_names || append->shown->plain_levels[AREA_OUTPUT] != SIZE_MAX);
}

static int hide_values(const struct appender *appender, enum area_kind kind, const char *path,
                       const struct output_row *row)
{
    const struct append *append = appender->append;
    struct output_dirs *dirs = appender->parts.store->dirs;
    if (!append->shown || row->destination || kind == AREA_ERROR)
        return 0;
    int result = output_dirs_hide_values(dirs, path, append->shown->plain_levels[kind],
                                         append->owner, append->user);
    return result < 0 || kind == AREA_LINK || !append->shown->in_file_names
               ? result
               : output_dirs_hide_name(dirs, row->final_directory, NULL, append->owner,
                                       append->user);
}

/* Keeps the row's link as private as its records, or else drops it. */
static void close_link(const struct appender *appender, const char *link, struct output_row *row)
{
    const struct append *append = appender->append;
    struct output_dirs *dirs = appender->parts.store->dirs;
    AUTO_FREE char *links = row->link ? path_directory(row->link) : NULL;
    if (links && (output_dirs_close(dirs, append->closed, links, append->user) < 0 ||
                  hide_values(appender, AREA_LINK, link, row) < 0))
        replace_string(&row->link, NULL); /* no record depends on it */
    if (row->link && is_secret(append)) {
        AUTO_FREE char *front = row->link;
        row->link = link_closed_for(front, append->owner);
    }
}

/* What is set aside has no header, and need not fit the sink's rules. */
static void stamp_for(const struct append *append, const struct placement *placement,
                      struct output *output)
{
    output_stamp(output, placement->diverted ? append->own_log : append->log,
                 placement->set_aside ? slice_of("") : buffer_slice(&append->policy->record_rules));
}

static int create_file(const struct appender *appender, const struct group *group,
                       struct output *output)
{
    const struct append *append = appender->append;
    const struct output_policy *policy = append->policy;
    const struct placement *placement = &group->placement;
    const char *place = group_place(append->batch, group);
    bool single = policy->may_name_file && !placement->diverted &&
                  (policy->destination || !is_directory(appender->parts.store, place));
    AUTO_FREE char *directory = single ? path_directory(place) : xstrdup(place);
    const struct aim aim = {.destination = policy->destination,
                            .directory = directory,
                            .prefix = place_prefix(place),
                            .suffix = place_suffix(place),
                            .name = single ? path_name(place) : NULL,
                            .split = strchr(place, '\0'),
                            .compression = compression_of(append, group),
                            .marker = placement->diverted ? NULL : policy->marker,
                            .deadline = placement->deadline};
    int result = output_aim(output, &aim, false);
    if (result < 0)
        return result;
    struct output_row *row = output_row(output);
    row->framed = !placement->oversized;
    replace_string(&row->error_directory, append->error_directory);
    if (placement->label.size > 0)
        buffer_add(&row->label, group_label(append->batch, group).data, placement->label.size);
    replace_string(&row->start_pattern, policy->start_pattern);
    if (row->framed && aim.compression != COMPRESSION_NONE)
        buffer_add(&row->record_rules, policy->record_rules.data, policy->record_rules.size);
    const char *link = policy->has_link && !placement->diverted ? place_link(place) : "";
    row->link = *link ? output_dirs_locate(appender->parts.store->dirs, link) : NULL;
    struct output_dirs *dirs = appender->parts.store->dirs;
    PIN_OUTPUT_DIR(dirs, row->final_directory);
    const enum area_kind kind = placement->set_aside  ? AREA_ERROR
                                : placement->diverted ? AREA_LATE
                                                      : AREA_OUTPUT;
    if ((result = output_dirs_close(dirs, append->closed, row->final_directory, append->user)) <
            0 ||
        (result = hide_values(appender, kind, place, row)) < 0)
        return result;
    close_link(appender, link, row);
    replace_string(&row->directory, row->destination ? NULL : row->final_directory);
    result =
        output_create(output, row->framed && !row->destination ? aim.prefix : NULL, aim.suffix);
    if (result == 0 && !row->destination && append->log)
        stamp_for(append, placement, output);
    return result;
}

static bool is_refusal(int result)
{
    return result == -ENOTDIR || result == -ELOOP || result == -EACCES || result == -EPERM ||
           result == -EROFS || result == -ENAMETOOLONG || result == -EILSEQ || result == -EINVAL ||
           result == -EMLINK;
}

static int create_output(struct appender *appender, const struct group *group,
                         struct output **created)
{
    const struct append_parts *parts = &appender->parts;
    struct output *output =
        output_new(parts->store, parts->markers, appender->append->owner, appender->append->user);
    int result = create_file(appender, group, output);
    if (result < 0) {
        appender->refused = is_refusal(result) ? group : NULL;
        output_leave_marker(output, false);
        output_release(output);
        return result;
    }
    closer_sync_state_soon(parts->closer);
    *created = output;
    return 0;
}

/* One record fits an empty file, whatever its size. */
static bool has_room(const struct output_policy *policy, const struct group *group,
                     struct extent extent, size_t size, uint32_t records)
{
    return group->placement.oversized || extent.records + records == 1 ||
           ((!policy->max_records || extent.records + records <= policy->max_records) &&
            (!policy->max_size ||
             extent.size + extent.mid_line + (int64_t)size <= policy->max_size));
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

/* Takes as many records as fit from *rest and those behind it. It has no count once all are taken.
 */
static void fill(struct appender *appender, struct addition *addition, struct batch_record *rest)
{
    const struct output_policy *policy = appender->append->policy;
    const struct batch *batch = appender->append->batch;
    const struct group *group = addition->group;
    struct extent *extent = &addition->extent;
    struct slice header = group_header(batch, group);
    bool oversized = group->placement.oversized;
    if (extent->size == 0) {
        gather(&appender->gathered, addition, header.data, header.size);
        extent->size = (int64_t)header.size;
    }
    while (rest->count > 0) {
        struct batch_record taken = *rest;
        if (taken.count > 1 && !has_room(policy, group, *extent, taken.size, taken.count)) {
            taken.size =
                (uint32_t)((const char *)memchr(taken.data, '\n', taken.size) - taken.data) + 1;
            taken.count = 1;
        }
        if (taken.size > 0) {
            if (!has_room(policy, group, *extent, taken.size, taken.count))
                break;
            if (extent->mid_line)
                gather(&appender->gathered, addition, "\n", 1);
            gather(&appender->gathered, addition, taken.data, taken.size);
            extent->size += extent->mid_line + (int64_t)taken.size;
            extent->records = oversized ? 1 : extent->records + taken.count;
            extent->mid_line = !oversized && taken.data[taken.size - 1] != '\n';
        }
        if (taken.count == rest->count)
            *rest = batch_record_at(batch, rest->next);
        else
            *rest = (struct batch_record){rest->data + taken.size, rest->size - taken.size,
                                          rest->count - 1, rest->next};
    }
    addition->full = rest->count > 0 || group->ends || !has_room(policy, group, *extent, 1, 1);
}

/* Decides which outputs get which of the group's records, and makes those that are missing. */
static int plan_group(struct appender *appender, const struct group *group, struct claim *claim)
{
    struct output *output = claim->output;
    /* The end of an oversized record whose file a flush has closed already. */
    if (!output && group->placement.oversized && group->first == group->last &&
        group->first != NO_INDEX && appender->append->batch->records.items[group->first].size == 0)
        return 0;
    struct batch_record rest = batch_record_at(appender->append->batch, group->first);
    for (; rest.count > 0; output = NULL) {
        struct addition addition = {.group = group, .claim = claim, .created = !output};
        int result = output ? 0 : create_output(appender, group, &output);
        if (result < 0)
            return result;
        addition.output = output;
        if (!addition.created)
            addition.before = addition.extent = claim->extent;
        fill(appender, &addition, &rest);
        ARRAY_PUSH(&appender->additions, addition);
    }
    return 0;
}

/* ESTALE if it has been removed or changed underneath. */
static int write_to(const struct appender *appender, struct addition *addition, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    if (status.st_nlink == 0 || status.st_size != addition->before.size)
        return -ESTALE;
    int result = output_reserve(addition->output, addition->extent.size);
    addition->lacks_room = result < 0;
    addition->spender = output_spender(addition->output);
    if (result < 0)
        return result;
    const char *bytes =
        addition->stretch ? addition->stretch : appender->gathered.data + addition->gathered_at;
    addition->written = true;
    result = output_write(addition->output, fd, appender->append->user,
                          (struct slice){bytes, addition->size}, addition->before.size);
    /* Only a head start, so that the syncs to come share one journal commit. A fast writer's
     * output is synced sooner or later, and the writer would then wait for all of it. */
    if (result == 0 && (appender->append->hooks.durable || addition->size >= WORTH_WRITING_OUT))
        (void)sync_file_range(fd, addition->before.size, 0, SYNC_FILE_RANGE_WRITE);
    return result == -EBADF ? -ESTALE : result;
}

static int write_addition(const struct appender *appender, struct addition *addition)
{
    if (addition->size == 0)
        return 0;
    int fd = output_pin(addition->output);
    int result = fd < 0 ? fd : write_to(appender, addition, fd);
    if (fd >= 0)
        output_unpin(addition->output);
    addition->unusable = result == -ESTALE;
    return result;
}

static void mark_row(struct output_row *row, const struct addition *addition, enum output_tail tail)
{
    row->kept = tail == TAIL_LINES ? addition->extent.size : addition->before.size;
    row->tail = tail;
}

static int save_marks(const struct appender *appender, enum output_tail tail)
{
    const struct commit_hooks *hooks = &appender->append->hooks;
    for (size_t i = 0; i < appender->additions.count; i++) {
        struct output_row row = *output_row(appender->additions.items[i].output);
        mark_row(&row, &appender->additions.items[i], tail);
        int result = output_row_save(appender->parts.store->database, &row);
        if (result < 0)
            return result;
    }
    if (tail != TAIL_LINES)
        return hooks->begin ? hooks->begin(hooks->announcer) : 0;
    return hooks->commit ? hooks->commit(hooks->context) : 0;
}

/* Commits `tail` for every output of the batch: before the write, or with TAIL_LINES after it. */
static int mark_rows(const struct appender *appender, enum output_tail tail)
{
    struct database *database = appender->parts.store->database;
    int result = database_begin(database);
    result = database_end(database, result < 0 ? result : save_marks(appender, tail));
    if (result < 0)
        return result;
    for (size_t i = 0; i < appender->additions.count; i++)
        mark_row(output_row(appender->additions.items[i].output), &appender->additions.items[i],
                 tail);
    /* Or a power cut could keep the records but not the mark, and they would be written twice. */
    return tail == TAIL_REPEATED ? database_sync(database) : 0;
}

static int write_batch(struct appender *appender)
{
    const struct append *append = appender->append;
    /* Recovery could not tell from the line ends what has been written whole. */
    bool marked = append->batch->irregular || append->hooks.commit;
    int result = 0;
    for (size_t i = 0; i < append->batch->groups.count; i++)
        if ((result = plan_group(appender, &append->batch->groups.items[i],
                                 &appender->claims.items[i])) < 0)
            return result;
    if (marked && (result = mark_rows(appender, append->hooks.durable ? TAIL_REPEATED
                                                                      : TAIL_UNCONFIRMED)) < 0)
        return result;
    if (append->hooks.announce && (result = append->hooks.announce(append->hooks.announcer)) < 0)
        return result;
    for (size_t i = 0; i < appender->additions.count; i++)
        if ((result = write_addition(appender, &appender->additions.items[i])) < 0)
            return result;
    for (size_t i = 0; append->hooks.durable && i < appender->additions.count; i++)
        if ((result = output_sync(appender->additions.items[i].output)) < 0)
            return result;
    return marked ? mark_rows(appender, TAIL_LINES) : 0;
}

static void close_claimed(const struct appender *appender, struct claim *claim)
{
    closer_add(appender->parts.closer, claim->output, claim->extent);
    claim->output = NULL;
}

static void roll_back(const struct appender *appender, const struct addition *addition)
{
    struct output *output = addition->output;
    struct output_row *row = output_row(output);
    bool overlong =
        addition->written && (output_truncate(output, addition->before.size) < 0 ||
                              (appender->append->hooks.durable && output_sync(output) < 0));
    if (addition->created) {
        output_discard(output);
        output_release(output);
        return;
    }
    (void)output_reserve(output, addition->before.size); /* giving back does not fail */
    bool was_marked = row->tail != TAIL_LINES;
    if (overlong)
        mark_row(row, addition, was_marked ? row->tail : TAIL_UNCONFIRMED); /* for the closer */
    else
        row->tail = TAIL_LINES;
    /* While its saved row has the mark, recovery would cut off whatever came next. */
    if (overlong || addition->unusable || output_sync_has_failed(output) ||
        (was_marked && output_row_save(appender->parts.store->database, row) < 0))
        close_claimed(appender, addition->claim);
}

static int64_t closing_time(const struct append *append, const struct claim *claim)
{
    const struct output_policy *policy = append->policy;
    const int64_t idle = policy->idle_timeout ? append->now + policy->idle_timeout : NEVER;
    const int64_t old = policy->max_age ? claim->extent.began + policy->max_age : NEVER;
    return MIN(claim->deadline, MIN(idle, old));
}

static void note_addition(const struct appender *appender, const struct addition *addition)
{
    const struct append *append = appender->append;
    const struct placement *placement = &addition->group->placement;
    struct transaction *transaction = append->hooks.transaction;
    struct claim *claim = addition->claim;
    ASSERT(addition->created ? !claim->output : claim->output == addition->output);
    if (addition->size > 0)
        contributions_note_write(appender->parts.contributions, addition->output, append->writer,
                                 append->file, transaction);
    if (addition->size > 0 && append->policy->sync_interval && !append->hooks.durable) {
        contributions_note_write(appender->parts.contributions, addition->output, 0,
                                 SYNC_CONTRIBUTOR, transaction);
        timed_job_run_by(appender->parts.syncing, append->now + append->policy->sync_interval);
    }
    claim->output = addition->output;
    claim->extent = addition->extent;
    if (addition->created)
        claim->deadline = placement->oversized ? NEVER : placement->closes;
    /* When the clocks go back, one directory can have a second window. */
    if (placement->extends)
        claim->deadline = MAX(claim->deadline, placement->closes);
    if (addition->created)
        claim->extent.began = append->now;
    else if (!claim->extent.began)
        claim->extent.began = MIN(append->now, uuid_serial_time(output_row(claim->output)->id));
    claim->closes = placement->oversized ? claim->deadline : closing_time(append, claim);
    claim_put(claim, addition->created && !addition->full, transaction);
    if (!addition->full)
        return;
    transaction_delete(transaction, shared_key_of(SHARED_PARTITION, output_key(addition->output)));
    claim->output = NULL;
}

static bool is_over(const struct append *append, const struct placement *placement)
{
    return placement->extends && placement->deadline - append->policy->late_limit < append->now;
}

/* The shared store first: once the closer has a file, the write can no longer be undone. */
static void commit(const struct appender *appender)
{
    for (size_t i = 0; i < appender->additions.count; i++)
        note_addition(appender, &appender->additions.items[i]);
    shared_store_commit(appender->parts.store->shared_store, appender->append->hooks.transaction);
    for (size_t i = 0; i < appender->additions.count; i++) {
        const struct addition *addition = &appender->additions.items[i];
        if (addition->created)
            link_take(appender->parts.store, output_row(addition->output), appender->append->policy,
                      appender->append->owner.uid,
                      is_over(appender->append, &addition->group->placement));
        if (addition->full)
            closer_add(appender->parts.closer, addition->output, addition->extent);
    }
}

/* The bytes that the spool has refused `user`, if that is why the batch has failed; else 0. */
static int64_t room_lacking(const struct appender *appender, uid_t *user)
{
    int64_t size = 0;
    bool lacks_room = false;
    for (size_t i = 0; i < appender->additions.count; i++) {
        size += (int64_t)appender->additions.items[i].size;
        lacks_room |= appender->additions.items[i].lacks_room;
        if (appender->additions.items[i].lacks_room)
            *user = appender->additions.items[i].spender;
    }
    return lacks_room ? size : 0;
}

int append_batch(struct appender *appender, const struct append *append)
{
    appender->append = append;
    appender->refused = NULL;
    /* Each new try has closed one output that was changed underneath. */
    for (size_t tries = 0; tries <= append->batch->groups.count + 1;) {
        appender->additions.count = appender->gathered.size = 0;
        claim_partitions(appender);
        int result = write_batch(appender);
        if (result == 0)
            commit(appender);
        for (size_t i = 0; result < 0 && i < appender->additions.count; i++)
            roll_back(appender, &appender->additions.items[i]);
        partitions_release(appender->parts.partitions, appender->claims.items,
                           appender->claims.count);
        uid_t user = 0;
        int64_t lacking = result == -ENOSPC ? room_lacking(appender, &user) : 0;
        if (result == -ESTALE)
            tries++;
        else if (lacking == 0 || !partitions_make_room(appender->parts.partitions, user, lacking))
            return result;
    }
    return -EIO;
}
