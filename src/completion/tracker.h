/* How far each file has been read, and whether it is still the file that was read. */
#pragma once

#include "completion/file_table.h"
#include "completion/source_file.h"

struct progress {
    int64_t offset;
    int64_t read_at; /* NEVER if no read has counted */
    bool read_to_end, modified_since_read, published;
    enum override override;
    uint64_t handled; /* the source_file_version for which on.completed has succeeded */
};

#define PROGRESS_NONE ((struct progress){.read_at = NEVER, .modified_since_read = true})

struct progress tracker_look(struct file_table *table, const struct source_file *file);
/* A file_greeter: lets a restored or renamed file find its row. */
void tracker_greet(struct file_table *table, const struct source_file *file);
/* Notes where a published file now is, and marks the file itself. */
int tracker_note_final_name(struct file_table *table, const struct source_file *file);

/* Counts a read of `size` bytes at `from`; `bytes` may be NULL. `file` is readable, and
 * its status is from before the read. True if the offset has just reached the end. */
bool tracker_note_read(struct file_table *table, const struct source_file *file, int64_t from,
                       const char *bytes, int64_t size, int64_t now);

/* These three have committed when they return. */
int tracker_note_truncation(struct file_table *table, const struct source_file *file);
int tracker_set_override(struct file_table *table, const struct source_file *file,
                         enum override override);
int tracker_set_published(struct file_table *table, const struct source_file *file);

void tracker_set_handled(struct file_table *table, const struct source_file *file,
                         uint64_t version);
