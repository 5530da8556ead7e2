#include "fuse/requests.h"

#include <stdatomic.h>

#include "os/thread.h"
#include "os/wakeup.h"
#include "time/clock.h"
#include "util/heap.h"

enum { CLOSE_PATIENCE_MS = 5000, LONGEST_PAUSE_MS = 50 };

struct request {
    struct requests *requests;
    struct fuse_in_header *header;
    uint64_t unique, turn;
    /* Only its thread's. */
    bool owns_header, parks, had_waiter, is_close;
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
    int wakeup;
    atomic_size_t parked, closes; /* spare most requests the lock */
    pthread_mutex_t lock;
    struct list all;
    struct list closing, behind_closes, slow, ready; /* queues */
    struct heap timers;
    uint64_t turns;
    unsigned slow_turns_left;
    bool stopping;
};

static _Thread_local struct request *current;

struct requests *requests_new(struct nodes *nodes, unsigned most_slow, int wakeup)
{
    struct requests *requests = NEW(struct requests);
    requests->nodes = nodes;
    requests->wakeup = wakeup;
    requests->slow_turns_left = most_slow;
    mutex_init(&requests->lock);
    return requests;
}

void requests_free(struct requests *requests)
{
    ASSERT(requests->all.count == 0);
    heap_free(&requests->timers);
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
    LIST_EACH (struct request, request, &requests->all, link)
        request->interrupted |= request->unique == interrupt->unique;
}

static void note_close(struct requests *requests, struct request *request)
{
    const struct node *node = nodes_find(requests->nodes, request->header->nodeid);
    if (!node)
        return;
    request->is_close = true;
    request->closes = node_area(node) == AREA_SINK ? CLOSES_IN_SINK : CLOSES_IN_SOURCE;
    request->file = node_file(node);
    requests->closes++;
    set_queue(request, &requests->closing);
}

struct request *requests_admit(struct requests *requests, struct fuse_in_header *header)
{
    struct request *request = xreallocarray(NULL, 1, sizeof *request);
    GUARD(&requests->lock);
    *request = (struct request){.requests = requests,
                                .header = header,
                                .unique = header->unique,
                                .turn = ++requests->turns,
                                .waiter = {.wake = wake_waiter},
                                .running = true};
    list_append(&requests->all, &request->link);
    if (header->opcode == FUSE_INTERRUPT)
        note_interrupt(requests, (const void *)(header + 1));
    if (header->opcode == FUSE_RELEASE)
        note_close(requests, request);
    return request;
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

struct fuse_in_header *request_enter(struct request *request)
{
    ASSERT(!current);
    current = request;
    request->parks = false;
    return request->header;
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
    if (!request->owns_header)
        request->header = (void *)xmemdup(request->header, request->header->len);
    request->owns_header = true;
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
    if (request->owns_header)
        free(request->header);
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
    if (requests->closes == 0)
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
        !charge_take(&current->retrying, allowance, current->header->uid))
        return -EAGAIN;
    if (current->retries++ == 0)
        current->first_retry = now;
    int64_t left = patience - (now - current->first_retry);
    GUARD(&requests->lock);
    if (left <= 0 || requests->stopping)
        return -ETIMEDOUT;
    int64_t pause = backoff_ms(current->retries, 1, LONGEST_PAUSE_MS);
    heap_set(&requests->timers, &current->timer, now + MIN(pause, left));
    return request_park();
}

struct waiter *request_waiter(void)
{
    bool had = current->had_waiter;
    current->had_waiter = true;
    return had ? NULL : &current->waiter;
}

uint64_t request_unique(void)
{
    return current->header->unique;
}

bool request_is_interrupted(void)
{
    GUARD(&current->requests->lock);
    return current->interrupted;
}
