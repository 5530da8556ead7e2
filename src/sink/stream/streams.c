#include "sink/stream/streams.h"

struct streams streams_make(struct routes *routes)
{
    return (struct streams){routes, writers_new(routes), backlog_new(routes)};
}

void streams_destroy(const struct streams *streams)
{
    backlog_free(streams->backlog);
    writers_free(streams->writers);
}

struct recovery {
    const struct streams *streams;
    struct writer_list writers;
    ARRAY(uint64_t) noted; /* the rows of writers that the shared store has, in order */
    int failure;
};

static void take_row(const struct held_row *row, void *context)
{
    struct recovery *recovery = context;
    const struct routes_options *parts = routes_parts(recovery->streams->routes);
    AUTO_BUFFER struct buffer bytes = {0};
    if (SHARED_STORE_READ(parts->shared_store, shared_key_of(SHARED_WRITER, (uint64_t)row->id),
                          &(char){0}, NULL)) {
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

/* In the order made, which is the order in which one name's inputs must be routed. */
static void hand_out(const struct recovery *recovery, struct writer_list *journaled,
                     struct hash *writers)
{
    if (recovery->writers.count > 0)
        qsort(recovery->writers.items, recovery->writers.count, sizeof(struct writer *), by_number);
    for (size_t i = 0; i < recovery->writers.count; i++) {
        struct writer *writer = recovery->writers.items[i];
        if (input_grows(writer_input(writer))) {
            ARRAY_PUSH(journaled, writer);
        } else if (input_followed_text(writer_input(writer))) {
            writer_release(writer); /* resuming it has saved its position */
        } else if (writer_input(writer)) {
            backlog_add(recovery->streams->backlog, writer);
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
    AUTO_SHARED_KEYS struct shared_keys noted =
        shared_store_list(parts->shared_store, SHARED_WRITER);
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
    int backlog = backlog_flush(streams->backlog);
    int writers = writers_flush(streams->writers, occasion);
    return MIN(backlog, writers);
}

static int delete_output_row(void *context)
{
    struct whole_file *file = context;
    return output_row_delete(routes_parts(file->routes)->database, output_row(file->output)->id);
}

/* From the commit on, the file is a writer's input and no output. */
static int hand_over(const struct streams *streams, struct whole_file *file,
                     const struct origin *origin)
{
    struct writer *writer = writer_new(streams->writers, origin);
    struct input *input = input_new_staged(routes_parts(streams->routes),
                                           output_row(file->output)->temporary, file->size);
    int result = writer_start_input(writer, input, delete_output_row, file);
    if (result < 0) {
        writer_release(writer);
        return result;
    }
    backlog_add(streams->backlog, writer);
    whole_file_hand_over(file);
    return 0;
}

void streams_finish_file(const struct streams *streams, struct whole_file *file,
                         const struct origin *origin)
{
    enum whole_file_end end = whole_file_choose_end(file, origin->path);
    if (end == WHOLE_DISCARD) {
        whole_file_discard(file);
    } else if (end == WHOLE_SEND) {
        whole_file_send(file, origin);
    } else if (hand_over(streams, file, origin) < 0) {
        whole_file_reject(file, "the state database could not be written");
        whole_file_send(file, origin);
    }
}
