#include "mount/fuse/requests.h"

#include <stdatomic.h>

#include "base/heap.h"
#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/time/clock.h"

enum {
    CLOSE_PATIENCE_MS = 5000,
    LONGEST_PAUSE_MS = 50,
    MANY_PARKED = 8,
    MOST_CRASHES = 2,
    MOST_DEATHS = 5,
    MOST_EXCUSED = 200
};

struct request {
    struct requests *requests;
    struct cell *cell;
    uint64_t unique, turn;
    /* Only its thread's. */
    bool repeated, parks, had_waiter, is_close;
    unsigned retries;
    int64_t first_retry, close_deadline;
    struct charge retrying;
    struct waiter waiter;
    /* Under the lock. */
    struct list_link link, queue_link;
    struct list *queue; /* the one that it is in, or NULL */
    struct deadline timer;
    bool running, woken, interrupted, has_slow_turn;
    enum closes closes; /* with `file`, what it waits for; or for a close, what it is */
    uint64_t file;
};

struct requests {
    struct nodes *nodes;
    struct cells *cells;
    int wakeup;
    int64_t longest_wait;         /* or NEVER */
    atomic_size_t parked, closes; /* spare most requests the lock */
    ARRAY(struct request *) inherited;
    size_t taken; /* of those, by the listener */
    struct mutex lock;
    struct list all;
    struct list closing, behind_closes, behind_locks, slow, ready; /* queues */
    struct heap timers;
    unsigned slow_turns_left;
    bool stopping;
};

static _Thread_local struct request *current;

void requests_free(struct requests *requests)
{
    ASSERT(requests->all.count == 0);
    heap_free(&requests->timers);
    free(requests->inherited.items);
    free(requests);
}

static void set_queue(struct request *request, struct list *queue)
{
    ASSERT_HELD(&request->requests->lock);
    if (request->queue)
        list_remove(request->queue, &request->queue_link);
    request->queue = queue;
    if (queue)
        list_append(queue, &request->queue_link);
}

static void wake(struct request *request)
{
    struct requests *requests = request->requests;
    heap_set(&requests->timers, &request->timer, NEVER);
    request->woken = true;
    set_queue(request, request->running ? NULL : &requests->ready);
    if (!request->running)
        wakeup_send(requests->wakeup);
}

static void wake_waiter(struct waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, waiter);
    GUARD(&request->requests->lock);
    wake(request);
}

static void note_interrupt(struct requests *requests, const struct fuse_interrupt_in *interrupt)
{
    LIST_EACH (struct request, request, &requests->all, link) {
        if (request->unique != interrupt->unique)
            continue;
        request->interrupted = true;
        if (request->queue == &requests->behind_locks)
            wake(request);
    }
}

static void note_close(struct requests *requests, struct request *request)
{
    const struct node *node = nodes_find(requests->nodes, request->cell->header.nodeid);
    if (!node)
        return;
    request->is_close = true;
    request->closes = node_area(node) == AREA_SINK ? CLOSES_IN_SINK : CLOSES_IN_SOURCE;
    request->file = node_file(node);
    requests->closes++;
    set_queue(request, &requests->closing);
}

struct request *requests_admit(struct requests *requests, struct cell *cell)
{
    struct request *request = xreallocarray(NULL, 1, sizeof *request);
    GUARD(&requests->lock);
    *request = (struct request){.requests = requests,
                                .cell = cell,
                                .unique = cell->header.unique,
                                .turn = cell->slot.turn,
                                .waiter = {.wake = wake_waiter},
                                .running = true};
    list_append(&requests->all, &request->link);
    if (cell->header.opcode == FUSE_INTERRUPT)
        note_interrupt(requests, (const void *)(&cell->header + 1));
    if (cell->header.opcode == FUSE_RELEASE)
        note_close(requests, request);
    return request;
}

/* Until such a rename has been finished, nodes may have names that the source no longer has. */
static bool is_halfway_rename(const struct cell *cell)
{
    return cell->slot.note &&
           (cell->header.opcode == FUSE_RENAME || cell->header.opcode == FUSE_RENAME2);
}

static void count_death(struct cell *cell)
{
    uint32_t file = atomic_exchange(&cell->slot.judging, 0);
    if (!file)
        return;
    struct fatal_file *place = cell->slot.fatal_files;
    for (size_t i = 1; i < FATAL_FILES && place->file != file; i++)
        if (cell->slot.fatal_files[i].file == file ||
            cell->slot.fatal_files[i].deaths < place->deaths)
            place = &cell->slot.fatal_files[i];
    if (place->file != file && place->deaths >= MOST_DEATHS)
        cell->slot.crashes += MOST_CRASHES; /* there are too many such files to tell apart */
    *place = (struct fatal_file){file, place->file == file ? place->deaths + 1 : 1};
}

static void admit_inherited(struct requests *requests, bool renames)
{
    struct cell *cell = NULL;
    for (size_t i = 0; (cell = cells_inherited(requests->cells, i)); i++) {
        if (is_halfway_rename(cell) != renames)
            continue;
        struct request *request = requests_admit(requests, cell);
        request->repeated = true;
        count_death(cell);
        ARRAY_PUSH(&requests->inherited, request);
    }
}

/* From Linux 6.15, a request that outlasts either of these ends the mount. Half leaves room for its
 * time in the kernel's queue, and for a takeover. */
static int64_t find_longest_wait(void)
{
    static const char *const settings[] = {"/proc/sys/fs/fuse/default_request_timeout",
                                           "/proc/sys/fs/fuse/max_request_timeout"};
    int64_t longest = NEVER;
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        AUTO_BUFFER struct buffer text = {0};
        int64_t seconds =
            read_file(settings[i], 100, &text) < 0 ? 0 : strtol(buffer_text(&text), NULL, 10);
        if (seconds > 0)
            longest = MIN(longest, seconds * 1000 / 2);
    }
    return longest;
}

struct requests *requests_new(struct nodes *nodes, struct cells *cells, unsigned most_slow,
                              int wakeup)
{
    struct requests *requests = NEW(struct requests);
    requests->nodes = nodes;
    requests->cells = cells;
    requests->wakeup = wakeup;
    requests->longest_wait = find_longest_wait();
    requests->slow_turns_left = most_slow;
    mutex_init(&requests->lock, LOCK_REQUESTS);
    admit_inherited(requests, true);
    admit_inherited(requests, false);
    return requests;
}

struct request *requests_take_inherited(struct requests *requests)
{
    return requests->taken < requests->inherited.count
               ? requests->inherited.items[requests->taken++]
               : NULL;
}

bool requests_are_running(struct requests *requests)
{
    GUARD(&requests->lock);
    return requests->all.count > requests->parked;
}

bool requests_are_parked(const struct requests *requests)
{
    return requests->parked > 0;
}

struct request *requests_resume(struct requests *requests, int64_t *due)
{
    *due = NEVER;
    if (!requests_are_parked(requests))
        return NULL;
    GUARD(&requests->lock);
    for (struct deadline *timer; (timer = heap_pop_due(&requests->timers, monotonic_ms()));)
        wake(CONTAINER_OF(timer, struct request, timer));
    *due = heap_earliest(&requests->timers);
    struct request *request = LIST_FIRST(&requests->ready, struct request, queue_link);
    if (!request)
        return NULL;
    set_queue(request, NULL);
    request->running = true;
    request->woken = false;
    requests->parked--;
    return request;
}

void requests_stop(struct requests *requests)
{
    GUARD(&requests->lock);
    requests->stopping = true;
}

struct cell *request_enter(struct request *request)
{
    ASSERT(!current);
    current = request;
    request->parks = false;
    return request->cell;
}

bool request_goes_alone(void)
{
    return is_halfway_rename(current->cell);
}

static void pass_on_slow_turn(struct request *request)
{
    struct request *next = LIST_FIRST(&request->requests->slow, struct request, queue_link);
    request->has_slow_turn = false;
    if (!next) {
        request->requests->slow_turns_left++;
        return;
    }
    next->has_slow_turn = true;
    wake(next);
}

static void park(struct request *request)
{
    struct requests *requests = request->requests;
    if (requests->parked >= MANY_PARKED)
        cell_trim(request->cell);
    GUARD(&requests->lock);
    request->running = false;
    requests->parked++;
    if (request->woken)
        set_queue(request, &requests->ready);
    wakeup_send(requests->wakeup);
}

static void finish(struct request *request)
{
    struct requests *requests = request->requests;
    mutex_lock(&requests->lock);
    ASSERT(!request->queue);
    list_remove(&requests->all, &request->link);
    if (request->has_slow_turn)
        pass_on_slow_turn(request);
    mutex_unlock(&requests->lock);
    charge_release(&request->retrying);
    cells_release(requests->cells, request->cell);
    free(request);
}

void request_leave(void)
{
    request_close_took_effect();
    (current->parks ? park : finish)(current);
    current = NULL;
}

int request_park(void)
{
    ASSERT(!current->parks && !current->is_close);
    current->parks = true;
    return PARKED;
}

static bool is_behind_a_close(const struct request *request)
{
    LIST_EACH (struct request, close, &request->requests->closing, queue_link)
        if (close->turn < request->turn &&
            ((close->closes & request->closes) || close->file == request->file))
            return true;
    return false;
}

int request_await_closes(enum closes closes, const struct node *node)
{
    struct requests *requests = current->requests;
    if (requests->closes == 0 || current->cell->slot.note)
        return 0;
    GUARD(&requests->lock);
    current->closes = closes;
    current->file = node ? node_file(node) : 0;
    if (!is_behind_a_close(current))
        return 0;
    if (!current->close_deadline)
        current->close_deadline = monotonic_ms() + CLOSE_PATIENCE_MS;
    if (monotonic_ms() >= current->close_deadline)
        return 0;
    set_queue(current, &requests->behind_closes);
    heap_set(&requests->timers, &current->timer, current->close_deadline);
    return request_park();
}

void request_close_took_effect(void)
{
    if (!current->is_close)
        return;
    struct requests *requests = current->requests;
    GUARD(&requests->lock);
    current->is_close = false;
    set_queue(current, NULL);
    requests->closes--;
    LIST_EACH (struct request, request, &requests->behind_closes, queue_link)
        if (!is_behind_a_close(request))
            wake(request);
}

int request_await_slow_turn(void)
{
    struct requests *requests = current->requests;
    GUARD(&requests->lock);
    if (current->has_slow_turn)
        return 0;
    if (requests->slow_turns_left == 0) {
        set_queue(current, &requests->slow);
        return request_park();
    }
    requests->slow_turns_left--;
    current->has_slow_turn = true;
    return 0;
}

int request_retry(int64_t patience, struct allowance *allowance)
{
    struct requests *requests = current->requests;
    int64_t now = monotonic_ms();
    if (allowance && !current->retrying.allowance &&
        !charge_take(&current->retrying, allowance, current->cell->header.uid))
        return -EAGAIN;
    if (current->retries++ == 0)
        current->first_retry = now;
    int64_t left = MIN(patience, requests->longest_wait) - (now - current->first_retry);
    GUARD(&requests->lock);
    if (left <= 0 || requests->stopping)
        return -ETIMEDOUT;
    int64_t pause = backoff_ms(current->retries, 1, LONGEST_PAUSE_MS);
    heap_set(&requests->timers, &current->timer, now + MIN(pause, left));
    return request_park();
}

/* The kernel's timeout runs on through a takeover, so the end of the wait is noted. */
static int64_t patience_for_lock(void)
{
    if (current->requests->longest_wait == NEVER)
        return NEVER;
    int64_t since = current->retries > 0 ? current->first_retry : monotonic_ms();
    int64_t until = since + current->requests->longest_wait;
    if (!request_recall(&until, sizeof until))
        request_note(&until, sizeof until);
    return until - since;
}

int request_await_unlock(uint64_t file, struct allowance *allowance)
{
    int result = request_is_interrupted() ? -EINTR : request_retry(patience_for_lock(), allowance);
    if (result != PARKED)
        return result == -EINTR ? result : -ENOLCK;
    GUARD(&current->requests->lock);
    current->file = file;
    set_queue(current, current->woken ? NULL : &current->requests->behind_locks);
    return PARKED;
}

void request_note_unlock(uint64_t file)
{
    struct requests *requests = current->requests;
    GUARD(&requests->lock);
    LIST_EACH (struct request, request, &requests->behind_locks, queue_link)
        if (request->file == file)
            wake(request);
}

bool request_is_guilty(void)
{
    const struct cell *cell = current->cell;
    return cell->slot.crashes >= cell->slot.excused_crashes + MOST_CRASHES ||
           cell->slot.excused_crashes >= MOST_EXCUSED;
}

bool request_begin_judging(uint64_t file, struct crash_mark *mark)
{
    struct cell *cell = current->cell;
    uint32_t judged = (uint32_t)file | 1;
    for (size_t i = 0; current->repeated && i < FATAL_FILES; i++)
        if (cell->slot.fatal_files[i].file == judged &&
            cell->slot.fatal_files[i].deaths >= MOST_DEATHS)
            return false;
    atomic_store_explicit(&cell->slot.judging, judged, memory_order_release);
    crash_mark(mark, &cell->slot.excused_crashes);
    return true;
}

void request_end_judging(struct crash_mark *mark)
{
    crash_unmark(mark);
    atomic_store_explicit(&current->cell->slot.judging, 0, memory_order_release);
}

bool request_is_repeated(void)
{
    return current->repeated;
}

void request_note(const void *note, size_t size)
{
    struct cell *cell = current->cell;
    uint32_t index = atomic_load_explicit(&cell->slot.note, memory_order_relaxed) % 2;
    ASSERT(size <= LARGEST_NOTE);
    if (note)
        memcpy(cell->slot.notes[index], note, size);
    atomic_store_explicit(&cell->slot.note, note ? index + 1 : 0, memory_order_release);
}

bool request_recall(void *note, size_t size)
{
    const struct cell *cell = current->cell;
    if (cell->slot.note)
        memcpy(note, cell->slot.notes[cell->slot.note - 1], size);
    return cell->slot.note != 0;
}

bool request_first_saw(bool fact)
{
    if (!request_recall(&fact, sizeof fact))
        request_note(&fact, sizeof fact);
    return fact;
}

void request_note_backing(int backing_id)
{
    if (current)
        current->cell->slot.backing_id = backing_id;
}

struct waiter *request_waiter(void)
{
    bool had = current->had_waiter;
    current->had_waiter = true;
    return had ? NULL : &current->waiter;
}

uint64_t request_unique(void)
{
    return current->unique;
}

uint32_t request_opcode(void)
{
    return current->cell->header.opcode;
}

uint64_t request_turn(void)
{
    return current->turn;
}

bool request_is_interrupted(void)
{
    GUARD(&current->requests->lock);
    return current->interrupted;
}
