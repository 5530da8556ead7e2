/* A strategy, found by name and configured for one rule. */
#pragma once

#include <settlefs/strategy.h>

#include "config/config.h"

struct instance;

/* `key` is where `name` was given. NULL after reporting what is wrong. */
struct instance *instance_new(const char *name, enum key key, const struct config *config,
                              const struct settings *settings, struct report *report);
/* For all and any, while they are being configured: one instance for each of their members. */
struct instance *instance_new_member(const struct settlefs_settings *parent, size_t index);
size_t instance_member_count(const struct settlefs_settings *parent);
void instance_free(struct instance *instance);

const char *instance_name(const struct instance *instance);
/* Fills in all of `verdict`, whatever the strategy does. */
void instance_judge(const struct instance *instance, const struct settlefs_file *file,
                    struct settlefs_verdict *verdict);
/* The strategy's own answer, or else `usual`. */
bool instance_should_read(const struct instance *instance, const struct settlefs_file *file,
                          bool usual);
