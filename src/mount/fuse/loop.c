#include "mount/fuse/loop.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/json.h"
#include "base/os/crash.h"
#include "base/os/credentials.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/time/clock.h"
#include "mount/fuse/handshake.h"
#include "mount/fuse/requests.h"

enum {
    WATCH_INTERVAL_MS = 2,

    HANDSHAKE_PATIENCE_MS = 10000,
    MOST_DRAINED = 10000,
    SPIN_NS = 50000,
    LONGEST_BRIEF_WRITE = 4096,
    HAND_OVER_PATIENCE_MS = 20,
};

struct worker {
    struct loop *loop;
    pthread_t thread;
    struct cell *cell; /* that it has just read */
    char *scratch;
    int pipe[2]; /* negative until it is needed */
    int pipe_room;
};

struct loop {
    struct loop_options options;
    struct requests *requests;
    int device, wakeup;
    atomic_bool stopping, ended, leaving;
    /* Only the listener's. */
    bool spins, may_spin;
    bool resumed; /* the last request had been parked */
    uint32_t last_caller;
    size_t drained;
    struct mutex lock; /* for what follows */
    pthread_cond_t watcher_needed, follower_needed, vacant;
    ARRAY(struct worker *) workers;

    uint64_t turns;
    size_t waiting; /* the watcher and its followers */
    bool listening, handed_over, watched, watcher_parked;
};

static const char *const opcode_names[OPCODES] = {
    [FUSE_LOOKUP] = "lookup", [FUSE_GETATTR] = "getattr", [FUSE_GETXATTR] = "getxattr",
    [FUSE_OPEN] = "open",     [FUSE_CREATE] = "create",   [FUSE_READ] = "read",
    [FUSE_WRITE] = "write",   [FUSE_READDIR] = "readdir", [FUSE_READDIRPLUS] = "readdirplus",
};

static _Thread_local struct worker *current_worker;

static void *run_worker(void *argument);

/* Without a new thread, requests only wait longer. */
static void add_worker(struct loop *loop)
{
    ASSERT_HELD(&loop->lock);
    if (loop->stopping || loop->workers.count >= (size_t)loop->options.max_threads)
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
        condition_wait(&loop->vacant, &loop->lock);
    loop->listening = true;
    loop->handed_over = false;
    if (loop->waiting == 0)
        add_worker(loop);
}

static bool is_reading(const struct loop *loop)
{
    return !loop->ended && !loop->leaving && loop->drained < MOST_DRAINED;
}

/* False if the device has nothing. */
static bool read_request(struct worker *worker)
{
    struct loop *loop = worker->loop;
    if (!is_reading(loop))
        return false;
    int result = cells_read(loop->options.cells, &worker->cell);
    if (result == 0) {
        loop->drained += loop->stopping;
        return true;
    }
    if (result == -ENOBUFS)
        sleep_ms(1);
    if (result == -EAGAIN || result == -EINTR || result == -ENOENT || result == -ENOBUFS)
        return false;
    if (result != -ENODEV)
        log_error("cannot read from the FUSE device: %s", error_text(result));
    loop->ended = true;
    wakeup_send(loop->options.ended);
    return false;
}

static struct request *admit(struct worker *worker)
{
    struct loop *loop = worker->loop;
    (void)atomic_load(&loop->options.connection->replies);
    loop->resumed = false;
    return requests_admit(loop->requests, worker->cell);
}

static void sleep_until(struct loop *loop, int64_t due)
{
    struct pollfd watches[] = {{.fd = is_reading(loop) ? loop->device : -1, .events = POLLIN},
                               {.fd = loop->wakeup, .events = POLLIN}};
    poll_until(watches, COUNT_OF(watches), due);
    if (watches[1].revents)
        wakeup_clear(loop->wakeup);
}

/* NULL when it is time to end. `queued` says that the request was waiting. */
static struct request *receive(struct worker *worker, bool *queued)
{
    struct loop *loop = worker->loop;
    int64_t since = 0;
    *queued = true;
    struct request *inherited = requests_take_inherited(loop->requests);
    if (inherited)
        return inherited;
    /* New requests and parked ones take turns. */
    if (loop->resumed && read_request(worker))
        return admit(worker);
    for (;; *queued = false) {
        int64_t due = NEVER;
        struct request *request = loop->leaving ? NULL : requests_resume(loop->requests, &due);
        loop->resumed = request != NULL;
        if (request)
            return request;
        if (read_request(worker)) {
            /* Spinning pays only while the next request comes sooner than a sleep would end. */
            loop->spins = loop->may_spin && (*queued || monotonic_ns() - since < SPIN_NS);
            return admit(worker);
        }
        if ((loop->stopping || loop->ended) && !requests_are_parked(loop->requests))
            return NULL;
        since = *queued ? monotonic_ns() : since;
        if (loop->spins && monotonic_ns() - since < SPIN_NS)
            sched_yield();
        else
            sleep_until(loop, due);
    }
}

static bool is_slow(uint32_t opcode)
{
    return opcode == FUSE_FSYNC || opcode == FUSE_FSYNCDIR || opcode == FUSE_FALLOCATE;
}

/* Waking another thread would take longer. */
static bool is_brief(const struct fuse_in_header *header)
{
    return header->opcode == FUSE_WRITE && header->len <= LONGEST_BRIEF_WRITE;
}

static void stop_listening(struct loop *loop, const struct fuse_in_header *header, bool queued)
{
    bool crowded =
        queued && header->pid != 0 && header->pid != loop->last_caller && !is_brief(header);
    loop->last_caller = header->pid ? header->pid : loop->last_caller;
    GUARD(&loop->lock);
    loop->listening = false;
    loop->turns++;
    loop->handed_over = crowded || is_slow(header->opcode);
    if (loop->handed_over || loop->watcher_parked)
        condition_signal(&loop->watcher_needed);
    loop->watcher_parked = false;
    if (loop->stopping)
        condition_broadcast(&loop->vacant);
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

static void process(const struct loop *loop, struct cell *cell)
{
    struct fuse_in_header *header = &cell->header;
    /* It has been noted, and libfuse would have the kernel repeat one for a parked request. */
    if (header->opcode == FUSE_INTERRUPT)
        return;
    if (request_is_guilty()) {
        const struct fuse_out_header refusal = {sizeof refusal, -EIO, header->unique};
        log_error("a request (kind %u) of process %u fails, because it crashes the server",
                  header->opcode, header->pid);
        (void)write_all(loop->device, &refusal, sizeof refusal); /* as in reply.h */
        return;
    }
    struct crash_mark mark;
    crash_mark(&mark, &cell->slot.crashes);
    handshake_serve(loop->options.connection, header);
    crash_unmark(&mark);
}

static bool serve_one(struct worker *worker)
{
    struct loop *loop = worker->loop;
    bool queued = false;
    become_listener(loop);
    struct request *request = receive(worker, &queued);
    if (!request) {
        GUARD(&loop->lock);
        loop->listening = false;
        condition_broadcast(&loop->vacant);
        return false;
    }
    struct cell *cell = request_enter(request);
    const struct fuse_in_header *header = &cell->header;
    const char *kind = opcode_names[header->opcode % OPCODES];
    /* A write to the mirror leaves the thread acting for its writer, who may well write again. */
    if (header->opcode != FUSE_WRITE)
        credentials_resume();
    bool resumed = loop->resumed;
    bool alone = request_goes_alone();
    if (!alone)
        stop_listening(loop, header, queued);
    log_debug("request %" PRIu64 "%s: %s (%u) of node %#" PRIx64 " by process %u",
              (uint64_t)header->unique, resumed ? " goes on" : "", kind ? kind : "other",
              header->opcode, (uint64_t)header->nodeid, header->pid);
    process(loop, cell);
    if (alone)
        stop_listening(loop, header, queued);
    request_leave();
    return true;
}

static void *run_worker(void *argument)
{
    struct worker *worker = current_worker = argument;
    /* Untouched pages cost nothing. */
    worker->scratch = xreallocarray(NULL, LARGEST_TRANSFER, 1);
    mutex_lock(&worker->loop->lock);
    worker->loop->waiting--;
    mutex_unlock(&worker->loop->lock);
    while (serve_one(worker))
        continue;
    close_pipe(worker);
    free(worker->scratch);
    return NULL;
}

static struct loop *new_loop(const struct loop_options *options)
{
    struct loop *loop = NEW(struct loop);
    cpu_set_t processors;
    loop->options = *options;
    loop->device = options->connection->slot->device;
    loop->wakeup = wakeup_new();
    loop->requests = requests_new(options->nodes, options->cells,
                                  (unsigned)options->max_threads / 2, loop->wakeup);
    loop->may_spin =
        sched_getaffinity(0, sizeof processors, &processors) == 0 && CPU_COUNT(&processors) > 1;
    mutex_init(&loop->lock, LOCK_FUSE_LOOP);
    condition_init(&loop->watcher_needed);
    condition_init(&loop->follower_needed);
    condition_init(&loop->vacant);
    return loop;
}

static bool await_handshake(const struct loop *loop)
{
    for (int64_t until = monotonic_ms() + HANDSHAKE_PATIENCE_MS; !loop->options.connection->greeted;
         sleep_ms(1))
        if (loop->ended || monotonic_ms() > until)
            return false;
    return true;
}

int loop_start(const struct loop_options *options, struct loop **started)
{
    if (fcntl(options->connection->slot->device, F_SETFL, O_NONBLOCK) < 0)
        return last_error();
    int result = handshake_resume(options->connection);
    if (result < 0)
        return result;
    struct loop *loop = new_loop(options);
    mutex_lock(&loop->lock);
    add_worker(loop);
    mutex_unlock(&loop->lock);
    if (!await_handshake(loop)) {
        loop_stop(loop);
        loop_free(loop);
        return -EPROTO;
    }
    *started = loop;
    return 0;
}

void loop_hand_over(struct loop *loop)
{
    loop->leaving = true;
    wakeup_send(loop->wakeup);
    for (int64_t until = monotonic_ms() + HAND_OVER_PATIENCE_MS;
         requests_are_running(loop->requests) && monotonic_ms() < until;)
        sleep_ms(1);
}

bool loop_stop(struct loop *loop)
{
    requests_stop(loop->requests);
    mutex_lock(&loop->lock);
    loop->stopping = true;
    condition_broadcast(&loop->watcher_needed);
    condition_broadcast(&loop->follower_needed);
    mutex_unlock(&loop->lock);
    wakeup_send(loop->wakeup);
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
    close_fd(&loop->wakeup);
    requests_free(loop->requests);
    free(loop->workers.items);
    free(loop);
}

json_t *loop_count_requests(struct loop *loop)
{
    json_t *counts = json_object();
    uint64_t total = 0;
    for (unsigned i = 0; i < OPCODES; i++)
        total += cells_count(loop->options.cells, i);
    json_put(counts, "total", json_integer((json_int_t)total));
    for (unsigned i = 0; i < OPCODES; i++)
        if (opcode_names[i])
            json_put(counts, opcode_names[i],
                     json_integer((json_int_t)cells_count(loop->options.cells, i)));
    return counts;
}
