#include "sink/stream/writer.h"

#include <sched.h>

#include "os/allowance.h"
#include "os/thread.h"
#include "sink/route/courier.h"
#include "sink/stream/pending.h"
#include "sink/stream/reminders.h"
#include "sink/stream/splitter.h"
#include "state/transaction.h"
#include "util/units.h"

#define MULTI_LINE_PATIENCE (5 * SECOND)
#define QUOTED_CELL_PATIENCE MINUTE
#define RETRY_DELAY (5 * SECOND)

#define UNFINISHED_FOR_A_USER (64 * MIB)
#define UNFINISHED_FOR_THE_MOUNT (256 * MIB)
#define SPARE_MEMORY (32 * MIB)      /* that all writers together keep for their next writes */
#define BACKLOG_BLOCK_SIZE (4 * MIB) /* large, since each costs a round of syncs */

enum { CUTS_BETWEEN_YIELDS = 1024 };

struct writers {
    struct routes *routes;
    struct database *database;
    struct ledger *ledger;
    struct clock *clock;
    struct reminders *reminders;
    struct allowance *unfinished;
    _Atomic int64_t spare_memory;
};

/* With its path, attributes, header and backlog. */
struct writer_note {
    uint64_t file;
    int64_t backlog_size;
    struct owner owner;
    uid_t user;
    bool appends;
};

struct progress_note {
    struct pending_pieces pieces;
    uint64_t stored, durable;
    int64_t position;
    uint64_t flags;     /* of a held row */
    int64_t held_since; /* the last write, while it holds whole lines */
    int64_t seen;
};

struct writer {
    struct writers *writers;
    uint64_t number;
    atomic_uint references; /* a reminder that is set has one */
    struct reminder reminder;
    pthread_mutex_t lock; /* for what follows */
    struct courier *courier;
    struct splitter splitter;
    bool closed, waits;
    bool cut_short;        /* its program did not close it, so an unfinished line is no record */
    struct buffer pending; /* accepted, and not a whole record yet */
    /* The start of `pending` is in the database too: its whole lines, and what was fsynced. */
    size_t stored;
    size_t durable; /* how many of those bytes must outlast a power cut */
    /* Or `pending` is what has been read of this file in the spool, from `position`. */
    char *backlog;
    int64_t position, backlog_size;
    /* Or that file is a journal, which has been looked at up to `seen`, and `pending` is empty. */
    bool journaled;
    struct journal_file *journal;
    int64_t seen;
    bool owes_sync; /* of the database, before the journal may let go of what was durable in it */
    int64_t charged, spare; /* bytes of memory: that it cannot do without, and that it can */
    /* What the ledger has. */
    struct progress_note progress;
    uint64_t noted_header;
    bool noted;
};

/* What the database is to hold for a writer. */
struct holding {
    const struct writer *writer;
    const struct splitter *splitter;
    struct slice bytes;
    size_t stored; /* how many of them it has already */
    int64_t position;
    bool durable;
};

void writer_release(struct writer *writer)
{
    if (--writer->references > 0)
        return;
    allowance_give_back(writer->writers->unfinished, courier_origin(writer->courier).user,
                        writer->charged);
    writer->writers->spare_memory -= writer->spare;
    courier_free(writer->courier);
    AUTO_CHANGE struct change change = {0};
    pending_note(&writer->progress.pieces, writer->number, (struct slice){0}, false, &change);
    change_delete(&change, note_of(NOTE_PROGRESS, writer->number));
    change_delete(&change, note_of(NOTE_WRITER, writer->number));
    ledger_commit(writer->writers->ledger, &change);
    buffer_free(&writer->pending);
    journal_file_free(writer->journal);
    free(writer->backlog);
    free(writer);
}

static unsigned flags_of(const struct holding *holding)
{
    return (holding->durable ? HELD_DURABLE : 0U) |
           (holding->writer->journaled ? HELD_JOURNAL : 0U) |
           (holding->splitter->oversized ? HELD_OVERSIZED : 0U) |
           (holding->splitter->mid_line ? HELD_MID_LINE : 0U) |
           (courier_header_is_unused(holding->writer->courier) ? HELD_HEADER_UNUSED : 0U);
}

static void note_writer(const struct writer *writer, struct change *change)
{
    const struct origin origin = courier_origin(writer->courier);
    const struct writer_note note = {origin.file, writer->backlog_size, origin.owner, origin.user,
                                     origin.appends};
    CHANGE_PUT_WITH(change, note_of(NOTE_WRITER, writer->number), &note, slice_of(origin.path),
                    origin.attributes, courier_header(writer->courier),
                    text_or_none(writer->backlog));
}

/* Notes all of it, between writes. */
static void note_now(struct writer *writer)
{
    AUTO_CHANGE struct change change = {0};
    struct progress_note *progress = &writer->progress;
    note_writer(writer, &change);
    if (!writer->backlog)
        pending_note(&progress->pieces, writer->number, buffer_slice(&writer->pending), true,
                     &change);
    progress->stored = writer->stored;
    progress->durable = writer->durable;
    progress->position = writer->position;
    progress->seen = writer->seen;
    progress->flags = flags_of(&(struct holding){.writer = writer, .splitter = &writer->splitter});
    CHANGE_PUT(&change, note_of(NOTE_PROGRESS, writer->number), progress);
    ledger_commit(writer->writers->ledger, &change);
    writer->noted = true;
    writer->noted_header = courier_header_hash(writer->courier);
}

/* Inside a transaction. */
static int hold(void *context)
{
    const struct holding *holding = context;
    const struct writer *writer = holding->writer;
    const struct origin origin = courier_origin(writer->courier);
    if (holding->bytes.size == 0 && !writer->backlog)
        return held_row_delete(writer->writers->database, (int64_t)writer->number);
    const struct held_row row = {
        .id = (int64_t)writer->number,
        .path = origin.path,
        .writer = origin.user,
        .owner = origin.owner,
        .header = courier_header(writer->courier),
        .attributes = origin.attributes,
        .flags = flags_of(holding),
        .backlog = writer->backlog,
        .position = holding->position,
        .backlog_size = writer->backlog_size,
    };
    return held_row_save(writer->writers->database, &row, holding->stored,
                         slice_from(holding->bytes, holding->stored));
}

/* A staged file is synced before it is routed, and is the only durable copy until then. */
static bool is_staged(const struct writer *writer)
{
    return writer->backlog && !writer->journaled;
}

/* The database may be a write ahead of the ledger. */
static int rewrite_row(void *context)
{
    const struct writer *writer = context;
    struct holding holding = {
        writer, &writer->splitter, {buffer_slice(&writer->pending).data, writer->stored},
        0,      writer->position,  is_staged(writer) || writer->durable > 0};
    return hold(&holding);
}

static int store_journal(struct writer *writer)
{
    size_t unfinished = (size_t)(writer->seen - writer->position);
    if (writer->durable == unfinished)
        return 0;
    struct holding holding = {writer, &writer->splitter, slice_of(""), 0, writer->position, true};
    int result = journal_file_sync(writer->journal);
    if (result < 0 || (result = database_transact(writer->writers->database, hold, &holding)) < 0)
        return result;
    writer->durable = unfinished;
    note_now(writer);
    return 0;
}

static int store_pending(struct writer *writer)
{
    if (writer->journaled)
        return store_journal(writer);
    if (writer->durable == writer->pending.size)
        return 0;
    struct holding holding = {
        writer, &writer->splitter, buffer_slice(&writer->pending), writer->stored, 0, true};
    int result = database_transact(writer->writers->database, hold, &holding);
    if (result < 0)
        return result;
    writer->stored = writer->durable = writer->pending.size;
    note_now(writer);
    return 0;
}

/* False if its user may not have that much. What is on disk already was paid for once. */
static bool charge(struct writer *writer, size_t unfinished)
{
    int64_t needed = (int64_t)(unfinished + courier_header(writer->courier).size);
    if (writer->backlog || writer->closed)
        needed = MIN(needed, writer->charged);
    if (needed == writer->charged)
        return true;
    struct allowance *allowance = writer->writers->unfinished;
    uid_t user = courier_origin(writer->courier).user;
    if (!allowance_take(allowance, user, needed - writer->charged))
        return false;
    allowance_give_back(allowance, user, writer->charged - needed);
    writer->charged = needed;
    return true;
}

/* Buffers stay for the next write only while all writers together keep little. */
static void trim(struct writer *writer)
{
    struct buffer *pending = &writer->pending;
    /* A buffer that grows by doubling needs up to twice its content. */
    size_t slack = pending->capacity - MIN(pending->capacity, 2 * pending->size);
    int64_t growth = (int64_t)(slack + courier_footprint(writer->courier)) - writer->spare;
    writer->spare += growth;
    if (growth == 0 ||
        atomic_fetch_add(&writer->writers->spare_memory, growth) + growth <= SPARE_MEMORY ||
        growth < 0)
        return;
    writer->writers->spare_memory -= writer->spare;
    writer->spare = 0;
    courier_trim(writer->courier);
    if (slack > 0) {
        AUTO_BUFFER struct buffer loose = *pending;
        *pending = (struct buffer){0};
        buffer_add(pending, loose.data, loose.size);
    }
}

static void wait_until(struct writer *writer, int64_t when)
{
    ASSERT_HELD(&writer->lock);
    if (!writer->waits && when == NEVER)
        return;
    writer->waits = when != NEVER;
    writer->references += writer->waits;
    /* Never the last reference: the caller has one. */
    writer->references -= reminders_set(writer->writers->reminders, &writer->reminder, when);
}

static void await_rest(struct writer *writer, int64_t now, bool same_record)
{
    const struct splitter *splitter = &writer->splitter;
    if (is_staged(writer) ||
        (splitter->scanned == 0 && (!splitter->oversized || splitter->mid_line)))
        wait_until(writer, NEVER);
    else if (!splitter->row.quoted)
        wait_until(writer, now + MULTI_LINE_PATIENCE);
    else if (!same_record || !writer->waits) /* more rows must not keep a stray quote alive */
        wait_until(writer, now + QUOTED_CELL_PATIENCE);
}

/* Gives the courier every record that `input` completes, and returns the rest. */
static struct slice cut_records(const struct writer *writer, const struct round *round,
                                struct splitter *splitter, struct slice input, enum stream_end end)
{
    struct cut cut;
    unsigned cuts = 0;
    for (bool continues = splitter->oversized;
         splitter_next(splitter, round->profile, round->layout, input, end, &cut);
         continues = splitter->oversized) {
        bool unfinished = writer->cut_short && cut.kind == CUT_RECORD && cut.bytes.size > 0 &&
                          cut.bytes.data[cut.bytes.size - 1] != '\n';
        courier_add(writer->courier, &cut, continues,
                    unfinished ? "it was unfinished when the daemon stopped" : NULL);
        input = slice_from(input, cut.bytes.size);
        courier_add_lines(writer->courier, &input);
        /* A request should not have to wait out a time slice of this. */
        if (is_staged(writer) && ++cuts % CUTS_BETWEEN_YIELDS == 0)
            sched_yield();
    }
    if (end == STREAM_CLOSED)
        courier_add_end(writer->courier);
    return input;
}

static int set_routed(struct writer *writer, int64_t routed)
{
    int result = writer->owes_sync ? database_sync(writer->writers->database) : 0;
    if (result < 0)
        return result;
    writer->owes_sync = false;
    return journal_file_set_routed(writer->journal, routed);
}

/* Durable bytes must be routed again after a power cut, and their rider sees to it that they are
 * not doubled. Any others are then given up. */
static int send_journaled(struct writer *writer, int64_t routed, struct rider rider)
{
    if (rider.durable) {
        writer->owes_sync = true;
        return courier_send(writer->courier, rider);
    }
    int result = set_routed(writer, routed);
    if (result == 0 && (result = courier_send(writer->courier, rider)) < 0)
        (void)set_routed(writer, writer->position); /* the next try sets it again */
    return result;
}

/* Sends the records, and in the same commit what is held now that `used` bytes have gone. */
static int send_records(struct writer *writer, const struct splitter *splitter, struct slice rest,
                        size_t used, int64_t now, struct change *change)
{
    size_t still_stored = writer->stored - MIN(writer->stored, used);
    struct holding holding = {
        .writer = writer,
        .splitter = splitter,
        .bytes = {rest.data, writer->backlog ? 0 : MAX(splitter->scanned, still_stored)},
        .stored = used > 0 ? 0 : writer->stored,
        .position = writer->position + (int64_t)used,
        .durable = is_staged(writer) || writer->durable > used,
    };
    bool changes = is_staged(writer) || (writer->journaled && used > 0) ||
                   holding.stored != writer->stored || holding.bytes.size != writer->stored;
    struct progress_note progress = {writer->progress.pieces,
                                     holding.bytes.size,
                                     writer->durable - MIN(writer->durable, used),
                                     holding.position,
                                     flags_of(&holding),
                                     splitter->scanned > 0 ? now : 0,
                                     writer->journaled ? holding.position + (int64_t)rest.size : 0};
    uint64_t header = courier_header_hash(writer->courier);
    if (header != writer->noted_header)
        note_writer(writer, change);
    if (!writer->backlog)
        pending_note(&progress.pieces, writer->number, rest, used == 0, change);
    if (memcmp(&progress, &writer->progress, sizeof progress) != 0)
        CHANGE_PUT(change, note_of(NOTE_PROGRESS, writer->number), &progress);
    const struct rider rider = {changes ? hold : NULL, &holding,
                                is_staged(writer) || writer->durable > 0, change};
    int result = writer->journaled ? send_journaled(writer, holding.position, rider)
                                   : courier_send(writer->courier, rider);
    if (result < 0)
        return result;
    writer->progress = progress;
    writer->noted_header = header;
    writer->stored = progress.stored;
    writer->durable = progress.durable;
    writer->position = holding.position;
    writer->seen = progress.seen;
    writer->splitter = *splitter;
    return 0;
}

static int process_with(struct writer *writer, struct slice bytes, enum stream_end end, int64_t now,
                        struct change *change)
{
    ASSERT_HELD(&writer->lock);
    struct buffer *pending = &writer->pending;
    struct round round;
    /* Before any commit to the database, which the next server would else take for the truth. */
    if (!writer->noted)
        note_now(writer);
    int result = courier_begin(writer->courier, now, &round);
    if (round.reloaded)
        writer->splitter = (struct splitter){.oversized = writer->splitter.oversized,
                                             .mid_line = writer->splitter.mid_line};
    if (result < 0)
        return result;
    size_t pending_before = pending->size;
    if (pending_before > 0)
        buffer_add(pending, bytes.data, bytes.size);
    struct slice input = pending_before > 0 ? buffer_slice(pending) : bytes;
    struct splitter splitter = writer->splitter;
    struct slice rest = cut_records(writer, &round, &splitter, input, end);
    size_t used = input.size - rest.size;

    result = charge(writer, rest.size)
                 ? send_records(writer, &splitter, rest, used, round.now, change)
                 : -ENOMEM;
    if (result < 0) {
        pending->size = pending_before;
        (void)charge(writer, pending_before); /* it had that much before */
    } else if (pending_before > 0) {
        buffer_drop_front(pending, used);
    } else if (!writer->journaled) {
        buffer_add(pending, rest.data, rest.size);
    }
    if (result == 0)
        await_rest(writer, round.now, used == 0);
    trim(writer);
    return result;
}

static int process_journal(struct writer *writer, int64_t until, enum stream_end end, int64_t now)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_JOURNAL_BYTES struct journal_bytes stretch = {0};
    int result = journal_file_map(writer->journal, writer->position, until, &stretch);
    tally_note((struct tally){.bytes = until - writer->seen}, &change);
    return result < 0 ? result : process_with(writer, stretch.bytes, end, now, &change);
}

static int process(struct writer *writer, struct slice bytes, enum stream_end end)
{
    AUTO_CHANGE struct change change = {0};
    int64_t now = clock_now(writer->writers->clock);
    return writer->journaled ? process_journal(writer, writer->seen, end, now)
                             : process_with(writer, bytes, end, now, &change);
}

static int finish(struct writer *writer)
{
    const struct slice nothing = slice_of("");
    int result = writer->cut_short ? process(writer, nothing, STREAM_QUIET) : 0;
    if (result == 0 && (result = process(writer, nothing, STREAM_CLOSED)) == 0) {
        courier_leave(writer->courier);
        return 0;
    }
    /* No one is left to tell, so the rest is kept for another try or the next mount. */
    (void)store_pending(writer);
    wait_until(writer, clock_now(writer->writers->clock) + RETRY_DELAY);
    return result;
}

static int stop_waiting(struct writer *writer, bool early)
{
    GUARD(&writer->lock);
    if (writer->closed)
        return finish(writer);
    int64_t now = clock_now(writer->writers->clock);
    if (early && writer->splitter.row.quoted) {
        wait_until(writer, now + QUOTED_CELL_PATIENCE);
        return 0;
    }
    /* The rest of the record may be in what has not been looked at. */
    if (writer->journaled && journal_file_size(writer->journal) > writer->seen) {
        wait_until(writer, now + RETRY_DELAY);
        return 0;
    }
    int result = process(writer, slice_of(""), STREAM_QUIET);
    if (result < 0)
        wait_until(writer, now + RETRY_DELAY);
    return result;
}

static void drop_reminded(struct reminder *reminder)
{
    writer_release(CONTAINER_OF(reminder, struct writer, reminder));
}

static int remind(struct reminder *reminder, bool early)
{
    int result = stop_waiting(CONTAINER_OF(reminder, struct writer, reminder), early);
    drop_reminded(reminder);
    return result;
}

struct writers *writers_new(struct routes *routes)
{
    const struct routes_options *parts = routes_parts(routes);
    struct writers *writers = NEW(struct writers);
    *writers = (struct writers){.routes = routes,
                                .database = parts->database,
                                .ledger = parts->ledger,
                                .clock = parts->clock,
                                .reminders = reminders_new(parts->clock),
                                .unfinished =
                                    allowance_new("bytes of unfinished records",
                                                  UNFINISHED_FOR_A_USER, UNFINISHED_FOR_THE_MOUNT)};
    return writers;
}

void writers_free(struct writers *writers)
{
    reminders_free(writers->reminders, drop_reminded);
    allowance_free(writers->unfinished);
    free(writers);
}

int writers_flush(struct writers *writers)
{
    return reminders_flush(writers->reminders);
}

static struct writer *allocate(struct writers *writers, const struct origin *origin,
                               uint64_t number)
{
    struct writer *writer = NEW(struct writer);
    *writer = (struct writer){.writers = writers,
                              .number = number,
                              .references = 1,
                              .reminder.due = remind,
                              .courier = courier_new(writers->routes, origin, number)};
    mutex_init(&writer->lock);
    return writer;
}

struct writer *writer_new(struct writers *writers, const struct origin *origin)
{
    return allocate(writers, origin, routes_new_number(writers->routes));
}

struct writer *writer_recover(struct writers *writers, const struct held_row *row,
                              struct slice bytes)
{
    const struct origin origin = {.path = row->path,
                                  .user = row->writer,
                                  .owner = row->owner,
                                  .appends = (row->flags & HELD_JOURNAL) != 0,
                                  .attributes = row->attributes};
    struct writer *writer = allocate(writers, &origin, (uint64_t)row->id);
    courier_restore_header(writer->courier, row->header, (row->flags & HELD_HEADER_UNUSED) != 0);
    replace_string(&writer->backlog, row->backlog);
    writer->journaled = (row->flags & HELD_JOURNAL) != 0;
    writer->position = row->position;
    writer->seen = writer->journaled ? row->position : 0;
    writer->backlog_size = row->backlog_size;
    writer->cut_short = !row->backlog;
    writer->splitter.oversized = (row->flags & HELD_OVERSIZED) != 0;
    writer->splitter.mid_line = (row->flags & HELD_MID_LINE) != 0;
    buffer_add(&writer->pending, bytes.data, bytes.size);
    writer->stored = bytes.size;
    /* Of a journal, it matters only that the next record starts with durable bytes. */
    writer->durable = writer->journaled ? (row->flags & HELD_DURABLE) != 0 : bytes.size;
    note_now(writer);
    return writer;
}

/* To know what it waits for. The wait itself began under the last server. */
static void resume_waiting(struct writer *writer)
{
    int64_t since = writer->progress.held_since;
    if (process(writer, slice_of(""), STREAM_OPEN) < 0 || since == 0)
        return;
    await_rest(writer, since, false);
    writer->progress.held_since = since;
    note_now(writer);
}

struct writer *writer_resume(struct writers *writers, uint64_t number, bool has_row)
{
    struct writer_note own;
    struct note note;
    LEDGER_READ(writers->ledger, note_of(NOTE_WRITER, number), &own, &note);
    const struct origin origin = {note.texts[0].data, own.user,      own.owner,
                                  own.appends,        note.texts[1], own.file};
    struct writer *writer = allocate(writers, &origin, number);
    const struct progress_note *progress = &writer->progress;
    LEDGER_READ(writers->ledger, note_of(NOTE_PROGRESS, number), &writer->progress, NULL);
    courier_restore_header(writer->courier, note.texts[2],
                           (progress->flags & HELD_HEADER_UNUSED) != 0);
    replace_string(&writer->backlog, note.texts[3].data);
    pending_read(&progress->pieces, number, writers->ledger, &writer->pending);
    writer->backlog_size = own.backlog_size;
    writer->journaled = (progress->flags & HELD_JOURNAL) != 0;
    writer->position = progress->position;
    writer->seen = progress->seen;
    writer->stored = progress->stored;
    writer->durable = progress->durable;
    writer->splitter.oversized = (progress->flags & HELD_OVERSIZED) != 0;
    writer->splitter.mid_line = (progress->flags & HELD_MID_LINE) != 0;
    GUARD(&writer->lock);
    /* Both matter only if the keeper dies too, and the next write mends both. */
    if (has_row || writer->stored > 0 || writer->backlog)
        (void)database_transact(writers->database, rewrite_row, writer);
    if (writer->pending.size > 0 || (writer->splitter.oversized && !writer->backlog))
        resume_waiting(writer);
    return writer;
}

uint64_t writer_number(const struct writer *writer)
{
    return writer->number;
}

int writer_write(struct writer *writer, struct slice bytes, struct change *change)
{
    GUARD(&writer->lock);
    ASSERT(!writer->closed && !writer->backlog);
    tally_note((struct tally){.bytes = (int64_t)bytes.size}, change);
    return process_with(writer, bytes, STREAM_OPEN, clock_now(writer->writers->clock), change);
}

int writer_store(struct writer *writer)
{
    GUARD(&writer->lock);
    return store_pending(writer);
}

/* A journal may be routed by the next mount, which has only the row. */
static int note_origin(struct writer *writer)
{
    note_now(writer);
    return writer->journaled ? database_transact(writer->writers->database, rewrite_row, writer)
                             : 0;
}

int writer_set_owner(struct writer *writer, struct owner owner)
{
    GUARD(&writer->lock);
    if (owner_equals(courier_origin(writer->courier).owner, owner))
        return 0;
    int result = courier_set_owner(writer->courier, owner);
    int noted = note_origin(writer);
    return MIN(result, noted);
}

void writer_set_attributes(struct writer *writer, struct slice attributes)
{
    GUARD(&writer->lock);
    if (slice_equals(courier_origin(writer->courier).attributes, attributes))
        return;
    courier_set_attributes(writer->courier, attributes);
    (void)note_origin(writer); /* the next record saves the row again */
}

void writer_cut_short(struct writer *writer)
{
    GUARD(&writer->lock);
    writer->cut_short = true;
}

void writer_close(struct writer *writer)
{
    mutex_lock(&writer->lock);
    writer->closed = true;
    (void)finish(writer); /* which logs, and retries */
    mutex_unlock(&writer->lock);
    writer_release(writer);
}

int writer_adopt_backlog(struct writer *writer, const char *name, int64_t size)
{
    writer->backlog = xstrdup(name);
    writer->backlog_size = size;
    return hold(&(struct holding){
        .writer = writer, .splitter = &writer->splitter, .bytes = slice_of(""), .durable = true});
}

struct writer_backlog writer_backlog(const struct writer *writer)
{
    return (struct writer_backlog){courier_origin(writer->courier), writer->backlog,
                                   writer->backlog_size, writer->journaled};
}

int writer_route_backlog(struct writer *writer, int fd, bool *done)
{
    AUTO_FREE char *block = xreallocarray(NULL, BACKLOG_BLOCK_SIZE, 1);
    GUARD(&writer->lock);
    courier_await_room(writer->courier);
    int64_t offset = writer->position + (int64_t)writer->pending.size;
    ssize_t size = pread_all(fd, block, BACKLOG_BLOCK_SIZE, offset);
    if (size < 0)
        return (int)size;
    bool last = size < BACKLOG_BLOCK_SIZE;
    writer->cut_short = last && offset + size < writer->backlog_size; /* by a power cut */
    int result =
        process(writer, (struct slice){block, (size_t)size}, last ? STREAM_CLOSED : STREAM_OPEN);
    *done = last && result == 0;
    if (*done)
        courier_leave(writer->courier);
    return result;
}

static int delete_row(void *context)
{
    const struct writer *writer = context;
    return held_row_delete(writer->writers->database, (int64_t)writer->number);
}

int writer_end_backlog(struct writer *writer)
{
    return database_transact(writer->writers->database, delete_row, writer);
}

int writer_start_journal(struct writer *writer, struct journal_file *file, bool is_first)
{
    GUARD(&writer->lock);
    writer->journaled = true;
    writer->backlog = xstrdup(file->name);
    writer->position = writer->seen = file->routed;
    writer->backlog_size = is_first ? file->routed : -1;
    int result = note_origin(writer);
    if (result == 0)
        writer->journal = file;
    return result;
}

void writer_resume_journal(struct writer *writer, struct journal_file *file, bool power_was_cut)
{
    GUARD(&writer->lock);
    writer->journal = file;
    writer->owes_sync = true;
    writer->cut_short = power_was_cut;
    if (power_was_cut && file->routed > writer->position) {
        writer->position = writer->seen = file->routed;
        (void)note_origin(writer); /* the next record saves the row again */
    }
    if (writer->seen > writer->position || writer->splitter.oversized)
        resume_waiting(writer);
}

struct journal_progress writer_journal_progress(struct writer *writer)
{
    GUARD(&writer->lock);
    return (struct journal_progress){writer->position, writer->seen};
}

int writer_route_journal(struct writer *writer, int64_t until, int64_t arrived)
{
    courier_await_room(writer->courier);
    GUARD(&writer->lock);
    return process_journal(writer, until, STREAM_OPEN, arrived);
}

int writer_finish_journal(struct writer *writer)
{
    GUARD(&writer->lock);
    int result = process(writer, slice_of(""), STREAM_CLOSED);
    if (result == 0)
        courier_leave(writer->courier);
    return result;
}

int writer_end_journal(struct writer *writer, int64_t size)
{
    GUARD(&writer->lock);
    int result = set_routed(writer, size);
    if (result < 0 || (result = journal_file_remove(writer->journal)) < 0)
        return result;
    return writer_end_backlog(writer);
}
