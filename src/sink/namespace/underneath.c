#include "sink/namespace/underneath.h"

#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/os/credentials.h"
#include "base/os/lease.h"
#include "base/os/rights.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "base/unpack.h"
#include "sink/journal/underneath_copy.h"
#include "sink/journal/underneath_file.h"
#include "sink/namespace/private.h"

/* The mount that keeps it holds a lock on UNDERNEATH_MARK. New directories are prepared in that,
 * out of users' reach. */
#define DRAFT_NAME "new"
/* Links in it, with the two paths of a rename that is under way. */
#define FROM_NAME "from"
#define TO_NAME "to"

#define WATCHED (IN_CREATE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE | IN_ATTRIB | IN_ONLYDIR)
#define RETRY_DELAY (5 * SECOND)

enum { EVENT_BYTES = 16384, PAUSE_FACTOR = 4, SHORTEST_WAIT_MS = 20 };

/* A real directory. */
struct watch {
    struct hash_link link; /* by its number in inotify */
    bool is_dynamic;       /* it is behind a link */
    char path[];           /* in the sink */
};

struct underneath {
    struct entries *entries;
    int source;
    const char *name, *source_path;
    struct log_limit failures;
    int wakeup;
    pthread_t thread;
    struct mutex lock; /* for the rest, and held from a change on one side to that on the other */
    bool is_running, has_looked, is_local;
    int inotify, source_watch;
    int root, mark; /* negative unless this mount keeps it */
    struct hash watches;
    /* The identity of the mark whose tree has been given every directory, so that one which is
     * missing there has been removed; or 0. It is kept in the database. */
    uint64_t exported_to;
    bool needs_scan;
    bool only_reviews; /* no further file is followed, since nothing is routed yet */
    bool awaits_copy;  /* a file is not followed yet, since it may turn out to be one */
    bool is_new;       /* its root has been made under this mount, so any files are meant for it */
    int64_t next_scan; /* monotonic, or NEVER */
};

static void complain(struct underneath *underneath, const char *what, const char *path, int result)
{
    if (result < 0 && result != -ENOENT)
        log_limited(&underneath->failures, "cannot %s %s/%s/%s: %s", what, underneath->source_path,
                    underneath->name, path, error_text(result));
}

static void scan_within(struct underneath *underneath, int64_t delay)
{
    underneath->next_scan = MIN(underneath->next_scan, monotonic_ms() + delay);
}

static struct owner owner_of(const struct stat *status)
{
    return (struct owner){status->st_uid, status->st_gid, status->st_mode};
}

/* The sink has no ACLs, so a directory's mode there must not show the mask as the group's. */
static int real_owner(int fd, struct owner *owner)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    *owner = (struct owner){status.st_uid, status.st_gid, rights_without_acl(fd, &status)};
    return 0;
}

static char *path_of(struct entry *entry, const char *name)
{
    GUARD(&entry->entries->lock);
    AUTO_FREE char *path = entry_path(entry);
    return path_join(path, name);
}

static char *dynamic_path(const struct underneath *underneath, const char *path)
{
    return xasprintf(DYNAMIC_USERS_NAME "/%s/%s", underneath->name, path);
}

static char *link_target(const struct underneath *underneath, const char *path)
{
    struct buffer target = {0};
    for (const char *rest = path; rest; rest = strchr(rest + 1, '/'))
        buffer_add_text(&target, "../");
    AUTO_FREE char *up = buffer_take(&target);
    return xasprintf("%s" DYNAMIC_USERS_NAME "/%s/%s", up, underneath->name, path);
}

char *underneath_link_target(const struct underneath *underneath, struct entry *entry,
                             const char *name)
{
    AUTO_FREE char *path = path_of(entry, name);
    return link_target(underneath, path);
}

static void release_entry(struct entry **entry)
{
    if (*entry)
        entry_release(*entry, 1);
}

#define AUTO_ENTRY __attribute__((cleanup(release_entry)))

/* With a reference; or NULL. */
static struct entry *find_entry(const struct underneath *underneath, const char *path)
{
    AUTO_FREE char *names = xstrdup(path);
    GUARD(&underneath->entries->lock);
    struct entry *entry = underneath->entries->root;
    for (char *rest = *names ? names : NULL; entry && rest;)
        entry = hash_find_name(&entry->children, strsep(&rest, "/"));
    if (entry)
        entry->references++;
    return entry;
}

/* Whether it is on both sides. A user's link never is, so root makes none for them. */
static bool is_lasting(struct entry *entry)
{
    GUARD(&entry->entries->lock);
    return !S_ISREG(entry->status.st_mode) && !entry->target && !entry->file;
}

static void note_lasting(const char *name, const struct stat *status, void *context)
{
    if (!S_ISREG(status->st_mode))
        strings_add(context, name);
}

/* Adds the paths of the directories and links at and below `path`, parents first. */
static void list_lasting(const struct underneath *underneath, const char *path,
                         struct strings *paths)
{
    strings_add(paths, path);
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_STRINGS struct strings names = {0};
        AUTO_ENTRY struct entry *entry = find_entry(underneath, paths->items[i]);
        if (entry)
            entry_list(entry, note_lasting, &names);
        for (size_t j = 0; j < names.count; j++) {
            AUTO_ENTRY struct entry *child = NULL;
            if (entry_lookup(entry, names.items[j], &child) == 0 && is_lasting(child))
                ARRAY_PUSH(paths, path_join(paths->items[i], names.items[j]));
        }
    }
}

/* --- From the sink to the source --- */

static int open_parent(const struct underneath *underneath, const char *path)
{
    AUTO_FREE char *parent = path_directory(path);
    if (underneath->root < 0 || path_below(UNDERNEATH_MARK, path))
        return -ENOENT;
    return open_beneath(underneath->root, parent, O_PATH | O_DIRECTORY);
}

static int give_owner(int fd, struct owner owner)
{
    return fchown(fd, owner.uid, owner.gid) < 0 ? last_error()
                                                : checked(fchmod(fd, owner.mode & 07777));
}

/* It appears with its owner, or a crash could leave one that the next mount takes for right. */
static int make_directory(const struct underneath *underneath, int parent, const char *name,
                          struct owner owner)
{
    if (mkdirat(underneath->mark, DRAFT_NAME, S_IRWXU) < 0 && errno != EEXIST)
        return last_error();
    AUTO_CLOSE int fd = open_beneath(underneath->mark, DRAFT_NAME, O_RDONLY | O_DIRECTORY);
    /* An ordinary user can move only a directory that they may write. */
    int result =
        fd < 0 ? fd : give_owner(fd, (struct owner){owner.uid, owner.gid, owner.mode | S_IWUSR});
    if (result == 0)
        result = rename_exclusive(underneath->mark, DRAFT_NAME, parent, name);
    return result < 0 || (owner.mode & S_IWUSR) ? result : give_owner(fd, owner);
}

/* With `overrides`, one that is there gets the entry's owner and mode. */
static int export_entry(const struct underneath *underneath, const char *path, bool overrides)
{
    AUTO_ENTRY struct entry *entry = find_entry(underneath, path);
    AUTO_CLOSE int parent = open_parent(underneath, path);
    if (!entry || !is_lasting(entry))
        return 0;
    if (parent < 0)
        return parent;
    const struct stat status = entry_stat(entry);
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *target = link_target(underneath, path);
        return symlinkat(target, parent, path_name(path)) == 0 || errno == EEXIST ? 0
                                                                                  : last_error();
    }
    AUTO_CLOSE int fd = open_beneath(parent, path_name(path), O_RDONLY | O_DIRECTORY);
    if (fd == -ENOENT)
        return make_directory(underneath, parent, path_name(path), owner_of(&status));
    if (fd < 0 || !overrides)
        return MIN(fd, 0);
    struct owner real = {0};
    if (real_owner(fd, &real) == 0 && real.mode == status.st_mode) /* which spares an ACL's mask */
        return checked(fchown(fd, status.st_uid, status.st_gid));
    return give_owner(fd, owner_of(&status));
}

static void note_exported(struct underneath *underneath, uint64_t identity)
{
    if (underneath->exported_to == identity)
        return;
    underneath->exported_to = identity;
    complain(underneath, "note the state of", "",
             underneath_fact_save(underneath->entries->options.database, identity));
}

/* False if it is missing there through no one's choice. */
static bool try_export(struct underneath *underneath, const char *path, bool overrides)
{
    int result = export_entry(underneath, path, overrides);
    complain(underneath, "make", path, result);
    if (result == 0 || is_not_there(result))
        return true;
    note_exported(underneath, 0);
    return false;
}

/* Whether systemd has taken it for a service with DynamicUser, and its link is there or to come. */
static bool has_become_dynamic(const struct underneath *underneath, const char *path)
{
    AUTO_FREE char *dynamic = dynamic_path(underneath, path);
    AUTO_ENTRY struct entry *entry = find_entry(underneath, path);
    AUTO_CLOSE int fd = open_beneath(underneath->source, dynamic, O_PATH | O_DIRECTORY);
    return fd >= 0 && entry && S_ISDIR(entry_stat(entry).st_mode);
}

static bool export_tree(struct underneath *underneath, const char *path, bool overrides)
{
    AUTO_STRINGS struct strings paths = {0};
    list_lasting(underneath, path, &paths);
    bool is_whole = true;
    for (size_t i = 0; i < paths.count; i++)
        if (overrides || !has_become_dynamic(underneath, paths.items[i]))
            is_whole &= try_export(underneath, paths.items[i], overrides);
    return is_whole;
}

/* Does underneath what was noted, if the entry has moved. After a kill, the next server does. */
static void finish_rename(struct underneath *underneath)
{
    char path[PATH_MAX] = "";
    char new_path[PATH_MAX] = "";
    if (readlinkat(underneath->mark, FROM_NAME, path, sizeof path - 1) < 0)
        return;
    AUTO_ENTRY struct entry *entry = find_entry(underneath, path);
    if (!entry && readlinkat(underneath->mark, TO_NAME, new_path, sizeof new_path - 1) > 0) {
        AUTO_CLOSE int from = open_parent(underneath, path);
        AUTO_CLOSE int to = open_parent(underneath, new_path);
        if (from >= 0 && to >= 0)
            complain(underneath, "rename", path,
                     checked(renameat(from, path_name(path), to, path_name(new_path))));
    }
    complain(underneath, "remove", UNDERNEATH_MARK "/" FROM_NAME,
             checked(unlinkat(underneath->mark, FROM_NAME, 0)));
    complain(underneath, "remove", UNDERNEATH_MARK "/" TO_NAME,
             checked(unlinkat(underneath->mark, TO_NAME, 0)));
}

static int note_rename(const struct underneath *underneath, const char *path, const char *new_path)
{
    if (unlinkat(underneath->mark, TO_NAME, 0) < 0 && errno != ENOENT)
        return last_error();
    return symlinkat(new_path, underneath->mark, TO_NAME) < 0
               ? last_error()
               : checked(symlinkat(path, underneath->mark, FROM_NAME));
}

/* --- Whose it is --- */

static int open_mark(int root)
{
    return open_private_directory(root, UNDERNEATH_MARK, false);
}

/* Also false if that cannot be told. */
static bool has_no_file(int root)
{
    AUTO_STRINGS struct strings waiting = {0};
    strings_add(&waiting, "");
    for (size_t i = 0; i < waiting.count; i++) {
        AUTO_CLOSEDIR DIR *listing = NULL;
        int result = open_listing(root, waiting.items[i], &listing);
        for (struct dirent *next;
             result == 0 && (result = read_entry(listing, &next)) == 0 && next;) {
            struct file_status status;
            if (file_status_at(dirfd(listing), next->d_name, &status) < 0 ||
                !(S_ISDIR(status.stat.st_mode) || S_ISLNK(status.stat.st_mode)))
                return false;
            if (S_ISDIR(status.stat.st_mode))
                ARRAY_PUSH(&waiting, path_join(waiting.items[i], next->d_name));
        }
        if (result < 0)
            return false;
    }
    return true;
}

static bool may_adopt(int source, int root, bool is_new)
{
    struct stat above;
    struct stat own;
    return fstat(source, &above) == 0 && fstat(root, &own) == 0 &&
           (rights_is_trusted(own.st_uid) || own.st_uid == above.st_uid) &&
           (is_new || has_no_file(root));
}

bool underneath_is_usable(int source, const char *name)
{
    AUTO_CLOSE int root = open_beneath(source, name, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int mark = root < 0 ? root : open_mark(root);
    return mark >= 0 || (root >= 0 && may_adopt(source, root, false));
}

static bool has_directories(const struct underneath *underneath)
{
    AUTO_STRINGS struct strings paths = {0};
    list_lasting(underneath, "", &paths);
    return paths.count > 1;
}

/* A child that is yet to execute its program shares the lock, and would keep it. */
static void release_root(struct underneath *underneath)
{
    if (underneath->mark >= 0)
        complain(underneath, "unlock", "", checked(flock(underneath->mark, LOCK_UN)));
    close_fd(&underneath->root);
    close_fd(&underneath->mark);
}

/* EBUSY if another mount of the source has it. So may, for a moment, a killed server's child. */
static int lock_mark(int mark)
{
    for (int tries = 20; flock(mark, LOCK_EX | LOCK_NB) < 0; sleep_ms(10))
        if (errno != EWOULDBLOCK || tries-- == 0)
            return errno == EWOULDBLOCK ? -EBUSY : last_error();
    return 0;
}

/* Opens the root anew, and makes or adopts it if that is due. */
static int claim_root(struct underneath *underneath, bool *is_adopted)
{
    bool is_new = underneath->is_new;
    underneath->is_new = false;
    release_root(underneath);
    AUTO_CLOSE int root =
        open_beneath(underneath->source, underneath->name, O_RDONLY | O_DIRECTORY);
    if (root == -ENOENT && has_directories(underneath)) {
        if (mkdirat(underneath->source, underneath->name, S_IRWXU) < 0 && errno != EEXIST)
            return errno == EROFS || errno == EACCES ? 0 : last_error();
        root = open_beneath(underneath->source, underneath->name, O_RDONLY | O_DIRECTORY);
    }
    if (root < 0)
        return is_not_there(root) ? 0 : root;
    AUTO_CLOSE int mark = open_mark(root);
    const bool adopts = mark == -ENOENT && may_adopt(underneath->source, root, is_new);
    if (adopts) {
        const struct stat status = entry_stat(underneath->entries->root);
        complain(underneath, "set the owner of", "", give_owner(root, owner_of(&status)));
        mark = open_private_directory(root, UNDERNEATH_MARK, true);
    }
    if (mark < 0)
        return mark == -ENOENT ? -EEXIST : mark;
    AUTO_CLOSE int lock = reopen(mark, O_RDONLY | O_DIRECTORY);
    int result = lock < 0 ? lock : lock_mark(lock);
    if (result < 0)
        return result;
    underneath->root = take_fd(&root);
    underneath->mark = take_fd(&lock);
    finish_rename(underneath);
    *is_adopted = adopts;
    return 0;
}

/* --- From the source to the sink --- */

static void note_name(const char *name, const struct stat *status UNUSED, void *context)
{
    strings_add(context, name);
}

/* Removes a directory with all that is in it, so that a link can have its name. Open files go on.
 */
static void make_way_for_link(const struct underneath *underneath, const char *path)
{
    AUTO_STRINGS struct strings paths = {0};
    list_lasting(underneath, path, &paths);
    for (size_t i = paths.count; i-- > 0;) {
        AUTO_STRINGS struct strings names = {0};
        AUTO_FREE char *above = path_directory(paths.items[i]);
        AUTO_ENTRY struct entry *parent = find_entry(underneath, above);
        AUTO_ENTRY struct entry *entry = find_entry(underneath, paths.items[i]);
        if (!parent || !entry || !S_ISDIR(entry_stat(entry).st_mode))
            continue;
        /* After a failure, the link is refused. */
        entry_list(entry, note_name, &names);
        for (size_t j = 0; j < names.count; j++)
            (void)entry_remove(entry, names.items[j], false);
        entry->named_sink = false;
        (void)entry_remove(parent, path_name(paths.items[i]), true);
    }
}

static int import_entry(const struct underneath *underneath, const char *path, struct owner owner)
{
    if (S_ISLNK(owner.mode))
        make_way_for_link(underneath, path);
    AUTO_ENTRY struct entry *entry = find_entry(underneath, path);
    if (!entry) {
        AUTO_FREE char *above = path_directory(path);
        AUTO_ENTRY struct entry *parent = find_entry(underneath, above);
        int result =
            parent ? entry_create(parent, path_name(path), owner, UINT64_MAX, &entry) : -ENOENT;
        if (result < 0 || !entry)
            return result;
    }
    const struct stat status = entry_stat(entry);
    if (((status.st_mode ^ owner.mode) & S_IFMT) || !is_lasting(entry))
        return -EEXIST;
    bool is_same =
        status.st_uid == owner.uid && status.st_gid == owner.gid && status.st_mode == owner.mode;
    return is_same ? 0 : entry_set_owner(entry, owner);
}

static int import_directory(const struct underneath *underneath, const char *path, int parent,
                            const char *name)
{
    struct owner owner = {0};
    AUTO_CLOSE int fd = open_beneath(parent, name, O_PATH | O_DIRECTORY);
    int result = fd < 0 ? fd : real_owner(fd, &owner);
    return result < 0 ? result : import_entry(underneath, path, owner);
}

/* What has open files, or is a named sink, stays and is made again. */
static void import_removal(const struct underneath *underneath, const char *path)
{
    AUTO_STRINGS struct strings paths = {0};
    AUTO_CLOSE int fd = open_beneath(underneath->root, path, O_PATH);
    if (fd == -ENOENT || fd == -ENOTDIR)
        list_lasting(underneath, path, &paths);
    for (size_t i = paths.count; i-- > 0;) {
        AUTO_FREE char *above = path_directory(paths.items[i]);
        AUTO_ENTRY struct entry *parent = find_entry(underneath, above);
        AUTO_ENTRY struct entry *entry = find_entry(underneath, paths.items[i]);
        if (parent && entry && is_lasting(entry))
            (void)entry_remove(parent, path_name(paths.items[i]),
                               S_ISDIR(entry_stat(entry).st_mode));
    }
}

/* Drops the directories that have been removed underneath unseen, and makes those that are new. */
static int reconcile(struct underneath *underneath, bool is_adopted)
{
    struct file_status mark;
    int result = file_status_at(underneath->mark, "", &mark);
    if (result < 0)
        return result;
    const uint64_t identity = file_id_lasting_hash(mark.id);
    AUTO_STRINGS struct strings paths = {0};
    if (!is_adopted && identity == underneath->exported_to)
        list_lasting(underneath, "", &paths);
    for (size_t i = 1; i < paths.count; i++)
        if (!path_below(UNDERNEATH_MARK, paths.items[i]))
            import_removal(underneath, paths.items[i]);
    const bool is_whole = export_tree(underneath, "", is_adopted);
    /* Files that outlast a power cut without the mark would keep the next mount out. */
    result = is_adopted ? checked(fsync(underneath->root)) : 0;
    note_exported(underneath, is_whole ? identity : 0);
    return result;
}

/* With the rights that the output of the file `fd` may have. It borrows `attributes`. */
static struct origin find_origin(const struct underneath *underneath, const char *path, int fd,
                                 bool is_dynamic, struct stat status, struct buffer *attributes)
{
    AUTO_WAY struct way way = {0};
    AUTO_FREE char *above = path_directory(path);
    if (is_dynamic)
        way_add(&way, DYNAMIC_USERS_NAME, -1);
    else
        way_find(underneath->root, above, &way);
    status.st_mode = rights_without_acl(fd, &status);
    /* The root is like the source's own, which guards the output as well. */
    rights_narrow(&(struct way){.items = way.items + !is_dynamic, .count = way.count - !is_dynamic},
                  fd, &status);
    entry_inherit(underneath->entries->root, path, &status, attributes);
    return (struct origin){.path = path,
                           .user = status.st_uid,
                           .owner = owner_of(&status),
                           .appends = true,
                           .attributes = buffer_slice(attributes)};
}

/* Whether all the names of the file `fd` are in this directory. */
static bool has_only_names_in(int directory, int fd)
{
    struct stat before;
    struct stat after;
    nlink_t names = 0;
    AUTO_CLOSEDIR DIR *listing = NULL;
    if (fstat(fd, &before) < 0 || open_listing(directory, "", &listing) < 0)
        return false;
    for (struct dirent *next; read_entry(listing, &next) == 0 && next;) {
        struct file_status other;
        names += file_status_at(directory, next->d_name, &other) == 0 &&
                 other.stat.st_ino == before.st_ino && other.stat.st_dev == before.st_dev;
    }
    /* A name that was changed meanwhile may have been counted twice. */
    return fstat(fd, &after) == 0 && names == after.st_nlink &&
           timespec_ns(after.st_ctim) == timespec_ns(before.st_ctim);
}

/* Routing empties a file, and its other name may be that of one which is to be kept. */
static int refuse_linked(struct underneath *underneath, const struct stat *status)
{
    /* One that is being written may only have changed under the count. */
    if (real_ns() - timespec_ns(status->st_ctim) >= SECOND * NS_PER_MS)
        return -EMLINK;
    scan_within(underneath, SECOND);
    return 0;
}

static int follow_file(struct underneath *underneath, int directory, const char *path,
                       bool is_dynamic)
{
    struct file_status status;
    AUTO_CLOSE int found = open_beneath(directory, path_name(path), O_PATH);
    int result = found < 0 ? found : file_status_at(found, "", &status);
    if (result < 0 || !S_ISREG(status.stat.st_mode))
        return result;
    struct journals *journals = underneath->entries->options.journals;
    AUTO_BUFFER struct buffer attributes = {0};
    struct origin origin =
        find_origin(underneath, path, found, is_dynamic, status.stat, &attributes);
    if (status.stat.st_nlink > 1) /* no event tells when only its other name is left */
        scan_within(underneath, MINUTE);
    if (journals_renew_followed(journals, file_id_lasting_hash(status.id), &origin) ||
        underneath->only_reviews)
        return 0;
    if (status.stat.st_nlink > 1 && !has_only_names_in(directory, found))
        return refuse_linked(underneath, &status.stat);
    if (may_be_bookkeeping(path_name(path), status.stat.st_size)) {
        scan_within(underneath, HOUR); /* it may outgrow that */
        return 0;
    }
    int64_t born = status.id.birth_ns ? status.id.birth_ns : timespec_ns(status.stat.st_ctim);
    int64_t patience = HOUR - (real_ns() - born) / NS_PER_MS;
    if (is_staging_name(path_name(path)) && patience > 0) {
        scan_within(underneath, patience);
        return 0;
    }
    if (faccessat(AT_FDCWD, fd_path(found).text, W_OK, AT_EACCESS) < 0)
        return last_error();
    AUTO_CLOSE int fd = reopen(found, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return fd;
    result = underneath_copy_trim(
        journals, &(struct underneath_copy){directory, underneath->mark, path, &fd, &status});
    if (result == COPY_UNFINISHED) {
        underneath->awaits_copy = true;
        scan_within(underneath, MAX(SHORTEST_WAIT_MS, (HOUR - patience) / 2));
    }
    if (result < 0 || result == COPY_UNFINISHED)
        return MIN(result, 0);
    AUTO_FREE char *name = xstrdup(path);
    if (result == COPY_UNPACKED)
        name[strlen(name) - strlen(packing_extension(packing_of_name(name)))] = '\0';
    attributes.size = 0; /* it may have been waited for, or replaced */
    origin = find_origin(underneath, name, fd, is_dynamic, status.stat, &attributes);
    return journals_follow(journals, take_fd(&fd), file_id_lasting_hash(status.id), &origin);
}

static bool is_dynamic_link(const struct underneath *underneath, int directory, const char *path,
                            const struct stat *status)
{
    char found[PATH_MAX] = "";
    AUTO_FREE char *target = link_target(underneath, path);
    return S_ISLNK(status->st_mode) && rights_is_trusted(status->st_uid) &&
           readlinkat(directory, path_name(path), found, sizeof found - 1) > 0 &&
           text_equals(found, target);
}

static int open_watched(const struct underneath *underneath, const struct watch *watch)
{
    AUTO_FREE char *dynamic = dynamic_path(underneath, watch->path);
    return watch->is_dynamic ? open_beneath(underneath->source, dynamic, O_PATH | O_DIRECTORY)
                             : open_beneath(underneath->root, watch->path, O_PATH | O_DIRECTORY);
}

struct watch_list {
    struct watch **items;
    size_t count, capacity;
};

static void add_watch(struct watch_list *list, const char *path, bool is_dynamic)
{
    struct watch *watch = xcalloc(1, sizeof *watch + strlen(path) + 1);
    watch->is_dynamic = is_dynamic;
    memcpy(watch->path, path, strlen(path) + 1);
    ARRAY_PUSH(list, watch);
}

/* Adds to `waiting` if it leads to a directory. */
static void look_at(struct underneath *underneath, const struct watch *watch, int directory,
                    const char *name, struct watch_list *waiting)
{
    struct file_status status;
    AUTO_FREE char *path = path_join(watch->path, name);
    int result =
        text_equals(path, UNDERNEATH_MARK) ? -ENOENT : file_status_at(directory, name, &status);
    if (result == 0 && S_ISREG(status.stat.st_mode)) {
        result = follow_file(underneath, directory, path, watch->is_dynamic);
    } else if (result == 0 && (S_ISDIR(status.stat.st_mode) ||
                               (!watch->is_dynamic &&
                                is_dynamic_link(underneath, directory, path, &status.stat)))) {
        if (!watch->is_dynamic)
            result = S_ISDIR(status.stat.st_mode)
                         ? import_directory(underneath, path, directory, name)
                         : import_entry(underneath, path, owner_of(&status.stat));
        if (strlen(path) <= PATH_MAX / 4) /* as in the sink */
            add_watch(waiting, path, watch->is_dynamic || S_ISLNK(status.stat.st_mode));
    }
    complain(underneath, "route", path, result);
    if (result == -ENFILE || result == -EMFILE || result == -ENOSPC || result == -EIO)
        scan_within(underneath, RETRY_DELAY);
}

/* Takes over `watch`. */
static void scan_directory(struct underneath *underneath, struct watch *watch,
                           struct watch_list *waiting)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int directory = open_watched(underneath, watch);
    int number = directory < 0
                     ? -1
                     : inotify_add_watch(underneath->inotify, fd_path(directory).text, WATCHED);
    int result = directory < 0 ? directory : open_listing(directory, "", &listing);
    for (struct dirent *next; result == 0 && (result = read_entry(listing, &next)) == 0 && next;)
        look_at(underneath, watch, directory, next->d_name, waiting);
    complain(underneath, "list", watch->path, result);
    if (!is_not_there(result) && result != -EACCES && (result < 0 || number < 0))
        scan_within(underneath, RETRY_DELAY);
    if (number < 0)
        free(watch);
    else
        hash_insert(&underneath->watches, &watch->link, (uint64_t)number);
}

static void scan(struct underneath *underneath)
{
    bool is_adopted = false;
    struct watch_list waiting = {0};
    struct hash old = underneath->watches;
    underneath->watches = (struct hash){0};
    underneath->needs_scan = underneath->awaits_copy = false;
    underneath->next_scan = NEVER;
    int result = claim_root(underneath, &is_adopted);
    if (underneath->root >= 0)
        result = reconcile(underneath, is_adopted);
    else
        note_exported(underneath, 0);
    complain(underneath, "use", "", result);
    if (result == -ENOSPC || underneath->source_watch < 0)
        scan_within(underneath, RETRY_DELAY);
    if (underneath->root >= 0) {
        complain(underneath, "take the owner of", "",
                 import_directory(underneath, "", underneath->root, ""));
        add_watch(&waiting, "", false);
    }
    while (waiting.count > 0)
        scan_directory(underneath, waiting.items[--waiting.count], &waiting);
    free((void *)waiting.items);
    HASH_EACH (struct watch, watch, &old)
        if (!hash_first(&underneath->watches, watch->link.hash)) /* fails if it is gone */
            (void)inotify_rm_watch(underneath->inotify, (int)watch->link.hash);
    hash_free_items(&old);
}

static void note_event(struct underneath *underneath, const struct inotify_event *event)
{
    const char *name = event->len > 0 ? event->name : "";
    const struct watch *watch = hash_first(&underneath->watches, (uint64_t)event->wd);
    if (event->wd == underneath->source_watch && text_equals(name, underneath->name)) {
        underneath->is_new = (event->mask & IN_CREATE) != 0;
        underneath->needs_scan = true;
    }
    underneath->needs_scan |= (event->mask & IN_Q_OVERFLOW) || (watch && (event->mask & IN_ISDIR));
    if (!watch || !*name || underneath->root < 0)
        return;
    AUTO_FREE char *path = path_join(watch->path, name);
    if (event->mask & (IN_DELETE | IN_MOVED_FROM)) {
        if (!watch->is_dynamic)
            import_removal(underneath, path);
    } else if (!(event->mask & IN_ISDIR)) {
        struct watch_list waiting = {0};
        AUTO_CLOSE int directory = open_watched(underneath, watch);
        if (directory >= 0)
            look_at(underneath, watch, directory, name, &waiting);
        while (waiting.count > 0)
            scan_directory(underneath, waiting.items[--waiting.count], &waiting);
        free((void *)waiting.items);
    }
}

static void begin(struct underneath *underneath)
{
    underneath->has_looked = true;
    underneath->is_local = underneath->needs_scan = !has_unseen_writers(underneath->source);
    if (!underneath->is_local)
        return;
    complain(underneath, "recall the state of", "",
             underneath_fact_load(underneath->entries->options.database, &underneath->exported_to));
    underneath->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (underneath->inotify >= 0)
        underneath->source_watch = inotify_add_watch(
            underneath->inotify, fd_path(underneath->source).text, IN_CREATE | IN_MOVED_TO);
    if (underneath->source_watch < 0)
        log_warning("the sink underneath is polled, for want of inotify: %s",
                    error_text(last_error()));
}

static void catch_up(struct underneath *underneath)
{
    ASSERT_HELD(&underneath->lock);
    _Alignas(struct inotify_event) char bytes[EVENT_BYTES];
    if (!underneath->is_running)
        return;
    if (!underneath->has_looked)
        begin(underneath);
    const int64_t next_scan = underneath->next_scan;
    for (ssize_t size = sizeof bytes; underneath->inotify >= 0 && size > EVENT_BYTES / 2;) {
        size = read(underneath->inotify, bytes, sizeof bytes);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(bytes + at);
            note_event(underneath, event);
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
    if (underneath->is_local && (underneath->needs_scan || monotonic_ms() >= next_scan))
        scan(underneath);
    if (underneath->next_scan < next_scan)
        wakeup_send(underneath->wakeup);
}

static void *run(void *argument)
{
    struct underneath *underneath = argument;
    GUARD(&underneath->lock);
    while (underneath->is_running) {
        int64_t started = monotonic_ms();
        catch_up(underneath);
        struct pollfd watches[] = {{.fd = underneath->wakeup, .events = POLLIN},
                                   {.fd = underneath->inotify, .events = POLLIN}};
        int64_t next_scan = underneath->next_scan;
        mutex_unlock(&underneath->lock);
        /* So that a large tree which keeps changing takes only a part of the time. */
        poll_until(watches, 1, monotonic_ms() + PAUSE_FACTOR * (monotonic_ms() - started));
        poll_until(watches, COUNT_OF(watches), next_scan);
        if (watches[0].revents)
            wakeup_clear(underneath->wakeup);
        mutex_lock(&underneath->lock);
    }
    return NULL;
}

struct underneath *underneath_new(struct entries *entries, const struct layout_paths *paths)
{
    struct underneath *underneath = NEW(struct underneath);
    *underneath = (struct underneath){.entries = entries,
                                      .source = paths->source,
                                      .name = paths->sink_name,
                                      .source_path = paths->source_path,
                                      .wakeup = wakeup_new(),
                                      .inotify = -1,
                                      .source_watch = -1,
                                      .root = -1,
                                      .mark = -1,
                                      .next_scan = NEVER};
    mutex_init(&underneath->lock, LOCK_UNDERNEATH);
    return underneath;
}

static void note_any(const struct followed_file *file UNUSED, void *context)
{
    *(bool *)context = true;
}

void underneath_review(struct underneath *underneath)
{
    bool has_files = false;
    GUARD(&underneath->lock);
    journals_list_followed(underneath->entries->options.journals, note_any, &has_files);
    if (!has_files)
        return;
    underneath->is_running = underneath->only_reviews = true;
    catch_up(underneath);
    underneath->is_running = underneath->only_reviews = false;
    underneath->needs_scan = true;
}

void underneath_start(struct underneath *underneath, bool waits)
{
    GUARD(&underneath->lock);
    underneath->is_running = true;
    if (waits)
        catch_up(underneath);
    thread_start(&underneath->thread, "underneath", run, underneath);
}

void underneath_stop(struct underneath *underneath)
{
    if (!underneath)
        return;
    mutex_lock(&underneath->lock);
    bool was_running = underneath->is_running;
    underneath->needs_scan |= underneath->awaits_copy;
    catch_up(underneath);
    underneath->is_running = false;
    mutex_unlock(&underneath->lock);
    wakeup_send(underneath->wakeup);
    if (was_running)
        thread_join(underneath->thread);
}

void underneath_free(struct underneath *underneath)
{
    if (!underneath)
        return;
    hash_free_items(&underneath->watches);
    close_fd(&underneath->inotify);
    close_fd(&underneath->wakeup);
    release_root(underneath);
    free(underneath);
}

void underneath_catch_up(struct underneath *underneath)
{
    GUARD(&underneath->lock);
    underneath->needs_scan |= underneath->awaits_copy;
    catch_up(underneath);
}

void underneath_renew(struct underneath *underneath)
{
    GUARD(&underneath->lock);
    credentials_resume();
    underneath->needs_scan = true;
    catch_up(underneath);
}

/* --- Changes through the mount. A failure underneath is only logged --- */

/* The thread may still be acting for the caller of its last request. */
static void begin_change(struct underneath *underneath)
{
    credentials_resume();
    if (underneath->has_looked && underneath->root >= 0)
        return;
    underneath->needs_scan = true;
    catch_up(underneath);
}

int underneath_create(struct underneath *underneath, struct entry *directory, const char *name,
                      struct owner owner, uint64_t request, struct entry **entry)
{
    if (S_ISREG(owner.mode))
        return entry_create(directory, name, owner, request, entry);
    GUARD(&underneath->lock);
    if (!underneath->has_looked) /* the first look would take the new one for removed */
        begin_change(underneath);
    int result = entry_create(directory, name, owner, request, entry);
    if (result < 0)
        return result;
    AUTO_FREE char *path = path_of(directory, name);
    begin_change(underneath);
    try_export(underneath, path, false);
    return 0;
}

/* As a plain file if it is only in the mount. */
static mode_t mode_of(struct entry *directory, const char *name)
{
    AUTO_ENTRY struct entry *entry = NULL;
    return entry_lookup(directory, name, &entry) < 0 || !is_lasting(entry)
               ? S_IFREG
               : entry_stat(entry).st_mode;
}

static bool has_real_content(const struct underneath *underneath, const char *path)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int parent = open_parent(underneath, path);
    struct dirent *first = NULL;
    return parent >= 0 && open_listing(parent, path_name(path), &listing) == 0 &&
           read_entry(listing, &first) == 0 && first;
}

int underneath_remove(struct underneath *underneath, struct entry *directory, const char *name,
                      bool is_directory)
{
    if (S_ISREG(mode_of(directory, name)))
        return entry_remove(directory, name, is_directory);
    GUARD(&underneath->lock);
    begin_change(underneath);
    AUTO_FREE char *path = path_of(directory, name);
    AUTO_CLOSE int parent = open_parent(underneath, path);
    if (is_directory && has_real_content(underneath, path))
        return -ENOTEMPTY;
    /* The real one goes first, or after a kill in between the next server would take it in again.
     */
    if (parent >= 0)
        complain(underneath, "remove", path,
                 checked(unlinkat(parent, name, is_directory ? AT_REMOVEDIR : 0)));
    int result = entry_remove(directory, name, is_directory);
    if (result < 0 && parent >= 0)
        export_tree(underneath, path, false);
    return result;
}

int underneath_rename(struct underneath *underneath, struct entry *directory, const char *name,
                      struct entry *new_directory, const char *new_name, bool may_replace)
{
    mode_t mode = mode_of(directory, name);
    if (S_ISLNK(mode) || S_ISLNK(mode_of(new_directory, new_name)))
        return -EPERM;
    if (S_ISREG(mode))
        return entry_rename(directory, name, new_directory, new_name, may_replace);
    GUARD(&underneath->lock);
    begin_change(underneath);
    AUTO_FREE char *path = path_of(directory, name);
    AUTO_FREE char *new_path = path_of(new_directory, new_name);
    if (has_real_content(underneath, new_path))
        return may_replace ? -ENOTEMPTY : -EEXIST;
    int result = underneath->root < 0 ? 0 : note_rename(underneath, path, new_path);
    if (result == 0)
        result = entry_rename(directory, name, new_directory, new_name, may_replace);
    if (underneath->root >= 0)
        finish_rename(underneath);
    return result;
}

int underneath_make_dynamic(struct underneath *underneath, struct entry *directory,
                            const char *name, const char *target, bool is_repeated)
{
    AUTO_ENTRY struct entry *entry = NULL;
    AUTO_FREE char *path = path_of(directory, name);
    AUTO_FREE char *dynamic = dynamic_path(underneath, path);
    int result = text_equals(target, dynamic) ? entry_lookup(directory, name, &entry) : -EXDEV;
    if (result < 0 || !S_ISDIR(entry_stat(entry).st_mode))
        return result < 0 ? result : -EXDEV;
    if (!atomic_exchange(&entry->is_leaving, true) && !is_repeated)
        return -ESTALE;
    GUARD(&underneath->lock);
    begin_change(underneath);
    AUTO_FREE char *above = path_directory(dynamic);
    AUTO_CLOSE int from = open_parent(underneath, path);
    AUTO_CLOSE int to = open_beneath(underneath->source, above, O_PATH | O_DIRECTORY);
    result = from < 0 || to < 0 ? -EXDEV : rename_exclusive(from, name, to, name);
    if (result < 0 && !(is_repeated && has_become_dynamic(underneath, path)))
        return result;
    make_way_for_link(underneath, path);
    return 0;
}

int underneath_set_owner(struct underneath *underneath, struct entry *entry, struct owner owner)
{
    const struct stat status = entry_stat(entry);
    if (!S_ISDIR(status.st_mode) || status.st_nlink == 0)
        return entry_set_owner(entry, owner);
    GUARD(&underneath->lock);
    begin_change(underneath);
    int result = entry_set_owner(entry, owner);
    AUTO_FREE char *path = path_of(entry, "");
    if (result == 0)
        complain(underneath, "set the owner of", path, export_entry(underneath, path, true));
    return result;
}
