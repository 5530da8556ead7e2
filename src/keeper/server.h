/* The server's side of the pact. */
#pragma once

#include "keeper/pact.h"

/* The first thing that a new server does. `mask` is the one that the command was started with. */
void server_begin(struct pact *pact, const sigset_t *mask);
/* Before estate_close_unclaimed. */
void server_claim_descriptors(const struct pact *pact);
/* Says that the old program could not read what this one is about to write. */
void server_forgo_fallback(struct pact *pact);
void server_tell(struct pact *pact, enum news news);
/* Ends the process, and leaves everything as it is for the next. */
_Noreturn void server_leave(struct pact *pact, const char *cause);
