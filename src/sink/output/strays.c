#include "sink/output/strays.h"

#include "os/lease.h"
#include "sink/output/file.h"
#include "sink/output/names.h"
#include "sink/route/router.h"
#include "util/regex.h"
#include "util/text.h"

#define UUID_PATTERN "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"
/* The names of names.h: a file of records, a whole file, and a copy. */
#define NAME_PATTERN                                                                               \
    "(?s)" TEMPORARY_PREFIX "(?:" UUID_PATTERN "_(.+)|((?:.*_)?" UUID_PATTERN "(?:\\..*)?)|"       \
    "(.*)_\\d+(\\..*|))"

enum { WHOLE_NAME = 1, COPY_NAME, PREFIX, SUFFIX, GROUPS };
enum { SAMPLE_SIZE = 4096 };

/* The directory that all of a template's results lie in. */
struct root {
    char *directory;
    const struct profile *profile;
    bool for_errors;
};

struct stray {
    char *directory, *name;
};

struct search {
    struct store *store;
    const struct profiles *profiles;
    const struct hash *known;
    struct regex *names;
    ARRAY(struct root) roots;
    ARRAY(struct stray) strays;
    bool state_is_new;
    size_t left;
};

static void add_root(struct search *search, const struct profile *profile,
                     const struct template *template)
{
    AUTO_FREE char *start = path_directory(template_start(template));
    ARRAY_PUSH(&search->roots, (struct root){places_locate(&search->store->places, start), profile,
                                             template == &profile->error_directory});
}

static bool is_below(const struct root *root, const char *directory)
{
    return (root->directory[0] == '/') == (directory[0] == '/') &&
           path_below(root->directory, directory);
}

/* The innermost, and of equals the first. */
static const struct root *root_of(const struct search *search, const char *directory)
{
    const struct root *best = NULL;
    for (size_t i = 0; i < search->roots.count; i++) {
        const struct root *root = &search->roots.items[i];
        if (is_below(root, directory) &&
            (!best || strlen(root->directory) > strlen(best->directory)))
            best = root;
    }
    return best;
}

static int list_directory(struct search *search, const char *path, struct strings *waiting)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int fd = places_open(&search->store->places, path);
    int result = fd < 0 ? fd : open_listing(fd, "", &listing);
    if (result < 0)
        return result;
    for (struct dirent *entry; (result = read_entry(listing, &entry)) == 0 && entry;) {
        bool temporary = text_starts_with(entry->d_name, TEMPORARY_PREFIX);
        if (!temporary && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        AUTO_FREE char *child = path_join(path, entry->d_name);
        if (!temporary || entry->d_type == DT_DIR)
            strings_add(waiting, child);
        else if (!hash_find_name(search->known, child))
            ARRAY_PUSH(&search->strays, (struct stray){xstrdup(path), xstrdup(entry->d_name)});
    }
    return result;
}

/* Leaves the trees of the other roots to their own turns. */
static void search_root(struct search *search, const struct root *root)
{
    const struct layout_paths *paths = &search->store->places.paths;
    AUTO_STRINGS struct strings waiting = {0};
    strings_add(&waiting, root->directory);
    while (waiting.count > 0) {
        AUTO_FREE char *path = waiting.items[--waiting.count];
        if (root_of(search, path) != root || text_equals(path, paths->source_path) ||
            text_equals(path, paths->mountpoint))
            continue;
        int result = list_directory(search, path, &waiting);
        if (result < 0 && result != -ENOENT && result != -ENOTDIR && result != -ELOOP &&
            result != -EACCES) {
            log_warning("cannot search %s for temporary files: %s", path, error_text(result));
            search->left++;
        }
    }
}

static char *error_directory(const struct search *search, const struct profile *profile)
{
    struct router router = {0};
    router_configure(&router, profile, "stray", (struct identity){"unknown", "unknown"});
    router_set_aside(&router, "", clock_now(search->store->clock));
    char *directory = xstrdup(router.route.place.data);
    router_free(&router);
    return directory;
}

/* Records stay where they are. Of anything else it is not known whether it is whole. */
static int describe(const struct search *search, const struct stray *stray, int fd,
                    const struct slice *groups, struct output_file *file)
{
    const struct root *root = root_of(search, stray->directory);
    struct output_row *row = &file->row;
    char sample[SAMPLE_SIZE];
    ssize_t size = pread_all(fd, sample, sizeof sample, 0);
    if (size < 0)
        return (int)size;
    row->directory = xstrdup(stray->directory);
    row->temporary = xstrdup(stray->name);
    row->error_directory = error_directory(search, root->profile);
    row->framed = groups[PREFIX].data && !memchr(sample, '\0', (size_t)size);
    if (row->framed && search->state_is_new && size > 0 && size < SAMPLE_SIZE &&
        !memchr(sample, '\n', (size_t)size))
        return -ENOMSG;
    if (row->framed) {
        AUTO_FREE char *prefix = xmemdup(groups[PREFIX].data, groups[PREFIX].size);
        row->compression = (int)(root->for_errors ? COMPRESSION_NONE : root->profile->compression);
        replace_string(&row->start_pattern, root->profile->start_text);
        name_by_parts(row, prefix, groups[SUFFIX].data);
        return output_file_aim(search->store, file, NULL, stray->directory);
    }
    const char *name =
        groups[WHOLE_NAME].data ? groups[WHOLE_NAME].data : stray->name + strlen(TEMPORARY_PREFIX);
    name_exactly(row, name, path_extension(name));
    return output_file_aim(search->store, file, NULL, row->error_directory);
}

/* NULL if `file` now has a saved row; else why not. */
static const char *give_row(const struct search *search, const struct stray *stray,
                            struct output_file *file)
{
    struct slice groups[GROUPS];
    struct file_status status;
    if (regex_match(search->names, slice_of(stray->name), groups) != REGEX_MATCH)
        return "the sink gives no such name";
    AUTO_CLOSE int directory = places_open(&search->store->places, stray->directory);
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
    output_file_init(search->store, file, (struct owner){0});
    file->row.identity = output_identity(&status);
    result = describe(search, stray, fd, groups, file);
    if (result == -ENOMSG)
        return "it holds no record, so it may be another program's";
    if (result == 0)
        result = output_row_save(search->store->database, &file->row);
    return result < 0 ? error_text(result) : NULL;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(((const struct stray *)a)->name, ((const struct stray *)b)->name);
}

static void find_strays(struct search *search)
{
    for (size_t i = 0; i < search->profiles->list.count; i++) {
        const struct profile *profile = search->profiles->list.items[i];
        if (profile->destination)
            continue;
        add_root(search, profile, &profile->directory);
        add_root(search, profile, &profile->late_directory);
        add_root(search, profile, &profile->error_directory);
    }
    ARRAY_PUSH(&search->roots,
               (struct root){xstrdup(search->store->spool), search->profiles->list.items[0], true});
    for (size_t i = 0; i < search->roots.count; i++)
        search_root(search, &search->roots.items[i]);
    /* Their final names then sort as they were written. */
    if (search->strays.count > 0)
        qsort(search->strays.items, search->strays.count, sizeof(struct stray), by_name);
}

size_t strays_adopt(struct store *store, const struct profiles *profiles, const struct hash *known,
                    bool state_is_new, void (*adopt)(struct output_row *row, void *context),
                    void *context)
{
    struct search search = {
        .store = store, .profiles = profiles, .known = known, .state_is_new = state_is_new};
    struct error error;
    if (regex_new(NAME_PATTERN, REGEX_WHOLE, &search.names, &error) < 0)
        log_fatal(error.message);
    find_strays(&search);
    for (size_t i = 0; i < search.strays.count; i++) {
        const struct stray *stray = &search.strays.items[i];
        struct output_file file = {.fd = -1};
        AUTO_FREE char *path = path_join(stray->directory, stray->name);
        const char *obstacle = give_row(&search, stray, &file);
        if (obstacle) {
            log_warning("%s is unknown to the state folder, and is left alone: %s", path, obstacle);
            search.left++;
        } else {
            log_warning("%s is unknown to the state folder, and is closed into %s", path,
                        file.row.final_directory);
            adopt(&file.row, context);
        }
        output_row_free(&file.row);
        free(stray->directory);
        free(stray->name);
    }
    for (size_t i = 0; i < search.roots.count; i++)
        free(search.roots.items[i].directory);
    free(search.roots.items);
    free(search.strays.items);
    regex_free(search.names);
    return search.left;
}
