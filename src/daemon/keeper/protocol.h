/* What the keeper and its server tell each other, besides what they share in memory. They may be of
 * different releases, so a change here raises SHARED_STATE_VERSION. */
#pragma once

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "state/shared_layouts.h"
#include "state/shared_state.h"

/* Tells a program that a keeper has turned into it, and names the shared state's descriptor.
 * Earlier releases set it, so its name is fixed. */
#define SHARED_STATE_VARIABLE "SETTLEFS_ESTATE"

/* The value of NEWS_SIGNAL, from the server to the keeper. */
enum news { NEWS_SERVING, NEWS_RELOADING, NEWS_RELOADED, NEWS_STOPPING };
#define NEWS_SIGNAL SIGRTMIN
