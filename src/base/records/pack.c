/* A packed file is a chain of gzip members or zstd frames:
 *
 *     part, part, ...   about 1 MiB of whole records each, and at least one part
 *     table             in wrappers of up to 4,000 bytes
 *     footer            in a wrapper of its own
 *
 * A wrapper unpacks to nothing. In gzip it is an empty member with the bytes as the subfield "SF"
 * of its extra field, and in zstd a skippable frame. Numbers are little-endian, and times are
 * milliseconds since 1970, or 2^63 - 1 for none.
 *
 *     footer   8  the stored size of the table, with its wrappers
 *              4  the CRC-32 of the table, without them
 *              8  "settle", and the version, "01"
 *     table    4  flags, as below
 *              8  a hash of the zone's offsets around the file's times; 0 if no time needed it
 *              4  the size of the rules
 *                 the rules that the times were read by, as record_rules_save writes them
 *                 and for each part:
 *              4  its stored size
 *              4  its size
 *            3*8  its earliest time, its latest, and that of its first line
 *
 * A part starts where the one before it ends, and the table where the last does. So two files that
 * were joined with cat have no sound table, and are read like any other archive. */
#include "base/records/pack.h"

#include <libdeflate.h>
#include <sched.h>
#include <zlib.h>
#include <zstd.h>

#include "base/duration.h"
#include "base/fatal.h"
#include "base/hash.h"
#include "base/os/files.h"

#define FOOTER_MAGIC "settle01"
#define GZIP_WRAPPER_START "\x1f\x8b\x08\x04\0\0\0\0\0\xff"
#define GZIP_WRAPPER_END "\x03\0\0\0\0\0\0\0\0\0"
#define ZSTD_WRAPPER_START "\x53\x2a\x4d\x18"

enum {
    USED_ZONE = 1,
    USED_REFERENCE = 2,
    SPLITS_RECORD = 4, /* one was too large for a part, so its time may have been missed */
};

enum {
    PART_SIZE = 1 << 20,
    LARGEST_PART = 17 << 20, /* leaves room for the largest record of the sink */
    PIECE = 128 * 1024,
    WRAPPED_SIZE = 4000, /* DuckDB refuses a header of 32 KiB */
    FOOTER_SIZE = 20,
    TABLE_HEAD_SIZE = 16,
    ROW_SIZE = 32,
    LARGEST_TABLE = 64 << 20,
    FIRST_READ = 16 * 1024,
    FASTEST_GZIP_LEVEL = 4,
    GZIP_LEVEL = 6,
    SAMPLE_SIZE = 256 * 1024,
    PARTS_PER_SAMPLE = 64,
    ZSTD_LEVEL = 3,
};

static void add_number(struct buffer *out, uint64_t number, size_t size)
{
    for (size_t i = 0; i < size; i++)
        buffer_add_byte(out, (char)(number >> 8 * i));
}

static uint64_t take_number(struct slice *in, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number |= (uint64_t)(unsigned char)in->data[i] << 8 * i;
    *in = slice_from(*in, size);
    return number;
}

static size_t wrapper_start_size(enum packing packing)
{
    return packing == PACKING_GZIP ? sizeof GZIP_WRAPPER_START - 1 + 6
                                   : sizeof ZSTD_WRAPPER_START - 1 + 4;
}

static size_t wrapper_size(enum packing packing)
{
    return wrapper_start_size(packing) +
           (packing == PACKING_GZIP ? sizeof GZIP_WRAPPER_END - 1 : 0);
}

static void wrap(enum packing packing, struct slice bytes, struct buffer *out)
{
    while (bytes.size > 0) {
        const size_t size = MIN(bytes.size, (size_t)WRAPPED_SIZE);
        if (packing == PACKING_GZIP) {
            buffer_add(out, GZIP_WRAPPER_START, sizeof GZIP_WRAPPER_START - 1);
            add_number(out, size + 4, 2);
            buffer_add_text(out, "SF");
            add_number(out, size, 2);
            buffer_add(out, bytes.data, size);
            buffer_add(out, GZIP_WRAPPER_END, sizeof GZIP_WRAPPER_END - 1);
        } else {
            buffer_add_text(out, ZSTD_WRAPPER_START);
            add_number(out, size, 4);
            buffer_add(out, bytes.data, size);
        }
        bytes = slice_from(bytes, size);
    }
}

/* False unless `stored` is just what wrap would write. */
static bool unwrap(enum packing packing, struct slice stored, struct buffer *out)
{
    AUTO_BUFFER struct buffer again = {0};
    out->size = 0;
    for (struct slice rest = stored; rest.size > wrapper_size(packing);) {
        const size_t size = MIN(rest.size - wrapper_size(packing), (size_t)WRAPPED_SIZE);
        buffer_add(out, rest.data + wrapper_start_size(packing), size);
        rest = slice_from(rest, size + wrapper_size(packing));
    }
    wrap(packing, buffer_slice(out), &again);
    return slice_equals(buffer_slice(&again), stored);
}

/* Names would not do: "local" differs from host to host. */
static uint64_t mark_of_zone(zone_t zone, struct time_span times)
{
    const int64_t end = MIN(times.latest, INT64_C(200) * 366 * DAY) + 2 * DAY;
    uint64_t mark = 0;
    for (int64_t at = MIN(MAX(times.earliest, INT64_C(0)), end) - 2 * DAY; at < end;
         at = zone_next_change(zone, at, end))
        mark = hash_mix(hash_mix(mark, (uint64_t)at), (uint64_t)zone_offset(zone, at));
    return mark;
}

/* Cuts a file into parts, and notes their times. */
struct cutter {
    struct record_times *reader;
    struct buffer text; /* from the start of the part */
    size_t lines_end;   /* of those whose time has been read */
    size_t searched;    /* for the next line end */
    int64_t time;       /* of the last record */
    struct pack_part part;
    struct time_span times;
    unsigned flags;
    int (*take)(void *context, const struct pack_part *part, struct slice text); /* or NULL */
    void *context;
};

static void cutter_free(struct cutter *cutter)
{
    record_times_free(&cutter->reader);
    buffer_free(&cutter->text);
}

static int cutter_start(struct cutter *cutter, const struct record_rules *rules)
{
    cutter->time = cutter->part.first_time = NEVER;
    cutter->times = cutter->part.times = NO_TIME_SPAN;
    return record_times_new(rules, &cutter->reader, &(struct error){0});
}

static int end_part(struct cutter *cutter)
{
    const struct slice text = {buffer_slice(&cutter->text).data, cutter->lines_end};
    int result = cutter->take ? cutter->take(cutter->context, &cutter->part, text) : 0;
    time_span_add(&cutter->times, cutter->part.times.earliest);
    time_span_add(&cutter->times, cutter->part.times.latest);
    cutter->part.times = NO_TIME_SPAN;
    if (text.size > 0)
        buffer_drop_front(&cutter->text, text.size);
    cutter->searched -= text.size;
    cutter->lines_end = 0;
    return result;
}

/* That which ends at `searched`. */
static int take_line(struct cutter *cutter)
{
    const struct slice line = {cutter->text.data + cutter->lines_end,
                               cutter->searched - cutter->lines_end};
    const enum line_kind kind = record_times_read(cutter->reader, line, &cutter->time);
    if (cutter->lines_end >= PART_SIZE) {
        const bool starts_record = kind == LINE_TIMED || kind == LINE_OWN ||
                                   (kind == LINE_UNTIMED && cutter->time == NEVER);
        const bool must_end = cutter->searched > LARGEST_PART;
        if (must_end && kind == LINE_CONTINUES)
            cutter->flags |= SPLITS_RECORD;
        int result = starts_record || must_end ? end_part(cutter) : 0;
        if (result < 0)
            return result;
    }
    if (cutter->lines_end == 0)
        cutter->part.first_time = cutter->time;
    time_span_add(&cutter->part.times, cutter->time);
    cutter->lines_end = cutter->searched;
    return 0;
}

/* After `text` has grown. */
static int take_lines(struct cutter *cutter)
{
    const struct buffer *text = &cutter->text;
    while (cutter->searched < text->size) {
        const char *end =
            memchr(text->data + cutter->searched, '\n', text->size - cutter->searched);
        cutter->searched = end ? (size_t)(end - text->data) + 1 : text->size;
        if (!end && cutter->searched - cutter->lines_end < LARGEST_PART)
            return 0;
        if (end && record_times_row_goes_on(cutter->reader,
                                            (struct slice){text->data + cutter->lines_end,
                                                           cutter->searched - cutter->lines_end}))
            continue;
        cutter->flags |= end ? 0 : SPLITS_RECORD;
        int result = take_line(cutter);
        if (result < 0)
            return result;
    }
    return 0;
}

static int cutter_end(struct cutter *cutter)
{
    int result = cutter->lines_end < cutter->searched ? take_line(cutter) : 0;
    return result < 0 ? result : end_part(cutter);
}

static bool is_stopping(const atomic_bool *stopping)
{
    return stopping && *stopping;
}

static int cut_plain(struct cutter *cutter, int fd, const atomic_bool *stopping)
{
    for (int64_t offset = 0; !is_stopping(stopping);) {
        ssize_t size = pread_all(fd, buffer_reserve(&cutter->text, PIECE), PIECE, offset);
        if (size <= 0)
            return size < 0 ? (int)size : cutter_end(cutter);
        cutter->text.size += (size_t)size;
        offset += size;
        int result = take_lines(cutter);
        if (result < 0)
            return result;
    }
    return -ECANCELED;
}

static int cut_packed(struct cutter *cutter, int fd, struct unpack *unpack,
                      const atomic_bool *stopping)
{
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE);
    struct slice in = {piece, 0};
    struct error cause;
    for (int64_t offset = 0; !is_stopping(stopping);) {
        ssize_t size =
            unpack_some(unpack, &in, buffer_reserve(&cutter->text, PIECE), PIECE, &cause);
        cutter->text.size += (size_t)MAX(size, 0);
        int result = size < 0 ? (int)size : take_lines(cutter);
        if (result < 0)
            return result;
        if (size > 0)
            continue;
        if ((size = pread_all(fd, piece, PIECE, offset)) < 0)
            return (int)size;
        if (size == 0)
            return unpack_end(unpack, &cause) < 0 ? -EILSEQ : cutter_end(cutter);
        in = (struct slice){piece, (size_t)size};
        offset += size;
    }
    return -ECANCELED;
}

struct packer {
    const struct pack_request *request;
    struct packed *packed;
    struct libdeflate_compressor *gzip;
    ZSTD_CCtx *zstd;
    struct sha256 *sum;
    struct buffer out, rows;
};

static void set_gzip_level(struct packer *packer, int level)
{
    libdeflate_free_compressor(packer->gzip);
    if (!(packer->gzip = libdeflate_alloc_compressor(level)))
        log_fatal("out of memory");
}

/* The fastest that does as well as gzip -6, which differs from log to log. The margin is for what
 * a part loses by starting afresh. */
static void choose_gzip_level(struct packer *packer, struct slice sample)
{
    const size_t margin = 64;
    uLongf usual = compressBound(sample.size);
    char *out = buffer_reserve(&packer->out, usual);
    if (compress2((Bytef *)out, &usual, (const Bytef *)sample.data, sample.size, GZIP_LEVEL) !=
        Z_OK)
        log_fatal("out of memory");
    for (int level = FASTEST_GZIP_LEVEL; level <= GZIP_LEVEL; level++) {
        set_gzip_level(packer, level);
        if (level < GZIP_LEVEL &&
            libdeflate_deflate_compress(packer->gzip, sample.data, sample.size, out,
                                        usual - usual / margin) > 0)
            return;
    }
}

static void packer_start(struct packer *packer)
{
    packer->sum = sha256_new();
    if (packer->request->packing == PACKING_GZIP)
        set_gzip_level(packer, GZIP_LEVEL);
    else if (!(packer->zstd = ZSTD_createCCtx()))
        log_fatal("out of memory");
}

static void packer_free(struct packer *packer)
{
    libdeflate_free_compressor(packer->gzip);
    (void)ZSTD_freeCCtx(packer->zstd); /* fails only for memory that it does not own */
    sha256_free(&packer->sum);
    buffer_free(&packer->out);
    buffer_free(&packer->rows);
}

static int write_out(struct packer *packer)
{
    const struct slice bytes = buffer_slice(&packer->out);
    packer->out.size = 0;
    sha256_add(packer->sum, bytes.data, bytes.size);
    packer->packed->stored_size += (int64_t)bytes.size;
    return packer->request->to < 0 ? 0 : write_all(packer->request->to, bytes.data, bytes.size);
}

/* Returns the stored size; 0 for a failure. */
static size_t compress_part(struct packer *packer, struct slice text)
{
    const size_t room = packer->gzip ? libdeflate_gzip_compress_bound(packer->gzip, text.size)
                                     : ZSTD_compressBound(text.size);
    char *out = buffer_reserve(&packer->out, room);
    if (packer->gzip)
        return libdeflate_gzip_compress(packer->gzip, text.data, text.size, out, room);
    if (ZSTD_isError(ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, 1)) ||
        ZSTD_isError(ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL)))
        return 0;
    const size_t size = ZSTD_compress2(packer->zstd, out, room, text.data, text.size);
    return ZSTD_isError(size) ? 0 : size;
}

static int write_part(void *context, const struct pack_part *part, struct slice text)
{
    struct packer *packer = context;
    /* Not for the first, so that a small file does without. */
    if (packer->gzip && packer->rows.size / ROW_SIZE % PARTS_PER_SAMPLE == 1 &&
        text.size >= PART_SIZE)
        choose_gzip_level(packer, (struct slice){text.data, SAMPLE_SIZE});
    if ((packer->out.size = compress_part(packer, text)) == 0)
        return -EIO;
    packer->packed->size += (int64_t)text.size;
    add_number(&packer->rows, packer->out.size, 4);
    add_number(&packer->rows, text.size, 4);
    add_number(&packer->rows, (uint64_t)part->times.earliest, 8);
    add_number(&packer->rows, (uint64_t)part->times.latest, 8);
    add_number(&packer->rows, (uint64_t)part->first_time, 8);
    sched_yield(); /* a request should not have to wait out a time slice of this */
    return write_out(packer);
}

static int write_table(struct packer *packer, const struct cutter *cutter)
{
    const struct pack_request *request = packer->request;
    const bool used_zone = record_times_used_zone(cutter->reader);
    AUTO_BUFFER struct buffer rules = {0};
    AUTO_BUFFER struct buffer table = {0};
    AUTO_BUFFER struct buffer footer = {0};
    record_rules_save(&request->rules, &rules);
    add_number(&table,
               cutter->flags | (used_zone ? USED_ZONE : 0) |
                   (record_times_used_reference(cutter->reader) ? USED_REFERENCE : 0),
               4);
    add_number(&table, used_zone ? mark_of_zone(request->rules.zone, cutter->times) : 0, 8);
    add_number(&table, rules.size, 4);
    buffer_add(&table, rules.data, rules.size);
    buffer_add(&table, packer->rows.data, packer->rows.size);
    wrap(request->packing, buffer_slice(&table), &packer->out);
    add_number(&footer, packer->out.size, 8);
    add_number(&footer, libdeflate_crc32(0, table.data, table.size), 4);
    buffer_add_text(&footer, FOOTER_MAGIC);
    wrap(request->packing, buffer_slice(&footer), &packer->out);
    return write_out(packer);
}

int pack(const struct pack_request *request, struct packed *packed)
{
    __attribute__((cleanup(packer_free))) struct packer packer = {.request = request,
                                                                  .packed = packed};
    __attribute__((cleanup(cutter_free))) struct cutter cutter = {.take = write_part,
                                                                  .context = &packer};
    *packed = (struct packed){.times = NO_TIME_SPAN};
    if (request->packing != PACKING_GZIP && request->packing != PACKING_ZSTD)
        return -EINVAL;
    packer_start(&packer);
    int result = cutter_start(&cutter, &request->rules);
    if (result < 0 || (result = cut_plain(&cutter, request->from, request->stopping)) < 0 ||
        (result = write_table(&packer, &cutter)) < 0)
        return result;
    packed->stored_digest = sha256_finish(packer.sum);
    packed->times = cutter.times;
    return 0;
}

ssize_t pack_read_fd(void *context, void *bytes, size_t size, int64_t offset)
{
    return pread_all(*(const int *)context, bytes, size, offset);
}

static int read_end(pack_reader *read, void *context, int64_t stored_size, size_t size,
                    struct buffer *end)
{
    end->size = 0;
    ssize_t got = read(context, buffer_reserve(end, size), size, stored_size - (int64_t)size);
    if (got != (ssize_t)size)
        return got < 0 ? (int)got : -ENODATA;
    end->size = size;
    return 0;
}

struct footer {
    enum packing packing;
    size_t own_size, table_size; /* as stored */
    uint32_t checksum;
};

static bool parse_footer(struct slice end, enum packing packing, struct footer *footer)
{
    AUTO_BUFFER struct buffer bytes = {0};
    const size_t size = wrapper_size(packing) + FOOTER_SIZE;
    if (end.size < size || !unwrap(packing, slice_from(end, end.size - size), &bytes))
        return false;
    struct slice rest = buffer_slice(&bytes);
    *footer = (struct footer){.packing = packing, .own_size = size};
    footer->table_size = take_number(&rest, 8);
    footer->checksum = (uint32_t)take_number(&rest, 4);
    return slice_equals(rest, slice_of(FOOTER_MAGIC)) && footer->table_size <= LARGEST_TABLE;
}

static bool is_sound_time(int64_t time)
{
    const int64_t furthest = INT64_C(1) << 56;
    return time == NEVER || (time > -furthest && time < furthest);
}

static bool parse_table(struct pack_table *table, int64_t parts_end)
{
    struct slice rest = buffer_slice(&table->bytes);
    if (rest.size < TABLE_HEAD_SIZE)
        return false;
    table->flags = (unsigned)take_number(&rest, 4);
    table->zone_mark = take_number(&rest, 8);
    const size_t rules_size = take_number(&rest, 4);
    if (rules_size > rest.size ||
        !record_rules_load((struct slice){rest.data, rules_size}, &table->rules))
        return false;
    int64_t stored_offset = 0;
    for (rest = slice_from(rest, rules_size); rest.size >= ROW_SIZE;) {
        struct pack_part part = {.stored_offset = stored_offset, .offset = table->size};
        stored_offset += part.stored_size = (int64_t)take_number(&rest, 4);
        table->size += part.size = (int64_t)take_number(&rest, 4);
        part.times.earliest = (int64_t)take_number(&rest, 8);
        part.times.latest = (int64_t)take_number(&rest, 8);
        part.first_time = (int64_t)take_number(&rest, 8);
        if (!is_sound_time(part.times.earliest) || !is_sound_time(part.times.latest) ||
            part.times.earliest > part.times.latest ||
            (part.times.earliest == NEVER) != (part.times.latest == NEVER) ||
            part.size > INT64_C(2) * LARGEST_PART || part.stored_size > INT64_C(3) * LARGEST_PART)
            return false;
        time_span_add(&table->times, part.times.earliest);
        time_span_add(&table->times, part.times.latest);
        ARRAY_PUSH(&table->parts, part);
    }
    return rest.size == 0 && stored_offset == parts_end;
}

int pack_table_read(pack_reader *read, void *context, int64_t stored_size, struct pack_table *table)
{
    AUTO_BUFFER struct buffer end = {0};
    struct footer footer;
    *table = (struct pack_table){.times = NO_TIME_SPAN};
    if (stored_size < FOOTER_SIZE)
        return -ENODATA;
    int result = read_end(read, context, stored_size, (size_t)MIN(stored_size, FIRST_READ), &end);
    if (result < 0)
        return result;
    if (!parse_footer(buffer_slice(&end), PACKING_GZIP, &footer) &&
        !parse_footer(buffer_slice(&end), PACKING_ZSTD, &footer))
        return -ENODATA;
    const size_t size = footer.table_size + footer.own_size;
    if ((int64_t)size > stored_size)
        return -ENODATA;
    if (size > end.size && (result = read_end(read, context, stored_size, size, &end)) < 0)
        return result;
    table->packing = footer.packing;
    if (unwrap(footer.packing, (struct slice){end.data + end.size - size, footer.table_size},
               &table->bytes) &&
        libdeflate_crc32(0, table->bytes.data, table->bytes.size) == footer.checksum &&
        parse_table(table, stored_size - (int64_t)size))
        return 0;
    pack_table_free(table);
    return -ENODATA;
}

void pack_table_free(struct pack_table *table)
{
    free(table->parts.items);
    buffer_free(&table->bytes);
    *table = (struct pack_table){.times = NO_TIME_SPAN};
}

bool pack_table_fits(const struct pack_table *table, const struct record_rules *rules)
{
    /* A missing year is the latest that puts a time no later than this. */
    const int64_t limit = rules->reference + 31 * DAY;
    if (!record_rules_equal(&table->rules, rules) ||
        (table->flags & ~(unsigned)(USED_ZONE | USED_REFERENCE)))
        return false;
    if ((table->flags & USED_ZONE) && table->zone_mark != mark_of_zone(rules->zone, table->times))
        return false;
    return !(table->flags & USED_REFERENCE) ||
           (table->times.latest <= limit && table->times.earliest > limit - 364 * DAY);
}

bool pack_part_may_hold(const struct pack_part *part, const struct record_rules *rules,
                        int64_t since, int64_t until)
{
    const struct time_span times = part->times;
    if (times.earliest == NEVER)
        return false;
    /* Where the clocks go back, the reference time has picked one of two meanings. */
    const int64_t before = llabs(zone_offset(rules->zone, times.earliest - 2 * HOUR) -
                                 zone_offset(rules->zone, times.earliest + 2 * HOUR));
    const int64_t after = llabs(zone_offset(rules->zone, times.latest - 2 * HOUR) -
                                zone_offset(rules->zone, times.latest + 2 * HOUR));
    return times.latest + after >= since && times.earliest - before < until;
}

int file_time_span(int fd, const struct record_rules *rules, const atomic_bool *stopping,
                   struct time_span *span)
{
    AUTO_PACK_TABLE struct pack_table table = {0};
    __attribute__((cleanup(cutter_free))) struct cutter cutter = {0};
    struct stat status;
    char start[PACKING_MAGIC_SIZE];
    *span = NO_TIME_SPAN;
    if (fstat(fd, &status) < 0)
        return last_error();
    ssize_t size = pread_all(fd, start, sizeof start, 0);
    if (size < 0)
        return (int)size;
    const enum packing packing = packing_of_start((struct slice){start, (size_t)size});
    int result = packing ? pack_table_read(pack_read_fd, &fd, status.st_size, &table) : -ENODATA;
    if (result == 0 && pack_table_fits(&table, rules)) {
        *span = table.times;
        return 0;
    }
    if ((result < 0 && result != -ENODATA) || (result = cutter_start(&cutter, rules)) < 0)
        return result;
    AUTO_UNPACK struct unpack *unpack = unpack_new(packing, status.st_size);
    result = packing ? cut_packed(&cutter, fd, unpack, stopping) : cut_plain(&cutter, fd, stopping);
    if (result == 0)
        *span = cutter.times;
    return result;
}
