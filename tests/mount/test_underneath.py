"""The sink underneath: what programs write into the real SOURCE/sink/."""

import gzip
import os
import pwd
import signal
import threading
import time
from pathlib import Path

import pytest
from harness import (
    FLAT,
    NOON,
    STRATEGY,
    TEMPLATE,
    append,
    children_of,
    fails_with,
    need_passthrough,
    need_program,
    need_root,
    run,
    thread_statuses,
    tree,
    wait_for,
)
from test_power_cuts import Machine


def start(fs, config=FLAT, **options):
    fs.mount(config, **options)
    (fs.sink / "app").mkdir()
    return fs.source / "sink/app"


def routed(fs):
    fs.flush()
    return b"".join(fs.files("out").values())


def numbered(first, end):
    return b"".join(b"%d\n" % number for number in range(first, end))


def rights(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o7777


def test_directories_are_the_same_on_both_sides(fs):
    need_root()
    real = start(fs, {"sinks": {"web": {}}})
    assert (real.parent / "web").is_dir()
    os.chown(fs.sink / "app", 33, 4)
    (fs.sink / "app").chmod(0o2750)
    assert rights(real) == (33, 4, 0o2750)
    (fs.sink / "app").rename(fs.sink / "other")
    assert not real.exists() and rights(real.parent / "other") == (33, 4, 0o2750)
    (fs.sink / "other").rmdir()
    assert not (real.parent / "other").exists()
    (real / "deep").mkdir(parents=True)
    wait_for((fs.sink / "app/deep").exists)
    (real / "deep").rmdir()
    wait_for(lambda: os.listdir(fs.sink / "app") == [])
    fs.unmount()
    os.chown(real, 34, 34)
    fs.remount()
    assert rights(fs.sink / "app") == (34, 34, 0o755)
    assert sorted(os.listdir(fs.sink)) == ["app", "web"]


def test_an_empty_tree_is_adopted_and_one_with_a_file_refused(fs):
    kept = fs.put("sink/app/kept")
    assert not fs.try_mount(FLAT) and "sink_name" in fs.log
    assert kept.read_bytes() == b"a line\n"
    kept.unlink()
    fs.mount(FLAT)
    append(fs.sink / "app/a.log", b"one\n")
    assert routed(fs) == b"one\n"


def test_records_are_routed_unasked_and_freed_and_never_shipped(fs):
    real = start(fs, {**FLAT, STRATEGY: "idle", "consumers": {"c": {}}}, clock=NOON)
    writer = fs.open(real / "a.log")
    writer.write(numbered(0, 200000) + b"half")
    wait_for(lambda: b"".join(tree(fs.source / "out").values()) == numbered(0, 200000))
    wait_for(lambda: (real / "a.log").stat().st_blocks <= 16)
    assert [w["path"] for w in fs.status()["open_writers"]] == ["underneath"]
    writer.write(b" a line\n")
    assert routed(fs) == numbered(0, 200000) + b"half a line\n"
    fs.clock("2036-01-01T00:00:00Z")
    wait_for(lambda: tree(fs.path / ".outbox"))
    assert all("sink" not in name for name in [*tree(fs.view), *tree(fs.path / ".outbox")])
    assert (real / "a.log").exists()


def test_a_mount_over_it_routes_what_came_while_it_was_down(fs):
    fs.path = fs.source
    real = start(fs)
    fs.unmount()
    writer = fs.open(real / "a.log")
    writer.write(b"one\n")
    fs.remount()
    writer.write(b"two\n")
    assert routed(fs) == b"one\ntwo\n"


def test_each_record_once_across_kills_and_remounts(fs):
    real = start(fs)
    done, count = threading.Event(), 0

    def write():
        nonlocal count
        with open(real / "a.log", "ab", buffering=0) as file:
            while not done.wait(0.001):
                file.write(numbered(count, count + 10))
                count += 10

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for _ in range(3):
            fs.kill_server()
            fs.crash()
            fs.remount()
            fs.remount()
    finally:
        done.set()
        thread.join()
    assert routed(fs) == numbered(0, count)


@pytest.mark.parametrize("is_down", [False, True])
def test_truncation_and_rotation(fs, is_down):
    file = start(fs) / "a.log"
    plain = fs.open(file, "wb")

    def copy_and_truncate():
        run("cp", file, file.with_suffix(".copy"))
        os.truncate(file, 0)
        plain.write(b"behind a hole\n")

    def rotate():
        file.rename(file.with_suffix(".1"))
        plain.write(b"late\n")
        append(file, b"new\n")

    steps = [
        (lambda: plain.write(b"first\n"), [b"first"]),
        (copy_and_truncate, [b"behind a hole"]),
        (rotate, [b"late", b"new"]),
        (lambda: file.write_bytes(b"new\n"), [b"new"]),
        (lambda: file.write_bytes(b"a longer line\n"), [b"a longer line"]),
        (lambda: file.write_bytes(b"x\n"), [b"x"]),
    ]
    expected = []
    for step, lines in steps:
        if is_down:
            fs.unmount()
        step()
        if is_down:
            fs.remount()
        expected += lines
        assert sorted(routed(fs).splitlines()) == sorted(expected)


@pytest.mark.parametrize("server", ["running", "stopped", "down"])
@pytest.mark.parametrize(
    "rule", ["copy", "copytruncate", "create compress", "copy compress", "copytruncate compress"]
)
def test_the_copies_of_logrotate_add_and_lose_nothing(fs, rule, server):
    file = start(fs) / "a.log"
    words = "\n".join(["rotate 5", *rule.split()])
    rules = fs.put("../rules", f"{file} {{\n{words}\n}}\n".encode())
    append(file, numbered(0, 3000))
    for first in (3000, 5000):
        assert sorted(routed(fs).splitlines()) == sorted(numbered(0, first).splitlines())
        if server == "down":
            fs.unmount()
        pid = fs.freeze_server() if server == "stopped" else None
        append(file, numbered(first, first + 1000))
        run(need_program("logrotate"), "-f", "-s", fs.base / "rotated", rules)
        append(file, numbered(first + 1000, first + 2000))
        if pid:
            os.kill(pid, signal.SIGCONT)
        if server == "down":
            fs.remount()
    assert sorted(routed(fs).splitlines()) == sorted(numbered(0, 7000).splitlines())
    assert all(path.read_bytes().strip(b"\0") == b"" for path in file.parent.iterdir())


def test_packed_copies_of_the_same_size_are_told_apart(fs):
    file = start(fs) / "a.log"
    rules = fs.put("../rules", f"{file} {{\nrotate 5\ncopytruncate\ncompress\n}}\n".encode())
    for first in (100, 120, 140):
        append(file, numbered(first, first + 10))
        fs.flush()
        pid = fs.freeze_server()
        append(file, numbered(first + 10, first + 20))
        run(need_program("logrotate"), "-f", "-s", fs.base / "rotated", rules)
        os.kill(pid, signal.SIGCONT)
        assert sorted(routed(fs).split()) == numbered(100, first + 20).split()


def test_each_of_a_few_overwrites_is_routed_unasked(fs):
    file = start(fs) / "a.log"
    for count in range(1, 5):
        file.write_bytes(b"%d\n" % count)
        wait_for(lambda: file.read_bytes() == b"\0\0")
    assert routed(fs) == numbered(1, 5)


def test_a_copy_gives_only_what_its_original_has_lost(fs):
    """The copy was made before "two" was routed, and the truncation came after."""
    file = start(fs) / "a.log"
    append(file, b"one\ntwo\n")
    assert routed(fs) == b"one\ntwo\n"
    pid = fs.freeze_server()
    append(file, b"three\n")
    append(file.with_name("a.log.1"), b"\0" * 4 + b"two\nthree\n")
    file.write_bytes(b"four\n")
    append(file.with_name("a.log.2"), b"a log of its own\n")
    os.kill(pid, signal.SIGCONT)
    lines = sorted(routed(fs).splitlines())
    assert lines == [b"a log of its own", b"four", b"one", b"three", b"two"]


def test_a_copy_that_routing_overtook_gives_nothing(fs):
    file, lines = start(fs) / "a.log", numbered(0, 3000)
    append(file, lines)
    assert routed(fs) == lines
    copy = file.with_name("a.log.1")
    append(copy, (bytes(1000) + lines[1000:4096]).ljust(len(lines), b"\0"))
    assert routed(fs) == lines and copy.read_bytes() == bytes(len(lines))


def test_a_kill_in_the_rename_of_a_directory_leaves_one_name(fs):
    real = start(fs)
    append(real / "a.log", b"one\n")
    assert routed(fs) == b"one\n"
    server, trace = fs.server_pid, fs.base / "strace.log"
    fault = ["-P", real.parent, "-e", "inject=?renameat,renameat2:error=EIO:signal=KILL"]
    with open(trace, "wb") as log:
        fs.spawn(need_program("strace"), "-f", *fault, "-p", server, stderr=log)
    wait_for(lambda: "attached" in trace.read_text())
    (fs.sink / "app").rename(fs.sink / "other")
    fs.flush()
    assert fs.status()["server_pid"] != server
    assert os.listdir(fs.sink) == ["other"] and not real.exists()
    assert os.listdir(real.parent / "other") == ["a.log"]


def pass_minutes(fs, condition, stride=120):
    seconds = iter(range(stride, 10**8, stride))

    def step():
        fs.clock(time.strftime("%FT%TZ", time.gmtime(1773316800 + next(seconds))))
        return condition()

    wait_for(step)


def test_a_closed_quiet_file_goes_and_an_open_one_stays(fs):
    real = start(fs, clock=NOON)
    packed = gzip.compress(b"packed\n")
    append(real / "closed.log", b"no end")
    append(real / "whole.gz", packed)
    fs.open(real / "open.log").write(b"open\n")
    fs.flush()
    fs.clock("2026-03-12T12:00:59Z")
    assert len(fs.status()["open_writers"]) == len(os.listdir(real)) == 3
    pass_minutes(fs, lambda: len(fs.status()["open_writers"]) == 1)
    assert os.listdir(real) == ["open.log"]
    fs.flush()
    assert sorted(fs.files("out").values()) == sorted([b"no end", b"open\n", packed])
    assert not tree(fs.source / ".settlefs-journals")


def test_a_writer_that_had_found_the_name_loses_nothing(fs):
    file = start(fs, clock=NOON) / "a.log"
    append(file, b"one\n")
    found = os.open(file, os.O_PATH)
    fs.flush()
    pass_minutes(fs, lambda: not file.exists(), stride=3)  # well within the ten seconds that follow
    writer = fs.open(f"/proc/self/fd/{found}")
    os.close(found)
    fs.crash()
    writer.write(b"two\n")
    fs.remount()
    assert routed(fs) == b"one\ntwo\n"


def test_links_are_left_alone_and_output_is_the_owners(fs):
    need_root()
    real = start(fs)
    nobody = pwd.getpwnam("nobody")
    os.chown(fs.sink / "app", nobody.pw_uid, nobody.pw_gid)
    (fs.sink / "app").chmod(0o700)
    secret = fs.put("kept/secret")
    script = f"ln -s {secret} a; ln -s {secret.parent} b; mkfifo c; echo mine > d"
    run("sh", "-ec", script, cwd=real, user="nobody")
    os.link(secret, real / "e")
    assert routed(fs) == b"mine\n" and secret.read_bytes() == b"a line\n"
    (name,) = fs.files("out")
    assert rights(fs.source / "out" / name) == (nobody.pw_uid, nobody.pw_gid, 0o600)


@pytest.mark.parametrize("server", ["down", "killed"])
def test_a_backlog_has_the_permissions_of_today(fs, server):
    real = start(fs)
    files = [real / f"{name}/{name}.log" for name in "abcdefgh"]
    for file in files:
        file.parent.mkdir()
        append(file, b"public\n")
    (real / "closed").mkdir(0o700)
    assert routed(fs) == b"public\n" * len(files)
    pid = fs.unmount() if server == "down" else fs.freeze_server()
    files[0].chmod(0o600)
    files[1] = files[1].rename(real / "closed/b.log")
    for file in files[2:]:
        file.parent.chmod(0o700)
    for file in files:
        append(file, b"secret\n")
    if server == "down":
        fs.remount()
    else:
        with fs.awaiting_servers():
            os.kill(pid, signal.SIGKILL)
    assert modes_of(fs, b"secret\n") == [0o600] * len(files)


def modes_of(fs, content):
    fs.flush()
    files = [path for path in (fs.source / "out").rglob("*") if path.is_file()]
    return [rights(path)[2] for path in files if content in path.read_bytes()]


def test_an_acl_opens_the_output_to_no_one_else(fs):
    real = start(fs)
    setfacl = need_program("setfacl")
    cases = [(0o600, "u:4003:r", 0o600), (0o640, "u:4003:rw", 0o640)]
    cases += [(0o644, "u:4003:-", 0o600), (0o644, "g:4003:-", 0o640)]
    for number, (mode, entry, expected) in enumerate(cases):
        writer = fs.open(real / f"{number}.log")
        os.fchmod(writer.fileno(), mode)
        run(setfacl, "-m", entry, real / f"{number}.log")
        writer.write(b"%d\n" % number)
        assert modes_of(fs, b"%d\n" % number) == [expected]
    real.chmod(0o700)
    run(setfacl, "-m", "u:4003:rwx", real)
    fs.remount()
    assert rights(fs.sink / "app")[2] == 0o700 and rights(real)[2] == 0o770
    append(fs.sink / "a.log", b"")
    (fs.sink / "a.log").chmod(0o600)
    assert run(setfacl, "-m", "u:4003:r", fs.sink / "a.log", status=None).returncode
    assert rights(fs.sink / "a.log")[2] == 0o600


def test_directories_that_went_while_it_was_down_stay_away(fs):
    real = start(fs, {"sinks": {"web": {}}}).parent
    for name in ("app/secret", "gone", "web/gone"):
        (fs.sink / name).mkdir()
    fs.unmount()
    for name in ("gone", "web/gone", "web"):
        (real / name).rmdir()
    (real / "app").rename(real / "old")
    (real / "app").mkdir()
    fs.remount()
    for top in (real, fs.sink):
        found = {str(path.relative_to(top)) for path in top.rglob("*")}
        assert found - {".settlefs"} == {"app", "old", "old/secret", "web"}


def test_a_deleted_file_is_routed_by_the_next_server(fs):
    file = start(fs, clock=NOON) / "a.log"
    writer = fs.open(file)
    writer.write(b"0\n")
    assert routed(fs) == b"0\n"
    file.unlink()
    for number, replace in enumerate([fs.restart, fs.kill_server], 1):
        replace()
        writer.write(b"%d\n" % number)
        assert sorted(routed(fs).split()) == numbered(0, number + 1).split()
    descriptors = Path(f"/proc/{fs.server_pid}/fd")
    writer.close()
    pass_minutes(fs, lambda: not fs.status()["open_writers"])
    wait_for(lambda: "a.log" not in run("ls", "-l", descriptors, status=None).stdout)


def test_the_directory_of_a_dynamic_user(fs):
    """As systemd sets up LogsDirectory=sink/app."""
    need_root()
    fs.mount({TEMPLATE: "out/${file:dir()}/", STRATEGY: "idle"}, clock="2036-01-01T00:00:00Z")
    (fs.path / "private").mkdir(0o700)
    (fs.path / "private/sink/app").mkdir(parents=True)
    (fs.sink / "app").symlink_to("../elsewhere")
    assert not os.path.lexists(fs.source / "sink/app")
    (fs.sink / "app").unlink()
    (fs.sink / "app").symlink_to("../private/sink/app")
    os.chown(fs.path / "private/sink/app", 61234, 61234)
    append(fs.sink / "app/a.log", b"one\n")
    assert routed(fs) == b"one\n"
    fs.remount()
    assert os.readlink(fs.sink / "app") == "../private/sink/app"
    append(fs.sink / "app/a.log", b"two\n")
    assert routed(fs) == b"one\ntwo\n"
    assert all(name.startswith("out/app/") for name in tree(fs.view))


@pytest.mark.parametrize("sinks", [{}, {"app": {}}])
@pytest.mark.parametrize("where", ["mount", "beside", "down"])
def test_a_directory_becomes_that_of_a_dynamic_user(fs, where, sinks):
    need_root()
    fs.mount({**FLAT, "sinks": sinks})
    (fs.sink / "app/deep").mkdir(parents=True)
    append(fs.sink / "app/a.log", b"one\n")
    append(fs.source / "sink/app/b.log", b"two\n")
    if where == "down":
        fs.unmount()
    top = fs.path if where == "mount" else fs.source
    (top / "private/sink").mkdir(parents=True)
    if where == "mount":
        with fails_with("EXDEV"):
            (top / "sink/app").rename(top / "private/sink/other")
    (top / "sink/app").rename(top / "private/sink/app")
    (top / "sink/app").symlink_to("../private/sink/app")
    os.chown(top / "private/sink/app", 61234, 61234)
    assert rights(fs.source / "private/sink/app")[0] == 61234
    append(top / "sink/app/b.log", b"three\n")
    fs.remount()
    assert os.readlink(fs.sink / "app") == "../private/sink/app"
    append(fs.sink / "app/c.log", b"four\n")
    assert sorted(routed(fs).split()) == [b"four", b"one", b"three", b"two"]
    assert "cannot" not in fs.log


def test_an_idle_file_wakes_nothing(fs):
    fs.open(start(fs) / "a.log").write(b"one\n")
    assert routed(fs) == b"one\n"

    def switches():
        return [text[text.index("voluntary") :] for text in thread_statuses(fs.server_pid)]

    def rests():
        before = switches()
        time.sleep(1)
        return switches() == before

    wait_for(rests)


def test_a_power_cut_keeps_what_was_synced_underneath(fs):
    machine = Machine(fs)
    file = start(fs) / "a.log"
    writer = fs.open(file)
    writer.write(b"routed\n")
    fs.wait_for_records(1)
    writer.write(b"synced\n")
    os.fsync(writer.fileno())
    machine.cut_power()
    machine.boot(lambda: append(file, b"after\n"))
    assert routed(fs) == b"routed\nsynced\nafter\n"


def test_the_sync_interval_saves_records_from_a_power_cut(fs):
    machine = Machine(fs)
    fs.mount({**FLAT, "sink.sync.interval": "5s"}, NOON)
    for line, then in ((b"one\n", "05"), (b"two\n", "10")):
        append(fs.sink / "a.log", line)
        fs.clock(f"2026-03-12T12:00:{then}Z")
    machine.cut_power()
    machine.boot()
    assert routed(fs) == b"one\ntwo\n"


def test_an_orphan_ends_without_cap_lease(fs):
    need_passthrough()
    fs.source.chmod(0o777)
    fs.mount(FLAT, wrapper=["setpriv", "--bounding-set=-lease"])
    writer = fs.open(fs.sink / "a.log")
    (journal,) = [path for path in fs.state_folder.glob("journals/*") if not path.suffix]
    os.chown(journal, 33, 33)
    writer.write(b"no end")
    fs.remount()
    assert fs.status()["open_writers"][0]["orphan"]
    with fails_with("ENOTCONN"):
        writer.close()
    wait_for(lambda: not fs.status()["open_writers"])
    assert routed(fs) == b"no end"


@pytest.mark.slow
def test_a_throttle_ends_though_its_guard_is_frozen(fs):
    """As in a suspend, which waits for the write that is held."""
    need_passthrough()
    pattern = "^(?<k>.)(?:0|1){254}$"
    fs.mount({TEMPLATE: "out/${record:value('/k')}/", "sink.record.pattern": pattern})
    writer, server = fs.open(fs.sink / "a.log"), fs.server_pid
    done = threading.Event()

    def write():
        for _ in range(1000):
            if not done.is_set():
                writer.write(b"a%0254d\n" % 0 * (1 << 12))

    def guards():
        lists = Path(f"/proc/{server}/task").glob("*/children")
        found = [pid for path in lists for pid in path.read_text().split()]
        return [int(pid) for pid in found if Path(f"/proc/{pid}/comm").read_text() == "throttle\n"]

    frozen = []

    def thaw():
        while frozen:
            os.kill(frozen.pop(), signal.SIGCONT)

    def freeze_with_holders():
        thaw()
        wait_for(lambda: any("\tthrottle\n" in text for text in thread_statuses(server)))
        frozen.extend([fs.freeze_server(), *guards()])
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        holders = [Path(f"/proc/{pid}/status") for g in frozen[1:] for pid in children_of(g)]
        time.sleep(0.2)  # for those that had been released
        return [path for path in holders if path.exists() and "\tZ (" not in path.read_text()]

    thread = threading.Thread(target=write)
    thread.start()
    try:
        holders = wait_for(freeze_with_holders)
        done.set()
        wait_for(lambda: all("\tZ (" in path.read_text() for path in holders))
        wait_for(lambda: not thread.is_alive())
    finally:
        done.set()
        thaw()
        thread.join()
