/* Answers the crier's requests with *props*: files and directories that exist for one rename. A
 * prop is no node, and the kernel may not cache its name, so nobody else ever meets one. */
#pragma once

#include "fuse/connection.h"
#include "vfs/inotify/crier.h"

struct stage;

NEVER_NULL struct stage *stage_new(void);
void stage_free(struct stage *stage);
const char *stage_wing(const struct stage *stage);

/* The one rename that is expected. */
struct scene {
    pid_t crier; /* 0 for none */
    enum cry cry;
    fuse_ino_t directory;
    const char *name;
    bool is_directory;
};

/* Borrows the name until the next call. */
void stage_set(struct stage *stage, struct scene scene);

/* Each is true if the request was part of the scene, and has been answered. Any thread may call. */
bool stage_look_up(struct stage *stage, fuse_req_t request, fuse_ino_t parent, const char *name);
bool stage_getattr(struct stage *stage, fuse_req_t request, fuse_ino_t id);
bool stage_rename(struct stage *stage, fuse_req_t request, fuse_ino_t parent,
                  fuse_ino_t new_parent);
