/* What the commands ask of a running mount. */
#include "daemon/daemon.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/timestamp.h"
#include "daemon/successor.h"
#include "ship/index/sending.h"

enum {
    HANGUP_CHECK_MS = 250,
    STATUS_PATIENCE_MS = 1000,
    STORE_PATIENCE_MS = 5000,
    DIGEST_PATIENCE_MS = 30000,
    LOG_PATIENCE_MS = 30000,
    COMMAND_PATIENCE_MS = 2000,
    MANIFEST_PATIENCE_MS = 10000,
    DELIVERY_PATIENCE_MS = 30000
};

static json_t *failure(const char *message)
{
    return json_pack("{so}", "error", json_text(message));
}

static json_t *status(struct daemon *daemon, const json_t *request)
{
    if (index_keeps_debts(daemon->index) &&
        index_database(daemon->index)) /* not for a first scan */
        watcher_catch_up(daemon->watcher, STATUS_PATIENCE_MS);
    json_t *object = daemon_describe(daemon);
    if (json_is_true(json_object_get(request, "files")))
        json_put(object, "files", state_counts_describe(daemon->state_counts, &(bool){false}));
    return object;
}

static bool has_hung_up(const struct channel *channel)
{
    struct pollfd watch = {.fd = channel->fd, .events = POLLIN};
    poll_until(&watch, 1, 0);
    return watch.revents != 0;
}

/* Has the files that are completed by now offered, though they were still to be read. */
static void await_offers(struct daemon *daemon)
{
    if (!index_is_needed(daemon->index))
        return;
    watcher_settle(daemon->watcher, 0);
    index_await_digests(daemon->index, monotonic_ms() + DIGEST_PATIENCE_MS);
    watcher_settle(daemon->watcher, 0);
}

/* Has the followed logs routed as far as they go now. */
static void await_logs(struct daemon *daemon, bool flushes)
{
    if (!following_is_needed(daemon->following))
        return;
    await_offers(daemon);
    following_settle(daemon->following, flushes, monotonic_ms() + LOG_PATIENCE_MS);
    GUARD(&daemon->changing);
    if (!daemon->stopping)
        consumer_workers_drain(daemon->consumer_workers, CONSUMER_SINK,
                               monotonic_ms() + LOG_PATIENCE_MS);
}

static int await_consumers(struct daemon *daemon, const struct channel *channel, int64_t ticket,
                           struct error *error)
{
    for (int64_t pause = 1;; pause = MIN(2 * pause, HANGUP_CHECK_MS)) {
        int result = index_check_sent(daemon->index, ticket, error);
        if (result != -EAGAIN)
            return result;
        if (has_hung_up(channel))
            return FAIL(error, -ECANCELED, "the flush was given up");
        sleep_ms(pause);
    }
}

/* With no `channel`, they get one try, and the status has any failure. */
static int await_manifests(struct daemon *daemon, const struct channel *channel,
                           struct error *error)
{
    while (archives_flush(daemon->archives, monotonic_ms() + MANIFEST_PATIENCE_MS, error) < 0 &&
           channel) {
        if (has_hung_up(channel))
            return -ECANCELED;
        sleep_ms(STATUS_PATIENCE_MS);
    }
    return 0;
}

static json_t *flush(struct daemon *daemon, const struct channel *channel, bool awaits_consumers)
{
    struct error error;
    await_logs(daemon, true);
    if (sink_flush(daemon->sink, &error) < 0)
        return failure(error.message);
    struct delivery *delivery = daemon->delivery;
    uint64_t ticket = delivery_hurry(delivery);
    await_offers(daemon);
    (void)index_retry_failed(daemon->index); /* it logs a failure, and those files stay failed */
    consumer_workers_hurry(daemon->consumer_workers);
    if (awaits_consumers &&
        await_consumers(daemon, channel, index_ticket(daemon->index), &error) < 0)
        return failure(error.message);
    if (await_manifests(daemon, awaits_consumers ? channel : NULL, &error) < 0)
        return failure(error.message);
    while (!delivery_await(delivery, ticket, monotonic_ms() + HANGUP_CHECK_MS))
        if (has_hung_up(channel))
            return failure("the flush was given up");
    return json_object();
}

static json_t *move_clock(struct daemon *daemon, const char *time)
{
    struct error error;
    int64_t target = 0;
    if (!clock_is_rehearsal(daemon->clock))
        return failure("this mount runs on the real clock; to rehearse, mount with -o clock=TIME");
    if (timestamp_parse_argument(time, &target, &error) < 0)
        return failure(error.message);
    /* First, so that what happened before the move is announced with the time it had. */
    await_logs(daemon, false);
    sink_settle(daemon->sink);
    watcher_settle(daemon->watcher, 0);
    bool backwards = target < clock_now(daemon->clock);
    daemon->server_state->rehearsal = target;
    clock_move(daemon->clock, target);
    sink_settle(daemon->sink);
    delivery_drain(daemon->delivery, monotonic_ms() + DELIVERY_PATIENCE_MS);
    if (backwards)
        watcher_refresh(daemon->watcher);
    watcher_settle(daemon->watcher, COMMAND_PATIENCE_MS);
    await_offers(daemon);
    GUARD(&daemon->changing);
    if (!daemon->stopping)
        consumer_workers_settle(daemon->consumer_workers, COMMAND_PATIENCE_MS);
    retention_sweep(daemon->retention);
    return json_object();
}

static void follow(struct daemon *daemon, const struct channel *channel)
{
    struct follower *follower = followers_add(daemon->followers, channel);
    watcher_follow(daemon->watcher);
    (void)channel_send(channel, json_object()); /* if it has gone, the next call notices */
    followers_send(daemon->followers, follower);
    watcher_unfollow(daemon->watcher);
}

static void go_on_following(const struct channel *channel, const json_t *request UNUSED,
                            void *context)
{
    struct daemon *daemon = context;
    followers_send(daemon->followers, followers_add(daemon->followers, channel));
    watcher_unfollow(daemon->watcher);
}

void daemon_adopt_followers(struct daemon *daemon)
{
    for (size_t i = 0; i < MOST_CONNECTIONS; i++) {
        int fd = daemon->server_state->followers.slots[i].fd;
        if (!fd)
            continue;
        watcher_add_follower(daemon->watcher);
        control_adopt(daemon->control, fd, go_on_following);
    }
}

static json_t *reload(struct daemon *daemon)
{
    AUTO_REPORT struct report report = {0};
    if (!daemon_reload(daemon, &report))
        return failure("the mount is ending");
    return json_pack("{so so}", "mistakes", json_texts(&report.errors), "warnings",
                     json_texts(&report.warnings));
}

static json_t *forget(struct daemon *daemon, const char *consumer)
{
    struct error error;
    GUARD(&daemon->changing);
    if (daemon->stopping)
        return failure("the mount is ending");
    if (index_forget(daemon->index, consumer, &error) < 0)
        return failure(error.message);
    log_notice("the consumer %s is owed nothing any more", consumer);
    watcher_refresh(daemon->watcher);
    return json_object();
}

/* The command reaches the stores by itself, with the mount's credentials. */
static json_t *describe_environment(void)
{
    json_t *environment = json_array();
    for (char **setting = environ; *setting; setting++)
        json_push(environment, json_text(*setting));
    return environment;
}

/* Held files are looked for first, so that one which is delivered meanwhile is not missed. */
static json_t *list_archived(struct daemon *daemon, const json_t *request)
{
    AUTO_FREE char *outboxes = path_join(daemon->mountpoint, daemon->paths.outbox_name);
    json_auto_t *held = json_array();
    if (index_has_consumers(daemon->index)) /* for what has only just been removed */
        watcher_catch_up(daemon->watcher, COMMAND_PATIENCE_MS);
    int result = index_describe_held(daemon->index, outboxes, held);
    json_auto_t *files = archives_list_files(daemon->archives, json_get_text(request, "below", ""),
                                             json_get_text(request, "name", ""), &result);
    return result < 0 || json_array_extend(files, held) < 0
               ? failure("consumers.db cannot be used; see the log")
               : json_pack("{sO so}", "files", files, "environment", describe_environment());
}

static json_t *describe_archives(struct daemon *daemon)
{
    /* If a store is down, the command finds that out. */
    (void)archives_flush(daemon->archives, monotonic_ms() + MANIFEST_PATIENCE_MS,
                         &(struct error){0});
    return json_pack("{so so}", "archives", archives_describe(daemon->archives), "environment",
                     describe_environment());
}

static json_t *resend(struct daemon *daemon, const json_t *request)
{
    const char *consumer = json_get_text(request, "consumer", "");
    const char *manifest = json_get_text(request, "manifest", NULL);
    const uint64_t id = strtoull(json_get_text(request, "id", ""), NULL, 16);
    return json_pack("{sb}", "sent",
                     manifest ? archives_rewrite(daemon->archives, consumer, manifest)
                              : archives_resend(daemon->archives, consumer, id));
}

static json_t *list_aside(struct daemon *daemon, const json_t *request)
{
    json_auto_t *remote = json_array();
    sink_settle(daemon->sink);
    if (json_is_true(json_object_get(request, "remote")) &&
        delivery_describe_aside(daemon->delivery, monotonic_ms() + STORE_PATIENCE_MS, remote) < 0)
        return failure("cannot read the state");
    json_t *areas = json_array();
    sink_describe_aside(daemon->sink, areas);
    return json_pack("{so so so sO}", "mountpoint", json_text(daemon->mountpoint), "source",
                     json_text(daemon->source_path), "areas", areas, "remote", remote);
}

/* A path may be any bytes, so it comes as their numbers. */
static json_t *replay(struct daemon *daemon, const json_t *request)
{
    AUTO_BUFFER struct buffer path = {0};
    const json_t *bytes = json_object_get(request, "path");
    for (size_t i = 0; i < json_array_size(bytes); i++)
        buffer_add_byte(&path, (char)json_integer_value(json_array_get(bytes, i)));
    const struct replay_wish wish = {buffer_text(&path), json_get_text(request, "name", NULL),
                                     json_is_true(json_object_get(request, "dry"))};
    struct error error;
    json_auto_t *dirs = json_array();
    int result = sink_replay(daemon->sink, &wish, dirs, &error);
    return result < 0 && result != -ENOENT ? failure(error.message)
                                           : json_pack("{sO}", "places", dirs);
}

static json_t *offer_keeper(const struct daemon *daemon)
{
    if (!daemon->keeper_state->outlives_unit || daemon->keeper_state->ending)
        return failure("the mount was not left by a unit");
    json_t *arguments = json_array();
    for (char **word = daemon->words + 1; *word; word++)
        json_push(arguments, json_text(*word));
    return json_pack("{si so}", "pid", daemon->keeper_state->keeper, "arguments", arguments);
}

/* Returns a file as keeper_state's `environment` wants it. */
static int store_environment(const json_t *settings)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("settlefs-environment", MFD_CLOEXEC));
    int result = MIN(fd, 0);
    for (size_t i = 0; result >= 0 && i < json_array_size(settings); i++) {
        const char *setting = json_string_value(json_array_get(settings, i));
        result = setting ? write_all(fd, setting, strlen(setting) + 1) : -EINVAL;
    }
    return result < 0 ? result : take_fd(&fd);
}

/* Returns only if this server goes on. */
static json_t *restart(struct daemon *daemon, const struct channel *channel, const json_t *settings)
{
    struct error error;
    GUARD(&daemon->changing);
    if (daemon->stopping)
        return failure("the mount is ending");
    if (successor_ask(daemon, &error) < 0) {
        log_error("the mount was not restarted: %s", error.message);
        daemon_note_refused_restart(daemon, error.message);
        return failure(error.message);
    }
    int environment = settings ? store_environment(settings) : 0;
    if (environment < 0) {
        error_format(&error, "cannot pass the environment on: %s", error_text(environment));
        return failure(error.message);
    }
    daemon->keeper_state->environment = environment;
    daemon_stop_commands(daemon);
    log_notice("restarting with %s", daemon->keeper_state->program);
    daemon->keeper_state->upgrade = UPGRADE_ASKED;
    (void)channel_send(channel, json_object()); /* the command may have given up */
    daemon_hand_over(daemon, "settlefs restart");
}

static json_t *answer(struct daemon *daemon, const struct channel *channel, const char *command,
                      const json_t *request)
{
    if (text_equals(command, "status"))
        return status(daemon, request);
    if (text_equals(command, "flush"))
        return flush(daemon, channel, json_is_true(json_object_get(request, "consumers")));
    if (text_equals(command, "reload"))
        return reload(daemon);
    if (text_equals(command, "restart"))
        return restart(daemon, channel, json_object_get(request, "environment"));
    if (text_equals(command, "adopt"))
        return offer_keeper(daemon);
    if (text_equals(command, "forget"))
        return forget(daemon, json_get_text(request, "consumer", ""));
    if (text_equals(command, "archives"))
        return describe_archives(daemon);
    if (text_equals(command, "archived"))
        return list_archived(daemon, request);
    if (text_equals(command, "resend"))
        return resend(daemon, request);
    if (text_equals(command, "aside"))
        return list_aside(daemon, request);
    if (text_equals(command, "replay"))
        return replay(daemon, request);
    if (text_equals(command, "clock"))
        return move_clock(daemon, json_get_text(request, "time", ""));
    return failure("the daemon does not know this command; it may be an older settlefs");
}

void daemon_handle_request(const struct channel *channel, const json_t *request, void *daemon)
{
    const char *command = json_get_text(request, "command", "");
    log_debug("control: %s", command);
    if (text_equals(command, "events"))
        follow(daemon, channel);
    else /* the command may have given up */
        (void)channel_send(channel, answer(daemon, channel, command, request));
}
