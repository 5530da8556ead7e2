/* The server's side of the protocol with its keeper. */
#pragma once

#include "daemon/keeper/protocol.h"

/* The first thing that a new server does. `mask` is the one that the command was started with. */
void server_begin(struct keeper_state *shared, const sigset_t *mask);
/* Before shared_state_close_unclaimed. */
void server_claim_descriptors(const struct keeper_state *shared);
/* Says that the old program could not read what this one is about to write. */
void server_forgo_fallback(struct keeper_state *shared);
void server_tell(struct keeper_state *shared, enum news news);
/* Ends the process, and leaves everything as it is for the next. */
_Noreturn void server_leave(struct keeper_state *shared, const char *cause);
