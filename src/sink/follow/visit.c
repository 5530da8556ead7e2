#include "sink/follow/visit.h"

#include "base/units.h"
#include "files/catalog/source_file.h"
#include "sink/route/privacy.h"

#define BLOCK_SIZE (8 * MIB) /* large, since each costs several syncs */

enum { BLOCKS_IF_BRIEF = 4 };

/* The directories above the file count as if they were below its sink. */
static void note_closed(const struct visit *visit, struct buffer *attributes)
{
    AUTO_FREE char *path = xstrdup(visit->sink);
    struct descent descent = {0};
    for (size_t i = 0; i < visit->way->count; i++) {
        const struct gate *gate = &visit->way->items[i];
        const struct owner directory = {gate->owner, gate->group, gate->mode};
        bool is_contested = false;
        if (i == 0) {
            descent.rights = directory;
            continue;
        }
        AUTO_FREE char *parent = path;
        path = path_join(parent, gate->name);
        if (descent_enter(&descent, directory, &is_contested))
            privacy_note(descent.rights, is_contested, path, attributes);
    }
}

static struct writer *make_writer(const struct streams *streams, struct entry *root,
                                  const struct visit *visit, struct stat status,
                                  const struct text_row *text)
{
    AUTO_FREE char *path = path_join(visit->sink, text->log);
    AUTO_FREE char *input = input_followed_name(text->id);
    AUTO_BUFFER struct buffer attributes = {0};
    status.st_mode = rights_without_acl(visit->file.fd, &status);
    rights_narrow(visit->way, visit->file.fd, &status);
    entry_inherit(root, path, &status, &attributes);
    note_closed(visit, &attributes);
    const struct held_row row = {
        .id = (int64_t)routes_new_number(streams->routes),
        .path = path,
        .writer = status.st_uid,
        .owner = {status.st_uid, status.st_gid, S_IFREG | (status.st_mode & DEFFILEMODE)},
        .header = buffer_slice(&text->header),
        .attributes = buffer_slice(&attributes),
        .flags = text->flags,
        .input = input,
        .position = text->routed};
    return writer_recover(streams->writers, &row, slice_of(""));
}

/* EAGAIN if the file has been truncated. */
static int read_block(struct log_text *text, const struct position *end, char *bytes, size_t size,
                      int64_t offset)
{
    const ssize_t got = unpacked_read(text->content, bytes, size, offset, &(struct error){0});
    const int holds = got < 0 ? (int)got : text->is_packed ? 1 : log_text_holds(text, end);
    return holds < 0 ? holds : holds && (size_t)got == size ? 0 : -EAGAIN;
}

static int route(const struct visit *visit, struct writer *writer, struct log_text *text,
                 const struct followed_row *row, struct visit_outcome *outcome)
{
    const int64_t end = row->end.offset;
    int64_t offset = row->text.routed;
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, (size_t)MIN(end - offset, (int64_t)BLOCK_SIZE));
    for (int blocks = 0; offset < end; blocks++) {
        /* A packed one would be unpacked from its start again. */
        outcome->has_more = visit->is_brief && !text->is_packed && blocks >= BLOCKS_IF_BRIEF &&
                            writer_progress(writer).routed > row->text.routed;
        if (outcome->has_more)
            return 0;
        const size_t size = (size_t)MIN(end - offset, (int64_t)BLOCK_SIZE);
        int result = read_block(text, &row->end, bytes, size, offset);
        offset += (int64_t)size;
        const bool is_last = offset == end && visit->file.is_finished;
        if (result < 0 || (result = writer_route_bytes(writer, (struct slice){bytes, size},
                                                       is_last ? STREAM_CLOSED : STREAM_OPEN)) < 0)
            return result;
    }
    const struct input_progress progress = writer_progress(writer);
    if (progress.patience && (end == visit->quiet_end || (visit->flushes && !progress.is_patient)))
        return writer_route_bytes(writer, slice_of(""), STREAM_QUIET);
    outcome->patience = progress.patience;
    return 0;
}

/* Spares syncing and unpacking a file that has at most been renamed. 1 if nothing is left to do. */
static int pass_over(const struct visit *visit, struct log_text *text, struct followed_row *row)
{
    const struct lineage *lineage = &visit->lineage;
    int result = followed_row_find(lineage->database, lineage->consumer,
                                   file_id_lasting_hash(text->status.id), row);
    if (result < 0 || !row->id || text->is_padded ||
        row->version != source_file_version(&text->status) || row->text.routed < row->end.offset)
        return result;
    if (!text->is_packed && (result = log_text_holds(text, &row->end)) <= 0)
        return result;
    if (strcmp(row->path, visit->file.path) == 0 && !row->gone_ns)
        return 1;
    replace_string(&row->path, visit->file.path);
    result = followed_row_save(lineage->database, lineage->consumer, row);
    return result < 0 ? result : 1;
}

static int trace_and_route(const struct streams *streams, struct entry *root,
                           const struct visit *visit, struct log_text *text,
                           struct visit_outcome *outcome)
{
    AUTO_FOLLOWED_ROW struct followed_row row = {0};
    int result = log_text_open(text, visit->file.fd, visit->lineage.interrupts);
    if (result < 0 || (result = pass_over(visit, text, &row)) != 0)
        return MIN(result, 0);
    if (text->is_packed && visit->has_writer) { /* it can be checked only once it is whole */
        outcome->unrouted = text->status.stat.st_size;
        return 0;
    }
    result = lineage_trace(&visit->lineage, &visit->file, text, &row);
    outcome->needs_polling = result == -EINPROGRESS;
    if (result < 0 && !outcome->needs_polling)
        return result;
    outcome->end = text->end.offset;
    outcome->unrouted = MAX(0, outcome->end - row.text.routed);
    if (!row.text.id || outcome->unrouted == 0)
        return 0;
    struct writer *writer = make_writer(streams, root, visit, text->status.stat, &row.text);
    result = route(visit, writer, text, &row, outcome);
    outcome->unrouted = outcome->end - writer_progress(writer).routed;
    writer_release(writer);
    return result;
}

int visit_file(const struct streams *streams, struct entry *root, const struct visit *visit,
               struct visit_outcome *outcome, struct error *error)
{
    AUTO_LOG_TEXT struct log_text text = {0};
    *outcome = (struct visit_outcome){0};
    int result = trace_and_route(streams, root, visit, &text, outcome);
    outcome->needs_polling |= text.is_padded && visit->has_writer;
    outcome->has_more |= result == -EAGAIN || result == -EINTR;
    return result == 0 || outcome->has_more
               ? 0
               : FAIL(error, result, "%s", log_text_cause(&text, result));
}
