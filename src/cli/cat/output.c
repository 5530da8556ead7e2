#include "cli/cat/output.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"

enum { BATCH = 64 << 10 };

static volatile sig_atomic_t gives_up;

void output_give_up(void)
{
    gives_up = 1;
}

void output_start(struct output *output, bool shows_names)
{
    *output = (struct output){.shows_names = shows_names};
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR)
        output->failure = last_error();
}

static void write_out(struct output *output, struct slice bytes)
{
    while (bytes.size > 0 && output->failure == 0) {
        ssize_t size = write(STDOUT_FILENO, bytes.data, bytes.size);
        if (size > 0)
            bytes = slice_from(bytes, (size_t)size);
        else if (size < 0 && errno == EAGAIN) /* whoever shares it has made it non-blocking */
            size = poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        if (size <= 0 && (size == 0 || errno != EINTR))
            output->failure = size == 0 ? -EIO : last_error();
        else if (gives_up && bytes.size > 0)
            output->failure = -EPIPE;
    }
}

int output_flush(struct output *output)
{
    write_out(output, buffer_slice(&output->waiting));
    output->waiting.size = 0;
    return output->failure;
}

static void add_bytes(struct output *output, struct slice bytes)
{
    if (bytes.size < BATCH) {
        buffer_add(&output->waiting, bytes.data, bytes.size);
        return;
    }
    output_flush(output);
    write_out(output, bytes);
}

static void add_text(struct output *output, const struct output_log *log, struct slice text,
                     bool is_cut)
{
    if (output->unfinished && output->unfinished != log)
        buffer_add_byte(&output->waiting, '\n');
    for (bool is_in_line = output->unfinished == log; text.size > 0; is_in_line = false) {
        const char *end = output->shows_names ? memchr(text.data, '\n', text.size) : NULL;
        const struct slice line = {text.data, end ? (size_t)(end - text.data) + 1 : text.size};
        if (output->shows_names && !is_in_line) {
            buffer_add_text(&output->waiting, log->name);
            buffer_add_byte(&output->waiting, ':');
        }
        add_bytes(output, line);
        if (!is_cut && line.data[line.size - 1] != '\n')
            buffer_add_byte(&output->waiting, '\n');
        if (output->waiting.size >= BATCH)
            output_flush(output);
        text = slice_from(text, line.size);
    }
    output->unfinished = is_cut ? log : NULL;
}

/* False if it was that already. */
static bool remember(struct buffer *last, struct slice header)
{
    header = slice_chomp(header);
    if (slice_equals(buffer_slice(last), header))
        return false;
    last->size = 0;
    buffer_add(last, header.data, header.size);
    return true;
}

void output_add(struct output *output, struct output_log *log, const struct lines *lines)
{
    if (lines->header.size > 0 && remember(&log->header, lines->header) &&
        (remember(&output->header, lines->header) || output->shows_names))
        add_text(output, log, lines->header, false);
    add_text(output, log, lines->text, lines->is_cut);
}

void output_complain(struct output *output, const char *message)
{
    if (hash_get(&output->complaints, hash_text(message)))
        return;
    hash_put(&output->complaints, hash_text(message), output);
    output_flush(output);
    log_error("%s", message);
}

bool output_finish(struct output *output)
{
    const int result = output_flush(output);
    buffer_free(&output->waiting);
    buffer_free(&output->header);
    hash_free_items(&output->complaints);
    if (result == 0 || result == -EPIPE)
        return true;
    log_error("cannot write to standard output: %s", error_text(result));
    return false;
}

void output_log_free(struct output_log *log)
{
    free(log->name);
    buffer_free(&log->header);
}
