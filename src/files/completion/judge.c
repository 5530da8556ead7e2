#include "files/completion/judge.h"

#include "files/completion/plugin.h"
#include "files/strategies/builtin.h"

#define FURTHEST_DUE INT64_C(253402300799000) /* the end of the year 9999 */

struct judge {
    struct settlefs_strategy strategy;
    void *library; /* NULL if built in */
    void *data;
    path_judge *judge_path; /* or NULL */
    bool may_go_by_reads, goes_by_rotation;
};

struct judge *judge_new(const struct settlefs_strategy *strategy, void *library, void *data)
{
    struct judge *judge = NEW(struct judge);
    *judge = (struct judge){*strategy,
                            library,
                            data,
                            NULL,
                            library || strategy->should_complete == eof_strategy.should_complete,
                            strategy->should_complete == rotated_strategy.should_complete};
    return judge;
}

void judge_note_member(struct judge *judge, const struct judge *member)
{
    judge->may_go_by_reads |= member->may_go_by_reads;
    judge->goes_by_rotation |= member->goes_by_rotation;
}

bool judge_goes_by_rotation(const struct judge *judge)
{
    return judge->goes_by_rotation;
}

bool judge_may_go_by_reads(const struct judge *judge)
{
    return judge->may_go_by_reads;
}

void judge_free(struct judge *judge)
{
    if (!judge)
        return;
    if (judge->strategy.release)
        judge->strategy.release(judge->data);
    plugin_unload(judge->library);
    free(judge);
}

const char *judge_name(const struct judge *judge)
{
    return judge->strategy.name;
}

void judge_ask(const struct judge *judge, const struct settlefs_file *file,
               struct settlefs_verdict *verdict)
{
    *verdict = (struct settlefs_verdict){.state = SETTLEFS_PENDING, .due = SETTLEFS_NEVER};
    judge->strategy.should_complete(judge->data, file, verdict);
    verdict->reason[sizeof verdict->reason - 1] = '\0';
    if ((unsigned)verdict->state > SETTLEFS_INVALID)
        verdict_set(verdict, SETTLEFS_INVALID, "The strategy gave an unknown state.");
    else if (!verdict->reason[0])
        verdict_set(verdict, verdict->state, "The strategy gave no reason.");
    if (verdict->due < -FURTHEST_DUE || verdict->due > FURTHEST_DUE)
        verdict->due = SETTLEFS_NEVER;
    verdict->lasting &= verdict->state == SETTLEFS_COMPLETED;
}

bool judge_should_read(const struct judge *judge, const struct settlefs_file *file, bool usual)
{
    return judge->strategy.should_attempt_read
               ? judge->strategy.should_attempt_read(judge->data, file)
               : usual;
}

void judge_set_path_judge(struct judge *judge, path_judge *function)
{
    judge->judge_path = function;
}

bool judge_knows_paths(const struct judge *judge)
{
    return judge->judge_path != NULL;
}

enum hint judge_path(const struct judge *judge, const char *path, int64_t now)
{
    return judge->judge_path ? judge->judge_path(judge->data, path, now) : HINT_NONE;
}
