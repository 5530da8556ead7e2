"""inotify events in the views and the mirror, and sources where inotify is blind."""

import ctypes
import os
import select
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    NOON,
    STRATEGY,
    fails_with,
    need_program,
    need_root,
    run,
    thread_statuses,
    tree,
    wait_for,
)

SCHEDULED = {STRATEGY: "scheduled"}
MIDNIGHT = "2026-03-13T00:01:00+00:00"
KINDS = {0x40: "from", 0x80: "to", 0x100: "create", 0x200: "delete"}
IN_ISDIR = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


class Watch:
    """The names that come and go in one directory, as "to a.log" or "from d/"."""

    def __init__(self, fs, directory):
        self.file = fs.open(libc.inotify_init1(os.O_CLOEXEC), "rb")
        self.unread = b""
        assert libc.inotify_add_watch(self.file.fileno(), bytes(directory), sum(KINDS)) > 0

    def next(self):
        if not self.unread:
            assert select.select([self.file], [], [], 10)[0], "no event came"
            self.unread = self.file.read(65536)
        _, mask, _, size = struct.unpack_from("iIII", self.unread)
        name, self.unread = self.unread[16 : 16 + size], self.unread[16 + size :]
        slash = "/" if mask & IN_ISDIR else ""
        return KINDS[mask & ~IN_ISDIR] + " " + os.fsdecode(name.rstrip(b"\0")) + slash


def finish(fs, name):
    """Brings a file into the source in one step, completed under `scheduled`."""
    fs.put("../staged", b"a line\n", modified=1e9).rename(fs.source / name)


def old(stem):
    return f"{stem}-2020-01-01.log"


def watched_directories(fs):
    count = 0
    for info in Path(f"/proc/{fs.server_pid}/fdinfo").iterdir():
        try:
            count += info.read_text().count("inotify wd:")
        except FileNotFoundError:
            pass
    return count - 1  # the source itself, in case a sink is made there


def helpers(fs):
    lists = Path(f"/proc/{fs.server_pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def watch_view(fs, directory=""):
    """Returns once the server has caught up with the directory, which is newly looked up."""
    watch = Watch(fs, fs.view / directory)
    fs.clock(NOON)
    return watch


def test_a_file_enters_and_leaves_the_view_with_one_event_each(fs):
    fs.put("a.log", modified=1e9)
    watch = watch_view(fs.mount(clock=NOON))
    fs.read("a.log")
    assert watch.next() == "to a.log"
    with open(fs.source / "a.log", "ab") as file:
        file.write(b"more\n")
    assert watch.next() == "from a.log"
    assert not (fs.view / "a.log").exists()
    fs.read("a.log")
    assert watch.next() == "to a.log"
    (fs.view / "a.log").unlink()
    assert watch.next() == "delete a.log"
    fs.put("b.log")
    fs.read("b.log")
    assert watch.next() == "to b.log"
    (fs.source / "b.log").unlink()
    assert watch.next() == "from b.log"


def test_what_completes_just_after_the_first_lookup_is_heard_and_what_is_older_is_not(fs):
    for number in range(20):
        fs.put(f"{number}/{old('before')}", modified=1e9)
    fs.mount(SCHEDULED, NOON).clock(NOON)
    for number in range(20):
        watch = Watch(fs, fs.view / str(number))
        finish(fs, f"{number}/{old('after')}")
        assert watch.next() == "to " + old("after")
        watch.file.close()


def test_each_outbox_has_its_own_events(fs):
    fs.mount({**SCHEDULED, "consumers": {"one": {}, "two": {}}}, NOON)
    one, two = (Watch(fs, fs.path / ".outbox" / name) for name in ["one", "two"])
    finish(fs, old("a"))
    assert one.next() == two.next() == "to " + old("a")
    (fs.path / ".outbox/one" / old("a")).unlink()
    assert one.next() == "delete " + old("a")
    (fs.source / old("a")).unlink()
    wait_for(lambda: fs.status()["consumers"]["two"]["held_files"] == 1)
    assert [two.next(), two.next()] == ["from " + old("a"), "to " + old("a")]
    (fs.source / "d").mkdir()
    assert one.next() == two.next() == "to d/"


def test_directories_come_and_go(fs):
    (fs.source / "there").mkdir()
    watch = watch_view(fs.mount(SCHEDULED, NOON))
    (fs.source / "d").mkdir()
    assert watch.next() == "to d/"
    inner = Watch(fs, fs.view / "d")
    (fs.source / "d").rename(fs.source / "e")
    assert [watch.next(), watch.next()] == ["from d/", "to e/"]
    assert os.listdir(fs.view / "e") == []
    finish(fs, "e/" + old("a"))
    assert inner.next() == "to " + old("a")
    (fs.source / "there").rmdir()
    assert watch.next() == "from there/"


def test_events_leave_no_trace(fs):
    watch = watch_view(fs.mount(SCHEDULED, NOON))
    before = sorted(os.listdir(fs.path))
    names = [old(f"{i} \n\udcff") for i in range(200)]
    for name in names:
        finish(fs, name)
        assert (fs.view / name).read_bytes() == b"a line\n"  # races with the event
    assert sorted(watch.next() for _ in names) == sorted(f"to {name}" for name in names)
    assert tree(fs.source) == tree(fs.view) == dict.fromkeys(names, b"a line\n")
    assert sorted(os.listdir(fs.path)) == sorted(before + names)
    (helper,) = helpers(fs)
    hidden = Path(f"/proc/{helper}/cmdline").read_text().split("\0")[3]
    with fails_with("ENOENT"):
        os.stat(fs.path / hidden)
    with fails_with("EROFS"):
        os.rename(fs.view / names[0], fs.view / "other")


def test_only_what_has_been_looked_up_is_watched_and_an_idle_mount_sleeps(fs):
    for name in "abc":
        fs.put(f"{name}/deep/{old(name)}")
    fs.mount(SCHEDULED, NOON).clock(NOON)
    assert watched_directories(fs) == 0
    watch = watch_view(fs, "a")
    assert watched_directories(fs) == 2
    finish(fs, "b/" + old("unseen"))
    fs.clock(NOON)
    assert helpers(fs) == []
    finish(fs, "a/" + old("seen"))
    assert watch.next() == "to " + old("seen")

    def switches():
        pids = [fs.server_pid, *helpers(fs)]
        lines = "".join(text for pid in pids for text in thread_statuses(pid)).splitlines()
        return [line for line in lines if "ctxt_switches" in line]

    def is_still():
        before = switches()
        time.sleep(0.5)
        return switches() == before

    if not os.environ.get("TSAN_OPTIONS"):  # its own thread wakes
        wait_for(is_still, timeout=5)


def test_events_go_on_after_kills_and_restarts(fs):
    finish(fs, old("before"))
    watch = watch_view(fs.mount(SCHEDULED, NOON))
    fs.freeze_server()
    finish(fs, old("meanwhile"))
    fs.kill_server()
    assert watch.next() == "to " + old("meanwhile")
    wait_for(lambda: helpers(fs))
    fs.restart()
    finish(fs, old("after"))
    assert wait_for(lambda: watch.next() == "to " + old("after"))
    os.kill(helpers(fs)[0], signal.SIGKILL)
    finish(fs, old("last"))
    assert wait_for(lambda: watch.next() == "to " + old("last"))


def test_a_server_killed_amid_events_loses_none_and_changes_nothing(fs):
    names = {f"{i}-2026-03-12.log" for i in range(1500)}
    for name in names:
        fs.put(name, modified=1e9)
    watch = watch_view(fs.mount(SCHEDULED, NOON))
    fs.clock(MIDNIGHT)
    unheard = {f"to {name}" for name in names}
    for _ in range(3):
        unheard.discard(watch.next())
        fs.kill_server()
    while unheard:
        unheard.discard(watch.next())
    assert set(os.listdir(fs.source)) == set(os.listdir(fs.view)) == names


@pytest.mark.parametrize("user", [None, "nobody"])
def test_unmounting_amid_events_is_not_refused_and_ends_the_helper(fs, user):
    need_root()
    if user and run("unshare", "-Um", "true", user=user, status=None).returncode:
        pytest.skip("users may not have namespaces here, so the helper cannot copy the mount")
    for i in range(3000):
        fs.put(f"{i}-2026-03-12.log", modified=1e9)
    run("chown", "-R", user or "root", fs.base)
    fs.mount(SCHEDULED, NOON, user=user)
    heard = follow(fs, fs.view, user)
    run("settlefs", "clock", fs.path, MIDNIGHT, user=user)
    wait_for(heard)
    (helper,) = helpers(fs)
    if run("fusermount3", "-u", fs.path, user=user, status=None).returncode:
        run("fusermount3", "-u", fs.path, user=user)  # the first met the instant of a copy
    assert fs.reap() == 0
    assert not Path(f"/proc/{helper}").exists()
    assert len(os.listdir(fs.source)) == 3000


def follow(fs, directory, user=None):
    """The paths that `inotifywait -r` prints, as a function."""
    words = ["-mr", "-e", "moved_to", "--format", "%w%f", directory]
    heard = fs.base / "heard"
    with open(heard, "wb") as output:
        child = fs.spawn(
            need_program("inotifywait"), *words, user=user, stdout=output, stderr=subprocess.PIPE
        )
    with child.stderr:
        assert any(b"established" in line for line in child.stderr)
    return heard.read_text


def ship(fs, directory):
    """The same for rsyslog, which prints the path of each line that it reads."""
    heard = fs.base / "heard"
    heard.touch()
    inputs = "".join(
        f'input(type="imfile" file="{directory}/{pattern}" tag="t" addMetadata="on")\n'
        for pattern in ["*.log", "*/*/*"]
    )
    (fs.base / "rsyslog.conf").write_text(
        f'global(workDirectory="{fs.base}")\nmodule(load="imfile" mode="inotify")\n{inputs}'
        'template(name="path" type="string" string="%$!metadata!filename%\\n")\n'
        f'action(type="omfile" file="{heard}" template="path")\n'
    )
    program = Path(need_program("rsyslogd"))
    (module,) = program.parents[1].glob("lib/*/rsyslog/imfile.so")
    fs.spawn(program, "-n", "-iNONE", "-M", module.parent, "-f", fs.base / "rsyslog.conf")
    wait_for(lambda: old("first") in heard.read_text())
    return heard.read_text


SINK = {"sink.directory.template": "out/${YYYY()}", "sink.files.suffix": "log"}


@pytest.mark.parametrize("view", [".completed", ".outbox/one"])
@pytest.mark.parametrize("program", [follow, ship])
def test_real_programs_hear_of_a_completion_within_a_second(fs, program, view):
    finish(fs, old("first"))
    fs.put("today-2026-03-12.log", modified=1e9)
    writer = fs.open(fs.source / "open.log")
    writer.write(b"a line\n")
    rules = [{"match": "open.log", STRATEGY: "closed"}, {"match": "*-20??-??-??.log", **SCHEDULED}]
    consumers = {"consumers": {"one": {}}} if "outbox" in view else {}
    fs.mount({"rules": rules, **SINK, **consumers}, NOON)
    heard = program(fs, fs.path / view)
    for path, complete in [
        ("today-2026-03-12.log", lambda: fs.clock(MIDNIGHT)),
        ("open.log", writer.close),
        ("out/2026/", lambda: ((fs.sink / "app.log").write_bytes(b"a line\n"), fs.flush())),
    ]:
        assert f"{fs.path}/{view}/{path}" not in heard()
        complete()
        wait_for(lambda: f"{fs.path}/{view}/{path}" in heard(), timeout=1)


def test_the_sinks_final_names_are_heard_in_the_mirror(fs):
    heard = follow(fs, fs.mount(SINK, NOON).path)
    (fs.sink / "app.log").write_bytes(b"a line\n")
    fs.flush()
    (name,) = fs.files("out/2026")
    wait_for(lambda: f"{fs.path}/out/2026/{name}\n" in heard(), timeout=1)


@pytest.mark.parametrize("below", ["", "share"])
def test_a_blind_source_is_rescanned(fs, below):
    need_root()
    hidden, notes = fs.base / "hidden", fs.base / "notes"
    hidden.mkdir()
    (fs.source / below).mkdir(exist_ok=True)
    run(need_program("bindfs"), hidden, fs.source / below)
    fs.extra_mounts.append(fs.source / below)
    command = ["sh", "-c", f'echo "$1" >> {notes}', "-"]
    fs.mount({**SCHEDULED, "on.completed": command, "consumers": {"one": {}}}, NOON)
    watch, outbox = watch_view(fs, below), Watch(fs, fs.path / ".outbox/one" / below)
    (hidden / old("a")).write_bytes(b"a line\n")
    assert watch.next() == outbox.next() == "to " + old("a")
    wait_for(lambda: notes.exists() and notes.read_text() == f"{fs.path / below / old('a')}\n")
    (hidden / old("a")).unlink()
    (hidden / "d").mkdir()
    fs.clock(NOON)
    assert {watch.next(), watch.next()} == {"from " + old("a"), "to d/"}
