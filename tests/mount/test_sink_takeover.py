"""The server is killed or replaced under the sink's writers, and none of them notices."""

import itertools
import mmap
import os
import random
import re
import struct
import threading

import pytest
from harness import FLAT, LONG, NOON, TEMPLATE, append, need_passthrough, tree, wait_for

pytestmark = pytest.mark.passthrough

both_ways = pytest.mark.parametrize("end", ["kill_server", "restart"])


class Program(threading.Thread):
    """Works until it is told to stop. Any failure is the test's."""

    def __init__(self, path, seed):
        super().__init__()
        self.path, self.random = path, random.Random(seed)
        self.stopping, self.failure, self.steps, self.sent = False, None, 0, bytearray()

    def records(self, count):
        start = len(self.sent)
        for _ in range(count):
            self.sent += b"R %d %s\n more\n" % (len(self.sent), b"x" * self.random.randrange(300))
        return bytes(self.sent[start:])

    def write(self, file, data):
        """In pieces that end anywhere."""
        while data:
            size = self.random.choice([1, 7, 100, 5000])
            assert file.write(data[:size]) == len(data[:size])
            data = data[size:]
            self.steps += 1

    def run(self):
        try:
            self.work()
        except Exception as error:
            self.failure = error

    def stop(self):
        self.stopping = True
        self.join()
        assert self.failure is None


class Appender(Program):
    mode = "ab"

    def work(self):
        with open(self.path, self.mode, buffering=0) as file:
            while not self.stopping:
                self.write(file, self.records(3))
                if self.random.random() < 0.02:
                    os.fsync(file.fileno())
            assert os.fstat(file.fileno()).st_size == len(self.sent)


class Overwriter(Appender):
    mode = "wb"


class WholeFile(Overwriter):
    def records(self, count):
        self.sent += (data := b"\0" + self.random.randbytes(2000))
        return data


class Stager(Program):
    def work(self):
        while not self.stopping:
            with open(f"{self.path}.part", "xb", buffering=0) as file:
                self.write(file, self.records(self.random.randint(1, 40)))
            os.rename(file.name, self.path)


class Shuffler(Program):
    def work(self):
        while not self.stopping:
            os.mkdir(self.path)
            open(self.path / "a", "x").close()
            os.setxattr(self.path / "a", "user.a", b"1", os.XATTR_CREATE)
            os.rename(self.path / "a", self.path / "b")
            assert os.listdir(self.path) == ["b"]
            os.unlink(self.path / "b")
            os.rmdir(self.path)
            self.steps += 1


@pytest.mark.parametrize("seed", range(50 if LONG else 4))
def test_kills_at_random_under_writers_that_never_reopen(fs, seed):
    generator = random.Random(seed)
    config = {**FLAT, "sink.max.records": [0, 50, 0, 200][seed % 4]}
    if seed % 4 >= 2:
        config["sink.record.start.pattern"] = "^R"
    fs.mount(config, NOON)
    kinds = {"log": Appender, "over": Overwriter, "whole": WholeFile, "staged": Stager}
    programs = {name: kind(fs.sink / name, generator.random()) for name, kind in kinds.items()}
    mirror = Appender(fs.path / "mirror", generator.random())
    everyone = [*programs.values(), mirror, Shuffler(fs.sink / "d", 0)]
    for program in everyone:
        program.start()
    kills = 20 if LONG else 6
    try:
        for _ in range(kills):
            busy = generator.choice(everyone)
            enough = busy.steps + generator.randint(1, 10)
            wait_for(lambda: busy.steps >= enough or busy.failure)
            fs.kill_server() if generator.random() < 0.8 else fs.restart()
    finally:
        for program in everyone:
            program.stopping = True
        for program in everyone:
            program.stop()
    fs.flush()

    files = fs.files()
    assert files.pop("mirror") == mirror.sent
    for name, program in programs.items():
        parts = [files.pop(path) for path in list(files) if path.startswith(f"out/{name}")]
        assert b"".join(parts) == program.sent, name
        if not config["sink.max.records"] and name != "staged":
            assert len(parts) == 1, "its output did not stay open"
    assert files == {} and tree(fs.state_folder / "settlefs-spool") == {}
    status = fs.status()
    assert status["bytes"] == sum(len(program.sent) for program in programs.values())
    assert (status["restarts"], status["errors"], status["writers"]) == (kills, 0, 0)


BY_LETTER = {
    TEMPLATE: "out/${record:value('/k')}/",
    "sink.record.pattern": r"^(?<k>\w)",
    "sink.max.records": 2,
}


def write_records(fs, name):
    with open(fs.sink / name, "ab", buffering=0) as file:
        file.write(b"a1\nb")
        os.fsync(file.fileno())
        file.write(b"2\na3\na4")
    return {"a": b"a1\na3\na4", "b": b"b2\n"}


def write_held(fs, name):
    with open(fs.sink / "m" / name, "ab", buffering=0) as file:
        file.write(b"R1\nR2\n")
        file.write(b" more\nR3\n")
    return {"m": b"R1\nR2\n more\nR3\n"}


def write_staged(fs, name):
    (fs.sink / "f.part").write_bytes(b"a1\nb2\n")
    os.rename(fs.sink / "f.part", fs.sink / name)
    return {"a": b"a1\n", "b": b"b2\n"}


def write_whole(fs, name):
    with open(fs.sink / "w" / name, "ab", buffering=0) as file:
        file.write(b"\0one")
        file.write(b"two")
    return {"w": b"\0onetwo"}


def write_whole_in_blocks(fs, name):
    data = b"\0" + random.Random(0).randbytes(5 << 19)
    append(fs.sink / "w" / name, data)
    return {"w": data}


def kill_at_each_call(fs, faults, work, threads, stride):
    control = fs.base / "countdown"
    control.write_bytes(bytes(8))
    env = faults(FAULT_THREADS=threads, FAULT_COUNTDOWN=control)
    sinks = {
        "w": {TEMPLATE: "out/w/"},
        "m": {TEMPLATE: "out/m/", "sink.record.start.pattern": "^R"},
    }
    fs.mount({**BY_LETTER, "sinks": sinks}, NOON, env=env)
    written = 0
    with mmap.mmap(fs.open(control, "r+b").fileno(), 0) as countdown:
        for point in itertools.count(1, 1 if LONG else stride):
            countdown[:] = struct.pack("l", point)
            expected = work(fs, f"f{point}")
            written += sum(map(len, expected.values()))
            fs.flush()
            (left,) = struct.unpack("l", countdown)
            countdown[:] = bytes(8)
            found = {}
            for path, data in tree(fs.source).items():
                key = re.fullmatch(rf"out/(\w)/f{point}(_.{{36}})?", path)[1]
                found[key] = found.get(key, b"") + data
                os.unlink(fs.source / path)
            assert found == expected, point
            if left > 0:
                break
    status = fs.status()
    assert point > 50 and (status["bytes"], status["errors"], status["lost"]) == (written, 0, 0)


@pytest.mark.parametrize("work", [write_records, write_held, write_staged, write_whole])
def test_a_server_kill_at_each_call_of_a_write(fs, faults, work):
    kill_at_each_call(fs, faults, work, "fuse,backlog,journal,close", stride=7)


@pytest.mark.slow
def test_a_server_kill_at_each_call_of_a_journals_copy(fs, faults):
    need_passthrough()
    kill_at_each_call(fs, faults, write_whole_in_blocks, "journal", stride=1)


@both_ways
def test_an_open_output_keeps_its_name_its_deadline_and_its_counts(fs, end):
    fs.mount({"sink.max.records": 3}, NOON)
    append(fs.sink / "f", b"1\n")
    append(fs.sink / "g", b"1\n2\n")
    before = fs.status()
    getattr(fs, end)()
    after = fs.status()
    assert [after[key] for key in ("open_files", "records", "bytes")] == [
        before["open_files"],
        3,
        6,
    ]
    append(fs.sink / "g", b"3\n")
    fs.clock("2026-03-12T13:59:59Z")
    hour = "out/2026-03-12-12"
    assert fs.output() == [(f"{hour}/_tmp_f_0", b"1\n"), (f"{hour}/g_*", b"1\n2\n3\n")]
    fs.clock("2026-03-12T14:00:00Z")
    assert fs.output()[0] == (f"{hour}/f_*", b"1\n")


@both_ways
def test_entries_keep_their_numbers_owners_attributes_and_headers(fs, end):
    template = "out/${record:attribute('a')}/${record:value('/k')}/"
    fs.mount({TEMPLATE: template, "sink.data.format": "delimited"})
    fs.shell("mkdir -m 750 sink/d; setfattr -n user.a -v A sink/d")
    writer = fs.open(fs.sink / "d/f", "wb")
    writer.write(b'k,n\nx,"two\nli')
    os.unlink(fs.sink / "d/f")

    def describe():
        writer.seek(0, os.SEEK_END)
        found = [os.fstat(writer.fileno()), os.stat(fs.sink / "d")]
        return [(s.st_ino, s.st_mode, s.st_size, s.st_nlink) for s in found]

    before = describe()
    getattr(fs, end)()
    assert describe() == before
    writer.write(b'nes"\n')
    writer.close()
    assert fs.output() == [("out/private-0-0-750/A/x/f_*", b'k,n\nx,"two\nlines"\n')]


@both_ways
def test_a_held_record_is_written_when_its_time_is_up(fs, end):
    writer = fs.open(fs.mount({**FLAT, "sink.record.start.pattern": "^R"}, NOON).sink / "f")
    writer.write(b"R1\n more\n")
    fs.clock("2026-03-12T12:00:04Z")
    for _ in range(2):
        getattr(fs, end)()
    assert fs.files() == {}
    fs.clock("2026-03-12T12:00:05Z")
    assert fs.files() == {"out/_tmp_f_0": b"R1\n more\n"}


def test_a_staged_file_keeps_its_hour(fs):
    (fs.mount(FLAT, NOON).sink / "a.part").write_bytes(b"half")
    fs.clock("2026-03-12T12:59:59Z")
    fs.kill_server()
    assert os.listdir(fs.sink) == ["a.part"]
    fs.clock("2026-03-12T13:00:00Z")
    assert fs.files() == {"errors/2026-03-12/a.part": b"half"}


def test_the_keepers_death_after_a_takeover_is_an_ordinary_crash(fs):
    writer = fs.open(fs.mount({**FLAT, "sink.record.start.pattern": "^R"}).sink / "f")
    writer.write(b"R1\nR2\n")
    fs.kill_server()
    writer.write(b" more\nR3\n")
    fs.crash()
    fs.close_files()
    assert b"".join(fs.remount().files().values()) == b"R1\nR2\n more\nR3\n"


def test_an_output_that_was_deleted_underneath_is_reported_as_lost(fs):
    append(fs.mount(FLAT).sink / "f", b"1\n")
    os.unlink(fs.source / "out/_tmp_f_0")
    fs.kill_server()
    assert fs.status()["lost"] == 1 and "_tmp_f_0 was removed" in fs.log
