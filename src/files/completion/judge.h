/* A judge is a strategy as configured for one rule. */
#pragma once

#include <settlefs/strategy.h>

#include "files/strategies/builtin.h"

struct judge;

/* Takes over `library`, which is NULL if it is built in, and `data`, which `configure` gave. */
NEVER_NULL struct judge *judge_new(const struct settlefs_strategy *strategy, void *library,
                                   void *data);
void judge_free(struct judge *judge);

/* For a judge that combines others. */
void judge_note_member(struct judge *judge, const struct judge *member);
bool judge_goes_by_rotation(const struct judge *judge);
/* Any plug-in may. */
bool judge_may_go_by_reads(const struct judge *judge);
const char *judge_name(const struct judge *judge);
/* Fills in all of `verdict`, whatever the strategy does. */
void judge_ask(const struct judge *judge, const struct settlefs_file *file,
               struct settlefs_verdict *verdict);
/* The strategy's own answer, or else `usual`. */
bool judge_should_read(const struct judge *judge, const struct settlefs_file *file, bool usual);
/* For a strategy that can judge a file by its path. */
void judge_set_path_judge(struct judge *judge, path_judge *function);
bool judge_knows_paths(const struct judge *judge);
enum hint judge_path(const struct judge *judge, const char *path, int64_t now);
