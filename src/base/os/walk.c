#include "base/os/walk.h"

#include "base/os/unreachable.h"

static int unless_expected(const struct walker *walker, const char *path, int result)
{
    if (result < 0 && !is_not_there(result) && walker->failed)
        walker->failed(path, result, walker->context);
    return is_not_there(result) || result == -EACCES ? 0 : result;
}

static void add_directory(const char *path, const struct walker *walker, struct strings *waiting)
{
    if (strcmp(path, JOURNALS_NAME) != 0 &&
        (!walker->enters || walker->enters(path, walker->context)))
        strings_add(waiting, path);
}

static int visit(int root, const char *path, const struct walker *walker, struct strings *waiting)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(root, path, &listing);
    if (result < 0)
        return unless_expected(walker, path, result);
    if (walker->directory)
        walker->directory(path, dirfd(listing), walker->context);
    int failure = 0;
    for (struct dirent *entry; (result = read_entry(listing, &entry)) == 0 && entry;) {
        struct file_status status;
        AUTO_FREE char *child = path_join(path, entry->d_name);
        result = is_unreachable(root, child)
                     ? -ETIMEDOUT
                     : file_status_at(dirfd(listing), entry->d_name, &status);
        if (result < 0)
            failure = MIN(failure, unless_expected(walker, child, result));
        else if (S_ISDIR(status.stat.st_mode))
            add_directory(child, walker, waiting);
        else if (S_ISREG(status.stat.st_mode) &&
                 !walker->file(child, dirfd(listing), &status, walker->context))
            return -ECANCELED;
    }
    return MIN(failure, unless_expected(walker, path, result));
}

int walk_tree(int root, const char *path, const struct walker *walker)
{
    AUTO_STRINGS struct strings waiting = {0};
    int failure = 0;
    add_directory(path, walker, &waiting);
    while (waiting.count > 0) {
        AUTO_FREE char *next = waiting.items[--waiting.count];
        int result = visit(root, next, walker, &waiting);
        if (result == -ECANCELED)
            return result;
        failure = MIN(failure, result);
    }
    return failure;
}
