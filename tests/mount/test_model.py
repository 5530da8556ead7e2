"""Random sequences of operations on a real mount, against model.py. A test's id is its seed."""

import contextlib
import os
import random
import re
from datetime import datetime, timezone

import model
import pytest
from harness import LONG, UUID, append, tree

NAMES = ["a", "b", "c"]
START = 1773316800


def iso(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


class Run:
    def __init__(self, fs, seed):
        self.fs, self.random = fs, random.Random(seed)
        limit, records, idle = map(self.random.choice, ([0, 600, 3600], [0, 3], [0, 900]))
        self.sink = model.Sink(START, limit, records, idle)
        self.config = {
            "sink.late.record.time.limit": limit,
            "sink.max.records": records,
            "sink.idle.timeout": idle,
        }
        self.files, self.readers, self.writers = {}, [], {}
        fs.mount(self.config, iso(START))

    def text(self):
        size = self.random.randint(1, 12)
        return bytes(self.random.choices(b"abcdefghijklmnopqrstuvwxyz\n\n\n\n\n", k=size))

    def some_file(self):
        if not self.files:
            self.grow()
        name = self.random.choice(sorted(self.files))
        return name, self.files[name]

    def root(self):
        return self.random.choice([self.fs.path, self.fs.path, self.fs.source])

    def grow(self):
        name, data = self.random.choice(NAMES), self.text()
        append(self.root() / name, data)
        self.files.setdefault(name, model.File()).data += data

    def open_reader(self):
        name, file = self.some_file()
        self.readers.append((self.fs.open(self.fs.path / name, "rb"), file))

    def read(self):
        if not self.readers:
            self.open_reader()
        reader, file = self.random.choice(self.readers[-3:])
        start = self.random.choice([0, file.offset, self.random.randint(0, len(file.data))])
        size = self.random.choice([1, 5, 1000])
        assert os.pread(reader.fileno(), size, start) == file.read(start, size)

    def cat(self):
        name, file = self.some_file()
        assert self.fs.read(name) == file.read(0, 1 << 20)

    def truncate(self):
        name, file = self.some_file()
        if file.data:
            size = self.random.randrange(len(file.data))
            os.truncate(self.fs.path / name, size)
            file.truncate(size)

    def rename(self):
        (name, _), target, root = self.some_file(), self.random.choice(NAMES), self.root()
        os.rename(root / name, root / target)
        self.files[target] = self.files.pop(name)

    def ship(self):
        name, file = self.some_file()
        with contextlib.suppress(FileNotFoundError):
            assert (self.fs.view / name).read_bytes() == file.data
            (self.fs.view / name).unlink()
        if file.state == "COMPLETED":
            del self.files[name]

    def open_writer(self):
        writer = model.Writer(self.random.choice(NAMES), self.random.random() < 0.5)
        self.writers[writer] = self.fs.open(
            self.fs.sink / writer.name, "ab" if writer.appends else "wb"
        )

    def write(self):
        if not self.writers:
            self.open_writer()
        writer, data = self.random.choice(list(self.writers)), self.text()
        self.writers[writer].write(data)
        self.sink.write(writer, data)

    def close_writer(self):
        if self.writers:
            writer = self.random.choice(list(self.writers))
            self.writers.pop(writer).close()
            self.sink.close_writer(writer)

    def move_clock(self):
        self.sink.move_clock(self.sink.now + self.random.choice([1, 300, 600, 900, 3600, -1800]))
        self.fs.clock(iso(self.sink.now))

    def flush(self):
        self.fs.flush()
        self.sink.flush()

    def remount(self):
        while self.writers:
            self.close_writer()
        for reader, _ in self.readers:
            reader.close()
        self.readers = []
        self.fs.unmount()
        self.sink.flush()
        self.fs.mount(self.config, iso(self.sink.now))

    def kill_server(self):
        self.fs.kill_server()

    def restart(self):
        self.fs.restart()

    def check(self):
        fs = self.fs
        assert {name: (fs.offset(name), fs.attribute(name, "state")) for name in self.files} == {
            name: (file.offset, file.state) for name, file in self.files.items()
        }
        completed = {name for name, file in self.files.items() if file.state == "COMPLETED"}
        assert set(os.listdir(fs.view)) - {"out"} == completed
        assert set(os.listdir(fs.source)) - {"out"} == set(self.files)

        final, still_open = {}, {}
        for path, data in tree(fs.path / "out").items():
            hour, temporary, name = re.fullmatch(
                rf"(.*)/(_tmp_)?(\w)_(?:\d+|{UUID})", path
            ).groups()
            key = (datetime.strptime(hour + "Z", "%Y-%m-%d-%H%z").timestamp() // model.HOUR, name)
            (still_open if temporary else final).setdefault(key, []).append(data)
        assert final == self.sink.final
        assert still_open == {key: [output.data] for key, output in self.sink.open.items()}


WEIGHTS = {
    Run.grow: 6,
    Run.open_reader: 2,
    Run.read: 6,
    Run.cat: 2,
    Run.truncate: 2,
    Run.rename: 3,
    Run.ship: 2,
    Run.open_writer: 3,
    Run.write: 12,
    Run.close_writer: 4,
    Run.move_clock: 4,
    Run.flush: 0.5,
    Run.remount: 0.5,
    Run.kill_server: 1.5,
    Run.restart: 0.5,
}


@pytest.mark.passthrough
@pytest.mark.parametrize("seed", range(300 if LONG else 8))
def test_the_mount_follows_the_model(fs, seed):
    run = Run(fs, seed)
    for operation in run.random.choices(
        list(WEIGHTS), list(WEIGHTS.values()), k=500 if LONG else 200
    ):
        print(operation.__name__, end=" ")
        operation(run)
        run.check()
