#include "daemon/daemon.h"

#include "base/os/mounts.h"
#include "base/os/rights.h"
#include "base/text.h"
#include "ship/retention_config.h"
#include "sink/namespace/underneath.h"

#define REFUSE(status, ...) (log_error(__VA_ARGS__), (status))

/* What a crash left would make every use of the path fail. Only the parent is resolved here. */
static int clear_dead_mount(const char *mountpoint, struct error *error)
{
    AUTO_FREE char *trimmed = xstrdup(mountpoint);
    for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/'; end--)
        trimmed[end - 1] = '\0';
    AUTO_FREE char *parent = path_directory(trimmed);
    AUTO_FREE char *resolved = NULL;
    if (path_resolve(parent, &resolved) < 0)
        return 0;
    AUTO_FREE char *path = path_join(resolved, path_name(trimmed));
    AUTO_FREE char *target = realpath(path, NULL); /* it may be a link */
    const char *actual = target ? target : path;
    if (mount_condition(actual) != MOUNT_DEAD)
        return 0;
    log_notice("replacing the dead mount at %s", actual);
    return mount_detach(actual, error);
}

static int find_directory(const char *role, const char *path, char **resolved, struct error *error)
{
    struct stat status;
    *resolved = realpath(path, NULL);
    if (!*resolved || stat(*resolved, &status) < 0) {
        if (errno == ENOTCONN)
            return FAIL(error, -ENOTCONN, "the %s %s is on a dead mount; run: fusermount3 -uz %s",
                        role, path, path);
        return errno == ENOENT ? FAIL(error, -ENOENT, "the %s %s does not exist", role, path)
                               : FAIL_CODE(error, last_error(), "cannot use the %s %s", role, path);
    }
    return S_ISDIR(status.st_mode)
               ? 0
               : FAIL(error, -ENOTDIR, "the %s %s is not a directory", role, path);
}

static int check_name_is_free(const struct daemon *daemon, const char *name, const char *option,
                              struct error *error)
{
    struct file_status status;
    int result = file_status_at(daemon->paths.source, name, &status);
    /* Or any user who may write the source could keep the mount from starting. */
    if (result == 0 && !rights_is_trusted(status.stat.st_uid)) {
        log_warning("%s has an entry named %s of user %u, which the mount hides; to reach it, "
                    "choose another name with -o %s=NAME",
                    daemon->source_path, name, status.stat.st_uid, option);
        return 0;
    }
    if (result == 0)
        return FAIL(error, -EEXIST,
                    "%s has an entry named %s already; choose another name with -o %s=NAME",
                    daemon->source_path, name, option);
    return result == -ENOENT
               ? 0
               : FAIL_CODE(error, result, "cannot read the source %s", daemon->source_path);
}

static void set_layout(struct daemon *daemon, int source)
{
    daemon->paths = (struct layout_paths){
        .source = source,
        .source_path = daemon->source_path,
        .mountpoint = daemon->mountpoint,
        .completed_name = daemon->options->completed_name,
        .sink_name = daemon->options->sink_name,
        .outbox_name = daemon->options->outbox_name,
    };
}

static int open_source(struct daemon *daemon, const char *source, const char *mountpoint,
                       struct error *error)
{
    const struct mount_options *options = daemon->options;
    if (clear_dead_mount(mountpoint, error) < 0 ||
        find_directory("source", source, &daemon->source_path, error) < 0 ||
        find_directory("mount point", mountpoint, &daemon->mountpoint, error) < 0)
        return -EINVAL;
    if (mount_condition(daemon->mountpoint) == MOUNT_ALIVE)
        return FAIL(
            error, -EBUSY,
            "settlefs is mounted on %s already, and its state folder is in use; unmount that first",
            daemon->mountpoint);
    set_layout(daemon, checked_fd(open(daemon->source_path, O_PATH | O_DIRECTORY | O_CLOEXEC)));
    if (daemon->paths.source < 0)
        return FAIL_CODE(error, daemon->paths.source, "cannot open the source %s", source);
    int result = check_name_is_free(daemon, options->completed_name, "completed_name", error);
    if (result < 0 || underneath_is_usable(daemon->paths.source, options->sink_name))
        return result;
    return check_name_is_free(daemon, options->sink_name, "sink_name", error);
}

static int find_state(struct daemon *daemon, struct error *error)
{
    AUTO_FREE char *fallback = NULL;
    int result =
        daemon->options->state ? 0 : state_default_path(daemon->source_path, &fallback, error);
    if (result < 0)
        return result;
    const char *path = fallback ? fallback : daemon->options->state;
    result = path_resolve(path, &daemon->state_path);
    return result < 0 ? FAIL_CODE(error, result, "cannot use the state folder %s", path) : 0;
}

enum exit_status daemon_find_paths(struct daemon *daemon, const char *source,
                                   const char *mountpoint)
{
    struct error error;
    if (open_source(daemon, source, mountpoint, &error) < 0 || find_state(daemon, &error) < 0)
        return REFUSE(STATUS_FAILED, "%s", error.message);
    const char *inside = path_below(daemon->source_path, daemon->mountpoint);
    if (inside && *inside)
        return REFUSE(STATUS_USAGE,
                      "the mount point %s is inside the source, so the mirror would contain "
                      "itself; mount on the source itself, or outside it",
                      daemon->mountpoint);
    if (path_below(daemon->source_path, daemon->state_path) ||
        path_below(daemon->mountpoint, daemon->state_path))
        return REFUSE(STATUS_USAGE,
                      "the state folder %s is inside the source or the mount point; choose one "
                      "outside with -o state=DIR",
                      daemon->state_path);
    struct server_state *server_state = daemon->server_state;
    server_state->source = daemon->paths.source;
    text_format(server_state->source_path, PATH_MAX, "%s", daemon->source_path);
    text_format(server_state->state_path, PATH_MAX, "%s", daemon->state_path);
    text_format(daemon->keeper_state->mountpoint, PATH_MAX, "%s", daemon->mountpoint);
    return STATUS_DONE;
}

void daemon_prepare_consumer_config(const struct daemon *daemon,
                                    struct consumer_config *consumer_config, struct report *report)
{
    const struct layout_paths *paths = &daemon->paths;
    struct error error;
    retention_config_prepare(consumer_config->retention, paths, report);
    if (consumer_config->consumers.count == 0)
        return;
    consumer_config_check_destinations(consumer_config, paths, report);
    if (text_equals(paths->outbox_name, paths->sink_name) ||
        text_equals(paths->outbox_name, paths->completed_name))
        report_add(&report->errors, "-o outbox_name: %s is taken; give another name",
                   paths->outbox_name);
    else if (check_name_is_free(daemon, paths->outbox_name, "outbox_name", &error) < 0)
        report_add(&report->errors, "consumers: %s", error.message);
}

void daemon_recall_paths(struct daemon *daemon)
{
    daemon->source_path = xstrdup(daemon->server_state->source_path);
    daemon->state_path = xstrdup(daemon->server_state->state_path);
    daemon->mountpoint = xstrdup(daemon->keeper_state->mountpoint);
    set_layout(daemon, daemon->server_state->source);
}

void daemon_forget_paths(struct daemon *daemon)
{
    free(daemon->source_path);
    free(daemon->mountpoint);
    free(daemon->state_path);
}
