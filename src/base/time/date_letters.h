/* The letters of Java's date patterns, for reading and for writing by them. */
#pragma once

#include "base/time/date_pattern.h"

enum { MAX_DIGITS = 9 };

extern const char *const month_names[], *const weekday_names[], *const half_day_names[];

struct letter {
    const char *letters;
    enum date_field field;
    int digits, lowest, highest; /* no digits: not a number */
};

/* NULL if it is no letter of a field. */
const struct letter *find_letter(char c);
int run_length(const char *pattern);
bool letter_is_number(const struct letter *letter, int count);
/* Just past the quoted text that starts at `quote`; NULL if it does not end. */
const char *skip_quoted(const char *quote);
