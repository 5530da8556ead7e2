/* The archives of a mount: writes their manifests, and checks a file there before retention takes
 * it here. Any thread may call. */
#pragma once

#include "ship/index/index.h"

struct archives;

/* A file that has just reached an archive. Borrows everything. */
struct archive_delivery {
    const struct file_row *row;
    const struct source_file *file; /* with the owner and mode that its copy has */
    int fd;                         /* open on it, or on its compressed copy */
    const struct way *way;
    const struct stored_copy *copy;
    const atomic_bool *stopping;
};

/* Keeps its line for the next manifest. Before it is acknowledged. */
int archive_note_delivery(struct index *index, uint64_t archive,
                          const struct archive_delivery *delivery);

/* Borrows all. Before the bus is in use. */
NEVER_NULL struct archives *archives_new(struct index *index, struct bus *bus,
                                         const char *instance);
/* After each change of the index's settings. */
void archives_renew(struct archives *archives);
/* Makes archives_confirm fail from now on. Both take NULL. */
void archives_stop_confirming(struct archives *archives);
void archives_free(struct archives *archives);

/* Has all that is delivered listed now, and waits for one try of that or until `deadline`, which is
 * monotonic. */
int archives_flush(struct archives *archives, int64_t deadline, struct error *error);

bool archives_are_in_use(struct archives *archives);
/* 0 if every archive that has acknowledged the file still has its bytes, and lists it. EAGAIN if it
 * is about to be listed, and EBUSY if it is owed again. One caller at a time. */
int archives_confirm(struct archives *archives, const struct source_file *file,
                     const struct file_row *row, struct error *error);

/* An array with each one's consumer, destination and folder, and the manifests that it should have.
 */
json_t *archives_describe(struct archives *archives);
/* Another, with the destination and line of each file as index_list_archived gives them. */
json_t *archives_list_files(struct archives *archives, const char *directory, const char *name,
                            int *failure);
/* Gives a consumer's member of the status the last failure with its manifests. */
void archives_describe_failures(struct archives *archives, json_t *consumers);
/* For a manifest's path or a file's id that the consumer's archive lacks: whether it will be sent
 * again. */
bool archives_rewrite(struct archives *archives, const char *consumer, const char *manifest);
bool archives_resend(struct archives *archives, const char *consumer, uint64_t id);
