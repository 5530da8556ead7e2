#include "sink/stream/streams.h"

struct streams streams_make(struct routes *routes, const char *spool)
{
    return (struct streams){routes, writers_new(routes), backlogs_new(routes, spool), spool};
}

void streams_destroy(const struct streams *streams)
{
    backlogs_free(streams->backlogs);
    writers_free(streams->writers);
}

struct recovery {
    const struct streams *streams;
    struct writer_list writers;
    ARRAY(uint64_t) noted; /* the rows of writers that the ledger has, in order */
    int failure;
};

static void take_row(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    const struct routes_options *parts = routes_parts(recovery->streams->routes);
    AUTO_BUFFER struct buffer bytes = {0};
    if (LEDGER_READ(parts->ledger, note_of(NOTE_WRITER, (uint64_t)row->id), &(char){0}, NULL)) {
        ARRAY_PUSH(&recovery->noted, (uint64_t)row->id);
        return;
    }
    int result = held_row_bytes(parts->database, row->id, &bytes);
    if (result < 0)
        recovery->failure = result;
    else
        ARRAY_PUSH(&recovery->writers,
                   writer_recover(recovery->streams->writers, row, buffer_slice(&bytes)));
}

static int by_number(const void *a, const void *b)
{
    return ORDER_OF(writer_number(*(struct writer *const *)a),
                    writer_number(*(struct writer *const *)b));
}

/* In the order made, which is the order in which one name's backlogs must be routed. */
static void hand_out(const struct recovery *recovery, struct writer_list *journaled,
                     struct hash *writers)
{
    if (recovery->writers.count > 0)
        qsort(recovery->writers.items, recovery->writers.count, sizeof(struct writer *), by_number);
    for (size_t i = 0; i < recovery->writers.count; i++) {
        struct writer *writer = recovery->writers.items[i];
        if (writer_backlog(writer).is_journal) {
            ARRAY_PUSH(journaled, writer);
        } else if (writer_backlog(writer).name) {
            backlogs_add(recovery->streams->backlogs, writer);
        } else if (!writers) {
            writer_close(writer);
        } else {
            hash_put(writers, writer_number(writer), writer);
        }
    }
}

int streams_recover(const struct streams *streams, struct writer_list *journaled,
                    struct hash *writers)
{
    const struct routes_options *parts = routes_parts(streams->routes);
    AUTO_NOTE_KEYS struct note_keys noted = ledger_list(parts->ledger, NOTE_WRITER);
    struct recovery recovery = {.streams = streams};
    int result = held_rows_load(parts->database, take_row, &recovery);
    for (size_t i = 0, row = 0; result == 0 && i < noted.count; i++) {
        uint64_t number = noted.items[i].id;
        bool has_row = row < recovery.noted.count && recovery.noted.items[row] == number;
        row += has_row;
        ARRAY_PUSH(&recovery.writers, writer_resume(streams->writers, number, has_row));
    }
    hand_out(&recovery, journaled, writers);
    free(recovery.writers.items);
    free(recovery.noted.items);
    return MIN(result, recovery.failure);
}

void resumed_writers_close(struct hash *writers)
{
    HASH_EACH (struct hash_pointer, resumed, writers)
        writer_close(resumed->item);
    hash_free_items(writers);
}

int streams_flush(const struct streams *streams, enum occasion occasion)
{
    int backlogs = backlogs_flush(streams->backlogs);
    int writers = writers_flush(streams->writers, occasion);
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
