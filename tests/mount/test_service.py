"""What a service manager and mount(8) do to a mount that is running."""

import contextlib
import errno
import json
import os
import select
import shlex
import signal
import socket
from pathlib import Path

import pytest
from harness import (
    FLAT,
    MOUNT_TIMEOUT,
    PATIENCE,
    PROJECT,
    STRATEGY,
    fails_with,
    is_mounted,
    json_lines,
    need_root,
    run,
)


class Unit:
    """Restarts a mount with the signal and the command that systemd would use."""

    def __init__(self, fs, notices):
        self.fs, self.notices = fs, notices
        self.keeper = os.pidfd_open(fs.daemon.pid)
        self.command = [*fs.command_line(fs.config_file), "-f"]

    def signal(self, number):
        signal.pidfd_send_signal(self.keeper, number)
        assert select.select([self.keeper], [], [], PATIENCE)[0]

    def leave(self):
        self.signal(signal.SIGUSR2)
        if self.fs.daemon:
            assert self.fs.reap() == 0
        os.close(self.keeper)
        self.keeper = os.pidfd_open(self.fs.status()["pid"])

    def start(self, *more, **env):
        result = run(*self.command, *more, env={"NOTIFY_SOCKET": self.notices.getsockname(), **env})
        told = dict(line.split("=") for line in self.notices.recv(200).decode().splitlines())
        assert (told["MAINPID"], told["READY"]) == (str(self.fs.status()["pid"]), "1")
        return result.stderr, told["STATUS"]


@pytest.fixture
def unit(fs):
    fs.mount(FLAT)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(fs.base / "manager"))
        notices.settimeout(PATIENCE)
        unit = Unit(fs, notices)
        yield unit
        fs.close_files()
        if not fs.daemon:
            with contextlib.suppress(ProcessLookupError):
                unit.signal(signal.SIGTERM)
        os.close(unit.keeper)


def test_loggers_do_not_see_a_restart_of_the_unit(fs, unit):
    files = [fs.open(fs.sink / "app.log"), fs.open(fs.path / "plain.log")]
    for turn in range(3):
        for file in files:
            file.write(b"before ")
        unit.leave()
        for file in files:
            file.write(b"between ")
        assert unit.start(SECRET=f"number {turn}") == ("", "")
        for file in files:
            file.write(b"after\n")
        environment = Path(f"/proc/{fs.status()['server_pid']}/environ").read_bytes()
        assert f"SECRET=number {turn}".encode() in environment.split(b"\0")
    assert fs.status()["restarts"] == 3
    fs.close_files()
    unit.signal(signal.SIGTERM)
    assert not is_mounted(fs.path)
    assert list(fs.files().values()) == [b"before between after\n" * 3] * 2


def test_a_restart_of_the_unit_with_a_typo_keeps_the_mount(fs, unit):
    log = fs.open(fs.path / "app.log")
    fs.config_file.write_text('{"sink.compresion": "gzip"}')
    unit.leave()
    said, status = unit.start("-o", "show_views")
    assert "sink.compresion" in said and "command line has changed" in said and "refused" in status
    log.write(b"on\n")
    assert fs.read("app.log") == b"on\n"


def test_a_mount_that_no_unit_has_left_is_not_adopted(fs, unit):
    env = {"NOTIFY_SOCKET": unit.notices.getsockname()}
    assert "mounted on" in run(*unit.command, env=env, status=1).stderr


def test_an_aborted_mount_is_removed_and_is_a_failure(fs):
    need_root()
    fs.mount(FLAT)
    fs.open(fs.sink / "app.log").write(b"kept\n")
    assert "busy" in run("umount", "-f", fs.path, status=32).stderr
    assert fs.reap() == 1 and "aborted" in fs.log
    assert not is_mounted(fs.path)
    fs.close_files()
    fs.remount().unmount()
    assert list(fs.files("out").values()) == [b"kept\n"]


def test_a_forced_unmount_that_succeeds_is_no_failure(fs):
    need_root()
    fs.mount()
    run("umount", "-f", fs.path)
    assert fs.reap() == 0


def test_a_wait_for_a_lock_ends_before_the_kernels_timeout(fs):
    need_root()
    fs.put("a.log")
    fs.put("../settings/fuse/default_request_timeout", b"0\n")
    fs.put("../settings/fuse/max_request_timeout", b"1\n")
    script = (
        'mount --bind settings /proc/sys/fs; eval "$0"; flock source/a.log flock mount/a.log true'
    )
    script += " || echo refused; cat mount/a.log"
    namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    command = shlex.join(map(str, fs.command_line()))
    result = run(*namespaces, "bash", "-ec", script, command, cwd=fs.base, timeout=PATIENCE)
    assert result.stdout == "refused\na line\n" and os.strerror(errno.ENOLCK) in result.stderr


def test_mount_remounts(fs, programs):
    need_root()
    fs.put("a-2020-01-01.log")
    options = f"config={fs.configure({STRATEGY: 'never'})},state={fs.state_folder}"
    fs.put("../fstab", f"{fs.source} {fs.source} fuse.settlefs {options},nofail 0 0\n".encode())
    script = f"""mount --bind {programs} /usr/local/bin
        again() {{ mount -T fstab -o "remount$1" "$PWD/source"; }}
        mount -T fstab "$PWD/source"; exec 3< source/a-2020-01-01.log
        sed -i s/never/scheduled/ config.json; again; ls source/.completed
        again ,ro,noexec; touch source/b || echo read-only
        again ,rw; touch source/b; findmnt -no OPTIONS source | grep -o noexec
        again ,sync || echo no sync
        echo '{{' > config.json; again || echo mistake
        cat <&3"""
    namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    result = run(*namespaces, "bash", "-ec", script, cwd=fs.base, timeout=MOUNT_TIMEOUT)
    assert result.stdout == "a-2020-01-01.log\nread-only\nnoexec\nno sync\nmistake\na line\n"


def test_the_words_of_mount_are_accepted(fs):
    need_root()
    fs.put("a.log")
    (fs.source / "link").symlink_to("a.log")
    words = "nosymfollow iversion noiversion silent loud mand nomand diratime nostrictatime nosuid"
    fs.mount(options=words.split())
    assert fs.read("a.log") == b"a line\n" and os.statvfs(fs.path).f_flag & os.ST_NOSUID
    with fails_with("ELOOP"):
        fs.read("link")


def test_commands_take_the_source(fs):
    fs.put("old/a-2020-01-01.log")
    fs.mount({STRATEGY: "scheduled"})
    assert json.loads(run("settlefs", "status", "--json", fs.source).stdout)["pid"] == fs.daemon.pid
    for command in ("flush", "errors", "reload", "restart"):
        run("settlefs", command, fs.source)
    run("settlefs", "wait", "--timeout", "5s", fs.source / "old/a-2020-01-01.log")
    for operand, start in ([fs.source], f"{fs.source}/"), (["old"], ""), ([], ""):
        (row,) = json_lines(run("settlefs", "ls", "--json", *operand, cwd=fs.source).stdout)
        assert (row["path"], row["state"]) == (start + "old/a-2020-01-01.log", "COMPLETED")


def test_the_sleep_hook_freezes_writers_and_not_the_server(fs):
    """Plain files stand in for the cgroups, so nothing is really frozen."""
    fs.path = fs.source
    fs.mount(FLAT)
    writer = fs.spawn("sleep", "600", stdout=fs.open(fs.sink / "a.log"))
    bystander = fs.spawn("sleep", "600")
    groups = fs.base / "cgroups"
    groups.mkdir()
    if "0::" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("needs cgroup v2")
    script = f"findmnt() {{ echo {groups}; }}\n" + (PROJECT / "system/settlefs-sleep").read_text()

    def read(pattern):
        return {int(word) for path in groups.rglob(pattern) for word in path.read_text().split()}

    run("sh", "-c", script, "hook", "pre", "suspend")
    frozen = read("settlefs-sleep/cgroup.procs")
    assert writer.pid in frozen and not frozen & {bystander.pid, fs.server_pid, fs.daemon.pid}
    assert read("cgroup.freeze") == {1}
    run("sh", "-c", script, "hook", "post", "suspend")
    assert read("cgroup.freeze") == {0}
