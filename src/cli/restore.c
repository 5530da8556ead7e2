#include <inttypes.h>
#include <unistd.h>

#include "base/glob.h"
#include "base/os/copy.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/time/calendar.h"
#include "base/time/timespec.h"
#include "base/units.h"
#include "cli/archive.h"
#include "cli/progress.h"
#include "files/matching/naming.h"
#include "ship/delivery/upload.h"

struct restorer {
    struct open_archive *archive;
    const char *directory; /* absolute */
    ARRAY(const struct manifest_entry *) wanted;
    _Atomic size_t fetched, failed;
};

struct fetch {
    struct open_archive *archive;
    const struct manifest_entry *entry;
    struct error *error;
    bool has_failed; /* and `error` says why */
};

static int fill(const struct copy *copy, int to)
{
    struct fetch *fetch = copy->context;
    struct open_archive *archive = fetch->archive;
    int result = stored_read(archive->store, fetch->entry, to, &archive->bytes, fetch->error);
    if (result > STORED_WHOLE)
        result = FAIL(fetch->error, -EBADMSG, "it is %s in the archive",
                      result == STORED_MISSING ? "missing" : "changed");
    fetch->has_failed = result < 0;
    return result;
}

/* So that a restore that was cut short can be run again. ENOENT if the name is free. */
static int check_present(int directory, const struct manifest_entry *entry, struct error *error)
{
    static const atomic_bool never;
    struct digest digest = {0};
    struct stat status;
    AUTO_CLOSE int fd = open_beneath(directory, path_name(entry->path), O_RDONLY | O_NONBLOCK);
    if (fd == -ENOENT)
        return fd;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size == entry->stored_size && upload_digest(fd, &never, &digest) == 0 &&
        digest_equals(&digest, &entry->stored_digest))
        return 0;
    return FAIL(error, -EEXIST, "another file has its name");
}

static int restore_file(struct restorer *restorer, const struct manifest_entry *entry,
                        struct error *error)
{
    AUTO_FREE char *below = path_directory(entry->path);
    AUTO_FREE char *path = path_join(restorer->directory, below);
    AUTO_CLOSE int directory = rights_open_directory(path, true, &entry->closed);
    if (directory < 0)
        return FAIL_CODE(error, directory, "cannot make %s", path);
    int result = check_present(directory, entry, error);
    if (result != -ENOENT)
        return result;
    const int64_t seconds = floor_div(entry->modified_ns, NS_PER_SECOND);
    const struct timespec time = {seconds, entry->modified_ns - seconds * NS_PER_SECOND};
    const struct stat status = {.st_size = entry->stored_size,
                                .st_uid = entry->owner,
                                .st_gid = entry->group,
                                .st_mode = entry->mode,
                                .st_atim = time,
                                .st_mtim = time};
    AUTO_FREE char *temporary =
        xasprintf(TEMPORARY_PREFIX "restored-%016" PRIx64, hash_text(entry->path));
    struct fetch fetch = {restorer->archive, entry, error, false};
    result = copy_into_place(&(struct copy){.from = -1,
                                            .status = &status,
                                            .directory = directory,
                                            .temporary = temporary,
                                            .name = path_name(entry->path),
                                            .spender = geteuid(),
                                            .fill = fill,
                                            .context = &fetch});
    AUTO_CLOSE int made = result == 0 && entry->place.output
                              ? open_beneath(directory, path_name(entry->path), O_PATH)
                              : -1;
    if (made >= 0) /* not every disk takes one */
        (void)stamp_write(made,
                          &(struct stamp){entry->place, entry->log, buffer_slice(&entry->rules)});
    if (result == 0)
        result = checked(fsync(directory));
    restorer->fetched += result == 0;
    return result < 0 && !fetch.has_failed ? FAIL_CODE(error, result, "cannot write it") : result;
}

/* One file that fails holds up no other, but a store that has stopped answering would fail all. */
static int restore_next(size_t at, void *context, struct error *error)
{
    struct restorer *restorer = context;
    const struct manifest_entry *entry = restorer->wanted.items[at];
    int result = restore_file(restorer, entry, error);
    if (result == 0 || result == -ETIMEDOUT || result == -ECHILD)
        return result;
    progress_clear();
    log_error("%s is not restored: %s", entry->path, error->message);
    restorer->failed++;
    return 0;
}

static bool is_wanted(const struct arguments *arguments, const struct manifest_entry *entry)
{
    AUTO_STRINGS struct strings aliases = {0};
    strings_add(&aliases, entry->path);
    strings_add(&aliases, entry->log);
    earlier_paths(entry->source, &aliases);
    return manifest_entry_overlaps(entry, arguments->since, arguments->until) &&
           globs_match_or_alias(&arguments->match, entry->source, &aliases);
}

/* A host that has lost its state starts another chain, and sends its files again in the packing
 * that they then have. */
static bool is_repeat(struct hash *seen, struct archived_file *file)
{
    const struct manifest_entry *entry = &file->entry;
    const uint64_t key =
        hash_mix(hash_mix(hash_bytes(&entry->digest, sizeof entry->digest), hash_text(entry->log)),
                 hash_mix(file->host, (uint64_t)(entry->modified_ns / NS_PER_SECOND)));
    const struct archived_file *first = hash_get(seen, key);
    if (!first)
        hash_put(seen, key, file);
    return first && first->chain != file->chain && first->entry.is_converted == entry->is_converted;
}

static void report_manifests(struct open_archive *archive, const struct strings *paths,
                             const char *problem)
{
    for (size_t i = 0; i < paths->count; i++)
        log_error("%s is %s, so files may be left out", paths->items[i], problem);
    archive->has_faults |= paths->count > 0;
}

static int restore(struct open_archive *archive, struct error *error)
{
    const struct arguments *arguments = archive->arguments;
    const struct archive_contents *contents = &archive->contents;
    AUTO_FREE char *directory = NULL;
    int result = path_resolve(arguments->operands[1], &directory);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot use %s", arguments->operands[1]);
    if ((result = archive_read_manifests(archive, error)) < 0)
        return result;
    report_manifests(archive, &contents->missing, "missing");
    report_manifests(archive, &contents->changed, "changed");
    struct restorer restorer = {.archive = archive, .directory = directory};
    const struct manifest_entry *last = NULL;
    struct hash seen = {0};
    for (size_t i = 0; i < contents->files.count; i++) {
        const struct manifest_entry *entry = &contents->files.items[i]->entry;
        if (!is_wanted(arguments, entry) || is_repeat(&seen, contents->files.items[i]) ||
            (last && strcmp(last->path, entry->path) == 0))
            continue;
        ARRAY_PUSH(&restorer.wanted, entry);
        last = entry;
    }
    hash_free_items(&seen);
    result = archive_work_through(restorer.wanted.count, restore_next, archive_tell_progress,
                                  &restorer, error);
    progress_clear();
    free((void *)restorer.wanted.items);
    archive->has_faults |= restorer.failed > 0;
    if (result == 0)
        printf("%s: %zu files restored (%s), %zu there already, %zu failed\n", archive->destination,
               (size_t)restorer.fetched, readable_size(archive->bytes).text,
               restorer.wanted.count - restorer.fetched - restorer.failed, (size_t)restorer.failed);
    return result;
}

enum exit_status run_restore(struct arguments *arguments)
{
    return archive_run(arguments, restore);
}
