"""What one user can take, or gain, through the mirror and the view."""

import fcntl
import os
import re
import shutil
import subprocess

import pytest
from harness import FLAT, STRATEGY, is_mounted, need_program, need_root, run, wait_for

pytestmark = pytest.mark.passthrough

USER, OTHER, PYTHON = "nobody", "daemon", "/usr/bin/python3"
FLAGS = os.ST_NOEXEC | os.ST_NOSUID | os.ST_NODEV


@pytest.fixture(autouse=True)
def as_root():
    need_root()


def mount_restricted(fs, path, flags):
    fs.mount_tmpfs(path, "4M")
    run("mount", "-o", f"remount,{flags}", path)
    shutil.copy("/usr/bin/id", path / "id")
    (path / "id").chmod(0o4755)
    run("mknod", "-m", "666", path / "zero", "c", "1", "5")


@pytest.mark.parametrize("options", [[], ["exec", "suid", "dev"]])
def test_the_sources_flags_hold(fs, options):
    mount_restricted(fs, fs.source, "noexec,nosuid,nodev")
    assert os.statvfs(fs.mount(options=options).path).f_flag & FLAGS == FLAGS


def test_the_sources_flags_hold_from_fstab(fs):
    mount_restricted(fs, fs.source, "nosuid,nodev")
    words = [fs.source, fs.path, "-t", "fuse.settlefs", "-o", f"state={fs.state_folder}"]
    run(need_program("mount.fuse3"), *words)
    assert is_mounted(fs.path)
    assert os.statvfs(fs.path).f_flag & FLAGS == os.ST_NOSUID | os.ST_NODEV
    assert fs.shell("./id -un", user=USER).stdout == f"{USER}\n"


@pytest.mark.parametrize(
    "flags, answers",
    [
        ("suid", ["root\n", "\0"]),
        ("nosuid", [f"{USER}\n", "\0"]),
        ("noexec", ["", "\0"]),
        ("nodev", ["root\n", ""]),
    ],
)
def test_the_flags_of_a_later_mount_below_the_source_hold(fs, flags, answers):
    fs.mount_tmpfs(fs.source, "1M")
    fs.mount(options=["suid", "dev"])
    mount_restricted(fs, fs.source / "below", flags)
    scripts = ["below/id -un", "head -c 1 below/zero"]
    assert [fs.shell(script, user=USER, status=None).stdout for script in scripts] == answers


def test_roots_reserved_blocks_are_roots_alone(fs):
    fs.mount_disk(fs.source, megabytes=16, mkfs=["-m", "40", "-b", "4096"])
    fs.source.chmod(0o777)
    fs.put("../big", b"x" * (1 << 20))
    fs.mount().shell("cp ../big big; touch held; chmod 666 held")
    fs.open(fs.path / "held")
    disk = os.statvfs(fs.source)
    reserve = disk.f_bfree - disk.f_bavail
    copy = "import os; a, b = os.open('big', 0), os.open('f', 65)\n"
    copy += "while True: os.copy_file_range(a, b, 1 << 20, 0)"
    for script in (
        "yes > f",
        "yes >> held",
        "fallocate -l 12M f",
        f'{PYTHON} -c "{copy}"',
        "yes > f || mkdir d{1..500}",
        "touch e{1..500}; yes > f || setfattr -n user.x -v $(printf %02000d 1) e*",
    ):
        assert "No space" in fs.shell(script, user=USER, status=1).stderr, script
        run("sync", "-f", fs.source)
        assert os.statvfs(fs.source).f_bfree >= reserve - 16, script
        fs.shell("cat big > roots; rm -rf roots f d* e*; : > held; sync -f ../source")


def test_a_write_leaves_nothing_of_its_user_to_the_next_request(fs):
    fs.put("theirs").chmod(0o666)
    fs.put("roots").chmod(0o4755)
    roots = fs.mount(options=["nopassthrough"]).open(fs.path / "roots")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    script = f"exec 3>> {fs.path}/theirs; while read; do echo x >&3; echo; done"
    with fs.spawn("bash", "-c", script, user=USER, **pipes) as writer:
        for action in (lambda: roots.write(b"x"), lambda: (fs.path / "roots").chmod(0o6755)):
            writer.stdin.write(b"\n")
            writer.stdout.readline()
            action()
            assert (fs.source / "roots").stat().st_mode & 0o4000


HOARDER = """import fcntl, os, sys
held = []
try:
    while True:
        held.append(os.open(sys.argv[1], os.O_RDONLY))
except OSError as error:
    print(len(held), error.strerror, flush=True)
sys.stdin.read()"""


def hoard(fs, path, user):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    hoarder = fs.spawn("prlimit", "-n4096", PYTHON, "-c", HOARDER, path, user=user, **pipes)
    fs.opened += [hoarder.stdin, hoarder.stdout]
    return hoarder, hoarder.stdout.readline()


@pytest.mark.parametrize("name", ["a-2020-01-01", ".completed/a-2020-01-01", ".completed"])
def test_only_those_who_hoard_descriptors_are_refused(fs, name):
    fs.put("a-2020-01-01")
    fs.mount({STRATEGY: "scheduled", **FLAT}, wrapper=["prlimit", "-n1024"])
    first, said = hoard(fs, fs.path / name, USER)
    assert said == "256 Too many open files\n"
    assert hoard(fs, fs.path / name, USER)[1] == "0 Too many open files\n"
    assert fs.log.count("user 65534 is refused more open files") == 1
    assert hoard(fs, fs.path / name, "bin")[1] == "128 Too many open files\n"
    fs.shell("ls; cat a-2020-01-01", user=OTHER)
    fs.shell("echo x > new; echo y > sink/f; settlefs flush .")
    assert fs.output("out") == [("f_*", b"y\n")]
    first.communicate()
    assert hoard(fs, fs.path / name, USER)[1] == "256 Too many open files\n"


def test_open_directories_have_a_limit_of_their_own(fs):
    fs.mount(wrapper=["prlimit", "-n8192"])
    assert hoard(fs, fs.path, USER)[1] == "1024 Too many open files\n"


WAITERS = """import fcntl, sys, threading
def wait():
    try:
        with open(sys.argv[1]) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
    except OSError as error:
        print(error.strerror, flush=True)
for _ in range(257):
    threading.Thread(target=wait).start()"""


def test_a_user_can_have_only_so_many_waiting_for_locks(fs):
    held = fs.open(fs.put("a"))
    fcntl.flock(held, fcntl.LOCK_EX)
    path = fs.mount(options=["debug"], wrapper=["prlimit", "-n4096"]).path / "a"
    waiters = fs.spawn(PYTHON, "-c", WAITERS, path, user=USER, stdout=subprocess.PIPE)
    assert waiters.stdout.readline() == b"No locks available\n"
    other = fs.spawn("flock", "-s", path, "true", user=OTHER)
    wait_for(lambda: len(re.findall(r"\d: other \(33\) of node", fs.log)) == 258)
    held.close()
    assert (other.wait(), waiters.communicate()[0]) == (0, b"")


LEASER = """import fcntl, os, signal, sys, threading
signal.signal(signal.SIGIO, signal.SIG_IGN)
lease = os.open(sys.argv[1], os.O_RDONLY)
fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_RDLCK)
def wait():
    try:
        open(sys.argv[2], "r+").close()
    except BlockingIOError:
        os.write(1, b"refused\\n")
for _ in range(71):
    threading.Thread(target=wait).start()
sys.stdin.read(); os.close(lease)"""


def test_waiting_for_leases_leaves_threads_for_others(fs):
    shutil.chown(fs.put("a"), USER)
    fs.mount(options=["max_threads=8"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    leaser = fs.spawn(PYTHON, "-c", LEASER, fs.source / "a", fs.path / "a", user=USER, **pipes)
    assert [leaser.stdout.readline() for _ in range(7)] == [b"refused\n"] * 7
    fs.shell("echo x > b")
    assert (leaser.communicate()[0], leaser.returncode) == (b"", 0)
