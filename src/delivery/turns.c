#include "delivery/turns.h"

#include "util/assert.h"

struct lane {
    struct named key;
    struct list links;
};

static void join(struct turns *turns, struct turn *turn, struct lane_link *link, const char *key)
{
    struct lane *lane = hash_find_name(&turns->lanes, key);
    if (!lane) {
        lane = NEW(struct lane);
        hash_insert_name(&turns->lanes, &lane->key, key);
    }
    *link = (struct lane_link){.lane = lane, .turn = turn};
    list_append(&lane->links, &link->link);
}

static void unblock(struct turns *turns, struct turn *turn)
{
    if (!turn->blocked || turn->by_name.link.previous ||
        (turn->goes_last && turn->by_directory.link.previous))
        return;
    turn->blocked = false;
    heap_set(&turns->ready, &turn->position, turn->number);
}

static void leave(struct turns *turns, struct lane_link *link)
{
    struct lane *lane = link->lane;
    if (!lane)
        return;
    list_remove(&lane->links, &link->link);
    const struct lane_link *first = LIST_FIRST(&lane->links, struct lane_link, link);
    if (first) {
        unblock(turns, first->turn);
        return;
    }
    hash_remove_name(&turns->lanes, &lane->key);
    free(lane);
}

void turns_add(struct turns *turns, struct turn *turn, const char *directory, const char *name,
               bool goes_last)
{
    *turn = (struct turn){.number = ++turns->last_number, .goes_last = goes_last, .blocked = true};
    AUTO_FREE char *key = xasprintf("%s/%s", directory, name ? name : "");
    if (name)
        join(turns, turn, &turn->by_name, key);
    key[strlen(directory) + 1] = '\0';
    join(turns, turn, &turn->by_directory, key);
    unblock(turns, turn);
}

int64_t turns_ready_at(const struct turns *turns)
{
    return turns->ready.count > 0 ? INT64_MIN : heap_earliest(&turns->delayed);
}

static void end_delays(struct turns *turns, int64_t until)
{
    for (struct deadline *due; (due = heap_pop_due(&turns->delayed, until));)
        heap_set(&turns->ready, due, CONTAINER_OF(due, struct turn, position)->number);
}

struct turn *turns_take(struct turns *turns, int64_t now)
{
    end_delays(turns, now);
    struct deadline *first = heap_pop_due(&turns->ready, NEVER);
    return first ? CONTAINER_OF(first, struct turn, position) : NULL;
}

static bool is_taken(const struct turn *turn)
{
    return !turn->blocked && turn->position.position == 0;
}

void turns_retry(struct turns *turns, struct turn *turn, int64_t when)
{
    ASSERT(is_taken(turn));
    turn->number = ++turns->last_number;
    heap_set(&turns->delayed, &turn->position, when);
}

void turns_finish(struct turns *turns, struct turn *turn)
{
    ASSERT(is_taken(turn));
    leave(turns, &turn->by_name);
    leave(turns, &turn->by_directory);
}

bool turns_has_directory(const struct turns *turns, const char *directory)
{
    AUTO_FREE char *key = xasprintf("%s/", directory);
    return hash_find_name(&turns->lanes, key) != NULL;
}

void turns_hurry(struct turns *turns)
{
    end_delays(turns, NEVER);
}

void turns_free(struct turns *turns)
{
    HASH_EACH (struct lane, lane, &turns->lanes) {
        free(lane->key.name);
        free(lane);
    }
    hash_free(&turns->lanes);
    heap_free(&turns->ready);
    heap_free(&turns->delayed);
}
