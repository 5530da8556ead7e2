#include "files/strategies/combined.h"

#include "base/buffer.h"
#include "files/strategies/builtin.h"

struct combined {
    ARRAY(struct judge *) members;
};

static void release(void *data)
{
    struct combined *combined = data;
    for (size_t i = 0; i < combined->members.count; i++)
        judge_free(combined->members.items[i]);
    free(combined->members.items);
    free(combined);
}

struct combined *combined_new(void)
{
    return NEW(struct combined);
}

void combined_add(struct combined *combined, struct judge *member)
{
    ARRAY_PUSH(&combined->members, member);
}

/* How finished a state is. `all` takes its least finished member's, and `any` its most. */
static int rank(enum settlefs_state state)
{
    return state == SETTLEFS_COMPLETED ? 2 : state == SETTLEFS_PENDING;
}

static void adopt(struct settlefs_verdict *verdict, const struct judge *member,
                  const struct settlefs_verdict *theirs)
{
    verdict_set(verdict, theirs->state, "%s: %s", judge_name(member), theirs->reason);
}

static void all_complete(void *data, const struct settlefs_file *file,
                         struct settlefs_verdict *verdict)
{
    const struct combined *combined = data;
    int64_t latest = INT64_MIN;
    int64_t awaited = INT64_MIN;
    verdict_set(verdict, SETTLEFS_COMPLETED, "All of its strategies say so.");
    verdict->lasting = true;
    for (size_t i = 0; i < combined->members.count; i++) {
        struct settlefs_verdict theirs;
        judge_ask(combined->members.items[i], file, &theirs);
        if (rank(theirs.state) < rank(verdict->state))
            adopt(verdict, combined->members.items[i], &theirs);
        /* A member that waits for something else than time leaves no due time. */
        if (theirs.due != SETTLEFS_NEVER || theirs.state != SETTLEFS_COMPLETED)
            latest = MAX(latest, theirs.due);
        if (theirs.due != SETTLEFS_NEVER)
            awaited = MAX(awaited, theirs.due);
        verdict->depends_on |= theirs.depends_on;
        verdict->lasting &= theirs.lasting;
    }
    if (awaited != INT64_MIN)
        note_awaited(file, awaited);
    verdict->due = latest == INT64_MIN ? SETTLEFS_NEVER : latest;
}

static void any_complete(void *data, const struct settlefs_file *file,
                         struct settlefs_verdict *verdict)
{
    const struct combined *combined = data;
    for (size_t i = 0; i < combined->members.count; i++) {
        struct settlefs_verdict theirs;
        judge_ask(combined->members.items[i], file, &theirs);
        if (i == 0 || rank(theirs.state) > rank(verdict->state))
            adopt(verdict, combined->members.items[i], &theirs);
        verdict->due = MIN(verdict->due, theirs.due);
        verdict->depends_on |= theirs.depends_on;
        verdict->lasting |= theirs.lasting;
    }
}

const struct settlefs_strategy all_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "all", .should_complete = all_complete, .release = release);
const struct settlefs_strategy any_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "any", .should_complete = any_complete, .release = release);
