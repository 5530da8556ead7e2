/* The copy by which a file moves to another file system. Both calls end with ECANCELED once
 * `stopping` is set. */
#pragma once

#include <stdatomic.h>

#include "catalog/source_file.h"

/* Makes `name` a durable copy with the file's owner, permissions and times. */
int copy_make(const struct source_file *file, int directory, const char *name,
              const atomic_bool *stopping);
/* 1 if `name` has the file's bytes and modification time, else 0. */
int copy_is_there(const struct source_file *file, int directory, const char *name,
                  const atomic_bool *stopping);
