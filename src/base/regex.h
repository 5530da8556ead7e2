/* PCRE2 patterns with a limit on backtracking. One pattern may be used by many threads. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { REGEX_MAX_GROUPS = 64 };

enum regex_mode { REGEX_SEARCH, REGEX_WHOLE };
enum regex_result { REGEX_NO_MATCH, REGEX_MATCH, REGEX_GAVE_UP };

struct regex;

int regex_new(const char *pattern, enum regex_mode mode, struct regex **regex, struct error *error);
void regex_free(struct regex *regex);
size_t regex_group_count(const struct regex *regex);
/* The number of a named group, or -1. */
int regex_group_number(const struct regex *regex, const char *name);
/* `groups`, unless NULL, gets the match and then each group; one that took no part has no data. */
enum regex_result regex_match(const struct regex *regex, struct slice text, struct slice *groups);
/* Appends `text` with every match replaced. The replacement is PCRE2's, where $1 and ${name} are
 * groups and $$ is a dollar. Fails if that is wrong, or would add more than `most` bytes. */
int regex_replace_all(const struct regex *regex, struct slice text, const char *replacement,
                      size_t most, struct buffer *out);
/* For a pattern of the program's own, which must match all of `text`, where speed does not matter.
 */
bool regex_matches_once(const char *pattern, struct slice text, struct slice *groups);
