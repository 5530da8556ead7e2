#include "sink/writer.h"

#include <unistd.h>

#include "os/thread.h"
#include "sink/output/append.h"
#include "sink/waiting_writers.h"

#define MULTI_LINE_PATIENCE (5 * SECOND)
#define QUOTED_CELL_PATIENCE MINUTE
#define RETRY_DELAY (5 * SECOND)

enum {
    BACKLOG_BLOCK_SIZE = 4 * 1024 * 1024, /* large, since each costs a round of syncs */
    LONGEST_REMEMBERED_HEADER = 65536,
    SPARE_MEMORY = 32 * 1024 * 1024, /* that all writers together keep for their next writes */
};

struct writer {
    struct sink *sink;
    atomic_uint references;
    struct waiting_writer waiting;
    pthread_mutex_t lock; /* for what follows */
    char *path, *error_directory;
    bool appends, closed, waits;
    bool cut_short; /* its program did not close it, so an unfinished line is no record */
    struct profiles *profiles;
    struct router router;
    struct splitter splitter;
    struct batch batch;
    struct appender appender;
    struct buffer pending; /* accepted, and not a whole record yet */
    uint64_t oversized;
    uint64_t remembered_header;
    bool recalls_header;
    bool header_unused; /* it wrote one, and no row yet */
    /* The start of `pending` is in the database too: its whole lines, and what was fsynced. */
    int64_t held_id;
    size_t stored;
    size_t durable; /* how many of those bytes must outlast a power cut */
    /* Or `pending` is what has been read of this file in the spool, from `position`. */
    char *backlog;
    int64_t position;
    /* What the database should hold after the batch under way. */
    struct held_row next_row;
    struct slice to_store;
    size_t still_stored;
    int64_t charged, spare; /* bytes of memory: that it cannot do without, and that it can */
};

struct tally {
    int64_t records, late, errors;
};

static void configure(struct writer *writer)
{
    struct sink *sink = writer->sink;
    struct profiles *old = writer->profiles;
    const char *below = NULL;
    writer->profiles = sink_profiles(sink);
    writer->appender.profile = profiles_find(writer->profiles, writer->path, &below);
    router_configure(&writer->router, writer->appender.profile, below, sink->identity);
    router_set_aside(&writer->router, "", clock_now(sink->store.clock));
    replace_string(&writer->error_directory, writer->router.route.place.data);
    writer->appender.error_directory = writer->error_directory;
    writer->splitter = (struct splitter){.oversized = writer->splitter.oversized,
                                         .mid_line = writer->splitter.mid_line};
    profiles_release(old);
}

static void adopt_header(struct writer *writer, struct slice header)
{
    struct router *router = &writer->router;
    if (header.size > 0 && router->profile->format == FORMAT_DELIMITED)
        fields_take_header(&router->fields, router->profile, header, &router->route.cause);
    writer->remembered_header = router->fields.header_hash;
}

struct writer *writer_new(struct sink *sink, const struct origin *origin)
{
    struct writer *writer = NEW(struct writer);
    writer->sink = sink;
    writer->references = 1;
    writer->waiting.writer = writer;
    writer->path = xstrdup(origin->path);
    writer->appends = origin->appends;
    writer->appender =
        (struct appender){.user = origin->user, .owner = origin->owner, .context = writer};
    writer->held_id = ++sink->serial;
    mutex_init(&writer->lock);
    configure(writer);
    router_set_attributes(&writer->router, origin->attributes);
    writer->recalls_header = origin->appends;
    return writer;
}

/* A program that comes back to append rows alone gets the header that it wrote before. */
static int recall_header(struct writer *writer)
{
    AUTO_BUFFER struct buffer header = {0};
    if (!writer->recalls_header || writer->appender.profile->format != FORMAT_DELIMITED)
        return 0;
    int result = header_row_load(writer->sink->store.database, writer->path, &header);
    writer->recalls_header = result < 0;
    adopt_header(writer, buffer_slice(&header));
    return result;
}

static int remember_header(struct writer *writer)
{
    const struct fields *fields = &writer->router.fields;
    if (fields->header_hash == writer->remembered_header)
        return 0;
    struct slice header = buffer_slice(&fields->header);
    header.size = header.size > LONGEST_REMEMBERED_HEADER ? 0 : header.size;
    int result = header_row_save(writer->sink->store.database, writer->path, header);
    if (result == 0)
        writer->remembered_header = fields->header_hash;
    return result;
}

struct writer *writer_recover(struct sink *sink, const struct held_row *row, struct slice bytes)
{
    struct writer *writer = writer_new(sink, &(struct origin){.path = row->path,
                                                              .user = row->writer,
                                                              .owner = row->owner,
                                                              .attributes = row->attributes});
    adopt_header(writer, row->header);
    writer->held_id = row->id;
    replace_string(&writer->backlog, row->backlog);
    writer->position = row->position;
    writer->cut_short = !row->backlog;
    writer->header_unused = (row->flags & HELD_HEADER_UNUSED) != 0;
    writer->router.fields.header_fixed = row->header.size > 0 && !writer->header_unused;
    writer->splitter.oversized = (row->flags & HELD_OVERSIZED) != 0;
    writer->splitter.mid_line = (row->flags & HELD_MID_LINE) != 0;
    writer->oversized = (uint64_t)++sink->serial;
    buffer_add(&writer->pending, bytes.data, bytes.size);
    writer->stored = writer->durable = bytes.size;
    return writer;
}

void writer_hold(struct writer *writer)
{
    writer->references++;
}

void writer_release(struct writer *writer)
{
    if (--writer->references > 0)
        return;
    outputs_detach_writer(writer->sink->outputs, &writer->appender, writer->appender.attached,
                          false);
    allowance_give_back(writer->sink->unfinished, writer->appender.user, writer->charged);
    writer->sink->spare_memory -= writer->spare;
    free(writer->backlog);
    appender_free(&writer->appender);
    batch_free(&writer->batch);
    router_free(&writer->router);
    profiles_release(writer->profiles);
    buffer_free(&writer->pending);
    free(writer->error_directory);
    free(writer->path);
    free(writer);
}

static struct held_row held_row_of(const struct writer *writer, const struct splitter *splitter,
                                   bool durable)
{
    return (struct held_row){
        .id = writer->held_id,
        .path = writer->path,
        .writer = writer->appender.user,
        .owner = writer->appender.owner,
        .header = buffer_slice(&writer->router.fields.header),
        .attributes = buffer_slice(&writer->router.packed_attributes),
        .flags = (durable ? HELD_DURABLE : 0U) | (splitter->oversized ? HELD_OVERSIZED : 0U) |
                 (splitter->mid_line ? HELD_MID_LINE : 0U) |
                 (writer->header_unused ? HELD_HEADER_UNUSED : 0U),
        .backlog = writer->backlog,
        .position = writer->position,
    };
}

/* Inside a transaction. */
static int store_held(void *context)
{
    const struct writer *writer = context;
    struct database *database = writer->sink->store.database;
    if (writer->to_store.size == 0 && !writer->backlog)
        return held_row_delete(database, writer->held_id);
    return held_row_save(database, &writer->next_row, writer->still_stored,
                         slice_from(writer->to_store, writer->still_stored));
}

int writer_adopt_backlog(struct writer *writer, const char *name)
{
    writer->backlog = xstrdup(name);
    writer->next_row = held_row_of(writer, &writer->splitter, true);
    writer->to_store = slice_of("");
    return store_held(writer);
}

static int store_alone(struct writer *writer)
{
    struct database *database = writer->sink->store.database;
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : store_held(writer));
}

static int store_pending(struct writer *writer)
{
    if (writer->backlog || writer->durable == writer->pending.size)
        return 0;
    writer->next_row = held_row_of(writer, &writer->splitter, true);
    writer->to_store = buffer_slice(&writer->pending);
    writer->still_stored = writer->stored;
    int result = store_alone(writer);
    if (result == 0)
        writer->stored = writer->durable = writer->pending.size;
    return result;
}

static void add_cut(struct writer *writer, const struct cut *cut, bool continues,
                    struct tally *tally)
{
    struct router *router = &writer->router;
    const struct route *route = &router->route;
    router_route(router, cut, writer->appender.now);
    if (writer->cut_short && cut->kind == CUT_RECORD && cut->bytes.size > 0 &&
        cut->bytes.data[cut->bytes.size - 1] != '\n') {
        router->route.record = cut->bytes;
        router_set_aside(router, "it was unfinished when the daemon stopped", writer->appender.now);
    }
    if (route->outcome == OUTCOME_SKIPPED) {
        writer->header_unused |=
            router->fields.header_hash != writer->remembered_header && !router->fields.header_fixed;
        return;
    }
    if (cut->kind == CUT_FRAGMENT && !continues)
        writer->oversized = (uint64_t)++writer->sink->serial;
    batch_add(&writer->batch, router, cut, writer->oversized);
    writer->header_unused = false;
    if (continues)
        return;
    tally->records++;
    tally->late += route->outcome == OUTCOME_LATE;
    tally->errors += route->outcome == OUTCOME_ERROR;
    if (route->outcome == OUTCOME_ERROR)
        log_limited(&writer->sink->refusals, "a record of %s goes to %s: %s", writer->path,
                    route->place.data, route->cause.message);
}

/* Whether every line of this write goes where the last one went, whatever it holds. */
static bool all_lines_go_alike(const struct router *router)
{
    const struct profile *profile = router->profile;
    return profile->format == FORMAT_TEXT && !profile->start_pattern &&
           profile->inputs.fields.count == 0 && router->route.outcome == OUTCOME_OK;
}

/* Returns the bytes used up. */
static size_t build_batch(struct writer *writer, struct splitter *splitter, struct slice input,
                          enum stream_end end, struct tally *tally)
{
    struct router *router = &writer->router;
    size_t used = 0;
    struct cut cut;
    batch_clear(&writer->batch);
    for (bool continues = splitter->oversized; splitter_next(
             splitter, router->profile, &router->fields.layout, slice_from(input, used), end, &cut);
         continues = splitter->oversized) {
        used += cut.bytes.size;
        add_cut(writer, &cut, continues, tally);
        struct slice rest = slice_from(input, used);
        if (all_lines_go_alike(router) && rest.size <= RECORD_MAX_SIZE) {
            tally->records += batch_add_lines(&writer->batch, &rest);
            used = input.size - rest.size;
        }
    }
    /* With no field to know a header by, a lone first line may as well be data. */
    if (end == STREAM_CLOSED && writer->header_unused &&
        router->profile->inputs.fields.count == 0) {
        router_route_whole(router, writer->appender.now);
        router->route.record = router->route.outcome == OUTCOME_ERROR
                                   ? buffer_slice(&router->fields.header)
                                   : (struct slice){"", 0};
        batch_add(&writer->batch, router, &(struct cut){.one_line = true}, 0);
    }
    return used;
}

static int append(struct writer *writer, struct tally *tally)
{
    struct appender *appender = &writer->appender;
    struct batch *batch = &writer->batch;
    for (;;) {
        int result = append_batch(writer->sink->outputs, appender, batch);
        const struct group *refused = appender->refused;
        if (result == 0)
            return 0;
        if (!refused || refused->outcome == OUTCOME_ERROR) {
            log_limited(&writer->sink->refusals, "a write to %s failed: %s", writer->path,
                        error_text(result));
            return result == -ENOSPC || result == -EDQUOT || result == -EROFS || result == -EFBIG
                       ? result
                       : -EIO;
        }
        log_limited(&writer->sink->refusals,
                    "records of %s go to the error directory: cannot write in %s: %s", writer->path,
                    group_place(batch, refused), error_text(result));
        router_set_aside(&writer->router, "", appender->now);
        tally->errors +=
            batch_set_aside(batch, (size_t)(refused - batch->groups.items), &writer->router);
    }
}

static void keep_rest(struct writer *writer, struct slice input, size_t used)
{
    struct buffer *pending = &writer->pending;
    if (pending->size > 0)
        buffer_drop_front(pending, used);
    else
        buffer_add(pending, input.data + used, input.size - used);
    writer->stored = writer->to_store.size;
    writer->durable -= MIN(writer->durable, used);
    writer->position += (int64_t)used;
}

/* False if its user may not have that much. What is on disk already was paid for once. */
static bool charge(struct writer *writer, size_t unfinished)
{
    struct allowance *allowance = writer->sink->unfinished;
    int64_t needed = (int64_t)(unfinished + writer->router.fields.header.size);
    if (writer->backlog || writer->closed)
        needed = MIN(needed, writer->charged);
    if (!allowance_take(allowance, writer->appender.user, needed - writer->charged))
        return false;
    allowance_give_back(allowance, writer->appender.user, writer->charged - needed);
    writer->charged = needed;
    return true;
}

/* Buffers stay for the next write only while all writers together keep little. */
static void trim(struct writer *writer)
{
    struct buffer *pending = &writer->pending;
    /* A buffer that grows by doubling needs up to twice its content. */
    size_t slack = pending->capacity - MIN(pending->capacity, 2 * pending->size);
    int64_t spare =
        (int64_t)(slack + batch_footprint(&writer->batch) + appender_footprint(&writer->appender) +
                  router_footprint(&writer->router));
    if (spare == writer->spare)
        return;
    int64_t growth = spare - writer->spare;
    writer->spare = spare;
    if ((writer->sink->spare_memory += growth) <= SPARE_MEMORY || growth < 0)
        return;
    writer->sink->spare_memory -= spare;
    writer->spare = 0;
    batch_free(&writer->batch);
    appender_free(&writer->appender);
    router_trim(&writer->router);
    if (slack > 0) {
        AUTO_BUFFER struct buffer loose = *pending;
        *pending = (struct buffer){0};
        buffer_add(pending, loose.data, loose.size);
    }
}

static void wait_until(struct writer *writer, int64_t when)
{
    if (writer->waits || when != NEVER)
        waiting_writers_set(writer->sink->waiting, &writer->waiting, when);
    writer->waits = when != NEVER;
}

static void note_success(struct writer *writer, const struct tally *tally, bool same_record)
{
    struct sink *sink = writer->sink;
    const struct splitter *splitter = &writer->splitter;
    sink->records += tally->records;
    sink->late += tally->late;
    sink->errors += tally->errors;
    if (splitter->scanned == 0 && (!splitter->oversized || splitter->mid_line))
        wait_until(writer, NEVER);
    else if (!splitter->row.quoted)
        wait_until(writer, writer->appender.now + MULTI_LINE_PATIENCE);
    else if (!same_record ||
             !writer->waits) /* rows that keep coming must not keep a stray quote alive */
        wait_until(writer, writer->appender.now + QUOTED_CELL_PATIENCE);
}

/* Writes the batch, and in the same commit what is held after `used` bytes of `input`. */
static int commit(struct writer *writer, const struct splitter *splitter, struct slice input,
                  size_t used, struct tally *tally)
{
    size_t stored_rest = writer->stored - MIN(writer->stored, used);
    writer->next_row = held_row_of(writer, splitter, writer->backlog || writer->durable > used);
    writer->next_row.position += (int64_t)used;
    writer->still_stored = used > 0 ? 0 : writer->stored;
    writer->to_store = (struct slice){input.data + used,
                                      writer->backlog ? 0 : MAX(splitter->scanned, stored_rest)};
    bool held_changes = writer->backlog || writer->still_stored != writer->stored ||
                        writer->to_store.size != writer->stored;
    writer->appender.confirm = held_changes ? store_held : NULL;
    writer->appender.durable = writer->backlog || writer->durable > 0;
    if (writer->batch.groups.count > 0)
        return append(writer, tally);
    return held_changes ? store_alone(writer) : 0;
}

static int process(struct writer *writer, struct slice bytes, enum stream_end end)
{
    if (writer->profiles != writer->sink->profiles)
        configure(writer);
    int result = recall_header(writer);
    if (result < 0)
        return result;
    size_t pending_before = writer->pending.size;
    if (pending_before > 0)
        buffer_add(&writer->pending, bytes.data, bytes.size);
    struct slice input = pending_before > 0 ? buffer_slice(&writer->pending) : bytes;
    struct splitter splitter = writer->splitter;
    struct tally tally = {0};
    bool header_unused = writer->header_unused;
    writer->appender.now = clock_now(writer->sink->store.clock);
    size_t used = build_batch(writer, &splitter, input, end, &tally);
    writer->header_unused &= end != STREAM_CLOSED;

    result = charge(writer, input.size - used) ? remember_header(writer) : -ENOMEM;
    if (result == 0)
        result = commit(writer, &splitter, input, used, &tally);
    if (result == 0) {
        writer->splitter = splitter;
        keep_rest(writer, input, used);
        note_success(writer, &tally, used == 0);
    } else {
        writer->pending.size = pending_before;
        writer->header_unused = header_unused;
        (void)charge(writer, pending_before); /* it had that much before */
    }
    trim(writer);
    return result;
}

int writer_write(struct writer *writer, struct slice bytes)
{
    GUARD(&writer->lock);
    int result = process(writer, bytes, STREAM_OPEN);
    if (result == 0)
        writer->sink->bytes += (int64_t)bytes.size;
    return result;
}

int writer_sync(struct writer *writer)
{
    GUARD(&writer->lock);
    int result = store_pending(writer);
    return result < 0 ? result : outputs_sync_writer(writer->sink->outputs, &writer->appender);
}

int writer_set_owner(struct writer *writer, struct owner owner)
{
    GUARD(&writer->lock);
    if (owner_equals(writer->appender.owner, owner))
        return 0;
    writer->appender.owner = owner;
    return outputs_set_owner(writer->sink->outputs, &writer->appender, owner);
}

void writer_set_attributes(struct writer *writer, struct slice attributes)
{
    GUARD(&writer->lock);
    router_set_attributes(&writer->router, attributes);
}

static int route_backlog(struct writer *writer, int spool)
{
    AUTO_CLOSE int fd = open_beneath(spool, writer->backlog, O_RDONLY);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd; /* removed just before a crash */
    AUTO_FREE char *block = xreallocarray(NULL, BACKLOG_BLOCK_SIZE, 1);
    for (;;) {
        ssize_t size = pread_all(fd, block, BACKLOG_BLOCK_SIZE,
                                 writer->position + (int64_t)writer->pending.size);
        if (size < 0)
            return (int)size;
        bool last = size < BACKLOG_BLOCK_SIZE;
        int result = process(writer, (struct slice){block, (size_t)size},
                             last ? STREAM_CLOSED : STREAM_OPEN);
        if (result < 0 || last)
            return result;
    }
}

/* The file goes only once a power cut could not ask for it again. */
static int finish_backlog(struct writer *writer)
{
    struct store *store = &writer->sink->store;
    AUTO_CLOSE int spool = places_open(&store->places, store->spool);
    int result = spool < 0 ? spool : route_backlog(writer, spool);
    if (result == 0)
        result = database_sync(store->database);
    if (result == 0)
        result = remove_durably(spool, writer->backlog);
    if (result < 0 && result != -ENOENT)
        return result;
    result = database_begin(store->database);
    if (result == 0)
        result = held_row_delete(store->database, writer->held_id);
    return database_end(store->database, result);
}

static int route_rest(struct writer *writer)
{
    const struct slice nothing = {"", 0};
    if (writer->backlog)
        return finish_backlog(writer);
    int result = writer->cut_short ? process(writer, nothing, STREAM_QUIET) : 0;
    return result < 0 ? result : process(writer, nothing, STREAM_CLOSED);
}

static int finish(struct writer *writer)
{
    int result = route_rest(writer);
    /* No one is left to tell of a failure, so the rest is kept for another try or the next mount.
     */
    if (result < 0) {
        (void)store_pending(writer);
        wait_until(writer, clock_now(writer->sink->store.clock) + RETRY_DELAY);
        return result;
    }
    enum publish_on_close when = writer->appender.profile->publish_on_close;
    outputs_detach_writer(writer->sink->outputs, &writer->appender, writer->appender.attached,
                          when == PUBLISH_ALWAYS || (when == PUBLISH_AUTO && !writer->appends));
    writer->appender.attached = 0;
    wait_until(writer, NEVER);
    return 0;
}

void writer_cut_short(struct writer *writer)
{
    GUARD(&writer->lock);
    writer->cut_short = true;
}

int writer_close(struct writer *writer)
{
    mutex_lock(&writer->lock);
    writer->closed = true;
    int result = finish(writer);
    mutex_unlock(&writer->lock);
    writer_release(writer);
    return result;
}

int writer_stop_waiting(struct writer *writer, bool early)
{
    GUARD(&writer->lock);
    if (writer->closed)
        return finish(writer);
    bool keeps_waiting = early && writer->splitter.row.quoted;
    int result = keeps_waiting ? 0 : process(writer, (struct slice){"", 0}, STREAM_QUIET);
    if (result < 0 || keeps_waiting)
        wait_until(writer, clock_now(writer->sink->store.clock) +
                               (keeps_waiting ? QUOTED_CELL_PATIENCE : RETRY_DELAY));
    return result;
}
