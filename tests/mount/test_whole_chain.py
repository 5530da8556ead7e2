"""The whole chain at once, judged by what the archive has.

Loggers write numbered lines, into the sink and into logs that are rotated and compressed. Consumers
ship them and retention deletes them, under kills, reloads, outages, full disks and power cuts. In
the end the source must be empty, and the archive must have each promised line once. The logs are
also followed into a sink, whose files must have their lines once more.

The seed fixes the disks, the settings and the order of faults, though not how threads interleave.
"""

import collections
import contextlib
import errno
import gzip
import itertools
import os
import random
import socket
import subprocess
import threading
import time

import pytest
from harness import LONG, PATIENCE, TEMPLATE, need_program, run, take_free_blocks, tree, wait_for
from stores import WebDav
from test_power_cuts import Machine

pytestmark = [pytest.mark.slow, pytest.mark.passthrough]

SEEDS, SECONDS = (30, 60) if LONG else (3, 20)
LOGROTATE = {
    "plain": "create",
    "gzip": "create\ncompress",
    "delayed": "create\ncompress\ndelaycompress",
    "copied": "copytruncate\ncompress\ndelaycompress",
    "dated": "create\ndateext\ndateformat -%Y%m%d-%s\ncompress\ndelaycompress",
    "olddir": "create\nolddir old\ncreateolddir\ncompress\ndelaycompress",
    "zstd": "create\ncompress\ndelaycompress\ncompresscmd zstd\ncompressext .zst\n"
    "compressoptions -1",
}
# Keeps each run's file apart, and only if it was read to its end.
LOADER = 'copy=$(mktemp "$0/_tmp_XXXXXXXX") && cat "$1" > "$copy" && mv "$copy" "$0/${copy##*_}"'


def line(logger, number):
    return b"%s %d %s.\n" % (logger.encode(), number, b"x" * (number * 7 % 90))


def unpack(data):
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        return subprocess.run(["zstd", "-dc"], input=data, capture_output=True, check=True).stdout
    return data


def sync(path):
    with contextlib.suppress(FileNotFoundError):  # retention came first
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


class Logger:
    """Runs `work` on a thread. `promised` has the lines that must reach the archive."""

    def __init__(self, chain, name):
        self.chain, self.name = chain, name
        self.random = random.Random(f"{chain.seed} {name}")
        self.sent, self.promised, self.failure = [], set(), None
        self.stopping, self.thread = threading.Event(), None

    def next_line(self):
        self.sent.append(line(self.name, len(self.sent)))
        return self.sent[-1]

    def start(self):
        def work():
            try:
                self.work()
            except Exception as failure:
                self.failure = failure

        self.stopping.clear()
        self.thread = threading.Thread(target=work, daemon=True)
        self.thread.start()

    def stop(self):
        self.stopping.set()
        self.thread.join(60)
        assert not self.thread.is_alive(), f"the logger {self.name} hangs"
        if self.failure:
            raise self.failure


class SinkLogger(Logger):
    """A line is promised once it is written. A power cut takes that back unless it was synced."""

    def __init__(self, chain, name, access):
        super().__init__(chain, name)
        self.flags, self.unsynced = access | os.O_CREAT | os.O_APPEND, set()
        self.sync_rate = self.random.choice([0.01, 0.1])

    def work(self):
        while not self.stopping.wait(0.01):
            mount = self.chain.mount_number
            try:
                fd = os.open(self.chain.fs.sink / f"{self.name}.log", self.flags)
                try:
                    self.write_lines(fd)
                finally:
                    os.close(fd)
            except OSError as error:
                same_mount = mount is not None and mount == self.chain.mount_number
                if same_mount and error.errno != errno.ENOSPC:
                    raise

    def write_lines(self, fd):
        written = []
        while not self.stopping.wait(0.005):
            if not self.write(fd, text := self.next_line()):
                return
            self.promised.add(text)
            self.unsynced.add(text)
            written.append(text)
            if self.random.random() < self.sync_rate:
                os.fsync(fd)
                self.unsynced.difference_update(written)
                written.clear()
                if self.random.random() < 0.02:
                    return

    def write(self, fd, rest):
        """Finishes its line on a full disk, so that no torn one is the logger's own."""
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                if self.stopping.wait(0.05):
                    return False
        return True


class FileLogger(Logger):
    """Writes a log that logrotate rotates, through the mount or underneath.

    It syncs each step and holds `busy` meanwhile, so whatever is lost was lost by settlefs."""

    def __init__(self, chain, name):
        super().__init__(chain, name)
        self.busy, self.folder = threading.Lock(), chain.fs.source / name
        self.log = self.random.choice([chain.fs.source, chain.fs.path]) / name / "app.log"
        self.settings = chain.fs.base / f"{name}.conf"
        self.settings.write_text(f"{self.log} {{\nrotate 99\nnotifempty\n{LOGROTATE[name]}\n}}\n")
        chain.fs.put(f"{name}/app.log", b"")

    def work(self):
        while True:
            for _ in range(self.random.choice([3, 6, 14])):
                if self.stopping.wait(0.4):
                    return
                self.append([self.next_line() for _ in range(self.random.choice([3, 40, 400]))])
            self.rotate()

    def append(self, lines):
        with self.busy, open(self.log, "ab") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        self.promised.update(lines)

    def rotate(self):
        with self.busy:
            run("logrotate", "-f", "-s", f"{self.settings}.state", self.settings, status=None)
            for top, _, names in os.walk(self.folder):
                for name in [*names, "."]:
                    sync(os.path.join(top, name))

    def rotate_the_rest(self):
        """A dated name can be taken for this second."""
        self.rotate()
        return (self.folder / "app.log").stat().st_size == 0


class Chain:
    def __init__(self, fs, seed):
        self.fs, self.seed, self.random = fs, seed, random.Random(seed)
        self.machine = Machine(fs, ["ext4", "xfs"][seed % 2], disks=3)
        if self.random.random() < 0.7:
            fs.state_folder = self.machine.disks[0] / "state"
        self.store = WebDav(fs) if seed % 3 == 2 else LocalDisk(fs, self.machine.disks[1])
        self.loaded = fs.base / "loaded"
        self.loaded.mkdir()
        self.mount_numbers, self.mount_number = itertools.count(), None
        accesses = {"journal1": os.O_WRONLY, "journal2": os.O_WRONLY, "direct": os.O_RDWR}
        self.sink_loggers = [SinkLogger(self, *pair) for pair in accesses.items()]
        self.file_loggers = [FileLogger(self, n) for n in self.random.sample(sorted(LOGROTATE), 4)]
        self.loggers = self.sink_loggers + self.file_loggers
        self.paused, self.filler = False, self.machine.disks[0] / "filler"
        run("sync", "-f", fs.source)

    def settings(self):
        """The strategy is the default one."""
        choice = self.random.choice
        return {
            TEMPLATE: "out/${file:stem()}/${YYYY()}${MM()}${DD()}${hh()}${mm()}",
            "sink.late.record.time.limit": 2,
            "sink.max.records": choice([50, 400]),
            "sink.compression": choice(["none", "gzip", "zstd"]),
            "retention.keep": choice(["1s", "8s"]),
            "retention.max.size": choice([0, "1B", "64KiB"]),
            "consumers": {
                "archive": {"consumer.destination": self.store.destination("archive")},
                "loader": {"consumer.command": ["sh", "-c", LOADER, str(self.loaded)]},
                "route": {"match": "app.log", "consumer.sink": "lake"},
            },
            "sinks": {
                "lake": {
                    TEMPLATE: "lake/${file:dir()}/",
                    "sink.error.directory.template": "lake/errors/",
                    "sink.late.record.time.limit": 6,
                    "sink.max.records": 2000,
                }
            },
        }

    def start(self):
        self.fs.mount(self.fs.configure(self.settings()), env=self.store.env)
        self.mount_number = next(self.mount_numbers)
        for logger in self.loggers:
            logger.start()

    def command(self, name, settings):
        self.fs.configure(settings)
        run("settlefs", name, self.fs.path)
        with contextlib.suppress(BlockingIOError):  # as a service manager would
            while self.fs.notices.recv(100, socket.MSG_DONTWAIT):
                pass

    def total(self, field):
        return sum(consumer[field] for consumer in self.fs.status()["consumers"].values())

    def pause(self):
        time.sleep(self.random.uniform(0.1, 1))

    @contextlib.contextmanager
    def file_loggers_paused(self):
        with contextlib.ExitStack() as stack:
            if not self.paused:
                for logger in self.file_loggers:
                    stack.enter_context(logger.busy)
                self.paused = True
                stack.callback(setattr, self, "paused", False)
            yield

    @contextlib.contextmanager
    def mount_away(self):
        with self.file_loggers_paused():
            self.mount_number = None
            yield
            self.mount_number = next(self.mount_numbers)

    def suffer(self, fault):
        print(f"{time.strftime('%T')} {fault.__name__}")
        fault()
        self.pause()

    def kill_server(self):
        self.fs.kill_server()

    def reload(self):
        self.command("reload", self.settings())

    def restart(self):
        self.command("restart", self.settings())

    def remount(self):
        with self.mount_away():
            self.fs.daemon.terminate()
            # On a full disk, it says that it leaves outputs for the next mount to finish.
            assert self.fs.reap() in ((0, 1) if self.filler.exists() else (0,)), self.fs.log
            self.fs.remount()

    def kill_keeper(self):
        with self.mount_away():
            self.fs.crash()
            self.fs.remount()

    def power_cut(self):
        with self.mount_away():
            self.machine.cut_power()
            for logger in self.sink_loggers:
                logger.stop()
                logger.promised -= logger.unsynced
            # Commands and rclone end a moment after their server.
            wait_for(lambda: not is_in_use([self.fs.path, *self.machine.disks]))
            self.machine.boot()
        for logger in self.sink_loggers:
            logger.start()

    def archive_commented_out(self):
        settings = self.settings()
        del settings["consumers"]["archive"]
        self.command("reload", settings)
        self.pause()
        self.reload()

    def remove_owed_files(self):
        """As logrotate's count does, or a cron job with find."""
        with self.file_loggers_paused():
            owed = wait_for(lambda: [n for n in self.names() if "archive" in self.owed(n)])
            for name in self.random.sample(owed, min(len(owed), 3)):
                os.unlink(self.random.choice([self.fs.source, self.fs.path]) / name)
        wait_for(lambda: self.total("held_files"))

    def outage(self):
        self.store.stop()
        self.pause()
        self.suffer(self.remove_owed_files)
        self.suffer(self.random.choice([*self.interruptions(), self.power_cut]))
        self.store.start()

    def full_disk(self):
        """Held files would rightly be let go, so those are delivered first."""
        self.fs.flush()
        with self.file_loggers_paused():
            self.await_delivery(lambda: self.total("held_files") == 0)
            fill(self.filler)
            self.pause()
            fill(self.filler)
            self.suffer(self.random.choice(self.interruptions()))
            self.filler.unlink()
            run("sync", "-f", self.fs.source)  # XFS frees the blocks in the background

    def interruptions(self):
        return [self.kill_server, self.reload, self.restart, self.remount, self.kill_keeper]

    def suffer_for(self, seconds):
        """Each fault comes once before any comes again, and at least once."""
        end = time.monotonic() + seconds
        faults = [*self.interruptions(), self.archive_commented_out, self.outage, self.full_disk]
        faults += [self.kill_server, self.power_cut, self.power_cut]
        for number in itertools.count():
            for fault in self.random.sample(faults, len(faults)):
                if number > 0 and time.monotonic() > end:
                    return
                self.suffer(fault)

    def names(self):
        """The source's files, less the live logs and settlefs's own."""
        paths = (os.path.join(top, n) for top, _, names in os.walk(self.fs.source) for n in names)
        names = (os.path.relpath(path, self.fs.source) for path in paths)
        return sorted(n for n in names if not n.startswith(".") and not n.endswith("/app.log"))

    def owed(self, name):
        """Only once it has a digest, and so is in the outboxes."""
        try:
            self.fs.attribute(name, "sha256")
            return self.fs.attribute(name, "owed").split(",")
        except OSError as error:
            assert error.errno in (errno.ENOENT, errno.ENODATA, errno.ESTALE), error
            return []

    def drain(self):
        for logger in self.loggers:
            logger.stop()
        for logger in self.file_loggers:
            wait_for(logger.rotate_the_rest)
        self.command("reload", {**self.settings(), "retention.keep": "1s"})
        wait_for(lambda: not self.fs.status()["open_writers"])
        self.fs.flush()
        self.await_delivery(lambda: not self.names() and not self.total("owed_files"))

    def await_delivery(self, condition):
        """rclone gives WebDAV about seven files a second, so this waits while any arrive."""
        acknowledged, end = None, time.monotonic() + 3 * PATIENCE
        while not condition():
            if acknowledged != (acknowledged := self.total("acknowledged")):
                deadline = min(end, time.monotonic() + PATIENCE)
            assert time.monotonic() < deadline, (
                run("settlefs", "ls", self.fs.path).stdout
                + run("settlefs", "status", self.fs.path).stdout
            )
            time.sleep(0.2)

    def audit(self, files, loggers):
        """What is wrong with a consumer's files, by kind, with a few examples of each."""
        sent = {text for logger in self.loggers for text in logger.sent}
        places, wrong = collections.defaultdict(list), collections.defaultdict(list)
        for name, data in files.items():
            if not os.path.basename(name).startswith("_tmp_"):
                for text in unpack(data).splitlines(keepends=True):
                    places[text].append(name)
        for text, names in places.items():
            if text not in sent and not all("errors" in name.split("/") for name in names):
                wrong["torn"].append((text[:100], names))
            elif text in sent and len(names) > 1:
                wrong["doubled"].append((text[:20], names))
        for logger in loggers:
            assert logger.promised, f"{logger.name} was promised nothing"
            for text in logger.sent:
                if text in logger.promised and text not in places:
                    wrong["lost"].append(text[:20])
        return {kind: (len(cases), cases[:2], cases[-1]) for kind, cases in wrong.items()}


class LocalDisk:
    """A store that loses its power with the machine. In an outage, its path leads nowhere."""

    env = {}

    def __init__(self, fs, disk):
        self.disk, self.link = disk, fs.base / "store"
        self.start()

    def point_at(self, target):
        new = self.link.with_suffix(".new")
        new.symlink_to(target)
        new.rename(self.link)

    def start(self):
        self.point_at(self.disk)

    def stop(self):
        self.point_at("/dev/null")

    def destination(self, folder):
        return f"rclone::local:{self.link}/{folder}"

    def files(self, folder):
        return tree(self.disk / folder)


def is_in_use(mounts):
    """Whether any process has a file open on one of these."""
    prefixes = tuple(f"{mount}/" for mount in mounts)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                if f"{os.readlink(f'/proc/{pid}/fd/{fd}')}/".startswith(prefixes):
                    return True
    return False


def apart(files, prefix):
    """Those without the prefix, and those with it."""
    inside = {name: data for name, data in files.items() if name.startswith(prefix)}
    return {name: data for name, data in files.items() if name not in inside}, inside


def fill(path):
    with open(path, "ab") as file:
        take_free_blocks(file.fileno())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_line_reaches_the_archive_once_whatever_happens(fs, seed):
    for program in ("logrotate", "rclone", "zstd"):
        need_program(program)
    chain = Chain(fs, seed)
    try:
        chain.start()
        chain.suffer_for(SECONDS)
        chain.drain()
    finally:
        for logger in chain.loggers:
            logger.stopping.set()
    archived, followed = apart(chain.store.files("archive"), "lake/")
    assert chain.audit(archived, chain.loggers) == {}
    assert chain.audit(followed, chain.file_loggers) == {}
    # A command may be run again, and its files do not say which of them were set aside.
    assert "lost" not in chain.audit(tree(chain.loaded), chain.loggers)
