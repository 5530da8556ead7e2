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
    int failure;
};

static void take_row(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    const struct streams *streams = recovery->streams;
    AUTO_BUFFER struct buffer bytes = {0};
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

int streams_recover(const struct streams *streams)
{
    struct recovery recovery = {.streams = streams};
    int result = held_rows_load(routes_parts(streams->routes)->database, take_row, &recovery);
    for (size_t i = 0; i < recovery.writers.count; i++)
        writer_close(recovery.writers.items[i]);
    free(recovery.writers.items);
    return MIN(result, recovery.failure);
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
