/* A strategy, found by name and configured for one rule. */
#pragma once

#include <settlefs/strategy.h>

#include "config/config.h"

struct judge;

/* `key` is where `name` was given. NULL after reporting what is wrong. */
struct judge *judge_new(const char *name, enum key key, const struct config *config,
                        const struct settings *settings, struct report *report);
/* For all and any, while they are being configured: one judge for each of their members. */
struct judge *judge_new_member(const struct settlefs_settings *parent, size_t index);
size_t judge_member_count(const struct settlefs_settings *parent);
void judge_free(struct judge *judge);

const char *judge_name(const struct judge *judge);
/* Fills in all of `verdict`, whatever the strategy does. */
void judge_ask(const struct judge *judge, const struct settlefs_file *file,
               struct settlefs_verdict *verdict);
/* The strategy's own answer, or else `usual`. */
bool judge_should_read(const struct judge *judge, const struct settlefs_file *file, bool usual);
