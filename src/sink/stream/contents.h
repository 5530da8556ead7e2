/* Whether what was written can be cut into records. */
#pragma once

#include "sink/route/profile.h"

/* A control byte that neither lays text out nor colours it. */
static inline bool is_foreign_to_text(char byte)
{
    return (unsigned char)byte < ' ' && (byte < '\t' || byte > '\r') && byte != '\033';
}

/* Whether a file that starts so must be kept in one piece until it is closed. */
bool starts_as_binary(struct slice bytes);
/* Whether it is an archive of nothing, which a logger makes of a sink file that reads as empty.
 * Looks only at files of under 1 KiB. */
bool is_empty_archive(int fd, const char *name);
/* A quick look, which unpacks nothing: true if it is plainly no text. */
bool is_plainly_binary(int fd, const char *name);
/* 1 if it stays in one piece, with a `cause` if that is for a fault and else an empty one; 0 if it
 * can be cut. `was_whole` says that no one has taken it for text so far. What is packed is read to
 * its end. */
int stays_whole(const struct profile *profile, int fd, const char *name, bool was_whole,
                struct error *cause);
