#include "mount/fuse/cells.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/os/thread.h"
#include "mount/fuse/connection.h"
#include "state/shared_state.h"

/* A request is read into a wide cell, whose pages are all present: a process that is being killed
 * gets no page fault served, and the kernel would then fail the request that it is copying. A short
 * one moves on to a narrow cell, which has only the pages it needs, so that few are wide. */
enum {
    REQUEST_ROOM = LARGEST_TRANSFER + 8192,
    LONGEST_NARROW = 16000,
    MOST_CELLS = 32768,
    SPARE_WIDE = 16,
    SPARE_NARROW = 64,
};
_Static_assert(sizeof(struct cell) + REQUEST_ROOM <= CELL_SIZE, "a request fits in its cell");
#define REGION_SIZE ((size_t)CELL_SIZE * (MOST_CELLS + 1))

/* The lowest bit of a request's number makes it that of an interrupt. */
#define INTERRUPT_BIT UINT64_C(1)

struct stack {
    struct cell **items;
    size_t count, capacity;
};

struct cells {
    int device;
    struct requests_head *head;
    struct stack inherited;
    ARRAY(uint64_t) awaited; /* their numbers */
    struct cell *inbox;      /* wide, or NULL */
    struct mutex lock;       /* for what follows, which are unused */
    struct stack wide, narrow, bare;
};

static struct cell *cell_at(const struct cells *cells, uint32_t index)
{
    return (void *)((char *)cells->head + (size_t)index * CELL_SIZE);
}

/* Keeps the compiler from moving stores across, since a kill may come between any two. */
static void set_length(struct cell *cell, uint32_t length)
{
    atomic_signal_fence(memory_order_seq_cst);
    cell->header.len = length;
    atomic_signal_fence(memory_order_seq_cst);
}

static void clear(struct cell *cell)
{
    set_length(cell, 0);
    memset(cell, 0, offsetof(struct cell, slot.notes));
}

static void strip(struct cells *cells, struct cell *cell)
{
    (void)munlock(cell, CELL_SIZE); /* a failure only keeps the memory */
    shared_state_discard(cell, CELL_SIZE);
    GUARD(&cells->lock);
    ARRAY_PUSH(&cells->bare, cell);
}

/* Asks for the request's interrupt to be sent again. The kernel does so if there has been one, says
 * EINVAL if there has not, and ENOENT if the request has had its answer or needs none. */
static bool kernel_awaits(int device, const struct fuse_in_header *request)
{
    const struct fuse_out_header again = {sizeof again, -EAGAIN, request->unique | INTERRUPT_BIT};
    return request->opcode != FUSE_INTERRUPT &&
           (write(device, &again, sizeof again) >= 0 || errno == EINVAL);
}

static int by_turn(const void *a, const void *b)
{
    return ORDER_OF((*(struct cell *const *)a)->slot.turn, (*(struct cell *const *)b)->slot.turn);
}

static void inherit(struct cells *cells, struct cell *cell)
{
    cell->slot.trimmed = true; /* in this process */
    ARRAY_PUSH(&cells->inherited, cell);
    ARRAY_PUSH(&cells->awaited, cell->header.unique);
}

static void take_over(struct cells *cells)
{
    struct cell *just_read = NULL;
    for (uint32_t index = cells->head->last; index > 0; index--) {
        struct cell *cell = cell_at(cells, index);
        if (cell->header.len == 0 || !kernel_awaits(cells->device, &cell->header)) {
            clear(cell);
            strip(cells, cell);
        } else if (cell->slot.turn == 0) {
            just_read = cell;
        } else {
            inherit(cells, cell);
        }
    }
    if (just_read && cells_await_answer(cells, just_read->header.unique)) { /* it had been copied */
        clear(just_read);
        strip(cells, just_read);
    } else if (just_read) {
        just_read->slot.turn = ++cells->head->turns;
        inherit(cells, just_read);
    }
    if (cells->inherited.count > 0)
        qsort(cells->inherited.items, cells->inherited.count, sizeof(struct cell *), by_turn);
}

struct cells *cells_new(int device)
{
    struct cells *cells = NEW(struct cells);
    cells->device = device;
    cells->head = shared_state_map(REGION_REQUESTS, REGION_SIZE);
    mutex_init(&cells->lock, LOCK_CELLS);
    take_over(cells);
    return cells;
}

void cells_free(struct cells *cells)
{
    if (!cells)
        return;
    shared_state_unmap(cells->head, REGION_SIZE);
    free(cells->inherited.items);
    free(cells->awaited.items);
    free(cells->wide.items);
    free(cells->narrow.items);
    free(cells->bare.items);
    free(cells);
}

struct cell *cells_inherited(const struct cells *cells, size_t position)
{
    return position < cells->inherited.count ? cells->inherited.items[position] : NULL;
}

bool cells_await_answer(const struct cells *cells, uint64_t unique)
{
    for (size_t i = 0; i < cells->awaited.count; i++)
        if (cells->awaited.items[i] == unique)
            return true;
    return false;
}

static struct cell *pop(struct cells *cells, struct stack *stack)
{
    GUARD(&cells->lock);
    return stack->count > 0 ? stack->items[--stack->count] : NULL;
}

static struct cell *take_narrow(struct cells *cells)
{
    struct cell *cell = pop(cells, &cells->narrow);
    if (!cell)
        cell = pop(cells, &cells->bare);
    return cell || cells->head->last == MOST_CELLS ? cell : cell_at(cells, ++cells->head->last);
}

static struct cell *take_wide(struct cells *cells)
{
    struct cell *cell = pop(cells, &cells->wide);
    if (cell)
        return cell;
    cell = take_narrow(cells);
    if (!cell)
        return NULL;
    for (size_t at = 0, page = (size_t)getpagesize(); at < CELL_SIZE; at += page)
        ((volatile char *)cell)[at] = 0;
    (void)mlock(cell, CELL_SIZE); /* against swapping, as far as this user's limit allows */
    return cell;
}

static struct cell *move_to_narrow(struct cells *cells, uint64_t turn)
{
    const struct fuse_in_header *header = &cells->inbox->header;
    const size_t start = sizeof header->len;
    struct cell *cell = header->len <= LONGEST_NARROW ? take_narrow(cells) : NULL;
    if (!cell)
        return NULL;
    memcpy((char *)&cell->header + start, (const char *)header + start, header->len - start);
    cell->slot.turn = turn;
    set_length(cell, header->len);
    set_length(cells->inbox, 0);
    return cell;
}

int cells_read(struct cells *cells, struct cell **cell)
{
    if (!cells->inbox)
        cells->inbox = take_wide(cells);
    if (!cells->inbox)
        return -ENOBUFS;
    ssize_t size =
        read(cells->device, (char *)cells->inbox + offsetof(struct cell, header), REQUEST_ROOM);
    if (size <= 0) {
        int result = size < 0 ? last_error() : -ENODEV;
        set_length(cells->inbox, 0);
        return result;
    }
    uint64_t turn = ++cells->head->turns;
    cells->head->counts[cells->inbox->header.opcode % OPCODES]++;
    *cell = move_to_narrow(cells, turn);
    if (*cell)
        return 0;
    *cell = cells->inbox;
    (*cell)->slot.turn = turn;
    cells->inbox = NULL;
    return 0;
}

static bool keep(struct cells *cells, struct stack *stack, size_t most, struct cell *cell)
{
    GUARD(&cells->lock);
    if (stack->count >= most)
        return false;
    ARRAY_PUSH(stack, cell);
    return true;
}

void cell_trim(struct cell *cell)
{
    size_t used = offsetof(struct cell, header) + cell->header.len;
    if (cell->slot.trimmed || cell->header.len <= LONGEST_NARROW)
        return;
    cell->slot.trimmed = true;
    (void)munlock(cell, CELL_SIZE); /* a failure only keeps the memory */
    shared_state_discard((char *)cell + used, CELL_SIZE - used);
}

void cells_release(struct cells *cells, struct cell *cell)
{
    bool wide = cell->header.len > LONGEST_NARROW;
    bool fit = !cell->slot.trimmed;
    clear(cell);
    if (!fit ||
        !keep(cells, wide ? &cells->wide : &cells->narrow, wide ? SPARE_WIDE : SPARE_NARROW, cell))
        strip(cells, cell);
}

uint64_t cells_count(const struct cells *cells, unsigned opcode)
{
    return cells->head->counts[opcode];
}
