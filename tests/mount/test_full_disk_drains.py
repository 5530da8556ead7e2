"""The source, the sink and the state folder share one full disk, which must empty by itself."""

import contextlib
import errno
import fcntl
import gzip
import os
import random
import re
import threading
import time

import pytest
from harness import (
    DIRECT,
    FLAT,
    STRATEGY,
    append,
    fails_with,
    need_passthrough,
    need_program,
    run,
    take_free_blocks,
    tree,
    wait_for,
)
from test_power_cuts import NO_LOG_FLUSH, SHUTDOWN, Machine

DISKS = {
    "ext4": ("ext4", 32, ["-b", "4096"]),
    "ext4 with small blocks": ("ext4", 32, ["-b", "1024"]),
    "xfs": ("xfs", 300, []),
}
GZIP = {**FLAT, **DIRECT, "sink.compression": "gzip"}
TAKE_ALL = {STRATEGY: "rotated", "retention.keep": "1s"}
OLD = 1_000_000_000


def use_disk(fs, kind):
    disk = fs.base / "disk"
    fs.mount_disk(disk, *DISKS[kind])
    fs.source, fs.state_folder = disk / "source", disk / "state"
    fs.source.mkdir()
    return disk


def archive_of(fs):
    return {"consumers": {"a": {"consumer.destination": f"rclone::local:{fs.base}/archive/a"}}}


def unpacked(files):
    return [gzip.decompress(data) if name.endswith(".gz") else data for name, data in files.items()]


@contextlib.contextmanager
def kept_full(disk):
    """Fills the disk, and takes each block that is freed."""
    fd, done = os.open(disk / "ballast", os.O_WRONLY | os.O_CREAT), threading.Event()

    def keep_taking():
        while not done.wait(0.002):
            take_free_blocks(fd)

    run("sync", "-f", disk)
    take_free_blocks(fd)
    thread = threading.Thread(target=keep_taking)
    thread.start()
    try:
        assert os.statvfs(disk).f_bavail < 64
        yield
    finally:
        done.set()
        thread.join()
        os.close(fd)


@pytest.mark.parametrize("has_consumer", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "event",
    [
        "kill_server",
        "remount",
        *(pytest.param(e, marks=pytest.mark.slow) for e in ["flush", "restart", "crash"]),
    ],
)
@pytest.mark.parametrize("kind", DISKS)
def test_a_disk_that_is_kept_full_is_shipped_and_emptied(fs, kind, event, has_consumer):
    disk = use_disk(fs, kind)
    fs.mount({**GZIP, **TAKE_ALL, **(archive_of(fs) if has_consumer else {})})
    logs = [b"log %d\n" % number * 500 for number in range(40)]
    for number, data in enumerate(logs):
        fs.put(f"{number}x.log", data, OLD)
    lines = random.Random(1).randbytes(1 << 20).hex("\n", 50).encode() + b"\n"
    append(fs.sink / "storm", lines)
    with kept_full(disk):
        getattr(fs, event)()
        if event == "crash":
            fs.remount()
        for number in range(len(logs)):
            os.rename(fs.source / f"{number}x.log", fs.source / f"{number}x.log.1")
        fs.flush()
        wait_for(lambda: not any(names for _, _, names in os.walk(fs.source)))
    if has_consumer:
        assert sorted(unpacked(tree(fs.base / "archive"))) == sorted([*logs, lines])
    assert "is full" not in fs.log and "cannot keep consumers.db" not in fs.log


@pytest.mark.parametrize("journal", ["never", "auto"])
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.slow
def test_a_logger_that_filled_the_disk_in_an_outage_gets_on_and_loses_nothing(fs, kind, journal):
    disk = fs.base / "disk"
    fs.mount_disk(disk, kind, 300)
    fs.source, fs.state_folder = disk / "source", disk / "state"
    fs.source.mkdir()
    (fs.base / "archive").touch()
    config = {**FLAT, **TAKE_ALL, **archive_of(fs), "sink.max.file.size": "8MiB"}
    logger = fs.open(fs.mount({**config, "sink.journal": journal}).sink / "app")
    block, written, is_out = (b"x" * 127 + b"\n") * 4096, 0, True
    deadline, enough = time.monotonic() + 60, 1 << 60
    while written < enough or written % len(block):
        assert time.monotonic() < deadline, (written, fs.status())
        try:
            written += logger.write(block[written % len(block) :])
        except OSError as error:
            assert error.errno == errno.ENOSPC
            if is_out:
                is_out, enough = False, written + (100 << 20)
                (fs.base / "archive").unlink()
                fs.restart()
    logger.close()
    # The end of a journal may still wait for room.
    wait_for(lambda: run("settlefs", "flush", fs.path, status=None).returncode == 0)
    wait_for(lambda: not list(fs.source.glob("out/*")))
    assert sum(path.stat().st_size for path in fs.base.glob("archive/a/out/*")) == written


@pytest.mark.passthrough
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.slow
def test_a_journal_is_routed_in_less_room_than_a_block_takes(fs, kind):
    need_passthrough()
    disk = fs.base / "disk"
    fs.mount_disk(disk, kind, 300, ["-m0"] if kind == "ext4" else [])
    fs.source, fs.state_folder = disk / "source", disk / "state"
    fs.source.mkdir()
    logger = fs.open(fs.mount(FLAT).sink / "app")
    with open(filler := disk / "filler", "wb") as file:
        take_free_blocks(file.fileno())
    os.truncate(filler, filler.stat().st_size - (8 << 20) - (400 << 10))
    assert logger.write((b"x" * 127 + b"\n") * 65536) == 8 << 20
    fs.wait_for_records(65536)


@pytest.mark.parametrize("kind", ["ext4", pytest.param("xfs", marks=pytest.mark.slow)])
def test_the_state_takes_more_commits_than_its_reserve_holds(fs, kind):
    disk = use_disk(fs, kind)
    fs.put("a.log")
    fs.mount()
    with kept_full(disk):
        for value in [b"PENDING", b"COMPLETED"] * (700 if kind == "xfs" else 150):
            os.setxattr(fs.path / "a.log", "user.completion.override", value)
        fs.crash()
        assert fs.remount().state("a.log") == "COMPLETED"


def test_files_are_moved_off_a_full_disk(fs):
    disk = use_disk(fs, "ext4")
    fs.put("a.log", modified=OLD)
    fs.mount({**TAKE_ALL, "retention.move.to": f"{fs.base}/moved"})
    with kept_full(disk):
        os.rename(fs.source / "a.log", fs.source / "a.log.1")
        wait_for(lambda: not os.listdir(fs.source), 15)
    assert tree(fs.base / "moved") == {"a.log.1": b"a line\n"}


def test_the_logs_index_has_no_holes_to_die_in(fs):
    use_disk(fs, "ext4 with small blocks")
    fs.mount().kill_server()
    status = (fs.state_folder / "state.db-shm").stat()
    assert status.st_blocks * 512 >= status.st_size > 0


def test_a_remote_output_with_no_room_to_be_compressed_is_delivered_plain(fs):
    disk = use_disk(fs, "ext4")
    fs.mount({**GZIP, "sink.destination": f"rclone::local:{fs.base}/archive"})
    kept = os.urandom(500_000).hex().encode() + b"\n"  # a few blocks may come free
    append(fs.sink / "f", kept)
    fs.wait_for_records(1)
    with kept_full(disk):
        fs.flush()
        wait_for(lambda: list(fs.base.glob("archive/out/f_*")))
    assert list(tree(fs.base / "archive").values()) == [kept]
    assert not list(fs.base.glob("archive/out/*.gz"))


@pytest.mark.parametrize("name", ["out/", "out/one"])
def test_a_copy_that_was_named_just_before_a_power_cut_is_completed(fs, name):
    machine = Machine(fs)
    append(fs.mount({**GZIP, "sink.directory.template": name}).sink / "f", b"kept\n")
    delay = ["-e", "trace=renameat2", "-e", "inject=renameat2:delay_exit=1s"]
    with open(fs.base / "strace.log", "wb") as log:
        tracer = fs.spawn(need_program("strace"), "-f", *delay, "-p", fs.server_pid, stderr=log)
    wait_for(lambda: "attached" in (fs.base / "strace.log").read_text())
    fs.spawn("settlefs", "flush", fs.path)
    (final,) = wait_for(lambda: list(fs.source.glob("out/[!_]*")))
    run("sync", final.parent)
    fd = os.open(machine.disks[0], os.O_RDONLY)
    fcntl.ioctl(fd, SHUTDOWN, NO_LOG_FLUSH)
    os.close(fd)
    fs.crash()
    tracer.wait()
    machine.boot()
    assert unpacked(fs.files("out")) == [b"kept\n"]
    assert fs.state(f"out/{final.name}") == "COMPLETED"


def test_a_log_whose_sync_has_failed_is_written_anew_before_the_next(fs):
    fs.put("a.log")
    log, trace = fs.state_folder / "state.db-wal", fs.base / "strace.log"
    fs.mount()
    calls = ["-e", "trace=fsync,fdatasync,pwrite64", "-e", "inject=fsync,fdatasync:error=EIO"]
    calls += ["-o", trace]  # or the news of a new thread could split a line
    with open(news := fs.base / "strace.err", "wb") as file:
        tracer = fs.spawn(
            need_program("strace"), "-f", "-P", log, *calls, "-p", fs.server_pid, stderr=file
        )
    wait_for(lambda: "attached" in news.read_text())
    with fails_with("EIO"):
        os.setxattr(fs.path / "a.log", "user.completion.override", b"PENDING")
    tracer.terminate()
    tracer.wait()
    rewritten = re.findall(r"pwrite64.* = (\d+)", trace.read_text().split("INJECTED")[1])
    assert sum(map(int, rewritten)) >= log.stat().st_size > 0
    os.setxattr(fs.path / "a.log", "user.completion.override", b"COMPLETED")
