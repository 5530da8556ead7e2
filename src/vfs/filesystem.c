/* Mounting and unmounting. */
#include "vfs/filesystem.h"

#include <unistd.h>

#include "fuse/handshake.h"
#include "fuse/loop.h"
#include "os/process.h"
#include "os/thread.h"
#include "util/text.h"
#include "vfs/common/locks.h"
#include "vfs/common/mount_flags.h"
#include "vfs/dispatch.h"
#include "vfs/mirror/mirror.h"
#include "vfs/sink/operations.h"
#include "vfs/view/shipments.h"

PRINTF_LIKE(2, 0)
static void log_from_library(enum fuse_log_level level UNUSED, const char *format,
                             va_list arguments)
{
    AUTO_FREE char *message = xvasprintf(format, arguments);
    struct slice line = slice_trim(slice_of(message));
    /* It reports unknown options in pieces, and filesystem_new says it better. */
    if (text_ends_with(message, "\n") && line.size > 0 && line.data[0] != '`')
        log_notice("%.*s", (int)line.size, line.data);
}

static struct fuse_session *new_session(struct filesystem *fs, char *const *options, size_t count)
{
    AUTO_FREE char *list = NULL;
    AUTO_FREE char *name = xasprintf("fsname=%s", fs->options.paths.source_path);
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    bool failed = fuse_opt_add_opt_escaped(&list, name) < 0 ||
                  (geteuid() == 0 && fuse_opt_add_opt(&list, "allow_other") < 0);
    for (size_t i = 0; i < count; i++)
        failed |= fuse_opt_add_opt_escaped(&list, options[i]) < 0;
    if (failed || fuse_opt_add_opt(&list, "subtype=settlefs,default_permissions") < 0 ||
        fuse_opt_add_arg(&arguments, "settlefs") < 0 || fuse_opt_add_arg(&arguments, "-o") < 0 ||
        fuse_opt_add_arg(&arguments, list) < 0)
        log_fatal("out of memory");
    struct fuse_session *session =
        fuse_session_new(&arguments, &filesystem_operations, sizeof filesystem_operations, fs);
    fuse_opt_free_args(&arguments);
    return session;
}

static int name_unknown_option(struct filesystem *fs, struct error *error)
{
    const struct strings *options = fs->options.fuse_options;
    for (size_t i = 0; i < options->count; i++) {
        struct fuse_session *session = new_session(fs, &options->items[i], 1);
        if (!session)
            return FAIL(error, -EINVAL,
                        "-o %s: unknown option; `settlefs --help` lists the options and keys",
                        options->items[i]);
        fuse_session_destroy(session);
    }
    return FAIL(error, -EINVAL, "FUSE does not accept these options together");
}

int filesystem_new(const struct filesystem_options *options, struct filesystem **filesystem,
                   struct error *error)
{
    struct file_status root;
    int result = file_status_at(options->paths.source, "", &root);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read %s", options->paths.source_path);
    struct filesystem *fs = *filesystem = NEW(struct filesystem);
    const struct strings *fuse_options = options->fuse_options;
    fs->options = *options;
    fs->source_device = root.id.device;
    fs->nodes = nodes_new(options->paths.source, &root);
    fs->locks = locks_new();
    mutex_init(&fs->sink_handles_lock);
    for (size_t i = 0; i < fuse_options->count; i++)
        if (text_starts_with(fuse_options->items[i], "max_read="))
            fs->max_read =
                (unsigned)strtoul(fuse_options->items[i] + strlen("max_read="), NULL, 10);
    fuse_set_log_func(log_from_library);
    AUTO_STRINGS struct strings all = {0};
    for (size_t i = 0; i < fuse_options->count; i++)
        strings_add(&all, fuse_options->items[i]);
    result = mount_flags_inherit(options->paths.source, &all, &fs->granted_flags);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read %s", options->paths.source_path);
    fs->session = new_session(fs, all.items, all.count);
    return fs->session ? 0 : name_unknown_option(fs, error);
}

int filesystem_check_device(struct error *error)
{
    struct stat status;
    if (stat("/dev/fuse", &status) < 0)
        return FAIL(error, -ENODEV,
                    "/dev/fuse is missing; run `modprobe fuse`, or give the container that device");
    if (access("/dev/fuse", R_OK | W_OK) < 0)
        return FAIL_CODE(error, last_error(), "this user cannot open /dev/fuse");
    if (access("/proc/self/fd", X_OK) < 0)
        return FAIL(error, -ENOENT, "/proc is not mounted");
    AUTO_FREE char *helper = geteuid() == 0 ? NULL : process_find("fusermount3");
    if (geteuid() != 0 && !helper && access("/bin/fusermount3", X_OK) < 0)
        return FAIL(error, -ENOENT, "fusermount3 is missing; install the package fuse3");
    return 0;
}

int filesystem_mount(struct filesystem *fs, struct database *database, struct clock *clock,
                     struct completion *completion, struct sink *sink, struct error *error)
{
    const char *mountpoint = fs->options.paths.mountpoint;
    fs->clock = clock;
    fs->completion = completion;
    fs->sink = sink;
    int result = limits_init(&fs->limits, fs->options.max_threads);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the limit on open files");
    result = shipments_new(database, SHIPMENTS_PER_USER, SHIPMENTS_PER_MOUNT, &fs->shipments);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the state in %s", fs->options.state_path);
    if (fuse_session_mount(fs->session, mountpoint) < 0)
        return FAIL(error, -EIO, "cannot mount on %s", mountpoint);
    result = features_install(fs);
    if (result == 0)
        result = loop_start(fs);
    return result < 0 ? FAIL_CODE(error, result, "cannot serve %s", mountpoint) : 0;
}

bool filesystem_unmount(struct filesystem *fs)
{
    bool ended = fs->loop && loop_stop(fs->loop);
    locks_interrupt(fs->locks);
    if (fs->session)
        fuse_session_unmount(fs->session);
    return ended;
}

void filesystem_free(struct filesystem *fs)
{
    if (!fs)
        return;
    if (fs->session)
        fuse_session_destroy(fs->session);
    loop_free(fs->loop);
    locks_free(fs->locks);
    sink_handles_free(fs);
    nodes_free(fs->nodes, handle_free);
    shipments_free(fs->shipments);
    limits_free(&fs->limits);
    free(fs);
}

bool filesystem_uses_passthrough(const struct filesystem *fs)
{
    return fs->features.passthrough;
}

json_t *filesystem_count_requests(const struct filesystem *fs)
{
    return loop_count_requests(fs->loop);
}

const char *filesystem_library_version(void)
{
    return fuse_pkgversion();
}
