#include "state/schema.h"

#include "state/file_rows.h"
#include "state/shipment_rows.h"
#include "state/sink_rows.h"
#include "util/memory.h"

/* The columns are explained beside the structs that hold them, in this folder's headers. */
/* clang-format off */
const char *const schema_steps[] = {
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

    FILE_ROWS_FORMAT_2 SHIPMENT_ROWS_FORMAT_2 SINK_ROWS_FORMAT_2,
};
/* clang-format on */

const int schema_version = (int)COUNT_OF(schema_steps);
