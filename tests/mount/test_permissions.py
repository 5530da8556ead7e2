"""Two ordinary users on root's mount."""

import os
import pwd
import stat

import pytest
from harness import NOON, STRATEGY, TEMPLATE, need_root, run, tree

pytestmark = pytest.mark.passthrough

OWNER, OTHER, TEAM = "daemon", "nobody", 54321
OWNER_ID, OTHER_ID = (pwd.getpwnam(name).pw_uid for name in (OWNER, OTHER))

SET_UP = f"""
    mkdir private sticky shared defaults; chmod 700 private; chmod 1777 sticky
    for f in open secret team allowed denied setid setid2 setid3 private/f sticky/f; do echo x > $f; done
    chown -R {OWNER}:{TEAM} *; chown root sticky; chmod 600 secret allowed; chmod 660 team
    chmod 2770 shared; chmod 6777 setid*; setfacl -m u:{OTHER}:r allowed; setfacl -m u:{OTHER}:- denied
    setfacl -m u:{OTHER}:rwx -m d:u:{OTHER}:rw -m d:o::- defaults; setfattr -n trusted.x -v y open
"""
READS = ["cat open", "cat secret", "cat team", "cat allowed", "cat denied", "cat private/f"]
READS += ["ls private", "getfattr -m trusted open", "rm -f open", "rm -f sticky/f"]
CHANGES = [
    "echo y >> open",
    "echo y >> team",
    "touch new",
    "mv sticky/f sticky/g",
    "touch shared/f; mkdir shared/d; stat -c '%u %g %a' shared/*",
    "umask 077; touch sticky/n defaults/f; stat -c '%u %g %a' sticky/n; getfacl -n defaults/f",
    "echo y >> setid; stat -c %a setid",
    "truncate -s 1 setid2; stat -c %a setid2",
    "chgrp $(id -g) setid3; stat -c %a setid3",
    "chmod 2755 team; stat -c %a team",
    "chown 0 team",
    "touch -d 2020-01-01 open",
    "setfattr -n user.x -v y open",
    "ln secret sticky/link",
    "mknod sticky/null c 1 3",
]


@pytest.fixture(autouse=True)
def as_root():
    need_root()


def answers(directory, attempts, user, groups):
    results = [
        run("bash", "-ec", attempt, cwd=directory, user=user, groups=groups, status=None)
        for attempt in attempts
    ]
    return [(attempt, r.returncode, r.stdout, r.stderr) for attempt, r in zip(attempts, results)]


@pytest.mark.parametrize("user, groups", [(OWNER, []), (OTHER, []), (OTHER, [TEAM])])
@pytest.mark.parametrize(
    "place, attempts", [("path", CHANGES + READS), ("view", READS)], ids=["mirror", "view"]
)
def test_the_answers_are_those_of_the_bare_file_system(fs, place, attempts, user, groups):
    bare = fs.base / "bare"
    bare.mkdir()
    for directory in (bare, fs.source):
        run("bash", "-ec", SET_UP, cwd=directory)
    expected = answers(bare, attempts, user, groups)
    assert {status == 0 for _, status, _, _ in expected} == {True, False}
    fs.mount({STRATEGY: "idle"}, "2999-01-01T00:00:00Z")
    assert answers(getattr(fs, place), attempts, user, groups) == expected


def test_an_override_needs_write_permission(fs):
    fs.put("a.log")
    script = "setfattr -n user.completion.override -v COMPLETED a.log"
    assert "denied" in fs.mount().shell(script, user=OTHER, status=1).stderr
    assert fs.state("a.log") == "PENDING"


def test_a_service_writes_only_where_it_was_given_a_place_and_owns_its_output(fs):
    fs.mount({TEMPLATE: "out/"}).shell(f"mkdir sink/app; chown {OWNER} sink/app")
    fs.remount().shell("umask 027; echo x > sink/app/f", user=OWNER)
    for script in ("echo y > sink/f", "echo y > sink/app/g", "echo y >> sink/app/f", "cat out/*"):
        assert "denied" in fs.shell(script, user=OTHER, status=1).stderr
    (name,) = fs.files()
    status = (fs.source / name).stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (OWNER_ID, 0o640)


def test_users_never_share_an_output_file_or_get_a_set_id_one(fs):
    fs.mount({TEMPLATE: "out/", "sink.files.prefix": "all"}).shell("chmod 1777 sink")
    for user in (OWNER, OTHER):
        fs.shell(f"exec >> sink/{user}; chmod 6755 sink/{user}; echo {user}", user=user)
    fs.flush()
    found = [((fs.source / name).stat(), data) for name, data in fs.files().items()]
    assert [(s.st_uid, stat.S_IMODE(s.st_mode), data) for s, data in found] == [
        (OWNER_ID, 0o755, b"daemon\n"),
        (OTHER_ID, 0o755, b"nobody\n"),
    ]


@pytest.fixture
def outside(fs):
    """A directory of root's that must neither change nor show."""
    path = fs.base / "outside"
    path.mkdir(mode=0o700)
    (path / "f").write_bytes(b"secret")
    yield path
    assert tree(path) == {"f": b"secret"}


@pytest.mark.parametrize("link", ["out", "out/2026-03-12-12", "out/2026-03-12-12/_tmp_f_0"])
def test_a_link_planted_in_the_output_tree_is_not_followed(fs, outside, link):
    (fs.source / link).parent.mkdir(parents=True, exist_ok=True)
    (fs.source / link).symlink_to(outside / "f" if "_tmp_" in link else outside)
    fs.mount(clock=NOON).shell("echo x > sink/f")
    assert list(tree(fs.view).values()) == [b"x\n"]


@pytest.mark.parametrize("plant", [os.symlink, os.link])
@pytest.mark.parametrize("crash", [False, True])
def test_a_link_put_in_an_open_files_place_is_not_published(fs, outside, plant, crash):
    fs.mount({TEMPLATE: "out/", "sink.compression": "gzip"}).shell("echo x >> sink/f")
    if crash:
        fs.crash()
    (fs.source / "out/_tmp_f_0").unlink()
    plant(outside / "f", fs.source / "out/_tmp_f_0")
    fs.remount()
    assert fs.shell("find .completed -type f -exec zcat {} +").stdout == ("" if crash else "x\n")


def test_a_directory_swapped_for_a_link_underneath_leads_nowhere(fs, outside):
    fs.put("d/f", b"public")
    fs.mount({STRATEGY: "idle"}, "2999-01-01T00:00:00Z").shell("chmod 777 d; chmod 666 d/f")
    fs.source.chmod(0o777)
    script = f"""exec 3< .completed/d; cd d; cat f; mv {fs.source}/d {fs.source}/old
        ln -s {outside} {fs.source}/d; set +e; cat f /dev/fd/3/f; echo y >> f; touch g; rm f; true"""
    assert "secret" not in fs.shell(script, user=OTHER).stdout


def test_the_state_folder_and_the_control_channel_are_private(fs):
    fs.put("a.log")
    fs.mount(clock=NOON).shell("echo x >> sink/f")
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in [fs.state_folder, *fs.state_folder.iterdir()]
    )
    for loosened in (False, True):
        if loosened:
            run("chmod", "777", fs.state_folder, fs.state_folder / "control")
        for command in ("flush .", f"clock . {NOON}", "events .", "status ."):
            assert "only root" in fs.shell(f"settlefs {command}", user=OTHER, status=1).stderr
    assert len(fs.status()["open_files"]) == 1
    fs.shell("cat a.log; settlefs wait a.log; settlefs ls .", user=OTHER)


def test_names_and_values_cannot_forge_a_log_line(fs):
    fs.mount({"sink.time.basis": "${record:value('/t')}"})
    (fs.sink / "a\nFORGED").write_bytes(b'{"t":"b\\nFORGED\\u001b[2J"}\n')
    (line,) = fs.log.splitlines()
    assert line.count("FORGED") == 2 and "\x1b" not in line
