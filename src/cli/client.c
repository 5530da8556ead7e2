#include "cli/client.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/known_disks.h"
#include "base/os/mounts.h"
#include "base/os/process.h"
#include "base/text.h"
#include "mount/filesystem.h"

char *client_attribute(const char *path, const char *name)
{
    char value[8192];
    ssize_t size = getxattr(path, name, value, sizeof value);
    return size < 0 ? NULL : xmemdup(value, (size_t)size);
}

int client_inspect(const char *path, struct mount_info *info, struct error *error)
{
    AUTO_FREE char *value = client_attribute(path, CONTROL_ATTRIBUTE);
    if (!value && (errno == ENODATA || errno == ENOTSUP))
        return FAIL(error, -ENODATA, "%s is not in a settlefs mount, or is in its sink", path);
    if (!value && errno == ENOTCONN)
        return FAIL(error, -ENOTCONN,
                    "the mount at %s is dead; mount it again, which finishes what was left open",
                    path);
    if (!value)
        return FAIL_CODE(error, last_error(), "%s", path);
    char *rest = NULL;
    info->now = strtoll(value, &rest, 10);
    if (strlen(rest) < 4 || strlen(rest) > sizeof info->state)
        return FAIL(error, -EPROTO, "%s is not in a settlefs mount", path);
    info->in_view = rest[1] == '1';
    memcpy(info->state, rest + 3, strlen(rest + 3) + 1);
    return 0;
}

int client_locate(const char *path, char **located, struct error *error)
{
    AUTO_FREE char *absolute = NULL;
    AUTO_FREE char *mountpoint = NULL;
    int result = -ENOENT;
    if (path_resolve(path, &absolute) == 0 &&
        mount_find(absolute, &mountpoint, &(uid_t){0}, &(gid_t){0}) < 0)
        result = mount_find_by_source(absolute, located);
    if (result == -ENOTUNIQ)
        return FAIL(error, result, "%s is in the source of several mounts; name one of them", path);
    if (result < 0)
        *located = xstrdup(path);
    return 0;
}

static int become(struct owner user)
{
    return setgroups(0, NULL) < 0 || setgid(user.gid) < 0 || setuid(user.uid) < 0 ? last_error()
                                                                                  : 0;
}

struct inspection {
    const char *path;
    struct owner owner;
    int answer; /* takes the path of the state folder */
};

static int ask_as_owner(void *argument)
{
    const struct inspection *inspection = argument;
    struct mount_info info;
    struct error error;
    return become(inspection->owner) < 0 || client_inspect(inspection->path, &info, &error) < 0 ||
           write_all(inspection->answer, info.state, strlen(info.state)) < 0;
}

/* The kernel keeps even root out of an ordinary user's mount, so a child asks as that user. */
static int inspect_as_owner(const char *path, struct owner owner, struct mount_info *info,
                            struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_CODE(error, last_error(), "%s", path);
    AUTO_CLOSE int reader = ends[0];
    struct process child;
    int result = process_start_function(ask_as_owner, &(struct inspection){path, owner, ends[1]},
                                        &child, error);
    close_fd(&ends[1]);
    ssize_t size = result < 0 || process_wait(&child, NEVER, -1, error) < 0
                       ? -1
                       : read(reader, info->state, sizeof info->state - 1);
    if (size <= 0)
        return FAIL(error, -EACCES, "cannot reach the mount at %s, not even as its owner", path);
    info->state[size] = '\0';
    return 0;
}

int client_find_mount(const char *operand, struct mount_info *info, struct owner *daemon_user,
                      struct error *error)
{
    AUTO_FREE char *path = NULL;
    int result = client_locate(operand, &path, error);
    if (result < 0)
        return result;
    /* The last name is not looked at, since it may be a mount that root cannot enter. */
    AUTO_FREE char *whole = realpath(path, NULL);
    AUTO_FREE char *parent = path_directory(path);
    AUTO_FREE char *resolved_parent = realpath(*parent ? parent : ".", NULL);
    AUTO_FREE char *absolute =
        whole ? xstrdup(whole)
              : path_join(resolved_parent ? resolved_parent : parent, path_name(path));
    AUTO_FREE char *mountpoint = NULL;
    struct owner owner = {0};
    if (mount_find(absolute, &mountpoint, &owner.uid, &owner.gid) < 0)
        return FAIL(error, -ENOENT,
                    access(path, F_OK) == 0 ? "%s is not a settlefs mount" : "%s does not exist",
                    path);
    *daemon_user = owner;
    /* By way of the mount, which also lets every close that came before take effect. */
    result = client_inspect(mountpoint, info, error);
    return result == -EACCES && geteuid() == 0 && owner.uid != 0
               ? inspect_as_owner(mountpoint, owner, info, error)
               : result;
}

int client_send(const char *path, json_t *request, struct channel *channel, struct error *error)
{
    json_auto_t *owned = request;
    struct mount_info info;
    struct owner expected = {0};
    uid_t actual = 0;
    int result = client_find_mount(path, &info, &expected, error);
    if (result < 0)
        return result;
    AUTO_CLOSE int state = checked_fd(open(info.state, O_PATH | O_DIRECTORY | O_CLOEXEC));
    channel->fd = state < 0 ? state : channel_connect(state);
    if (channel->fd == -ENOENT || channel->fd == -ECONNREFUSED)
        channel->fd = channel_connect_spare(info.state);
    if (channel->fd == -EACCES)
        return FAIL(error, -EACCES,
                    "permission denied: only root and the mounting user may do that");
    result = channel->fd < 0 ? channel->fd : channel_peer(channel, &actual);
    if (result == 0)
        result = actual == expected.uid ? channel_send(channel, json_incref(owned)) : -EPERM;
    /* A daemon that refuses has closed already, and its reason is waiting to be read. */
    return result < 0 && result != -EPIPE
               ? FAIL_CODE(error, result, "cannot reach the daemon of %s", path)
               : 0;
}

int client_receive(struct channel *channel, int64_t deadline, json_t **message, struct error *error)
{
    int result = channel_receive(channel, deadline, message);
    if (result < 0)
        return result == -ECONNRESET ? FAIL(error, result, "the daemon has ended")
                                     : FAIL_CODE(error, result, "no answer from the daemon");
    const char *failure = json_get_text(*message, "error", NULL);
    return failure ? FAIL(error, -EIO, "%s", failure) : 0;
}

int client_call(const char *path, json_t *request, unsigned tries, client_awaiter *await,
                void *context, struct error *error)
{
    json_auto_t *owned = request;
    int result = -ECONNRESET;
    for (unsigned try = 0; try < tries && result == -ECONNRESET; try++) {
        AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
        result = client_send(path, json_incref(owned), &channel, error);
        if (result < 0)
            return try == 0 ? result : FAIL(error, -ECONNRESET, "the daemon has ended");
        result = await(&channel, context, error);
    }
    return result;
}

int client_await_answer(struct channel *channel, void *answer, struct error *error)
{
    return client_receive(channel, NEVER, answer, error);
}

int client_ask(const char *path, json_t *request, json_t **answer, struct error *error)
{
    return client_call(path, request, CLIENT_TRIES, client_await_answer, (void *)answer, error);
}

json_t *client_request(const char *command)
{
    return json_pack("{ss}", "command", command);
}

int client_act_as_mount(const char *path, const json_t *environment, struct error *error)
{
    struct mount_info info;
    struct owner user = {0};
    AUTO_FREE char *zone = NULL;
    int result = client_find_mount(path, &info, &user, error);
    if (result < 0)
        return result;
    known_disks_set_state_folder(info.state, false);
    replace_string(&zone, getenv("TZ"));
    if ((user.uid != geteuid() && (result = become(user)) < 0) ||
        (result = checked(clearenv())) < 0)
        return FAIL_CODE(error, result, "cannot act as the user of %s", path);
    /* A child must be able to open its descriptors. */
    result = checked(prctl(PR_SET_DUMPABLE, 1));
    for (size_t i = 0; result == 0 && i < json_array_size(environment); i++) {
        const char *setting = json_string_value(json_array_get(environment, i));
        AUTO_FREE char *name = setting ? xmemdup(setting, strcspn(setting, "=")) : NULL;
        if (name && *name && setting[strlen(name)] && !text_equals(name, "TZ"))
            result = checked(setenv(name, setting + strlen(name) + 1, 1));
    }
    if (result == 0 && zone)
        result = checked(setenv("TZ", zone, 1));
    return result < 0 ? FAIL_CODE(error, result, "cannot take on the environment of %s", path) : 0;
}
