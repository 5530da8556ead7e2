/* What consumer.sink has routed. A *text* is what a program wrote to one file. Its copies, packed
 * or not, hold the same text, and so share one position: whichever has the next bytes gives them.
 */
#pragma once

#include "base/records/position.h"
#include "state/database.h"

/* Owns what it points to. */
struct text_row {
    int64_t id; /* 0 for none */
    char *log;
    struct buffer head;  /* its first POSITION_WINDOW bytes */
    struct position end; /* of the longest file that has held it */
    /* These are committed with the records; see held_row. */
    int64_t routed;
    struct buffer header;
    unsigned flags;
};

/* A file that holds a text, or did. Owns what it points to. */
struct followed_row {
    int64_t id;        /* 0 for none */
    uint64_t identity; /* 0 once it has been truncated */
    uint64_t version;
    char *path, *log;
    uid_t owner;
    int64_t modified_ns;
    struct position end;
    bool is_packed;
    int64_t gone_ns; /* when it was found truncated or missing; or 0 */
    struct text_row text;
};

struct followed_rows {
    struct followed_row *items;
    size_t count, capacity;
};

void followed_row_free(struct followed_row *row);
#define AUTO_FOLLOWED_ROW __attribute__((cleanup(followed_row_free)))
void followed_rows_free(struct followed_rows *rows);
#define AUTO_FOLLOWED_ROWS __attribute__((cleanup(followed_rows_free)))

/* Leaves `row` alone if there is none. */
int followed_row_find(struct database *database, const char *consumer, uint64_t identity,
                      struct followed_row *row);
/* Those whose text has the first line of `head` and agrees with the rest; the furthest first. */
int followed_rows_alike(struct database *database, const char *consumer, struct slice head,
                        struct followed_rows *rows);
/* Some that are not known to be gone, with ids above `after`, in that order. */
int followed_rows_present(struct database *database, const char *consumer, int64_t after,
                          struct followed_rows *rows);
/* With its text, but for how far that is routed. Gives ids to those that have none. */
int followed_row_save(struct database *database, const char *consumer, struct followed_row *row);
/* `identity` is the row's own, or 0. */
int followed_row_note_gone(struct database *database, int64_t id, uint64_t identity,
                           int64_t gone_ns);
/* Deletes those that went before then, and the texts that they leave with no file. */
int followed_rows_forget(struct database *database, const char *consumer, int64_t gone_ns);
int text_row_save_routed(struct database *database, int64_t id, int64_t routed, struct slice header,
                         unsigned flags);
