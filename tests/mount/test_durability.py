"""Synchronous writes, disks that stop, and the throttle of a journal."""

import contextlib
import os
import signal
import threading
import time

import pytest
from harness import FLAT, TEMPLATE, need_passthrough, run, thread_statuses, tree, wait_for
from test_journals import journal, journal_files, routed
from test_power_cuts import Machine

MIB = 1 << 20


def commit_metadata(machine):
    """As the file system does every few seconds."""
    with open(machine.disks[0] / "other", "wb", buffering=0) as other:
        other.write(b"x")
        os.fsync(other.fileno())


@pytest.mark.parametrize(
    "kind, name, mode, option",
    [
        ("ext4", "sink/f", "ab", "async"),
        ("xfs", "sink/f", "ab", "async"),
        ("ext4", "sink/f", "ab", "sync"),
        ("ext4", "f", "ab", "sync"),
        ("ext4", "f", "ab", "nopassthrough"),
        ("ext4", "f", "wb", "nopassthrough"),
    ],
)
def test_a_synchronous_write_outlasts_a_power_cut(fs, kind, name, mode, option):
    machine = Machine(fs, kind)
    writer = fs.open(fs.mount(FLAT, None, [option]).path / name, mode)
    lines = [b"paid %d\n" % number for number in range(4)]
    for line in lines:
        os.pwritev(writer.fileno(), [line], -1, 0 if option == "sync" else os.RWF_DSYNC)
        fs.status()
    commit_metadata(machine)
    machine.cut_power()
    assert b"".join(machine.boot().files().values()) == b"".join(lines)


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_synchronous_write_among_plain_ones_outlasts_a_power_cut(fs, kind):
    need_passthrough()
    machine = Machine(fs, kind)
    writer = journal(fs.mount(FLAT))
    for number in range(3):
        server = fs.freeze_server() if number else None  # the first write asks the server
        os.pwritev(writer.fileno(), [b"paid %d\n" % number], -1, os.RWF_DSYNC)
        writer.write(b"chatter\n")
        if server:
            os.kill(server, signal.SIGCONT)
        fs.status()
    commit_metadata(machine)
    machine.cut_power()
    lines = b"".join(machine.boot().files().values()).splitlines()
    assert [line for line in lines if b"paid" in line] == [b"paid 0", b"paid 1", b"paid 2"]


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_write_whose_sync_begins_after_it_is_routed_outlasts_a_power_cut(fs, kind):
    need_passthrough()
    machine = Machine(fs, kind)
    journal(fs.mount(FLAT)).write(b"paid\n")
    fs.status()
    run("sync", min(journal_files(fs)))  # the second half of a synchronous write
    commit_metadata(machine)
    machine.cut_power()
    assert b"".join(machine.boot().files().values()) == b"paid\n"


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_a_first_synchronous_write_between_plain_ones_outlasts_a_power_cut(fs, kind):
    need_passthrough()
    machine = Machine(fs, kind)
    writer = journal(fs.mount(FLAT))
    writer.write(b"chatter\n")
    fs.status()
    server = fs.freeze_server()
    os.pwritev(writer.fileno(), [b"paid\n"], -1, os.RWF_DSYNC)
    writer.write(b"chatter\n")
    os.kill(server, signal.SIGCONT)
    writer.close()
    wait_for(lambda: not journal_files(fs))
    commit_metadata(machine)
    machine.cut_power()
    assert b"".join(machine.boot().files().values()).count(b"paid\n") == 1


@pytest.mark.parametrize(
    "kind, mkfs", [("ext4", ()), ("xfs", ()), ("ext4", ("-O", "^has_journal", "-I", "1024"))]
)
def test_a_disk_that_stops_and_is_mounted_again_doubles_nothing(fs, kind, mkfs):
    need_passthrough()
    disk = fs.base / "disk"
    image = fs.mount_disk(disk, kind, 256, mkfs)
    fs.source, fs.state_folder = disk / "source", disk / "state"
    fs.source.mkdir()
    writer = journal(fs.mount(FLAT))
    lines = [b"line %d\n" % number for number in range(5)]
    writer.write(lines[0])
    os.fsync(writer.fileno())
    run("sync", "-f", disk)
    for line in lines[1:]:
        writer.write(line)
        fs.status()
    written_back = [path for path in journal_files(fs) if path.suffix != ".routed"]
    run("sync", *written_back, *(fs.source / name for name in tree(fs.source)))
    machine = Machine.__new__(Machine)
    machine.fs, machine.disks = fs, [disk]
    machine.cut_power()
    fs.close_files()
    run("umount", fs.path)
    run("umount", disk)
    run("mount", "-o", "loop", image, disk)
    fs.remount().status()
    assert routed(fs) == b"".join(lines)


class Flood(threading.Thread):
    """Writes far faster than its sink routes."""

    def __init__(self, fs):
        super().__init__(daemon=True)
        need_passthrough()
        disk = fs.base / "disk"
        fs.mount_tmpfs(disk, "900m")
        fs.source, fs.state_folder = disk / "source", disk / "state"
        fs.source.mkdir()
        pattern = "^(?<k>.)(?:0|1){254}$"
        fs.mount({TEMPLATE: "out/${record:value('/k')}/", "sink.record.pattern": pattern})
        self.fs, self.writer, self.written, self.done = fs, journal(fs), 0, False
        self.file, self.mark = sorted(journal_files(fs))

    def run(self):
        block = b"a%0254d\n" % 0 * 256
        with contextlib.suppress(OSError):
            while not self.done:
                self.written += self.writer.write(block)

    def is_held(self):
        return any("\tthrottle\n" in text for text in thread_statuses(self.server))

    def lead(self):
        return self.file.stat().st_size - self.mark.stat().st_size

    def __enter__(self):
        self.server = self.fs.server_pid
        self.start()
        wait_for(self.is_held)
        return self

    def __exit__(self, *_):
        self.done = True
        self.join()
        self.fs.crash()


def test_a_flood_stays_near_64_mib_ahead_and_its_journal_is_freed_meanwhile(fs):
    leads = []

    def has_routed_much():
        leads.append(flood.lead())
        return flood.mark.stat().st_size > 100 * MIB

    with Flood(fs) as flood:
        wait_for(has_routed_much)
        assert max(leads) < 96 * MIB
        wait_for(lambda: flood.file.stat().st_size - flood.file.stat().st_blocks * 512 > 80 * MIB)


def test_a_new_server_allows_a_flood_no_more(fs):
    with Flood(fs) as flood:
        for _ in range(3):
            wait_for(lambda: flood.lead() > 52 * MIB)
            before = flood.mark.stat().st_size
            os.kill(flood.server, signal.SIGKILL)
            wait_for(lambda: flood.mark.stat().st_size > before + 16 * MIB)
            flood.server = server_of(fs)
        wait_for(lambda: flood.lead() < 64 * MIB)


def server_of(fs):
    """Unlike `status`, this does not wait for what has been written."""
    with open(f"/proc/{fs.daemon.pid}/task/{fs.daemon.pid}/children") as children:
        pids = [int(pid) for pid in children.read().split()]
    return next(pid for pid in pids if any("\tmonitor\n" in t for t in thread_statuses(pid)))


def test_a_stopped_server_holds_no_writer(fs):
    with Flood(fs) as flood:
        time.sleep(0.02)  # for the throttle to take the lock
        os.kill(flood.server, signal.SIGSTOP)
        try:
            before = flood.written
            wait_for(lambda: flood.written > before + 64 * MIB)
        finally:
            flood.done = True
            os.kill(flood.server, signal.SIGCONT)
