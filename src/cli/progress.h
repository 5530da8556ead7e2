/* One line on standard error that is rewritten as work goes on, if that is a terminal. */
#pragma once

void progress_show(const char *text);
void progress_clear(void);
