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

/* `remote` is what rclone_read reads from. The process ends with the calling thread, if not before.
 */
int rclone_start(const char *remote, struct rclone **rclone, struct error *error);
bool rclone_is_running(const struct rclone *rclone);
/* Makes every call under way fail. */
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
/* Hands the bytes of a remote file to `take`, until that returns false. */
int rclone_read(struct rclone *rclone, const char *path,
                bool (*take)(void *context, struct slice bytes), void *context,
                struct error *error);
