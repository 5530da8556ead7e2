#include "ship/archive/contents.h"

#include "base/os/jobs.h"
#include "base/os/now.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "base/units.h"

enum { AT_A_TIME = 8, TELL_EVERY_MS = 250 };

#define LARGEST_MANIFEST (256 * MIB)

struct work {
    size_t count;
    int (*work)(size_t at, void *context, struct error *error);
    void *context;
    _Atomic size_t next, done;
    atomic_bool has_failed;
};

struct worker {
    struct job job;
    struct work *work;
    int result;
    struct error error;
};

static enum job_result run_worker(struct job *job)
{
    struct worker *worker = CONTAINER_OF(job, struct worker, job);
    struct work *work = worker->work;
    for (size_t at; !work->has_failed && (at = work->next++) < work->count; work->done++)
        if ((worker->result = work->work(at, work->context, &worker->error)) < 0)
            work->has_failed = true;
    return JOB_DONE;
}

int archive_work_through(size_t count, int (*work)(size_t at, void *context, struct error *error),
                         progress_teller *tell, void *context, struct error *error)
{
    struct work shared = {.count = count, .work = work, .context = context};
    struct worker workers[AT_A_TIME] = {0};
    struct jobs *jobs = jobs_new((struct jobs_options){.name = "archive", .threads = AT_A_TIME});
    for (size_t i = 0; i < MIN(count, COUNT_OF(workers)); i++) {
        workers[i] = (struct worker){.job.run = run_worker, .work = &shared};
        jobs_add(jobs, &workers[i].job, 0);
    }
    while (!jobs_await_idle(jobs, monotonic_ms() + TELL_EVERY_MS))
        if (tell)
            tell(shared.done, count, context);
    jobs_free(jobs);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        if (workers[i].result < 0)
            return FAIL(error, workers[i].result, "%s", workers[i].error.message);
    return 0;
}

struct reading {
    struct remote_store *store;
    struct strings listed;
    struct mutex lock; /* for what follows */
    struct archive_contents *contents;
    struct strings named; /* manifests, by those that follow them */
    struct hash files;
};

static void note_manifest(const char *path, int64_t size UNUSED, void *context)
{
    struct reading *reading = context;
    if (manifest_is_named(path))
        ARRAY_PUSH(&reading->listed, path_join(MANIFESTS_NAME, path));
}

static bool collect(void *text, struct slice bytes)
{
    buffer_add(text, bytes.data, bytes.size);
    return ((const struct buffer *)text)->size < LARGEST_MANIFEST;
}

static struct slice next_line(struct slice *rest)
{
    const char *end = memchr(rest->data, '\n', rest->size);
    const struct slice line = {rest->data, end ? (size_t)(end - rest->data) + 1 : rest->size};
    *rest = slice_from(*rest, line.size);
    return line;
}

static void free_file(struct archived_file *file)
{
    manifest_entry_free(&file->entry);
    free(file);
}

/* Takes over `file`. Of two lines for one file, the later counts. */
static void add_file(struct reading *reading, struct archived_file *file)
{
    const uint64_t key = hash_mix(file->chain, file->entry.id);
    GUARD(&reading->lock);
    struct archived_file *other = hash_first(&reading->files, key);
    if (other && other->manifest > file->manifest) {
        free_file(file);
        return;
    }
    if (other) {
        hash_remove(&reading->files, &other->link);
        free_file(other);
    }
    hash_insert(&reading->files, &file->link, key);
}

static bool add_files(struct reading *reading, const char *folder, int64_t number,
                      struct slice rest)
{
    bool is_whole = true;
    while (rest.size > 0) {
        struct archived_file *file = NEW(struct archived_file);
        *file =
            (struct archived_file){.chain = hash_text(folder),
                                   .host = hash_bytes(folder, (size_t)(path_name(folder) - folder)),
                                   .manifest = number};
        const bool is_read = manifest_entry_parse(next_line(&rest), &file->entry);
        if (is_read)
            add_file(reading, file);
        else
            free_file(file);
        is_whole &= is_read;
    }
    return is_whole;
}

static int read_manifest(size_t at, void *context, struct error *error)
{
    struct reading *reading = context;
    const char *path = reading->listed.items[at];
    AUTO_BUFFER struct buffer text = {0};
    int result = reading->store->calls->read(reading->store, path, collect, &text, error);
    if (result < 0)
        return result;
    struct slice rest = buffer_slice(&text);
    const struct digest digest = sha256_of(rest);
    struct manifest_heading heading;
    if ((result = manifest_heading_parse(next_line(&rest), &heading)) == -ENOTSUP)
        return FAIL(error, result, "%s was written by a later release of settlefs", path);
    AUTO_FREE char *folder = path_directory(path);
    AUTO_FREE char *proper = manifest_path(folder, heading.number, &digest);
    /* What a changed one says of other files is still checked against those. */
    const bool is_whole = add_files(reading, folder, heading.number, rest) && result == 0 &&
                          text_equals(path, proper);
    GUARD(&reading->lock);
    strings_add(is_whole ? &reading->contents->manifests : &reading->contents->changed, path);
    if (is_whole && heading.number > 1)
        ARRAY_PUSH(&reading->named, manifest_path(folder, heading.number - 1, &heading.previous));
    return 0;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(struct archived_file *const *)a)->entry.path,
                  (*(struct archived_file *const *)b)->entry.path);
}

static void sort_texts(struct strings *texts)
{
    if (texts->count > 1)
        qsort((void *)texts->items, texts->count, sizeof *texts->items, by_text);
}

bool archive_contents_has_manifest(const struct archive_contents *contents, const char *path)
{
    const struct strings *all = &contents->manifests;
    return all->count > 0 && bsearch((const void *)&path, (const void *)all->items, all->count,
                                     sizeof *all->items, by_text);
}

static void finish_reading(struct reading *reading)
{
    struct archive_contents *contents = reading->contents;
    HASH_EACH (struct archived_file, file, &reading->files)
        ARRAY_PUSH(&contents->files, file);
    if (contents->files.count > 1)
        qsort((void *)contents->files.items, contents->files.count, sizeof(void *), by_path);
    sort_texts(&contents->manifests);
    sort_texts(&contents->changed);
    sort_texts(&reading->named);
    for (size_t i = 0; i < reading->named.count; i++) {
        const char *path = reading->named.items[i];
        if (!archive_contents_has_manifest(contents, path) &&
            !strings_contain(&contents->changed, path))
            strings_intern(&contents->missing, path);
    }
    hash_free(&reading->files);
    strings_free(&reading->named);
    strings_free(&reading->listed);
}

int archive_contents_read(struct remote_store *store, struct archive_contents *contents,
                          progress_teller *tell, struct error *error)
{
    struct reading reading = {.store = store, .contents = contents};
    struct stored_listing listing;
    mutex_init(&reading.lock, LOCK_ARCHIVES);
    int result = stored_listing_begin(store, MANIFESTS_NAME, &listing, error);
    if (result == 0)
        result = stored_listing_end(&listing, note_manifest, &reading, error);
    if (result == 0)
        result = archive_work_through(reading.listed.count, read_manifest, tell, &reading, error);
    finish_reading(&reading);
    return result;
}

size_t archive_contents_find(const struct archive_contents *contents, const char *path)
{
    size_t low = 0;
    for (size_t high = contents->files.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(contents->files.items[middle]->entry.path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < contents->files.count && text_equals(contents->files.items[low]->entry.path, path)
               ? low
               : contents->files.count;
}

void archive_contents_free(struct archive_contents *contents)
{
    for (size_t i = 0; i < contents->files.count; i++)
        free_file(contents->files.items[i]);
    free((void *)contents->files.items);
    strings_free(&contents->manifests);
    strings_free(&contents->missing);
    strings_free(&contents->changed);
}
