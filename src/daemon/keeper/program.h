/* Turns the keeper into another program, with the same process id and descriptors. */
#pragma once

#include "daemon/keeper/protocol.h"

/* Notes where this program is installed. */
void program_locate(struct keeper_state *shared);
/* These two are for when there is no server. They return only if the program stays this one. */
void program_move_on(struct keeper_state *shared, char **words);
void program_fall_back(struct keeper_state *shared, char **words, const char *cause);
/* The first thing to do in the program that they have started. */
void program_settle_in(const struct keeper_state *shared);
