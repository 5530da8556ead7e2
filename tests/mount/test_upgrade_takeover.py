"""A real build of 0.2.0 hands over its mount or its state: nothing is lost, or shipped again."""

import collections
import fcntl
import gzip
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest
from harness import (
    BUILD,
    DIRECT,
    FLAT,
    STRATEGY,
    anonymous,
    fails_with,
    need_passthrough,
    need_program,
    run,
    tree,
    wait_for,
)
from servers import services

pytestmark = pytest.mark.services

DAY = 86400
CONSUMERS = ("store", "command", "outbox")


def install(fs, program):
    shutil.copy(program, fs.base / "new")
    (fs.base / "new").rename(fs.base / "settlefs")


def mount_old(fs, config):
    install(fs, services() / "release-0.2.0/settlefs")
    return fs.mount(config, env={"PATH": f"{fs.base}:{os.environ['PATH']}"})


def upgrade(fs):
    install(fs, BUILD / "settlefs")
    fs.restart()
    status = fs.status()
    assert status["restarts"] == 1
    for field in ("pid", "server_pid"):
        assert os.path.samefile(f"/proc/{status[field]}/exe", fs.base / "settlefs")


def zstd(data, *options):
    command = [need_program("zstd"), "-c", *options]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def digest(data):
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        data = zstd(data, "-d")
    return hashlib.sha256(data).hexdigest()


class Shipping:
    """Rotated logs, and a consumer of each kind that keeps every copy that it is given."""

    def __init__(self, fs):
        self.fs = fs
        self.names = {}  # by digest
        self.is_refusing = False
        for name in CONSUMERS:
            (fs.base / name).mkdir()
        script = """case $1 in */late/*) [ ! -e "$0/../refusing" ];; esac &&
            cat "$1" > "$0/../part$$" && mv "$0/../part$$" "$0/$$-${1##*/}" """
        kinds = {
            "store": {"consumer.destination": f"rclone::local:{fs.base}/store"},
            "command": {"consumer.command": ["sh", "-c", script, str(fs.base / "command")]},
            "outbox": {},
        }
        self.config = {
            STRATEGY: "rotated",
            "retention.keep": "30d",
            "consumers": {name: {**kind, "match": "logs/**"} for name, kind in kinds.items()},
        }

    def put(self, name, days, lines=10):
        numbers = random.Random(name)
        data = b"".join(b"%x\n" % numbers.getrandbits(128) for _ in range(lines))
        self.names[digest(data)] = name
        pack = {".gz": gzip.compress, ".zst": zstd}.get(os.path.splitext(name)[1], bytes)
        target = self.fs.source / "logs" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        self.fs.put("../staged", pack(data), time.time() - days * DAY).rename(target)

    def received(self, consumer):
        files = tree(self.fs.base / consumer)
        digests = [digest(data) for name, data in files.items() if "_tmp_" not in name]
        return collections.Counter(self.names[found] for found in digests if found in self.names)

    def empty_outbox(self):
        outbox = self.fs.path / ".outbox/outbox"
        for name, data in tree(outbox).items():
            if not (self.is_refusing and "/late/" in name):
                (self.fs.base / "outbox" / str(time.monotonic_ns())).write_bytes(data)
                (outbox / name).unlink()

    def owed(self):
        consumers = self.fs.status()["consumers"]
        return [consumers[name]["owed_files"] for name in CONSUMERS]

    def expect_each_once(self):
        expected = collections.Counter(self.names.values())

        def has_all():
            self.empty_outbox()
            is_short = any(expected - self.received(name) for name in CONSUMERS)
            return not is_short and self.owed() == [0, 0, 0]

        wait_for(has_all)
        assert [self.received(name) for name in CONSUMERS] == [expected] * len(CONSUMERS)

    def begin(self, config=None):
        """Has 0.2.0 ship some files and take one, and leaves four that it cannot ship."""
        for log in ("large.log", "small.log"):
            self.fs.put(f"logs/{log}", b"")
        self.put("large.log.1", 1, lines=100_000)
        self.put("large.log.2.gz", 2, lines=50_000)
        self.put("small.log.1", 1)
        self.put("small.log.2.gz", 2)
        self.put("other.log.1.zst", 3, lines=50_000)
        self.put("expired.log.1", 40)
        mount_old(self.fs, {**self.config, **(config or {})})
        self.expect_each_once()
        wait_for(lambda: not (self.fs.source / "logs/expired.log.1").exists())

        self.is_refusing = True
        (self.fs.base / "refusing").touch()
        (self.fs.base / "store/logs/late").write_bytes(b"in the way")
        self.put("late/large.log.1", 1, lines=100_000)
        self.put("late/small.log.1", 1)
        self.put("late/packed.log.1.gz", 2, lines=50_000)
        self.put("late/expired.log.1", 40)
        wait_for(lambda: self.owed() == [4, 4, 4])

    def rotate(self):
        """Compresses each NAME.1, and renames what is compressed."""
        logs = " ".join(str(self.fs.source / "logs" / log) for log in ("large.log", "small.log"))
        settings = self.fs.base / "logrotate.conf"
        settings.write_text(f"{logs} {{\n rotate 9\n compress\n delaycompress\n create\n}}\n")
        for log in ("large.log", "small.log"):
            self.put(log, 0.5)
        run(need_program("logrotate"), "-f", "-s", self.fs.base / "rotations", settings)
        assert (self.fs.source / "logs/large.log.3.gz").exists()

    def finish(self):
        self.is_refusing = False
        (self.fs.base / "refusing").unlink()
        (self.fs.base / "store/logs/late").unlink()
        self.fs.flush()
        self.expect_each_once()
        wait_for(lambda: not (self.fs.source / "logs/late/expired.log.1").exists())
        # A new mount looks at every file again, and the last one shows that it has.
        self.fs.remount()
        self.put("last.log.1", 0.1)
        self.expect_each_once()
        assert [self.fs.status()["consumers"][name]["missed"] for name in CONSUMERS] == [0, 0, 0]


class Logger(threading.Thread):
    """Logs numbers without a pause, each in two writes."""

    def __init__(self, file):
        super().__init__(daemon=True)
        self.file, self.count, self.is_wanted = file, 0, True
        self.start()

    def run(self):
        while self.is_wanted:
            self.file.write(b"%d" % self.count)
            self.file.write(b"\n")
            self.count += 1
            time.sleep(0.0005)

    def log_more(self):
        enough = self.count + 100
        wait_for(lambda: self.count > enough or not self.is_alive())
        assert self.is_alive()

    def end(self):
        self.log_more()
        self.is_wanted = False
        self.join()
        self.file.close()
        return b"".join(b"%d\n" % number for number in range(self.count))


def is_locked(path, call):
    script = (
        f"import fcntl, sys; fcntl.{call}(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    )
    result = run(sys.executable, "-c", script, path, status=None)
    assert result.returncode == 0 or "BlockingIOError" in result.stderr
    return result.returncode != 0


@pytest.mark.parametrize("path", ["journal", "direct"])
def test_a_busy_mount_is_taken_over(fs, path):
    if path == "journal":
        need_passthrough()
    shipping = Shipping(fs)
    config = {**FLAT, **(DIRECT if path == "direct" else {})}
    config["sinks"] = {"packed": {"sink.compression": "gzip"}}
    config["rules"] = [{"match": "read/", STRATEGY: "eof"}]
    shipping.begin(config)
    follower = fs.follow_events()

    loggers = [Logger(fs.open(fs.path / name)) for name in ("sink/busy", "sink/packed/p", "mirror")]
    assert {writer["path"] for writer in fs.status()["open_writers"]} == {path}
    unfinished, staged = fs.open(fs.sink / "unfinished"), fs.open(fs.sink / ".staged.tmp", "wb")
    whole = fs.open(fs.sink / "whole", "wb")
    unfinished.write(b"first\nhalf a ")
    staged.write(b"staged ")
    whole.write(b"\0whole ")
    (fs.sink / "own").mkdir(0o700)
    locks = {"flock": fs.open(fs.path / "flock"), "lockf": fs.open(fs.path / "lockf")}
    for call, file in locks.items():
        getattr(fcntl, call)(file, fcntl.LOCK_EX)
    for name in ("half", "held"):
        fs.put(f"read/{name}", b"0123456789")
    reader = fs.open(fs.path / "read/half", "rb")
    assert reader.read(4) == b"0123"
    fs.read("read/held")
    os.setxattr(fs.path / "read/held", "user.completion.override", b"PENDING")
    deleted = fs.open(fs.path / "deleted", "w+b")
    deleted.write(b"still here")
    (fs.path / "deleted").unlink()
    for logger in loggers:
        logger.log_more()
    before = fs.status()

    upgrade(fs)

    os.listdir(fs.path / ".outbox/outbox")  # waits for the first pass
    wait_for(lambda: shipping.owed() == [4, 4, 4])  # large files are shown once they have digests
    after = fs.status()
    assert after["followers"] == 1 and after["records"] >= before["records"] > 0
    assert after["retention"]["files"] == before["retention"]["files"] == 1
    for field in ("acknowledged", "owed_files", "owed_bytes"):
        counts = [[s["consumers"][name][field] for name in CONSUMERS] for s in (before, after)]
        assert counts[0] == counts[1], field
    assert (fs.offset("read/half"), fs.state("read/held")) == (4, "PENDING")
    assert reader.read() == b"456789" and fs.state("read/half") == "COMPLETED"
    assert os.pread(deleted.fileno(), 100, 0) == b"still here"
    assert (fs.sink / "own").stat().st_mode & 0o777 == 0o700
    with fails_with("EBUSY"):
        (fs.view / "logs/late/small.log.1").unlink()
    for call, file in locks.items():
        assert is_locked(fs.path / call, call)
        file.close()
        assert not is_locked(fs.path / call, call)
    for file, rest in ((unfinished, b"line\n"), (staged, b"line\n"), (whole, b"file")):
        file.write(rest)
        file.close()
    (fs.sink / ".staged.tmp").rename(fs.sink / "staged")
    busy, packed, mirrored = (logger.end() for logger in loggers)
    fs.flush()
    outputs = dict(anonymous(fs.files("out")))
    assert len(fs.files("out")) == 5 and gzip.decompress(outputs.pop("p_*.gz")) == packed
    assert outputs == {
        "busy_*": busy,
        "staged_*": b"staged line\n",
        "unfinished_*": b"first\nhalf a line\n",
        "whole": b"\0whole file",
    }
    assert fs.read("mirror") == mirrored and fs.status()["lost"] == 0

    shipping.rotate()
    reader.close()
    deleted.close()
    shipping.finish()
    events = [json.loads(line) for line in follower.stdout]
    published = [event["path"] for event in events if event["event"] == "published"]
    assert follower.wait() == 0
    assert sorted(name for name in published if name.startswith("out/")) == [
        f"out/{name}" for name in fs.files("out")
    ]


@pytest.mark.parametrize("rotation", ["before", "after"])
def test_logs_that_are_rotated_around_a_takeover_are_not_shipped_again(fs, rotation):
    shipping = Shipping(fs)
    shipping.begin()
    if rotation == "before":
        shipping.rotate()
    upgrade(fs)
    if rotation == "after":
        shipping.rotate()
    shipping.finish()


@pytest.mark.parametrize("end", ["unmount", "crash"])
def test_logs_that_are_rotated_between_two_releases_are_not_shipped_again(fs, end):
    shipping = Shipping(fs)
    shipping.begin()
    getattr(fs, end)()
    shipping.rotate()
    install(fs, BUILD / "settlefs")
    fs.remount()
    shipping.finish()


def test_an_open_file_ages_from_when_the_old_release_began_it(fs):
    config = {**FLAT, "sink.compression": "gzip"}
    mount_old(fs, config).shell("echo a >> sink/f")
    began = time.time()
    upgrade(fs)
    fs.reload({**config, "sink.max.file.age": "10m"})
    fs.shell("echo b >> sink/f")
    (output,) = fs.status()["open_files"]
    assert began + 540 < datetime.fromisoformat(output["closes"]).timestamp() <= began + 600
    fs.flush()
    assert [gzip.decompress(data) for _, data in fs.output()] == [b"a\nb\n"]
