/* Leaving the terminal, and telling whoever started the daemon how it is doing. */
#pragma once

#include <stdbool.h>

/* Forks. The parent waits, and exits as background_detach says or as the child does. Returns, in
 * the child, a descriptor for background_detach. Call before any thread starts. */
int background_start(void);
/* Lets the parent exit with success. From here on, messages go to syslog. */
int background_detach(int *parent);
bool has_service_manager(void);
/* sd_notify, if systemd is listening. */
void notify_service_manager(const char *state);
