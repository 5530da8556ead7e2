/* A directory's entries, which can be read ahead while there is time. readdir cannot do that. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

struct dirents {
    int fd; /* borrowed */
    char *bytes;
    size_t start, end;
};

struct dirents dirents_of(int fd);
void dirents_free(struct dirents *dirents);

/* *entry is NULL at the end. It stays the next one until dirents_skip. */
int dirents_peek(struct dirents *dirents, const struct dirent64 **entry);
void dirents_skip(struct dirents *dirents);
int dirents_seek(struct dirents *dirents, off_t position);
/* A failure is left for dirents_peek to meet. */
void dirents_read_ahead(struct dirents *dirents);
