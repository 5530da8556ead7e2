/* What the index knows of the files that settlefs itself takes to consumers, by a command or to a
 * destination. Any thread may call. */
#pragma once

#include "ship/index/index.h"

/* Stands for the files that the index has now. */
int64_t index_ticket(struct index *index);
/* 0 once those consumers have all of them, and until then EAGAIN or another failure. */
int index_check_sent(struct index *index, int64_t ticket);
