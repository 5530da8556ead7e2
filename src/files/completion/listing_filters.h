/* The files that a File Pulse connector's listing leaves out, and that are so never completed.
 * Never changes once built, so any thread may use it. */
#pragma once

#include <settlefs/strategy.h>

#include "config/config.h"
#include "files/strategies/builtin.h"

struct listing_filters;

/* NULL if `settings` say nothing of a listing. The functions below take that to leave nothing out.
 */
struct listing_filters *listing_filters_new(const struct config *config,
                                            const struct settings *settings, struct report *report);
void listing_filters_free(struct listing_filters *filters);

/* By the name alone. */
bool listing_filters_accept_name(const struct listing_filters *filters, const char *name);
/* Makes the strategy's `verdict` pending, and returns false, if the file is left out. */
bool listing_filters_apply(const struct listing_filters *filters, const struct settlefs_file *file,
                           struct settlefs_verdict *verdict);
/* For a file that its strategy has completed. Uses only its path, name and directory. */
enum hint listing_filters_judge_path(const struct listing_filters *filters,
                                     const struct settlefs_file *file);
