"""Removal through .completed/ takes only what was shipped."""

import fcntl
import os
import subprocess
import sys
import time

import pytest
from harness import LONG, NOON, STRATEGY, append, fails_with, need_program, need_root, run, tree
from harness import wait_for

pytestmark = pytest.mark.passthrough

NAME, OTHER = "d/a-2020-01-01.log", "nobody"


@pytest.fixture
def shipped(fs):
    """A finished file that has just been copied."""
    fs.put(NAME, b"first\n").parent.chmod(0o777)
    fs.mount({STRATEGY: "scheduled"}, NOON)
    assert (fs.view / NAME).read_bytes() == b"first\n"
    return fs


def assert_stays(fs, name=NAME):
    before = tree(fs.source)
    for action in (os.unlink, lambda path: os.rename(path, fs.path / "moved")):
        with fails_with("EBUSY"):
            action(fs.view / name)
    assert tree(fs.source) == before


def assert_stays_until_copied(fs, name=NAME):
    assert_stays(fs, name)
    (fs.view / name).read_bytes()
    (fs.view / name).unlink()
    assert not (fs.source / name).exists()


@pytest.mark.parametrize(
    "change",
    [
        f"echo other > new; mv new {NAME}",
        f"cd ../source; echo other > new; touch -r {NAME} new; mv new {NAME}",
        f"mv d old; mkdir d; echo other > {NAME}",
        # While the name is absent, the kernel forgets the node.
        f"mv {NAME} x; ! ls .completed/{NAME}; echo more >> x; mv x {NAME}",
    ],
)
def test_what_has_taken_the_name_stays(shipped, change):
    shipped.shell(change)
    assert_stays_until_copied(shipped)


@pytest.mark.parametrize("where", ["path", "source"])
def test_the_guard_follows_a_renamed_directory(shipped, where):
    append(shipped.source / NAME, b"more\n")
    (getattr(shipped, where) / "d").rename(getattr(shipped, where) / "e")
    assert_stays_until_copied(shipped, "e/a-2020-01-01.log")


@pytest.mark.parametrize("end", ["unmount", "crash"])
def test_the_guard_outlasts_the_daemon(shipped, end):
    getattr(shipped, end)()
    append(shipped.source / NAME, b"more\n")
    assert_stays_until_copied(shipped.remount())


def test_another_users_open_does_not_count_as_the_shippers(shipped):
    need_root()
    append(shipped.source / NAME, b"more\n")
    assert "busy" in run("rm", "-f", shipped.view / NAME, user=OTHER, status=1).stderr
    run("cat", shipped.view / NAME, user=OTHER)
    assert_stays_until_copied(shipped)


def test_the_guard_lasts_a_day(shipped):
    append(shipped.source / NAME, b"more\n")
    shipped.clock("2026-03-13T11:59:59Z")
    assert_stays(shipped)
    shipped.clock("2026-03-13T12:00:00Z")
    (shipped.view / NAME).unlink()


def test_a_name_that_was_shipped_starts_afresh(shipped):
    for _ in range(2):
        # The kernel tells of a writer's close a moment after that has returned.
        wait_for(lambda: run("rm", shipped.view / NAME, status=None).returncode == 0, 5)
        assert shipped.files() == {}
        shipped.shell(f"echo never opened > {NAME}")


@pytest.mark.parametrize("where", ["path", "source"])
@pytest.mark.parametrize("strategy", ["eof", "scheduled", "idle"])
def test_a_file_with_a_writer_stays_under_every_strategy(fs, strategy, where):
    fs.put(NAME)
    fs.mount({STRATEGY: strategy}, "2999-01-01T00:00:00Z").read(NAME)
    writer = fs.open(getattr(fs, where) / NAME)
    assert fs.state(NAME) == "COMPLETED"
    assert_stays(fs)
    writer.close()
    (fs.view / NAME).unlink()


def test_a_readers_lock_is_no_writer(fs):
    fs.put(NAME, modified=0)
    reader = fs.mount({STRATEGY: "closed"}).open(fs.path / NAME, "rb")
    fcntl.lockf(reader, fcntl.LOCK_SH)
    assert fs.state(NAME) == "COMPLETED"
    (fs.view / NAME).unlink()


def test_a_readers_locks_stay_when_it_goes_on_to_write(fs):
    fs.put(NAME)
    reader = fs.mount().open(fs.path / NAME, "rb")
    fcntl.lockf(reader, fcntl.LOCK_SH, 2, 1)
    fcntl.lockf(reader, fcntl.LOCK_SH, 0, 7)
    fcntl.lockf(fs.open(fs.path / NAME, "r+b"), fcntl.LOCK_EX, 2, 2)
    rival = fs.open(fs.source / NAME, "r+b")

    def is_free(byte, kind):
        try:
            return fcntl.lockf(rival, kind | fcntl.LOCK_NB, 1, byte) is None
        except BlockingIOError:
            return False

    assert [byte for byte in range(9) if not is_free(byte, fcntl.LOCK_SH)] == [2, 3]
    assert [byte for byte in range(9) if is_free(byte, fcntl.LOCK_EX)] == [0, 4, 5, 6]


MAPPER = """import ctypes, os, sys
fd = os.open(sys.argv[1], os.O_RDWR)
assert ctypes.CDLL(None).mmap(None, 2, 3, 1, fd, ctypes.c_long(0)) != -1
os.close(fd); print(flush=True); sys.stdin.read()"""


def mount_overlay(fs):
    need_root()
    layers = {name: fs.base / f"{name} layer" for name in ("lower", "upper", "work")}
    for path in layers.values():
        path.mkdir()
    (layers["lower"] / "old.log").write_bytes(b"old\n")
    options = ",".join(f"{name}dir={path}" for name, path in layers.items())
    run("mount", "-t", "overlay", "-o", options, "none", fs.source)
    fs.extra_mounts.append(fs.source)
    return layers["upper"]


@pytest.mark.parametrize("overlay", [False, True])
@pytest.mark.parametrize("where", ["path", "source"])
def test_a_writable_mapping_is_a_writer(fs, overlay, where):
    if overlay:
        mount_overlay(fs)
    fs.put(NAME)
    fs.mount({STRATEGY: "closed"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with fs.spawn(sys.executable, "-c", MAPPER, getattr(fs, where) / NAME, **pipes) as mapper:
        assert mapper.stdout.readline() == b"\n"
        assert fs.state(NAME) == "PENDING"
        os.setxattr(fs.path / NAME, "user.completion.override", b"COMPLETED")
        assert_stays(fs)
        os.removexattr(fs.path / NAME, "user.completion.override")
    wait_for(lambda: fs.attribute(NAME, "state") == "COMPLETED")
    fs.shell("find .completed -type f -delete")
    assert fs.files() == {}


def test_closed_does_not_guess_when_an_overlays_upper_layer_is_out_of_reach(fs):
    mount_overlay(fs).rename(fs.base / "elsewhere")
    fs.put(NAME)
    assert fs.mount({STRATEGY: "closed"}).state(NAME) == "INVALID"
    assert "overlayfs" in fs.attribute(NAME, "reason")


LOGGER = """import os, random, select, sys
random.seed(1)
count = 0
while not select.select([0], [], [], random.uniform(0, 0.002))[0]:
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(fd, b"%d\\n" % count); os.close(fd); count += 1
print(count)"""


def test_no_line_is_lost_between_the_check_and_the_unlink(fs):
    fs.put(NAME, b"")
    fs.mount({STRATEGY: "scheduled"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    logger = fs.spawn(sys.executable, "-c", LOGGER, fs.path / NAME, **pipes)
    lines, removals, deadline = [], 0, time.monotonic() + 100
    while removals < (20000 if LONG else 1000):
        assert time.monotonic() < deadline and logger.poll() is None
        try:
            copy = (fs.view / NAME).read_bytes()
            (fs.view / NAME).unlink()
        except OSError:
            continue
        lines += copy.split()
        removals += 1
    count = int(logger.communicate()[0])
    lines += b"".join(fs.files().values()).split()
    assert sorted(map(int, lines)) == list(range(count))


@pytest.mark.parametrize("hidden", [False, True])
def test_rsync_deletes_by_way_of_the_view_only_if_that_is_listed(fs, hidden):
    need_program("rsync")
    files = {"a-2020-01-01.log": b"finished\n", "b-2999-01-01.log": b"live\n"}
    for name, data in files.items():
        fs.put(name, data)
        fs.put(f"../original/{name}", data)
    fs.mount({STRATEGY: "scheduled"}, options=[] if hidden else ["show_views"])
    run("rsync", "-a", "--delete-after", f"{fs.base}/original/", fs.path, status=None)
    assert fs.files() == (files if hidden else {"b-2999-01-01.log": b"live\n"})
