"""settlefs cat -f and --cursor-file: nothing is skipped, and nothing comes twice."""

import gzip
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from harness import DIRECT, FLAT, TEMPLATE, append, need_root, run, thread_statuses, wait_for
from test_archive import Archive
from test_cat import cat, refusal


def lines(start, end):
    return b"".join(b"line %06d\n" % number for number in range(start, end))


def runs(data):
    """The first and last number of each run of lines, which a failure shows better."""
    found = []
    for number in map(int, re.findall(rb"\d+", data)):
        if not found or found[-1][1] + 1 != number:
            found.append([number, number])
        found[-1][1] = number
    return found


class Follower:
    def __init__(self, fs, *words, **how):
        self.out, self.errors = (fs.base / f"{name}{len(fs.children)}" for name in ("out", "err"))
        with open(self.out, "wb") as out, open(self.errors, "wb") as errors:
            self.child = fs.spawn("settlefs", "cat", "-f", *words, stdout=out, stderr=errors, **how)

    def shows(self, data):
        try:
            wait_for(lambda: self.out.stat().st_size >= len(data) or self.child.poll() is not None)
        finally:
            shown = self.out.read_bytes()
            assert (runs(shown), self.errors.read_text()) == (runs(data), "")
        assert shown == data


def shift(log):
    for path in sorted(log.parent.glob(f"{log.name}.*"), key=lambda p: -int(p.suffixes[1][1:])):
        number, *rest = path.suffixes[1:]
        path.rename(f"{log}.{int(number[1:]) + 1}{''.join(rest)}")


def rename(log):
    shift(log)
    log.rename(f"{log}.1")
    log.touch()


def compress(log):
    rename(log)
    run("gzip", f"{log}.1")


def compress_anew(log):
    """As loggers do, whose copy has a time of its own."""
    rename(log)
    run("sh", "-c", 'gzip < "$0" > "$0.gz" && rm "$0"', f"{log}.1")


def copy_and_truncate(log):
    shift(log)
    shutil.copyfile(log, f"{log}.1")
    os.truncate(log, 0)


def copy_and_compress(log):
    copy_and_truncate(log)
    run("gzip", f"{log}.1")


ROTATIONS = [rename, compress, compress_anew, copy_and_truncate, copy_and_compress]


def next_tick(fs, log):
    """The order of files goes by their times, which are coarse."""
    wait_for(lambda: fs.put("tick").stat().st_mtime_ns > log.stat().st_ctime_ns)


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize("mounted", [False, True])
@pytest.mark.parametrize("rotate", ROTATIONS)
def test_it_follows_across_rotation(fs, rotate, mounted, count):
    log = fs.put("logs/app.log", lines(0, count))
    if mounted:
        fs.path = fs.source
        fs.mount()
    follower = Follower(fs, log)
    follower.shows(lines(0, count))
    for turn in range(1, 13):
        stalls = turn % 4 > 1
        if stalls:
            follower.child.send_signal(signal.SIGSTOP)
        append(log, lines(turn * count, (turn + 1) * count))
        rotate(log)
        next_tick(fs, log)
        if turn % 4 != 2:
            follower.child.send_signal(signal.SIGCONT)
            follower.shows(lines(0, (turn + 1) * count))


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize("rotate", ROTATIONS)
def test_a_cursor_goes_on_across_rotation(fs, rotate, count):
    log = fs.put("logs/app.log", b"")
    printed = ""
    for turn in range(12):
        append(log, lines(turn * count, (turn + 1) * count))
        if turn % 3:
            rotate(log)
            next_tick(fs, log)
        if turn % 4 != 1:
            printed += cat("--cursor-file", fs.base / "cursor", log)
            assert printed.encode() == lines(0, (turn + 1) * count)


def test_a_line_waits_for_its_end_also_in_a_renamed_file(fs):
    log = fs.put("app.log", b"one\ntw")
    follower = Follower(fs, log)
    follower.shows(b"one\n")
    assert cat("--cursor-file", fs.base / "cursor", log) == "one\n"
    rename(log)
    assert cat("--cursor-file", fs.base / "cursor", log) == ""
    append(f"{log}.1", b"o\nthree")
    follower.shows(b"one\ntwo\n")
    append(log, b"four\n")
    follower.shows(b"one\ntwo\nthree\nfour\n")
    assert cat("--cursor-file", fs.base / "cursor", log) == "two\nthree\nfour\n"


def test_the_last_lines_of_a_deleted_log_are_printed(fs):
    log = fs.put("app.log", lines(0, 2))
    follower = Follower(fs, log)
    follower.shows(lines(0, 2))
    follower.child.send_signal(signal.SIGSTOP)
    append(log, lines(2, 4))
    log.unlink()
    fs.put("app.log", lines(4, 6))
    follower.child.send_signal(signal.SIGCONT)
    follower.shows(lines(0, 6))


def test_a_directory_is_followed_with_its_new_logs_but_not_its_cursor(fs):
    fs.put("a.log", lines(0, 2))
    follower = Follower(fs, "--cursor-file", fs.source / "cursor", fs.source)
    follower.shows(lines(0, 2))
    fs.put("new/deep/b.log", lines(2, 4))
    follower.shows(lines(0, 4))
    append(fs.source / "new/deep/b.log", lines(4, 5))
    follower.shows(lines(0, 5))


@pytest.mark.parametrize("packing", ["none", "gzip"])
@pytest.mark.parametrize("over, user", [(False, None), (True, None), (True, "nobody")])
def test_it_follows_the_sink_through_quick_closes_and_restarts(fs, over, user, packing):
    if user:
        need_root()
    fs.path = fs.source if over else fs.path
    settings = {"sink.max.records": 5, "sink.compression": packing}
    fs.mount(settings)
    follower = Follower(fs, fs.sink / "app.log", user=user)
    events = [
        fs.kill_server,
        fs.restart,
        lambda: fs.reload({**settings, TEMPLATE: "elsewhere/${YYYY()}"}),
        lambda: (fs.flush(), fs.reload(settings)),
        fs.flush,
    ]
    with open(fs.sink / "app.log", "ab", buffering=0) as file:
        for turn, event in enumerate(events):
            for number in range(turn * 52, (turn + 1) * 52):
                file.write(lines(number, number + 1))
            follower.shows(lines(0, (turn + 1) * 52))
            event()
    fs.remount()
    append(fs.sink / "app.log", lines(260, 270))
    follower.shows(lines(0, 270))


def test_it_hears_of_a_place_for_outputs_that_was_there_before(fs):
    (fs.source / "later").mkdir()
    fs.mount(FLAT)
    follower = Follower(fs, fs.sink / "app.log")
    append(fs.sink / "app.log", lines(0, 1))
    fs.flush()
    follower.shows(lines(0, 1))
    fs.reload({TEMPLATE: "later/"})
    append(fs.sink / "app.log", lines(1, 2))
    follower.shows(lines(0, 2))


def test_it_ends_with_its_reader_and_at_until(fs):
    log = fs.put("app.log", b"2026-03-12T10:00:00Z one\n")
    assert fs.shell(f"settlefs cat -f {log} | head -1").stdout == log.read_text()
    assert cat("-f", "--until", "now", log) == log.read_text()


def test_an_idle_follower_does_not_wake(fs):
    def switches():
        texts = thread_statuses(follower.child.pid)
        return [line for text in texts for line in text.splitlines() if "ctxt" in line]

    def rests():
        before = switches()
        time.sleep(2.5)
        return switches() == before

    fs.path = fs.source
    fs.put("app.log", lines(0, 1))
    fs.mount()
    follower = Follower(fs, "--cursor-file", fs.base / "cursor", fs.path)
    follower.shows(lines(0, 1))
    append(fs.sink / "app.log", lines(1, 2))
    follower.shows(lines(0, 2))
    wait_for(rests)


def resume(fs, log, status=0):
    result = run("settlefs", "cat", "--cursor-file", fs.base / "cursor", log, status=status)
    assert ("gone" in result.stderr) if status else result.stderr == ""
    return result.stdout.encode()


@pytest.mark.parametrize("lost", [1, 2])
def test_a_cursor_says_when_a_rotated_file_is_gone(fs, lost):
    log = fs.put("logs/app.log", lines(0, 2))
    assert resume(fs, log) == lines(0, 2)
    for start in (2, 4):
        append(log, lines(start, start + 2))
        compress(log)
        next_tick(fs, log)
    append(log, lines(6, 8))
    os.unlink(f"{log}.{lost}.gz")
    assert resume(fs, log, 1) == (lines(2, 4) if lost == 1 else lines(4, 6)) + lines(6, 8)
    assert resume(fs, log) == b""


def test_a_cursor_does_not_miss_what_it_has_printed(fs):
    log = fs.put("logs/app.log", lines(0, 2))
    rename(log)
    append(log, lines(2, 4))
    assert resume(fs, log) == lines(0, 4)
    os.unlink(f"{log}.1")
    append(log, lines(4, 6))
    assert resume(fs, log) == lines(4, 6)


@pytest.mark.parametrize("lost", [[], [0], [1], [2], [0, 1, 2]])
def test_a_cursor_says_which_outputs_are_gone_and_only_those(fs, lost):
    def write(start, end):
        append(fs.sink / "app.log", lines(start, end))
        fs.flush()
        return sorted((fs.source / "out").iterdir())

    fs.mount({**FLAT, "sink.max.records": 2})
    write(100, 102)[0].unlink()
    assert resume(fs, fs.sink / "app.log") == b""
    printed = write(102, 104)[0]
    assert resume(fs, fs.sink / "app.log") == lines(102, 104)
    printed.unlink()
    outputs = write(0, 6)
    for index in lost:
        outputs[index].unlink()
    kept = b"".join(lines(2 * n, 2 * n + 2) for n in range(3) if n not in lost)
    assert resume(fs.remount(), fs.sink / "app.log", int(bool(lost))) == kept
    assert resume(fs, fs.sink / "app.log") == b""


def test_a_write_that_failed_is_no_gap(fs):
    fs.mount_tmpfs(fs.source / "out", "64k")
    fs.mount({**FLAT, **DIRECT, "sink.max.records": 1000})
    assert resume(fs, fs.sink / "app.log") == b""
    with pytest.raises(OSError):
        append(fs.sink / "app.log", lines(0, 9000))
    append(fs.sink / "app.log", lines(0, 3))
    assert resume(fs, fs.sink / "app.log") == lines(0, 3)


def test_a_cursor_goes_on_in_the_archive(fs):
    archive = Archive(fs).mount()
    log = fs.put("logs/app.log", lines(0, 200))
    assert resume(fs, log) == lines(0, 200)
    append(log, lines(200, 300))
    compress(log)
    os.utime(f"{log}.1.gz", (time.time() - 30,) * 2)
    append(log, lines(300, 400))
    wait_for(lambda: archive.flush() or archive.entries())
    os.unlink(f"{log}.1.gz")
    assert resume(fs, log) == lines(200, 400)
    assert resume(fs, log) == b""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_after_a_signal_the_cursor_is_at_what_was_written(fs, number):
    log = fs.put("app.log", lines(200_000, 400_000))
    fs.put("app.log.1", lines(0, 200_000), 1)
    words = ["settlefs", "cat", "-f", "--cursor-file", fs.base / "cursor", log]
    child = fs.spawn(*words, stdout=subprocess.PIPE)
    first = child.stdout.read(1000)
    assert "another settlefs cat is using" in refusal(*words[2:])
    child.send_signal(number)
    first += child.stdout.read()
    assert child.wait() == 0 and len(first) < 2_000_000
    assert first + resume(fs, log) == lines(0, 400_000)


def test_a_cursor_stays_behind_what_could_not_be_written(fs):
    log = fs.put("app.log", lines(0, 5))
    fs.shell(f"settlefs cat --cursor-file {fs.base}/cursor {log} > /dev/full", status=1)
    assert resume(fs, log) == lines(0, 5)


def test_a_file_that_is_no_cursor_is_left_alone(fs):
    log = fs.put("app.log", lines(0, 5))
    assert "is no cursor file" in refusal("--cursor-file", log, log)
    assert "cannot open the cursor file" in refusal("--cursor-file", fs.base / "no/cursor", log)
    assert log.read_bytes() == lines(0, 5)


def test_a_copy_with_an_earlier_time_gives_its_last_lines(fs):
    log = fs.put("app.log", lines(6, 8))
    rotated = fs.put("app.log.1", lines(0, 4), 1000)
    assert resume(fs, log) == lines(0, 4) + lines(6, 8)
    fs.put("app.log.1.gz", gzip.compress(lines(0, 6)), 1000)
    rotated.unlink()
    assert resume(fs, log) == lines(4, 6)


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize("name", ["logs", "logs/app.log"])
def test_each_step_of_renamecopy_repeats_nothing(fs, name, count):
    log = fs.put("logs/app.log", lines(0, count))
    (log.parent / "old").mkdir()
    printed = resume(fs, fs.source / name)
    append(log, lines(count, 2 * count))
    next_tick(fs, log)
    steps = [
        lambda: (log.rename(f"{log}.tmp"), fs.put("logs/app.log", lines(2 * count, 3 * count))),
        lambda: fs.put("logs/old/app.log.1", lines(0, count)),
        lambda: append(log.parent / "old/app.log.1", lines(count, 2 * count)),
        lambda: os.unlink(f"{log}.tmp"),
    ]
    for step in steps:
        step()
        printed += resume(fs, fs.source / name)
        assert printed == lines(0, 3 * count)


@pytest.mark.parametrize("over", [False, True])
@pytest.mark.parametrize("name", ["sink/web/app.log", "out", ""])
def test_readers_go_on_from_a_mount_that_is_down_to_one_that_is_up(fs, name, over):
    need_root()
    fs.path = fs.source if over else fs.path
    fs.mount()
    (fs.sink / "web").mkdir()
    append(fs.sink / "web/app.log", lines(0, 5))
    assert resume(fs, fs.source / name) == lines(0, 5)
    append(fs.sink / "web/app.log", lines(5, 10))
    fs.unmount()
    append(fs.source / "sink/web/app.log", lines(10, 15))
    follower = Follower(fs, fs.source / name)
    follower.shows(lines(0, 10))
    assert resume(fs, fs.source / name) == lines(5, 10)
    result = run("settlefs", "cat", fs.source / "sink/web/app.log", status=1)
    assert result.stdout.encode() == lines(0, 10) and "its mount is down" in result.stderr
    fs.remount().wait_for_records(5)
    append(fs.sink / "web/app.log", lines(15, 20))
    follower.shows(lines(0, 20))
    assert resume(fs, fs.source / name) == lines(10, 20)


def test_a_cursor_on_outputs_misses_a_log_that_has_none_left(fs):
    append(fs.mount(FLAT).sink / "app.log", lines(0, 2))
    fs.flush()
    assert resume(fs, fs.path / "out") == lines(0, 2)
    append(fs.sink / "app.log", lines(2, 4))
    fs.flush()
    for path in (fs.source / "out").iterdir():
        path.unlink()
    assert resume(fs, fs.path / "out", 1) == b""
