/* What a writer holds that is in no output yet, as the ledger and the database have it. */
#include "sink/stream/writer_private.h"

unsigned holding_flags(const struct holding *holding)
{
    return (holding->durable ? HELD_DURABLE : 0U) |
           (holding->writer->journaled ? HELD_JOURNAL : 0U) |
           (holding->splitter->oversized ? HELD_OVERSIZED : 0U) |
           (holding->splitter->in_array ? HELD_IN_ARRAY : 0U) |
           (holding->splitter->mid_line ? HELD_MID_LINE : 0U) |
           (courier_header_is_unused(holding->writer->courier) ? HELD_HEADER_UNUSED : 0U);
}

void writer_note_origin(const struct writer *writer, struct change *change)
{
    const struct origin origin = courier_origin(writer->courier);
    const struct writer_note note = {origin.file, writer->backlog_size, origin.owner, origin.user,
                                     origin.appends};
    CHANGE_PUT_WITH(change, note_of(NOTE_WRITER, writer->number), &note, slice_of(origin.path),
                    origin.attributes, courier_header(writer->courier),
                    text_or_none(writer->backlog));
}

void writer_note_all(struct writer *writer)
{
    AUTO_CHANGE struct change change = {0};
    struct progress_note *progress = &writer->progress;
    writer_note_origin(writer, &change);
    if (!writer->backlog)
        pending_note(&progress->pieces, writer->number, buffer_slice(&writer->pending), true,
                     &change);
    progress->stored = writer->stored;
    progress->durable = writer->durable;
    progress->position = writer->position;
    progress->seen = writer->seen;
    progress->flags =
        holding_flags(&(struct holding){.writer = writer, .splitter = &writer->splitter});
    CHANGE_PUT(&change, note_of(NOTE_PROGRESS, writer->number), progress);
    ledger_commit(writer->writers->ledger, &change);
    writer->noted = true;
    writer->noted_header = courier_header_hash(writer->courier);
}

int holding_save(void *context)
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
        .flags = holding_flags(holding),
        .backlog = writer->backlog,
        .position = holding->position,
        .backlog_size = writer->backlog_size,
    };
    return held_row_save(writer->writers->database, &row, holding->stored,
                         slice_from(holding->bytes, holding->stored));
}

bool writer_is_staged(const struct writer *writer)
{
    return writer->backlog && !writer->journaled;
}

int writer_rewrite_row(void *context)
{
    const struct writer *writer = context;
    struct holding holding = {
        writer, &writer->splitter, {buffer_slice(&writer->pending).data, writer->stored},
        0,      writer->position,  writer_is_staged(writer) || writer->durable > 0};
    return holding_save(&holding);
}

static int store_journal(struct writer *writer)
{
    size_t unfinished = (size_t)(writer->seen - writer->position);
    if (writer->durable == unfinished)
        return 0;
    struct holding holding = {writer, &writer->splitter, slice_of(""), 0, writer->position, true};
    int result = journal_file_sync(writer->journal);
    if (result < 0 ||
        (result = database_transact(writer->writers->database, holding_save, &holding)) < 0)
        return result;
    writer->durable = unfinished;
    writer_note_all(writer);
    return 0;
}

int writer_store_pending(struct writer *writer)
{
    if (writer->journaled)
        return store_journal(writer);
    if (writer->durable == writer->pending.size)
        return 0;
    struct holding holding = {
        writer, &writer->splitter, buffer_slice(&writer->pending), writer->stored, 0, true};
    int result = database_transact(writer->writers->database, holding_save, &holding);
    if (result < 0)
        return result;
    writer->stored = writer->durable = writer->pending.size;
    writer_note_all(writer);
    return 0;
}

int writer_save_origin(struct writer *writer)
{
    writer_note_all(writer);
    return writer->journaled
               ? database_transact(writer->writers->database, writer_rewrite_row, writer)
               : 0;
}

int writer_set_routed(struct writer *writer, int64_t routed)
{
    int result = writer->owes_sync ? database_sync(writer->writers->database) : 0;
    if (result < 0)
        return result;
    writer->owes_sync = false;
    return journal_file_set_routed(writer->journal, routed);
}
