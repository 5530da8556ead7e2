/* One long-lived `rclone rcd`, spoken to on loopback under a random password. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct rclone;

/* Those that talking to rclone takes. */
int rclone_load_libraries(struct error *error);
/* Of the rclone on PATH. 1.65.2 is 6502. */
int rclone_find_version(int *version, struct error *error);

/* `remote` is what rclone_read reads from. The process ends with this one, if not before. */
int rclone_start(const char *remote, struct rclone **rclone, struct error *error);
/* False once it is interrupted. */
bool rclone_is_running(const struct rclone *rclone);
/* From now on, if it is interrupted in a transfer, it gets a moment to abort that at the store. */
void rclone_allow_aborts(struct rclone *rclone);
/* Makes every call fail, those under way within a second. */
void rclone_interrupt(struct rclone *rclone);
/* No call may be under way. */
void rclone_free(struct rclone *rclone);

/* A call that makes no progress for this long ends the process, and fails with ETIMEDOUT. It
 * holds for calls under way too. */
void rclone_set_patience(struct rclone *rclone, int64_t patience);

/* The rest is for several threads at once. */

/* Takes over `parameters`; `answer` may be NULL. ENOENT if rclone has not found what was named,
 * and E2BIG if its answer is too long. */
int rclone_call(struct rclone *rclone, const char *method, json_t *parameters, json_t **answer,
                struct error *error);
/* The same for a call that copies or sums a file of `size` bytes. */
int rclone_call_on_bytes(struct rclone *rclone, const char *method, json_t *parameters,
                         int64_t size, json_t **answer, struct error *error);

/* With a size of INT64_MAX, all from the offset on. */
struct byte_range {
    int64_t offset, size;
};

#define WHOLE_FILE ((struct byte_range){0, INT64_MAX})

/* Hands those bytes of a remote file to `take`, until that returns false. The path has no line
 * feed, and the range is not empty. ENOENT if there is no such file, and EACCES if there is one
 * that the store does not open. */
int rclone_read(struct rclone *rclone, const char *path, struct byte_range range,
                bool (*take)(void *context, struct slice bytes), void *context,
                struct error *error);
