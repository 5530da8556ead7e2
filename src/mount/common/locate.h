/* Finding a node's file again. Each use goes by its path and checks that it is still the same file,
 * which is also what makes the kernel's permission checks apply to the very file that is opened. */
#pragma once

#include "mount/common/vfs.h"

/* A node's file, found again. */
struct located {
    char *path; /* below the source */
    struct source_file file;
    bool by_name; /* else it is held or found through a handle, and has no `directory` */
    int source;
};

#define AUTO_LOCATED __attribute__((cleanup(located_close)))
#define LOCATED_NONE ((struct located){.file = {.directory = -1, .fd = -1}, .source = -1})

enum locate_flags {
    LOCATE_FD = 1,       /* an O_PATH descriptor is needed */
    LOCATE_ANY_NAME = 2, /* an open file will do, though it has lost its name underneath */
};

void located_close(struct located *located);
/* ESTALE if its name now leads elsewhere, which makes the kernel look it up again. */
int locate(struct vfs *vfs, struct node *node, unsigned flags, struct located *located);
/* Makes the kernel forget what it has cached about the file's other nodes. */
void refresh_twins(struct vfs *vfs, const struct node *node);
