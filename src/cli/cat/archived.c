/* The files of a log that only an archive still has. The mount says which those are, and they are
 * read from the store with its credentials. */
#include "cli/cat/found.h"

#include "base/duration.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timespec.h"
#include "cli/client.h"
#include "mount/common/attribute_names.h"
#include "ship/archive/stored.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/remote_pool.h"

/* By which times with no zone can differ, read in two. */
#define WIDEST_OFFSET (26 * HOUR)

struct store {
    struct named destination;
    char *mount;
    json_t *environment;
    struct remote_pool *pool; /* NULL until it is needed */
};

static struct hash stores;

struct archived_part {
    struct store *store;
    struct manifest_entry entry;
    bool is_there;
    struct sha256 *sum; /* of all before `summed`, while it is read in order */
    int64_t summed;
};

static void archived_free(struct archived_part *part)
{
    if (!part)
        return;
    manifest_entry_free(&part->entry);
    sha256_free(&part->sum);
    free(part);
}

void log_file_free(struct log_file *file)
{
    free(file->path);
    close_fd(&file->fd);
    buffer_free(&file->stamp);
    archived_free(file->archived);
}

void found_file_free(struct found_file *found)
{
    free(found->log);
    free(found->path);
    log_file_free(&found->file);
}

void archived_close_stores(void)
{
    HASH_EACH (struct store, store, &stores) {
        remote_pool_free(store->pool);
        json_decref(store->environment);
        free(store->mount);
    }
    hash_free_named(&stores);
}

NEVER_NULL static struct store *store_of(const char *mount, const char *destination,
                                         json_t *environment)
{
    struct store *store = hash_find_name(&stores, destination);
    if (!store) {
        store = NEW(struct store);
        *store = (struct store){.mount = xstrdup(mount), .environment = json_incref(environment)};
        hash_insert_name(&stores, &store->destination, destination);
    }
    return store;
}

static bool has_own_zone(const json_t *environment)
{
    const char *own = getenv("TZ");
    for (size_t i = 0; i < json_array_size(environment); i++) {
        const char *setting = json_string_value(json_array_get(environment, i));
        if (setting && text_starts_with(setting, "TZ="))
            return own && text_equals(own, setting + strlen("TZ="));
    }
    return !own;
}

static void add_file(struct found_files *found, const char *log, struct archived_part *part,
                     int64_t slack)
{
    const struct manifest_entry *entry = &part->entry;
    const int64_t seconds = floor_div(entry->modified_ns, NS_PER_SECOND);
    struct log_file file = {
        .path = destination_join(part->store->destination.name, entry->path),
        .fd = -1,
        .status.stat = {.st_size = entry->stored_size,
                        .st_mtim = {seconds, entry->modified_ns - seconds * NS_PER_SECOND}},
        .unpacked_size = entry->size,
        .place = entry->place,
        .stamped_log = hash_text(entry->log),
        .rules = record_rules_default(floor_div(entry->modified_ns, NS_PER_MS)),
        .has_times = entry->earliest != NEVER,
        .times = NO_TIME_SPAN,
        .archived = part};
    if (file.has_times)
        file.times = (struct time_span){entry->earliest - slack, entry->latest + slack};
    (void)record_rules_load(buffer_slice(&entry->rules), &file.rules); /* or it has the default */
    ARRAY_PUSH(found,
               ((struct found_file){xstrdup(log), xstrdup(entry->source), file, entry->digest}));
}

static uint64_t key_of(const struct digest *digest, int64_t modified_ns)
{
    return hash_mix(hash_bytes(digest, sizeof *digest), (uint64_t)(modified_ns / NS_PER_SECOND));
}

/* Each file here stands for one there with its bytes: that of its time, if there is one, since a
 * quiet log has the same bytes on many days. */
static void drop_those_here(struct found_files *found, size_t first)
{
    AUTO_FREE bool *is_here = xcalloc(found->count + 1, sizeof *is_here);
    for (int by_time = 1; by_time >= 0; by_time--) {
        struct hash here = {0};
        for (size_t i = 0; i < found->count; i++) {
            const struct found_file *file = &found->items[i];
            const uint64_t key =
                key_of(&file->digest, by_time * timespec_ns(file->file.status.stat.st_mtim));
            bool *other =
                i < first || is_here[i] || file->file.place.output ? NULL : hash_take(&here, key);
            if (i < first && !is_here[i] && digest_is_known(&file->digest))
                hash_put(&here, key, &is_here[i]);
            else if (other)
                *other = is_here[i] = true;
        }
        hash_free_items(&here);
    }
    size_t kept = first;
    for (size_t i = first; i < found->count; i++) {
        if (is_here[i])
            found_file_free(&found->items[i]);
        else
            found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

static char *claim(const struct log_origin *origin, const struct manifest_entry *entry)
{
    return entry->place.output && origin->is_directory && path_below(origin->wanted, entry->source)
               ? xstrdup(entry->log)
               : origin_claim(origin, entry->log);
}

/* If it has been acknowledged meanwhile, reading it says that it is missing. */
static void open_held(struct log_file *file)
{
    file->fd = open(file->path, O_RDONLY | O_CLOEXEC | UNCOUNTED_READS);
}

/* The mount gives the latest lines first. A converted copy counts only if there is no other. */
static void add_lines(const struct log_origin *origin, json_t *answer, struct found_files *found)
{
    json_t *environment = json_object_get(answer, "environment");
    const json_t *lines = json_object_get(answer, "files");
    const int64_t slack = has_own_zone(environment) ? 0 : WIDEST_OFFSET;
    struct hash ids = {0};
    for (int converted = 0; converted <= 1; converted++) {
        for (size_t i = 0; i < json_array_size(lines); i++) {
            const json_t *one = json_array_get(lines, i);
            struct archived_part *part = NEW(struct archived_part);
            const bool is_new =
                manifest_entry_parse(slice_of(json_get_text(one, "line", "")), &part->entry) &&
                part->entry.is_converted == converted && !hash_get(&ids, part->entry.id);
            AUTO_FREE char *log = is_new ? claim(origin, &part->entry) : NULL;
            if (!log) {
                archived_free(part);
                continue;
            }
            hash_put(&ids, part->entry.id, found);
            part->store =
                store_of(origin->mount, json_get_text(one, "destination", ""), environment);
            add_file(found, log, part, slack);
            if (json_is_true(json_object_get(one, "held")))
                open_held(&found->items[found->count - 1].file);
        }
    }
    hash_free_items(&ids);
}

int find_archived(const struct log_origin *origin, struct found_files *found, struct error *error)
{
    if (!origin->mount)
        return 0;
    const bool is_in_sink = origin_is_in_sink(origin, origin->wanted);
    AUTO_FREE char *directory = path_directory(origin->wanted);
    json_t *request = client_request("archived");
    json_auto_t *answer = NULL;
    /* A directory may have had outputs, which go by their logs in the sink. */
    json_put(request, "below",
             json_text(is_in_sink             ? origin->sink
                       : origin->is_directory ? ""
                                              : directory));
    json_put(request, "name",
             json_text(is_in_sink || origin->is_directory ? "" : path_name(origin->wanted)));
    int result = client_ask(origin->mount, request, &answer, error);
    if (result < 0)
        return result;
    const size_t first = found->count;
    add_lines(origin, answer, found);
    drop_those_here(found, first);
    return 0;
}

struct fetching {
    struct archived_part *part;
    struct byte_range range;
    char *bytes;
    size_t got;
};

static bool take_piece(void *context, struct slice piece)
{
    struct fetching *fetching = context;
    const size_t size = MIN(piece.size, (size_t)fetching->range.size - fetching->got);
    memcpy(fetching->bytes + fetching->got, piece.data, size);
    fetching->got += size;
    return size == piece.size;
}

static int fetch(struct remote_store *store, void *context, struct error *error)
{
    struct fetching *fetching = context;
    struct archived_part *part = fetching->part;
    int result = part->is_there ? STORED_WHOLE : stored_look(store, &part->entry, error);
    if (result != STORED_WHOLE)
        return result < 0 ? result
                          : FAIL(error, -EIO, "it is %s in the archive",
                                 result == STORED_MISSING ? "missing" : "changed");
    part->is_there = true;
    result = store->calls->read_range(store, part->entry.path, fetching->range, take_piece,
                                      fetching, error);
    return result == 0 && (int64_t)fetching->got < fetching->range.size
               ? FAIL(error, -EIO, "the archive gave only a part of it")
               : result;
}

/* A packed file has checksums of its own, for whoever reads only a part. */
static int check_bytes(struct archived_part *part, struct slice bytes, int64_t offset,
                       struct error *error)
{
    if (offset > part->summed || offset + (int64_t)bytes.size <= part->summed)
        return 0;
    const struct slice news = slice_from(bytes, (size_t)(part->summed - offset));
    part->sum = part->sum ? part->sum : sha256_new();
    sha256_add(part->sum, news.data, news.size);
    part->summed += (int64_t)news.size;
    if (part->summed < part->entry.stored_size)
        return 0;
    const struct digest digest = sha256_finish(part->sum);
    return digest_equals(&digest, &part->entry.stored_digest)
               ? 0
               : FAIL(error, -EBADMSG, "it is changed in the archive");
}

static ssize_t archived_read(struct archived_part *part, void *bytes, size_t size, int64_t offset,
                             struct error *error)
{
    struct store *store = part->store;
    struct fetching fetching = {
        part, {offset, MIN((int64_t)size, part->entry.stored_size - offset)}, bytes, 0};
    if (part->entry.is_converted)
        return FAIL(error, -ENOTSUP, "the archive has only what consumer.convert made of it");
    if (fetching.range.size <= 0)
        return 0;
    int result = store->pool ? 0 : client_act_as_mount(store->mount, store->environment, error);
    if (result < 0)
        return result;
    if (!store->pool)
        store->pool = remote_pool_new(store->destination.name, MINUTE);
    if ((result = remote_pool_run(store->pool, fetch, &fetching, &(bool){false}, error)) < 0 ||
        (result = check_bytes(part, (struct slice){bytes, fetching.got}, offset, error)) < 0)
        return result;
    return (ssize_t)fetching.got;
}

ssize_t log_file_read(struct log_file *file, void *bytes, size_t size, int64_t offset,
                      struct error *error)
{
    struct error cause;
    const ssize_t got = file->fd >= 0 ? pread_all(file->fd, bytes, size, offset)
                                      : archived_read(file->archived, bytes, size, offset, &cause);
    return got >= 0 ? got
                    : FAIL(error, (int)got, "cannot read %s, so records are left out: %s",
                           file->path, file->fd >= 0 ? error_text((int)got) : cause.message);
}
