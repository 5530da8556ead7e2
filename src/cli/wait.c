#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/clock.h"
#include "cli/client.h"
#include "cli/command.h"

/* Those who may not follow events ask again and again. Those who may still look now and then, for
 * a change that inotify does not report. */
enum { POLL_INTERVAL_MS = 200, FOLLOW_INTERVAL_MS = 5000 };

/* A file that does not exist yet is waited for in the nearest directory that does. */
static int find_mounted(const char *path, char **existing, struct error *error)
{
    struct mount_info info;
    int result = 0;
    *existing = xstrdup(path);
    while ((result = client_inspect(**existing ? *existing : ".", &info, error)) == -ENOENT &&
           **existing) {
        char *parent = path_directory(*existing);
        free(*existing);
        *existing = parent;
    }
    return result == -ENODATA
               ? FAIL(error, result, "%s is not in a settlefs mount, or is in its sink", path)
               : result;
}

static int check(const char *path, bool *is_completed, struct error *error)
{
    AUTO_FREE char *state = client_attribute(path, "user.completion.state");
    *is_completed = state && text_equals(state, "COMPLETED");
    if (state)
        return 0;
    int result = last_error();
    AUTO_FREE char *existing = NULL;
    if (find_mounted(path, &existing, error) < 0)
        return -ENODATA;
    if (result == -ENOENT || result == -ESTALE)
        return 0;
    return result == -ENODATA ? FAIL(error, result, "%s is not a regular file", path)
                              : FAIL_CODE(error, result, "%s", path);
}

static void follow(const char *path, struct channel *channel)
{
    AUTO_FREE char *existing = NULL;
    struct error ignored;
    channel_close(channel);
    if (find_mounted(path, &existing, &ignored) < 0 ||
        client_send(*existing ? existing : ".", client_request("events"), channel, &ignored) < 0)
        channel_close(channel);
}

static void await_news(struct channel *channel, int64_t deadline)
{
    json_auto_t *message = NULL;
    int64_t now = monotonic_ms();
    if (channel->fd < 0) {
        sleep_ms(MAX(0, MIN(POLL_INTERVAL_MS, deadline - now)));
        return;
    }
    int result = channel_receive(channel, MIN(now + FOLLOW_INTERVAL_MS, deadline), &message);
    if (result < 0 && result != -ETIMEDOUT)
        channel_close(channel);
}

static int time_out(const char *path, struct error *error)
{
    AUTO_FREE char *state = client_attribute(path, "user.completion.state");
    AUTO_FREE char *reason = client_attribute(path, "user.completion.reason");
    return state && reason ? FAIL(error, -ETIMEDOUT, "timed out: %s is %s. %s", path, state, reason)
                           : FAIL(error, -ETIMEDOUT, "timed out: %s does not exist", path);
}

static int wait_for_all(const struct strings *paths, int64_t deadline, struct error *error)
{
    AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
    size_t count = paths->count;
    size_t followed = count;
    for (size_t i = 0; i < count; i++)
        if (check(paths->items[i], &(bool){false}, error) < 0)
            return -EINVAL;
    /* Round and round, until all are completed in one go. */
    for (size_t next = 0, completed = 0; completed < count;) {
        const char *path = paths->items[next];
        bool is_completed = false;
        int result = check(path, &is_completed, error);
        if (result < 0)
            return result;
        completed = is_completed ? completed + 1 : 0;
        if (is_completed) {
            next = (next + 1) % count;
            continue;
        }
        if (monotonic_ms() >= deadline)
            return time_out(path, error);
        if (followed != next)
            follow(path, &channel);
        followed = next;
        await_news(&channel, deadline);
    }
    return 0;
}

enum exit_status run_wait(struct arguments *arguments)
{
    struct error error;
    AUTO_STRINGS struct strings paths = {0};
    for (size_t i = 0; i < arguments->operand_count; i++) {
        char *path = NULL;
        if (client_locate(arguments->operands[i], &path, &error) < 0)
            return command_failed(&error);
        ARRAY_PUSH(&paths, path);
    }
    return wait_for_all(&paths, arguments->deadline, &error) < 0 ? command_failed(&error)
                                                                 : STATUS_DONE;
}
