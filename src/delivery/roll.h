/* How the hosts that share a destination tell each other how far they are. Each keeps one empty
 * file in a folder there, named HOST@TIME: it has delivered all of its files for the directories
 * whose deadline is TIME, in milliseconds, or earlier. */
#pragma once

#include "delivery/contact.h"

struct roll {
    struct contact *contact;
    const char *folder;
    struct strings names; /* the caller's to free */
};

int roll_read(struct roll *roll, struct error *error);
/* As of that reading; 0 if the host has never signed. */
int64_t roll_time_of(const struct roll *roll, const char *host);
int roll_sign(const struct roll *roll, const char *host, int64_t time, struct error *error);
