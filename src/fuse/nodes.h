/* The source's files as the kernel knows them, in the mirror and in the view.
 *
 * A node is a name, not an inode: hard links get one each, because their states can differ. It
 * holds no descriptor, so a large tree needs none and a deleted file's space is freed. Each use
 * finds the file again by its path and checks that it is still the same file, which is also what
 * makes the kernel's permission checks apply to the very file that is opened. */
#pragma once

#include "util/hash.h"
#include "vfs/common/vfs.h"

struct node_opens {
    struct list handles;
    unsigned writers;
    int backing_id; /* for passthrough; 0 if there is none */
    bool decided;   /* whether its opens use passthrough */
};

struct node {
    struct hash_link link; /* by device and inode number */
    /* Under the table's lock. */
    struct node *parent;
    char *name;
    uint64_t references;      /* the kernel's, and one for each child and each handle */
    struct node_opens *opens; /* NULL while it is not open */
    uint32_t birth;           /* a hash of its type and birth time */
    /* Hashes of its size and times when the kernel was last told them, and when it was last opened
     * in the view. */
    _Atomic uint32_t reported, cached;
    atomic_bool in_view, unlinked;
    char first_name[];
};

/* A node's file, found again. */
struct located {
    char *path; /* below the source */
    struct source_file file;
    bool by_name; /* else through a handle, and it has no `directory` */
    int source;
};

void located_close(struct located *located);
#define AUTO_LOCATED __attribute__((cleanup(located_close)))
#define LOCATED_NONE ((struct located){.file = {.directory = -1, .fd = -1}, .source = -1})

enum locate_flags {
    LOCATE_FD = 1,       /* an O_PATH descriptor is needed */
    LOCATE_ANY_NAME = 2, /* an open file will do, though it has lost its name underneath */
};

struct nodes *nodes_new(int source, const struct file_status *root);
/* `close_handle` gets those that are still open. */
void nodes_free(struct nodes *nodes, void (*close_handle)(struct handle *handle));

NEVER_NULL struct node *node_of(const struct filesystem *fs, fuse_ino_t id);
fuse_ino_t node_id(const struct filesystem *fs, const struct node *node);
struct node *nodes_view_root(const struct nodes *nodes);
bool nodes_is_root(const struct nodes *nodes, const struct node *node);

/* Finds or makes the node of `name`, with a reference. */
NEVER_NULL struct node *nodes_get(struct nodes *nodes, struct node *parent, const char *name,
                                  const struct file_status *status);
/* The same, but only if the kernel knows that name as that file. */
struct node *nodes_find(struct nodes *nodes, struct node *parent, const char *name,
                        const struct file_status *status);
void nodes_forget(struct nodes *nodes, struct node *node, uint64_t references);
void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name);
NEVER_NULL char *nodes_path(struct nodes *nodes, const struct node *node);

/* Held from before a rename in the source until its nodes have moved. */
pthread_mutex_t *nodes_renaming(struct nodes *nodes);
/* Held while a file is checked and taken out of the view, and while a writer's handle is added, so
 * that one of the two comes first. Several files share each. Taken before nodes_renaming. */
pthread_mutex_t *nodes_leaving(struct nodes *nodes, const struct file_status *status);
/* ESTALE if its name now leads elsewhere, which makes the kernel look it up again. */
int nodes_locate(struct nodes *nodes, struct node *node, unsigned flags, struct located *located);

void nodes_add_handle(struct nodes *nodes, struct handle *handle);
/* Returns the backing id that is no longer needed, or 0. */
int nodes_remove_handle(struct nodes *nodes, struct handle *handle);
/* The backing id that all opens of a node share. `make` is called for the first. */
int nodes_backing_id(struct nodes *nodes, struct node *node, int (*make)(void *context),
                     void *context);
bool nodes_is_open(struct nodes *nodes, const struct node *node);
/* Whether the file is open for writing under any of its names. */
bool nodes_has_writer(struct nodes *nodes, const struct node *node);
/* Makes the kernel forget what it has cached about the file's other nodes. */
void nodes_refresh_twins(struct filesystem *fs, const struct node *node);

uint32_t status_stamp(const struct stat *status);
