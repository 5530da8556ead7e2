/* Writers that an earlier mount or server left. */
#include "sink/stream/writer_private.h"

static void restore_cutting(struct writer *writer, uint64_t flags)
{
    writer->splitter.oversized = (flags & HELD_OVERSIZED) != 0;
    writer->splitter.mid_line = (flags & HELD_MID_LINE) != 0;
    writer->splitter.in_array = (flags & HELD_IN_ARRAY) != 0;
    if (writer->backlog && backlog_is_replay(writer->backlog))
        courier_replay(writer->courier);
}

struct writer *writer_recover(struct writers *writers, const struct held_row *row,
                              struct slice bytes)
{
    const struct origin origin = {.path = row->path,
                                  .user = row->writer,
                                  .owner = row->owner,
                                  .appends = (row->flags & HELD_JOURNAL) != 0,
                                  .attributes = row->attributes};
    struct writer *writer = writer_allocate(writers, &origin, (uint64_t)row->id);
    courier_restore_header(writer->courier, row->header, (row->flags & HELD_HEADER_UNUSED) != 0);
    replace_string(&writer->backlog, row->backlog);
    writer->journaled = (row->flags & HELD_JOURNAL) != 0;
    writer->position = row->position;
    writer->seen = writer->journaled ? row->position : 0;
    writer->backlog_size = row->backlog_size;
    writer->cut_short = !row->backlog;
    restore_cutting(writer, row->flags);
    buffer_add(&writer->pending, bytes.data, bytes.size);
    writer->stored = bytes.size;
    /* Of a journal, it matters only that the next record starts with durable bytes. */
    writer->durable = writer->journaled ? (row->flags & HELD_DURABLE) != 0 : bytes.size;
    writer_note_all(writer);
    return writer;
}

/* To know what it waits for. The wait itself began under the last server. */
static void resume_waiting(struct writer *writer)
{
    int64_t since = writer->progress.held_since;
    if (writer_process(writer, slice_of(""), STREAM_OPEN) < 0 || since == 0)
        return;
    writer_await_rest(writer, since, false);
    writer->progress.held_since = since;
    writer_note_all(writer);
}

struct writer *writer_resume(struct writers *writers, uint64_t number, bool has_row)
{
    struct writer_note own;
    struct note note;
    LEDGER_READ(writers->ledger, note_of(NOTE_WRITER, number), &own, &note);
    const struct origin origin = {note.texts[0].data, own.user,      own.owner,
                                  own.appends,        note.texts[1], own.file};
    struct writer *writer = writer_allocate(writers, &origin, number);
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
    restore_cutting(writer, progress->flags);
    GUARD(&writer->lock);
    /* Both matter only if the keeper dies too, and the next write mends both. */
    if (has_row || writer->stored > 0 || writer->backlog)
        (void)database_transact(writers->database, writer_rewrite_row, writer);
    if (writer->pending.size > 0 || (writer->splitter.oversized && !writer->backlog))
        resume_waiting(writer);
    return writer;
}

void writer_resume_journal(struct writer *writer, struct journal_file *file, bool power_was_cut)
{
    GUARD(&writer->lock);
    writer->journal = file;
    writer->owes_sync = true;
    writer->cut_short = power_was_cut;
    if (power_was_cut && file->routed > writer->position) {
        writer->position = writer->seen = file->routed;
        (void)writer_save_origin(writer);                  /* the next record saves the row again */
    } else if (file->routed > writer->position) {          /* its block has been taken back */
        (void)writer_set_routed(writer, writer->position); /* the next block sets it again */
    }
    if (writer->seen > writer->position || writer->splitter.oversized)
        resume_waiting(writer);
}
