/* Writers whose bytes are in a file: a staged one, or a journal. */
#include "sink/stream/writer_private.h"

#include "util/units.h"

#define BACKLOG_BLOCK_SIZE (4 * MIB) /* large, since each costs a round of syncs */

void writer_set_header(struct writer *writer, struct slice header, bool is_sure)
{
    courier_restore_header(writer->courier, header, !is_sure);
}

int writer_adopt_backlog(struct writer *writer, const char *name, int64_t size)
{
    writer->backlog = xstrdup(name);
    writer->backlog_size = size;
    if (backlog_is_replay(name))
        courier_replay(writer->courier);
    return holding_save(&(struct holding){
        .writer = writer, .splitter = &writer->splitter, .bytes = slice_of(""), .durable = true});
}

struct writer_backlog writer_backlog(const struct writer *writer)
{
    return (struct writer_backlog){courier_origin(writer->courier), writer->backlog,
                                   writer->backlog_size, writer->journaled};
}

bool writer_has_begun_backlog(struct writer *writer)
{
    GUARD(&writer->lock);
    return writer->position > 0 || writer->pending.size > 0;
}

int writer_route_backlog(struct writer *writer, struct unpacker *file, bool *done)
{
    AUTO_FREE char *block = xreallocarray(NULL, BACKLOG_BLOCK_SIZE, 1);
    GUARD(&writer->lock);
    courier_await_room(writer->courier);
    int64_t offset = writer->position + (int64_t)writer->pending.size;
    ssize_t size = unpacker_read(file, block, BACKLOG_BLOCK_SIZE, offset, &(struct error){0});
    if (size < 0)
        return (int)size;
    bool last = size < BACKLOG_BLOCK_SIZE;
    writer->cut_short = last && !unpacker_converts(file) &&
                        offset + size < writer->backlog_size; /* by a power cut */
    int result = writer_process(writer, (struct slice){block, (size_t)size},
                                last ? STREAM_CLOSED : STREAM_OPEN);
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
    int result = writer_save_origin(writer);
    if (result == 0)
        writer->journal = file;
    return result;
}

struct journal_progress writer_journal_progress(struct writer *writer)
{
    GUARD(&writer->lock);
    return (struct journal_progress){writer->position, writer->seen,
                                     courier_spread(writer->courier)};
}

int writer_route_journal(struct writer *writer, int64_t until, int64_t arrived)
{
    courier_await_room(writer->courier);
    GUARD(&writer->lock);
    return writer_process_journal(writer, until, STREAM_OPEN, arrived);
}

int writer_finish_journal(struct writer *writer)
{
    GUARD(&writer->lock);
    int result = writer_process(writer, slice_of(""), STREAM_CLOSED);
    if (result == 0)
        courier_leave(writer->courier);
    return result;
}

int writer_end_journal(struct writer *writer, int64_t size)
{
    GUARD(&writer->lock);
    int result = writer_set_routed(writer, size);
    if (result < 0 || (result = journal_file_remove(writer->journal)) < 0)
        return result;
    return writer_end_backlog(writer);
}
