/* Removing and renaming the source's names. */
#pragma once

#include "mount/common/locate.h"

/* A name that is about to be removed, replaced or moved. */
struct subject {
    struct vfs *vfs;
    struct node *parent, *node; /* no node: there is no such name */
    struct located directory;
    char *path;
    struct source_file file;
};

#define AUTO_SUBJECT __attribute__((cleanup(subject_close)))

typedef int subject_remover(fuse_req_t request, const struct subject *subject);
typedef int subject_mover(fuse_req_t request, const struct subject *from, const struct subject *to,
                          unsigned flags);

void subject_close(struct subject *subject);
/* The kernel has checked permissions, the sticky bit's among them, for the file it knows by that
 * name. If another is there now, it must look again. */
int find_subject(struct subject *subject, struct vfs *vfs, fuse_ino_t parent, const char *name);
int rename_subjects(fuse_req_t request, const struct subject *from, const struct subject *to,
                    unsigned flags);
/* Before a removal, so that a repeat of the request can tell that it has happened. */
void note_removal(const struct subject *subject);
int unlink_subject(fuse_req_t request UNUSED, const struct subject *subject);
/* Finds the name, has `act` remove it, and replies. */
void serve_removal(fuse_req_t request, fuse_ino_t parent, const char *name, subject_remover *act);
void source_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name);
/* Finds both names, has `act` rename, and replies. Only the mirror takes new names. */
void serve_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                  const char *new_name, unsigned flags, subject_mover *act);
