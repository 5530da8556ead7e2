#include "sink/output/links.h"

#include <limits.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/text.h"

#define NEW_LINK TEMPORARY_PREFIX "link"
/* Then a private directory's name. */
#define CLOSED_LINKS ".links."

static struct mutex lock = MUTEX_INITIALIZER(LOCK_LINKS);
static struct log_limit failures;

/* Relative within the source, so that it holds both in the mount and underneath. */
static char *target_of(const struct store *store, const struct output_row *row, const char *name)
{
    AUTO_FREE char *path = path_join(row->final_directory, name);
    if (*path == '/' || *row->link == '/')
        return output_dirs_absolute(store->dirs, path);
    struct buffer target = {0};
    for (const char *c = row->link; (c = strchr(c, '/')); c++)
        buffer_add_text(&target, "../");
    buffer_add_text(&target, path);
    return buffer_take(&target);
}

/* EINVAL if something else has the name. */
static int read_link(int directory, const char *name, char target[PATH_MAX])
{
    ssize_t length = readlinkat(directory, name, target, PATH_MAX - 1);
    target[MAX(length, 0)] = '\0';
    return length < 0 ? last_error() : 0;
}

static int replace_link(int directory, const char *name, const char *target)
{
    char left[PATH_MAX]; /* by a crash */
    if (read_link(directory, NEW_LINK, left) == 0 && unlinkat(directory, NEW_LINK, 0) < 0)
        return last_error();
    if (symlinkat(target, directory, NEW_LINK) < 0)
        return last_error();
    return checked(renameat(directory, NEW_LINK, directory, name));
}

static void report(const struct output_row *row, int result)
{
    if (result < 0)
        log_limited(&failures, "cannot set the link %s: %s", row->link,
                    result == -EINVAL  ? "something else has that name"
                    : result == -EBUSY ? "another sink has it; give each a link of its own"
                                       : error_text(result));
}

static bool is_open_elsewhere(int directory, const char *old, const char *target)
{
    AUTO_FREE char *theirs = path_directory(old);
    AUTO_FREE char *ours = path_directory(target);
    return is_temporary(old) && !text_equals(theirs, ours) &&
           faccessat(directory, old, F_OK, AT_EACCESS) == 0;
}

static bool is_in(const struct store *store, const char *directory, const char *path)
{
    AUTO_FREE char *located = output_dirs_locate(store->dirs, directory);
    return path_below(located, path) != NULL;
}

static bool is_own(const struct store *store, const struct sink_area *area, const char *path)
{
    for (size_t i = 0; i < area->neighbours.count; i++)
        if (is_in(store, area->neighbours.items[i], path))
            return false;
    return !area->start || (!area->is_shared && is_in(store, area->start, path));
}

static bool may_take(const struct store *store, const struct output_policy *policy, uid_t owner,
                     const char *target)
{
    while (text_starts_with(target, "../"))
        target += strlen("../");
    AUTO_FREE char *path = output_dirs_locate(store->dirs, target);
    if (rights_is_trusted(owner) || is_own(store, &policy->areas[AREA_OUTPUT], path))
        return true;
    struct stat status;
    AUTO_FREE char *parent = path_directory(path);
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, parent);
    return directory < 0 || fstatat(directory, path_name(path), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           status.st_uid == owner;
}

char *link_closed_for(const char *link, struct owner file)
{
    AUTO_FREE char *parent = path_directory(link);
    AUTO_FREE char *own =
        private_dir_name((struct owner){file.uid, file.gid, file.mode & S_IRGRP ? 050 : 0});
    AUTO_FREE char *rest = xasprintf(CLOSED_LINKS "%s/%s", own, path_name(link));
    return path_join(parent, rest);
}

/* The link that programs know, and the way from there to the row's own if that is a closed one. */
struct front {
    char *directory;
    const char *way; /* or NULL */
};

static struct front front_of(const struct output_row *row)
{
    AUTO_FREE char *parent = path_directory(row->link);
    if (!text_starts_with(path_name(parent), CLOSED_LINKS))
        return (struct front){xstrdup(parent), NULL};
    return (struct front){path_directory(parent), row->link + (path_name(parent) - parent)};
}

/* A closed link's target, as from one directory further up. */
static const char *from_front(const char *target)
{
    return target + (text_starts_with(target, "../") ? strlen("../") : 0);
}

/* As read_link, but through a closed link. */
static int read_front(int directory, const char *name, char target[PATH_MAX])
{
    char inner[PATH_MAX];
    int result = read_link(directory, name, target);
    if (result < 0 || !text_starts_with(target, CLOSED_LINKS))
        return result;
    AUTO_FREE char *parent = path_directory(target);
    AUTO_CLOSE int closed = open_beneath(directory, parent, O_PATH | O_DIRECTORY);
    if (closed < 0 || read_link(closed, name, inner) < 0)
        return -ENOENT;
    text_format(target, PATH_MAX, "%s", from_front(inner));
    return 0;
}

void link_take(const struct store *store, const struct output_row *row,
               const struct output_policy *policy, uid_t owner, bool is_over)
{
    if (!row->link)
        return;
    char old[PATH_MAX];
    const char *name = path_name(row->link);
    const struct front front = front_of(row);
    AUTO_FREE char *front_directory = front.directory;
    AUTO_FREE char *target = target_of(store, row, row->temporary);
    AUTO_FREE char *parent = path_directory(row->link);
    AUTO_CLOSE int own = output_dirs_is_reserved(store->dirs, row->link)
                             ? -EPERM
                             : output_dirs_make(store->dirs, parent, 0);
    AUTO_CLOSE int directory = own < 0 ? own : output_dirs_open(store->dirs, front_directory);
    if (directory < 0) {
        report(row, directory);
        return;
    }
    GUARD(&lock);
    int result = read_front(directory, name, old);
    if (result == 0 && !may_take(store, policy, owner, old))
        result = -EBUSY;
    if (result == 0 && is_over &&
        is_open_elsewhere(directory, old, front.way ? from_front(target) : target))
        return;
    if (result == 0 || result == -ENOENT)
        result = front.way ? replace_link(own, name, target) : 0;
    const char *wanted = front.way ? front.way : target;
    if (result == 0 && symlinkat(wanted, directory, name) < 0)
        result = errno == EEXIST ? replace_link(directory, name, wanted) : last_error();
    report(row, result);
}

static int remove_link(const struct store *store, const struct output_row *row, int directory)
{
    char old[PATH_MAX];
    const char *name = path_name(row->link);
    const struct front front = front_of(row);
    AUTO_FREE char *front_directory = front.directory;
    AUTO_CLOSE int above = front.way ? output_dirs_open(store->dirs, front_directory) : -1;
    if (front.way && above >= 0 && read_link(above, name, old) == 0 &&
        text_equals(old, front.way) && unlinkat(above, name, 0) < 0)
        return last_error();
    return checked(unlinkat(directory, name, 0));
}

void link_hand_on(const struct store *store, const struct output_row *row, const char *from,
                  const char *to)
{
    if (!row->link)
        return;
    char old[PATH_MAX];
    const char *name = path_name(row->link);
    AUTO_FREE char *own = target_of(store, row, from);
    AUTO_FREE char *target = to ? target_of(store, row, to) : NULL;
    AUTO_FREE char *parent = path_directory(row->link);
    AUTO_CLOSE int directory = output_dirs_open(store->dirs, parent);
    GUARD(&lock);
    if (directory >= 0 && read_link(directory, name, old) == 0 && text_equals(old, own))
        report(row,
               target ? replace_link(directory, name, target) : remove_link(store, row, directory));
}
