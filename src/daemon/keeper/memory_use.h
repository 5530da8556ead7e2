/* Keeps the keeper out of the way when memory is short. */
#pragma once

enum { OOM_SCORE_NEVER = -1000 };

/* The process's oom_score_adj. Only root may lower it, so setting it is a wish. */
int oom_score_read(void);
void oom_score_set(int counts);
/* Lets go of the pages of code that have been used so far. They come back when needed. */
void release_code_pages(void);
