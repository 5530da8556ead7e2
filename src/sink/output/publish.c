#include "sink/output/publish.h"

#include <limits.h>
#include <unistd.h>

#include "os/credentials.h"
#include "sink/output/compress.h"
#include "sink/output/names.h"
#include "util/text.h"

/* Where its last temporary name is, and for a local file its final one. */
static const char *home_of(const struct store *store, const struct output_row *row)
{
    return row->destination ? store->spool : row->final_directory;
}

/* 1 if the name is the row's file, 0 if it is another or none. */
static int is_named(int directory, const char *name, const struct output_row *row)
{
    struct file_status status;
    int result = directory < 0 ? directory : file_status_at(directory, name, &status);
    if (result < 0)
        return result == -ENOENT || result == -ENOTDIR || result == -ELOOP ? 0 : result;
    return output_identity(&status) == row->identity;
}

static int remove_if_named(struct store *store, const char *directory_path, const char *name,
                           const struct output_row *row)
{
    AUTO_CLOSE int directory = places_open(&store->places, directory_path);
    int named = is_named(directory, name, row);
    return named <= 0 ? named : remove_durably(directory, name);
}

/* A file that was moved underneath would otherwise be there twice. */
static void remove_stray(struct store *store, const struct output_row *row, int fd)
{
    char path[PATH_MAX];
    ssize_t length = readlink(fd_path(fd).text, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    AUTO_FREE char *parent = path_directory(path);
    AUTO_FREE char *directory = places_locate(&store->places, parent);
    int result = length > 0 && text_starts_with(path_name(path), TEMPORARY_PREFIX)
                     ? remove_if_named(store, directory, path_name(path), row)
                     : 0;
    if (result < 0)
        log_limited(&store->failures, "cannot remove %s: %s", path, error_text(result));
}

static int write_copy(struct output_file *file, int from, int directory, const char *name)
{
    struct stat original;
    if (fstat(from, &original) < 0 || (unlinkat(directory, name, 0) < 0 && errno != ENOENT))
        return last_error();
    const struct owner owner = {original.st_uid, original.st_gid, original.st_mode};
    AUTO_CLOSE int to = output_create(directory, name, file->spender, owner);
    if (to < 0)
        return to;
    int result = credentials_spend_as(file->spender, owner.gid);
    if (result == 0)
        result = compress_file(from, to, (enum compression)file->row.compression);
    credentials_resume();
    if (result == 0)
        result = checked(futimens(to, (struct timespec[]){original.st_atim, original.st_mtim}));
    if (result == 0)
        result = checked(fsync(to));
    if (result < 0)
        (void)unlinkat(directory, name, 0); /* to give the space back; the next try replaces it */
    return result;
}

int publish_copy(struct store *store, struct output_file *file)
{
    struct output_row *row = &file->row;
    AUTO_FREE char *name = name_of_copy(row);
    AUTO_CLOSE int directory = places_make(&store->places, home_of(store, row), 0);
    int from = directory < 0 ? directory : output_file_pin(store, file);
    if (from < 0)
        return from;
    int result = write_copy(file, from, directory, name);
    if (result == 0)
        result = places_sync(&store->places, directory);
    if (result == 0) {
        row->stage = STAGE_COPIED;
        result = output_row_save(store->database, row);
        row->stage = result == 0 ? STAGE_COPIED : STAGE_OPEN;
    }
    output_file_unpin(store, file);
    return result;
}

static int remove_original(struct store *store, struct output_file *file)
{
    struct output_row *row = &file->row;
    int result = row->identity ? remove_if_named(store, row->directory, row->temporary, row) : 0;
    if (result < 0 || !row->identity)
        return result;
    int fd = output_file_pin(store, file);
    if (fd >= 0) {
        remove_stray(store, row, fd);
        output_file_unpin(store, file);
    }
    output_file_close(store, file);
    row->identity = 0;
    return 0;
}

static int hand_over(struct store *store, struct output_file *file, const char *name)
{
    struct output_row queued = file->row;
    struct file_status status;
    AUTO_FREE char *temporary = xstrdup(name);
    AUTO_CLOSE int directory = places_open(&store->places, store->spool);
    int result = directory < 0 ? directory : file_status_at(directory, name, &status);
    if (result == 0 && queued.stage == STAGE_COPIED)
        result = remove_original(store, file);
    if (result < 0)
        return result;
    queued.stage = STAGE_QUEUED;
    queued.temporary = temporary;
    result = places_sync(&store->places, directory);
    if (result == 0)
        result = output_row_save(store->database, &queued);
    if (result < 0)
        return result;
    output_file_close(store, file);
    replace_string(&file->row.temporary, temporary);
    file->row.stage = STAGE_QUEUED;
    /* In one step, so that no writer finds room that is not there. */
    spool_adjust(store->count, status.stat.st_size - file->spooled);
    file->spooled = 0;
    delivery_add(store->delivery, &file->row, &status.stat, false);
    return 0;
}

static int give_final_name(struct store *store, struct output_file *file, int from,
                           const char *temporary, int to)
{
    const struct output_row *row = &file->row;
    struct file_status status;
    AUTO_CLOSE int fd = open_beneath(from, temporary, O_PATH);
    int result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result < 0)
        return result;
    mode_t mode = file->owner.mode & 0777;
    bool ours = S_ISREG(status.stat.st_mode) && status.stat.st_uid == file->owner.uid;
    if (ours && file->knows_owner && (status.stat.st_mode & 0777) == (mode | 0600) &&
        (mode & 0600) != 0600 && chmod(fd_path(fd).text, mode) < 0)
        return last_error();
    if (row->final_directory[0] != '/' && S_ISREG(status.stat.st_mode))
        bus_publish(store->bus, &(struct event){.kind = EVENT_SEALED, .fd = fd});
    const char *name = row->name;
    result = rename_exclusive(from, temporary, to, name);
    if (result == -EEXIST && !text_equals(name, row->other_name)) {
        name = row->other_name;
        result = rename_exclusive(from, temporary, to, name);
    }
    if (result == 0) {
        file->final_path = path_join(row->final_directory, name);
        file->final_size = status.stat.st_size;
    }
    return result;
}

static int finish_locally(struct store *store, struct output_file *file, int from,
                          const char *temporary)
{
    struct output_row *row = &file->row;
    AUTO_CLOSE int to = places_make(&store->places, row->final_directory, 0);
    int result = MIN(to, 0);
    if (result == 0 && !file->final_path) {
        result = give_final_name(store, file, from < 0 ? to : from, temporary, to);
        /* A recovered copy that is gone was renamed just before the crash. */
        if (result == -ENOENT && row->stage == STAGE_COPIED && !file->knows_owner)
            result = 0;
    }
    if (result == 0)
        result = places_sync(&store->places, to);
    if (result == 0 && row->stage == STAGE_COPIED)
        result = remove_original(store, file);
    if (result < 0)
        return result;
    output_file_close(store, file);
    (void)output_row_delete(store->database, row->id); /* else recovery finds nothing to do */
    store->published++;
    if (file->final_path)
        bus_publish(store->bus,
                    &(struct event){EVENT_PUBLISHED, file->final_path, file->final_size, -1});
    return 0;
}

static int finish_copy(struct store *store, struct output_file *file)
{
    AUTO_FREE char *name = name_of_copy(&file->row);
    /* Only a durable row may let the original go. */
    int result = database_sync(store->database);
    if (result == 0)
        result = file->row.destination ? hand_over(store, file, name)
                                       : finish_locally(store, file, -1, name);
    if (result != -ENOENT || !file->row.identity || file->final_path)
        return result;
    file->row.stage = STAGE_OPEN; /* someone has removed the copy */
    return PUBLISH_NEEDS_COPY;
}

static int sync_content(struct store *store, struct output_file *file, int64_t length)
{
    int fd = output_file_pin(store, file);
    if (fd < 0)
        return fd;
    int result = length < 0 ? 0 : checked(ftruncate(fd, length));
    if (result == 0 && !file->suspect && fsync(fd) < 0) {
        result = last_error();
        file->suspect = true;
    }
    output_file_unpin(store, file);
    return result;
}

int publish(struct store *store, struct output_file *file, int64_t length)
{
    const struct output_row *row = &file->row;
    if (row->stage == STAGE_COPIED)
        return finish_copy(store, file);
    if (file->final_path)
        return finish_locally(store, file, -1, NULL);
    int result = sync_content(store, file, length);
    if (result == -ESTALE) {
        log_error("%s/%s was removed or moved underneath, and cannot be finished", row->directory,
                  row->temporary);
        store->lost++;
        return output_row_delete(store->database, row->id);
    }
    if (result == 0 && file->row_outdated && !file->suspect)
        result = output_row_save(store->database, row);
    /* After a power cut, the database must know of every record that has a final name. */
    if (result == 0)
        result = database_sync(store->database);
    if (result < 0)
        return result;
    AUTO_CLOSE int directory = places_open(&store->places, row->directory);
    int in_place = is_named(directory, row->temporary, row);
    if (in_place < 0)
        return in_place;
    if (!in_place)
        log_limited(&store->failures,
                    "%s/%s was removed or moved underneath; its records are rescued",
                    row->directory, row->temporary);
    if (!in_place || file->suspect || row->compression != COMPRESSION_NONE) {
        /* A writer's fsync need not wait for the copy. */
        result = in_place ? places_sync(&store->places, directory) : 0;
        file->name_synced = in_place && result == 0;
        return result < 0 ? result : PUBLISH_NEEDS_COPY;
    }
    if (!row->destination)
        result = finish_locally(store, file, directory, row->temporary);
    else
        result = text_equals(row->directory, store->spool) ? hand_over(store, file, row->temporary)
                                                           : -EXDEV;
    return result == -EXDEV ? PUBLISH_NEEDS_COPY : result;
}
