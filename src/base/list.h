/* An intrusive doubly linked list. Lists and links start zeroed. */
#pragma once

#include "base/memory.h"

struct list_link {
    struct list_link *previous, *next;
};

struct list {
    struct list_link *first, *last;
    size_t count;
};

void list_append(struct list *list, struct list_link *link);
void list_remove(struct list *list, struct list_link *link);

static inline void *list_item(struct list_link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

#define LIST_ITEM(link, type, member) ((type *)list_item(link, offsetof(type, member)))
#define LIST_FIRST(list, type, member) LIST_ITEM((list)->first, type, member)

/* The body may remove `item`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration can have none */
#define LIST_EACH(type, item, list, member)                                                        \
    for (type *item = LIST_FIRST(list, type, member), *item##_next = NULL;                         \
         (item) && (item##_next = LIST_ITEM((item)->member.next, type, member), 1);                \
         (item) = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
