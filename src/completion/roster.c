#include "completion/roster.h"

#include <stdatomic.h>

#include "os/estate.h"
#include "os/log.h"
#include "state/shared_layouts.h"
#include "util/hash.h"

enum { MOST_MARKS = 1 << ROSTER_MARK_BITS };

struct inherited_mark {
    uint64_t key __attribute__((packed));
    roster_mark mark; /* 0 once it is given out */
};

struct roster {
    struct roster_slot *slots;
    ARRAY(roster_mark) unused;
    ARRAY(struct inherited_mark) inherited; /* by key */
};

uint64_t roster_key_of(const char *path)
{
    return hash_text(path);
}

static int by_key(const void *a, const void *b)
{
    return ORDER_OF(((const struct inherited_mark *)a)->key,
                    ((const struct inherited_mark *)b)->key);
}

struct roster *roster_open(void)
{
    struct roster *roster = NEW(struct roster);
    struct roster_slot *slots = roster->slots =
        estate_map(REGION_ROSTER, MOST_MARKS * sizeof *slots);
    for (roster_mark mark = (roster_mark)slots[0].value; mark > 0; mark--) {
        if (slots[mark].value)
            ARRAY_PUSH(&roster->inherited, ((struct inherited_mark){slots[mark].key, mark}));
        else
            ARRAY_PUSH(&roster->unused, mark);
    }
    if (roster->inherited.items)
        qsort(roster->inherited.items, roster->inherited.count, sizeof(struct inherited_mark),
              by_key);
    return roster;
}

void roster_close(struct roster *roster)
{
    estate_unmap(roster->slots, MOST_MARKS * sizeof *roster->slots);
    free(roster->unused.items);
    free(roster->inherited.items);
    free(roster);
}

uint64_t roster_key(const struct roster *roster, roster_mark mark)
{
    return roster->slots[mark].key;
}

uint64_t roster_get(const struct roster *roster, roster_mark mark)
{
    return mark ? roster->slots[mark].value : 0;
}

static roster_mark take_mark(struct roster *roster)
{
    if (roster->unused.count > 0)
        return roster->unused.items[--roster->unused.count];
    if (roster->slots[0].value + 1 == MOST_MARKS)
        log_fatal("out of memory");
    return (roster_mark)++roster->slots[0].value;
}

void roster_set(struct roster *roster, roster_mark *mark, const char *path, uint64_t value)
{
    if (value == roster_get(roster, *mark))
        return;
    if (!*mark) {
        *mark = take_mark(roster);
        roster->slots[*mark].key = roster_key_of(path);
    }
    roster->slots[*mark].value = value;
    if (value)
        return;
    ARRAY_PUSH(&roster->unused, *mark);
    *mark = 0;
}

roster_mark roster_inherit(struct roster *roster, const char *path)
{
    if (!roster->inherited.items)
        return 0;
    struct inherited_mark *found =
        bsearch(&(struct inherited_mark){.key = roster_key_of(path)}, roster->inherited.items,
                roster->inherited.count, sizeof *found, by_key);
    roster_mark mark = found ? found->mark : 0;
    if (found)
        found->mark = 0;
    return mark;
}

void roster_end_inheritance(struct roster *roster)
{
    for (size_t i = 0; i < roster->inherited.count; i++)
        roster_set(roster, &roster->inherited.items[i].mark, "", 0);
    free(roster->inherited.items);
    memset(&roster->inherited, 0, sizeof roster->inherited);
}
