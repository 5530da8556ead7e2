/* load INPUT OUTPUT SIZE REPEATS [timed]
 *
 * Appends INPUT to OUTPUT (- for standard output) REPEATS times, in writes of SIZE bytes or, with
 * 0, of one line. Prints to standard error the seconds taken and, if `timed`, the 99th percentile
 * and the longest of the writes in microseconds. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_COUNTED_US = 100000 };

struct latencies {
    long counts[LONGEST_COUNTED_US + 1];
    long total, longest;
};

static double now(void)
{
    struct timespec time;
    if (clock_gettime(CLOCK_MONOTONIC, &time) < 0)
        err(1, "clock_gettime");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void note(struct latencies *latencies, double seconds)
{
    long microseconds = (long)(seconds * 1e6) + 1;
    latencies->counts[microseconds < LONGEST_COUNTED_US ? microseconds : LONGEST_COUNTED_US]++;
    latencies->total++;
    if (microseconds > latencies->longest)
        latencies->longest = microseconds;
}

static long percentile_99(const struct latencies *latencies)
{
    long microseconds = 0;
    for (long seen = 0; seen * 100 < latencies->total * 99;)
        seen += latencies->counts[++microseconds];
    return microseconds;
}

static void write_once(int to, const char *data, size_t size, size_t piece,
                       struct latencies *latencies)
{
    for (size_t at = 0; at < size;) {
        const char *line_end = piece ? NULL : memchr(data + at, '\n', size - at);
        size_t length = line_end ? (size_t)(line_end - data) + 1 - at : size - at;
        double started = latencies ? now() : 0;
        ssize_t written = write(to, data + at, piece && piece < length ? piece : length);
        if (written <= 0)
            err(1, "write");
        if (latencies)
            note(latencies, now() - started);
        at += (size_t)written;
    }
}

int main(int count, char **words)
{
    static struct latencies latencies;
    struct stat status;
    if (count < 5)
        errx(2, "usage: load INPUT OUTPUT SIZE REPEATS [timed]");
    int from = open(words[1], O_RDONLY | O_CLOEXEC);
    if (from < 0 || fstat(from, &status) < 0)
        err(1, "%s", words[1]);
    size_t size = (size_t)status.st_size;
    const char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, from, 0);
    int to = strcmp(words[2], "-") == 0
                 ? STDOUT_FILENO
                 : open(words[2], O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (data == MAP_FAILED || to < 0)
        err(1, "%s", words[to < 0 ? 2 : 1]);

    double started = now();
    for (long left = strtol(words[4], NULL, 10); left > 0; left--)
        write_once(to, data, size, strtoul(words[3], NULL, 10), count > 5 ? &latencies : NULL);
    if (close(to) < 0)
        err(1, "close");
    return fprintf(stderr, "%f %ld %ld\n", now() - started, percentile_99(&latencies),
                   latencies.longest) < 0;
}
