"""Shipping files out of .completed/."""

import os
import random

import pytest
from harness import FLAT, NOON, STRATEGY, append, fails_with, need_program, run, tree

pytestmark = pytest.mark.passthrough

FINISHED = {"a-2020-01-01.log": b"first\n", "deep/er/b-2020-01-02.log": b"second\n" * 50000}
LIVE = {"deep/c-2999-01-01.log": b"live\n", "undated.log": b"invalid\n"}


@pytest.fixture
def logs(fs):
    for name, data in {**FINISHED, **LIVE}.items():
        fs.put(name, data)
    (fs.base / "shipped").mkdir()
    return fs.mount({STRATEGY: "scheduled"})


@pytest.mark.parametrize(
    "program, shipper",
    [
        ("rclone", "rclone move .completed ../shipped"),
        ("rsync", "rsync -a --remove-source-files .completed/ ../shipped/"),
        ("tar", "tar -C .completed -c . | tar -C ../shipped -x; find .completed -type f -delete"),
    ],
)
def test_real_shippers_take_exactly_what_is_finished(logs, program, shipper):
    need_program(program)
    logs.shell(shipper)
    assert tree(logs.base / "shipped") == FINISHED
    assert tree(logs.source) == LIVE


def test_it_has_every_directory_and_only_completed_regular_files(logs):
    logs.shell("mkdir empty; ln -s undated.log link-2020-01-01; mkfifo pipe-2020-01-01")
    assert sorted(os.listdir(logs.view)) == ["a-2020-01-01.log", "deep", "empty"]
    assert logs.shell("find . .completed sink | wc -l; du -s . > /dev/null").stdout == "17\n"
    for name in [*LIVE, "link-2020-01-01", "sink", ".completed"]:
        for action in (os.stat, os.unlink, open):
            with fails_with("ENOENT"):
                action(logs.view / name)


def test_nothing_can_be_made_or_changed_in_it(logs):
    name, new = logs.view / "a-2020-01-01.log", logs.view / "new"
    for action in (
        lambda: open(new, "wb"),
        lambda: open(name, "ab"),
        lambda: os.open(name, os.O_RDONLY | os.O_TRUNC),
        lambda: os.truncate(name, 0),
        lambda: os.mkdir(new),
        lambda: os.symlink("x", new),
        lambda: os.link(name, new),
        lambda: os.rename(name, new),
        lambda: os.rename(logs.path / "undated.log", new),
        lambda: os.rename(logs.view / "deep", logs.path / "moved"),
        lambda: os.chmod(name, 0),
        lambda: os.setxattr(name, "user.x", b"y"),
    ):
        with fails_with("EROFS"):
            action()
    assert tree(logs.source) == {**FINISHED, **LIVE}


def test_renaming_into_the_mirror(logs):
    logs.shell("mkdir archive; mv .completed/a-2020-01-01.log archive/a; echo more >> archive/a")
    assert logs.files("archive") == {"a": b"first\nmore\n"}
    assert not (logs.path / "a-2020-01-01.log").exists()


@pytest.mark.parametrize("where", ["path", "source"])
def test_a_file_that_grows_between_listing_and_removal_stays(fs, where):
    fs.put("a.log")
    fs.mount().read("a.log")
    assert os.listdir(fs.view) == ["a.log"] and (fs.view / "a.log").exists()
    append(getattr(fs, where) / "a.log", b"more\n")
    for action in (os.unlink, lambda path: os.rename(path, fs.path / "b")):
        with fails_with("ENOENT"):
            action(fs.view / "a.log")
    assert fs.files() == {"a.log": b"a line\nmore\n"}


def test_a_file_that_grows_after_its_copy_stays_though_it_is_still_due(logs):
    name = "a-2020-01-01.log"
    assert (logs.view / name).read_bytes() == b"first\n"
    append(logs.source / name, b"a straggler\n")
    assert "busy" in run("rm", logs.view / name, status=1).stderr
    assert (logs.view / name).read_bytes() == b"first\na straggler\n"
    (logs.view / name).unlink()
    assert name not in tree(logs.source)


def test_its_cache_never_serves_old_bytes(logs):
    name = "a-2020-01-01.log"
    for data in (b"first\n", b"other\n", b"longer than before\n", b"s\n"):
        logs.put(name, data)
        assert (logs.view / name).read_bytes() == data


def listed(fs):
    """A new process gets no attributes with its listing, so names are all that is judged."""
    return sorted(run("ls", "-AU", fs.view).stdout.split())


def test_a_listing_by_names_yields_to_overrides_and_to_the_sink(fs):
    held, forced, plain = "held-2020-01-01.log", "forced-2999-01-01.log", "plain-2020-01-01.log"
    for name in (held, forced, plain, "_tmp_x-2020-01-01.log"):
        fs.put(name, name.encode())
    fs.mount({STRATEGY: "scheduled"})
    os.setxattr(fs.path / held, "user.completion.override", b"PENDING")
    os.setxattr(fs.path / forced, "user.completion.override", b"COMPLETED")
    assert listed(fs) == [forced, plain]
    os.link(fs.source / held, fs.source / "linked-2020-01-01.log")
    os.rename(fs.source / forced, fs.source / "renamed")
    assert listed(fs) == [plain, "renamed"]
    # A restored copy has another inode, and keeps the override of its path.
    fs.shell(f"cd ../source; rm linked*; ls -l ../mount/.completed; cp -a {held} ../copy")
    os.rename(fs.base / "copy", fs.source / held)
    assert listed(fs) == [plain, "renamed"]


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_a_listing_by_names_has_the_sinks_undated_files(fs, state_is_lost):
    fs.mount({STRATEGY: "scheduled", **FLAT}).shell("echo line > sink/f")
    (name,) = fs.files("out")
    fs.unmount()
    if state_is_lost:
        run("rm", "-r", fs.state_folder)
    assert run("ls", fs.remount().view / "out").stdout.split() == [name]


SCHEDULE = "completion.schedule."


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {SCHEDULE + "period": "MONTHLY"},
        {SCHEDULE + "date.pattern": r".*-(\d\d-\d\d)\.log", SCHEDULE + "date.format": "MM-dd"},
        {"fs.listing.filters": "RegexFileListFilter", "file.filter.regex.pattern": "a.*"},
        {"fs.listing.filters": "SizeFileListFilter", "file.filter.minimum.size.bytes": 2},
    ],
)
def test_a_listing_agrees_with_each_files_own_state(fs, settings):
    chance = random.Random(1)
    for _ in range(200):
        date = f"2026-{chance.randint(1, 4):02}-{chance.randint(0, 32):02}"
        modified = chance.choice([1773316800, 1600000000])
        fs.put(f"{chance.choice('ab')}-{date}.log", b"x" * chance.randint(1, 2), modified)
    fs.mount({STRATEGY: "scheduled"}, NOON)
    assert listed(fs)
    fs.reload({STRATEGY: "scheduled", **settings})
    names = sorted(os.listdir(fs.source))
    for time in (NOON, "2026-04-02T00:00:00Z"):
        fs.clock(time)
        completed = [name for name in names if fs.attribute(name, "state") == "COMPLETED"]
        assert listed(fs) == completed and 0 < len(completed) < len(names)
