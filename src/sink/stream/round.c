/* One round of a writer: cuts what has come into records, sends them, and keeps the rest. */
#include "sink/stream/writer_private.h"

#include <sched.h>

#include "util/units.h"

#define MULTI_LINE_PATIENCE (5 * SECOND)
#define SPARE_MEMORY (32 * MIB) /* that all writers together keep for their next writes */

enum { CUTS_BETWEEN_YIELDS = 1024 };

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

void writer_wait_until(struct writer *writer, int64_t when)
{
    ASSERT_HELD(&writer->lock);
    if (!writer->waits && when == NEVER)
        return;
    writer->waits = when != NEVER;
    writer->references += writer->waits;
    /* Never the last reference: the caller has one. */
    writer->references -= reminders_set(writer->writers->reminders, &writer->reminder, when);
}

void writer_await_rest(struct writer *writer, int64_t now, bool same_record)
{
    const struct splitter *splitter = &writer->splitter;
    if (writer_is_staged(writer) || splitter->in_array ||
        (splitter->scanned == 0 && (!splitter->oversized || splitter->mid_line)))
        writer_wait_until(writer, NEVER);
    else if (!splitter_is_patient(splitter))
        writer_wait_until(writer, now + MULTI_LINE_PATIENCE);
    else if (!same_record || !writer->waits) /* more rows must not keep a stray quote alive */
        writer_wait_until(writer, now + QUOTED_CELL_PATIENCE);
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
        if (writer_is_staged(writer) && ++cuts % CUTS_BETWEEN_YIELDS == 0)
            sched_yield();
    }
    if (end == STREAM_CLOSED)
        courier_add_end(writer->courier);
    return input;
}

struct block {
    struct writer *writer;
    int64_t end;
};

static int begin_block(void *context)
{
    const struct block *block = context;
    return held_row_begin_block(block->writer->writers->database, (int64_t)block->writer->number,
                                block->end);
}

static int announce_block(void *context)
{
    const struct block *block = context;
    return writer_set_routed(block->writer, block->end);
}

/* Durable bytes must be routed again after a power cut, and their rider sees to it that they are
 * not doubled. Any others are then given up, unless the database knows their block. */
static int send_journaled(struct writer *writer, int64_t routed, struct rider rider)
{
    if (rider.durable) {
        writer->owes_sync = true;
        return courier_send(writer->courier, rider);
    }
    rider.begin = begin_block;
    rider.announce = announce_block;
    rider.announcer = &(struct block){writer, routed};
    int result = courier_send(writer->courier, rider);
    /* Also for a block with no record. After a failure, the next block sets it again. */
    (void)writer_set_routed(writer, result < 0 ? writer->position : routed);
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
        .durable = writer_is_staged(writer) || writer->durable > used,
    };
    bool changes = writer_is_staged(writer) || (writer->journaled && used > 0) ||
                   holding.stored != writer->stored || holding.bytes.size != writer->stored;
    struct progress_note progress = {writer->progress.pieces,
                                     holding.bytes.size,
                                     writer->durable - MIN(writer->durable, used),
                                     holding.position,
                                     holding_flags(&holding),
                                     splitter->scanned > 0 ? now : 0,
                                     writer->journaled ? holding.position + (int64_t)rest.size : 0};
    uint64_t header = courier_header_hash(writer->courier);
    if (header != writer->noted_header)
        writer_note_origin(writer, change);
    if (!writer->backlog)
        pending_note(&progress.pieces, writer->number, rest, used == 0, change);
    if (memcmp(&progress, &writer->progress, sizeof progress) != 0)
        CHANGE_PUT(change, note_of(NOTE_PROGRESS, writer->number), &progress);
    const struct rider rider = {.commit = changes ? holding_save : NULL,
                                .context = &holding,
                                .durable = writer_is_staged(writer) || writer->durable > 0,
                                .change = change};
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

int writer_process_with(struct writer *writer, struct slice bytes, enum stream_end end, int64_t now,
                        struct change *change)
{
    ASSERT_HELD(&writer->lock);
    struct buffer *pending = &writer->pending;
    struct round round;
    /* Before any commit to the database, which the next server would else take for the truth. */
    if (!writer->noted)
        writer_note_all(writer);
    int result = courier_begin(writer->courier, now, &round);
    if (round.reloaded)
        writer->splitter = (struct splitter){.oversized = writer->splitter.oversized,
                                             .mid_line = writer->splitter.mid_line,
                                             .in_array = writer->splitter.in_array};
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
        writer_await_rest(writer, round.now, used == 0);
    trim(writer);
    return result;
}

int writer_process_journal(struct writer *writer, int64_t until, enum stream_end end, int64_t now)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_JOURNAL_BYTES struct journal_bytes stretch = {0};
    int result = journal_file_read(writer->journal, writer->position, until, &stretch);
    tally_note((struct tally){.bytes = until - writer->seen}, &change);
    return result < 0 ? result : writer_process_with(writer, stretch.bytes, end, now, &change);
}

int writer_process(struct writer *writer, struct slice bytes, enum stream_end end)
{
    AUTO_CHANGE struct change change = {0};
    int64_t now = clock_now(writer->writers->clock);
    return writer->journaled ? writer_process_journal(writer, writer->seen, end, now)
                             : writer_process_with(writer, bytes, end, now, &change);
}
