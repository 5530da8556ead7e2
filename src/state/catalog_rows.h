/* What is remembered of a source file. */
#pragma once

#include "base/os/files.h"
#include "state/database.h"

enum override { OVERRIDE_NONE, OVERRIDE_PENDING, OVERRIDE_COMPLETED };

/* Checksums of bytes that have been read; see files/catalog/fingerprint.h. */
struct fingerprint {
    uint32_t samples, tail;
};

struct catalog_row {
    struct file_id id;   /* the device is 0 on the source's own, whose number can change */
    uint64_t generation; /* a hash of the kernel's file handle; 0 if there is none */
    int64_t offset;
    struct fingerprint fingerprint;
    int64_t read_at;           /* NEVER if no read has counted */
    int64_t size, modified_ns; /* the file as it was at that read */
    int64_t changed_ns;        /* its ctime when it last matched this row; 0 to check again */
    int64_t published_size;    /* -1 unless the sink made it */
    uint64_t handled;          /* which completion on.completed has succeeded for; or 0 */
    uint64_t place;            /* a hash of the path at which it was last seen; or 0 */
    uint32_t stamp,
        content; /* of a marked file, to know a copy by; see files/catalog/recognition.h */
    enum override override;
};

int catalog_rows_load(struct database *database,
                      void (*take)(const struct catalog_row *row, void *context), void *context);
int catalog_row_save(struct database *database, const struct catalog_row *row);
int catalog_row_delete(struct database *database, struct file_id id);
