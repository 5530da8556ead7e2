/* A writer from its first write to its close. */
#include "sink/stream/writer_private.h"

#include "util/units.h"

#define RETRY_DELAY (5 * SECOND)

#define UNFINISHED_FOR_A_USER (64 * MIB)
#define UNFINISHED_FOR_THE_MOUNT (256 * MIB)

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

static int finish(struct writer *writer)
{
    const struct slice nothing = slice_of("");
    int result = writer->cut_short ? writer_process(writer, nothing, STREAM_QUIET) : 0;
    if (result == 0 && (result = writer_process(writer, nothing, STREAM_CLOSED)) == 0) {
        courier_leave(writer->courier);
        return 0;
    }
    /* No one is left to tell, so the rest is kept for another try or the next mount. */
    (void)writer_store_pending(writer);
    writer_wait_until(writer, clock_now(writer->writers->clock) + RETRY_DELAY);
    return result;
}

static int stop_waiting(struct writer *writer, enum occasion occasion)
{
    GUARD(&writer->lock);
    if (writer->closed)
        return finish(writer);
    int64_t now = clock_now(writer->writers->clock);
    if (occasion != OCCASION_TIME_UP && splitter_is_patient(&writer->splitter)) {
        writer_wait_until(writer, now + QUOTED_CELL_PATIENCE);
        return 0;
    }
    /* The rest of the record may be in what has not been looked at, or come between two mounts. */
    if (writer->journaled &&
        (occasion == OCCASION_MOUNT || journal_file_size(writer->journal) > writer->seen)) {
        writer_wait_until(writer, now + RETRY_DELAY);
        return 0;
    }
    int result = writer_process(writer, slice_of(""), STREAM_QUIET);
    if (result < 0)
        writer_wait_until(writer, now + RETRY_DELAY);
    return result;
}

static void drop_reminded(struct reminder *reminder)
{
    writer_release(CONTAINER_OF(reminder, struct writer, reminder));
}

static int remind(struct reminder *reminder, enum occasion occasion)
{
    int result = stop_waiting(CONTAINER_OF(reminder, struct writer, reminder), occasion);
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

int writers_flush(struct writers *writers, enum occasion occasion)
{
    return reminders_flush(writers->reminders, occasion);
}

struct writer *writer_allocate(struct writers *writers, const struct origin *origin,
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
    return writer_allocate(writers, origin, routes_new_number(writers->routes));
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
    return writer_process_with(writer, bytes, STREAM_OPEN, clock_now(writer->writers->clock),
                               change);
}

int writer_store(struct writer *writer)
{
    GUARD(&writer->lock);
    return writer_store_pending(writer);
}

int writer_set_owner(struct writer *writer, struct owner owner)
{
    GUARD(&writer->lock);
    if (owner_equals(courier_origin(writer->courier).owner, owner))
        return 0;
    int result = courier_set_owner(writer->courier, owner);
    int noted = writer_save_origin(writer);
    return MIN(result, noted);
}

void writer_set_attributes(struct writer *writer, struct slice attributes)
{
    GUARD(&writer->lock);
    if (slice_equals(courier_origin(writer->courier).attributes, attributes))
        return;
    courier_set_attributes(writer->courier, attributes);
    (void)writer_save_origin(writer); /* the next record saves the row again */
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
