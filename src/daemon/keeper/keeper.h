/* The keeper is the process that was started. It shares its table of descriptors with the server,
 * which does the work, so nothing is closed when that dies; and it starts the next.
 *
 * To restart a unit, systemd sends SIGUSR2, waits for the main process to end, and runs the command
 * again. So the keeper goes on as its own child, and serves throughout. The new command has it move
 * to the installed program, and names it to systemd as the main process. */
#pragma once

#include "daemon/keeper/protocol.h"

typedef int server_main(struct keeper_state *shared, void *context);

/* Returns an exit status: in each server what `serve` gave, and in the keeper that of the mount.
 * `words` is the whole command line, for the program that a restart moves to. */
int keeper_run(char **words, bool foreground, server_main *serve, void *context);
