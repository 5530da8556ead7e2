/* What the strategies all and any work on: a list of other judges. Their `release` frees it. */
#pragma once

#include "files/completion/judge.h"

struct combined;

NEVER_NULL struct combined *combined_new(void);
/* Takes over `member`. */
void combined_add(struct combined *combined, struct judge *member);
