"""Real power cuts: a loop-mounted file system is shut down with nothing flushed."""

import contextlib
import fcntl
import gzip
import itertools
import os
import random
import re
import struct
import threading

import pytest
from harness import FLAT, LONG, run, tree, wait_for

pytestmark = pytest.mark.passthrough

SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, struct.pack("I", 2)
MULTI_LINE = {"sink.record.start.pattern": "^R"}


class Machine:
    """A mount whose source and state lie on disks that lose their power together."""

    def __init__(self, fs, kind="ext4", disks=1):
        self.fs, self.disks = fs, [fs.base / f"disk{n}" for n in range(disks)]
        self.images = [fs.mount_disk(disk, kind, 256) for disk in self.disks]
        fs.source, fs.state_folder = self.disks[0] / "source", self.disks[-1] / "state"
        fs.source.mkdir()
        run("sync", "-f", fs.source)

    def cut_power(self):
        self.fs.freeze_server()  # it must not see the disks fail
        for disk in self.disks:
            assert os.path.ismount(disk)
            fd = os.open(disk, os.O_RDONLY)
            fcntl.ioctl(fd, SHUTDOWN, NO_LOG_FLUSH)
            os.close(fd)
        self.fs.crash()

    def boot(self, before_mounting=lambda: None):
        self.fs.close_files()
        run("umount", self.fs.path)
        for disk, image in zip(self.disks, self.images):
            run("umount", disk)
            run("mount", "-o", "loop", image, disk)
        self.fs.pretend_reboot()
        before_mounting()
        return self.fs.remount()


class Program(threading.Thread):
    """Works until the mount fails. `synced` is what it has been promised."""

    def __init__(self, sink, name, seed):
        super().__init__()
        self.path, self.tag, self.random = sink / name, name.encode(), random.Random(seed)
        self.sent, self.synced, self.error = [], 0, None

    def record(self):
        self.sent.append(
            b"R %s %d %s\n more\n" % (self.tag, len(self.sent), b"x" * self.random.randrange(2000))
        )
        return self.sent[-1]

    def run(self):
        try:
            self.work()
        except OSError as error:
            self.error = error


class Logger(Program):
    def work(self):
        with open(self.path, "ab", buffering=0) as file:
            while True:
                file.write(self.record())
                if self.random.random() < 0.1:
                    os.fsync(file.fileno())
                    self.synced = len(self.sent)


class Copier(Program):
    """Delivers files under staging names: logs, or with a NUL in front, whole files."""

    def work(self):
        for number in itertools.count():
            with open(f"{self.path}{number}.part", "wb", buffering=0) as file:
                records = [self.record() for _ in range(self.random.randint(1, 30))]
                file.write(b"\0\n" * (self.tag == b"whole") + b"".join(records))
                if self.random.random() < 0.5:
                    os.fsync(file.fileno())
                    self.promised += records
                self.synced += 1
            os.rename(file.name, f"{self.path}{number}")

    def run(self):
        self.promised = []
        super().run()


def write_back(machine, generator):
    """The kernel may write any file out at any time, and the others not."""
    files = [os.path.join(top, n) for d in machine.disks for top, _, ns in os.walk(d) for n in ns]
    for path in files:
        if re.search("_tmp_|-wal", path) and generator.random() < 0.4:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                os.fsync(file.fileno())


@pytest.mark.parametrize("seed", range(200 if LONG else 6))
def test_a_power_cut_at_random_loses_doubles_and_strands_nothing(fs, seed):
    generator = random.Random(seed)
    machine = Machine(fs, ["ext4", "ext4", "xfs"][seed % 3], 1 + seed % 2)
    config = {**FLAT, **MULTI_LINE, "sink.max.records": generator.choice([7, 50, 0])}
    fs.mount({**config, "sink.compression": generator.choice(["none", "gzip"])})
    programs = [Logger(fs.sink, f"log{n}", generator.random()) for n in range(2)]
    programs += [Copier(fs.sink, name, generator.random()) for name in ("staged", "whole")]
    for program in programs:
        program.start()
    enough = generator.randrange(1, 200)
    wait_for(lambda: programs[0].synced >= enough or programs[0].error)
    assert [program.error for program in programs] == [None] * 4
    write_back(machine, generator)
    machine.cut_power()
    for program in programs:
        program.join()

    machine.boot()
    # A journal's end can be routed just after mounting. A flush closes no stranded file.
    wait_for(lambda: not fs.status()["open_writers"])
    fs.flush()
    files = fs.files()
    assert not [
        name for name in [*files, *tree(fs.state_folder / "settlefs-spool")] if "_tmp_" in name
    ]
    texts = {n: gzip.decompress(data) if n.endswith(".gz") else data for n, data in files.items()}
    sent = {record for program in programs for record in program.sent}
    found = []
    for name, text in texts.items():
        records = [r for r in re.split(b"(?m)^(?=R)|\0+", text.removeprefix(b"\0\n")) if r]
        assert name.startswith("errors/") or (records and sent.issuperset(records)), name
        found += [record for record in records if record in sent]
    assert len(found) == len(set(found)), "a record is doubled"
    for program in programs:
        promised = program.sent[: program.synced] if type(program) is Logger else program.promised
        assert set(found).issuperset(promised), f"a synced record of {program.tag} is lost"


@pytest.mark.parametrize("synced", [False, True])
def test_a_held_record_that_reached_its_file_is_there_once(fs, synced):
    machine = Machine(fs, disks=2)
    writer = fs.open(fs.mount({**FLAT, **MULTI_LINE}).sink / "f")
    writer.write(b"R0\nR1\n detail\n")
    if synced:
        os.fsync(writer.fileno())
    run("sync", "-f", fs.state_folder)
    writer.write(b"R2\n")
    fs.wait_for_records(2)
    run("sync", "-f", fs.source)
    machine.cut_power()
    assert b"".join(machine.boot().files().values()).startswith(b"R0\nR1\n detail\n")
    assert b"".join(fs.files().values()).count(b"R1") == 1


def test_records_behind_a_hole_are_set_aside_with_the_one_that_it_tore(fs):
    fs.open(fs.mount({**FLAT, **MULTI_LINE}).sink / "f").write(b"R0\n a\nR1\n b\nR2\n")
    fs.wait_for_records(2)
    fs.crash()
    torn = b"R1\n b".ljust(4096 - 6, b"\0") + b"later\n"
    (fs.source / "out/_tmp_f_0").write_bytes(b"R0\n a\n" + torn)
    fs.pretend_reboot()
    assert list(fs.remount().files().values()) == [torn, b"R0\n a\n", b"R2\n"]


def test_a_held_record_outlives_a_crash_and_a_reboot(fs):
    fs.open(fs.mount({**FLAT, **MULTI_LINE}).sink / "f").write(b"R0\nR1\n")
    fs.wait_for_records(1)  # a block under way would count as unsynced
    fs.crash()
    fs.pretend_reboot()
    assert b"".join(fs.remount().files("out").values()) == b"R0\nR1\n"
