#include "sink/writer.h"

#include "base/thread.h"
#include "sink/output/append.h"
#include "sink/waiting_writers.h"

#define MULTI_LINE_PATIENCE (5 * SECOND)
#define QUOTED_CELL_PATIENCE MINUTE
#define RETRY_DELAY (5 * SECOND)

enum { KEPT_CAPACITY = 2 * 1024 * 1024 };

struct writer {
    struct sink *sink;
    atomic_uint references;
    struct waiting_writer waiting;
    pthread_mutex_t lock; /* for what follows */
    char *path, *error_directory;
    bool appends, closed, recovered, waits;
    struct profiles *profiles;
    struct router router;
    struct splitter splitter;
    struct batch batch;
    struct appender appender;
    struct buffer pending; /* accepted, and not a whole record yet */
    uint64_t oversized;
    uint64_t remembered_header;
    bool header_unused; /* it wrote one, and no row yet */
    /* The start of `pending` is in the database too: its whole lines, and what was fsynced. */
    int64_t held_id;
    size_t stored;
    struct slice to_store; /* what that should be after the batch under way */
    size_t still_stored;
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
    AUTO_BUFFER struct buffer header = {0};
    if (origin->appends)
        sink_recall_header(sink, origin->path, &header);
    adopt_header(writer, buffer_slice(&header));
    return writer;
}

struct writer *writer_recover(struct sink *sink, const struct held_row *row, struct slice bytes)
{
    struct writer *writer = writer_new(
        sink, &(struct origin){.path = row->path, .user = row->writer, .owner = row->owner});
    adopt_header(writer, row->header);
    writer->recovered = writer->appender.sync_first = true;
    writer->held_id = row->id;
    buffer_add(&writer->pending, bytes.data, bytes.size);
    writer->stored = bytes.size;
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
    appender_free(&writer->appender);
    batch_free(&writer->batch);
    router_free(&writer->router);
    profiles_release(writer->profiles);
    buffer_free(&writer->pending);
    free(writer->error_directory);
    free(writer->path);
    free(writer);
}

/* Inside a transaction. */
static int store_held(void *context)
{
    const struct writer *writer = context;
    struct database *database = writer->sink->store.database;
    const struct held_row row = {writer->held_id, writer->path, writer->appender.user,
                                 writer->appender.owner,
                                 buffer_slice(&writer->router.fields.header)};
    if (writer->to_store.size == 0)
        return held_row_delete(database, writer->held_id);
    return held_row_save(database, &row, writer->still_stored,
                         slice_from(writer->to_store, writer->still_stored));
}

static int store_alone(struct writer *writer)
{
    struct database *database = writer->sink->store.database;
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : store_held(writer));
}

static int store_pending(struct writer *writer)
{
    writer->to_store = buffer_slice(&writer->pending);
    writer->still_stored = writer->stored;
    int result = writer->pending.size > writer->stored ? store_alone(writer) : 0;
    if (result == 0)
        writer->stored = writer->pending.size;
    return result;
}

static void add_cut(struct writer *writer, const struct cut *cut, bool continues,
                    struct tally *tally)
{
    struct router *router = &writer->router;
    const struct route *route = &router->route;
    router_route(router, cut, writer->appender.now);
    if (writer->recovered && cut->bytes.size > 0 && cut->bytes.data[cut->bytes.size - 1] != '\n') {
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
    if (pending->size == 0 && pending->capacity > KEPT_CAPACITY)
        buffer_free(pending);
    writer->stored = writer->to_store.size;
    writer->appender.sync_first &= writer->stored > 0;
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
    const struct fields *fields = &writer->router.fields;
    const struct splitter *splitter = &writer->splitter;
    sink->records += tally->records;
    sink->late += tally->late;
    sink->errors += tally->errors;
    if (fields->header_hash != writer->remembered_header)
        sink_remember_header(sink, writer->path, buffer_slice(&fields->header));
    writer->remembered_header = fields->header_hash;
    if (splitter->scanned == 0 && (!splitter->oversized || splitter->mid_line))
        wait_until(writer, NEVER);
    else if (!splitter->row.quoted)
        wait_until(writer, writer->appender.now + MULTI_LINE_PATIENCE);
    else if (!same_record ||
             !writer->waits) /* rows that keep coming must not keep a stray quote alive */
        wait_until(writer, writer->appender.now + QUOTED_CELL_PATIENCE);
}

static int process(struct writer *writer, struct slice bytes, enum stream_end end)
{
    if (writer->profiles != writer->sink->profiles)
        configure(writer);
    size_t pending_before = writer->pending.size;
    if (pending_before > 0)
        buffer_add(&writer->pending, bytes.data, bytes.size);
    struct slice input = pending_before > 0 ? buffer_slice(&writer->pending) : bytes;
    struct splitter splitter = writer->splitter;
    struct tally tally = {0};
    writer->appender.now = clock_now(writer->sink->store.clock);
    size_t used = build_batch(writer, &splitter, input, end, &tally);

    writer->still_stored = used > 0 ? 0 : writer->stored;
    writer->to_store = (struct slice){
        input.data + used, MAX(splitter.scanned, writer->stored - MIN(writer->stored, used))};
    bool held_changes =
        writer->still_stored != writer->stored || writer->to_store.size != writer->stored;
    writer->appender.confirm = held_changes ? store_held : NULL;
    int result = writer->batch.groups.count > 0 ? append(writer, &tally)
                 : held_changes                 ? store_alone(writer)
                                                : 0;
    if (result < 0) {
        writer->pending.size = pending_before;
        return result;
    }
    writer->splitter = splitter;
    keep_rest(writer, input, used);
    note_success(writer, &tally, used == 0);
    return 0;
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
    writer->appender.sync_first = writer->stored > 0;
    return result < 0 ? result : outputs_sync_writer(writer->sink->outputs, &writer->appender);
}

int writer_set_owner(struct writer *writer, struct owner owner)
{
    GUARD(&writer->lock);
    writer->appender.owner = owner;
    return outputs_set_owner(writer->sink->outputs, &writer->appender, owner);
}

void writer_set_attributes(struct writer *writer, struct slice attributes)
{
    GUARD(&writer->lock);
    router_set_attributes(&writer->router, attributes);
}

static int finish(struct writer *writer)
{
    const struct slice nothing = {"", 0};
    int result = writer->recovered ? process(writer, nothing, STREAM_QUIET) : 0;
    if (result == 0)
        result = process(writer, nothing, STREAM_CLOSED);
    /* No one is left to tell of a failure, so the rest is kept for another try or the next mount.
     */
    if (result < 0) {
        (void)store_pending(writer);
        wait_until(writer, writer->appender.now + RETRY_DELAY);
        return result;
    }
    enum publish_on_close when = writer->appender.profile->publish_on_close;
    outputs_detach_writer(writer->sink->outputs, &writer->appender, writer->appender.attached,
                          when == PUBLISH_ALWAYS || (when == PUBLISH_AUTO && !writer->appends));
    writer->appender.attached = 0;
    writer->header_unused = false;
    return 0;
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
