/* What the ledger in REGION_CATALOG holds. Both lists only ever grow at their ends. */
#pragma once

enum catalog_note {
    NOTE_UNSAVED_ROW, /* by a hash of the file's id */
    NOTE_SUSPECT = 3, /* by a hash of the file's id */
};

enum catalog_counter { COUNTER_COMMANDS_SUCCEEDED, COUNTER_COMMANDS_FAILED };
