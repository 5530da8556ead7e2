#include "ship/archive/archives.h"

#include "base/duration.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/records/pack.h"
#include "base/records/stamp.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timestamp.h"
#include "ship/archive/stored.h"
#include "ship/delivery/remote_pool.h"

#define GATHERING (30 * SECOND)     /* of lines, for one manifest */
#define SHORTEST_GATHERING SECOND   /* when retention waits for them */
#define MANIFEST_HOLDS (5 * SECOND) /* a check of one, for the other files that it lists */
#define PAUSE_WHILE_DOWN SECOND     /* so that a sweep does not wait for each file */

/* One lasts until the mount ends, so it needs no count of its users. */
struct archive {
    struct archives *archives;
    uint64_t key;
    char *consumer, *destination, *folder;
    struct remote_pool *writing, *confirming;
    struct jobs *jobs;
    struct job job;
    struct log_limit failures;
    int64_t checked, checked_at; /* the manifest that retention saw last, and when; its own */
    /* With the lock. */
    bool is_in_use, is_queued, has_news;
    int64_t written_at, down_until; /* monotonic */
    int64_t failed_at;              /* 0 unless the last try to write has failed */
    struct error failure, outage;
};

struct archives {
    struct index *index;
    const char *instance;
    struct mutex lock;
    ARRAY(struct archive *) all;
    bool has_stopped;
};

/* The one at that place, or NULL past the last. */
static struct archive *archive_at(struct archives *archives, size_t at, bool *is_in_use)
{
    GUARD(&archives->lock);
    *is_in_use = at < archives->all.count && archives->all.items[at]->is_in_use;
    return at < archives->all.count ? archives->all.items[at] : NULL;
}

/* The next that is in use, from *at on. */
static struct archive *next_archive(struct archives *archives, size_t *at)
{
    bool is_in_use = false;
    struct archive *archive = NULL;
    while ((archive = archive_at(archives, (*at)++, &is_in_use)) && !is_in_use)
        continue;
    return archive;
}

static struct archive *archive_of(struct archives *archives, const char *consumer)
{
    struct archive *archive = NULL;
    for (size_t at = 0; (archive = next_archive(archives, &at));)
        if (text_equals(archive->consumer, consumer))
            break;
    return archive;
}

/* A table has the times that the sink went by. A damaged file has none. */
static int find_times(const struct archive_delivery *delivery, struct time_span *times)
{
    AUTO_BUFFER struct buffer stamp = {0};
    AUTO_PACK_TABLE struct pack_table table = {0};
    const struct record_rules rules =
        stamp_rules(delivery->fd, floor_div(delivery->row->modified_ns, NS_PER_MS), &stamp);
    int fd = delivery->fd;
    struct stat status;
    if (fstat(fd, &status) == 0 &&
        pack_table_read(pack_read_fd, &fd, status.st_size, &table) == 0) {
        *times = table.times;
        return 0;
    }
    int result = file_time_span(fd, &rules, delivery->stopping, times);
    if (result == -EILSEQ)
        *times = NO_TIME_SPAN;
    return result == -EILSEQ ? 0 : result;
}

int archive_note_delivery(struct index *index, uint64_t archive,
                          const struct archive_delivery *delivery)
{
    const struct file_row *row = delivery->row;
    const struct stat *status = &delivery->file->status.stat;
    struct time_span times = NO_TIME_SPAN;
    int result = find_times(delivery, &times);
    if (result < 0)
        return result;
    AUTO_MANIFEST_ENTRY struct manifest_entry entry = {.path = xstrdup(delivery->copy->path),
                                                       .source = xstrdup(row->path),
                                                       .log =
                                                           index_log_of(index, row, delivery->file),
                                                       .id = row->id,
                                                       .size = row->content.size,
                                                       .lines = row->content.lines,
                                                       .stored_size = delivery->copy->size,
                                                       .digest = row->content.digest,
                                                       .stored_digest = delivery->copy->digest,
                                                       .is_converted = delivery->copy->is_converted,
                                                       .modified_ns = row->modified_ns,
                                                       .earliest = times.earliest,
                                                       .latest = times.latest,
                                                       .owner = status->st_uid,
                                                       .group = status->st_gid,
                                                       .mode = status->st_mode};
    manifest_entry_add_stamp(&entry, delivery->file->fd);
    for (size_t i = 0; i < delivery->way->count; i++) {
        struct gate gate = delivery->way->items[i];
        if (!*gate.name || (gate.mode & 05) == 05)
            continue;
        gate.name = xstrdup(gate.name);
        ARRAY_PUSH(&entry.closed, gate);
    }
    return index_note_archived(index, archive, row, &entry);
}

static int store_manifest(struct remote_store *store, void *context, struct error *error)
{
    const struct manifest_text *manifest = context;
    struct upload_source source;
    AUTO_CLOSE int fd = upload_source_of(buffer_slice(&manifest->text), &source, error);
    if (fd < 0)
        return fd;
    /* It names private files. Where there are no modes, names are not hidden anyway. */
    if (store->directory)
        source.status.st_mode = S_IFREG | 0600;
    struct finding finding = {0};
    int result = store->calls->look(store, manifest->path, NAME_IS_OURS, &finding, error);
    if (result == 0 && finding.found == FOUND_FILE && finding.size == source.status.st_size)
        result = store->calls->holds(store, manifest->path, &source, error);
    if (result != 0)
        return MIN(result, 0);
    AUTO_FREE char *folder = path_directory(manifest->path);
    AUTO_FREE char *temporary =
        xasprintf("%s/" TEMPORARY_PREFIX "%s", folder, path_name(manifest->path));
    /* Its name has its digest, so other bytes there are damage. */
    const struct put_request request = {.path = manifest->path,
                                        .temporary = temporary,
                                        .claim = finding.found == FOUND_FILE ? NAME_IS_TORN
                                                                             : NAME_IS_OURS};
    return store->calls->put(store, &source, &request, error);
}

/* 1 if there was one to write. */
static int write_next(struct archive *archive, struct error *error)
{
    struct index *index = archive->archives->index;
    AUTO_MANIFEST_TEXT struct manifest_text manifest = {0};
    int result = index_next_manifest(index, archive->key, &manifest);
    if (result <= 0)
        return result < 0 ? FAIL_CODE(error, result, "cannot use consumers.db") : 0;
    if ((result = remote_pool_run(archive->writing, store_manifest, &manifest, NULL, error)) < 0)
        return result;
    result = index_note_manifest(index, archive->key, manifest.path, true);
    return result < 0 ? FAIL_CODE(error, result, "cannot write consumers.db") : 1;
}

static enum job_result write_manifests(struct job *job)
{
    struct archive *archive = CONTAINER_OF(job, struct archive, job);
    struct mutex *lock = &archive->archives->lock;
    struct error error;
    mutex_lock(lock);
    archive->has_news = false;
    mutex_unlock(lock);
    int result = index_gather_manifests(archive->archives->index, archive->key, archive->folder);
    if (result < 0)
        (void)FAIL_CODE(&error, result, "cannot write consumers.db");
    while (result >= 0 && (result = write_next(archive, &error)) > 0)
        continue;
    GUARD(lock);
    archive->written_at = monotonic_ms();
    archive->failed_at = result < 0 ? real_ms() : 0;
    if (result < 0) {
        error_format(&archive->failure, "cannot write a manifest: %s", error.message);
        if (!archive->archives->has_stopped)
            log_limited(&archive->failures, "the consumer %s %s", archive->consumer,
                        archive->failure.message);
        return JOB_FAILED;
    }
    archive->is_queued = archive->has_news;
    if (archive->is_queued)
        jobs_add(archive->jobs, job, GATHERING);
    return JOB_DONE;
}

static void write_later(struct archive *archive, int64_t delay)
{
    ASSERT_HELD(&archive->archives->lock);
    archive->has_news = true;
    if (!archive->is_queued)
        jobs_add(archive->jobs, &archive->job, delay);
    else if (delay == 0)
        jobs_hurry(archive->jobs);
    archive->is_queued = true;
}

static void note_delivery(const struct event *event, void *context)
{
    struct archives *archives = context;
    GUARD(&archives->lock);
    for (size_t i = 0; i < archives->all.count; i++)
        if (archives->all.items[i]->is_in_use &&
            text_equals(archives->all.items[i]->consumer, event->consumer))
            write_later(archives->all.items[i], GATHERING);
}

struct archives *archives_new(struct index *index, struct bus *bus, const char *instance)
{
    struct archives *archives = NEW(struct archives);
    *archives = (struct archives){.index = index, .instance = instance};
    mutex_init(&archives->lock, LOCK_ARCHIVES);
    bus_subscribe(bus, EVENT_ACKNOWLEDGED, note_delivery, archives);
    return archives;
}

NEVER_NULL static struct archive *find_or_add(struct archives *archives,
                                              const struct consumer *consumer)
{
    for (size_t i = 0; i < archives->all.count; i++)
        if (archives->all.items[i]->key == consumer->archive)
            return archives->all.items[i];
    struct archive *archive = NEW(struct archive);
    *archive = (struct archive){.archives = archives,
                                .key = consumer->archive,
                                .consumer = xstrdup(consumer->name),
                                .destination = xstrdup(consumer->destination),
                                .folder = manifest_folder(consumer->name, archives->instance),
                                .writing = remote_pool_new(consumer->destination, MINUTE),
                                .confirming = remote_pool_new(consumer->destination, MINUTE),
                                .jobs = jobs_new((struct jobs_options){
                                    .name = "manifests", .threads = 1, .longest_retry = GATHERING}),
                                .job.run = write_manifests};
    ARRAY_PUSH(&archives->all, archive);
    return archive;
}

void archives_renew(struct archives *archives)
{
    struct consumer_config *config = index_consumer_config(archives->index);
    mutex_lock(&archives->lock);
    for (size_t i = 0; i < archives->all.count; i++)
        archives->all.items[i]->is_in_use = false;
    for (size_t i = 0; i < config->consumers.count; i++) {
        if (!config->consumers.items[i].archive)
            continue;
        struct archive *archive = find_or_add(archives, &config->consumers.items[i]);
        archive->is_in_use = true;
        remote_pool_set_patience(archive->writing, config->stall_timeout);
        remote_pool_set_patience(archive->confirming, config->stall_timeout);
        write_later(archive, 0); /* for what the last server left */
    }
    mutex_unlock(&archives->lock);
    consumer_config_release(config);
}

void archives_stop_confirming(struct archives *archives)
{
    if (!archives)
        return;
    GUARD(&archives->lock);
    for (size_t i = 0; i < archives->all.count; i++)
        remote_pool_stop(archives->all.items[i]->confirming);
}

void archives_free(struct archives *archives)
{
    if (!archives)
        return;
    mutex_lock(&archives->lock);
    archives->has_stopped = true;
    mutex_unlock(&archives->lock);
    for (size_t i = 0; i < archives->all.count; i++) {
        struct archive *archive = archives->all.items[i];
        jobs_cancel(archive->jobs);
        remote_pool_stop(archive->writing);
        jobs_free(archive->jobs);
        remote_pool_free(archive->writing);
        remote_pool_free(archive->confirming);
        free(archive->consumer);
        free(archive->destination);
        free(archive->folder);
        free(archive);
    }
    free((void *)archives->all.items);
    free(archives);
}

static int flush(struct archive *archive, int64_t deadline, struct error *error)
{
    /* A try that is under way may have missed the latest files. */
    bool is_tried = jobs_await_tried(archive->jobs, deadline);
    mutex_lock(&archive->archives->lock);
    write_later(archive, 0);
    mutex_unlock(&archive->archives->lock);
    is_tried = is_tried && jobs_await_tried(archive->jobs, deadline);
    GUARD(&archive->archives->lock);
    if (archive->failed_at)
        return FAIL(error, -EIO, "the consumer %s %s", archive->consumer, archive->failure.message);
    return is_tried ? 0
                    : FAIL(error, -ETIMEDOUT, "the consumer %s has yet to write a manifest",
                           archive->consumer);
}

int archives_flush(struct archives *archives, int64_t deadline, struct error *error)
{
    int result = 0;
    struct archive *archive = NULL;
    for (size_t at = 0; (archive = next_archive(archives, &at));)
        result = MIN(result, flush(archive, deadline, error));
    return result;
}

bool archives_are_in_use(struct archives *archives)
{
    return next_archive(archives, &(size_t){0}) != NULL;
}

struct confirmation {
    const struct source_file *file;
    const struct file_row *row;
    struct manifest_entry entry;
    struct manifest_text manifest; /* that lists it; with no path if that was checked just now */
    int state;
};

/* A manifest that is gone is written again. A store's own checksum spares fetching a file that it
 * has as it is here. */
static int compare(struct remote_store *store, void *context, struct error *error)
{
    struct confirmation *asked = context;
    const struct manifest_entry *entry = &asked->entry;
    int result = asked->manifest.path ? store_manifest(store, &asked->manifest, error) : 0;
    if (result < 0)
        return result;
    if (!digest_equals(&entry->stored_digest, &asked->row->content.stored_digest))
        return asked->state = stored_read(store, entry, -1, NULL, error);
    if ((asked->state = stored_look(store, entry, error)) != STORED_WHOLE)
        return asked->state;
    AUTO_CLOSE int fd = source_file_open(asked->file);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open it");
    const struct upload_source source = {.fd = fd, .status = asked->file->status.stat};
    result = store->calls->holds(store, entry->path, &source, error);
    asked->state = result > 0 ? STORED_WHOLE : STORED_CHANGED;
    return result;
}

static int check_bytes(struct archive *archive, struct confirmation *asked, struct error *error)
{
    struct mutex *lock = &archive->archives->lock;
    bool is_down = false;
    {
        GUARD(lock);
        if (monotonic_ms() < archive->down_until)
            return FAIL(error, -EIO, "%s", archive->outage.message);
    }
    int result = remote_pool_run(archive->confirming, compare, asked, &is_down, error);
    GUARD(lock);
    if (is_down) {
        archive->down_until = monotonic_ms() + PAUSE_WHILE_DOWN;
        archive->outage = *error;
    }
    return result < 0 ? -EIO : 0;
}

static int await_listing(struct archive *archive, struct error *error)
{
    GUARD(&archive->archives->lock);
    if (archive->failed_at)
        return FAIL(error, -EIO, "%s", archive->failure.message);
    write_later(archive,
                monotonic_ms() >= archive->written_at + SHORTEST_GATHERING ? 0 : GATHERING);
    return -EAGAIN;
}

static int confirm(struct archive *archive, struct confirmation *asked, struct error *error)
{
    struct index *index = archive->archives->index;
    const struct file_row *row = asked->row;
    AUTO_FREE char *line = NULL;
    int64_t number = 0;
    int result =
        index_find_archived(index, archive->consumer, archive->key, row->id, &line, &number);
    const bool is_checked =
        number == archive->checked && monotonic_ms() < archive->checked_at + MANIFEST_HOLDS;
    if (result == ARCHIVED && line && !is_checked)
        result =
            index_read_manifest(index, archive->key, number, &asked->manifest) < 0 ? -EIO : result;
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read consumers.db");
    if (result == ARCHIVED_NOT || result == ARCHIVED_UNLISTED)
        return result == ARCHIVED_NOT ? 0 : await_listing(archive, error);
    asked->state = STORED_MISSING;
    if (line && manifest_entry_parse(slice_of(line), &asked->entry) &&
        (result = check_bytes(archive, asked, error)) < 0)
        return result;
    if (asked->manifest.path) {
        archive->checked = number;
        archive->checked_at = monotonic_ms();
    }
    if (asked->state == STORED_WHOLE)
        return 0;
    if (line)
        log_limited(&archive->failures, "%s is %s in the archive %s, and is sent again",
                    asked->entry.path, asked->state == STORED_MISSING ? "missing" : "changed",
                    archive->consumer);
    result = index_owe_again(index, archive->consumer, row->serial);
    return result < 0 ? FAIL_CODE(error, result, "cannot write consumers.db") : -EBUSY;
}

int archives_confirm(struct archives *archives, const struct source_file *file,
                     const struct file_row *row, struct error *error)
{
    struct archive *archive = NULL;
    for (size_t at = 0; !row->marker && (archive = next_archive(archives, &at));) {
        struct confirmation asked = {.file = file, .row = row};
        int result = confirm(archive, &asked, error);
        manifest_entry_free(&asked.entry);
        manifest_text_free(&asked.manifest);
        if (result == -EAGAIN || result == -EBUSY)
            return result;
        if (result < 0)
            return FAIL(error, result, "keeps %s until the archive %s can show it: %s", row->path,
                        archive->consumer, error->message);
    }
    return 0;
}

json_t *archives_describe(struct archives *archives)
{
    json_t *all = json_array();
    struct archive *archive = NULL;
    for (size_t at = 0; (archive = next_archive(archives, &at));) {
        AUTO_STRINGS struct strings paths = {0};
        int result = index_list_manifests(archives->index, archive->key, &paths);
        json_push(all, json_pack("{so so so}", "consumer", json_text(archive->consumer),
                                 "destination", json_text(archive->destination), "manifests",
                                 result < 0 ? json_null() : json_texts(&paths)));
    }
    return all;
}

json_t *archives_list_files(struct archives *archives, const char *directory, const char *name,
                            int *failure)
{
    json_t *all = json_array();
    struct archive *archive = NULL;
    for (size_t at = 0; *failure == 0 && (archive = next_archive(archives, &at));) {
        AUTO_STRINGS struct strings lines = {0};
        *failure = index_list_archived(archives->index, archive->key, directory, name, &lines);
        for (size_t i = 0; i < lines.count; i++)
            json_push(all, json_pack("{so so}", "destination", json_text(archive->destination),
                                     "line", json_text(lines.items[i])));
    }
    return all;
}

void archives_describe_failures(struct archives *archives, json_t *consumers)
{
    GUARD(&archives->lock);
    for (size_t i = 0; i < archives->all.count; i++) {
        const struct archive *archive = archives->all.items[i];
        json_t *member = json_object_get(consumers, archive->consumer);
        if (!member || !archive->is_in_use || !archive->failed_at)
            continue;
        json_put(member, "manifest_waits", json_true());
        json_put(member, "last_error", json_text(archive->failure.message));
        json_put(member, "last_error_time", json_time(archive->failed_at));
    }
}

bool archives_rewrite(struct archives *archives, const char *consumer, const char *manifest)
{
    struct archive *archive = archive_of(archives, consumer);
    if (!archive || index_note_manifest(archives->index, archive->key, manifest, false) <= 0)
        return false;
    GUARD(&archives->lock);
    write_later(archive, 0);
    return true;
}

bool archives_resend(struct archives *archives, const char *consumer, uint64_t id)
{
    const struct archive *archive = archive_of(archives, consumer);
    const int64_t serial = archive ? index_archived_serial(archives->index, archive->key, id) : 0;
    return serial > 0 && index_owe_again(archives->index, consumer, serial) > 0;
}
