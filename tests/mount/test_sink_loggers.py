"""The file operations of loggers that are pointed at the sink."""

import fcntl
import mmap
import os
import sys

import pytest
from harness import FLAT, NOON, append, fails_with, need_root, run, tree, wait_for

pytestmark = pytest.mark.passthrough


def write_at_end(path, data, truncates=None):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    if truncates == "before":
        os.ftruncate(fd, 0)
    os.pwrite(fd, data, os.fstat(fd).st_size)
    if truncates == "after":
        os.ftruncate(fd, len(data))
    os.close(fd)


def published(fs):
    fs.flush()
    return sorted(fs.files("out").values())


def test_writing_at_the_end_is_an_append(fs):
    path = fs.mount(FLAT, NOON).sink / "a.log"
    write_at_end(path, b"1\n")
    write_at_end(path, b"2\n")
    fs.clock("2026-03-12T12:02:00Z")
    file = fs.open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb")
    fs.kill_server()
    file.write(b"3\n")
    file.close()
    write_at_end(path, b"4\n")
    assert published(fs) == [b"1\n2\n3\n4\n"]


@pytest.mark.parametrize("truncates", ["before", "after"])
def test_a_copy_that_truncates_by_itself_is_published_on_closing(fs, truncates):
    write_at_end(fs.mount(FLAT).sink / "a.log", b"1\n2", truncates)
    assert fs.output() == [("out/a_*.log", b"1\n2")]


def test_symbolic_links(fs):
    link = fs.mount(FLAT, NOON).sink / "current.log"
    link.symlink_to("a.log")
    append(link, b"1\n")
    (fs.sink / "new").symlink_to("b.log")
    (fs.sink / "new").rename(link)
    fs.kill_server()
    fs.clock("2026-03-12T12:30:00Z")
    assert os.readlink(link) == "b.log" and link.lstat().st_size == 5
    append(link, b"2\n")
    link.unlink()
    assert os.listdir(fs.sink) == ["b.log"]
    fs.flush()
    assert fs.output() == [("out/a_*.log", b"1\n"), ("out/b_*.log", b"2\n")]


def test_a_users_link_is_never_followed_or_made_underneath(fs):
    need_root()
    secret = fs.put("private/sink/app/link/secret")
    (fs.mount(FLAT).sink / "app").mkdir()
    run("chown", "nobody", fs.sink / "app")
    run("ln", "-s", "../../private/sink/app/link", fs.sink / "app/link", user="nobody")
    (fs.sink / "other").mkdir()
    assert published(fs) == [] and secret.read_bytes() == b"a line\n"
    assert os.listdir(fs.source / "sink/app") == [] and (fs.sink / "app/link").is_symlink()


def test_hard_links(fs):
    fs.mount(FLAT, NOON)
    a, b, c = (fs.sink / name for name in "abc")
    file = fs.open(a)
    file.write(b"1\n")
    os.link(a, b)
    fs.kill_server()
    assert a.samefile(b) and b.stat().st_nlink == 2
    with fails_with("EEXIST"):
        os.link(a, b)
    append(b, b"2\n")
    b.rename(c)
    a.unlink()
    fs.kill_server()
    file.write(b"3\n")
    file.close()
    assert os.listdir(fs.sink) == ["c"] and (c.stat().st_nlink, c.stat().st_size) == (1, 6)
    os.link(c, b)
    assert published(fs) == [b"1\n2\n3\n"]
    fs.clock("2026-03-12T12:02:00Z")
    assert os.listdir(fs.sink) == []


def test_a_link_and_an_unlink_end_a_staging_name(fs):
    fs.mount(FLAT).shell("cd sink; echo 1 > a.tmp; ln a.tmp a.log; rm a.tmp")
    assert fs.output() == [("out/a_*.log", b"1\n")]


def test_names_stay_beside_a_lock(fs):
    lock = fs.open(fs.mount(FLAT, NOON).sink / "lock")
    fcntl.flock(lock, fcntl.LOCK_EX)
    (fs.sink / "state").touch()
    fs.clock("2026-03-12T12:10:00Z")
    assert sorted(os.listdir(fs.sink)) == ["lock", "state"]
    lock.close()
    wait_for(lambda: not fs.status()["open_writers"])
    fs.clock("2026-03-12T12:20:00Z")
    assert os.listdir(fs.sink) == []


def log_by_mapping(path, line, meanwhile=lambda: None):
    with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b") as file:
        end = file.seek(0, os.SEEK_END)
        file.truncate(end + 65536)
        try:
            mapping = mmap.mmap(file.fileno(), 0)
        except OSError:
            pytest.skip("this kernel cannot map a sink file")
        with mapping:
            meanwhile()
            mapping[end : end + len(line)] = line
        file.truncate(end + len(line))


def test_a_mapped_log_is_started_again(fs):
    path = fs.mount(FLAT).sink / "a.log"
    log_by_mapping(path, b"1\n")
    log_by_mapping(path, b"2" * 5000 + b"\n", fs.kill_server)
    log_by_mapping(path, b"")
    log_by_mapping(path, b"3\n")
    assert published(fs) == [b"1\n", b"2" * 5000 + b"\n", b"3\n"]


def test_a_mapped_log_keeps_its_lines_when_its_logger_is_killed(fs):
    log_by_mapping(fs.mount(FLAT).sink / "a.log", b"1\n")
    script = """import mmap, os, sys
fd = os.open(sys.argv[1], os.O_RDWR); os.ftruncate(fd, 65536)
m = mmap.mmap(fd, 0); m[2:4] = b"2\\n"; os.kill(os.getpid(), 9)"""
    run(sys.executable, "-c", script, fs.sink / "a.log", status=-9)
    wait_for(lambda: published(fs) == [b"1\n", b"2\n"])


@pytest.mark.parametrize("how", ["rewritten", "beside a log", "renamed"])
def test_a_loggers_hidden_file_is_kept_for_it(fs, how):
    audit = fs.mount(FLAT, NOON).sink / ".audit.json"
    if how != "rewritten":
        append(fs.sink / "a.log", b"1\n")
    for data in [b"{}"] if how == "beside a log" else [b"[1]", b"[2]", b"{}"]:
        if how == "renamed":
            (fs.sink / "audit.tmp").write_bytes(data)
            (fs.sink / "audit.tmp").rename(audit)
        else:
            audit.write_bytes(data)
        assert audit.read_bytes() == data
    fs.clock("2026-03-13T12:00:00Z")
    fs.kill_server()
    fs.clock("2026-03-14T12:00:00Z")
    assert audit.read_bytes() == b"{}"
    fs.remount()
    assert audit.read_bytes() == b"{}"
    audit.unlink()
    fs.remount()
    assert not audit.exists() and fs.files("errors") == {}


def test_a_hidden_upload_is_still_set_aside(fs):
    fs.put("a", b"half")
    fs.mount(FLAT, NOON).shell("echo >> sink/log; cp a sink/.a")
    fs.clock("2026-03-12T13:00:00Z")
    assert fs.files("errors") == {"2026-03-12/.a": b"half"}


def test_underneath_a_log_may_have_two_names(fs):
    (fs.mount(FLAT).sink / "app").mkdir()
    fs.unmount()
    real = fs.source / "sink/app"
    append(real / "a.log", b"1\n")
    os.link(real / "a.log", real / "current")
    fs.remount()
    wait_for(lambda: published(fs) == [b"1\n"])
    assert "cannot" not in fs.log and tree(fs.source / "errors") == {}


def test_underneath_a_mapped_log_loses_nothing(fs):
    (fs.mount(FLAT).sink / "app").mkdir()
    lines = [b"1\n", b"2\n"]
    for count, line in enumerate(lines, 1):
        log_by_mapping(fs.source / "sink/app/a.log", line, fs.flush)
        wait_for(lambda: published(fs) == lines[:count])
