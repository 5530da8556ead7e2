/* The extended attributes of a file that is set aside. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define LABEL_PREFIX "user.sink."
#define LABEL_ORIGIN LABEL_PREFIX "origin"
#define LABEL_CAUSE LABEL_PREFIX "cause"
#define LABEL_HEADER LABEL_PREFIX "header"
#define LABEL_WHOLE LABEL_PREFIX "whole"
#define LABEL_RECORDS LABEL_PREFIX "records"

/* `records` is 0 if it is not known. A failure is only logged: the records matter more. */
void label_apply(int fd, struct slice label, int64_t records);
/* For a file that keeps its label in its row alone. */
void label_note_records(struct buffer *label, int64_t records);
/* Appends all of a file's attributes, packed. */
int label_read(int fd, struct buffer *label);
