/* Copying a file so that it lasts. A call ends with ECANCELED once `stopping` is set. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/stat.h>

/* EBUSY if `from` has fewer bytes. */
int copy_bytes(int from, int to, int64_t size, const atomic_bool *stopping);
/* Gives the copy its original's owner, permissions and times, and syncs it. */
int copy_finish(int from, int to, const struct stat *status);
/* 1 if both have the same bytes, else 0. */
int copy_is_same(int a, int b, const atomic_bool *stopping);
