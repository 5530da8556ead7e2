#include "state/schema.h"

#include "util/memory.h"

/* The columns are explained beside the structs that hold them, in this folder's headers. */
/* clang-format off */
static const char *const state_steps[] = {
    /* Format 1. */
    "CREATE TABLE facts (name BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;"

    "CREATE TABLE files (device INTEGER, inode INTEGER, birth INTEGER, generation INTEGER,"
    " read_offset INTEGER, samples INTEGER, tail INTEGER, read_at INTEGER, size INTEGER,"
    " modified INTEGER, changed INTEGER, override INTEGER, published_size INTEGER,"
    " handled INTEGER, PRIMARY KEY (device, inode)) WITHOUT ROWID;"

    "CREATE TABLE outputs (id INTEGER PRIMARY KEY AUTOINCREMENT, stage INTEGER, directory BLOB,"
    " temporary BLOB, identity INTEGER, destination BLOB, final_directory BLOB, name BLOB,"
    " other_name BLOB, compression INTEGER, framed INTEGER, kept INTEGER, unconfirmed INTEGER,"
    " error_directory BLOB, claimed_name BLOB);"

    "CREATE TABLE markers (destination BLOB, directory BLOB, name BLOB, deadline INTEGER,"
    " PRIMARY KEY (destination, directory)) WITHOUT ROWID;"

    "CREATE TABLE held (id INTEGER PRIMARY KEY, path BLOB, writer INTEGER, uid INTEGER,"
    " gid INTEGER, mode INTEGER, header BLOB);"
    "CREATE TABLE held_bytes (held INTEGER, position INTEGER, bytes BLOB,"
    " PRIMARY KEY (held, position));"

    "CREATE TABLE sink_directories (path BLOB PRIMARY KEY, uid INTEGER, gid INTEGER,"
    " mode INTEGER, attributes BLOB) WITHOUT ROWID;",

    /* Format 2. */
    /* The birth joins the key, since a row may still be wanted after its numbers have been reused. */
    "ALTER TABLE files RENAME TO old_files;"
    "CREATE TABLE files (device INTEGER, inode INTEGER, birth INTEGER, generation INTEGER,"
    " read_offset INTEGER, samples INTEGER, tail INTEGER, read_at INTEGER, size INTEGER,"
    " modified INTEGER, changed INTEGER, override INTEGER, published_size INTEGER,"
    " handled INTEGER, place INTEGER, stamp INTEGER, content INTEGER,"
    " PRIMARY KEY (device, inode, birth)) WITHOUT ROWID;"
    "INSERT INTO files (device, inode, birth, generation, read_offset, samples, tail,"
    " read_at, size, modified, changed, override, published_size, handled, place, stamp, content)"
    " SELECT device, inode, birth, generation, read_offset, samples, tail,"
    " read_at, size, modified, changed, override, published_size, handled, 0, 0, 0 FROM old_files;"
    "DROP TABLE old_files;"

    "CREATE TABLE shipments (path INTEGER, place INTEGER, uid INTEGER, version INTEGER,"
    " opened_at INTEGER, PRIMARY KEY (path, place, uid)) WITHOUT ROWID;"

    "ALTER TABLE held ADD attributes BLOB; ALTER TABLE held ADD flags INTEGER DEFAULT 1;"
    "ALTER TABLE held ADD backlog BLOB; ALTER TABLE held ADD position INTEGER;"
    "ALTER TABLE outputs ADD start_pattern BLOB; ALTER TABLE held ADD backlog_size INTEGER;"
    "ALTER TABLE outputs ADD label BLOB; ALTER TABLE outputs ADD link BLOB;"
    "CREATE TABLE headers (id INTEGER PRIMARY KEY, path BLOB UNIQUE, header BLOB);",

    /* Format 3. */
    "ALTER TABLE held ADD block_end INTEGER;",
};

static const char *const book_steps[] = {
    /* Format 1. The numbers of `state` are those of enum offer_state. */
    "CREATE TABLE consumers (number INTEGER PRIMARY KEY, name BLOB UNIQUE, bit INTEGER,"
    " acknowledged INTEGER DEFAULT 0, missed INTEGER DEFAULT 0);"

    "CREATE TABLE offers (serial INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, shown BLOB,"
    " place INTEGER, folder INTEGER, id INTEGER, file INTEGER, inode INTEGER, size INTEGER,"
    " modified INTEGER, likeness INTEGER, state INTEGER, packed INTEGER, marker INTEGER,"
    " kin INTEGER, owed INTEGER, stamp INTEGER, since INTEGER, expires INTEGER);"
    "CREATE INDEX by_place ON offers (place) WHERE state < 2;"
    "CREATE INDEX by_inode ON offers (inode, file);"
    "CREATE INDEX by_likeness ON offers (folder, likeness);"
    "CREATE INDEX by_id ON offers (id) WHERE kin;"
    "CREATE INDEX debts ON offers (serial) WHERE owed;"
    "CREATE INDEX debts_by_folder ON offers (folder, serial) WHERE owed;"
    "CREATE INDEX owed_markers ON offers (folder) WHERE marker AND owed;"
    "CREATE INDEX gone ON offers (state, since) WHERE state >= 2;"
    "CREATE INDEX cleared_by_expiry ON offers (expires) WHERE state = 1 AND owed = 0;"
    "CREATE INDEX cleared_by_age ON offers (modified) WHERE state = 1 AND owed = 0;"

    "CREATE TABLE names (place INTEGER PRIMARY KEY, id INTEGER, serial INTEGER);"
    "CREATE TABLE receipts (id INTEGER, consumer INTEGER, PRIMARY KEY (id, consumer)) WITHOUT ROWID;"
    "CREATE TABLE attempts (id INTEGER, consumer INTEGER, path BLOB, size INTEGER,"
    " PRIMARY KEY (id, consumer)) WITHOUT ROWID;",

    /* Format 2. */
    "ALTER TABLE consumers ADD scope INTEGER;",
};
/* clang-format on */

const struct schema state_schema = {state_steps, (int)COUNT_OF(state_steps)};
const struct schema book_schema = {book_steps, (int)COUNT_OF(book_steps)};
