#include <unistd.h>

#include "base/duration.h"
#include "base/os/known_disks.h"
#include "base/os/log.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/probe.h"
#include "ship/delivery/remote_pool.h"
#include "ship/retention_config.h"

/* Somebody is waiting for the answer. */
#define LONGEST_PATIENCE (15 * SECOND)

struct prober {
    const char *source;
    int64_t patience;
    struct strings tried, failed; /* places, and destinations that are not tried again */
    json_t *results;
    bool works;
};

static bool is_new(struct prober *prober, const char *place)
{
    size_t known = prober->tried.count;
    return strings_intern(&prober->tried, place) == known;
}

/* Takes over `works`, which is null for a place that was not tried. */
static void note(struct prober *prober, const char *place, json_t *works, const char *result)
{
    if (json_is_false(works)) {
        log_error("cannot write to %s: %s", place, result);
        prober->works = false;
    }
    json_push(prober->results, json_pack("{so so so}", "place", json_text(place), "works", works,
                                         "result", json_text(result)));
}

static void try_remote(struct prober *prober, const char *destination, const char *directory)
{
    AUTO_FREE char *place = destination_join(destination, directory + strspn(directory, "/"));
    AUTO_FREE char *left = NULL;
    struct error error;
    if (!is_new(prober, place) || strings_contain(&prober->failed, destination))
        return;
    int result = probe_destination(destination, directory, prober->patience, &left, &error);
    if (result < 0)
        strings_add(&prober->failed, destination);
    else
        error_format(&error, "works%s%s", left ? ", but this could not be removed: " : "",
                     left ? left : "");
    note(prober, place, json_boolean(result == 0), error.message);
}

/* Makes no directory: one that is missing could be made if a file can be, in the nearest above. */
static int write_near(const char *directory)
{
    AUTO_FREE char *name = remote_store_probe_path("");
    AUTO_CLOSE int nearest = open_nearest(directory);
    AUTO_CLOSE int fd =
        nearest < 0
            ? nearest
            : checked_fd(openat(nearest, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (fd < 0)
        return fd;
    int result = write_all(fd, "\n", 1);
    if (result == 0)
        result = checked(fsync(fd));
    return unlinkat(nearest, name, 0) < 0 ? last_error() : result;
}

static void try_template(struct prober *prober, const char *destination,
                         const struct template *template, bool is_directory)
{
    const char *start = template_start(template);
    AUTO_FREE char *directory =
        is_directory && template_is_fixed(template) ? xstrdup(start) : path_directory(start);
    if (destination) {
        try_remote(prober, destination, directory);
        return;
    }
    bool is_absolute = *start == '/';
    AUTO_FREE char *place = is_absolute
                                ? xstrdup(*directory ? directory : "/")
                                : path_join(prober->source ? prober->source : "SOURCE", directory);
    if (!is_new(prober, place))
        return;
    if (!is_absolute && !prober->source) {
        note(prober, place, json_null(), "not tried; name the source after the file");
        return;
    }
    struct error error;
    int result = is_absolute ? known_disks_check(place, &error) : 0;
    if (result == 0 && (result = write_near(place)) < 0)
        error_format(&error, "%s", error_text(result));
    note(prober, place, json_boolean(result == 0), result == 0 ? "works" : error.message);
}

/* If the source is mounted, that mount knows which disks should be there. */
static void learn_disks(const char *source)
{
    struct mount_info info;
    if (client_find_mount(source, &info, &(struct owner){0}, &(struct error){0}) == 0)
        known_disks_set_state_folder(info.state, false);
}

bool probe_places(const struct setup *setup, const char *source, json_t *results)
{
    AUTO_FREE char *resolved = source ? realpath(source, NULL) : NULL;
    struct prober prober = {.source = resolved,
                            .patience = MIN(setup->profiles->stall_timeout, LONGEST_PATIENCE),
                            .results = results,
                            .works = true};
    if (source && !resolved)
        note(&prober, source, json_false(), error_text(last_error()));
    if (resolved)
        learn_disks(resolved);
    for (size_t i = 0; i < setup->profiles->list.count; i++) {
        const struct profile *profile = setup->profiles->list.items[i];
        const char *destination = profile->output.destination;
        try_template(&prober, destination, profile->directory, !profile->output.may_name_file);
        try_template(&prober, destination, profile->late_directory, true);
        try_template(&prober, destination, profile->error_directory, true);
    }
    const struct consumer_config *consumer_config = setup->consumer_config;
    for (size_t i = 0; i < consumer_config->consumers.count; i++)
        if (consumer_config->consumers.items[i].destination)
            try_remote(&prober, consumer_config->consumers.items[i].destination, "");
    for (size_t i = 0; consumer_config->retention && i < consumer_config->retention->rules.count;
         i++)
        if (consumer_config->retention->rules.items[i].move_to)
            try_template(&prober, NULL, consumer_config->retention->rules.items[i].move_to, true);
    strings_free(&prober.tried);
    strings_free(&prober.failed);
    return prober.works;
}
