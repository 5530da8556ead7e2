#include "ship/retention_take.h"

#include <inttypes.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/copy.h"
#include "base/os/host.h"
#include "base/os/known_disks.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "files/catalog/removal.h"
#include "files/matching/naming.h"
#include "ship/retention_config.h"
#include "ship/retention_intent.h"

/* Marks a directory of the source that files have been moved to. The mount hides it. */
#define TARGET_NAME "user.completion.target"

enum { MOST_NAMES_TRIED = 1000 };

struct taking {
    struct taker *taker;
    uint64_t epoch;
    const struct source_file *file;
    struct lease lease;
    bool is_locked;
    struct intent intent;
    int directory;      /* the target */
    char *name;         /* there */
    struct stat status; /* that it is to have there */
    char marker[NAME_MAX + 1];
};

static struct catalog *catalog_of(const struct taker *taker)
{
    return completion_catalog(taker->options.completion);
}

static char *name_of_copy(struct file_id id)
{
    return xasprintf(TEMPORARY_PREFIX "moved-%" PRIu64 "-%" PRId64, id.inode, id.birth_ns);
}

/* ENOLCK if its writers cannot be known, unless that is so of all on its file system. */
static int keep_writers_out(struct taking *taking)
{
    int result = removal_begin(taking->file, &taking->lease);
    return result == 0 && taking->lease.fd < 0 && !has_unseen_writers(taking->file->fd) ? -ENOLCK
                                                                                        : result;
}

/* The last check. It holds until `let_go`, which follows whatever this returns. */
static int seize(struct taking *taking)
{
    struct taker *taker = taking->taker;
    AUTO_FILE_ROW struct file_row row = {0};
    struct judgement judgement;
    mutex_lock(&taker->lock);
    taking->is_locked = true;
    if (taker->stopping || taker->epoch != taking->epoch)
        return -ECANCELED;
    if (!index_is_cleared(taker->options.index, taking->file, &row))
        return -EBUSY;
    completion_judge(taker->options.completion, taking->file, 0, &judgement);
    taking->intent.override = judgement.progress.override;
    text_format(taking->marker, sizeof taking->marker, "%s", judgement.marker);
    return judgement.verdict.state == SETTLEFS_COMPLETED &&
                   !judgement_owes_command(&judgement, taking->file)
               ? keep_writers_out(taking)
               : -EBUSY;
}

static void let_go(struct taking *taking)
{
    if (taking->is_locked)
        mutex_unlock(&taking->taker->lock);
    taking->is_locked = false;
    lease_release(&taking->lease);
}

static int delete_file(struct taking *taking)
{
    int result = seize(taking);
    if (result < 0)
        return result;
    /* A full disk needs this removal more than the note. */
    (void)intent_write(taking->taker->options.state_path, &taking->intent);
    return removal_unlink(taking->file, &taking->lease);
}

/* 1 if so, else 0. */
static int copy_is_there(const struct source_file *file, int directory, const char *name,
                         const atomic_bool *stopping)
{
    const struct stat *own = &file->status.stat;
    struct source_file other = {.path = name, .directory = directory, .fd = -1};
    int result = file_status_at(directory, name, &other.status);
    const struct stat *status = &other.status.stat;
    if (result < 0 || !S_ISREG(status->st_mode) || status->st_size != own->st_size ||
        status->st_mtim.tv_sec != own->st_mtim.tv_sec)
        return result;
    AUTO_CLOSE int a = source_file_open(file);
    AUTO_CLOSE int b = a < 0 ? a : source_file_open(&other);
    return b < 0 ? b : copy_is_same(a, b, stopping);
}

/* 1 if the name holds a copy already, which a move that was cut short has left. */
static int choose_name(struct taking *taking, bool takes_copy)
{
    const struct source_file *file = taking->file;
    const char *own = path_name(file->path);
    for (unsigned try = 0; try < MOST_NAMES_TRIED; try++) {
        struct file_status there;
        free(taking->name);
        taking->name = try == 0 ? xstrdup(own)
                                : shown_name(own, NUMBER_BY_NAME,
                                             timespec_ms(file->status.stat.st_mtim), try - 1);
        int result = file_status_at(taking->directory, taking->name, &there);
        if (result < 0)
            return result == -ENOENT ? 0 : result;
        if (takes_copy && !file_id_equals(there.id, file->status.id) &&
            (result = copy_is_there(file, taking->directory, taking->name,
                                    &taking->taker->stopping)) != 0)
            return result;
    }
    return -EEXIST;
}

static bool stays_in_source(const struct taking *taking)
{
    return taking->intent.target[0] != '/';
}

/* A file that stays in the source is pending for good, so it is neither offered nor taken again. */
static int hold_back(struct taking *taking, const char *present_name)
{
    if (!stays_in_source(taking))
        return 0;
    AUTO_FREE char *path = path_join(taking->intent.target, present_name);
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(taking->taker->options.paths.source, path, &file);
    return result < 0 ? result
                      : catalog_set_override(catalog_of(taking->taker), &file, OVERRIDE_PENDING);
}

static void restore_override(struct taker *taker, const struct source_file *file,
                             enum override override)
{
    int result = catalog_set_override(catalog_of(taker), file, override);
    if (result < 0)
        log_warning("%s was not moved, and stays pending until its user.completion.override is "
                    "removed: %s",
                    file->path, error_text(result));
}

static bool has_access_of(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_gid == b->st_gid;
}

static int set_access(const struct source_file *file, const struct stat *status)
{
    const struct fd_path path = fd_path(file->fd);
    /* In this order, no one gains access in between. */
    return checked(chmod(path.text, status->st_mode & 0700) < 0 ||
                           chown(path.text, (uid_t)-1, status->st_gid) < 0
                       ? -1
                       : chmod(path.text, status->st_mode & 07777));
}

/* A writer or rotation may have come since the last check. */
static int rename_if_unchanged(struct taking *taking)
{
    const struct source_file *file = taking->file;
    const char *name = path_name(file->path);
    struct file_status moved;
    int result = rename_exclusive(file->directory, name, taking->directory, taking->name);
    if (result < 0 || file_status_at(taking->directory, taking->name, &moved) < 0)
        return result;
    if (source_file_version(&moved) == source_file_version(&file->status) &&
        (taking->lease.fd < 0 || lease_confirm(&taking->lease) == 0))
        return 0;
    if (rename_exclusive(taking->directory, taking->name, file->directory, name) < 0)
        log_warning("%s changed as it was moved, and cannot have its name back; it is now %s/%s",
                    file->path, taking->intent.target, taking->name);
    return -EBUSY;
}

static int rename_unchanged(struct taking *taking)
{
    const struct source_file *file = taking->file;
    if (has_access_of(&taking->status, &file->status.stat))
        return rename_if_unchanged(taking);
    int result = set_access(file, &taking->status);
    if (result == 0)
        result = rename_if_unchanged(taking);
    if (result < 0)
        (void)set_access(file, &file->status.stat); /* else it is only more closed */
    return result;
}

static int move_by_renaming(struct taking *taking)
{
    struct taker *taker = taking->taker;
    int result = choose_name(taking, false);
    if (result < 0 || (result = seize(taking)) < 0)
        return result;
    if (!stays_in_source(taking))
        return rename_unchanged(taking);
    if ((result = intent_write(taker->options.state_path, &taking->intent)) < 0)
        return result;
    result = catalog_set_override(catalog_of(taker), taking->file, OVERRIDE_PENDING);
    if (result == 0)
        result = rename_unchanged(taking);
    if (result < 0)
        restore_override(taker, taking->file, taking->intent.override);
    return result;
}

static int hold_copy_back(const struct copy *copy)
{
    return hold_back(copy->context, copy->temporary);
}

static int place_copy(struct taking *taking)
{
    struct taker *taker = taking->taker;
    AUTO_FREE char *temporary = name_of_copy(taking->file->status.id);
    int result = intent_write(taker->options.state_path, &taking->intent);
    AUTO_CLOSE int from = result < 0 ? result : source_file_open(taking->file);
    if (from < 0)
        return from;
    return copy_into_place(
        &(struct copy){.from = from,
                       .status = &taking->status,
                       .spender = has_unseen_writers(taking->directory) ? 0 : taking->status.st_uid,
                       .directory = taking->directory,
                       .temporary = temporary,
                       .name = taking->name,
                       .stopping = &taker->stopping,
                       .prepare = hold_copy_back,
                       .context = taking});
}

/* No writer is kept waiting during the copy. One that has come meanwhile calls the move off. */
static int move_by_copying(struct taking *taking)
{
    struct taker *taker = taking->taker;
    int found = choose_name(taking, true);
    int result = found < 0 ? found : found ? hold_back(taking, taking->name) : place_copy(taking);
    if (result < 0 || (result = output_dirs_sync(taker->targets, taking->intent.target)) < 0)
        return result;
    result = seize(taking);
    if (result == 0)
        result = intent_write(taker->options.state_path, &taking->intent);
    return result < 0 ? result : removal_unlink(taking->file, &taking->lease);
}

/* A file keeps its mode where the target is as closed as its own directory. */
static void choose_access(struct taking *taking, const struct way *way)
{
    const struct source_file *file = taking->file;
    const char *target = taking->intent.target;
    AUTO_WAY struct way there = {0};
    AUTO_CLOSE int root = stays_in_source(taking) ? -1 : checked_fd(open("/", O_PATH | O_CLOEXEC));
    struct stat moved = file->status.stat;
    taking->status = file->status.stat;
    rights_narrow(way, file->fd, &taking->status);
    if (!stays_in_source(taking) && root < 0)
        return;
    way_find(root < 0 ? taking->taker->options.paths.source : root, target + (root >= 0), &there);
    rights_narrow(&there, file->fd, &moved);
    if (has_access_of(&moved, &taking->status) && way_is_owned_like(&there, way))
        taking->status = file->status.stat;
}

static int move_file(struct taking *taking)
{
    struct taker *taker = taking->taker;
    const struct stat *own = &taking->file->status.stat;
    const char *target = taking->intent.target;
    AUTO_FREE char *directory = path_directory(taking->file->path);
    AUTO_WAY struct way way = {0};
    struct stat status;
    int result = seize(taking); /* so that no directory or copy is made in vain */
    let_go(taking);
    way_find(taker->options.paths.source, directory, &way);
    if (result < 0 ||
        (result = taking->directory = output_dirs_make_for(taker->targets, target, 0, &way)) < 0)
        return result;
    if (fstat(taking->directory, &status) < 0)
        return last_error();
    if (stays_in_source(taking) && fgetxattr(taking->directory, TARGET_NAME, NULL, 0) < 0 &&
        fsetxattr(taking->directory, TARGET_NAME, "", 0, 0) < 0 && errno != EOPNOTSUPP &&
        errno != EPERM)
        return last_error();
    choose_access(taking, &way);
    /* Its other links are to keep their mode. */
    const bool may_rename =
        status.st_dev == own->st_dev && (own->st_nlink == 1 || has_access_of(own, &taking->status));
    result = may_rename ? move_by_renaming(taking) : -EXDEV;
    let_go(taking);
    if (result == -EXDEV)
        return move_by_copying(taking);
    /* If it fails, a power cut may put the file back, from where it moves again. */
    if (result == 0)
        (void)output_dirs_sync(taker->targets, target);
    return result;
}

static int find_target(const struct taker *taker, const struct template *template,
                       const struct source_file *file, char **target, struct error *error)
{
    const struct host_name host = host_name();
    AUTO_BUFFER struct buffer text = {0};
    int64_t modified = timespec_ms(file->status.stat.st_mtim);
    const struct template_values values = {
        .time = modified, .arrival = modified, .file = file->path, .hostname = host.text};
    if (template_render(template, &values, &text, error) < 0)
        return FAIL(error, -EINVAL, "cannot move %s: %s", file->path, error->message);
    free(*target);
    *target = output_dirs_locate(taker->targets, buffer_text(&text));
    AUTO_FREE char *own = path_directory(file->path);
    if (text_equals(own, *target))
        return FAIL(error, -EINVAL, "cannot move %s: retention.move.to is where it is", file->path);
    if (retention_target_is_reserved(taker->targets, &taker->options.paths, *target))
        return FAIL(error, -EINVAL, "cannot move %s: %s is the mount's own", file->path, *target);
    return **target == '/' ? known_disks_check(*target, error) : 0;
}

/* The compressor is about to remove the original, and fails if that has gone. */
static bool is_being_compressed(const struct source_file *file)
{
    for (enum packing packing = PACKING_GZIP; packing < PACKING_COUNT; packing++) {
        AUTO_FREE char *name = xasprintf("%s%s", path_name(file->path), packing_extension(packing));
        struct source_file copy = {.path = name, .directory = file->directory, .fd = -1};
        if (file_status_at(file->directory, name, &copy.status) == 0 &&
            S_ISREG(copy.status.stat.st_mode) &&
            (!trusted_ctime(&copy.status) || source_file_has_writer(&copy)))
            return true;
    }
    return false;
}

/* A file that was moved and then compressed is a new one, without the original's override. */
static bool is_compressed_in_target(const struct source_file *file)
{
    return packing_of_name(file->path) != PACKING_NONE &&
           getxattr(fd_path(file->directory).text, TARGET_NAME, NULL, 0) >= 0;
}

/* ESTALE, since it no longer counts among the completed files. */
static int leave_in_target(const struct taker *taker, const struct source_file *file,
                           struct error *error)
{
    int result = clock_is_rehearsal(taker->options.clock)
                     ? 0
                     : catalog_set_override(catalog_of(taker), file, OVERRIDE_PENDING);
    return result < 0 ? FAIL_CODE(error, result, "cannot mark %s as moved", file->path) : -ESTALE;
}

/* For a rename that the watcher has not seen, as before a mount or on another machine. */
static bool may_be_rotating(const struct file_status *status)
{
    const int64_t changed = timespec_ns(status->stat.st_ctim);
    return llabs(real_ns() - changed) < ROTATION_TIME * NS_PER_MS && status->id.birth_ns &&
           changed - status->id.birth_ns > ROTATION_TIME * NS_PER_MS &&
           changed - timespec_ns(status->stat.st_mtim) > SECOND * NS_PER_MS;
}

static int rehearse(struct taking *taking, bool moves)
{
    int result = seize(taking);
    if (result == 0 && moves)
        log_notice("retention would move %s to %s", taking->file->path, taking->intent.target);
    else if (result == 0)
        log_notice("retention would delete %s", taking->file->path);
    return result;
}

static bool speaks_for(const struct taker *taker, const char *marker, const char *path)
{
    AUTO_SOURCE_FILE struct source_file file;
    struct judgement judgement;
    if (source_file_find(taker->options.paths.source, path, &file) < 0)
        return false;
    completion_judge(taker->options.completion, &file, 0, &judgement);
    return text_equals(judgement.marker, marker);
}

static bool has_copy_beside(const struct source_file *file)
{
    for (enum packing packing = PACKING_GZIP; packing < PACKING_COUNT; packing++) {
        AUTO_FREE char *name = xasprintf("%s%s", path_name(file->path), packing_extension(packing));
        if (file_status_at(file->directory, name, &(struct file_status){0}) == 0)
            return true;
    }
    return false;
}

/* A marker that has its file's name in it is that file's alone, and one with its stem can only be
 * shared with that stem. */
static bool is_marker_needed(const struct taking *taking)
{
    const char *name = path_name(taking->file->path);
    AUTO_FREE char *stem = xmemdup(name, (size_t)(path_extension(name) - name));
    AUTO_CLOSEDIR DIR *listing = NULL;
    if (strstr(taking->marker, name) && !text_equals(stem, name))
        return has_copy_beside(taking->file);
    AUTO_FREE char *directory = path_directory(taking->file->path);
    const char *start = strstr(taking->marker, stem) && strlen(stem) > 2 ? stem : "";
    int result = open_listing(taking->file->directory, "", &listing);
    for (struct dirent *entry;
         result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;) {
        AUTO_FREE char *path =
            text_starts_with(entry->d_name, start) ? path_join(directory, entry->d_name) : NULL;
        if (path && speaks_for(taking->taker, taking->marker, path))
            return true;
    }
    return result < 0;
}

static void remove_marker(const struct taking *taking)
{
    const struct source_file *file = taking->file;
    struct file_status marker;
    if (*taking->marker && file_status_at(file->directory, taking->marker, &marker) == 0 &&
        rights_speaks_for(file->status.stat.st_uid, marker.stat.st_uid, file->directory) &&
        !is_marker_needed(taking) && unlinkat(taking->file->directory, taking->marker, 0) < 0 &&
        errno != ENOENT)
        log_warning("cannot remove %s, the marker of %s: %s", taking->marker, taking->file->path,
                    error_text(last_error()));
}

static void tidy_up(struct taker *taker, const char *path)
{
    AUTO_FREE char *directory = path_directory(path);
    output_dirs_prune(taker->options.sink_output_dirs, directory);
    intent_clear(taker->options.state_path);
}

static int explain(int result, const struct intent *intent, struct error *error)
{
    if (result == -ENOLCK)
        return FAIL(error, result, "cannot take %s: only root and its owner can know its writers",
                    intent->path);
    return *intent->target
               ? FAIL_CODE(error, result, "cannot move %s to %s", intent->path, intent->target)
               : FAIL_CODE(error, result, "cannot delete %s", intent->path);
}

/* Only a file that could go is worth the question, and no lock is held while it is asked. */
static int confirm_archives(struct taking *taking, const struct file_row *row, struct error *error)
{
    struct archives *archives = taking->taker->options.archives;
    if (!archives_are_in_use(archives))
        return 0;
    int result = seize(taking);
    let_go(taking);
    if (result < 0)
        return explain(result, &taking->intent, error);
    result = archives_confirm(archives, taking->file, row, error);
    return taking->taker->stopping ? -ECANCELED : result;
}

int taker_take(struct taker *taker, const struct consumer_config *consumer_config, uint64_t epoch,
               const struct file_row *row, struct error *error)
{
    const struct retention_rule *rule = retention_rule_of(consumer_config->retention, row->path);
    AUTO_FREE char *target = xstrdup("");
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(taker->options.paths.source, row->path, &file);
    if (result < 0 && !is_not_there(result))
        return FAIL_CODE(error, result, "cannot look at %s", row->path);
    if (result < 0 || file.status.id.inode != row->inode || file.status.stat.st_size != row->size ||
        timespec_ns(file.status.stat.st_mtim) != row->modified_ns)
        return -ESTALE;
    if (!clock_is_rehearsal(taker->options.clock) &&
        (may_be_rotating(&file.status) || is_being_compressed(&file)))
        return -EAGAIN;
    if (is_compressed_in_target(&file))
        return leave_in_target(taker, &file, error);
    if (rule->move_to && (result = find_target(taker, rule->move_to, &file, &target, error)) < 0)
        return result;
    struct taking taking = {.taker = taker,
                            .epoch = epoch,
                            .file = &file,
                            .lease = LEASE_NONE,
                            .intent = {.id = file.status.id, .path = row->path, .target = target},
                            .directory = -1};
    bool is_rehearsal = clock_is_rehearsal(taker->options.clock);
    if (!is_rehearsal && (result = confirm_archives(&taking, row, error)) < 0)
        return result;
    result = is_rehearsal    ? rehearse(&taking, rule->move_to)
             : rule->move_to ? move_file(&taking)
                             : delete_file(&taking);
    let_go(&taking);
    close_fd(&taking.directory);
    free(taking.name);
    if (!is_rehearsal && result == 0)
        remove_marker(&taking);
    if (!is_rehearsal)
        tidy_up(taker, row->path);
    return result < 0 ? explain(result, &taking.intent, error) : 0;
}

static void undo(struct taker *taker, const struct intent *intent)
{
    AUTO_SOURCE_FILE struct source_file file;
    bool is_there = source_file_find(taker->options.paths.source, intent->path, &file) == 0 &&
                    file_id_equals(file.status.id, intent->id);
    if (is_there && *intent->target && intent->target[0] != '/')
        restore_override(taker, &file, intent->override);
    file.status.id = intent->id;
    /* No file has the version 0, so one that was set aside gets its name back. */
    if (!is_there && file.directory >= 0)
        (void)removal_finish(&file, 0);
    AUTO_FREE char *copy = name_of_copy(intent->id);
    AUTO_CLOSE int target = *intent->target ? output_dirs_open(taker->targets, intent->target) : -1;
    if (target >= 0 && unlinkat(target, copy, 0) < 0 && errno != ENOENT)
        log_warning("cannot remove %s/%s: %s", intent->target, copy, error_text(last_error()));
}

void taker_recover(struct taker *taker)
{
    struct intent intent;
    if (!intent_read(taker->options.state_path, &intent))
        return;
    undo(taker, &intent);
    tidy_up(taker, intent.path);
    free(intent.path);
    free(intent.target);
}
