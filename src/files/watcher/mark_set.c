#include "files/watcher/mark_set.h"

#include <stdlib.h>

enum { STAMP_BITS = 32 - ANNOUNCED_MARK_BITS, FIRST_SIZE = 8 };
enum { STAMP_MASK = (1 << STAMP_BITS) - 1, MARK_MASK = (1 << ANNOUNCED_MARK_BITS) - 1 };

/* A cell of a table with linear probing. Free while its mark is 0. */
struct stamped_mark {
    uint32_t mark : ANNOUNCED_MARK_BITS, stamp : STAMP_BITS;
};

static uint32_t after(const struct mark_set *set, uint32_t at)
{
    return (at + 1) & (set->size - 1);
}

static uint32_t home_of(const struct mark_set *set, uint64_t key)
{
    return (uint32_t)key & (set->size - 1);
}

static void place(struct mark_set *set, const struct announced *announced, struct stamped_mark cell)
{
    uint32_t at = home_of(set, announced_key(announced, cell.mark));
    while (set->cells[at].mark)
        at = after(set, at);
    set->cells[at] = cell;
    set->count++;
}

static void rebuild(struct mark_set *set, const struct announced *announced, uint32_t size)
{
    struct mark_set old = *set;
    *set = (struct mark_set){.cells = xcalloc(size, sizeof *set->cells), .size = size};
    for (uint32_t at = 0; at < old.size; at++)
        if (old.cells[at].mark)
            place(set, announced, old.cells[at]);
    free(old.cells);
}

void mark_set_add(struct mark_set *set, const struct announced *announced, announced_mark mark,
                  unsigned stamp)
{
    if (set->count >= set->size / 4 * 3)
        rebuild(set, announced, set->size ? set->size * 2 : FIRST_SIZE);
    place(set, announced, (struct stamped_mark){mark & MARK_MASK, stamp & STAMP_MASK});
}

static struct stamped_mark vacate(struct mark_set *set, uint32_t at)
{
    struct stamped_mark cell = set->cells[at];
    set->cells[at].mark = 0;
    set->count--;
    return cell;
}

announced_mark mark_set_take(struct mark_set *set, const struct announced *announced,
                             const char *path)
{
    if (set->count == 0)
        return 0;
    uint64_t key = announced_key_of(path);
    uint32_t at = home_of(set, key);
    while (set->cells[at].mark && announced_key(announced, set->cells[at].mark) != key)
        at = after(set, at);
    if (!set->cells[at].mark)
        return 0;
    announced_mark mark = vacate(set, at).mark;
    /* The gap must not hide those behind it. */
    for (at = after(set, at); set->cells[at].mark; at = after(set, at))
        place(set, announced, vacate(set, at));
    return mark;
}

static void give_back(struct mark_set *set, struct announced *announced, uint32_t at)
{
    announced_set(announced, &(announced_mark){vacate(set, at).mark}, "", 0);
}

void mark_set_keep_stamped(struct mark_set *set, struct announced *announced, unsigned stamp)
{
    uint32_t before = set->count;
    for (uint32_t at = 0; at < set->size; at++)
        if (set->cells[at].mark && set->cells[at].stamp != (stamp & STAMP_MASK))
            give_back(set, announced, at);
    if (set->count < before)
        rebuild(set, announced, set->size);
}

void mark_set_clear(struct mark_set *set, struct announced *announced)
{
    for (uint32_t at = 0; at < set->size; at++)
        if (set->cells[at].mark)
            give_back(set, announced, at);
    free(set->cells);
    *set = (struct mark_set){0};
}
