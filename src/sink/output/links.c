#include "sink/output/links.h"

#include <limits.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/text.h"

#define NEW_LINK TEMPORARY_PREFIX "link"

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

void link_take(const struct store *store, const struct output_row *row,
               const struct output_policy *policy, uid_t owner, bool is_over)
{
    if (!row->link)
        return;
    char old[PATH_MAX];
    const char *name = path_name(row->link);
    AUTO_FREE char *target = target_of(store, row, row->temporary);
    AUTO_FREE char *parent = path_directory(row->link);
    AUTO_CLOSE int directory = output_dirs_is_reserved(store->dirs, row->link)
                                   ? -EPERM
                                   : output_dirs_make(store->dirs, parent, 0);
    GUARD(&lock);
    int result = directory < 0 ? directory : read_link(directory, name, old);
    if (directory >= 0 && result == -ENOENT)
        result = checked(symlinkat(target, directory, name));
    else if (directory >= 0 && result == 0 && !may_take(store, policy, owner, old))
        result = -EBUSY;
    else if (directory >= 0 && result == 0 &&
             !(is_over && is_open_elsewhere(directory, old, target)))
        result = replace_link(directory, name, target);
    report(row, result);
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
        report(row, target ? replace_link(directory, name, target)
                           : checked(unlinkat(directory, name, 0)));
}
