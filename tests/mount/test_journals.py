"""Journals: the kernel appends a logger's writes to a file, and every promise still holds."""

import calendar
import contextlib
import fcntl
import json
import logging.handlers
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    FLAT,
    HOURLY,
    NOON,
    TEMPLATE,
    append,
    fails_with,
    need_passthrough,
    run,
    thread_statuses,
    tree,
    wait_for,
)
from test_crashes import BY_LETTER, FAULTS, each_fault, records_in
from test_disk_trouble import fill
from test_power_cuts import Machine


@pytest.fixture(autouse=True)
def with_journals():
    need_passthrough()


def paths(fs):
    return sorted((writer["name"], writer["path"]) for writer in fs.status()["open_writers"])


def journal(fs, name="f"):
    """An appender that is known to have a journal."""
    writer = fs.open(fs.sink / name)
    assert (name, "journal") in paths(fs)
    return writer


def journal_files(fs):
    return [*fs.state_folder.glob("journals/*"), *fs.source.glob(".settlefs-journals/*")]


def close_orphan(writer):
    with fails_with("ENOTCONN"):
        writer.close()


def routed(fs):
    return b"".join(tree(fs.source / "out").values())


def test_only_a_plain_appender_gets_one(fs):
    fs.mount_tmpfs(fs.base / "elsewhere", "200m")
    sinks = {
        "never": {"sink.journal": "never"},
        "whole": {"sink.data.format": "whole_file"},
        "far": {TEMPLATE: f"{fs.base}/elsewhere/"},
        "errors": {"sink.error.directory.template": f"{fs.base}/elsewhere/"},
    }
    fs.mount({**FLAT, "sinks": sinks})
    for name in ["log", "log.part", *(f"{sink}/f" for sink in sinks)]:
        fs.open(fs.sink / name)
    fs.open(fs.sink / "replaced", "wb")
    fs.open(fs.sink / "readable", "a+b")
    synchronous = os.open(
        fs.sink / "synchronous", os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_DSYNC
    )
    found = paths(fs)
    os.close(synchronous)
    assert [name for name, path in found if path == "journal"] == ["log"]
    assert len(found) == 9 and {path for _, path in found} == {"journal", "direct"}
    assert re.search(
        rf"(?m)^log +{os.getpid()} +journal", run("settlefs", "status", fs.path).stdout
    )


def test_a_loop_of_brief_opens_goes_without(fs):
    def is_direct():
        for _ in range(10):
            append(fs.sink / "f", b"x\n")
        with open(fs.sink / "f", "ab"):
            return paths(fs) == [("f", "direct")]

    fs.mount(FLAT)
    wait_for(is_direct)
    wait_for(lambda: not journal_files(fs))


def test_a_name_of_a_loop_can_still_be_removed_and_renamed(fs):
    fs.mount(FLAT)
    for number in range(20):
        append(fs.sink / "f", b"%d\n" % number)
        if number == 9:
            (fs.sink / "f").rename(fs.sink / "g")
            assert not (fs.sink / "f").exists()
    (fs.sink / "f").unlink()
    assert os.listdir(fs.sink) == ["g"] and not (fs.sink / "f").exists()
    assert fs.files() == {"out/_tmp_f_0": b"".join(b"%d\n" % number for number in range(20))}


def test_brief_opens_that_write_much_keep_getting_one(fs):
    fs.mount(FLAT)
    for _ in range(10):
        append(fs.sink / "f", b"x\n" * 10000)
    journal(fs)


def test_the_writer_is_not_paused_while_the_server_is_away(fs):
    writer = journal(fs.mount(FLAT))
    writer.write(b"0\nhalf a ")
    server = fs.freeze_server()
    writer.write(b"line\n1\n")
    os.kill(server, signal.SIGKILL)
    writer.write(b"2\n")
    assert fs.status()["records"] == 4
    assert fs.output() == [("out/_tmp_f_0", b"0\nhalf a line\n1\n2\n")]


def test_writers_of_one_name_have_one_each_and_their_lines_do_not_mix(fs):
    fs.mount(FLAT)
    writers = [journal(fs) for _ in range(3)]
    assert paths(fs) == [("f", "journal")] * 3
    for piece in (b"writer ", b"%d", b"\n"):
        for number, writer in enumerate(writers):
            writer.write(piece.replace(b"%d", b"%d" % number))
    assert {os.fstat(writer.fileno()).st_size for writer in writers} == {27}
    assert {os.fstat(w.fileno()).st_ino for w in writers} == {(fs.sink / "f").stat().st_ino}
    # This one shares an inode with the first, and must stay out of its journal.
    writers[0].write(b"unfinished")
    append(f"/proc/self/fd/{writers[0].fileno()}", b"through proc\n")
    lines = sorted(fs.files("out")["_tmp_f_0"].splitlines())
    assert lines == [b"through proc", b"writer 0", b"writer 1", b"writer 2"]


def test_every_look_sees_what_was_written_before_it(fs):
    writer = journal(fs.mount(FLAT))
    reader = []
    looks = [
        lambda: os.listdir(fs.path / "out") and routed(fs),
        lambda: fs.read("out/_tmp_f_0"),
        lambda: reader.append(fs.open(fs.path / "out/_tmp_f_0", "rb")) or reader[0].read(),
        lambda: os.fstat(reader[0].fileno()) and routed(fs),
        lambda: os.close(os.dup(writer.fileno())) or routed(fs),
        lambda: os.fsync(writer.fileno()) or routed(fs),
        lambda: fs.status() and routed(fs),
        lambda: fs.flush() or routed(fs),
    ]
    written = b""
    for number, look in enumerate(looks):
        block = b"%099d\n" % number * 50000
        written += block
        writer.write(block)
        assert len(look()) == len(written), number


def test_moving_the_clock_leaves_earlier_records_in_their_hour(fs):
    writer = journal(fs.mount({TEMPLATE: HOURLY, "sink.late.record.time.limit": 0}, NOON))
    writer.write(b"noon\n" * 100000)
    fs.clock("2026-03-12T13:00:00Z")
    writer.write(b"one\n")
    assert fs.output("out") == [
        ("2026-03-12-12/f_*", b"noon\n" * 100000),
        ("2026-03-12-13/_tmp_f_0", b"one\n"),
    ]


def test_on_the_real_clock_records_keep_their_second_and_the_marker_comes_last(fs):
    template = "out/${YYYY()}${MM()}${DD()}${hh()}${mm()}${ss()}"
    config = {TEMPLATE: template, "sink.late.record.time.limit": 0}
    writer = journal(fs.mount({**config, "sink.success.marker": "_SUCCESS"}))
    spans = []
    while not spans or spans[-1][1] < int(spans[0][0]) + 2.1:
        start = time.time()
        writer.write(b"%d\n" % len(spans))
        spans.append((start, time.time()))
    fs.flush()
    files = fs.files("out")
    assert sum(data.count(b"\n") for data in files.values()) == len(spans)
    for name, data in files.items():
        second = calendar.timegm(time.strptime(name[:14], "%Y%m%d%H%M%S"))
        numbers = data.split()
        marker = fs.source / "out" / name[:14] / "_SUCCESS"
        if numbers and marker.exists():
            assert (fs.source / "out" / name).stat().st_mtime <= marker.stat().st_mtime
        # A record is never dated before it was written, nor much after, even on a busy machine.
        assert not numbers or spans[int(numbers[-1])][0] < second + 1
        assert not numbers or spans[int(numbers[0])][1] > second - 0.1


def test_changes_of_owner_and_attributes_apply_from_then_on(fs):
    fs.mount({TEMPLATE: "out/${record:attribute('a')}/"})
    (fs.sink / "d").mkdir()
    os.setxattr(fs.sink / "d", "user.a", b"first")
    writer = journal(fs, "d/f")
    writer.write(b"1\n")
    os.setxattr(fs.sink / "d", "user.a", b"second")
    writer.write(b"2\n")
    os.setxattr(fs.sink / "d/f", "user.a", b"third")
    os.chown(fs.sink / "d/f", 12, 34)
    os.chmod(fs.sink / "d", 0o700)
    fs.crash()
    writer.write(b"3\n")
    close_orphan(writer)
    assert fs.remount().output("out") == [
        ("first/f_*", b"1\n"),
        ("private-0/third/f_*", b"3\n"),
        ("second/f_*", b"2\n"),
    ]
    status = next(fs.source.glob("out/private-0/third/*")).stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (12, 34, 0o600)


def test_a_loggers_truncation_and_rotation_lose_nothing(fs):
    writer = journal(fs.mount(FLAT))
    writer.write(b"1\nhalf ")
    os.truncate(fs.sink / "f", 0)
    assert os.fstat(writer.fileno()).st_size == 0
    writer.write(b"of 2\n")
    assert writer.seek(0, os.SEEK_END) == 5
    writer.write(b"3\n")
    os.rename(fs.sink / "f", fs.sink / "f.1")
    successor = journal(fs)
    writer.write(b"4\n")
    writer.close()
    successor.write(b"5\n")
    os.unlink(fs.sink / "f")
    successor.write(b"6\n")
    assert fs.output() == [("out/_tmp_f_0", b"1\nhalf of 2\n3\n4\n5\n6\n")]


def test_pythons_rotating_handler_rotates_at_its_size(fs):
    handler = logging.handlers.RotatingFileHandler(fs.mount(FLAT).sink / "f", "a", 1000, 50)
    for number in range(500):
        handler.emit(logging.makeLogRecord({"msg": f"{number:09}"}))
    handler.close()
    assert [(fs.sink / f"f.{n}").stat().st_size for n in range(1, 6)] == [990] * 5
    assert fs.files() == {"out/_tmp_f_0": b"".join(b"%09d\n" % n for n in range(500))}


@pytest.mark.parametrize("end", ["unmount", "crash"])
def test_a_record_of_several_lines_is_not_cut_between_two_mounts(fs, end):
    writer = journal(fs.mount({**FLAT, "sink.record.start.pattern": "^R"}, NOON))
    writer.write(b"R1\nR2\n one\n")
    assert fs.status()["records"] == 1
    getattr(fs, end)()
    fs.remount()
    writer.write(b" two\nR3\n")
    assert fs.status()["records"] > 0
    fs.clock("2026-03-12T12:00:10Z")
    assert list(fs.files().values()) == [b"R2\n one\n two\nR3\n", b"R1\n"]
    close_orphan(writer)


@pytest.mark.parametrize("end", ["unmount", "crash"])
@pytest.mark.parametrize("reboot", [False, True])
def test_the_writer_outlives_the_mount(fs, end, reboot):
    writer = journal(fs.mount({**FLAT, "sink.data.format": "delimited"}))
    writer.write(b"a,b\n1,1\n2,")
    assert fs.status()["records"] == 1
    getattr(fs, end)()
    writer.write(b"2\n3,")
    if reboot:
        writer.write(b"3\n")
        close_orphan(writer)
        fs.pretend_reboot()
        fs.remount()
    else:
        (orphan,) = fs.remount().status()["open_writers"]
        assert (orphan["name"], orphan["orphan"], orphan["unrouted_bytes"]) == ("f", True, 2)
        fs.kill_server()
        fs.remount()
        writer.write(b"3")
        close_orphan(writer)
    wait_for(lambda: not journal_files(fs))
    fs.flush()
    files = fs.files()
    assert all(name.startswith("out/f_") and v[:4] == b"a,b\n" for name, v in files.items())
    assert b"".join(data[4:] for data in files.values()).split() == [b"1,1", b"2,2", b"3,3"]
    assert paths(fs) == []


def test_a_file_that_starts_with_a_nul_stays_whole_unless_its_writer_is_killed(fs):
    fs.mount(FLAT, NOON)
    data = b"\0binary\n" * 300000
    writer = journal(fs, "a.bin")
    writer.write(data)
    fs.kill_server()
    writer.write(b"end")
    writer.close()
    fs.shell(r"exec 3>> sink/b.bin; printf '\0half' >&3; kill -9 $$", status=-signal.SIGKILL)
    assert os.listdir(fs.view / "out") == ["a.bin"]
    assert fs.files() == {"errors/2026-03-12/b.bin": b"\0half", "out/a.bin": data + b"end"}


def test_it_is_on_the_disk_of_its_output_and_hidden_there(fs):
    fs.mount_tmpfs(fs.source, "200m")
    events = fs.mount({**FLAT, "fs.completion.strategy.class": "eof"}).follow_events()
    journal(fs).write(b"1\n")
    assert {path.parent.name for path in journal_files(fs)} == {".settlefs-journals"}
    assert sorted(os.listdir(fs.path)) == ["out"]
    assert os.listdir(fs.view) == ["out"] and not (fs.path / ".settlefs-journals").exists()
    with fails_with("EEXIST"):
        (fs.path / ".settlefs-journals").mkdir()
    fs.opened.pop().close()
    fs.flush()
    assert json.loads(events.stdout.readline())["path"].startswith("out/f_")
    fs.unmount()
    assert os.listdir(fs.source) == ["out"]


def test_a_folder_that_another_user_planted_is_not_used(fs):
    fs.mount_tmpfs(fs.source, "200m")
    (fs.source / ".settlefs-journals").mkdir(0o700)
    os.chown(fs.source / ".settlefs-journals", 12, 12)
    fs.open(fs.mount(FLAT).sink / "f").write(b"1\n")
    assert paths(fs) == [("f", "direct")] and not journal_files(fs)


def test_a_full_disk_reaches_the_writer_and_what_it_took_is_routed_later(fs):
    fs.mount_tmpfs(fs.source, "200m")
    writer = journal(fs.mount(FLAT))
    accepted = b"%099d\n" % 0 * 2000
    writer.write(accepted[:1])
    server = fs.freeze_server()
    writer.write(accepted[1:])
    with open(fs.source / "most", "wb") as most:  # a child would wait for the server to close
        os.posix_fallocate(most.fileno(), 0, 198 << 20)
    fill(fs.source)
    os.kill(server, signal.SIGCONT)
    with fails_with("ENOSPC"):
        while True:
            accepted += b"x" * writer.write(b"x" * 1000)
    with fails_with("ENOSPC"):
        os.fsync(writer.fileno())
    assert "No space left" in run("settlefs", "flush", fs.path, status=1).stderr
    assert fs.status()["open_writers"][0]["error"] == "No space left on device"
    fs.open(fs.sink / "later")
    assert ("later", "direct") in paths(fs)
    (fs.source / "most").unlink()
    writer.write(b"\n")
    os.fsync(writer.fileno())
    assert routed(fs) == accepted + b"\n"


def test_a_writer_does_not_use_roots_reserve(fs):
    fs.mount_disk(fs.source, "ext4", 256, ["-m", "20"])
    fs.source.chmod(0o777)
    fs.mount(FLAT)
    script = "exec 3>> sink/f; echo; read; echo x >&3"
    pipes = {"stdin": -1, "stdout": -1, "stderr": -1}
    shell = fs.spawn("bash", "-c", script, cwd=fs.path, user="nobody", **pipes)
    shell.stdout.readline()
    assert paths(fs) == [("f", "journal")]
    disk = os.statvfs(fs.source)
    run("fallocate", "-l", (disk.f_bavail + 1000) * disk.f_bsize, fs.source / "ballast")
    assert b"No space left" in shell.communicate(b"\n")[1]


def test_a_writer_that_runs_ahead_is_held_up_and_routed_bytes_are_freed(fs):
    config = {
        TEMPLATE: "out/${record:value('/k')}/",
        "sink.record.pattern": "^(?<k>.)(?:0|1){254}$",
    }
    writer = journal(fs.mount(config))
    file = next(path for path in journal_files(fs) if path.suffix != ".routed")
    held_up = threading.Event()

    def write_blocks():
        blocks = 0
        while blocks < 1024 and not held_up.is_set():
            blocks += writer.write(b"a%0254d\n" % 0 * (1 << 12)) >> 20
        return blocks

    def waits_behind_a_throttle():
        threads = list(thread_statuses(fs.server_pid))
        is_waiting = any("\nState:\tD" in text for text in thread_statuses(os.getpid()))
        return is_waiting and any("\tthrottle\n" in text for text in threads)

    with ThreadPoolExecutor() as pool:
        blocks = pool.submit(write_blocks)
        wait_for(waits_behind_a_throttle)
        held_up.set()
    assert fs.status()["records"] == blocks.result() << 12
    wait_for(lambda: file.stat().st_blocks * 512 < 3 << 20)


def test_a_quiet_journal_wakes_no_one_and_is_heard_when_it_grows(fs):
    def monitor_switches():
        (text,) = [text for text in thread_statuses(fs.server_pid) if "\tmonitor\n" in text]
        return re.findall(r"ctxt_switches:\s*(\d+)", text)

    def stays_asleep():
        before = monitor_switches()
        time.sleep(0.25)  # six of its ticks
        return monitor_switches() == before

    writer = journal(fs.mount(FLAT))
    for count in (1, 2):
        writer.write(b"x\n")
        wait_for(lambda: routed(fs) == b"x\n" * count)
        wait_for(stays_asleep)


def test_locks_meet_between_the_writers_of_one_name(fs):
    first, second = journal(fs.mount(FLAT)), journal(fs)
    fcntl.flock(first, fcntl.LOCK_EX)
    with fails_with("EAGAIN"):
        fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_each_call_of_routing_a_journal(new_fs, faults, fault):
    pieces = [b"a1\n more\nb", b"2\na3\n more\na4\n"]
    for fs, env in each_fault(new_fs, faults, "journal", fault, many=True):
        writer = fs.open(fs.mount(BY_LETTER, NOON, env=env).sink / "f")
        for piece in pieces:
            writer.write(piece)
            with contextlib.suppress(OSError):
                os.fsync(writer.fileno())
        with contextlib.suppress(OSError):
            writer.close()
        fs.daemon.terminate()
        fs.reap()
        after = fs.mount(BY_LETTER, NOON).files()
        assert records_in(after) == records_in({"": b"".join(pieces)}), fs.log
        assert all(re.match("out/[ab]/f_", name) for name in after), fs.log
        assert not journal_files(fs)


@pytest.mark.parametrize(
    "between, syncs", [("nothing", False), ("a mount that is killed too", False), ("nothing", True)]
)
def test_a_kill_at_each_call_of_a_block_and_then_a_reboot_loses_nothing(
    new_fs, faults, between, syncs
):
    config = {key: value for key, value in BY_LETTER.items() if "start" not in key}
    blocks = [b"a1\nb2\n", b"a3\nc4\na5\nb6\n"]
    for fs, env in each_fault(
        new_fs, faults, "journal", "kill", many=syncs or between != "nothing"
    ):
        if not syncs:  # on a disk, a writer's last write is routed with syncs
            fs.mount_tmpfs(fs.base / "disk", "200m")
            fs.source, fs.state_folder = fs.base / "disk/source", fs.base / "disk/state"
            fs.source.mkdir()
        writer = journal(fs.mount(config, NOON, env=env))
        for block in blocks:
            writer.write(block)
            run("settlefs", "status", fs.path, status=None)
        with contextlib.suppress(OSError):
            writer.close()
        fs.daemon.kill()
        fs.reap()
        if between != "nothing" and fs.try_mount(config, NOON, env=env):
            fs.crash()
        fs.pretend_reboot()
        after = fs.mount(config, NOON).files()
        assert records_in(after) == records_in({"": b"".join(blocks)}), fs.log
        assert all(re.match("out/[abc]/f_", name) for name in after), fs.log


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_power_cut_that_keeps_the_output_and_not_the_state_doubles_nothing(fs, kind):
    machine = Machine(fs, kind, disks=2)
    writer = journal(fs.mount(FLAT))
    writer.write(b"1\nsynced ")
    os.fsync(writer.fileno())
    for piece in (b"half\n", b"3\n"):
        writer.write(piece)
        fs.status()
    fs.freeze_server()
    writer.write(b"4\ntorn")
    for name in tree(fs.source):
        os.fsync(fs.open(fs.source / name, "rb").fileno())
    machine.cut_power()
    close_orphan(writer)
    machine.boot()
    assert routed(fs) == b"1\nsynced half\n3\n4\n"
    assert list(fs.files("errors").values()) == [b"torn"]


def test_after_a_power_cut_a_gap_and_a_journal_with_no_row_are_set_aside(fs):
    writer = journal(fs.mount(FLAT, NOON))
    fs.crash()
    close_orphan(writer)
    file = next(path for path in journal_files(fs) if path.suffix != ".routed")
    file.write_bytes(b"sound\n".ljust(1 << 18, b"\n") + bytes(4096) + b"behind\n")
    file.with_name(file.name + "0").write_bytes(b"whose?\n")
    fs.pretend_reboot()
    assert fs.remount().output() == [
        ("errors/2026-03-12/f", bytes(4096) + b"behind\n"),
        ("errors/2026-03-12/journal", b"whose?\n"),
        ("out/f_*", b"sound\n".ljust(1 << 18, b"\n")),
    ]
    assert not journal_files(fs)


def test_writers_go_on_through_kills_crashes_and_unmounts(fs):
    def write(writer, tag, counts):
        while not done.is_set():
            line = b"%s %d\n" % (tag, counts[tag])
            writer.write(line[:3])
            writer.write(line[3:])
            counts[tag] += 1

    fs.mount({**FLAT, "sink.max.records": 20000})
    done, counts = threading.Event(), {b"a": 0, b"b": 0}
    writers = {tag: journal(fs) for tag in counts}
    threads = [threading.Thread(target=write, args=(w, t, counts)) for t, w in writers.items()]
    for thread in threads:
        thread.start()
    try:
        for upset in [fs.kill_server, fs.restart, fs.crash, fs.unmount, fs.kill_server, fs.crash]:
            before = dict(counts)
            upset()
            wait_for(lambda: all(counts[tag] > before[tag] + 2000 for tag in counts))
            if not fs.daemon:
                fs.remount()
    finally:
        done.set()
    for thread, writer in zip(threads, writers.values()):
        thread.join()
        close_orphan(writer)
    fs.flush()
    lines = routed(fs).splitlines()
    for tag, count in counts.items():
        assert [x for x in lines if x[:1] == tag] == [b"%s %d" % (tag, n) for n in range(count)]
    assert len(lines) == sum(counts.values()) and fs.files("errors") == {}
