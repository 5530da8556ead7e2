/* What the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/time/timestamp.h"
#include "daemon/setup.h"

#define TEST(name) static void name(void **state UNUSED)

/* Runs its body with `row` pointing to each item of an array. */
#define EACH(row, array)                                                                           \
    for (__typeof__(&(array)[0]) row = (array); (row) < (array) + COUNT_OF(array); (row)++)

void assert_contains(const char *text, const char *part);
void assert_slice(struct slice found, const char *expected);

int64_t instant(const char *iso);

/* A configuration from the text of a file. Its errors are joined in *errors, if that is given, and
 * else fail the test. */
struct setup setup_from(const char *name, const char *text, char **errors);

/* A number below `limit`, the same for the same *seed. */
size_t random_below(uint64_t *seed, size_t limit);
