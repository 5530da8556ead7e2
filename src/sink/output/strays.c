#include "sink/output/strays.h"

#include "base/os/lease.h"
#include "base/os/log.h"
#include "base/regex.h"
#include "base/text.h"
#include "sink/output/names.h"
#include "sink/output/temporary.h"

#define UUID_PATTERN "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"
/* The names of names.h: a file of records, a whole file, and a copy. */
#define NAME_PATTERN                                                                               \
    "(?s)" TEMPORARY_PREFIX "(?:" UUID_PATTERN "_(.+)|((?:.*_)?" UUID_PATTERN "(?:\\..*)?)|"       \
    "(.*)_\\d+(\\..*|))"

enum { WHOLE_NAME = 1, COPY_NAME, PREFIX, SUFFIX, GROUPS };
enum { SAMPLE_SIZE = 4096 };

struct stray {
    const struct stray_root *root;
    char *directory, *name;
};

struct search {
    struct stray_search wanted;
    struct regex *names;
    ARRAY(struct stray) strays;
    size_t left;
};

static bool is_below(const struct stray_root *root, const char *directory)
{
    return (root->directory[0] == '/') == (directory[0] == '/') &&
           path_below(root->directory, directory);
}

/* The innermost, and of equals the first. */
static const struct stray_root *root_of(const struct search *search, const char *directory)
{
    const struct stray_root *best = NULL;
    for (size_t i = 0; i < search->wanted.roots->count; i++) {
        const struct stray_root *root = &search->wanted.roots->items[i];
        if (is_below(root, directory) &&
            (!best || strlen(root->directory) > strlen(best->directory)))
            best = root;
    }
    return best;
}

static int list_directory(struct search *search, const struct stray_root *root, const char *path,
                          struct strings *waiting)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int fd = output_dirs_open(search->wanted.store->dirs, path);
    int result = fd < 0 ? fd : open_listing(fd, "", &listing);
    if (result < 0)
        return result;
    for (struct dirent *entry; (result = read_entry(listing, &entry)) == 0 && entry;) {
        bool temporary = is_temporary(entry->d_name);
        if (!temporary && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        AUTO_FREE char *child = path_join(path, entry->d_name);
        if (!temporary || entry->d_type == DT_DIR)
            strings_add(waiting, child);
        else if (!hash_find_name(search->wanted.known, child))
            ARRAY_PUSH(&search->strays,
                       (struct stray){root, xstrdup(path), xstrdup(entry->d_name)});
    }
    return result;
}

/* Leaves the trees of the other roots to their own turns. */
static void search_root(struct search *search, const struct stray_root *root)
{
    AUTO_STRINGS struct strings waiting = {0};
    strings_add(&waiting, root->directory);
    while (waiting.count > 0) {
        AUTO_FREE char *path = waiting.items[--waiting.count];
        if (root_of(search, path) != root || output_dirs_is_root(search->wanted.store->dirs, path))
            continue;
        int result = list_directory(search, root, path, &waiting);
        if (result < 0 && !is_not_there(result) && result != -EACCES) {
            log_warning("cannot search %s for temporary files: %s", path, error_text(result));
            search->left++;
        }
    }
}

/* Records stay where they are. Of anything else it is not known whether it is whole. */
static int describe(const struct search *search, const struct stray *stray, int fd,
                    const struct slice *groups, struct output_row *row)
{
    const struct stray_root *root = stray->root;
    char sample[SAMPLE_SIZE];
    ssize_t size = pread_all(fd, sample, sizeof sample, 0);
    if (size < 0)
        return (int)size;
    row->directory = xstrdup(stray->directory);
    row->temporary = xstrdup(stray->name);
    row->error_directory = xstrdup(root->error_directory);
    row->framed = groups[PREFIX].data && !memchr(sample, '\0', (size_t)size);
    if (row->framed && search->wanted.state_is_new && size > 0 && size < SAMPLE_SIZE &&
        !memchr(sample, '\n', (size_t)size))
        return -ENOMSG;
    if (row->framed) {
        AUTO_FREE char *prefix = xmemdup(groups[PREFIX].data, groups[PREFIX].size);
        row->compression = (int)root->compression;
        replace_string(&row->start_pattern, root->start_pattern);
        name_by_parts(row, prefix, groups[SUFFIX].data);
        return temporary_aim(search->wanted.store, row, NULL, stray->directory);
    }
    const char *name =
        groups[WHOLE_NAME].data ? groups[WHOLE_NAME].data : stray->name + strlen(TEMPORARY_PREFIX);
    name_exactly(row, name, path_extension(name));
    return temporary_aim(search->wanted.store, row, NULL, row->error_directory);
}

/* NULL if `row` is now saved; else why not. */
static const char *give_row(const struct search *search, const struct stray *stray,
                            struct output_row *row)
{
    struct slice groups[GROUPS];
    struct file_status status;
    if (regex_match(search->names, slice_of(stray->name), groups) != REGEX_MATCH)
        return "the sink gives no such name";
    AUTO_CLOSE int directory = output_dirs_open(search->wanted.store->dirs, stray->directory);
    AUTO_CLOSE int handle =
        directory < 0 ? directory : open_beneath(directory, stray->name, O_PATH);
    int result = handle < 0 ? handle : file_status_at(handle, "", &status);
    if (result < 0)
        return error_text(result);
    if (!S_ISREG(status.stat.st_mode) || status.stat.st_nlink != 1)
        return "it is a link, or no regular file";
    AUTO_LEASE struct lease lease = LEASE_NONE;
    int fd = reopen(handle, O_RDONLY | O_NONBLOCK);
    result = fd < 0 ? fd : lease_take(&lease, fd);
    if (result == 0 && has_unseen_writers(fd))
        result = -EREMOTE;
    if (result < 0)
        return result == -EAGAIN ? "a program has it open" : "its writers cannot be known";
    *row = temporary_new_row(search->wanted.store);
    row->identity = temporary_identity(&status);
    result = describe(search, stray, fd, groups, row);
    if (result == -ENOMSG)
        return "it holds no record, so it may be another program's";
    if (result == 0)
        result = output_row_save(search->wanted.store->database, row);
    return result < 0 ? error_text(result) : NULL;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(((const struct stray *)a)->name, ((const struct stray *)b)->name);
}

static void find_strays(struct search *search)
{
    for (size_t i = 0; i < search->wanted.roots->count; i++)
        search_root(search, &search->wanted.roots->items[i]);
    /* Their final names then sort as they were written. */
    if (search->strays.count > 0)
        qsort(search->strays.items, search->strays.count, sizeof(struct stray), by_name);
}

size_t strays_adopt(const struct stray_search *wanted)
{
    struct search search = {.wanted = *wanted};
    struct error error;
    if (regex_new(NAME_PATTERN, REGEX_WHOLE, &search.names, &error) < 0)
        log_fatal(error.message);
    find_strays(&search);
    for (size_t i = 0; i < search.strays.count; i++) {
        const struct stray *stray = &search.strays.items[i];
        struct output_row row = {0};
        AUTO_FREE char *path = path_join(stray->directory, stray->name);
        const char *obstacle = give_row(&search, stray, &row);
        if (obstacle) {
            log_warning("%s is unknown to the state folder, and is left alone: %s", path, obstacle);
            search.left++;
        } else {
            log_warning("%s is unknown to the state folder, and is closed into %s", path,
                        row.final_directory);
            wanted->adopt(&row, wanted->context);
        }
        output_row_free(&row);
        free(stray->directory);
        free(stray->name);
    }
    free(search.strays.items);
    regex_free(search.names);
    return search.left;
}
