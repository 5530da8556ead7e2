/* One long-lived `rclone rcd`, spoken to on loopback under a random password. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"
#include "util/json.h"

struct rclone;

/* Those that talking to rclone takes. */
int rclone_load_libraries(struct error *error);
/* The same, and that rclone is installed and new enough. */
int rclone_check(struct error *error);

/* The process ends with the calling thread, if not before. */
int rclone_start(struct rclone **rclone, struct error *error);
bool rclone_is_running(const struct rclone *rclone);
/* Makes every call under way fail. */
void rclone_interrupt(struct rclone *rclone);
/* No call may be under way. */
void rclone_free(struct rclone *rclone);

/* For several threads at once. Takes over `parameters`; `answer` may be NULL. */
int rclone_call(struct rclone *rclone, const char *method, json_t *parameters, json_t **answer,
                struct error *error);
