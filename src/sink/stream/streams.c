#include "sink/stream/streams.h"

struct streams streams_make(struct routes *routes, const char *spool)
{
    return (struct streams){routes, writers_new(routes), backlogs_new(routes, spool)};
}

void streams_destroy(const struct streams *streams)
{
    backlogs_free(streams->backlogs);
    writers_free(streams->writers);
}

struct recovery {
    const struct streams *streams;
    ARRAY(struct writer *) writers;
    ARRAY(uint64_t) noted; /* the rows of writers that the ledger has, in order */
    int failure;
};

static void take_row(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    const struct streams *streams = recovery->streams;
    AUTO_BUFFER struct buffer bytes = {0};
    if (LEDGER_READ(routes_parts(streams->routes)->ledger, note_of(NOTE_WRITER, (uint64_t)row->id),
                    &(char){0}, NULL)) {
        ARRAY_PUSH(&recovery->noted, (uint64_t)row->id);
        return;
    }
    int result = held_row_bytes(routes_parts(streams->routes)->database, row->id, &bytes);
    if (result < 0) {
        recovery->failure = result;
        return;
    }
    struct writer *writer = writer_recover(streams->writers, row, buffer_slice(&bytes));
    if (row->backlog)
        backlogs_add(streams->backlogs, writer, &(struct origin){.path = row->path}, row->backlog,
                     row->backlog_size);
    else
        ARRAY_PUSH(&recovery->writers, writer);
}

static int recover_rows(struct recovery *recovery)
{
    int result =
        held_rows_load(routes_parts(recovery->streams->routes)->database, take_row, recovery);
    for (size_t i = 0; i < recovery->writers.count; i++)
        writer_close(recovery->writers.items[i]);
    free(recovery->writers.items);
    return MIN(result, recovery->failure);
}

int streams_recover(const struct streams *streams)
{
    struct recovery recovery = {.streams = streams};
    int result = recover_rows(&recovery);
    free(recovery.noted.items);
    return result;
}

struct resumed_writer {
    struct hash_link link; /* by its number */
    struct writer *writer;
};

int streams_resume(const struct streams *streams, struct hash *writers)
{
    AUTO_NOTE_KEYS struct note_keys noted =
        ledger_list(routes_parts(streams->routes)->ledger, NOTE_WRITER);
    struct recovery recovery = {.streams = streams};
    int result = recover_rows(&recovery);
    for (size_t i = 0, row = 0; result == 0 && i < noted.count; i++) {
        uint64_t number = noted.items[i].id;
        bool has_row = row < recovery.noted.count && recovery.noted.items[row] == number;
        struct resumed_backlog backlog;
        struct writer *writer = writer_resume(streams->writers, number, has_row, &backlog);
        row += has_row;
        if (backlog.name) {
            backlogs_add(streams->backlogs, writer, &backlog.origin, backlog.name, backlog.size);
            continue;
        }
        struct resumed_writer *resumed = NEW(struct resumed_writer);
        resumed->writer = writer;
        hash_insert(writers, &resumed->link, number);
    }
    free(recovery.noted.items);
    return result;
}

struct writer *resumed_writers_take(struct hash *writers, uint64_t number)
{
    AUTO_FREE struct resumed_writer *resumed = hash_first(writers, number);
    if (!resumed)
        return NULL;
    hash_remove(writers, &resumed->link);
    return resumed->writer;
}

void resumed_writers_close(struct hash *writers)
{
    HASH_EACH (struct resumed_writer, resumed, writers)
        writer_close(resumed_writers_take(writers, resumed->link.hash));
    hash_free(writers);
}

int streams_flush(const struct streams *streams)
{
    int backlogs = backlogs_flush(streams->backlogs);
    int writers = writers_flush(streams->writers);
    return MIN(backlogs, writers);
}

bool streams_keep_whole(const struct streams *streams, const char *path)
{
    return routes_format_of(streams->routes, path) == FORMAT_WHOLE_FILE;
}

uint64_t streams_new_file(const struct streams *streams)
{
    return routes_new_number(streams->routes);
}

int streams_sync_file(const struct streams *streams, uint64_t file)
{
    int result = backlogs_sync_file(streams->backlogs, file);
    return result < 0 ? result : routes_sync_file(streams->routes, file);
}

void streams_forget_file(const struct streams *streams, uint64_t file)
{
    routes_forget_file(streams->routes, file);
}

void streams_sync_state_soon(const struct streams *streams)
{
    routes_sync_state_soon(streams->routes);
}
