/* Reads in the background the files that are too large for the watcher to wait for. Owners take
 * turns, a slice at a time, and small files overtake large ones. Any thread may call. */
#pragma once

#include "base/bus.h"
#include "base/json.h"
#include "files/catalog/source_file.h"
#include "state/index_rows.h"

struct digester;

/* Publishes EVENT_CHANGED for a file when it has been read, and when that first fails. */
NEVER_NULL struct digester *digester_new(int source, struct bus *bus);
void digester_stop(struct digester *digester);
void digester_free(struct digester *digester);

enum digesting { DIGEST_COMING, DIGEST_FAILING, DIGEST_READY };

/* Has the file of this row read, under the name that it has now, or if it has no directory, by its
 * descriptor. Once it is ready, `content`, unless NULL, takes the result away, and `changed_ns` is
 * its trusted_ctime if that held throughout. */
enum digesting digester_ask(struct digester *digester, int64_t serial,
                            const struct source_file *file, struct content *content,
                            int64_t *changed_ns);
/* Drops what was read for this row; with 0, for all. */
void digester_cancel(struct digester *digester, int64_t serial);
/* Waits until every file has had a try, or until `deadline`, which is monotonic. */
void digester_await(struct digester *digester, int64_t deadline);
json_t *digester_describe(struct digester *digester);
