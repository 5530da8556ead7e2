"""What programs hold through the mount, and the calls they are in, outlive its server."""

import contextlib
import ctypes
import fcntl
import itertools
import mmap
import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (
    FLAT,
    LONG,
    PROJECT,
    STRATEGY,
    append,
    fails_with,
    is_mounted,
    need_root,
    run,
    wait_for,
)

CLOSED = {**FLAT, STRATEGY: "closed"}
NOREPLACE, EXCHANGE = 1, 2
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


@pytest.fixture(params=["kill", "restart"])
def replace(request, fs):
    return fs.kill_server if request.param == "kill" else fs.restart


def start(fs, *words, **options):
    child = fs.spawn(*words, **PIPES, **options)
    fs.opened += [child.stdin, child.stdout]
    return child


def ask(child, line):
    child.stdin.write(line + "\n")
    return child.stdout.readline().strip()


def descriptors(fs):
    links = []
    for path in Path(f"/proc/{fs.daemon.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    return links


def source_descriptors(fs):
    return [link for link in descriptors(fs) if link.startswith(f"{fs.source}/")]


def rename(old, new, flags):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, bytes(old), -100, bytes(new), flags) < 0:
        raise OSError(ctypes.get_errno(), "renameat2")


@pytest.mark.passthrough
def test_a_working_directory_a_mapping_and_a_deleted_file_go_on(fs, replace):
    fs.put("a/b/log", b"here\n")
    fs.put("mapped", b"." * 8192)
    fs.mount(FLAT)
    shell = start(fs, "bash")
    assert ask(shell, f"cd {fs.path}/a/b; echo in") == "in"
    os.rename(fs.path / "a", fs.path / "moved")
    deleted = fs.open(fs.path / "deleted", "w+b")
    deleted.write(b"before ")
    os.unlink(fs.path / "deleted")
    with mmap.mmap(fs.open(fs.path / "mapped", "r+b").fileno(), 0) as mapping:
        mapping[:3] = b"old"
        before = fs.status()["requests"]
        replace()
        mapping[4096:4099] = b"new"
        mapping.flush()
    assert all(fs.status()["requests"][kind] >= count for kind, count in before.items())
    assert ask(shell, "cat log; echo more >> log") == "here"
    assert ask(shell, "pwd -P") == f"{fs.path}/moved/b"
    deleted.write(b"after")
    assert os.pread(deleted.fileno(), 99, 0) == b"before after"
    assert os.fstat(deleted.fileno()).st_nlink == 0
    assert fs.files() == {
        "mapped": b"old".ljust(4096, b".") + b"new".ljust(4096, b"."),
        "moved/b/log": b"here\nmore\n",
    }


@pytest.mark.parametrize("area", ["", ".completed"])
def test_a_listing_goes_on(fs, replace, area):
    names = [f"{number:0100}" for number in range(1000)]
    for name in names:
        fs.put(f"d/{name}")
    with os.scandir(fs.mount(CLOSED).path / area / "d") as listing:
        seen = [next(listing).name for _ in range(10)]
        replace()
        assert sorted(seen + [entry.name for entry in listing]) == names


LOCKER = """
import fcntl, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
file = open(sys.argv[2], "a")
print("asking", flush=True)
getattr(fcntl, sys.argv[1])(file, fcntl.LOCK_EX)
print("locked", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("name", ["f", "sink/f"])
@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_locks_are_still_held_and_waited_for(fs, replace, call, name):
    lock = getattr(fcntl, call)
    held = fs.mount(FLAT).open(fs.path / name)
    lock(held, fcntl.LOCK_EX)
    waiter, quitter = [start(fs, sys.executable, "-c", LOCKER, call, held.name) for _ in range(2)]
    for child in waiter, quitter:
        assert child.stdout.readline() == "asking\n"
        wait_for(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text())
    replace()
    probe = f"import fcntl; fcntl.{call}(open('{held.name}', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    assert "BlockingIOError" in run(sys.executable, "-c", probe, status=1).stderr
    quitter.send_signal(signal.SIGUSR1)
    assert (quitter.wait(10), quitter.stdout.read()) == (7, "")
    lock(held, fcntl.LOCK_UN)
    assert waiter.stdout.readline() == "locked\n"
    with fails_with("EAGAIN"):
        lock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_bind_mount_in_another_namespace_goes_on(fs, replace):
    need_root()
    inside = fs.base / "inside"
    inside.mkdir()
    fs.put("d/log", b"")
    shell = start(fs.mount(FLAT), "unshare", "--mount", "--propagation=private", "bash")
    script = f"mount --bind {fs.path}/d {inside} && umount {fs.path} && exec 3>> {inside}/log"
    assert ask(shell, f"{script}; echo one >&3; echo $?") == "0"
    replace()
    assert ask(shell, f"echo two >&3 && echo three > {inside}/new; echo $?") == "0"
    assert fs.files("d") == {"log": b"one\ntwo\n", "new": b"three\n"}


def test_an_ordinary_users_mount_goes_on_and_is_unmounted(fs):
    need_root()
    for path in fs.base, fs.source, fs.path:
        shutil.chown(path, "nobody")
    shell = start(fs.mount(FLAT, user="nobody"), "bash", user="nobody")
    assert ask(shell, f"exec 3>> {fs.path}/log; echo one >&3; echo $?") == "0"
    os.kill(fs.server_pid, signal.SIGKILL)
    assert ask(shell, "echo two >&3; echo $?") == "0"
    run("settlefs", "restart", fs.path, user="nobody")
    assert ask(shell, "echo three >&3; echo $?") == "0"
    fs.unmount()
    assert fs.files() == {"log": b"one\ntwo\nthree\n"}


def test_an_unmount_between_two_servers_ends_the_mount(fs):
    need_root()
    append(fs.mount(FLAT).sink / "f", b"line\n")
    fs.daemon.send_signal(signal.SIGSTOP)
    with fs.awaiting_servers():
        os.kill(fs.server_pid, signal.SIGKILL)
    assert ctypes.CDLL(None).umount2(bytes(fs.path), 0) == 0
    fs.daemon.send_signal(signal.SIGCONT)
    assert (fs.reap(), is_mounted(fs.path)) == (0, False)
    assert list(fs.files().values()) == [b"line\n"]


@pytest.mark.parametrize(
    "crash", ["*(volatile int *)0 = 0", "exit(3)", "raise(SIGKILL)", "judge(i, f, v)"]
)
def test_a_plug_in_that_crashes_on_some_files_fails_only_those(fs, crash):
    (fs.base / "plugin.c").write_text(
        f"""#include <settlefs/strategy.h>
        #include <signal.h>
        #include <stdlib.h>
        #include <string.h>
        static void judge(void *i, const struct settlefs_file *f, struct settlefs_verdict *v)
        {{ if (strstr(f->path, "bad")) {crash}; v->state = SETTLEFS_COMPLETED; }}
        SETTLEFS_STRATEGY(.name = "frail", .should_complete = judge);"""
    )
    run("cc", "-shared", "-fPIC", f"-I{PROJECT}/include", "plugin.c", "-o", "p.so", cwd=fs.base)
    for name in "good", "bad1", "bad2", "d/bad3":
        fs.put(name)
    # A sanitizer's report of these crashes would fail the test.
    quiet = {f"{tool}_OPTIONS": "handle_segv=0" for tool in ("ASAN", "TSAN", "UBSAN")}
    log = fs.mount({**FLAT, STRATEGY: "./p.so"}, env=quiet).open(fs.path / "d/log")
    assert sorted(os.listdir(fs.view)) == ["d", "good"]
    with fails_with("EIO"):
        fs.attribute("d/bad3", "state")
    with fails_with("EIO"):
        os.stat(fs.view / "bad1")
    assert (fs.read("bad1"), fs.state("good"), log.write(b"on\n")) == (b"a line\n", "COMPLETED", 3)


def test_a_request_that_crashes_two_servers_fails(fs, faults):
    log = fs.mount(FLAT, env=faults(FAULT_BAD_LINKS=1)).open(fs.path / "log")
    with fails_with("EIO"):
        os.symlink("log", fs.path / "link")
    assert (log.write(b"on\n"), fs.status()["restarts"]) == (3, 2)


def test_a_request_is_not_blamed_for_signals_from_outside(fs, faults):
    library, gate = fs.base / "gate.so", fs.base / "gate"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", PROJECT / "tests/tools/gate.c", "-o", library)
    fs.put("a.slow")
    fs.mount(FLAT, env=faults(LD_PRELOAD=library, GATE_CALL="fsync", GATE_FILE=gate))
    sync = fs.spawn("sync", fs.path / "a.slow")
    for runs, number in enumerate([signal.SIGKILL, signal.SIGABRT] * 2, 1):
        wait_for(lambda: fs.log.count("held up") == runs)
        fs.kill_server(number)
    gate.touch()
    assert sync.wait() == 0


def test_the_socket_that_auto_unmount_watches_stays_open(fs, replace):
    def sockets():
        return {link for link in descriptors(fs) if link.startswith("socket:")}

    fs.mount(FLAT, options=["auto_unmount"])
    wait_for(lambda: len(sockets()) == 2)  # the other takes commands
    before = sockets()
    replace()
    assert before <= sockets()


def operations(fs):
    """Each works in a directory with files `a` and `b`, and checks that it has had one effect."""

    def real(path):
        return fs.source / path.relative_to(fs.path)

    def contents(d):
        return {path.name: path.read_bytes() for path in real(d).iterdir()}

    def create(d):
        fd = os.open(d / "new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
        os.write(fd, b"x")
        os.close(fd)
        assert contents(d) == {"a": b"A", "b": b"B", "new": b"x"}
        assert fs.attribute(d / "new", "state") == "COMPLETED"

    def add(d):
        append(d / "a", b"A")
        assert contents(d) == {"a": b"AA", "b": b"B"}
        assert fs.attribute(d / "a", "state") == "COMPLETED"

    def add_a_run(d):
        with open(d / "a", "ab", buffering=0) as file:
            assert [file.write(b"A") for _ in range(4)] == [1] * 4
        assert (fs.source / d.name / "a").read_bytes() == b"AAAAA"

    def overwrite(d):
        with open(d / "a", "wb") as to, open(d / "b", "rb") as source:
            os.posix_fallocate(to.fileno(), 0, 2)
            assert os.copy_file_range(source.fileno(), to.fileno(), 1) == 1
        assert contents(d) == {"a": b"B\0", "b": b"B"}

    def make(d):
        os.mkdir(d / "dir")
        os.mkfifo(d / "fifo")
        os.symlink("a", d / "symlink")
        assert stat.S_ISFIFO(os.stat(d / "fifo").st_mode) and os.readlink(d / "symlink") == "a"
        os.rmdir(d / "dir")
        assert not (real(d) / "dir").exists()

    def link(d):
        os.link(d / "a", d / "c")
        os.unlink(d / "a")
        assert contents(d) == {"b": b"B", "c": b"A"}

    def renaming(flags, new, expected):
        def move(d):
            held = os.open(d / "a", os.O_PATH)
            rename(d / "a", d / new, flags)
            assert contents(d) == expected
            assert Path(f"/proc/self/fd/{held}").read_bytes() == b"A"
            os.close(held)

        return move

    def attributes(d):
        os.setxattr(d / "a", "user.k", b"v", os.XATTR_CREATE)
        os.removexattr(d / "a", "user.k")
        assert os.listxattr(real(d) / "a") == []

    def ship(d):
        os.unlink(fs.view / d.name / "a")
        os.rename(fs.view / d.name / "b", d / "sent")
        assert contents(d) == {"sent": b"B"}

    def in_sink(d):
        old, new = fs.sink / d.name, fs.sink / f"{d.name}.1"
        os.close(os.open(old, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        os.setxattr(old, "user.k", b"v", os.XATTR_CREATE)
        rename(old, new, NOREPLACE)
        os.unlink(new)
        assert os.listdir(fs.sink) == []

    return {
        "create": create,
        "append": add,
        "run": add_a_run,
        "overwrite": overwrite,
        "make": make,
        "link": link,
        "replace": renaming(0, "b", {"b": b"A"}),
        "noreplace": renaming(NOREPLACE, "c", {"b": b"B", "c": b"A"}),
        "exchange": renaming(EXCHANGE, "b", {"a": b"B", "b": b"A"}),
        "attributes": attributes,
        "view": ship,
        "sink": in_sink,
    }


def marked(name):
    """Without passthrough, these send their reads and writes to the server."""
    writes = name in ("create", "append", "run", "overwrite", "sink")
    return pytest.param(name, marks=[pytest.mark.passthrough] if writes else [])


@pytest.mark.parametrize("name", map(marked, operations(None)))
def test_a_kill_at_each_call_of_a_request(fs, faults, name):
    control = fs.base / "countdown"
    control.write_bytes(bytes(8))
    fs.mount(CLOSED, env=faults(FAULT_THREADS="fuse", FAULT_COUNTDOWN=control))
    with mmap.mmap(fs.open(control, "r+b").fileno(), 0) as countdown:
        for point in itertools.count(1):
            fs.put(f"{point}/a", b"A")
            fs.put(f"{point}/b", b"B")
            for file in "ab":
                os.stat(fs.path / f"{point}/{file}")
            countdown[:] = struct.pack("l", point)
            operations(fs)[name](fs.path / str(point))
            (left,) = struct.unpack("l", countdown)
            countdown[:] = bytes(8)
            wait_for(lambda: source_descriptors(fs) == [])
            if left > 0:
                break
    assert fs.log.count("fault injected") >= point - 1 > 10


@pytest.mark.passthrough
def test_no_call_fails_or_repeats_under_random_kills(fs):
    fs.mount(FLAT)
    done = threading.Event()

    def appender(name, longest):
        chance, expected = random.Random(name), bytearray()
        with open(fs.path / name, "ab", buffering=0) as file:
            while not done.is_set():
                data = chance.randbytes(chance.randint(1, longest))
                assert file.write(data) == len(data)
                expected += data
                if len(expected) > 8 << 20:
                    assert fs.read(name) == expected
                    file.truncate(0)
                    expected.clear()
        assert (fs.source / name).read_bytes() == expected

    def juggler(seed):
        chance, model, d = random.Random(seed), {}, fs.path / f"d{seed}"
        d.mkdir()
        for step in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            old, new = chance.sample("abcdef", 2)
            if old not in model:
                with open(d / old, "x") as file:
                    file.write(model.setdefault(old, str(step)))
            elif new not in model and chance.random() < 0.5:
                os.link(d / old, d / new)
                model[new] = model[old]
            elif chance.random() < 0.4 or model.get(new) == model[old]:
                os.unlink(d / old)
                del model[old]
            elif new in model and chance.random() < 0.5:
                rename(d / old, d / new, EXCHANGE)
                model[old], model[new] = model[new], model[old]
            else:
                os.rename(d / old, d / new)
                model[new] = model.pop(old)
            assert {name: (d / name).read_text() for name in os.listdir(d)} == model

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(appender, "lines", 200), pool.submit(appender, "blocks", 900_000)]
        jobs += [pool.submit(juggler, seed) for seed in (1, 2)]
        try:
            chance = random.Random(0)
            for _ in range(1000 if LONG else 20):
                done.wait(chance.random() / 50)
                fs.kill_server()
        finally:
            done.set()
        for job in jobs:
            job.result()
    wait_for(lambda: source_descriptors(fs) == [])
