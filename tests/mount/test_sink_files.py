"""Whole files, and sink entries as programs see them."""

import fcntl
import os
import random
import resource
import subprocess
import zipfile

import pytest
from harness import FLAT, NOON, append, fails_with, need_root, run

pytestmark = pytest.mark.passthrough

WHOLE = {**FLAT, "sink.data.format": "whole_file"}
BINARY = b"\0" + random.Random(1).randbytes(300000)


@pytest.mark.parametrize("config", [FLAT, WHOLE], ids=["by its NUL", "by the format"])
def test_a_whole_file_keeps_its_name_and_overwrites_nothing(fs, config):
    fs.mount({**config, "sink.max.records": 1, "sink.max.file.size": "1KiB"})
    for data in (BINARY, BINARY + b"again"):
        (fs.sink / "a.bin").write_bytes(data)
    assert fs.output("out") == [("a.bin", BINARY), ("a_*.bin", BINARY + b"again")]


def test_seeking_and_reading_back(fs):
    with zipfile.ZipFile(fs.mount(FLAT).sink / "a.zip", "w") as archive:
        archive.writestr("inside", BINARY)
        assert archive.read("inside") == BINARY
    with zipfile.ZipFile(fs.view / "out/a.zip") as archive:
        assert archive.read("inside") == BINARY


def test_an_empty_whole_file_is_published_and_an_empty_stream_is_not(fs):
    fs.mount({**FLAT, "sinks": {"drop": WHOLE}}).shell(": > sink/drop/a; : > sink/b")
    assert fs.files() == {"out/a": b""}


@pytest.mark.parametrize("staging", [".a.XyZ", "a.part", "a.partial", "a.filepart", "a.tmp"])
@pytest.mark.parametrize("config, name", [(WHOLE, "out/a.csv"), (FLAT, "out/a_*.csv")])
def test_a_staging_name_waits_for_its_rename(fs, staging, config, name):
    (fs.mount(config).sink / staging).write_bytes(b"a,b\n")
    fs.flush()
    assert all("/_tmp_" in path for path in fs.files())
    (fs.sink / staging).rename(fs.sink / "a.csv")
    assert fs.output() == [(name, b"a,b\n")]


@pytest.mark.parametrize("end", ["an hour", "removal", "unmount", "crash"])
def test_a_staging_name_that_is_never_renamed_is_set_aside(fs, end):
    (fs.mount(WHOLE, NOON).sink / "a.part").write_bytes(b"half")
    if end == "an hour":
        fs.clock("2026-03-12T12:59:59Z")
        assert fs.files("errors") == {}
        fs.clock("2026-03-12T13:00:00Z")
    elif end == "removal":
        (fs.sink / "a.part").unlink()
    elif end == "unmount":
        fs.unmount()
    else:
        fs.crash()
        fs.remount()
    assert fs.files() == {"errors/2026-03-12/a.part": b"half"}


@pytest.mark.parametrize("number", [9, 15])
def test_a_killed_writers_whole_file_is_set_aside(fs, number):
    fs.mount(WHOLE, NOON)
    writer = fs.spawn("tee", fs.sink / "a.bin", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    fs.opened += [writer.stdin, writer.stdout]
    for _ in range(2):  # the second echo shows that the first is in the file
        writer.stdin.write(b"x")
        writer.stdin.flush()
        assert writer.stdout.read(1) == b"x"
    writer.send_signal(number)
    writer.wait()
    assert fs.files() in [{"errors/2026-03-12/a.bin": data} for data in (b"x", b"xx")]
    assert "killed" in fs.log


KILLED, PUBLISHED = "errors/2026-03-12/a.bin", "out/a.bin"
OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child"]


@pytest.mark.parametrize(
    "script, place",
    [
        (r"{ printf '\0'; yes | head -c 10; } > a.bin 2>&1", PUBLISHED),
        (r"{ printf '\0'; sh -c 'kill $$'; echo end; } > a.bin", PUBLISHED),
        (r"""{ sh -c 'printf "\0"; kill -9 $$'; true; } > a.bin""", KILLED),
        (r"""{ sh -c 'printf "\0"; kill $$'; echo end; } > a.bin""", KILLED),
        (r"""{ sh -c 'printf "\0" >&3; kill -9 $$'; true; } 3> a.bin""", KILLED),
        (r"""sh -c 'exec > a.bin; head -c 9 /dev/zero; kill -9 $$'; true""", KILLED),
    ],
    ids=[
        "broken pipe",
        "killed helper",
        "killed writer",
        "one of two writers",
        "writer that closed a copy",
        "killed opener",
    ],
)
@pytest.mark.parametrize("inside", ["neither", "writer", "daemon", "daemon with its own /proc"])
def test_a_whole_file_is_judged_by_the_processes_that_write_it(fs, script, place, inside):
    if inside != "neither":
        need_root()
    if "daemon" in inside and "exec >" in script:
        place = PUBLISHED  # a daemon that sees no pids cannot tell the opener from a helper
    wrapper = OWN_PIDS if "daemon" in inside else []
    if "/proc" in inside:
        fs.mount_tmpfs(fs.base / "shared", "1m")
        run("mount", "--make-shared", fs.base / "shared")
        fs.path = fs.base / "shared/mount"
        fs.path.mkdir()
        wrapper = [*wrapper, "--mount-proc", "--propagation=unchanged"]
    fs.mount(FLAT, NOON, wrapper=wrapper)
    run(*(OWN_PIDS if inside == "writer" else []), "bash", "-c", f"cd {fs.sink}; {script}")
    assert list(fs.files()) == [place]
    fs.unmount_by("fusermount3", "-u")
    assert fs.reap() == 0


def test_a_killed_helper_is_not_taken_for_a_writer_that_has_ended(fs):
    """Many times over, since the kernel only often gives the one the other's lock owner."""
    script = """for n in {1..20}; do { head -c 9 /dev/zero; sh -c 'kill $$'; } > $n; done; true"""
    run("bash", "-c", script, cwd=fs.mount(FLAT, NOON).sink)
    assert set(fs.files()) == {f"out/{n}" for n in range(1, 21)}


def test_entries_behave_like_files_and_never_remove_routed_data(fs):
    path = fs.mount(FLAT, NOON).sink / "a.log"
    file = fs.open(path, "a+b")
    file.write(b"one\n")
    os.fsync(file.fileno())
    assert os.fstat(file.fileno()).st_size == 4
    fcntl.flock(file, fcntl.LOCK_EX)
    run("flock", "-n", path, "true", status=1)
    file.truncate(0)
    file.write(b"two\n")
    assert os.fstat(file.fileno()).st_size == 4
    path.rename(fs.sink / "a.log.1")
    file.write(b"three\n")
    append(path, b"four\n")
    (fs.sink / "a.log.1").unlink()
    file.write(b"five\n")
    file.close()
    fs.flush()
    assert fs.output() == [("out/a_*.log", b"one\ntwo\nthree\nfour\nfive\n")]


def test_a_closed_entry_lingers_a_minute(fs):
    fs.mount(FLAT, NOON).shell("echo x > sink/a")
    fs.clock("2026-03-12T12:00:59Z")
    assert fs.shell("chmod 600 sink/a; mv sink/a sink/b; stat -c %s sink/b").stdout == "2\n"
    fs.clock("2026-03-12T12:01:00Z")
    assert os.listdir(fs.sink) == []
    assert fs.output() == [("out/a_*", b"x\n")]


def test_what_a_stream_cannot_do_is_refused(fs):
    fs.put("a")
    file = fs.open(fs.mount(FLAT).sink / "f", "wb")
    file.write(b"one\ntwo\n")
    with fails_with("ESPIPE"):
        os.pwrite(file.fileno(), b"x", 1)
    with fails_with("EXDEV"):
        os.rename(fs.path / "a", fs.sink / "a")
    with fails_with("EXDEV"):
        os.rename(fs.sink / "f", fs.path / "f")
    with fails_with("EPERM"):
        os.mkfifo(fs.sink / "fifo")


def test_the_limit_on_open_files_is_a_clear_refusal(fs):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 4500:
        pytest.skip("this needs 4500 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    files = [fs.open(fs.mount().sink / "f")] + [fs.open(fs.sink / "f") for _ in range(4095)]
    with fails_with("ENFILE"):
        fs.open(fs.sink / "f")
    assert "the limit for a user is 4096" in fs.log
    files[0].close()
    fs.open(fs.sink / "f")
