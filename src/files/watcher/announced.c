#include "files/watcher/announced.h"

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os/log.h"
#include "state/shared_layouts.h"
#include "state/shared_state.h"

enum { MOST_MARKS = 1 << ANNOUNCED_MARK_BITS };

struct inherited_mark {
    uint64_t key __attribute__((packed));
    announced_mark mark; /* 0 once it is given out */
};

struct announced {
    struct announced_slot *slots;
    ARRAY(announced_mark) unused;
    ARRAY(struct inherited_mark) inherited; /* by key */
};

uint64_t announced_key_of(const char *path)
{
    return hash_text(path);
}

static int by_key(const void *a, const void *b)
{
    return ORDER_OF(((const struct inherited_mark *)a)->key,
                    ((const struct inherited_mark *)b)->key);
}

struct announced *announced_open(void)
{
    struct announced *announced = NEW(struct announced);
    struct announced_slot *slots = announced->slots =
        shared_state_map(REGION_ANNOUNCED, MOST_MARKS * sizeof *slots);
    for (announced_mark mark = (announced_mark)slots[0].value; mark > 0; mark--) {
        if (slots[mark].value)
            ARRAY_PUSH(&announced->inherited, ((struct inherited_mark){slots[mark].key, mark}));
        else
            ARRAY_PUSH(&announced->unused, mark);
    }
    if (announced->inherited.items)
        qsort(announced->inherited.items, announced->inherited.count, sizeof(struct inherited_mark),
              by_key);
    return announced;
}

void announced_close(struct announced *announced)
{
    shared_state_unmap(announced->slots, MOST_MARKS * sizeof *announced->slots);
    free(announced->unused.items);
    free(announced->inherited.items);
    free(announced);
}

uint64_t announced_key(const struct announced *announced, announced_mark mark)
{
    return announced->slots[mark].key;
}

uint64_t announced_get(const struct announced *announced, announced_mark mark)
{
    return mark ? announced->slots[mark].value : 0;
}

static announced_mark take_mark(struct announced *announced)
{
    if (announced->unused.count > 0)
        return announced->unused.items[--announced->unused.count];
    if (announced->slots[0].value + 1 == MOST_MARKS)
        log_fatal("out of memory");
    return (announced_mark)++announced->slots[0].value;
}

void announced_set(struct announced *announced, announced_mark *mark, const char *path,
                   uint64_t value)
{
    if (value == announced_get(announced, *mark))
        return;
    if (!*mark) {
        *mark = take_mark(announced);
        announced->slots[*mark].key = announced_key_of(path);
    }
    announced->slots[*mark].value = value;
    if (value)
        return;
    ARRAY_PUSH(&announced->unused, *mark);
    *mark = 0;
}

announced_mark announced_inherit(struct announced *announced, const char *path)
{
    if (!announced->inherited.items)
        return 0;
    struct inherited_mark *found =
        bsearch(&(struct inherited_mark){.key = announced_key_of(path)}, announced->inherited.items,
                announced->inherited.count, sizeof *found, by_key);
    announced_mark mark = found ? found->mark : 0;
    if (found)
        found->mark = 0;
    return mark;
}

void announced_end_inheritance(struct announced *announced)
{
    for (size_t i = 0; i < announced->inherited.count; i++)
        announced_set(announced, &announced->inherited.items[i].mark, "", 0);
    free(announced->inherited.items);
    memset(&announced->inherited, 0, sizeof announced->inherited);
}
