#include "fuse/loop.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "fuse/handshake.h"
#include "os/credentials.h"
#include "os/thread.h"
#include "os/wakeup.h"

enum {
    REQUEST_ROOM = LARGEST_TRANSFER + 8192,
    WATCH_INTERVAL_MS = 2,
    CLOSE_PATIENCE_MS = 5000,
    HANDSHAKE_PATIENCE_MS = 10000,
    MOST_DRAINED = 10000,
    SPIN_NS = 50000,
    OPCODES = 64,
};

struct worker {
    struct loop *loop;
    pthread_t thread;
    char *request, *scratch;
    int pipe[2]; /* negative until it is needed */
    int pipe_room;
    struct list_link closing; /* while it serves a close */
    uint64_t turn;            /* of the request it serves */
    bool is_closing;
};

struct loop {
    struct filesystem *fs;
    int device, stop;
    atomic_bool stopping, ended;
    /* Only the listener's. */
    bool spins, may_spin;
    uint32_t last_caller;
    size_t drained;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t watcher_needed, follower_needed, closed;
    ARRAY(struct worker *) workers;
    struct list closing; /* by turn */
    uint64_t turns;
    size_t waiting; /* the watcher and its followers */
    bool listening, handed_over, watched, watcher_parked;
    uint64_t counts[OPCODES];
};

static _Thread_local struct worker *current_worker;

static void *run_worker(void *argument);

/* With the lock held. Without a new thread, requests only wait longer. */
static void add_worker(struct loop *loop)
{
    if (loop->stopping || loop->workers.count >= (size_t)loop->fs->options.max_threads)
        return;
    struct worker *worker = NEW(struct worker);
    *worker = (struct worker){.loop = loop, .pipe = {-1, -1}};
    credentials_resume();
    if (thread_try_start(&worker->thread, "fuse", run_worker, worker) < 0) {
        free(worker);
        return;
    }
    ARRAY_PUSH(&loop->workers, worker);
    loop->waiting++;
}

/* Returns when the device has been left alone for too long, or was handed over. */
static void watch_listener(struct loop *loop)
{
    while (!loop->stopping && (loop->listening || !loop->handed_over)) {
        uint64_t turns = loop->turns;
        bool woken = condition_wait_until(&loop->watcher_needed, &loop->lock,
                                          monotonic_ms() + WATCH_INTERVAL_MS);
        if (woken || loop->turns != turns)
            continue;
        if (!loop->listening)
            return;
        /* An idle mount does not wake. */
        for (loop->watcher_parked = true; loop->watcher_parked && !loop->stopping;)
            condition_wait(&loop->watcher_needed, &loop->lock);
    }
}

static void become_listener(struct loop *loop)
{
    GUARD(&loop->lock);
    if (loop->listening) {
        loop->waiting++;
        while (loop->watched && !loop->stopping)
            condition_wait(&loop->follower_needed, &loop->lock);
        loop->watched = true;
        watch_listener(loop);
        loop->watched = false;
        loop->waiting--;
        condition_signal(&loop->follower_needed);
    }
    while (loop->listening) /* only when stopping */
        condition_wait(&loop->closed, &loop->lock);
    loop->listening = true;
    loop->handed_over = false;
    if (loop->waiting == 0)
        add_worker(loop);
}

/* Returns the request's size; 0 when it is time to end. `queued` says that it was waiting. */
static size_t receive(struct worker *worker, bool *queued)
{
    struct loop *loop = worker->loop;
    int64_t since = 0;
    for (*queued = true; !loop->ended; *queued = false) {
        ssize_t size = read(loop->device, worker->request, REQUEST_ROOM);
        if (size > 0) {
            /* Spinning pays only while the next request comes sooner than a sleep would end. */
            loop->spins = loop->may_spin && (*queued || monotonic_ns() - since < SPIN_NS);
            return loop->stopping && ++loop->drained > MOST_DRAINED ? 0 : (size_t)size;
        }
        if (size == 0 || (errno != EAGAIN && errno != EINTR && errno != ENOENT)) {
            if (size < 0 && errno != ENODEV)
                log_error("cannot read from the FUSE device: %s", error_text(last_error()));
            loop->ended = true;
            wakeup_send(loop->fs->options.ended);
        }
        if (loop->stopping || loop->ended)
            break;
        since = *queued ? monotonic_ns() : since;
        if (loop->spins && monotonic_ns() - since < SPIN_NS) {
            sched_yield();
            continue;
        }
        struct pollfd watches[] = {{.fd = loop->device, .events = POLLIN},
                                   {.fd = loop->stop, .events = POLLIN}};
        poll_until(watches, COUNT_OF(watches), NEVER);
    }
    return 0;
}

static bool is_slow(uint32_t opcode)
{
    return opcode == FUSE_FSYNC || opcode == FUSE_FSYNCDIR || opcode == FUSE_FALLOCATE;
}

static bool could_see_a_close(uint32_t opcode)
{
    return opcode != FUSE_READ && opcode != FUSE_WRITE && opcode != FUSE_FLUSH &&
           opcode != FUSE_RELEASE && opcode != FUSE_RELEASEDIR && opcode != FUSE_FORGET &&
           opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

static bool is_behind_a_close(const struct worker *worker)
{
    const struct worker *first = LIST_FIRST(&worker->loop->closing, struct worker, closing);
    return first && first->turn < worker->turn;
}

static void stop_listening(struct worker *worker, const struct fuse_in_header *header, bool queued)
{
    struct loop *loop = worker->loop;
    bool crowded = queued && header->pid != 0 && header->pid != loop->last_caller;
    loop->last_caller = header->pid ? header->pid : loop->last_caller;
    GUARD(&loop->lock);
    loop->listening = false;
    loop->counts[header->opcode % OPCODES]++;
    worker->turn = ++loop->turns;
    worker->is_closing = header->opcode == FUSE_RELEASE;
    if (worker->is_closing)
        list_append(&loop->closing, &worker->closing);
    bool waits = could_see_a_close(header->opcode) && is_behind_a_close(worker);
    loop->handed_over = crowded || waits || is_slow(header->opcode);
    if (loop->handed_over || loop->watcher_parked)
        condition_signal(&loop->watcher_needed);
    loop->watcher_parked = false;
    if (loop->stopping)
        condition_broadcast(&loop->closed);
    for (int64_t until = waits ? monotonic_ms() + CLOSE_PATIENCE_MS : 0;
         waits && is_behind_a_close(worker);)
        waits = condition_wait_until(&loop->closed, &loop->lock, until);
}

void loop_close_took_effect(void)
{
    struct worker *worker = current_worker;
    if (!worker || !worker->is_closing)
        return;
    GUARD(&worker->loop->lock);
    worker->is_closing = false;
    list_remove(&worker->loop->closing, &worker->closing);
    condition_broadcast(&worker->loop->closed);
}

char *loop_scratch(void)
{
    return current_worker->scratch;
}

static void close_pipe(struct worker *worker)
{
    close_fd(&worker->pipe[0]);
    close_fd(&worker->pipe[1]);
    worker->pipe_room = 0;
}

const int *loop_pipe(size_t size)
{
    struct worker *worker = current_worker;
    int needed = (int)size + getpagesize(); /* the bytes may start inside a page */
    int left = 0;
    if (worker->pipe[0] >= 0 && (ioctl(worker->pipe[0], FIONREAD, &left) < 0 || left > 0))
        close_pipe(worker);
    if (worker->pipe[0] < 0 && pipe2(worker->pipe, O_CLOEXEC) < 0)
        return NULL;
    if (worker->pipe_room >= needed)
        return worker->pipe;
    int room = fcntl(worker->pipe[0], F_SETPIPE_SZ, needed);
    if (room < 0)
        return NULL;
    worker->pipe_room = room;
    return worker->pipe;
}

static bool serve_one(struct worker *worker)
{
    struct loop *loop = worker->loop;
    struct fuse_in_header *header = (void *)worker->request;
    bool queued = false;
    become_listener(loop);
    size_t size = receive(worker, &queued);
    if (size == 0) {
        GUARD(&loop->lock);
        loop->listening = false;
        condition_broadcast(&loop->closed);
        return false;
    }
    /* A write to the mirror leaves the thread acting for its writer, who may well write again. */
    if (header->opcode != FUSE_WRITE || is_sink_id(header->nodeid))
        credentials_resume();
    features_screen(loop->fs, header);
    stop_listening(worker, header, queued);
    fuse_session_process_buf(loop->fs->session,
                             &(struct fuse_buf){.size = size, .mem = worker->request});
    loop_close_took_effect();
    return true;
}

static void *run_worker(void *argument)
{
    struct worker *worker = current_worker = argument;
    /* Untouched pages cost nothing. */
    worker->request = xreallocarray(NULL, REQUEST_ROOM, 1);
    worker->scratch = xreallocarray(NULL, LARGEST_TRANSFER, 1);
    mutex_lock(&worker->loop->lock);
    worker->loop->waiting--;
    mutex_unlock(&worker->loop->lock);
    while (serve_one(worker))
        continue;
    close_pipe(worker);
    free(worker->request);
    free(worker->scratch);
    return NULL;
}

int loop_start(struct filesystem *fs)
{
    struct loop *loop = fs->loop = NEW(struct loop);
    cpu_set_t processors;
    loop->fs = fs;
    loop->device = fuse_session_fd(fs->session);
    loop->stop = wakeup_new();
    loop->may_spin =
        sched_getaffinity(0, sizeof processors, &processors) == 0 && CPU_COUNT(&processors) > 1;
    mutex_init(&loop->lock);
    condition_init(&loop->watcher_needed);
    condition_init(&loop->follower_needed);
    condition_init(&loop->closed);
    if (fcntl(loop->device, F_SETFL, O_NONBLOCK) < 0)
        return last_error();
    mutex_lock(&loop->lock);
    add_worker(loop);
    mutex_unlock(&loop->lock);
    for (int64_t until = monotonic_ms() + HANDSHAKE_PATIENCE_MS; !fs->features.ready; sleep_ms(1))
        if (loop->ended || monotonic_ms() > until)
            return -EPROTO;
    return 0;
}

bool loop_stop(struct loop *loop)
{
    mutex_lock(&loop->lock);
    loop->stopping = true;
    condition_broadcast(&loop->watcher_needed);
    condition_broadcast(&loop->follower_needed);
    mutex_unlock(&loop->lock);
    wakeup_send(loop->stop);
    for (size_t i = 0; i < loop->workers.count; i++) {
        thread_join(loop->workers.items[i]->thread);
        free(loop->workers.items[i]);
    }
    return loop->ended;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    close_fd(&loop->stop);
    free(loop->workers.items);
    free(loop);
}

json_t *loop_count_requests(struct loop *loop)
{
    static const char *const names[OPCODES] = {
        [FUSE_LOOKUP] = "lookup", [FUSE_GETATTR] = "getattr", [FUSE_GETXATTR] = "getxattr",
        [FUSE_OPEN] = "open",     [FUSE_CREATE] = "create",   [FUSE_READ] = "read",
        [FUSE_WRITE] = "write",   [FUSE_READDIR] = "readdir", [FUSE_READDIRPLUS] = "readdirplus",
    };
    json_t *counts = json_object();
    GUARD(&loop->lock);
    json_put(counts, "total", json_integer((json_int_t)loop->turns));
    for (size_t i = 0; i < OPCODES; i++)
        if (names[i])
            json_put(counts, names[i], json_integer((json_int_t)loop->counts[i]));
    return counts;
}
