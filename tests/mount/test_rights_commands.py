"""On root's mount, no user misleads a command, finishes another's file, or takes the mount's names."""

import gzip
import json
import os
import shutil
import time

import pytest
from harness import STRATEGY, need_root, run, tree, wait_for

OWNER, OTHER = "daemon", "nobody"
OLD = int(time.time()) - 7200
CONSUMER = {STRATEGY: "rotated", "consumers": {"c": {}}}


@pytest.fixture(autouse=True)
def sticky_source(fs):
    need_root()
    fs.source.chmod(0o1777)


def put(fs, name, user, modified=OLD, data=b"a line\n"):
    path = fs.put(name, data, modified)
    shutil.chown(path, user)
    return path


def owed(fs):
    return sorted(os.listdir(fs.path / ".outbox/c"))


@pytest.mark.parametrize("kind", ["on.completed", "consumer.command"])
@pytest.mark.parametrize("swapped", ["file", "directory", "root's link"])
def test_a_link_leads_no_command_to_another_file(fs, kind, swapped):
    put(fs, "home/d/a.log.1", OWNER)
    secret = fs.base / "secret"
    secret.mkdir(mode=0o700)
    for name in ("a.log.1", time.strftime("a.log-%Y%m%dT%H%M%SZ", time.gmtime(OLD))):
        (secret / name).write_text("secret")
    run("chown", "-R", OWNER, fs.source / "home")
    (fs.source / "home/roots").symlink_to(secret)
    script = f"""cd {fs.base}; cat "$1" > before; until [ -e go ]; do sleep .01; done
        {{ cat "$1"; timeout 9 cat "$1"; setsid -w cat "$1"; cat "$(realpath "$1")"; }} > after
        touch ended"""
    command = {kind: ["sh", "-c", script, "sh"]}
    config = command if kind == "on.completed" else {"consumers": {"c": command}}
    fs.mount({STRATEGY: "rotated", **config})
    wait_for(lambda: (fs.base / "before").exists() and (fs.base / "before").read_bytes())
    swap = {
        "file": f"ln -sf {secret}/a.log.1 d/a.log.1",
        "directory": f"mv d old; ln -s {secret} d",
        "root's link": "mv d old; mv roots d",
    }
    fs.shell(f"cd home; {swap[swapped]}", user=OWNER)
    assert fs.read("home/d/a.log.1") == b"secret"  # others follow links as ever
    (fs.base / "go").touch()
    wait_for((fs.base / "ended").exists)
    assert "secret" not in (fs.base / "after").read_text()


def test_a_command_follows_a_link_that_only_root_controls(fs):
    fs.source.chmod(0o755)
    fs.put("a.log.1", modified=OLD)
    (fs.source / "link").symlink_to("a.log.1")
    copy = fs.base / "copy"
    script = f'cp "$(dirname "$1")/link" {copy}'
    fs.mount({STRATEGY: "rotated", "on.completed": ["sh", "-c", script, "sh"]})
    wait_for(lambda: copy.exists() and copy.read_bytes() == b"a line\n")


@pytest.mark.parametrize(
    "strategy, name, sibling",
    [
        ("rotated", "a-2026-03-12.log", "a.log"),
        ("rotated", "a-2026-03-12.log", "a-2026-03-13.log"),
        ("rotated", "dmesg.0", "dmesg"),
        ("superseded", "a-1.log", "a-2.log"),
        ("marker", "a.csv", "a.csv.done"),
    ],
)
def test_only_some_speak_for_a_file(fs, strategy, name, sibling):
    cases = [(0o1777, "root", OTHER), (0o1777, "root", OWNER), (0o1777, OWNER, "root")]
    cases += [(0o1777, OTHER, OTHER), (0o777, "root", OTHER)]
    for number, (mode, directory_owner, speaker) in enumerate(cases):
        directory = put(fs, f"{number}/{name}", OWNER).parent
        put(fs, f"{number}/{sibling}", speaker, OLD + 60)
        shutil.chown(directory, directory_owner)
        directory.chmod(mode)
    fs.mount({STRATEGY: strategy})
    states = [fs.state(f"{number}/{name}") for number in range(len(cases))]
    assert states == ["PENDING"] + 4 * ["COMPLETED"]


@pytest.mark.parametrize("strategy", ["rotated", "superseded"])
def test_anothers_name_hides_no_successor(fs, strategy):
    for day, user in enumerate([OWNER, OWNER, OTHER], 1):
        put(fs, f"a-2026-03-0{day}.log", user, OLD + day)
    put(fs, "a.log", OTHER, OLD + 9)
    fs.mount({STRATEGY: strategy})
    assert [fs.state(f"a-2026-03-0{day}.log") for day in (1, 2)] == ["COMPLETED", "PENDING"]


@pytest.mark.parametrize("mode, status", [(0o1777, 1), (0o755, 1), (0o777, 0)])
def test_an_override_takes_the_right_to_remove(fs, mode, status):
    put(fs, "a.log", OWNER).chmod(0o666)
    fs.source.chmod(mode)
    script = "setfattr -n user.completion.override -v COMPLETED a.log"
    fs.mount().shell(script, user=OTHER, status=status)
    assert fs.state("a.log") == ("PENDING" if status else "COMPLETED")
    fs.shell(script, user=OWNER)


def test_anothers_copy_acknowledges_nothing(fs):
    put(fs, "a.log.1", OWNER)
    fs.mount(CONSUMER)
    (original,) = wait_for(lambda: owed(fs))
    put(fs, "_tmp_", OTHER, data=gzip.compress(b"a line\n")).rename(fs.source / "a.log.1.gz")
    wait_for(lambda: len(owed(fs)) == 2)
    fs.shell("rm .outbox/c/*.gz", user=OTHER)
    fs.shell(f"rm -f .outbox/c/{original}", user=OTHER, status=1)
    assert owed(fs) == [original]
    fs.shell(f"rm .outbox/c/{original}", user=OWNER)
    assert owed(fs) == []


def test_whoever_may_write_the_directory_acknowledges(fs):
    fs.put("a.log.1", modified=OLD)
    fs.source.chmod(0o777)
    fs.mount(CONSUMER)
    wait_for(lambda: owed(fs))
    fs.shell("rm -f .outbox/c/*", user=OTHER)
    assert owed(fs) == [] and (fs.source / "a.log.1").exists()


@pytest.mark.parametrize("name", [".outbox", ".completed", "sink", ".settlefs-journals"])
@pytest.mark.parametrize("inside", ["", "/b.log.1"])
def test_a_users_entry_takes_none_of_the_mounts_names(fs, name, inside):
    put(fs, "a.log.1", OWNER)
    fs.mount({STRATEGY: "rotated"})
    put(fs, "../made" + inside, OTHER)
    shutil.chown(fs.base / "made", OTHER)
    os.rename(fs.base / "made", fs.source / name)
    fs.reload(CONSUMER)
    wait_for(lambda: owed(fs))
    fs.unmount()
    fs.mount(CONSUMER)
    assert len(wait_for(lambda: tree(fs.path / ".outbox/c"))) == 1
    assert fs.status()["consumers"]["c"]["owed_files"] == 1
    assert (fs.source / (name + inside)).read_bytes() == b"a line\n"


def test_control_characters_are_escaped(fs):
    controls = "\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066"
    name = f"é{controls}.log.1"
    put(fs, name, OTHER)
    fs.path = fs.base / f"mount{controls}"
    fs.path.mkdir()
    metrics = fs.base / "settlefs.prom"
    fs.mount({STRATEGY: "rotated", "on.completed": ["false"], "metrics.file": str(metrics)})
    wait_for(lambda: "on.completed failed" in fs.log and metrics.exists())
    listing = run("settlefs", "ls", "--json", fs.path).stdout
    assert json.loads(listing)["path"].endswith(name)
    tables = [run("settlefs", command, fs.path).stdout for command in ("ls", "status")]
    for text in [listing, *tables, fs.log, metrics.read_text()]:
        assert not set(controls) & set(text), text
    assert "é\\x7f\\xc2\\x85" in tables[0]
