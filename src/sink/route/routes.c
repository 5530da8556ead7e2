#include "sink/route/routes.h"

#include "base/os/host.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/time/uuid.h"
#include "sink/route/areas.h"
#include "state/sequence_rows.h"

struct routes {
    struct routes_options parts;
    struct host_name host;
    struct mutex lock;
    int64_t number;                    /* the last given out */
    struct profiles *_Atomic profiles; /* read without the lock only to compare */
};

static void prepare_template(struct template *template, enum key key,
                             const struct layout_paths *paths, const struct output_dirs *dirs,
                             struct report *report)
{
    struct error error;
    AUTO_FREE char *text = xstrdup(template_start(template));
    if (*text == '/' && output_dirs_resolve_start(dirs, &text, &error) < 0)
        report_add(&report->errors, "%s: %s", key_table[key].name, error.message);
    else if (*text == '/')
        template_set_start(template, text);
    AUTO_FREE char *start = output_dirs_locate(dirs, template_start(template));
    if ((strchr(start, '/') || template_is_fixed(template)) && output_dirs_is_reserved(dirs, start))
        report_add(&report->errors,
                   "%s: it leads into the mount's own %s or %s; choose another directory",
                   key_table[key].name, paths->sink_name, paths->completed_name);
}

/* Only the way to it is resolved: the link itself may be there already. */
static void prepare_link(struct template *link, const struct layout_paths *paths,
                         const struct output_dirs *dirs, struct report *report)
{
    const char *start = template_start(link);
    AUTO_FREE char *name = xstrdup(path_name(start));
    AUTO_FREE char *way = xmemdup(start, strlen(start) - strlen(name));
    if (!*way)
        return;
    template_set_start(link, way);
    prepare_template(link, KEY_CURRENT_LINK, paths, dirs, report);
    AUTO_FREE char *whole = xasprintf("%s/%s", template_start(link), name);
    template_set_start(link, whole);
}

void routes_prepare_profiles(struct profiles *profiles, const struct layout_paths *paths,
                             struct report *report)
{
    struct output_dirs *dirs = output_dirs_new(*paths);
    for (size_t i = 0; i < profiles->list.count; i++) {
        for (struct profile *profile = profiles->list.items[i];
             profile && !profile->output.destination; profile = profile->for_tables) {
            prepare_template(profile->directory, KEY_DIRECTORY_TEMPLATE, paths, dirs, report);
            prepare_template(profile->late_directory, KEY_LATE_TEMPLATE, paths, dirs, report);
            prepare_template(profile->error_directory, KEY_ERROR_TEMPLATE, paths, dirs, report);
            if (profile->link)
                prepare_link(profile->link, paths, dirs, report);
        }
    }
    areas_find(profiles, dirs);
    output_dirs_free(dirs);
}

void routes_set_profiles(struct routes *routes, struct profiles *profiles)
{
    outputs_set_limit(routes->parts.outputs, profiles->max_open_files);
    mutex_lock(&routes->lock);
    struct profiles *old = atomic_exchange(&routes->profiles, profiles);
    mutex_unlock(&routes->lock);
    profiles_release(old);
}

struct routes *routes_new(const struct routes_options *options, struct profiles *profiles)
{
    struct routes *routes = NEW(struct routes);
    routes->parts = *options;
    /* From the time, to be above those of the last mount. */
    if (shared_store_count(options->shared_store, COUNT_NUMBERS) == 0)
        shared_store_add(options->shared_store, COUNT_NUMBERS, uuid_next_serial(0));
    routes->number = shared_store_count(options->shared_store, COUNT_NUMBERS);
    routes->host = host_name();
    mutex_init(&routes->lock, LOCK_ROUTES);
    routes_set_profiles(routes, profiles);
    return routes;
}

void routes_free(struct routes *routes)
{
    profiles_release(routes->profiles);
    free(routes);
}

const struct routes_options *routes_parts(const struct routes *routes)
{
    return &routes->parts;
}

struct profiles *routes_hold_profiles(struct routes *routes)
{
    GUARD(&routes->lock);
    return profiles_hold(routes->profiles);
}

static void configure(const struct routes *routes, struct router *router,
                      const struct profile *profile, const char *file)
{
    router_configure(router, profile, file,
                     (struct identity){routes->parts.instance, routes->host.text});
}

bool routes_configure(struct routes *routes, const char *path, struct router *router,
                      struct profiles **profiles)
{
    struct profiles *old = *profiles;
    if (old == routes->profiles)
        return false;
    *profiles = routes_hold_profiles(routes);
    const struct profile *profile = profiles_find(*profiles, path, &path);
    configure(routes, router, profile, path);
    profiles_release(old);
    return true;
}

enum data_format routes_format_of(struct routes *routes, const char *path)
{
    GUARD(&routes->lock);
    return profiles_find(routes->profiles, path, &path)->format;
}

static char *area_of(const struct routes *routes, const struct template *template)
{
    AUTO_FREE char *start = path_directory(template_start(template));
    return output_dirs_locate(routes->parts.dirs, start);
}

bool routes_areas_of(struct routes *routes, const char *path, struct strings *areas)
{
    struct profiles *profiles = routes_hold_profiles(routes);
    const struct profile *profile = profiles_find(profiles, path, &path);
    if (!profile->output.destination) {
        ARRAY_PUSH(areas, area_of(routes, profile->directory));
        ARRAY_PUSH(areas, area_of(routes, profile->late_directory));
        ARRAY_PUSH(areas, area_of(routes, profile->error_directory));
    }
    profiles_release(profiles);
    AUTO_CLOSE int own =
        areas->count > 0 ? output_dirs_open(routes->parts.dirs, areas->items[0]) : -1;
    return own >= 0;
}

static void list_areas(struct routes *routes, struct strings *own, struct strings *aside)
{
    struct profiles *profiles = routes_hold_profiles(routes);
    for (size_t i = 0; i < profiles->list.count; i++) {
        const struct profile *profile = profiles->list.items[i];
        const struct template *templates[] = {profile->directory, profile->late_directory,
                                              profile->error_directory};
        for (size_t kind = 0; !profile->output.destination && kind < COUNT_OF(templates); kind++) {
            AUTO_FREE char *area =
                kind > 0 && template_is_fixed(templates[kind])
                    ? output_dirs_locate(routes->parts.dirs, template_start(templates[kind]))
                    : area_of(routes, templates[kind]);
            strings_intern(kind > 0 ? aside : own, area);
        }
    }
    profiles_release(profiles);
}

int routes_list_areas(struct routes *routes, struct strings *areas)
{
    list_areas(routes, areas, areas);
    return output_areas_load(routes->parts.database, areas);
}

/* A reader watches the source's root, where closing a file that has no name wakes it. */
static void wake_readers(const struct routes *routes)
{
    const int source = output_dirs_paths(routes->parts.dirs)->source;
    AUTO_CLOSE int fd = openat(source, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0)
        log_debug("readers are not told of new places: %s", error_text(last_error()));
}

void routes_note_areas(struct routes *routes)
{
    AUTO_STRINGS struct strings known = {0};
    AUTO_STRINGS struct strings areas = {0};
    bool has_news = false;
    list_areas(routes, &areas, &areas);
    int result = output_areas_load(routes->parts.database, &known);
    for (size_t i = 0; result == 0 && i < areas.count; i++) {
        if (strings_contain(&known, areas.items[i]))
            continue;
        has_news = true;
        result = output_area_save(routes->parts.database, areas.items[i]);
    }
    if (result < 0) /* those in force are listed anyway, and the next mount tries again */
        log_debug("cannot note where outputs go: %s", error_text(result));
    if (has_news && known.count > 0)
        wake_readers(routes);
}

bool routes_is_remote(struct routes *routes, const char *directory)
{
    AUTO_FREE char *path = path_join(directory, "any");
    const char *below = NULL;
    GUARD(&routes->lock);
    return profiles_find(routes->profiles, path, &below)->output.destination != NULL;
}

void routes_describe_aside(struct routes *routes, json_t *array)
{
    AUTO_STRINGS struct strings own = {0};
    AUTO_STRINGS struct strings aside = {0};
    list_areas(routes, &own, &aside);
    for (size_t i = 0; i < aside.count; i++) {
        bool is_shared = !*aside.items[i];
        for (size_t other = 0; other < own.count; other++)
            is_shared |= path_below(aside.items[i], own.items[other]) != NULL;
        json_push(array, json_pack("{so sb}", "directory", json_text(aside.items[i]), "shared",
                                   is_shared));
    }
}

bool areas_reach(const struct strings *areas, const char *spot, bool ancestors)
{
    for (size_t i = 0; i < areas->count; i++) {
        const char *area = areas->items[i];
        if (area[0] != '/' && (path_below(area, spot) || (ancestors && path_below(spot, area))))
            return true;
    }
    return false;
}

static int journal_device(const struct output_dirs *dirs, const struct profile *profile,
                          dev_t *device)
{
    if (profile->journal == JOURNAL_NEVER || profile->format == FORMAT_WHOLE_FILE)
        return -EOPNOTSUPP;
    if (profile->output.destination)
        return -EXDEV;
    const struct template *templates[] = {profile->directory, profile->late_directory,
                                          profile->error_directory};
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        dev_t found = 0;
        AUTO_FREE char *start = output_dirs_locate(dirs, template_start(templates[i]));
        int result = output_dirs_device(dirs, start, &found);
        if (result < 0)
            return result;
        if (i > 0 && found != *device)
            return -EXDEV;
        *device = found;
    }
    return 0;
}

int routes_journal_device(struct routes *routes, const char *path, dev_t *device)
{
    struct profiles *profiles = routes_hold_profiles(routes);
    int result = journal_device(routes->parts.dirs, profiles_find(profiles, path, &path), device);
    profiles_release(profiles);
    return result;
}

/* That of a template, or with none the spool. */
static void add_root(const struct routes *routes, struct stray_roots *roots,
                     const struct profile *profile, const struct template *template)
{
    bool for_errors = !template || template == profile->error_directory;
    enum compression compression = for_errors ? COMPRESSION_NONE : profile->output.compression;
    struct router router = {0};
    configure(routes, &router, profile, "stray");
    router_set_aside(&router, "", clock_now(routes->parts.clock));
    ARRAY_PUSH(roots, (struct stray_root){template ? area_of(routes, template)
                                                   : xstrdup(routes->parts.spool),
                                          xstrdup(router.route.place.data),
                                          profile->output.start_pattern, compression});
    router_free(&router);
}

int routes_recover(struct routes *routes, bool machine_restarted)
{
    const struct profiles *profiles = routes->profiles; /* no reload comes this early */
    struct stray_roots roots = {0};
    for (size_t i = 0; i < profiles->list.count; i++) {
        const struct profile *profile = profiles->list.items[i];
        if (profile->output.destination)
            continue;
        add_root(routes, &roots, profile, profile->directory);
        add_root(routes, &roots, profile, profile->late_directory);
        add_root(routes, &roots, profile, profile->error_directory);
    }
    add_root(routes, &roots, profiles->list.items[0], NULL);
    int result = outputs_recover(routes->parts.outputs, &roots, machine_restarted);
    for (size_t i = 0; i < roots.count; i++) {
        free(roots.items[i].directory);
        free(roots.items[i].error_directory);
    }
    free(roots.items);
    return result;
}

uint64_t routes_new_number(struct routes *routes)
{
    GUARD(&routes->lock);
    shared_store_add(routes->parts.shared_store, COUNT_NUMBERS, 1);
    return (uint64_t)++routes->number;
}

void tally_put(struct tally tally, struct transaction *transaction)
{
    transaction_count(transaction, COUNT_RECORDS, tally.records);
    transaction_count(transaction, COUNT_BYTES, tally.bytes);
    transaction_count(transaction, COUNT_LATE, tally.late);
    transaction_count(transaction, COUNT_ERRORS, tally.errors);
    transaction_count(transaction, COUNT_SKIPPED, tally.skipped);
}

void routes_count(struct routes *routes, struct record_count *counted, struct tally tally)
{
    if (counted) {
        counted->records += tally.records;
        counted->late += tally.late;
    }
    bus_publish(routes->parts.bus, &(struct event){.kind = EVENT_COUNTED, .fd = -1});
}

void routes_count_aside(struct routes *routes, const char *sink, struct slice cause,
                        int64_t records)
{
    routes_count(routes, record_counts_find(routes->parts.record_counts, sink, cause),
                 (struct tally){.records = records});
}

void routes_describe(const struct routes *routes, json_t *object)
{
    struct shared_store *shared_store = routes->parts.shared_store;
    json_put(object, "records", json_integer(shared_store_count(shared_store, COUNT_RECORDS)));
    json_put(object, "bytes", json_integer(shared_store_count(shared_store, COUNT_BYTES)));
    json_put(object, "late", json_integer(shared_store_count(shared_store, COUNT_LATE)));
    json_put(object, "sinks", record_counts_describe(routes->parts.record_counts));
    json_put(object, "skipped", json_integer(shared_store_count(shared_store, COUNT_SKIPPED)));
    json_put(object, "errors", json_integer(shared_store_count(shared_store, COUNT_ERRORS)));
}
