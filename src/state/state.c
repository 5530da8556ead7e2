#include "state/state.h"

#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/uuid.h"
#include "state/shared_state.h"

#define HANDOVER_PATIENCE MINUTE
#define SILENT_PATIENCE SECOND
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

enum { RETRY_MS = 100, REST_FACTOR = 10 };

/* Which mounting of its file system each of the two was last used on. */
static const char *const disk_facts[] = {"state disk", "source disk"};

/* The writes that opening takes. On a full disk a thread tries them until they succeed. */
struct state_writer {
    char *source, *mountpoint;
    struct shared_state_folder *shared;
    uint64_t mountings[COUNT_OF(disk_facts)]; /* 0 if not known */
    int lock;
    bool locked;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
};

static bool is_full(int result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

static char *state_home(void)
{
    const char *home = getenv("XDG_STATE_HOME");
    if (geteuid() == 0)
        return xstrdup("/var/lib");
    if (home && home[0] == '/')
        return xstrdup(home);
    home = getenv("HOME");
    const struct passwd *user = home && *home ? NULL : getpwuid(geteuid());
    home = user ? user->pw_dir : home;
    return home && *home ? path_join(home, ".local/state") : NULL;
}

int state_default_path(const char *source, char **path, struct error *error)
{
    AUTO_FREE char *home = state_home();
    if (!home)
        return FAIL(error, -ENOENT, "there is no home directory for the state; give -o state=DIR");
    char readable[65];
    text_format(readable, sizeof readable, "%s", source + 1);
    for (char *c = readable; *c; c++)
        if (!is_letter(*c) && !is_digit(*c))
            *c = '-';
    *path = xasprintf("%s/settlefs/%s-%016" PRIx64, home, readable, hash_text(source));
    return 0;
}

static int open_folder(const struct state *state, int *directory, struct error *error)
{
    struct stat status;
    int result = make_directories(state->path, 0700);
    *directory =
        result < 0 ? result : checked_fd(open(state->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    result = *directory < 0 ? *directory : checked(fstat(*directory, &status));
    if (result < 0)
        return FAIL_CODE(error, result,
                         "cannot use the state folder %s (-o state=DIR chooses another)",
                         state->path);
    if (status.st_uid != geteuid() || (status.st_mode & S_ISVTX))
        return FAIL(error, -EPERM,
                    "the state folder %s is shared or belongs to another user; give -o state= a "
                    "folder of your own",
                    state->path);
    if ((status.st_mode & 077) && fchmod(*directory, 0700) < 0)
        return FAIL_CODE(error, last_error(), "cannot make the state folder %s private",
                         state->path);
    return 0;
}

#define STILL_HELD                                                                                 \
    "the earlier mount at %s is still closing its files, or is kept alive by a container or by a " \
    "program that has a file open in it"

/* The lock file names its holder's mount point. */
static int await_lock(const struct state *state, int lock, struct error *error)
{
    int64_t started = monotonic_ms();
    for (bool said = false; flock(lock, LOCK_EX | LOCK_NB) < 0; sleep_ms(10)) {
        char holder[PATH_MAX + 1] = "";
        ssize_t size = errno == EWOULDBLOCK ? pread_all(lock, holder, PATH_MAX, 0) : last_error();
        if (size < 0)
            return FAIL_CODE(error, (int)size, "cannot lock the state folder %s", state->path);
        if (mount_condition(holder) == MOUNT_ALIVE)
            return FAIL(error, -EBUSY,
                        "the state folder %s is in use by the mount at %s; unmount that first, or "
                        "give -o state=DIR",
                        state->path, holder);
        int64_t waited = monotonic_ms() - started;
        if (waited > HANDOVER_PATIENCE)
            return FAIL(error, -EBUSY, "the state folder %s is in use: " STILL_HELD, state->path,
                        holder);
        if (waited > SILENT_PATIENCE && !said) {
            log_notice("waiting up to a minute for the state folder %s: " STILL_HELD, state->path,
                       holder);
            said = true;
        }
    }
    return 0;
}

static int take_lock(const struct state *state, int directory, struct error *error)
{
    struct state_writer *writer = state->writer;
    close_fd(&writer->lock);
    writer->lock =
        checked_fd(openat(directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (writer->lock < 0)
        return FAIL_CODE(error, writer->lock, "cannot lock the state folder %s", state->path);
    int result = await_lock(state, writer->lock, error);
    writer->locked = result == 0;
    if (writer->locked)
        writer->shared->lock = writer->lock;
    return result;
}

static void read_value(struct row *row, void *context)
{
    *(char **)context = column_text(row, "value");
}

static int set_fact(struct state *state, const char *name, const char *value)
{
    return database_run(state->database, "INSERT OR REPLACE INTO facts (name, value) VALUES (?, ?)",
                        PARAMETERS(TEXT(name), TEXT(value)));
}

/* Gives `initial` if the fact is new. */
static int get_fact(struct state *state, const char *name, const char *initial, char **value)
{
    int result = database_query(state->database, "SELECT value FROM facts WHERE name = ?",
                                PARAMETERS(TEXT(name)), read_value, value);
    if (!*value)
        *value = xstrdup(initial);
    return result;
}

/* A file system that has shut down has lost what a power cut would take, and can be mounted again
 * with no reboot. */
static int compare_disks(struct state *state, const char *source)
{
    const char *paths[] = {state->path, source};
    for (size_t i = 0; i < COUNT_OF(disk_facts) && !shared_state_is_inherited(); i++) {
        AUTO_FREE char *fact = NULL;
        uint64_t mounting = state->writer->mountings[i] = disk_mounting(mount_number(paths[i]));
        int result = get_fact(state, disk_facts[i], "0", &fact);
        if (result < 0)
            return result;
        uint64_t last = strtoull(fact, NULL, 10);
        state->machine_restarted |= last && mounting && last != mounting;
    }
    return 0;
}

static int save_disks(struct state *state)
{
    /* First, so that a restart is still known if this server dies before it has recovered. */
    int result = state->machine_restarted ? set_fact(state, "boot", "earlier") : 0;
    for (size_t i = 0; result == 0 && i < COUNT_OF(disk_facts); i++) {
        AUTO_FREE char *fact = xasprintf("%" PRIu64, state->writer->mountings[i]);
        result = set_fact(state, disk_facts[i], fact);
    }
    return result;
}

static int load_facts(struct state *state, const char *source, struct error *error)
{
    AUTO_BUFFER struct buffer boot = {0};
    AUTO_FREE char *last_boot = NULL;
    AUTO_FREE char *last_source = NULL;
    int64_t unfinished = 0;
    int result = read_file(BOOT_ID_PATH, 100, &boot);
    if (result < 0 || boot.size == 0)
        return FAIL_CODE(error, result < 0 ? result : -ENODATA,
                         "cannot read %s, which tells a crash from a power cut", BOOT_ID_PATH);
    state->boot = buffer_take(&boot);
    if (get_fact(state, "instance", uuid_make(uuid_next_serial(0)).text, &state->instance) < 0 ||
        get_fact(state, "boot", state->boot, &last_boot) < 0 ||
        get_fact(state, "source", source, &last_source) < 0 || compare_disks(state, source) < 0 ||
        query_value(state->database,
                    "SELECT 1 AS value FROM outputs WHERE destination IS NULL LIMIT 1", NULL,
                    &unfinished) < 0)
        return FAIL(error, -EIO, "cannot use the state database in %s", state->path);
    state->machine_restarted |= !text_equals(last_boot, state->boot);
    /* A source that has been moved is no longer at its old path. */
    if (unfinished && !shared_state_is_inherited() && !text_equals(last_source, source) &&
        access(last_source, F_OK) == 0)
        return FAIL(error, -EBUSY,
                    "the state folder %s holds unfinished sink files of %s; mount that with it "
                    "first, or give another -o state=DIR",
                    state->path, last_source);
    return 0;
}

static int write_facts(struct state *state)
{
    const struct state_writer *writer = state->writer;
    int result = pwrite_all(writer->lock, writer->mountpoint, strlen(writer->mountpoint) + 1, 0);
    if (result < 0)
        return result;
    result = database_run(
        state->database, "INSERT OR IGNORE INTO facts (name, value) VALUES (?, ?), (?, ?)",
        PARAMETERS(TEXT("instance"), TEXT(state->instance), TEXT("boot"), TEXT(state->boot)));
    if (result < 0)
        return result;
    result = set_fact(state, "source", writer->source);
    if (result < 0 || (result = save_disks(state)) < 0)
        return result;
    result = database_sync(state->database);
    /* A folder that was just made must outlast a power cut too. */
    AUTO_FREE char *inside = path_join(state->path, ".");
    return result < 0 ? result : sync_ancestors(inside);
}

static int save_facts(struct state *state, struct error *error)
{
    struct shared_state_folder *shared = state->writer->shared;
    int result = shared->facts_saved ? 0 : write_facts(state);
    shared->facts_saved = result == 0;
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state folder %s", state->path)
                      : 0;
}

static int claim_folder(const struct state *state, int *directory, struct error *error)
{
    int result = open_folder(state, directory, error);
    return result < 0 ? result : take_lock(state, *directory, error);
}

static int resume_writing(struct state *state, struct error *error)
{
    AUTO_CLOSE int directory = -1;
    int result = state->writer->locked ? 0 : claim_folder(state, &directory, error);
    if (result < 0)
        return result;
    result = database_leave_stand_in(state->database, error);
    return result < 0 ? result : save_facts(state, error);
}

static void *await_room(void *argument)
{
    struct state *state = argument;
    int reported = 0;
    for (int64_t next = 0; !state->writer->stopping; sleep_ms(RETRY_MS)) {
        struct error error;
        int64_t started = monotonic_ms();
        if (started < next)
            continue;
        int result = resume_writing(state, &error);
        if (result == 0) {
            log_notice("the state folder %s has room again", state->path);
            break;
        }
        if (!is_full(result) && result != reported)
            log_error("%s", error.message);
        reported = result;
        next = started + (monotonic_ms() - started) * REST_FACTOR;
    }
    return NULL;
}

static int hold_folder(struct state *state, struct error *error)
{
    struct state_writer *writer = state->writer;
    struct shared_state_folder *shared = writer->shared;
    int result = 0;
    if (shared->directory)
        state->directory = shared->directory;
    else if ((result = open_folder(state, &state->directory, error)) < 0)
        return result;
    shared->directory = state->directory;
    if (!shared->lock)
        return take_lock(state, state->directory, error);
    writer->lock = shared->lock;
    writer->locked = true;
    return 0;
}

static int open_state(struct state *state, struct error *error)
{
    struct state_writer *writer = state->writer;
    AUTO_FREE char *database = path_join(state->path, "state.db");
    int result = hold_folder(state, error);
    if (result == 0)
        result = (writer->shared->facts_saved ? database_reopen
                                              : database_open)(database, &state->database, error);
    bool full = is_full(result);
    if (full)
        result = database_open_stand_in(database, &state->database, error);
    if (result < 0)
        return result;
    result = load_facts(state, writer->source, error);
    if (result < 0)
        return result;
    result = full ? -ENOSPC : save_facts(state, error);
    if (!is_full(result))
        return result;
    log_warning("the disk of the state folder %s is full. The mirror and the view work; offsets "
                "are saved, and the sink and overrides work, once there is room",
                state->path);
    thread_start(&writer->thread, "state", await_room, state);
    writer->started = true;
    return 0;
}

int state_open(const char *path, const char *source, const char *mountpoint,
               struct shared_state_folder *shared, struct state **state, struct error *error)
{
    struct state *made = NEW(struct state);
    *made =
        (struct state){.path = xstrdup(path), .directory = -1, .writer = NEW(struct state_writer)};
    made->writer->source = xstrdup(source);
    made->writer->mountpoint = xstrdup(mountpoint);
    made->writer->lock = -1;
    made->writer->shared = shared;
    int result = open_state(made, error);
    if (result < 0 && shared_state_is_inherited()) /* they stay open for the next try */
        made->directory = made->writer->lock = -1;
    if (result < 0)
        state_close(made);
    else
        *state = made;
    return result;
}

void state_claim_descriptors(const struct shared_state_folder *shared)
{
    shared_state_claim(shared->directory);
    shared_state_claim(shared->lock);
}

int state_mark_recovered(struct state *state)
{
    return state->machine_restarted ? set_fact(state, "boot", state->boot) : 0;
}

void state_close(struct state *state)
{
    if (!state)
        return;
    struct state_writer *writer = state->writer;
    writer->stopping = true;
    if (writer->started)
        thread_join(writer->thread);
    database_close(state->database);
    close_fd(&writer->lock);
    free(writer->source);
    free(writer->mountpoint);
    free(writer);
    close_fd(&state->directory);
    free(state->boot);
    free(state->instance);
    free(state->path);
    free(state);
}
