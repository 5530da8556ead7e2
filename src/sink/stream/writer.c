/* A writer cuts what has come into records, sends them as one batch, and keeps the rest. What it
 * keeps is committed with the records: to the shared store for the next server, and as far as it
 * must outlast a crash, to the database for the next mount. The static functions need the writer's
 * lock, once another thread can know of it. */
#include "sink/stream/writer.h"

#include <sched.h>

#include "base/os/allowance.h"
#include "base/os/thread.h"
#include "base/units.h"
#include "sink/route/batcher.h"
#include "sink/stream/members.h"
#include "state/followed_rows.h"

#define QUOTED_CELL_PATIENCE MINUTE
#define RETRY_DELAY (5 * SECOND)

struct writers {
    struct routes *routes;
    struct database *database;
    struct shared_store *shared_store;
    struct clock *clock;
    struct timeouts *timeouts;
    struct allowance *unfinished;
    _Atomic int64_t spare_memory;
};

/* A writer of members holds them packed, and counts packed bytes, until all their text is routed.
 */
struct packed_state {
    bool is_packed;
    size_t routed_text; /* of the first that it holds */
    size_t tried;       /* how many bytes were left when they were last unpacked */
};

struct writer {
    struct writers *writers;
    uint64_t number;
    atomic_uint references; /* a timeout that is set has one */
    struct timeout timeout;
    struct mutex lock; /* for what follows */
    struct batcher *batcher;
    struct splitter splitter;
    struct packed_state packed;
    bool closed, waits;
    bool cut_short;        /* its program did not close it, so an unfinished line is no record */
    struct buffer pending; /* accepted, and not a whole record yet */
    /* The start of `pending` is in the database too: its whole lines, and what was fsynced. */
    size_t stored;
    size_t durable;         /* how many of those bytes must outlast a power cut */
    struct input *input;    /* or NULL. With one, the database has none of `pending` */
    int64_t charged, spare; /* bytes of memory: that it cannot do without, and that it can */
    /* What the shared store has. */
    struct shared_progress progress;
    uint64_t noted_header;
    bool noted;
};

/* What the database is to hold for a writer. */
struct held_update {
    const struct writer *writer;
    const struct splitter *splitter;
    struct slice bytes;
    size_t stored; /* how many of them it has already */
    int64_t position;
    bool durable;
};

_Static_assert((int)HELD_DURABLE == PROGRESS_DURABLE && (int)HELD_OVERSIZED == PROGRESS_OVERSIZED &&
                   (int)HELD_MID_LINE == PROGRESS_MID_LINE &&
                   (int)HELD_HEADER_UNUSED == PROGRESS_HEADER_UNUSED &&
                   (int)HELD_PACKED == PROGRESS_PACKED && (int)HELD_JOURNAL == PROGRESS_JOURNAL &&
                   (int)HELD_IN_ARRAY == PROGRESS_IN_ARRAY,
               "a note has the flags of a row");

/* --- What a writer holds, in the shared store and the database --- */

/* A piece is written again with what follows it, until it is this long. */
enum { SMALL_PIECE = 2048 };

/* The shared store has an unfinished record in pieces, so that a long one is not copied again with
 * every write. This makes them `bytes`; `grown` says that those start with what they hold. */
static void pending_put(struct pending_pieces *pieces, uint64_t writer, struct slice bytes,
                        bool grown, struct transaction *transaction)
{
    if (grown && bytes.size == pieces->size)
        return;
    if (!grown) {
        /* The first is about to be replaced, if there is anything to keep. */
        for (uint64_t piece = bytes.size > 0; piece < pieces->count; piece++)
            transaction_delete(transaction, (struct shared_key){SHARED_PENDING, writer, piece});
        *pieces = (struct pending_pieces){0};
    }
    if (bytes.size == 0)
        return;
    if (pieces->count == 0 || pieces->size - pieces->last_start >= SMALL_PIECE) {
        pieces->count++;
        pieces->last_start = pieces->size;
    }
    pieces->size = bytes.size;
    const struct shared_key key = {SHARED_PENDING, writer, pieces->count - 1};
    TRANSACTION_PUT_WITH(transaction, key, &(char){0}, slice_from(bytes, pieces->last_start));
}

static void pending_read(const struct pending_pieces *pieces, uint64_t writer,
                         struct shared_store *shared_store, struct buffer *bytes)
{
    for (uint64_t piece = 0; piece < pieces->count; piece++) {
        struct shared_record shared;
        SHARED_STORE_READ(shared_store, ((struct shared_key){SHARED_PENDING, writer, piece}),
                          &(char){0}, &shared);
        buffer_add(bytes, shared.texts[0].data, shared.texts[0].size);
    }
}

static unsigned held_flags_of(const struct held_update *update)
{
    return (update->durable ? HELD_DURABLE : 0U) |
           (input_store(update->writer->input).is_journal ? HELD_JOURNAL : 0U) |
           (update->splitter->oversized ? HELD_OVERSIZED : 0U) |
           (update->splitter->in_array ? HELD_IN_ARRAY : 0U) |
           (update->writer->packed.is_packed ? HELD_PACKED : 0U) |
           (update->splitter->mid_line ? HELD_MID_LINE : 0U) |
           (batcher_header_is_unused(update->writer->batcher) ? HELD_HEADER_UNUSED : 0U);
}

static void note_origin(const struct writer *writer, struct transaction *transaction)
{
    const struct origin origin = batcher_origin(writer->batcher);
    const struct stored_input input = input_store(writer->input);
    const struct shared_writer shared = {.file = origin.file,
                                         .input_size = input.size,
                                         .owner = owner_to_shared(origin.owner),
                                         .user = origin.user,
                                         .appends = origin.appends};
    TRANSACTION_PUT_WITH(transaction, shared_key_of(SHARED_WRITER, writer->number), &shared,
                         slice_of(origin.path), origin.attributes, batcher_header(writer->batcher),
                         text_or_none(input.name));
}

/* Between writes. */
static void note_all(struct writer *writer)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    struct shared_progress *progress = &writer->progress;
    note_origin(writer, &transaction);
    if (!writer->input)
        pending_put(&progress->pieces, writer->number, buffer_slice(&writer->pending), true,
                    &transaction);
    progress->stored = writer->stored;
    progress->durable = writer->durable;
    progress->position = input_store(writer->input).position;
    progress->seen = input_store(writer->input).seen;
    progress->routed_text = writer->packed.routed_text;
    progress->flags =
        held_flags_of(&(struct held_update){.writer = writer, .splitter = &writer->splitter});
    TRANSACTION_PUT(&transaction, shared_key_of(SHARED_PROGRESS, writer->number), progress);
    shared_store_commit(writer->writers->shared_store, &transaction);
    writer->noted = true;
    writer->noted_header = batcher_header_hash(writer->batcher);
}

/* Inside a transaction. */
static int save_held(void *context)
{
    const struct held_update *update = context;
    const struct writer *writer = update->writer;
    const struct origin origin = batcher_origin(writer->batcher);
    const int64_t text = input_followed_text(writer->input);
    if (text)
        return text_row_save_routed(writer->writers->database, text, update->position,
                                    batcher_header(writer->batcher), held_flags_of(update));
    if (update->bytes.size == 0 && !writer->input)
        return held_row_delete(writer->writers->database, (int64_t)writer->number);
    const struct stored_input input = input_store(writer->input);
    const struct held_row row = {
        .id = (int64_t)writer->number,
        .path = origin.path,
        .writer = origin.user,
        .owner = origin.owner,
        .header = batcher_header(writer->batcher),
        .attributes = origin.attributes,
        .flags = held_flags_of(update),
        .input = input.name,
        .position = update->position,
        .input_size = input.size,
        .routed_text = (int64_t)writer->packed.routed_text,
    };
    return held_row_save(writer->writers->database, &row, update->stored,
                         slice_from(update->bytes, update->stored));
}

/* The database may be a write ahead of the shared store. */
static int rewrite_row(void *context)
{
    const struct writer *writer = context;
    struct held_update update = {writer,
                                 &writer->splitter,
                                 {buffer_slice(&writer->pending).data, writer->stored},
                                 0,
                                 input_store(writer->input).position,
                                 input_is_complete(writer->input) || writer->durable > 0};
    return save_held(&update);
}

static int store_growing(struct writer *writer)
{
    struct input *input = writer->input;
    size_t unfinished = (size_t)(input->seen - input->position);
    if (writer->durable == unfinished)
        return 0;
    struct held_update update = {writer, &writer->splitter, slice_of(""), 0, input->position, true};
    int result = journal_file_sync(input->journal);
    if (result < 0 ||
        (result = database_transact(writer->writers->database, save_held, &update)) < 0)
        return result;
    writer->durable = unfinished;
    note_all(writer);
    if (writer->packed.routed_text == 0)
        return 0;
    /* The mark has passed a member whose rest must now outlast a power cut. */
    input->owes_sync = true;
    return input_set_mark(input, input->position);
}

static int store_pending(struct writer *writer)
{
    if (input_grows(writer->input))
        return store_growing(writer);
    if (writer->durable == writer->pending.size)
        return 0;
    struct held_update update = {
        writer, &writer->splitter, buffer_slice(&writer->pending), writer->stored, 0, true};
    int result = database_transact(writer->writers->database, save_held, &update);
    if (result < 0)
        return result;
    writer->stored = writer->durable = writer->pending.size;
    note_all(writer);
    return 0;
}

/* A journal may be routed by the next mount, which has only the row. */
static int save_origin(struct writer *writer)
{
    note_all(writer);
    return input_grows(writer->input)
               ? database_transact(writer->writers->database, rewrite_row, writer)
               : 0;
}

/* --- One batch --- */

#define MULTI_LINE_PATIENCE (5 * SECOND)
#define SPARE_MEMORY (32 * MIB) /* that all writers together keep for their next writes */

enum { CUTS_BETWEEN_YIELDS = 1024 };

/* False if its user may not have that much. What is on disk already was paid for once. */
static bool charge(struct writer *writer, size_t unfinished)
{
    int64_t needed = (int64_t)(unfinished + batcher_header(writer->batcher).size);
    if (writer->input || writer->closed)
        needed = MIN(needed, writer->charged);
    if (needed == writer->charged)
        return true;
    struct allowance *allowance = writer->writers->unfinished;
    uid_t user = batcher_origin(writer->batcher).user;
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
    int64_t growth = (int64_t)(slack + batcher_footprint(writer->batcher)) - writer->spare;
    writer->spare += growth;
    if (growth == 0 ||
        atomic_fetch_add(&writer->writers->spare_memory, growth) + growth <= SPARE_MEMORY ||
        growth < 0)
        return;
    writer->writers->spare_memory -= writer->spare;
    writer->spare = 0;
    batcher_trim(writer->batcher);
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
    writer->references -= timeouts_set(writer->writers->timeouts, &writer->timeout, when);
}

static bool has_waiting_lines(const struct splitter *splitter)
{
    return !splitter->in_array &&
           (splitter->scanned > 0 || (splitter->oversized && !splitter->mid_line));
}

static void await_rest(struct writer *writer, int64_t now, bool same_record)
{
    const struct splitter *splitter = &writer->splitter;
    if (input_is_complete(writer->input) || !has_waiting_lines(splitter))
        wait_until(writer, NEVER);
    else if (!splitter_is_patient(splitter))
        wait_until(writer, now + MULTI_LINE_PATIENCE);
    else if (!same_record || !writer->waits) /* more rows must not keep a stray quote alive */
        wait_until(writer, now + QUOTED_CELL_PATIENCE);
}

/* Gives the batcher every record that `input` completes, and returns the rest. With a `cause`, an
 * unfinished line is set aside. */
static struct slice cut_records(const struct writer *writer, const struct batch_rules *rules,
                                struct splitter *splitter, struct slice input, enum stream_end end,
                                const char *cause)
{
    struct cut cut;
    unsigned cuts = 0;
    for (bool continues = splitter->oversized;
         splitter_next(splitter, rules->profile, rules->layout, input, end, &cut);
         continues = splitter->oversized) {
        bool unfinished = cause && cut.kind == CUT_RECORD && cut.bytes.size > 0 &&
                          cut.bytes.data[cut.bytes.size - 1] != '\n';
        batcher_add(writer->batcher, &cut, continues, unfinished ? cause : NULL);
        input = slice_from(input, cut.bytes.size);
        batcher_add_lines(writer->batcher, &input);
        /* A request should not have to wait out a time slice of this. */
        if (input_is_complete(writer->input) && ++cuts % CUTS_BETWEEN_YIELDS == 0)
            sched_yield();
    }
    return input;
}

/* What one batch does with the bytes that a writer has. */
struct round {
    struct splitter splitter;
    size_t used;    /* they have gone */
    size_t touched; /* these have records in it: the same, or a member more */
    size_t whole;   /* of the rest, so many are whole lines or members */
    bool has_more;  /* another round is needed */
    bool is_put_off;
};

static const char *unfinished_cause(const struct writer *writer)
{
    return writer->cut_short ? "it was unfinished when the daemon stopped" : NULL;
}

static void cut_text(const struct writer *writer, const struct batch_rules *rules,
                     struct slice input, enum stream_end end, struct round *round)
{
    const struct slice rest =
        cut_records(writer, rules, &round->splitter, input, end, unfinished_cause(writer));
    round->used = round->touched = input.size - rest.size;
    round->whole = round->splitter.scanned;
}

/* The batch points into `members`. */
static void cut_members(struct writer *writer, const struct batch_rules *rules, struct slice input,
                        enum stream_end end, struct members *members, struct round *round)
{
    struct packed_state *packed = &writer->packed;
    /* Each try starts at the member's start, so those at a long one must be few. */
    round->is_put_off =
        end == STREAM_OPEN && packed->tried > LARGEST_FIRST_MEMBER &&
        input.size < MIN(packed->tried + packed->tried / 4, (size_t)RECORD_MAX_SIZE);
    if (round->is_put_off)
        return;
    members_read(members, input, end == STREAM_CLOSED,
                 packed->routed_text + 2 * (size_t)RECORD_MAX_SIZE);
    const struct slice text = buffer_slice(&members->text);
    const bool is_damaged = members->damaged.size > 0;
    if (text.size < packed->routed_text && !is_damaged) /* a new mount has not read that far yet */
        return;
    const struct slice rest = cut_records(
        writer, rules, &round->splitter, slice_from(text, MIN(packed->routed_text, text.size)),
        is_damaged          ? STREAM_CLOSED
        : members->has_more ? STREAM_OPEN
                            : end,
        is_damaged ? "its end is in a member that cannot be unpacked" : unfinished_cause(writer));
    if (is_damaged)
        batcher_add(writer->batcher, &(struct cut){CUT_LAST_FRAGMENT, members->damaged, false},
                    false, members->cause.message);
    const struct member_end gone = members_end_within(members, text.size - rest.size);
    const size_t read = members_end_within(members, text.size).packed + members->damaged.size;
    packed->routed_text = text.size - rest.size - gone.text;
    round->used = gone.packed + members->damaged.size;
    round->touched = packed->routed_text > 0 ? read : round->used;
    round->has_more = members->has_more && (is_damaged || rest.size < text.size);
    round->whole = (round->has_more ? input.size : read) - round->used;
    packed->tried = round->has_more ? 0 : input.size - round->used;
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
    return input_set_mark(block->writer->input, block->end);
}

/* Durable bytes must be routed again after a power cut, and their hooks see to it that they are
 * not doubled. Any others are then given up, unless the database knows their block. */
static int send_growing(struct writer *writer, int64_t routed, int64_t touched,
                        struct commit_hooks hooks)
{
    if (hooks.durable) {
        writer->input->owes_sync = true;
        int result = batcher_send(writer->batcher, hooks);
        /* So that they are freed. After a failure, the next block sets it. */
        if (result == 0 && routed > writer->input->position)
            (void)input_set_mark(writer->input, routed);
        return result;
    }
    hooks.begin = begin_block;
    hooks.announce = announce_block;
    hooks.announcer = &(struct block){writer, touched};
    int result = batcher_send(writer->batcher, hooks);
    /* Also for a block with no record. After a failure, the next block sets it again. */
    (void)input_set_mark(writer->input, result < 0 ? writer->input->position : touched);
    return result;
}

/* Sends the records, and in the same commit what is held now. */
/* Its bytes count only once they are routed, since an unfinished record will be read again. */
static void count_followed(const struct writer *writer, size_t used,
                           struct transaction *transaction)
{
    if (input_followed_text(writer->input))
        tally_put((struct tally){.bytes = (int64_t)used}, transaction);
}

static int send_records(struct writer *writer, const struct round *round, struct slice rest,
                        int64_t now, struct transaction *transaction)
{
    const struct splitter *splitter = &round->splitter;
    const size_t used = round->used;
    size_t still_stored = writer->stored - MIN(writer->stored, used);
    struct held_update update = {
        .writer = writer,
        .splitter = splitter,
        .bytes = {rest.data, writer->input ? 0 : MAX(round->whole, still_stored)},
        .stored = used > 0 ? 0 : writer->stored,
        .position = writer->input ? writer->input->position + (int64_t)used : 0,
        .durable = input_is_complete(writer->input) || writer->durable > used,
    };
    bool changes = input_is_complete(writer->input) || (input_grows(writer->input) && used > 0) ||
                   update.stored != writer->stored || update.bytes.size != writer->stored ||
                   writer->packed.routed_text != writer->progress.routed_text;
    struct shared_progress progress = {
        writer->progress.pieces,
        update.bytes.size,
        writer->durable - MIN(writer->durable, used),
        update.position,
        held_flags_of(&update),
        splitter->scanned > 0 ? now : 0,
        input_grows(writer->input) ? update.position + (int64_t)rest.size : 0,
        writer->packed.routed_text};
    uint64_t header = batcher_header_hash(writer->batcher);
    count_followed(writer, used, transaction);
    if (header != writer->noted_header)
        note_origin(writer, transaction);
    if (!writer->input)
        pending_put(&progress.pieces, writer->number, rest, used == 0, transaction);
    if (memcmp(&progress, &writer->progress, sizeof progress) != 0)
        TRANSACTION_PUT(transaction, shared_key_of(SHARED_PROGRESS, writer->number), &progress);
    const struct commit_hooks hooks = {.commit = changes ? save_held : NULL,
                                       .context = &update,
                                       .durable = input_is_complete(writer->input) ||
                                                  writer->durable > 0 ||
                                                  (writer->input && writer->input->may_be_synced),
                                       .transaction = transaction};
    int result = writer->input && input_grows(writer->input)
                     ? send_growing(writer, update.position,
                                    update.position + (int64_t)(round->touched - used), hooks)
                     : batcher_send(writer->batcher, hooks);
    if (result < 0)
        return result;
    writer->progress = progress;
    writer->noted_header = header;
    writer->stored = progress.stored;
    writer->durable = progress.durable;
    if (writer->input) {
        writer->input->position = progress.position;
        writer->input->seen = progress.seen;
    }
    writer->splitter = *splitter;
    return 0;
}

static int process_round(struct writer *writer, struct slice bytes, enum stream_end end,
                         int64_t now, struct transaction *transaction, struct round *round)
{
    ASSERT_HELD(&writer->lock);
    struct buffer *pending = &writer->pending;
    struct batch_rules rules;
    /* Before any commit to the database, which the next server would else take for the truth. */
    if (!writer->noted)
        note_all(writer);
    int result = batcher_begin(writer->batcher, now, &rules);
    if (rules.reloaded)
        writer->splitter = (struct splitter){.oversized = writer->splitter.oversized,
                                             .mid_line = writer->splitter.mid_line,
                                             .in_array = writer->splitter.in_array};
    if (result < 0)
        return result;
    size_t pending_before = pending->size;
    if (pending_before > 0)
        buffer_add(pending, bytes.data, bytes.size);
    struct slice input = pending_before > 0 ? buffer_slice(pending) : bytes;
    AUTO_MEMBERS struct members members = {0};
    const struct packed_state packed_before = writer->packed;
    *round = (struct round){.splitter = writer->splitter};
    writer->packed.is_packed |= !input_is_complete(writer->input) && !writer->splitter.oversized &&
                                writer->splitter.searched == 0 && starts_as_member(input);
    if (writer->packed.is_packed)
        cut_members(writer, &rules, input, end, &members, round);
    else
        cut_text(writer, &rules, input, end, round);
    if (end == STREAM_CLOSED && !round->has_more)
        batcher_add_end(writer->batcher);
    const size_t used = round->used;
    const struct slice rest = slice_from(input, used);

    result = charge(writer, rest.size) ? send_records(writer, round, rest, rules.now, transaction)
                                       : -ENOMEM;
    if (result < 0) {
        writer->packed = packed_before;
        pending->size = pending_before;
        (void)charge(writer, pending_before); /* it had that much before */
    } else if (pending_before > 0) {
        buffer_drop_front(pending, used);
    } else if (!input_grows(writer->input)) {
        buffer_add(pending, rest.data, rest.size);
    }
    if (result == 0 && round->is_put_off)
        wait_until(writer, rules.now + RETRY_DELAY);
    else if (result == 0)
        await_rest(writer, rules.now,
                   used == 0 && writer->packed.routed_text == packed_before.routed_text);
    trim(writer);
    return result;
}

/* Members may hold more text than one batch should. The first round accepts all the bytes. */
static int process(struct writer *writer, struct slice bytes, enum stream_end end, int64_t now,
                   struct transaction *transaction)
{
    struct round round = {0};
    int result = process_round(writer, bytes, end, now, transaction, &round);
    while (result == 0 && round.has_more) {
        AUTO_TRANSACTION struct transaction next = {0};
        bytes = input_grows(writer->input) ? slice_from(bytes, round.used) : slice_of("");
        if ((result = process_round(writer, bytes, end, now, &next, &round)) < 0 &&
            end == STREAM_OPEN) {
            wait_until(writer, now + RETRY_DELAY);
            return 0;
        }
    }
    return result;
}

static int process_input(struct writer *writer, int64_t until, enum stream_end end, int64_t now)
{
    struct input *input = writer->input;
    AUTO_TRANSACTION struct transaction transaction = {0};
    AUTO_INPUT_BLOCK struct input_block block = {0};
    int result = input_read(input, input->position + (int64_t)writer->pending.size, until, &block);
    if (result < 0)
        return result;
    if (input_grows(input)) /* the bytes of any other were counted when they were written */
        tally_put((struct tally){.bytes = until - input->seen}, &transaction);
    else
        writer->cut_short = block.is_cut_short;
    input->may_be_synced =
        input_grows(input) && journal_file_may_be_synced(input->journal, input->position, until);
    end = block.is_last ? STREAM_CLOSED : end;
    result = process(writer, block.content.bytes, end, now, &transaction);
    if (result == 0 && end == STREAM_CLOSED) {
        input->is_routed = true;
        batcher_leave(writer->batcher);
    }
    return result;
}

/* Looks again at what it has, with no new bytes. */
static int process_rest(struct writer *writer, enum stream_end end)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    int64_t now = clock_now(writer->writers->clock);
    const struct input *input = writer->input;
    return input && input_grows(input) ? process_input(writer, input->seen, end, now)
                                       : process(writer, slice_of(""), end, now, &transaction);
}

/* --- From the first write to the close --- */

#define UNFINISHED_FOR_A_USER (64 * MIB)
#define UNFINISHED_FOR_THE_MOUNT (256 * MIB)

void writer_release(struct writer *writer)
{
    if (--writer->references > 0)
        return;
    allowance_give_back(writer->writers->unfinished, batcher_origin(writer->batcher).user,
                        writer->charged);
    writer->writers->spare_memory -= writer->spare;
    batcher_free(writer->batcher);
    AUTO_TRANSACTION struct transaction transaction = {0};
    pending_put(&writer->progress.pieces, writer->number, (struct slice){0}, false, &transaction);
    transaction_delete(&transaction, shared_key_of(SHARED_PROGRESS, writer->number));
    transaction_delete(&transaction, shared_key_of(SHARED_WRITER, writer->number));
    shared_store_commit(writer->writers->shared_store, &transaction);
    buffer_free(&writer->pending);
    input_free(writer->input);
    free(writer);
}

static int finish(struct writer *writer)
{
    int result = writer->cut_short ? process_rest(writer, STREAM_QUIET) : 0;
    if (result == 0 && (result = process_rest(writer, STREAM_CLOSED)) == 0) {
        batcher_leave(writer->batcher);
        return 0;
    }
    /* No one is left to tell, so the rest is kept for another try or the next mount. */
    (void)store_pending(writer);
    wait_until(writer, clock_now(writer->writers->clock) + RETRY_DELAY);
    return result;
}

static int stop_waiting(struct writer *writer, enum occasion occasion)
{
    GUARD(&writer->lock);
    if (writer->closed)
        return finish(writer);
    int64_t now = clock_now(writer->writers->clock);
    if (occasion != OCCASION_TIME_UP && splitter_is_patient(&writer->splitter)) {
        wait_until(writer, now + QUOTED_CELL_PATIENCE);
        return 0;
    }
    /* The rest of the record may be in what has not been looked at, or come between two mounts. */
    if (input_grows(writer->input) &&
        (occasion == OCCASION_MOUNT ||
         journal_file_size(writer->input->journal) > writer->input->seen)) {
        wait_until(writer, now + RETRY_DELAY);
        return 0;
    }
    int result = process_rest(writer, STREAM_QUIET);
    if (result < 0)
        wait_until(writer, now + RETRY_DELAY);
    return result;
}

static void release_timed(struct timeout *timeout)
{
    writer_release(CONTAINER_OF(timeout, struct writer, timeout));
}

static int time_out(struct timeout *timeout, enum occasion occasion)
{
    int result = stop_waiting(CONTAINER_OF(timeout, struct writer, timeout), occasion);
    release_timed(timeout);
    return result;
}

struct writers *writers_new(struct routes *routes)
{
    const struct routes_options *parts = routes_parts(routes);
    struct writers *writers = NEW(struct writers);
    *writers = (struct writers){.routes = routes,
                                .database = parts->database,
                                .shared_store = parts->shared_store,
                                .clock = parts->clock,
                                .timeouts = timeouts_new(parts->clock),
                                .unfinished =
                                    allowance_new("bytes of unfinished records",
                                                  UNFINISHED_FOR_A_USER, UNFINISHED_FOR_THE_MOUNT)};
    return writers;
}

void writers_free(struct writers *writers)
{
    timeouts_free(writers->timeouts, release_timed);
    allowance_free(writers->unfinished);
    free(writers);
}

int writers_flush(struct writers *writers, enum occasion occasion)
{
    return timeouts_flush(writers->timeouts, occasion);
}

static struct writer *allocate(struct writers *writers, const struct origin *origin,
                               uint64_t number)
{
    struct writer *writer = NEW(struct writer);
    *writer = (struct writer){.writers = writers,
                              .number = number,
                              .references = 1,
                              .timeout.due = time_out,
                              .batcher = batcher_new(writers->routes, origin, number)};
    mutex_init(&writer->lock, LOCK_WRITER);
    return writer;
}

struct writer *writer_new(struct writers *writers, const struct origin *origin)
{
    return allocate(writers, origin, routes_new_number(writers->routes));
}

uint64_t writer_number(const struct writer *writer)
{
    return writer->number;
}

int writer_write(struct writer *writer, struct slice bytes, struct transaction *transaction)
{
    GUARD(&writer->lock);
    ASSERT(!writer->closed && !writer->input);
    tally_put((struct tally){.bytes = (int64_t)bytes.size}, transaction);
    return process(writer, bytes, STREAM_OPEN, clock_now(writer->writers->clock), transaction);
}

int writer_store(struct writer *writer)
{
    GUARD(&writer->lock);
    return store_pending(writer);
}

int writer_set_owner(struct writer *writer, struct owner owner)
{
    GUARD(&writer->lock);
    if (owner_equals(batcher_origin(writer->batcher).owner, owner))
        return 0;
    int result = batcher_set_owner(writer->batcher, owner);
    int noted = save_origin(writer);
    return MIN(result, noted);
}

void writer_set_attributes(struct writer *writer, struct slice attributes)
{
    GUARD(&writer->lock);
    if (slice_equals(batcher_origin(writer->batcher).attributes, attributes))
        return;
    batcher_set_attributes(writer->batcher, attributes);
    (void)save_origin(writer); /* the next record saves the row again */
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

/* --- Writers with an input --- */

void writer_set_header(struct writer *writer, struct slice header, bool is_sure)
{
    batcher_restore_header(writer->batcher, header, !is_sure);
}

struct origin writer_origin(const struct writer *writer)
{
    return batcher_origin(writer->batcher);
}

struct input *writer_input(const struct writer *writer)
{
    return writer->input;
}

static void set_input(struct writer *writer, struct input *input)
{
    writer->input = input;
    if (input_accepts_late(input))
        batcher_accept_late(writer->batcher);
}

struct input_start {
    struct writer *writer;
    int (*also)(void *context);
    void *context;
};

static int save_first_row(void *context)
{
    const struct input_start *start = context;
    int result = start->also ? start->also(start->context) : 0;
    return result < 0 ? result : rewrite_row(start->writer);
}

int writer_start_input(struct writer *writer, struct input *input, int (*also)(void *context),
                       void *context)
{
    GUARD(&writer->lock);
    set_input(writer, input);
    /* A complete one is not the writer's before the commit, and is noted with its first block. */
    if (input_grows(input))
        note_all(writer);
    return database_transact(writer->writers->database, save_first_row,
                             &(struct input_start){writer, also, context});
}

struct input_progress writer_progress(struct writer *writer)
{
    GUARD(&writer->lock);
    const struct input *input = writer->input;
    const bool is_patient = splitter_is_patient(&writer->splitter);
    const int64_t patience = is_patient ? QUOTED_CELL_PATIENCE : MULTI_LINE_PATIENCE;
    return (struct input_progress){
        .patience = has_waiting_lines(&writer->splitter) ? patience : 0,
        .is_patient = is_patient,
        .routed = input->position,
        .seen = input_grows(input) ? input->seen : input->position + (int64_t)writer->pending.size,
        .place_count = batcher_spread(writer->batcher),
        .is_done = input->is_routed,
        .is_packed = writer->packed.is_packed};
}

int writer_route_input(struct writer *writer, const struct arrival *arrival)
{
    batcher_await_room(writer->batcher);
    GUARD(&writer->lock);
    return arrival
               ? process_input(writer, arrival->end, STREAM_OPEN, arrival->time)
               : process_input(writer, INT64_MAX, STREAM_OPEN, clock_now(writer->writers->clock));
}

int writer_route_bytes(struct writer *writer, struct slice bytes, enum stream_end end)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    batcher_await_room(writer->batcher);
    GUARD(&writer->lock);
    int result = process(writer, bytes, end, clock_now(writer->writers->clock), &transaction);
    if (result == 0 && end == STREAM_CLOSED)
        batcher_leave(writer->batcher);
    return result;
}

static int save_durably(struct writer *writer)
{
    int result = save_origin(writer);
    return result < 0 ? result : database_sync(writer->writers->database);
}

int writer_move_input(struct writer *writer, int64_t position)
{
    GUARD(&writer->lock);
    struct input *input = writer->input;
    const struct input before = *input;
    input->position = input->seen = position;
    input->starts_file |= position == 0;
    const struct packed_state packed_before = writer->packed;
    writer->splitter = (struct splitter){0};
    writer->packed = (struct packed_state){0};
    writer->durable = 0;
    wait_until(writer, NEVER);
    int result = save_durably(writer);
    if (result == 0)
        return input_set_mark(input, position);
    *input = before;
    writer->packed = packed_before;
    note_all(writer);
    return result;
}

int writer_sync_position(struct writer *writer)
{
    GUARD(&writer->lock);
    return input_set_mark(writer->input, writer->input->position);
}

int writer_forget_start(struct writer *writer)
{
    GUARD(&writer->lock);
    writer->input->starts_file = false;
    return save_durably(writer);
}

int writer_finish_input(struct writer *writer)
{
    GUARD(&writer->lock);
    return process_rest(writer, STREAM_CLOSED);
}

int writer_remove_input(struct writer *writer, int64_t size)
{
    GUARD(&writer->lock);
    return input_remove(writer->input, size);
}

static int delete_row(void *context)
{
    const struct writer *writer = context;
    return held_row_delete(writer->writers->database, (int64_t)writer->number);
}

int writer_end_input(struct writer *writer)
{
    GUARD(&writer->lock);
    return database_transact(writer->writers->database, delete_row, writer);
}

/* --- Writers that an earlier mount or server left --- */

static void restore_cutting(struct writer *writer, uint64_t flags, size_t routed_text)
{
    writer->packed = (struct packed_state){(flags & HELD_PACKED) != 0, routed_text, 0};
    writer->splitter.oversized = (flags & HELD_OVERSIZED) != 0;
    writer->splitter.mid_line = (flags & HELD_MID_LINE) != 0;
    writer->splitter.in_array = (flags & HELD_IN_ARRAY) != 0;
}

struct writer *writer_recover(struct writers *writers, const struct held_row *row,
                              struct slice bytes)
{
    const struct stored_input stored = {row->input, row->input_size,
                                        (row->flags & HELD_JOURNAL) != 0, row->position,
                                        row->position};
    struct input *input = input_restore(routes_parts(writers->routes), stored);
    const struct origin origin = {.path = row->path,
                                  .user = row->writer,
                                  .owner = row->owner,
                                  .appends = stored.is_journal || input_followed_text(input),
                                  .attributes = row->attributes};
    struct writer *writer = allocate(writers, &origin, (uint64_t)row->id);
    batcher_restore_header(writer->batcher, row->header, (row->flags & HELD_HEADER_UNUSED) != 0);
    set_input(writer, input);
    writer->cut_short = !writer->input;
    restore_cutting(writer, row->flags, (size_t)row->routed_text);
    buffer_add(&writer->pending, bytes.data, bytes.size);
    writer->stored = bytes.size;
    /* Of a journal, it matters only that the next record starts with durable bytes. */
    writer->durable = input_grows(writer->input) ? (row->flags & HELD_DURABLE) != 0 : bytes.size;
    note_all(writer);
    return writer;
}

/* To know what it waits for. The wait itself began under the last server. */
static void resume_waiting(struct writer *writer)
{
    int64_t since = writer->progress.held_since;
    if (process_rest(writer, STREAM_OPEN) < 0 || since == 0)
        return;
    await_rest(writer, since, false);
    writer->progress.held_since = since;
    note_all(writer);
}

struct writer *writer_resume(struct writers *writers, uint64_t number, bool has_row)
{
    struct shared_writer own;
    struct shared_record shared;
    SHARED_STORE_READ(writers->shared_store, shared_key_of(SHARED_WRITER, number), &own, &shared);
    const struct origin origin = {shared.texts[0].data, own.user,        owner_of_shared(own.owner),
                                  own.appends,          shared.texts[1], own.file};
    struct writer *writer = allocate(writers, &origin, number);
    const struct shared_progress *progress = &writer->progress;
    SHARED_STORE_READ(writers->shared_store, shared_key_of(SHARED_PROGRESS, number),
                      &writer->progress, NULL);
    batcher_restore_header(writer->batcher, shared.texts[2],
                           (progress->flags & HELD_HEADER_UNUSED) != 0);
    const struct stored_input input = {shared.texts[3].data, own.input_size,
                                       (progress->flags & HELD_JOURNAL) != 0, progress->position,
                                       progress->seen};
    set_input(writer, input_restore(routes_parts(writers->routes), input));
    pending_read(&progress->pieces, number, writers->shared_store, &writer->pending);
    writer->stored = progress->stored;
    writer->durable = progress->durable;
    restore_cutting(writer, progress->flags, progress->routed_text);
    GUARD(&writer->lock);
    /* Both matter only if the keeper dies too, and the next write mends both. */
    if (has_row || writer->stored > 0 || writer->input)
        (void)database_transact(writers->database, rewrite_row, writer);
    if (writer->pending.size > 0 || (writer->splitter.oversized && !writer->input))
        resume_waiting(writer);
    return writer;
}

void writer_resume_journal(struct writer *writer, struct journal_file *file, bool power_was_cut)
{
    GUARD(&writer->lock);
    struct input *input = writer->input;
    input->journal = file;
    input->owes_sync = true;
    writer->cut_short = power_was_cut;
    if (power_was_cut && file->routed > input->position) {
        input->position = input->seen = file->routed;
        writer->packed.routed_text = 0;
        (void)save_origin(writer); /* the next record saves the row again */
    } else if (file->routed > input->position &&
               writer->packed.routed_text == 0) {     /* its block has been taken back */
        (void)input_set_mark(input, input->position); /* the next block sets it again */
    }
    if (input->seen > input->position || writer->splitter.oversized)
        resume_waiting(writer);
}
