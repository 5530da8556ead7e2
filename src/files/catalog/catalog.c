#include "files/catalog/catalog.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/os/log.h"
#include "files/catalog/file_table.h"
#include "files/catalog/fingerprint.h"
#include "files/catalog/recognition.h"

struct catalog {
    struct database *database;
    int source;
    struct bus *bus;
    struct file_table *table;
    struct shared_store *shared_store;
    struct rotations *rotations;
};

/* A row as it is stored, and as it should be now. */
struct revision {
    struct catalog_row stored, row;
    bool exists; /* stored, or inherited */
    bool moved;  /* it takes over from the row of `former` */
    struct file_id former;
    bool unverified; /* the file could not be read, so the offset is neither kept nor dropped */
};

static void restart_reading(struct catalog_row *row)
{
    row->offset = 0;
    row->fingerprint = (struct fingerprint){0};
    row->read_at = NEVER;
}

static void forget_content(struct catalog_row *row)
{
    restart_reading(row);
    row->size = 0;
    catalog_row_unfinish(row);
}

/* 0 if the bytes read are still there, ENODATA if they are not. */
static int check_content(const struct catalog_row *row, const struct source_file *file)
{
    if (row->offset == 0 && file->status.stat.st_size >= row->size)
        return 0;
    AUTO_CLOSE int opened = file->readable ? -1 : source_file_open(file);
    const struct byte_source source = {.fd = file->readable ? file->fd : opened};
    /* The caller's status may be older than the row. */
    struct stat now;
    int result = source.fd < 0 ? source.fd : checked(fstat(source.fd, &now));
    if (result < 0 || now.st_size < row->size)
        return result < 0 ? result : -ENODATA;
    struct fingerprint found = {0};
    result = fingerprint_extend(&found, 0, row->offset, &source);
    if (result < 0)
        return result;
    return found.samples == row->fingerprint.samples && found.tail == row->fingerprint.tail
               ? 0
               : -ENODATA;
}

/* For a file with no row of its own. */
static void inherit(struct file_table *table, const struct source_file *file,
                    struct revision *revision)
{
    struct catalog_row *row = &revision->row;
    struct catalog_row earlier;
    uint64_t place = file_table_place(table, file);
    enum relation relation = recognise_file(table, file, place, &earlier);
    if (relation != RELATION_NONE) {
        revision->exists = true;
        revision->moved = relation == RELATION_SAME;
        revision->former = earlier.id;
        earlier.id = row->id;
        earlier.generation = 0;
        earlier.changed_ns = 0;
        *row = earlier;
    }
    if (row->published_size < 0 && published_mark_holds(file, place)) {
        revision->exists = true;
        row->size = row->published_size = file->status.stat.st_size;
    }
    row->place = place;
}

static struct revision revise(struct file_table *table, const struct source_file *file)
{
    struct revision revision = {0};
    revision.exists = file_table_get(table, file->status.id, &revision.stored);
    struct catalog_row *row = &revision.row;
    *row = revision.stored;
    if (!revision.exists)
        inherit(table, file, &revision);
    /* Of several names one is kept, or each look would be a commit. */
    else if (!row->place || (*file->path && file->status.stat.st_nlink == 1))
        row->place = file_table_place(table, file);
    if (!revision.exists ||
        (row->changed_ns != 0 && row->changed_ns == timespec_ns(file->status.stat.st_ctim)))
        return revision;

    int64_t changed = trusted_ctime(&file->status);
    uint64_t generation = source_file_generation(file);
    if (generation && row->generation && generation != row->generation)
        *row = catalog_row_blank(row->id);
    int result = check_content(row, file);
    if (result == -ENODATA)
        forget_content(row);
    revision.unverified = result < 0 && result != -ENODATA;
    row->changed_ns = revision.unverified ? 0 : changed;
    row->generation = generation ? generation : row->generation;
    return revision;
}

static bool commit(struct file_table *table, const struct source_file *file,
                   struct revision *revision)
{
    if (!revision->exists)
        revision->row.generation = source_file_generation(file);
    remember_marked_content(&revision->row, file);
    if (!file_table_replace(table, &revision->stored, &revision->row))
        return false;
    if (revision->moved && !file_id_equals(revision->former, revision->row.id))
        file_table_remove(table, revision->former);
    return true;
}

static bool is_modified(const struct catalog_row *row, const struct stat *status)
{
    return row->read_at == NEVER || status->st_size != row->size ||
           timespec_ns(status->st_mtim) != row->modified_ns;
}

/* Modified but no longer: it may have been rewritten where the fingerprint does not look. This is
 * not stored, because an append looks just the same for an instant. */
static bool is_doubtful(const struct catalog_row *row, const struct stat *status)
{
    return row->read_at != NEVER && status->st_size == row->size && is_modified(row, status) &&
           (row->offset > FINGERPRINT_WHOLE || row->size == 0);
}

static struct progress look(struct file_table *table, const struct source_file *file)
{
    struct revision revision = revise(table, file);
    const struct catalog_row *row = &revision.row;
    const struct stat *status = &file->status.stat;
    if (!revision.exists)
        return PROGRESS_NONE;
    /* If another thread was quicker, its row is at least as fresh. */
    (void)commit(table, file, &revision);
    bool trusted = !revision.unverified && !is_doubtful(row, status);
    return (struct progress){
        .offset = trusted ? row->offset : 0,
        .read_at = row->read_at,
        .read_to_end = trusted && row->read_at != NEVER && row->offset == status->st_size,
        .modified_since_read = is_modified(row, status),
        .published = row->published_size == status->st_size,
        .override = row->override,
        .handled = row->handled,
    };
}

/* On others, such as overlayfs and FUSE, an entry's inode number may not be its file's. */
static bool lists_true_inodes(int directory)
{
    struct statfs status;
    return fstatfs(directory, &status) == 0 &&
           (status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC ||
            (uint32_t)status.f_type == BTRFS_SUPER_MAGIC || status.f_type == TMPFS_MAGIC);
}

/* What holds for all the files of one pass over a directory. */
struct pass {
    uint64_t listing;
    bool unmarked, true_inodes;
};

static struct pass describe_pass(int directory, uint64_t listing)
{
    static _Thread_local struct pass last;
    if (!listing)
        return (struct pass){0};
    if (listing != last.listing)
        last =
            (struct pass){listing, published_marks_absent(directory), lists_true_inodes(directory)};
    return last;
}

struct progress catalog_look_listed(struct catalog *catalog, const struct source_file *file,
                                    uint64_t listing)
{
    struct source_file listed = *file;
    listed.unmarked = describe_pass(file->directory, listing).unmarked;
    return look(catalog->table, &listed);
}

struct progress catalog_look(struct catalog *catalog, const struct source_file *file)
{
    return look(catalog->table, file);
}

bool catalog_can_prefilter(int directory, uint64_t listing)
{
    struct pass pass = describe_pass(directory, listing);
    return pass.unmarked && pass.true_inodes;
}

bool catalog_may_overrule(struct catalog *catalog, const char *path, uint64_t inode)
{
    return file_table_may_overrule(catalog->table, path, inode);
}

bool catalog_note_read(struct catalog *catalog, const struct source_file *file, int64_t from,
                       const char *bytes, int64_t size, int64_t now)
{
    const struct stat *status = &file->status.stat;
    struct file_table *table = catalog->table;
    const struct byte_source source = {file->fd, {bytes, bytes ? (size_t)size : 0}, from};
    for (;;) {
        struct revision revision = revise(table, file);
        struct catalog_row *row = &revision.row;
        if (from == 0 && is_doubtful(row, status))
            restart_reading(row);
        bool was_at_end = row->read_at != NEVER && row->offset >= status->st_size;
        if (revision.unverified || from > row->offset ||
            fingerprint_extend(&row->fingerprint, row->offset, from + size, &source) < 0)
            return false;
        if (!is_doubtful(row, status)) {
            row->size = MAX(status->st_size, from + size);
            row->modified_ns = timespec_ns(status->st_mtim);
        }
        row->offset = MAX(row->offset, from + size);
        row->read_at = now;
        if (commit(table, file, &revision))
            return !was_at_end && row->offset >= status->st_size;
    }
}

enum row_change { CHANGE_TRUNCATED, CHANGE_OVERRIDE, CHANGE_PUBLISHED, CHANGE_HANDLED };

static void change_row(struct file_table *table, const struct source_file *file,
                       enum row_change change, uint64_t value)
{
    struct revision revision;
    do {
        revision = revise(table, file);
        struct catalog_row *row = &revision.row;
        if (row->read_at == NEVER)
            row->size = file->status.stat.st_size;
        if (change == CHANGE_TRUNCATED)
            forget_content(row);
        else if (change == CHANGE_OVERRIDE)
            row->override = (enum override)value;
        else if (change == CHANGE_PUBLISHED)
            row->published_size = file->status.stat.st_size;
        else
            row->handled = value;
    } while (!commit(table, file, &revision));
}

int catalog_note_truncation(struct catalog *catalog, const struct source_file *file)
{
    if (!revise(catalog->table, file).exists)
        return 0;
    log_debug("catalog: %s was truncated", file->path);
    change_row(catalog->table, file, CHANGE_TRUNCATED, 0);
    return file_table_save(catalog->table, file->status.id);
}

int catalog_set_override(struct catalog *catalog, const struct source_file *file,
                         enum override override)
{
    enum override before = look(catalog->table, file).override;
    log_debug("catalog: the override of %s goes from %d to %d", file->path, before, override);
    change_row(catalog->table, file, CHANGE_OVERRIDE, override);
    int result = file_table_save(catalog->table, file->status.id);
    if (result < 0)
        change_row(catalog->table, file, CHANGE_OVERRIDE, before);
    bus_publish(catalog->bus, &(struct event){.kind = EVENT_CHANGED, .path = file->path});
    return result < 0 ? result : database_sync(catalog->database);
}

void catalog_set_handled(struct catalog *catalog, const struct source_file *file, uint64_t version)
{
    change_row(catalog->table, file, CHANGE_HANDLED, version);
}

void catalog_forget(struct catalog *catalog, struct file_id id)
{
    file_table_remove(catalog->table, id);
}

static void on_sealed(const struct event *event, void *context)
{
    const struct catalog *catalog = context;
    struct source_file file = {.path = "", .directory = -1, .fd = event->fd};
    if (file_status_at(event->fd, "", &file.status) < 0)
        return;
    change_row(catalog->table, &file, CHANGE_PUBLISHED, 0);
    /* If it cannot be saved now, it is with the next batch. */
    (void)file_table_save(catalog->table, file.status.id);
}

/* Notes where the file now is, and marks the file itself. */
static void on_published(const struct event *event, void *context)
{
    const struct catalog *catalog = context;
    AUTO_SOURCE_FILE struct source_file file;
    if (source_file_find(catalog->source, event->path, &file) < 0 ||
        !look(catalog->table, &file).published)
        return;
    /* Where the file system takes no attributes, the state folder alone has the mark. */
    (void)published_mark_set(&file, file_table_place(catalog->table, &file));
}

/* Lets a restored or renamed file find its row. */
static void find_row(struct file_table *table, const struct source_file *file)
{
    (void)look(table, file);
}

int catalog_new(struct database *database, int source, struct bus *bus, struct catalog **catalog,
                struct error *error)
{
    struct file_table *table = NULL;
    struct shared_store *shared_store = shared_store_open(REGION_CATALOG);
    struct rotations *rotations = NULL;
    int result = rotations_new(database, source, &rotations);
    result = result < 0 ? FAIL_CODE(error, result, "cannot read which files were rotated")
                        : file_table_new(database, shared_store, source, find_row, &table, error);
    if (result < 0) {
        rotations_free(rotations);
        shared_store_close(shared_store);
        return result;
    }
    *catalog = NEW(struct catalog);
    **catalog = (struct catalog){database, source, bus, table, shared_store, rotations};
    bus_subscribe(bus, EVENT_SEALED, on_sealed, *catalog);
    bus_subscribe(bus, EVENT_PUBLISHED, on_published, *catalog);
    return 0;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    file_table_free(catalog->table);
    shared_store_close(catalog->shared_store);
    rotations_free(catalog->rotations);
    free(catalog);
}

struct shared_store *catalog_shared_store(struct catalog *catalog)
{
    return catalog->shared_store;
}

struct rotations *catalog_rotations(struct catalog *catalog)
{
    return catalog->rotations;
}
