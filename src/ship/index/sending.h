/* What the index knows of the files that settlefs itself takes to consumers, by a command or to a
 * destination. Any thread may call. */
#pragma once

#include "ship/index/index.h"

/* The last upload of a file that may have begun. */
struct attempt {
    char *path; /* below the destination, before any id is put in; NULL if there was none */
    int64_t size;
    struct digest digest; /* of the bytes that were sent; an earlier release noted none */
    bool is_converted;
};

/* The caller frees the path. */
int index_find_attempt(struct index *index, int consumer, const struct file_row *row,
                       struct attempt *attempt);
/* Durable when it returns. */
int index_note_attempt(struct index *index, int consumer, const struct file_row *row,
                       const struct attempt *attempt);
/* Adds the directories in which a destination has the files that lie beside `marker`. */
int index_list_places_beside(struct index *index, int consumer, const struct file_row *marker,
                             struct strings *directories);

/* A file is *failed* once it has had as many failures as its consumer has attempts. */

int index_note_failure(struct index *index, int consumer, const struct file_row *row);
bool index_has_failed(struct index *index, int consumer, const struct file_row *row);
/* Gives each failed file one more attempt. */
int index_retry_failed(struct index *index);
/* Adds `failed_files` to what index_describe gave. */
void index_describe_failed(struct index *index, json_t *consumers);

/* Up to `most` files that are owed and not failed, by modification time. One that is being read or
 * renamed has its place among them, though it is not in the outbox. EAGAIN during a pass, which may
 * yet find an older one. */
int index_list_oldest(struct index *index, int consumer, size_t most, struct file_rows *rows);

/* Stands for the files that the index has now. */
int64_t index_ticket(struct index *index);
/* 0 once those consumers have all of them, and until then EAGAIN. Any other failure, as when only
 * failed files are left, has a message. */
int index_check_sent(struct index *index, int64_t ticket, struct error *error);
