#include "cli/archive.h"

#include <unistd.h>

#include "base/duration.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/progress.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/probe.h"
#include "ship/delivery/remote_pool.h"

void archive_tell_progress(size_t done, size_t count, void *context)
{
    const struct open_archive *archive = *(struct open_archive *const *)context;
    AUTO_FREE char *text =
        xasprintf("%zu of %zu files, %s", done, count, readable_size(archive->bytes).text);
    progress_show(text);
}

static void tell_of_manifests(size_t done, size_t count, void *context UNUSED)
{
    AUTO_FREE char *text = xasprintf("%zu of %zu manifests", done, count);
    progress_show(text);
}

int archive_read_manifests(struct open_archive *archive, struct error *error)
{
    struct archive_contents *contents = &archive->contents;
    int result = archive_contents_read(archive->store, contents, tell_of_manifests, error);
    progress_clear();
    for (size_t i = 0; result == 0 && i < json_array_size(archive->manifests); i++) {
        const char *path = json_string_value(json_array_get(archive->manifests, i));
        if (path && !archive_contents_has_manifest(contents, path) &&
            !strings_contain(&contents->changed, path))
            strings_intern(&contents->missing, path);
    }
    if (result == 0 && !archive->mount && contents->manifests.count + contents->changed.count == 0)
        return FAIL(error, -ENOENT, "it has no manifests; only consumer.archive writes them");
    return result;
}

struct run {
    struct open_archive archive;
    archive_task *task;
};

static int run_in_store(struct remote_store *store, void *context, struct error *error)
{
    struct run *run = context;
    run->archive.store = store;
    return run->task(&run->archive, error);
}

static bool run_one(struct run *run)
{
    AUTO_STRINGS struct strings destinations = {0};
    struct error error;
    strings_add(&destinations, run->archive.destination);
    struct remote_pool *pool = remote_pool_new(run->archive.destination, MINUTE);
    int result = remote_pool_run(pool, run_in_store, run, NULL, &error);
    remote_pool_free(pool);
    progress_clear();
    archive_contents_free(&run->archive.contents);
    struct error cause;
    if (result < 0) /* an rclone that is missing or too old is the likelier cause */
        log_error("%s: %s", run->archive.destination,
                  probe_programs(&destinations, &cause) < 0 ? cause.message : error.message);
    return result >= 0 && !run->archive.has_faults;
}

/* NULL if the operand is to be taken for a mount. */
static char *destination_of(const char *operand)
{
    AUTO_FREE char *real = realpath(operand, NULL);
    AUTO_FREE char *manifests = path_join(operand, MANIFESTS_NAME);
    AUTO_FREE char *mountpoint = NULL;
    if (!real)
        return strchr(operand, ':') ? xstrdup(operand) : NULL;
    return access(manifests, F_OK) == 0 &&
                   mount_find(real, &mountpoint, &(uid_t){0}, &(gid_t){0}) < 0
               ? xasprintf("rclone::local:%s", real)
               : NULL;
}

enum exit_status archive_run(const struct arguments *arguments, archive_task *task)
{
    const char *operand = arguments->operands[0];
    AUTO_FREE char *destination = destination_of(operand);
    AUTO_REMOTE struct remote remote = {0};
    json_auto_t *answer = NULL;
    struct error error;
    if (destination && destination_remote(destination, &remote, &error) < 0) {
        log_error("that is neither a mount nor a destination: %s", error.message);
        return STATUS_USAGE;
    }
    if (destination)
        return run_one(&(struct run){{.arguments = arguments, .destination = destination}, task})
                   ? STATUS_DONE
                   : STATUS_FAILED;
    if (client_ask(operand, client_request("archives"), &answer, &error) < 0 ||
        client_act_as_mount(operand, json_object_get(answer, "environment"), &error) < 0)
        return command_failed(&error);
    const json_t *all = json_object_get(answer, "archives");
    bool is_well = json_array_size(all) > 0;
    if (!is_well)
        log_error("%s has no consumer with consumer.archive", operand);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        is_well &= run_one(&(struct run){{.arguments = arguments,
                                          .destination = json_get_text(one, "destination", ""),
                                          .mount = operand,
                                          .consumer = json_get_text(one, "consumer", ""),
                                          .manifests = json_object_get(one, "manifests")},
                                         task});
    }
    return is_well ? STATUS_DONE : STATUS_FAILED;
}
