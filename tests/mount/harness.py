"""Runs settlefs on real mounts, each with a timeout."""

import contextlib
import errno
import json
import os
import pwd
import re
import select
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SETTLEFS_BUILD", PROJECT / "build/default")).resolve()
EXAMPLES = PROJECT / "examples"
LONG = bool(os.environ.get("SETTLEFS_LONG"))
NOPASSTHROUGH = os.environ.get("SETTLEFS_NOPASSTHROUGH") == "1"
PATIENCE = int(os.environ.get("SETTLEFS_PATIENCE", 30))  # seconds to wait for a condition
MOUNT_TIMEOUT = 3600 if LONG else 4 * PATIENCE
UUID = "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
NOON = "2026-03-12T12:00:00Z"
STRATEGY = "fs.completion.strategy.class"
TEMPLATE = "sink.directory.template"
FLAT = {TEMPLATE: "out/"}
DIRECT = {"sink.journal": "never"}
HOURLY = "out/${YYYY()}-${MM()}-${DD()}-${hh()}"
BY_FIELD = {"sink.time.basis": "${record:value('/t')}"}
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


def unavailable(reason):
    """A skip, except in CI, where everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_root():
    if os.geteuid() != 0:
        unavailable("this test needs root")


def need_passthrough():
    need_root()
    if NOPASSTHROUGH:
        pytest.skip("SETTLEFS_NOPASSTHROUGH is set")
    if tuple(int(number) for number in os.uname().release.split(".")[:2]) < (6, 9):
        unavailable("kernel passthrough needs Linux 6.9")


def need_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def real_log(name):
    """A file of the Loghub samples, which are not part of the project."""
    path = Path(os.environ.get("SETTLEFS_LOGS", "/nonexistent")) / name
    if not path.exists():
        pytest.skip("set SETTLEFS_LOGS to a folder of Loghub samples (see CONTRIBUTING.md)")
    return path


def wait_for(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for a condition"
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def fails_with(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] in codes


def as_user(user, groups=()):
    if not user:
        return []
    entry = pwd.getpwnam(user)
    extra = "--groups=" + ",".join(map(str, groups)) if groups else "--clear-groups"
    return ["setpriv", f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", extra]


def environment(settings):
    return {**os.environ, **{key: str(value) for key, value in (settings or {}).items()}}


def run(*words, status=0, user=None, groups=(), env=None, **options):
    """Runs a program to its end. A `status` of None accepts any."""
    result = subprocess.run(
        as_user(user, groups) + [str(word) for word in words],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=environment(env),
        timeout=options.pop("timeout", MOUNT_TIMEOUT),
        **options,
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    assert status in (None, result.returncode), (result.returncode, result.stdout, result.stderr)
    return result


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def tree(root):
    """The regular files below a directory, in name order, with their bytes."""
    paths = sorted(str(Path(top, name)) for top, _, names in os.walk(root) for name in names)
    try:
        return {os.path.relpath(path, root): Path(path).read_bytes() for path in paths}
    except FileNotFoundError as error:
        if os.path.lexists(error.filename):
            raise
        return tree(root)  # a file was renamed meanwhile


def anonymous(files):
    """(name, bytes) pairs with each UUID replaced by *."""
    return [(re.sub(UUID, "*", name), data) for name, data in files.items()]


def append(path, data):
    with open(path, "ab", buffering=0) as file:
        assert file.write(data) == len(data)


def write_in_pieces(path, data, size):
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(data), size):
            file.write(data[start : start + size])


def take_free_blocks(fd):
    for size in (1 << 24, 1 << 20, 1 << 16, 1 << 12, 1 << 10):
        with fails_with("ENOSPC"):
            while True:
                os.posix_fallocate(fd, os.fstat(fd).st_size, size)


def is_mounted(path):
    shown = str(path).replace(" ", "\\040")
    return any(line.split()[4] == shown for line in open("/proc/self/mountinfo", errors="replace"))


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def thread_statuses(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            yield (thread / "status").read_text()


def stop(child):
    """Asks first, so that a server takes its workers with it."""
    child.terminate()
    child.send_signal(signal.SIGCONT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(10)


class Mount:
    """A source, a mount point and a state folder, and the daemon that serves them."""

    def __init__(self, base):
        self.base = base
        self.source, self.path, self.state_folder = base / "source", base / "mount", base / "state"
        self.config_file, self.log_file = base / "config.json", base / "daemon.log"
        self.daemon = self.watchdog = None
        self.children, self.extra_mounts, self.opened = [], [], []
        self.source.mkdir()
        self.path.mkdir()

    view = property(lambda self: self.path / ".completed")
    sink = property(lambda self: self.path / "sink")
    log = property(lambda self: self.log_file.read_text(errors="replace"))

    def configure(self, config):
        self.config_file.write_text(json.dumps(config))
        return self.config_file

    def command_line(self, config=None, clock=None, options=()):
        file = config if isinstance(config, Path) else self.configure(config or {})
        options = [f"state={self.state_folder}", *options, *([f"clock={clock}"] if clock else [])]
        options += ["nopassthrough"] if NOPASSTHROUGH else []
        return ["settlefs", self.source, self.path, "-c", file, "-o", ",".join(options)]

    def try_mount(self, config=None, clock=None, options=(), user=None, env=None, wrapper=()):
        """Starts the daemon. False if it ends before it is ready."""
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            unavailable("/dev/fuse is missing or not accessible, so nothing can be mounted")
        address = self.base / "notify"
        address.unlink(missing_ok=True)
        self.notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind(str(address))
        self.opened.append(self.notices)
        address.chmod(0o777)
        with open(self.log_file, "ab") as log:
            self.daemon = self.spawn(
                *wrapper,
                *self.command_line(config, clock, options),
                "-f",
                user=user,
                env={"NOTIFY_SOCKET": address, **(env or {})},
                stderr=log,
            )
        self.watchdog = threading.Timer(MOUNT_TIMEOUT, self.daemon.kill)
        self.watchdog.daemon = True
        self.watchdog.start()
        ended = os.pidfd_open(self.daemon.pid)
        ready = select.select([self.notices, ended], [], [])[0]
        os.close(ended)
        if self.notices in ready:
            return self.notices.recv(100) == b"READY=1"
        self.reap()
        return False

    def mount(self, *arguments, **options):
        assert self.try_mount(*arguments, **options), self.log
        self.last_mount = (arguments, options)
        return self

    def remount(self):
        if self.daemon:
            self.unmount()
        return self.mount(*self.last_mount[0], **self.last_mount[1])

    def reap(self):
        status = self.daemon.wait()
        self.watchdog.cancel()
        self.notices.close()
        self.daemon = None
        return status

    def unmount(self, status=0):
        self.daemon.terminate()
        assert self.reap() == status, self.log
        assert not is_mounted(self.path)

    def unmount_by(self, *command, **options):
        """settlefs-notify holds the mount while it copies it, which other tests' mounts delay."""

        def is_done():
            result = run(*command, self.path, status=None, **options)
            assert result.returncode == 0 or "busy" in result.stderr, result.stderr
            return result.returncode == 0

        wait_for(is_done, 2)

    def crash(self):
        """Kills the keeper, which takes the server along."""
        with self.awaiting_servers():
            self.daemon.kill()
        assert self.reap() == -signal.SIGKILL, self.log

    @contextlib.contextmanager
    def awaiting_servers(self):
        ends = []
        for pid in children_of(self.daemon.pid):
            with contextlib.suppress(ProcessLookupError):
                ends.append(os.pidfd_open(pid))
        yield
        for end in ends:
            assert select.select([end], [], [], 30)[0], "a server has not ended"
            os.close(end)

    @property
    def server_pid(self):
        """Asks nothing of the server, which may be stopped or stuck."""
        return wait_for(lambda: children_of(self.daemon.pid))[0]

    def freeze_server(self):
        """Returns its pid once every thread has stopped."""
        pid = self.server_pid
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: all("\nState:\tT" in text for text in thread_statuses(pid)))
        return pid

    def kill_server(self, number=signal.SIGKILL):
        """Returns once a new server answers."""
        old = self.server_pid
        with self.awaiting_servers():
            os.kill(old, number)
        assert self.status()["server_pid"] != old

    def restart(self, status=0):
        return run("settlefs", "restart", self.path, status=status)

    def pretend_reboot(self):
        """While unmounted: makes the state folder's last boot another than this one."""
        self.close_files()
        if (self.state_folder / "state.db").exists():
            database = sqlite3.connect(self.state_folder / "state.db", isolation_level=None)
            database.execute("UPDATE facts SET value = 'earlier' WHERE name = ?", [b"boot"])
            database.close()

    def reload(self, config):
        self.configure(config)
        self.daemon.send_signal(signal.SIGHUP)
        assert [self.notices.recv(100) for _ in range(2)] == [b"RELOADING=1", b"READY=1"]

    def spawn(self, *words, user=None, env=None, **options):
        """Starts a program that ends with the test, if not before."""
        child = subprocess.Popen(
            [*(as_user(user) or ["setpriv"]), "--pdeathsig=KILL", *map(str, words)],
            env=environment(env),
            **options,
        )
        self.children.append(child)
        return child

    def open(self, path, mode="ab"):
        """An unbuffered file that is closed with the test, if not before."""
        self.opened.append(open(path, mode, buffering=0))
        return self.opened[-1]

    def mount_tmpfs(self, path, size):
        need_root()
        path.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", path)
        self.extra_mounts.append(path)

    def mount_disk(self, path, kind="ext4", megabytes=64, mkfs=()):
        """A new file system on a loop device. Returns its image."""
        need_root()
        image = self.base / f"disk{len(self.extra_mounts)}.img"
        with open(image, "wb") as file:
            file.truncate(max(megabytes, {"xfs": 300, "btrfs": 128}.get(kind, 0)) << 20)
        run(need_program(f"mkfs.{kind}"), "-q", *mkfs, image)
        path.mkdir(exist_ok=True)
        run("mount", "-o", "loop", image, path)
        self.extra_mounts.append(path)
        return image

    def shell(self, script, **options):
        return run("bash", "-euo", "pipefail", "-c", script, cwd=self.path, **options)

    def attribute(self, name, key):
        return os.getxattr(self.path / name, f"user.completion.{key}").decode()

    def state(self, name):
        """The file's state, checked against both ways of finding it in the view."""
        state = self.attribute(name, "state")
        shown = self.view / name
        assert (shown.name in os.listdir(shown.parent)) == (state == "COMPLETED")
        assert shown.exists() == (state == "COMPLETED")
        return state

    def offset(self, name):
        return int(self.attribute(name, "offset"))

    def put(self, name, data=b"a line\n", modified=None):
        """Makes a file directly in the source."""
        path = self.source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if modified is not None:
            os.utime(path, (modified, modified))
        return path

    def read(self, name):
        return (self.path / name).read_bytes()

    def files(self, directory=""):
        """What a program finds in the source once every close so far has had its effect."""
        if self.daemon:
            wait_for(lambda: all(f["state"] != "closing" for f in self.status()["open_files"]))
        return tree(self.source / directory)

    def output(self, directory=""):
        return anonymous(self.files(directory))

    def status(self):
        return json.loads(run("settlefs", "status", "--json", self.path).stdout)

    def wait_for_records(self, count):
        wait_for(lambda: self.status()["records"] >= count)

    def follow_events(self):
        follower = self.spawn("settlefs", "events", self.path, stdout=subprocess.PIPE)
        self.opened.append(follower.stdout)
        wait_for(lambda: self.status()["followers"] == 1)
        return follower

    def flush(self):
        run("settlefs", "flush", self.path)

    def clock(self, time):
        run("settlefs", "clock", self.path, time)

    def close_files(self):
        for file in self.opened:
            if file is not self.__dict__.get("notices"):
                with contextlib.suppress(OSError):
                    file.close()

    def close(self):
        self.close_files()
        try:
            for child in self.children:
                if child is not self.daemon and child.poll() is None:
                    stop(child)
            if self.daemon:
                self.unmount()
        finally:
            for child in self.children:
                child.kill()
                child.wait()
            for path in [self.path, *reversed(self.extra_mounts)]:
                if is_mounted(path):
                    run(*(["umount", "-l"] if os.geteuid() == 0 else ["fusermount3", "-uz"]), path)
        if self.log_file.exists():
            print(self.log[-4000:])
            assert not SANITIZER_REPORT.search(self.log), self.log
