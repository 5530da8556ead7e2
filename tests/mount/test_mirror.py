"""The mirror as a POSIX file system."""

import ctypes
import fcntl
import itertools
import mmap
import os
import re
import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import STRATEGY, append, fails_with, need_program, need_root, run, tree, wait_for

pytestmark = pytest.mark.passthrough

OFFSET_OF_D_NAME = 19
OPERATIONS = """
    mkdir -p a/b; echo one > a/b/f; echo two >> a/b/f; ln a/b/f hard; ln -s a/b/f soft; mkfifo pipe
    mv a c; chmod 640 hard; truncate -s 1M sparse; fallocate -l 8192 full; cp c/b/f copy
    printf x | dd of=sparse bs=1 seek=500000 conv=notrunc status=none
    setfattr -n user.colour -v red copy; setfattr -n user.gone -v 1 copy; setfattr -x user.gone copy
    setfacl -m u:12345:r copy; echo old > target; echo new > other; mv other target
    touch -h -d 2020-01-02T03:04:05.678Z * c/b; mkdir empty; rmdir empty
    rmdir c 2>&1 || true; mkdir c 2>&1 || true; cat soft 2>&1 || true
    stat -c '%n %F %a %h %s %b %y' c/b/f copy full hard pipe soft sparse target
    readlink soft; getfacl -n copy; getfattr -d -m '^user.(colour|gone)' copy; cksum sparse target
"""


def test_operations_give_what_they_give_on_the_bare_file_system(fs):
    bare = fs.base / "bare"
    bare.mkdir()
    expected = run("bash", "-ec", OPERATIONS, cwd=bare).stdout
    assert fs.mount().shell(OPERATIONS).stdout == expected
    assert sorted(os.listdir(fs.source)) == sorted(os.listdir(bare))
    assert os.statvfs(fs.path).f_blocks == os.statvfs(fs.source).f_blocks


def test_a_long_listing_goes_back_to_any_of_its_positions(fs):
    names = {f"{number}{'x' * (number % 240)}" for number in range(3000)}
    (fs.source / "d").mkdir()
    for name in names:
        os.mknod(fs.source / "d" / name)
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    stream = ctypes.c_void_p(libc.opendir(bytes(fs.mount().path / "d")))

    def rest():
        while (position := libc.telldir(stream), entry := libc.readdir(stream))[1]:
            yield position, ctypes.string_at(entry + OFFSET_OF_D_NAME).decode()

    try:
        whole = list(rest())
        assert sorted(name for _, name in whole) == sorted(names | {".", ".."})
        for start in (2999, 1, 1500, 0):
            libc.seekdir(stream, ctypes.c_long(whole[start][0]))
            assert list(itertools.islice(rest(), 700)) == whole[start : start + 700]
    finally:
        libc.closedir(stream)


def test_odd_names_disturb_no_listing(fs):
    names = [b"\xff\xfe.log", b"line\nbreak", b"x" * 255, b"-", b" ", "é".encode(), b"%s%n"]
    for name in names:
        fs.put(os.fsdecode(name))
    fs.put("app-2020-01-01.log")
    fs.mount({"fs.completion.strategy.class": "scheduled"}, options=["show_views"])
    assert set(os.listdir(bytes(fs.path))) == {
        *names,
        b"app-2020-01-01.log",
        b"sink",
        b".completed",
    }
    assert os.listdir(fs.view) == ["app-2020-01-01.log"]
    assert {fs.state(os.fsdecode(name)) for name in names} == {"INVALID"}
    assert len(run("settlefs", "ls", "--json", fs.path).stdout.splitlines()) == len(names) + 1


def test_a_large_directory_lists_whole_while_it_is_emptied(fs):
    names = {f"{n:05}.log" for n in range(3000)}
    for name in names:
        fs.put(f"many/{name}", b"")
    seen = []
    for entry in os.scandir(fs.mount().path / "many"):
        seen.append(entry.name)
        os.unlink(entry.path)
    assert sorted(seen) == sorted(names)


def test_changes_underneath_show(fs):
    path = fs.put("a.log", b"one\n")
    shown = fs.mount().path / "a.log"
    assert shown.stat().st_size == 4
    append(path, b"two\n")
    assert shown.read_bytes() == b"one\ntwo\n"
    fs.put("new", b"another file").rename(path)
    assert shown.read_bytes() == b"another file"
    path.chmod(0o600)
    wait_for(lambda: stat.S_IMODE(shown.stat().st_mode) == 0o600)
    path.unlink()
    wait_for(lambda: not shown.exists())


def test_tail_follows_a_writer_underneath(fs):
    path = fs.put("a.log", b"one\n")
    tail = fs.spawn("tail", "-f", "-s0.05", fs.mount().path / "a.log", stdout=subprocess.PIPE)
    assert tail.stdout.readline() == b"one\n"
    append(path, b"two\n")
    assert tail.stdout.readline() == b"two\n"


def test_appends_from_above_and_underneath_never_overwrite(fs):
    below, above = fs.open(fs.put("a.log", b"")), fs.open(fs.mount().path / "a.log")
    for _ in range(50):
        below.write(b"below\n")
        above.write(b"above\n")
    assert fs.files() == {"a.log": b"below\nabove\n" * 50}


def test_an_open_file_outlives_its_name(fs):
    file = fs.open(fs.mount().path / "a", "w+b")
    file.write(b"kept")
    os.unlink(fs.path / "a")
    os.fchmod(file.fileno(), 0o600)
    status = os.fstat(file.fileno())
    assert (status.st_nlink, status.st_size, status.st_mode & 0o777) == (0, 4, 0o600)
    assert os.pread(file.fileno(), 10, 0) == b"kept"
    assert os.listdir(fs.source) == []


def test_the_space_of_a_log_deleted_underneath_is_freed(fs):
    fs.mount_tmpfs(fs.source, "4m")
    path = fs.put("a.log", b"x" * (3 << 20))
    assert fs.mount().read("a.log") == (fs.view / "a.log").read_bytes()
    path.unlink()
    wait_for(lambda: os.statvfs(fs.source).f_bfree == os.statvfs(fs.source).f_blocks)


def test_exchanging_two_names(fs):
    fs.put("a", b"first")
    fs.put("d/b", b"second")
    at_cwd, exchange = -100, 2
    a, b = bytes(fs.mount().path / "a"), bytes(fs.path / "d/b")
    assert ctypes.CDLL(None).renameat2(at_cwd, a, at_cwd, b, exchange) == 0
    assert (fs.read("a"), fs.read("d/b")) == (b"second", b"first")


def test_holes_are_found(fs):
    with open(fs.mount().path / "sparse", "w+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", 1 << 20)
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 1 << 20


def test_shared_mappings(fs):
    fs.put("a", b"." * 8192)
    with open(fs.mount().path / "a", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[4096:4100] = b"seen"
        mapped.flush()
    assert fs.read("a")[4096:4100] == b"seen"
    with open(fs.view / "a", "rb") as file:
        assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[4096:4100] == b"seen"


def test_sqlite_with_a_write_ahead_log_from_several_processes(fs):
    path = fs.mount().path / "a.db"
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n)")
    script = (
        "import sqlite3, sys; d = sqlite3.connect(sys.argv[1], 60, isolation_level=None)\n"
        "for n in range(50): d.execute('INSERT INTO t VALUES (?)', [n])"
    )
    writers = [fs.spawn(sys.executable, "-c", script, path) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert database.execute("SELECT count(*) FROM t").fetchall() == [(150,)]
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    database.close()


@pytest.mark.parametrize("lock", ["flock", "lockf"])
@pytest.mark.parametrize(
    "holder, rival", [("path", "path"), ("path", "source"), ("source", "path")]
)
def test_locks_meet_above_and_underneath(fs, lock, holder, rival):
    fs.put("a")
    fs.mount()
    held = fs.open(getattr(fs, holder) / "a", "r+b")
    getattr(fcntl, lock)(held, fcntl.LOCK_EX)
    script = f"import fcntl, sys; fcntl.{lock}(open(sys.argv[1], 'r+b'), int(sys.argv[2]))"
    attempt = [sys.executable, "-c", script, getattr(fs, rival) / "a"]
    assert "BlockingIOError" in run(*attempt, fcntl.LOCK_EX | fcntl.LOCK_NB, status=1).stderr
    waiter = fs.spawn(*attempt, fcntl.LOCK_EX)
    held.close()
    assert waiter.wait() == 0


def test_a_read_only_source_can_still_be_read_and_judged(fs):
    fs.mount_tmpfs(fs.source, "1m")
    fs.put("a.log")
    run("mount", "-o", "remount,ro", fs.source)
    assert fs.mount().read("a.log") == b"a line\n"
    assert fs.state("a.log") == "COMPLETED"
    for path in (fs.path / "b.log", fs.sink / "b.log"):
        with fails_with("EROFS"):
            append(path, b"refused\n")


def test_append_only_files(fs):
    need_root()
    path = fs.put("audit.log", b"one\n")
    run("chattr", "+a", path)
    try:
        append(fs.mount().path / "audit.log", b"two\n")
        with fails_with("EPERM"):
            open(fs.path / "audit.log", "wb")
        assert fs.read("audit.log") == b"one\ntwo\n"
    finally:
        run("chattr", "-a", path)


@pytest.mark.parametrize("engine", ["psync", "mmap"])
def test_fio_verifies_random_writes(fs, engine):
    job = "--name=v --rw=randwrite --bsrange=4k-64k --size=4m --numjobs=2 --verify=crc32c".split()
    result = run(need_program("fio"), *job, f"--ioengine={engine}", cwd=fs.mount().path)
    assert result.stdout.count("err= 0") == 2


def test_many_threads_create_read_rename_and_ship(fs):
    def work(number):
        directory = fs.path / str(number % 3)
        for round in range(40):
            name, data = f"{number}-{round}", b"%d\n" % round * 100
            (directory / "..").joinpath(name).write_bytes(data)
            (fs.path / name).rename(directory / name)
            assert (directory / name).read_bytes() == data
            os.listdir(fs.view / directory.name)
            assert (fs.view / directory.name / name).read_bytes() == data
            (fs.view / directory.name / name).unlink()

    fs.mount().shell("mkdir 0 1 2")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert tree(fs.source) == {}


def birth(path):
    return float(run("stat", "--cached=never", "-c", "%.9W", path).stdout)


def need_birth_times(fs):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 6) or not birth(fs.source):
        pytest.skip("needs Linux 6.6, and a disk with birth times")


def test_statx_gives_what_the_source_has_with_the_birth_time(fs):
    need_birth_times(fs)
    fs.put("d/a.log.1", modified=1577934245)
    fs.put("d/a.log")
    (fs.source / "link").symlink_to("d")
    fs.mount({STRATEGY: "rotated"})
    show = ["stat", "-c", "%.9W %.9X %.9Y %.9Z %s %b %f %u %g %h"]
    for name in ["d", "d/a.log.1", "link"]:
        assert run(*show, fs.path / name).stdout == run(*show, fs.source / name).stdout
    wait_for((fs.path / ".completed/d/a.log.1").exists)
    assert birth(fs.path / ".completed/d/a.log.1") == birth(fs.source / "d/a.log.1")


def test_a_name_in_the_sink_keeps_its_birth_time(fs):
    need_birth_times(fs)
    before = time.time()
    file = fs.mount().open(fs.sink / "a.log")
    born = birth(fs.sink / "a.log")
    assert before - 1 < born <= time.time()
    file.write(b"one\n")
    fs.kill_server()
    assert birth(fs.sink / "a.log") == born
