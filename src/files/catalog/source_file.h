/* A regular file of the source, as it was at one moment. */
#pragma once

#include "base/os/files.h"

/* Borrows everything, unless it came from source_file_find. */
struct source_file {
    const char *path; /* below the source */
    int directory;    /* its directory, or -1 */
    int fd;           /* any descriptor on it, or -1 */
    bool readable;    /* `fd` is open for reading */
    bool imagined;    /* a name given to explain: it opens as an empty file */
    bool unmarked;    /* its directory says that no file there bears the published mark */
    struct file_status status;
};

/* Opens both descriptors, which source_file_close closes, after a failure too. */
int source_file_find(int root, const char *path, struct source_file *file);
void source_file_close(struct source_file *file);
#define AUTO_SOURCE_FILE __attribute__((cleanup(source_file_close)))

/* A new descriptor for reading. ESTALE if the name now belongs to another file. */
int source_file_open(const struct source_file *file);
/* Differs between two files that have had the same inode number; 0 where that is not known. */
uint64_t source_file_generation(const struct source_file *file);
/* Differs between two files, and between two states of one file's content. Never 0. */
uint64_t source_file_version(const struct file_status *status);
/* False also where that cannot be known. */
bool source_file_has_writer(const struct source_file *file);
