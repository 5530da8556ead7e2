/* Where a consumer's destination gets a file, and under which name. */
#pragma once

#include "ship/consumer_config.h"
#include "state/index_rows.h"

/* Below the destination. The caller frees it. */
int destination_directory(const struct consumer *consumer, const struct file_row *row,
                          char **directory, struct error *error);
/* Its name in outboxes, less any compression, with `suffix` in place of its extension. Without a
 * suffix it keeps that. */
NEVER_NULL char *converted_name(const struct file_row *row, const char *suffix);
/* For a converter's input: it ends in the extensions of the file's format and compression, and has
 * no character that a program could take for a pattern or a quote. */
NEVER_NULL char *converter_input_name(const struct file_row *row);
NEVER_NULL char *converter_output_name(const struct file_row *row, const char *suffix);
/* Shortens `name` if need be. */
NEVER_NULL char *name_with_ending(const char *name, const char *ending);
