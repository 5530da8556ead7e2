"""Several users in one sink: what each may read, and how much each may take."""

import os
import resource
import stat
import subprocess

import pytest
from harness import BY_FIELD, FLAT, NOON, TEMPLATE, append, need_root, run

pytestmark = pytest.mark.passthrough

OWNER, OTHER = "daemon", "nobody"


@pytest.fixture(autouse=True)
def as_root():
    need_root()


def owners(fs):
    fs.flush()
    found = [((fs.source / name).stat(), data) for name, data in fs.files().items()]
    return sorted((data, s.st_uid, s.st_gid, stat.S_IMODE(s.st_mode)) for s, data in found)


def test_files_of_different_owners_or_modes_share_no_output(fs):
    fs.mount({**FLAT, "sink.files.prefix": "all"}).shell(
        """cd sink; touch a b c d e; chown 7 b; chgrp 7 c; chmod 600 d
        for f in a b c d e; do echo $f >> $f; done"""
    )
    assert owners(fs) == [
        (b"a\ne\n", 0, 0, 0o644),
        (b"b\n", 7, 0, 0o644),
        (b"c\n", 0, 7, 0o644),
        (b"d\n", 0, 0, 0o600),
    ]


def test_an_output_that_changed_hands_takes_no_more_of_the_old_owners_records(fs):
    fs.mount({**FLAT, "sink.files.prefix": "all"}).shell(
        "cd sink; exec 3>> a; echo 1 >&3; chown 7 a; echo secret >> b; echo 2 >&3"
    )
    assert owners(fs) == [(b"1\n2\n", 7, 0, 0o644), (b"secret\n", 0, 0, 0o644)]


@pytest.mark.parametrize("mode, expected", [(700, 0o600), (750, 0o640), (711, 0o644)])
@pytest.mark.parametrize("end", ["flush", "crash"])
def test_records_below_a_private_directory_stay_private(fs, mode, expected, end):
    fs.mount({**FLAT, **BY_FIELD, TEMPLATE: "out/${YYYY()}/"}, NOON)
    fs.shell(f"install -d -o {OWNER} -g {OWNER} -m {mode} sink/own")
    fs.shell(
        f"""mkdir sink/own/below; cd sink/own/below; printf '\\0' > whole; echo bad > staged.part
        mv staged.part staged; echo half > left.part; exec 3>> f; rm f
        printf '%s\\n' '{{"t":"{NOON}"}}' '{{"t":"2001-01-01T00:00:00Z"}}' bad >&3""",
        user=OWNER,
    )
    getattr(fs, end)()
    modes = {name: (fs.source / name).stat().st_mode & 0o777 for name in fs.remount().files()}
    assert len(modes) == 6 and set(modes.values()) == {expected}, modes


def test_making_a_directory_private_reaches_the_writers_that_are_open(fs):
    fs.mount(FLAT).shell(
        """cd sink; mkdir d; exec 3>> d/f; echo 1 >> f; echo 2 >&3; chmod 700 d; echo 3 >&3"""
    )
    assert owners(fs) == [(b"1\n2\n", 0, 0, 0o644), (b"3\n", 0, 0, 0o600)]


def test_a_private_source_does_not_narrow_its_output(fs):
    os.chown(fs.source, 0, 4)
    fs.source.chmod(0o750)
    append(fs.mount(FLAT).sink / "f", b"1\n")
    assert owners(fs) == [(b"1\n", 0, 0, 0o644)]


@pytest.mark.parametrize("script", ["yes >> sink/f", "cat /dev/zero > sink/f"])
def test_the_sink_leaves_roots_reserved_blocks_alone(fs, script):
    fs.mount_disk(fs.source, megabytes=16, mkfs=["-m", "40"])
    fs.source.chmod(0o777)
    assert "No space left" in fs.mount(FLAT).shell(script, user=OTHER, status=1).stderr
    run("sync", "-f", fs.source)
    disk = os.statvfs(fs.source)
    assert disk.f_bfree * disk.f_bsize > 6 << 20
    append(fs.sink / "roots", b"still fits\n" * 100000)


def hog(fs, step):
    """A user who repeats `step` until it is refused, and holds on. Returns the count and cause."""
    script = f"""if True:
        import errno, itertools, os, sys
        os.chdir(sys.argv[1])
        try:
            for n in itertools.count():
                {step}
        except OSError as error:
            print(n, errno.errorcode[error.errno], flush=True)
        input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    child = fs.spawn("/usr/bin/python3", "-c", script, fs.sink, user=OTHER, **pipes)
    fs.opened += [child.stdout]
    count, cause = child.stdout.readline().split()
    return int(count), cause


@pytest.mark.parametrize(
    "step, expected",
    [
        ("os.open('f', os.O_RDONLY)", (4096, "ENFILE")),
        (
            "fd = os.open(f'w{n}', os.O_WRONLY | os.O_CREAT); [os.write(fd, b'x' * 10**6) for _ in range(15)]",
            (4, "ENOMEM"),
        ),
        ("os.mknod(f'a{n}'); os.setxattr(f'a{n}', 'user.a', b'x' * 59000)", (2254, "ENOSPC")),
    ],
    ids=["open files", "unfinished lines", "names"],
)
def test_only_the_user_who_is_past_a_limit_is_refused(fs, step, expected):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    fs.source.chmod(0o777)
    append(fs.mount(FLAT).sink / "f", b"1\n")
    assert hog(fs, step) == expected
    assert "user 65534 is refused" in fs.log
    fs.shell("exec >> sink/g; printf 'half '; echo line", user=OWNER)
    assert b"half line\n" in fs.files().values()
