"""kill -9 and failing system calls: no acknowledged record is lost, doubled or torn."""

import contextlib
import errno
import gzip
import itertools
import os
import random
import re
import shutil
import subprocess
import threading

import pytest
from harness import (
    DIRECT,
    FLAT,
    LONG,
    NOON,
    TEMPLATE,
    anonymous,
    append,
    need_program,
    run,
    tree,
    wait_for,
)

pytestmark = pytest.mark.passthrough


def contents(files):
    return [gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()]


def finals(files):
    return {name: data for name, data in files.items() if "/_tmp_" not in name}


class Writer(threading.Thread):
    """Writes numbered records in random pieces until the mount fails, or it is told to stop."""

    def __init__(self, path, number, seed, lines):
        super().__init__()
        self.path, self.number, self.lines = path, number, lines
        self.random = random.Random(seed)
        self.sent = self.acknowledged = b""
        self.goes_on, self.error = True, None

    def record(self, count):
        first = b"R %d %d %s\n" % (self.number, count, b"x" * self.random.randrange(3000))
        return first + b" continued\n" * (self.lines - 1)

    def run(self):
        try:
            with open(self.path, "ab", buffering=0) as file:
                for count in itertools.takewhile(lambda _: self.goes_on, itertools.count()):
                    self.sent += self.record(count)
                    if self.random.random() < 0.3:
                        end = self.random.randint(len(self.acknowledged), len(self.sent))
                        file.write(self.sent[len(self.acknowledged) : end])
                        self.acknowledged = self.sent[:end]
                file.write(self.sent[len(self.acknowledged) :])
                self.acknowledged = self.sent
        except OSError as error:
            self.error = error.errno

    def check(self, records):
        found = b"".join(record for record in records if record.startswith(b"R %d " % self.number))
        assert self.error in (errno.ENOTCONN, errno.ECONNABORTED)
        assert self.sent.startswith(found), "a record is doubled, torn or out of order"
        assert len(found) >= self.acknowledged.rfind(b"\n") + 1, "a record is lost"


@pytest.mark.parametrize("seed", range(1000 if LONG else 12))
def test_kill_9_at_random_under_load(fs, seed):
    generator = random.Random(seed)
    config = {**FLAT, "sink.files.prefix": "all", "sink.max.records": generator.choice([7, 50, 0])}
    config["sink.compression"] = generator.choice(["none", "gzip"])
    lines = generator.choice([1, 1, 3])
    if lines > 1:
        config["sink.record.start.pattern"] = "^R"
    fs.mount(config)
    writers = [Writer(fs.sink / str(n), n, generator.random(), lines) for n in range(3)]
    for writer in writers:
        writer.start()
    enough = generator.randrange(1, 200000)
    wait_for(lambda: all(len(writer.acknowledged) >= enough for writer in writers))
    fs.crash()
    for writer in writers:
        writer.goes_on = False
        writer.join()

    before = finals(tree(fs.source))
    after = fs.remount().files()
    assert after == finals(after) and before.items() <= after.items()
    assert all(data.endswith(b"\n") for data in contents(after))
    records = [r for data in contents(after) for r in re.split(b"(?m)^(?=R)", data) if r]
    assert all(record.startswith(b"R ") for record in records)
    for writer in writers:
        writer.check(records)


RECORDS = [b"record %d\n" % n for n in range(3)]
BINARY = b"\0binary"
FAULTS = {"kill": 0, "EIO": errno.EIO, "ENOSPC": errno.ENOSPC}
SCENARIOS = {
    "plain": {**FLAT, "sink.success.marker": "_SUCCESS", "sink.late.record.time.limit": 60},
    "gzip": {**FLAT, "sink.compression": "gzip"},
    "one name": {TEMPLATE: "out/one"},
}


def each_fault(new_fs, faults, threads, fault, many=False):
    """Yields a new mount and its environment, until no call is left to fail.

    A short run takes every third call, or every kill; of `many` calls, every seventh."""
    every = LONG or (fault == "kill" and not many)
    first, step = (1, 1) if every else (1 + [*FAULTS].index(fault), 7 if many else 3)
    for call in itertools.count(first, step):
        fs = new_fs()
        yield fs, faults(FAULT_THREADS=threads, FAULT_AT=call, FAULT_ERRNO=FAULTS[fault])
        fs.close()
        if "fault injected" not in fs.log:
            assert call > 10
            return


def check_whole_after_a_clean_mount(fs, config, expected):
    before = finals(tree(fs.source))
    after = fs.mount(config, "2026-03-12T13:00:00Z").files()
    assert before.items() <= after.items(), fs.log
    assert after == finals(after), fs.log
    assert (after.pop("out/_SUCCESS", None) == b"") == ("sink.success.marker" in config), fs.log
    assert sorted(contents(after)) == sorted(expected), fs.log


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fault_at_each_call_of_closing_and_compressing(new_fs, faults, scenario, fault):
    for fs, env in each_fault(new_fs, faults, "close,compress", fault):
        append(fs.mount(SCENARIOS[scenario], NOON, env=env).sink / "f", b"".join(RECORDS))
        fs.daemon.terminate()
        fs.reap()
        check_whole_after_a_clean_mount(fs, SCENARIOS[scenario], [b"".join(RECORDS)])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scenario", SCENARIOS if LONG else ["gzip"])
def test_a_fault_at_each_call_of_recovering(new_fs, faults, scenario, fault):
    for fs, env in each_fault(new_fs, faults, "settlefs,close,compress", fault, many=True):
        append(fs.mount(SCENARIOS[scenario], NOON).sink / "f", b"".join(RECORDS))
        fs.open(fs.sink / "upload", "wb").write(BINARY)
        fs.crash()
        append(fs.source / "out/_tmp_f_0", b"torn rec")
        if fs.try_mount(SCENARIOS[scenario], NOON, env=env):
            fs.daemon.terminate()
            fs.reap()
        check_whole_after_a_clean_mount(fs, SCENARIOS[scenario], [b"".join(RECORDS), BINARY])


def until_accepted(action):
    """Repeats a call that met the fault, as a careful program would. False if the daemon died."""
    for _ in range(3):
        try:
            action()
            return True
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                return False
            assert error.errno in (errno.EIO, errno.ENOSPC)
    raise AssertionError("the failure outlasted its cause")


BY_LETTER = {
    TEMPLATE: "out/${record:value('/k')}/",
    "sink.record.pattern": r"^(?<k>\w)",
    "sink.record.start.pattern": r"^\w",
    "sink.max.records": 2,
}


def records_in(files):
    return sorted(r for data in files.values() for r in re.split(rb"(?m)^(?=\w)", data) if r)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_each_call_of_appending_and_rolling_back(new_fs, faults, fault):
    pieces = [b"a1\n more\n", b"b2\na3\n more\na4\n"]
    for fs, env in each_fault(new_fs, faults, "fuse", fault):
        fs.mount({**BY_LETTER, **DIRECT}, NOON, env=env)
        opened, accepted = [], b""
        alive = until_accepted(lambda: opened.append(fs.open(fs.sink / "f")))
        for piece in pieces:
            if alive and (alive := until_accepted(lambda: opened[0].write(piece))):
                accepted += piece
                alive = until_accepted(lambda: os.fsync(opened[0].fileno()))
        fs.daemon.terminate()
        fs.reap()
        after = fs.mount(BY_LETTER, NOON).files()
        allowed = [accepted] if alive else [accepted, b"".join(pieces[: 1 + bool(accepted)])]
        assert records_in(after) in [records_in({"": data}) for data in allowed], fs.log
        assert all(re.match("out/[ab]/f_", name) for name in after), fs.log


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_each_call_of_routing_a_staged_file(new_fs, faults, fault):
    data = b"a1\n more\nb2\n"
    for fs, env in each_fault(new_fs, faults, "fuse,backlog", fault):
        fs.mount(BY_LETTER, NOON, env=env)
        opened = []
        if until_accepted(lambda: opened.append(fs.open(fs.sink / "f.part", "wb"))):
            written = until_accepted(lambda: opened[0].write(data))
            with contextlib.suppress(OSError):
                opened[0].close()
                os.rename(fs.sink / "f.part", fs.sink / "f")
        fs.daemon.terminate()
        fs.reap()
        after = fs.mount(BY_LETTER, NOON).files()
        if opened and written:
            assert records_in(after) == records_in({"": data}), fs.log
        assert after == finals(after) and not list(fs.state_folder.glob("*spool/*")), fs.log


def test_kill_9_while_a_staged_file_is_routed_doubles_nothing(fs):
    data = b"k,n\n" + b"".join(b"a,%099d\n" % n for n in range(300000))
    fs.mount({TEMPLATE: "out/${record:value('/k')}/", "sink.data.format": "delimited"})
    (fs.sink / "f.part").write_bytes(data)
    fs.spawn("mv", fs.sink / "f.part", fs.sink / "f", stderr=subprocess.DEVNULL)
    wait_for(lambda: any(p.stat().st_size > 5 << 20 for p in fs.source.glob("out/a/*")))
    fs.crash()
    files = fs.remount().files()
    assert all(name.startswith("out/a/f_") and v[:4] == data[:4] for name, v in files.items())
    assert b"".join(content[4:] for content in files.values()) == data[4:]


def test_a_staged_file_that_does_not_fit_waits_for_room(fs):
    data = b"".join(b"%099d\n" % n for n in range(60000))
    fs.mount_tmpfs(fs.source, "5m")
    (fs.mount(FLAT, NOON).sink / "f.part").write_bytes(data)
    os.rename(fs.sink / "f.part", fs.sink / "f")
    assert "No space left" in run("settlefs", "flush", fs.path, status=1).stderr
    run("mount", "-o", "remount,size=20m", fs.source)
    fs.flush()
    assert b"".join(fs.files("out").values()) == data and fs.files("errors") == {}


def test_a_held_record_keeps_its_attributes_over_a_crash(fs):
    config = {TEMPLATE: "out/${record:attribute('a')}/", "sink.record.start.pattern": "^R"}
    writer = fs.open(fs.mount(config).sink / "f")
    os.setxattr(writer.fileno(), "user.a", b"x")
    writer.write(b"R1\n")
    fs.crash()
    fs.close_files()
    assert fs.remount().output() == [("out/x/f_*", b"R1\n")]


def test_temporary_files_are_closed_after_a_mount_without_the_sources_disk(fs):
    fs.mount({**FLAT, "sink.journal": "never"}).shell("echo 1 >> sink/a")
    fs.crash()
    disk = fs.source.rename(fs.base / "away")
    fs.source.mkdir()
    fs.remount().unmount()
    shutil.rmtree(fs.source)
    disk.rename(fs.source)
    assert fs.remount().output() == [("out/a_*", b"1\n")]


def test_temporary_files_are_closed_after_the_state_folder_is_lost(fs):
    config = {**FLAT, "sinks": {"z": {TEMPLATE: "packed/${YYYY()}/", "sink.compression": "gzip"}}}
    fs.mount(config, NOON).shell("echo 1 >> sink/a.log; echo 2 >> sink/z/b; echo 3 >> sink/busy")
    fs.open(fs.sink / "half.bin", "wb").write(BINARY)
    fs.crash()
    shutil.rmtree(fs.state_folder)
    append(fs.source / "out/_tmp_a_0.log", b"torn")
    busy = fs.open(fs.source / "out/_tmp_busy_0")
    fs.put("elsewhere/_tmp_theirs_0", b"not ours\n")
    files = fs.remount().files()
    assert list(zip(dict(anonymous(files)), contents(files))) == [
        ("elsewhere/_tmp_theirs_0", b"not ours\n"),
        ("errors/2026-03-12/half.bin", BINARY),
        ("errors/2026-03-12/torn_*", b"torn"),
        ("out/_tmp_busy_0", b"3\n"),
        ("out/a_*.log", b"1\n"),
        ("packed/2026/b_*.gz", b"2\n"),
    ]
    assert fs.status()["stranded"] == 1 and re.search("_tmp_busy_0.*has it open", fs.log)
    busy.close()
    assert ("out/busy_*", b"3\n") in fs.remount().output() and fs.status()["stranded"] == 0


def test_after_a_power_cut_a_torn_end_is_set_aside(fs):
    writer = fs.open(fs.mount(FLAT, NOON).sink / "f")
    writer.write(b"whole\nsynced but unfinished")
    os.fsync(writer.fileno())
    fs.crash()
    append(fs.source / "out/_tmp_f_0", b"torn\0\0")
    fs.pretend_reboot()
    assert fs.remount().output() == [
        ("errors/2026-03-12/f_*", b"synced but unfinished"),
        ("errors/2026-03-12/torn_*", b"torn\0\0"),
        ("out/f_*", b"whole\n"),
    ]


def trace(fs, config, action):
    """The successful syncs, renames and removals of an action, with paths made short."""
    fs.mount(config)
    calls = "fsync,fdatasync,renameat2,unlinkat"
    tracer = fs.spawn(
        *[
            need_program("strace"),
            "-fyzq",
            "-e",
            calls,
            "-o",
            fs.base / "trace",
            "-p",
            fs.server_pid,
        ]
    )
    tasks = f"/proc/{fs.server_pid}/task"
    wait_for(
        lambda: all(
            "TracerPid:\t0" not in open(f"{tasks}/{t}/status").read() for t in os.listdir(tasks)
        )
    )
    action()
    # Asked to end, strace 6.1 lets go of one thread at a time. It would wait for ever on the crier,
    # whose request is for a thread that it still holds. It has written each call as that returned.
    tracer.kill()
    tracer.wait()
    found = re.findall(r"(\w+)\(\d+<([^>]*)>(?:, \"([^\"]*))?", (fs.base / "trace").read_text())
    return [
        (call.replace("data", ""), re.sub(r"f_[-\w]{36}", "f_*", name or os.path.basename(path)))
        for call, path, name in found
    ]


def in_order(steps, calls):
    remaining = iter(calls)
    return all(step in remaining for step in steps)


def test_closing_syncs_the_file_renames_it_and_syncs_the_directories(fs):
    calls = trace(fs, FLAT, lambda: fs.shell("echo x > sink/f; settlefs flush ."))
    steps = [
        ("fsync", "_tmp_f_0"),
        ("renameat2", "_tmp_f_0"),
        ("fsync", "out"),
        ("fsync", "source"),
    ]
    assert in_order(steps, calls), calls


def test_the_original_goes_only_after_its_compressed_copy_is_durable(fs):
    config = {**FLAT, "sink.compression": "gzip"}
    calls = trace(fs, config, lambda: fs.shell("echo x > sink/f; settlefs flush ."))
    copy = "_tmp_f_*.gz"
    steps = [("fsync", copy), ("fsync", "state.db-wal"), ("renameat2", copy), ("fsync", "out")]
    assert in_order([*steps, ("unlinkat", "_tmp_f_0")], calls), calls


def test_a_writers_fsync_reaches_the_file_its_name_and_the_state(fs):
    calls = trace(fs, FLAT, lambda: fs.shell("echo x | dd of=sink/f oflag=append conv=fsync"))
    names = ["_tmp_f_0", "out", "source", "state.db-wal"]
    assert in_order([("fsync", name) for name in names], calls), calls
