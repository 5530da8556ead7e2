#include "state/schema.h"

#include "base/memory.h"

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

    /* Format 4. */
    "ALTER TABLE held ADD COLUMN routed_text INTEGER DEFAULT 0;"
    "ALTER TABLE outputs ADD record_rules BLOB;"
    "ALTER TABLE outputs ADD sequence INTEGER; ALTER TABLE outputs ADD number INTEGER;"
    "CREATE TABLE sequences (log INTEGER PRIMARY KEY, id INTEGER, last INTEGER, output INTEGER);"
    "CREATE TABLE unused_numbers (sequence INTEGER, number INTEGER, UNIQUE (sequence, number));"
    "CREATE TABLE output_areas (path BLOB PRIMARY KEY);"
    "CREATE TABLE sink_bookkeeping (path BLOB PRIMARY KEY, uid INTEGER, gid INTEGER,"
    " mode INTEGER, bytes BLOB);"
    "CREATE TABLE delivered_aside (id INTEGER PRIMARY KEY, destination BLOB, path BLOB, label BLOB);"
    "CREATE TABLE texts (id INTEGER PRIMARY KEY AUTOINCREMENT, key INTEGER, log BLOB, head BLOB,"
    " reach BLOB, routed INTEGER DEFAULT 0, header BLOB, flags INTEGER DEFAULT 0);"
    "CREATE INDEX texts_by_key ON texts (key);"
    "CREATE TABLE followed (id INTEGER PRIMARY KEY, consumer BLOB, identity INTEGER,"
    " version INTEGER, path BLOB, log BLOB, owner INTEGER, modified INTEGER, reach BLOB,"
    " is_packed INTEGER, gone INTEGER, text_id INTEGER);"
    "CREATE INDEX followed_by_identity ON followed (identity);"
    "CREATE INDEX followed_by_text ON followed (text_id);"
    "CREATE TABLE rotations (file INTEGER PRIMARY KEY, kind INTEGER, path BLOB, log BLOB);",
};

static const char *const index_steps[] = {
    /* Format 1. The numbers of `state` are those of enum file_row_state. */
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

    /* Format 3. A row from before it has no digest, and its old hash as its key. */
    "CREATE TABLE folders (number INTEGER PRIMARY KEY, path BLOB UNIQUE,"
    " is_renamed INTEGER DEFAULT 0);"
    "CREATE TABLE files (serial INTEGER PRIMARY KEY AUTOINCREMENT, folder INTEGER, name BLOB,"
    " shown BLOB, id INTEGER, file INTEGER, inode INTEGER, owner INTEGER DEFAULT 0, size INTEGER,"
    " modified INTEGER, changed INTEGER DEFAULT 0, digest BLOB, stored_digest BLOB,"
    " packing INTEGER, unpacked_size INTEGER, lines INTEGER, first_time INTEGER,"
    " last_time INTEGER, key INTEGER, trust INTEGER DEFAULT 0, state INTEGER,"
    " is_rewritten INTEGER DEFAULT 0,"
    " unread INTEGER DEFAULT 0, marker INTEGER, has_copy INTEGER, owed INTEGER, stamp INTEGER,"
    " since INTEGER, expires INTEGER, disk_size INTEGER, aged_from INTEGER, former BLOB);"
    "INSERT OR IGNORE INTO folders (path) SELECT directory_of(path) FROM offers;"
    "INSERT INTO files (serial, folder, name, shown, id, file, inode, size, modified, packing, key,"
    " state, marker, has_copy, owed, stamp, since, expires, disk_size, aged_from) SELECT serial,"
    " (SELECT number FROM folders WHERE path = directory_of(offers.path)), name_of(path), shown,"
    " id, file, inode, size, modified, packed, likeness, state, marker, kin, owed, stamp, since,"
    " expires, size, modified / 1000000 FROM offers;"
    "DELETE FROM sqlite_sequence WHERE name = 'files';"
    "UPDATE sqlite_sequence SET name = 'files' WHERE name = 'offers';"
    "DROP TABLE offers;"
    "CREATE INDEX by_name ON files (folder, name, state);"
    "CREATE INDEX by_inode ON files (inode, file, changed);"
    "CREATE INDEX by_key ON files (key, modified) WHERE key;"
    "CREATE INDEX by_id ON files (id) WHERE has_copy;"
    "CREATE INDEX debts ON files (owner, serial) WHERE owed;"
    "CREATE INDEX debts_by_folder ON files (folder, serial) WHERE owed;"
    "CREATE INDEX owed_markers ON files (folder) WHERE marker AND owed;"
    "CREATE INDEX vanished ON files (folder) WHERE state = 2;"
    "CREATE INDEX gone ON files (since) WHERE state = 3;"
    "CREATE INDEX cleared_by_expiry ON files (expires) WHERE state = 1 AND owed = 0;"
    "CREATE INDEX cleared_by_age ON files (aged_from) WHERE state = 1 AND owed = 0;"
    "CREATE INDEX held ON files (modified) WHERE state = 4;"
    "CREATE INDEX held_unread ON files (size) WHERE state = 4 AND unread;"
    "CREATE INDEX renamed ON folders (number) WHERE is_renamed;"

    /* What was sent, and how often the file has failed. A row may have only the latter. */
    "ALTER TABLE attempts ADD digest BLOB;"
    "ALTER TABLE attempts ADD is_converted INTEGER DEFAULT 0;"
    "ALTER TABLE attempts ADD failures INTEGER DEFAULT 0;"

    /* When a name was given, or last found in use; 0 if that is not known. */
    "ALTER TABLE names ADD used INTEGER DEFAULT 0;"
    "CREATE INDEX names_by_use ON names (used);"
    /* When it left the settings; 0 while it is there, and once it is forgotten. */
    "ALTER TABLE consumers ADD left_at INTEGER DEFAULT 0;"
    /* A manifest's line for each delivery to an archive; `manifest` is 0 until it is in one. */
    "CREATE TABLE archived (number INTEGER PRIMARY KEY, archive INTEGER, id INTEGER,"
    " serial INTEGER, manifest INTEGER DEFAULT 0, log BLOB, modified INTEGER, line BLOB);"
    "CREATE INDEX archived_by_id ON archived (id, archive);"
    "CREATE INDEX archived_by_log ON archived (log, modified);"
    "CREATE INDEX archived_by_manifest ON archived (archive, manifest);"
    /* Number 0 only says that the archive is known. */
    "CREATE TABLE manifests (archive INTEGER, number INTEGER, path BLOB, digest BLOB, heading BLOB,"
    " is_stored INTEGER, PRIMARY KEY (archive, number)) WITHOUT ROWID;"
    "CREATE INDEX unstored ON manifests (archive, number) WHERE NOT is_stored;"
    /* The path at which the consumer has the file. */
    "ALTER TABLE receipts ADD place BLOB;",
};
/* clang-format on */

const struct schema state_schema = {state_steps, (int)COUNT_OF(state_steps)};
const struct schema index_schema = {index_steps, (int)COUNT_OF(index_steps)};
