/* An archive's manifests, which are enough to verify, restore and read it with no host.
 *
 * Each consumer of each state folder writes a chain of its own, and never rewrites one:
 *
 *   _manifests/HOST/CONSUMER-INSTANCE/00000002-5be1c0de7a3f9d41.jsonl
 *
 * The name has the manifest's number and the start of its own SHA-256. The first line is a heading
 * with the SHA-256 of the one before, so a gap shows. Each other line is a file. A file that was
 * sent again has a later line with the same id, and only that one counts. */
#pragma once

#include "base/json.h"
#include "base/os/rights.h"
#include "base/records/stamp.h"
#include "base/sha256.h"

#define MANIFESTS_NAME "_manifests"

/* Owns its strings. */
struct manifest_entry {
    char *path;   /* below the destination */
    char *source; /* below the source */
    char *log;
    uint64_t id;
    int64_t size, lines; /* of its content */
    int64_t stored_size;
    struct digest digest, stored_digest;
    bool is_converted;
    int64_t modified_ns;
    int64_t earliest, latest;  /* of its records; NEVER if they have no times */
    struct output_place place; /* for one of the sink, as in its stamp; else zeros */
    struct buffer rules;       /* likewise */
    uid_t owner;
    gid_t group;
    mode_t mode;
    struct way closed; /* the directories above it in the source that not all may list */
};

void manifest_entry_free(struct manifest_entry *entry);
#define AUTO_MANIFEST_ENTRY __attribute__((cleanup(manifest_entry_free)))
/* Takes in the stamp of that file, if it has one. */
void manifest_entry_add_stamp(struct manifest_entry *entry, int fd);
/* With a newline. */
NEVER_NULL char *manifest_entry_format(const struct manifest_entry *entry);
/* False also for a path that leads out of the archive. */
bool manifest_entry_parse(struct slice line, struct manifest_entry *entry);
/* Whether it may have records from `since` on and before `until`. One with no times goes by its
 * modification. */
bool manifest_entry_overlaps(const struct manifest_entry *entry, int64_t since, int64_t until);

struct manifest_heading {
    int64_t number;
    struct digest previous; /* not known for the first */
};

NEVER_NULL char *manifest_heading_format(const struct manifest_heading *heading);
/* ENOTSUP if it is of a later release, and EILSEQ if it is no heading. */
int manifest_heading_parse(struct slice line, struct manifest_heading *heading);

NEVER_NULL char *manifest_folder(const char *consumer, const char *instance);
NEVER_NULL char *manifest_path(const char *folder, int64_t number, const struct digest *digest);
bool manifest_is_named(const char *path);
