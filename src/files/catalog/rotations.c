#include "files/catalog/rotations.h"

#include <linux/limits.h>
#include <stdatomic.h>

#include "base/hash.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/unpack.h"
#include "state/index_rows.h"

enum { FEW = 256 }; /* not worth looking for those that are gone */

struct log {
    struct named path;
    size_t files;
};

struct rotated_file {
    struct hash_link link; /* by `file` */
    struct named path;     /* with no name once another has had that path */
    uint64_t file;         /* its lasting hash */
    enum history_kind kind;
    struct log *log;
};

struct rotations {
    struct database *database;
    int source;
    struct serials unsaved; /* by `file` */
    size_t kept;            /* after the last look for those that are gone */
    struct log_limit failures;
    _Atomic size_t count;
    struct mutex lock; /* for the three, which whoever changes them may read without it */
    struct hash files, paths, logs;
};

static void drop(struct rotations *rotations, struct rotated_file *file)
{
    hash_remove(&rotations->files, &file->link);
    if (file->path.name)
        hash_remove_name(&rotations->paths, &file->path);
    if (--file->log->files == 0) {
        hash_remove_name(&rotations->logs, &file->log->path);
        free(file->log);
    }
    free(file);
    rotations->count--;
}

static void add(struct rotations *rotations, uint64_t id, enum history_kind kind, const char *path,
                const char *log)
{
    struct rotated_file *file = NEW(struct rotated_file);
    *file = (struct rotated_file){
        .file = id, .kind = kind, .log = hash_find_name(&rotations->logs, log)};
    if (!file->log) {
        file->log = NEW(struct log);
        hash_insert_name(&rotations->logs, &file->log->path, log);
    }
    file->log->files++;
    struct named *earlier = hash_find_name(&rotations->paths, path);
    if (earlier) {
        hash_remove_name(&rotations->paths, earlier);
        earlier->name = NULL;
    }
    hash_insert_name(&rotations->paths, &file->path, path);
    hash_insert(&rotations->files, &file->link, id);
    rotations->count++;
}

static void read_row(struct row *row, void *rotations)
{
    AUTO_FREE char *path = column_text(row, "path");
    AUTO_FREE char *log = column_text(row, "log");
    add(rotations, (uint64_t)column_integer(row, "file"),
        (enum history_kind)column_integer(row, "kind"), path ? path : "", log ? log : "");
}

int rotations_new(struct database *database, int source, struct rotations **rotations)
{
    *rotations = NEW(struct rotations);
    **rotations = (struct rotations){.database = database, .source = source};
    mutex_init(&(*rotations)->lock, LOCK_ROTATIONS);
    int result = database_query(database, "SELECT file, kind, path, log FROM rotations", NULL,
                                read_row, *rotations);
    (*rotations)->kept = (*rotations)->count;
    return result;
}

void rotations_free(struct rotations *rotations)
{
    if (!rotations)
        return;
    HASH_EACH (struct rotated_file, file, &rotations->files)
        drop(rotations, file);
    hash_free(&rotations->files);
    hash_free(&rotations->paths);
    hash_free(&rotations->logs);
    serials_free(&rotations->unsaved);
    free(rotations);
}

static struct rotated_file *find_original(const struct rotations *rotations, const char *path)
{
    if (packing_of_name(path_name(path)) == PACKING_NONE)
        return NULL;
    AUTO_FREE char *plain = xmemdup(path, (size_t)(path_extension(path_name(path)) - path));
    struct named *found = hash_find_name(&rotations->paths, plain);
    return found ? CONTAINER_OF(found, struct rotated_file, path) : NULL;
}

struct history rotations_look(struct rotations *rotations, const struct source_file *file)
{
    if (rotations->count == 0)
        return (struct history){0};
    GUARD(&rotations->lock);
    const struct rotated_file *found =
        hash_first(&rotations->files, file_id_lasting_hash(file->status.id));
    found = found ? found : find_original(rotations, file->path);
    if (!found && is_digit(file->path[strlen(file->path) - 1]) &&
        hash_find_name(&rotations->logs, file->path))
        return (struct history){HISTORY_LIVE, NULL};
    return found ? (struct history){found->kind, xstrdup(found->log->path.name)}
                 : (struct history){0};
}

bool rotations_is_log(struct rotations *rotations, const char *path)
{
    GUARD(&rotations->lock);
    return hash_find_name(&rotations->logs, path) != NULL;
}

void rotations_list_unusual(struct rotations *rotations, const char *log,
                            bool (*is_usual)(const char *path, const char *log),
                            struct buffer *paths)
{
    GUARD(&rotations->lock);
    const struct log *own = hash_find_name(&rotations->logs, log);
    HASH_EACH (struct rotated_file, file, &rotations->files)
        if (file->log == own && file->path.name && !is_usual(file->path.name, log) &&
            paths->size < XATTR_SIZE_MAX - PATH_MAX)
            buffer_add(paths, file->path.name, strlen(file->path.name) + 1);
}

void rotations_note(struct rotations *rotations, const struct source_file *file,
                    enum history_kind kind, const char *log)
{
    const uint64_t id = file_id_lasting_hash(file->status.id);
    GUARD(&rotations->lock);
    struct rotated_file *known = hash_first(&rotations->files, id);
    if (known
            ? known->kind == kind && known->path.name && text_equals(known->log->path.name, log) &&
                  (text_equals(known->path.name, file->path) || file->status.stat.st_nlink > 1)
            : kind == HISTORY_NONE)
        return;
    if (known)
        drop(rotations, known);
    if (kind != HISTORY_NONE)
        add(rotations, id, kind, file->path, log);
    ARRAY_PUSH(&rotations->unsaved, (int64_t)id);
}

static bool is_gone(const struct rotations *rotations, const struct rotated_file *file)
{
    if (!file->path.name)
        return true;
    AUTO_SOURCE_FILE struct source_file found;
    int result = source_file_find(rotations->source, file->path.name, &found);
    return result < 0 ? is_not_there(result) : file_id_lasting_hash(found.status.id) != file->file;
}

static void forget_gone(struct rotations *rotations)
{
    HASH_EACH (struct rotated_file, file, &rotations->files) {
        if (!is_gone(rotations, file))
            continue;
        ARRAY_PUSH(&rotations->unsaved, (int64_t)file->file);
        GUARD(&rotations->lock);
        drop(rotations, file);
    }
    rotations->kept = rotations->count;
}

static int save(void *context)
{
    struct rotations *rotations = context;
    int result = 0;
    for (size_t i = 0; result == 0 && i < rotations->unsaved.count; i++) {
        const int64_t id = rotations->unsaved.items[i];
        const struct rotated_file *file = hash_first(&rotations->files, (uint64_t)id);
        result = file ? database_run(rotations->database,
                                     "INSERT OR REPLACE INTO rotations (file, kind, path, log) "
                                     "VALUES (?, ?, ?, ?)",
                                     PARAMETERS(INTEGER(id), INTEGER(file->kind),
                                                TEXT(file->path.name), TEXT(file->log->path.name)))
                      : database_run(rotations->database, "DELETE FROM rotations WHERE file = ?",
                                     PARAMETERS(INTEGER(id)));
    }
    return result;
}

void rotations_settle(struct rotations *rotations, bool whole)
{
    if (whole || rotations->count > 2 * rotations->kept + FEW)
        forget_gone(rotations);
    if (rotations->unsaved.count == 0)
        return;
    int result = database_transact(rotations->database, save, rotations);
    if (result == 0)
        rotations->unsaved.count = 0;
    else
        log_limited(&rotations->failures,
                    "cannot save which files were rotated, and will try again: %s",
                    error_text(result));
}
