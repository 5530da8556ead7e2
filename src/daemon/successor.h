/* Before a restart, the installed program is run once to say whether it can take over. Every
 * release must go on understanding how it is asked. */
#pragma once

#include "daemon/daemon.h"

/* Comes first, with SHARED_STATE_VERSION, and is followed by the mount's own arguments. */
#define SUCCESSOR_OPTION "--can-take-over="

/* In the server. On success, the configuration that the program has read is staged. */
int successor_ask(const struct daemon *daemon, struct error *error);
/* In the program that is asked: whether it can read what it would inherit, and then the rest. */
bool successor_knows_version(const char *version);
enum exit_status successor_answer(struct mount_options *options);
