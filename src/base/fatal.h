/* The last words of a process that cannot go on. Allocates nothing. */
#pragma once

_Noreturn void log_fatal(const char *message);
/* In place of standard error. */
void log_fatal_to_syslog(void);
