/* How files start that are packed, or are UTF-16. */
#pragma once

#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"
#define UTF16_LITTLE_BOM "\xff\xfe"
#define UTF16_BIG_BOM "\xfe\xff"

/* For zlib: its largest window, and the header of gzip. */
enum { GZIP_WINDOW = 15 + 16 };
