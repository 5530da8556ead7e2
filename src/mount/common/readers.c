#include "mount/common/readers.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/time/timespec.h"
#include "files/completion/rotation.h"
#include "mount/common/attribute_names.h"
#include "mount/common/locate.h"
#include "mount/common/watches.h"
#include "sink/stream/streams.h"
#include "state/sequence_rows.h"

static int get_places(struct vfs *vfs, struct buffer *value)
{
    AUTO_STRINGS struct strings places = {0};
    buffer_add(value, vfs->paths.source_path, strlen(vfs->paths.source_path) + 1);
    buffer_add(value, vfs->paths.sink_name, strlen(vfs->paths.sink_name) + 1);
    int result = routes_list_areas(sink_streams(vfs->sink)->routes, &places);
    for (size_t i = 0; i < places.count; i++)
        buffer_add(value, places.items[i], strlen(places.items[i]) + 1);
    return result;
}

/* Else anyone could try out the names in a private sink. */
static int get_sequence(fuse_req_t request, const char *question, struct buffer *value)
{
    uint64_t numbers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end = NULL;
        numbers[i] = strtoull(question, &end, 16);
        question = end + (*end == '.');
    }
    const struct routes_options *parts = routes_parts(sink_streams(vfs_of(request)->sink)->routes);
    int result = sequence_describe(parts->database, numbers[0], (int64_t)numbers[2], value);
    if (strtoull(buffer_text(value), NULL, 10) == numbers[1] ||
        rights_is_trusted(fuse_req_ctx(request)->uid))
        return result;
    value->size = 0;
    buffer_add_text(value, "0 0");
    return result;
}

static int get_committed(struct vfs *vfs, uint64_t output, struct buffer *value)
{
    struct shared_store *store = routes_parts(sink_streams(vfs->sink)->routes)->shared_store;
    struct shared_extent extent;
    if (!SHARED_STORE_READ(store, shared_key_of(SHARED_EXTENT, output), &extent, NULL) &&
        !SHARED_STORE_READ(store, shared_key_of(SHARED_OUTPUT, output), &(char){0}, NULL))
        return -ENODATA;
    buffer_printf(value, "%" PRId64, extent.size);
    return 0;
}

static bool is_named_after(const char *path, const char *log)
{
    return path_is_beside(path, log) && is_same_log(path_name(path), path_name(log));
}

static int get_earlier(struct vfs *vfs, const struct source_file *file, struct buffer *value)
{
    struct judgement judgement;
    completion_judge(vfs->completion, file, 0, &judgement);
    AUTO_FREE char *log = completion_log_of(vfs->completion, file, &judgement);
    const int64_t modified_ns =
        index_last_archived(vfs->index, log, timespec_ns(file->status.stat.st_mtim));
    buffer_printf(value, "%" PRId64, modified_ns / NS_PER_MS);
    return modified_ns ? 0 : -ENODATA;
}

int readers_answer(fuse_req_t request, struct node *node, const char *name, struct buffer *value)
{
    struct vfs *vfs = vfs_of(request);
    if (text_equals(name, PLACES_ATTRIBUTE))
        return get_places(vfs, value);
    if (text_starts_with(name, WATCH_PREFIX))
        return watches_add(request, node, name + strlen(WATCH_PREFIX), value);
    if (text_starts_with(name, SEQUENCE_PREFIX))
        return get_sequence(request, name + strlen(SEQUENCE_PREFIX), value);
    if (text_starts_with(name, COMMITTED_PREFIX))
        return get_committed(vfs, strtoull(name + strlen(COMMITTED_PREFIX), NULL, 16), value);
    if (text_starts_with(name, REMOTE_PREFIX))
        return routes_is_remote(sink_streams(vfs->sink)->routes, name + strlen(REMOTE_PREFIX))
                   ? 0
                   : -ENODATA;
    AUTO_LOCATED struct located located = LOCATED_NONE;
    int result = locate(vfs, node, 0, &located);
    if (result < 0 || !located.by_name || !S_ISREG(located.file.status.stat.st_mode))
        return result < 0 ? result : -ENODATA;
    if (text_equals(name, EARLIER_ATTRIBUTE))
        return get_earlier(vfs, &located.file, value);
    if (!text_equals(name, UNUSUAL_ATTRIBUTE))
        return -ENODATA;
    rotations_list_unusual(catalog_rotations(completion_catalog(vfs->completion)),
                           located.file.path, is_named_after, value);
    return 0;
}
