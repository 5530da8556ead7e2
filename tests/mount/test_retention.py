"""What retention takes, where it puts it, and what it leaves."""

import json
import os
import re
import time

import pytest
from harness import (
    LONG,
    NOON,
    STRATEGY,
    TEMPLATE,
    json_lines,
    need_root,
    run,
    thread_statuses,
    tree,
    wait_for,
)

KEEP, MOVE_TO, MAX_SIZE = "retention.keep", "retention.move.to", "retention.max.size"
WEEK = {STRATEGY: "rotated", KEEP: "7d"}
OLD = 1_000_000_000  # 2001-09-09T01:46:40Z


def taken(fs):
    return fs.status()["retention"]["files"]


def sweep(fs):
    """Returns once retention has gone past every file that has expired so far."""
    for _ in range(2):
        bait = fs.put(f"bait{time.monotonic_ns():x}x.1", b"", time.time() - 7 * 86400)
        wait_for(lambda: not bait.exists() and not list(fs.source.glob("_tmp_removed-*")))


@pytest.mark.parametrize("limit", [{}, {MAX_SIZE: 1}])
@pytest.mark.parametrize("release", ["success", "reload"])
def test_a_file_stays_until_its_command_has_succeeded(fs, limit, release):
    file, gate = fs.put("shipped.1", modified=OLD), fs.base / "gate"
    command = ["sh", "-c", f'test -e {gate} && cp "$0" {fs.base}/copy']
    config = {**WEEK, **limit, "rules": [{"match": "shipped*", "on.completed": command}]}
    fs.mount(config)
    wait_for(lambda: fs.status()["commands"]["failing"])
    sweep(fs)
    assert file.exists()
    assert "until that has succeeded" in run("settlefs", "check", fs.config_file).stdout
    gate.touch() if release == "success" else fs.reload({**WEEK, **limit})
    wait_for(lambda: not file.exists())
    assert release == "reload" or (fs.base / "copy").read_bytes() == b"a line\n"


def test_a_file_goes_when_it_is_old_completed_acknowledged_and_closed(fs):
    for name in ["live.log", "old.1", "owed.1", "kept/old.1", "dir/old.1"]:
        fs.put(name, name.encode(), OLD)
    fs.put("young.1", modified=time.time() - 86400)
    writer = fs.open(fs.put("open", modified=OLD))
    rules = [{"match": "kept/", KEEP: 0}, {"match": "open", STRATEGY: "idle"}]
    fs.mount({**WEEK, "rules": rules, "consumers": {"c": {"match": "owed*"}}})
    sweep(fs)
    assert list(tree(fs.source)) == ["kept/old.1", "live.log", "open", "owed.1", "young.1"]
    assert (fs.source / "dir").is_dir()

    rows = {row["path"]: row for row in json_lines(fs.shell("settlefs ls --json").stdout)}
    assert (rows["owed.1"]["owed"], rows["owed.1"]["expires"]) == (
        ["c"],
        "2001-09-16T01:46:40+00:00",
    )
    assert [rows[name]["expires"] for name in ["live.log", "kept/old.1"]] == [None, None]
    assert re.search(
        r"OWED +EXPIRES(.*\n)*young.1 .* in (6d|5d 23h)", fs.shell("settlefs ls").stdout
    )
    assert "OWED" not in fs.shell("settlefs ls live.log").stdout

    events = fs.follow_events().stdout
    writer.close()
    while (event := json.loads(events.readline()))["event"] != "expired":
        pass
    assert (event["path"], event["size"]) == ("open", 7)
    run("find", fs.path / ".outbox/c", "-type", "f", "-delete")
    wait_for(lambda: taken(fs) == 6)
    assert list(tree(fs.source)) == ["kept/old.1", "live.log", "young.1"]
    assert re.search("retention +6 files taken", run("settlefs", "status", fs.path).stdout)


def test_a_file_goes_on_time_and_an_idle_mount_sleeps(fs):
    def wakeups():
        own = [text for text in thread_statuses(fs.server_pid) if "Name:\tretention" in text]
        return re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", own[0])[1]

    def rests():
        before = wakeups()
        time.sleep(0.4)
        return before == wakeups()

    fs.open(fs.put("open", modified=OLD))
    fs.mount({**WEEK, "rules": [{"match": "open", STRATEGY: "idle"}]})
    due = time.time() + 0.5
    file = fs.put("a.1", modified=due - 7 * 86400)
    wait_for(lambda: not file.exists())
    assert time.time() >= due - 0.001
    wait_for(rests)


def test_the_size_limit_takes_the_oldest_that_may_go_and_no_more(fs):
    for number in range(600):  # more than are read at a time, and many with one time
        fs.put(f"f{number}x.1", b"%10d" % number, OLD + number // 300)
    fs.put("live.log", b"x" * 100_000, 1)
    fs.put("owed.1", b"x" * 10, 1)
    fs.put("newest.1", b"y" * 10, OLD + 2)
    limit = 301 * (fs.source / "newest.1").stat().st_blocks * 512
    fs.mount({STRATEGY: "rotated", MAX_SIZE: f"{limit}B", "consumers": {"c": {"match": "owed*"}}})
    wait_for(lambda: taken(fs) >= 301)
    fs.remount().put("oldest.1", b"z" * 10, 2)
    wait_for(lambda: taken(fs) == 1)
    left = set(os.listdir(fs.source))
    assert len(left) == 302
    assert left < {"live.log", "owed.1", "newest.1", *(f"f{n}x.1" for n in range(300, 600))}


def test_a_rehearsal_only_logs_each_file_once(fs):
    files = {name: fs.put(name, modified=OLD).read_bytes() for name in ["a.1", "b.1"]}
    fs.mount({**WEEK, "rules": [{"match": "b*", MOVE_TO: "old/${YYYY()}"}]}, "2001-09-10T00:00:00Z")
    fs.clock("2001-09-16T01:46:39Z")
    assert "would" not in fs.log
    fs.clock("2001-09-16T01:46:40Z")
    fs.clock(NOON)
    assert sorted(re.findall("would .*", fs.log)) == [
        "would delete a.1",
        "would move b.1 to old/2001",
    ]
    assert (tree(fs.source), len(os.listdir(fs.source)), taken(fs)) == (files, 2, 0)


def target_of(fs, where):
    if where == "source":
        return fs.source / "archive"
    target = fs.source / "archive" if where == "submount" else fs.base / "archive"
    if where != "beside":
        fs.mount_tmpfs(target, "4m")
    return target


@pytest.mark.parametrize("where", ["source", "submount", "beside", "elsewhere"])
def test_a_move_overwrites_nothing_and_happens_once(fs, where):
    target = target_of(fs, where)
    config = {**WEEK, MOVE_TO: f"{target}/${{YYYY()}}/${{file:dir()}}"}
    fs.mount({**config, "rules": [{"match": "bait*", MOVE_TO: f"{fs.base}/baits"}]})
    for count, data in enumerate([b"one", b"two", b"six"], 1):
        made = fs.put("_tmp_new", data, OLD)
        made.chmod(0o640)
        os.renames(made, fs.source / "web/a.log.1")
        wait_for(lambda: taken(fs) == count)
    moved = tree(target)
    assert sorted(moved.values()) == [b"one", b"six", b"two"]
    assert moved["2001/web/a.log.1"] == b"one"
    assert moved["2001/web/a.log-20010909T014640Z"] == b"two"
    status = (target / "2001/web/a.log.1").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o640, OLD)

    fs.unmount()
    fs.mount({**WEEK, "consumers": {"c": {"match": "!bait*"}}})
    sweep(fs)
    assert (tree(target), tree(fs.path / ".outbox/c"), tree(fs.source / "web")) == (moved, {}, {})


def test_a_move_that_fails_loses_nothing_and_says_why(fs):
    data = fs.put("a.1", b"x" * (5 << 20), OLD).read_bytes()
    config = {**WEEK, MOVE_TO: str(target := target_of(fs, "elsewhere"))}
    fs.mount(config)
    error = wait_for(lambda: fs.status()["retention"]["last_error"])
    assert error == f"cannot move a.1 to {target}: No space left on device"
    assert (tree(fs.source), tree(target)) == ({"a.1": data}, {})
    run("mount", "-o", "remount,size=8m", target)
    fs.reload(config)
    wait_for(lambda: taken(fs) == 1)
    assert (tree(fs.source), tree(target)) == ({}, {"a.1": data})


@pytest.mark.parametrize("where", [None, "source", "elsewhere"])
def test_a_kill_at_each_call_of_taking_leaves_one_copy(fs, faults, where):
    target = target_of(fs, where or "source")
    countdown = fs.base / "countdown"
    countdown.write_bytes(bytes(8))
    env = faults(FAULT_THREADS="retention", FAULT_COUNTDOWN=countdown)
    fs.mount({**WEEK, **({MOVE_TO: str(target)} if where else {})}, env=env)
    moved = {}
    for call in range(1, 1000, 1 if LONG else 13):
        restarts = fs.status()["restarts"]
        with open(countdown, "r+b") as file:
            file.write(call.to_bytes(8, "little"))
        name = f"f{call}x.1"
        os.renames(fs.put("_tmp_new", name.encode(), OLD), fs.source / "logs" / name)
        wait_for(lambda: not os.listdir(fs.source / "logs") and is_at_rest(fs))
        moved.update({name: name.encode()} if where else {})
        assert tree(target) == moved
        if fs.status()["restarts"] == restarts:
            break
    assert call > 20
    assert tree(fs.view) == {}


def is_at_rest(fs):
    return (fs.state_folder / "retention.intent").read_bytes()[:1] == b"\0"


def test_only_the_sinks_empty_directories_go_and_never_from_under_it(fs):
    (fs.source / "mine").mkdir()
    fs.mount({KEEP: "0.001s", TEMPLATE: "mine/made/${file:stem()}/deep"})
    deadline, count = time.monotonic() + (20 if LONG else 0.5), 0
    while time.monotonic() < deadline:
        (fs.sink / f"{count % 3}.log").write_bytes(b"record\n")
        (fs.sink / f"{count % 3}.log").unlink()
        count += 1
    wait_for(lambda: fs.status()["retention"]["bytes"] == count * 7)
    wait_for(lambda: os.listdir(fs.source / "mine") == [])
    assert "cannot" not in fs.log and fs.status()["errors"] == 0


def test_a_file_whose_writers_cannot_be_known_stays(fs):
    need_root()
    fs.put("roots", modified=OLD)
    for path in [fs.base, fs.source, fs.path]:
        run("chown", "nobody", path)
    fs.mount({STRATEGY: "idle", KEEP: "1d"}, user="nobody")
    wait_for(lambda: "only root and its owner can know its writers" in fs.log)
    assert os.listdir(fs.source) == ["roots"]


def refusal_of(fs, config):
    before = len(fs.log)
    fs.reload(config)
    assert "was not reloaded" in fs.log[before:]
    return fs.log[before:]


BOTH = {"consumer.command": "true", "consumer.destination": "rclone:r:"}
MISTAKES = [
    ({"consumers": {"c": BOTH}}, "consumers.c: it has both"),
    ({"consumers": {"c": {"consumer.user": "no-such-user"}}}, 'no user "no-such-user"'),
    ({"consumers": {"c": {"consumer.command": ["no-such-program"]}}}, "was not found"),
    ({"consumers": {"c": {"consumer.command": []}}}, "it is empty"),
    ({"consumers": {"c": {"consumer.destination": "local"}}}, "for a local directory"),
    ({"consumers": {"c": {"match": []}}}, "the list is empty"),
    ({"consumers": {"c": {KEEP: "1d"}}}, "not allowed here"),
    *[({"consumers": {name: {}}}, "a consumer's name") for name in ["a,b", "..", "a/b", ""]],
    ({"consumers": {f"c{n}": {} for n in range(33)}}, "up to 32"),
    ({"consumer": {"c": {}}}, "did you mean consumers?"),
    ({"retention": {"keep": "7d"}}, "keys are flat"),
    ({"rules": [{"match": "*", MAX_SIZE: 1}]}, "belongs at the top level"),
    ({**WEEK, MOVE_TO: "${record:value('/a')}"}, "only time variables"),
    *[
        ({**WEEK, MOVE_TO: to}, "mount's own")
        for to in [".completed", "./sink/a", ".outbox/${YYYY()}"]
    ],
]


def test_mistakes_are_refused_by_check_by_mounting_and_by_reloading(new_fs):
    fs, other = new_fs().mount(), new_fs()
    (fs.base / "link").symlink_to(fs.view)
    for config, words in MISTAKES:
        assert words in run("settlefs", "check", fs.configure(config), status=2).stderr
        assert words in refusal_of(fs, config)
        assert not other.try_mount(config) and words in other.log
        other.log_file.unlink()
    for target in [fs.view / "a", fs.source / "sink", fs.base / "link"]:
        assert "mount's own" in refusal_of(fs, {**WEEK, MOVE_TO: str(target)})
    assert not other.try_mount({**WEEK, MOVE_TO: str(other.view)}) and "mount's own" in other.log


def test_a_source_may_have_an_outbox_of_its_own_until_there_are_consumers(fs):
    fs.put(".outbox", b"mine")
    assert fs.mount().read(".outbox") == b"mine"
    assert "outbox_name" in refusal_of(fs, {"consumers": {"c": {}}})
    fs.unmount()
    fs.mount({"consumers": {"c": {}}}, options=["outbox_name=.out"])
    assert (fs.read(".outbox"), os.listdir(fs.path / ".out")) == (b"mine", ["c"])


def test_check_and_explain_say_what_will_go(fs):
    rules = [{"match": ["a/", "b/"], KEEP: 0}, {"match": "c/", MOVE_TO: "/old"}]
    file = fs.configure({**WEEK, "rules": rules, "consumers": {"x": {}, "y": {"match": "c/"}}})
    assert run("settlefs", "check", file).stdout.split("\nRetention:\n")[1].splitlines() == [
        '  Files that match ["a/","b/"] are kept.',
        "  Files that match c/, once completed by rotated or by the sink, are moved to /old 7d "
        "after their last modification.",
        "  All other files, once completed by rotated or by the sink, are deleted 7d after their "
        "last modification.",
        "  A file stays while it is open for writing or owed to x or y.",
    ]
    answer = run(
        "settlefs", "explain", "--json", "-c", file, "--at", NOON, "a/f", "c/f", cwd=fs.base
    )
    assert [(row["owed"], row["expires"]) for row in json_lines(answer.stdout)] == [
        (["x"], None),
        (["x", "y"], "2026-03-19T12:00:00+00:00"),
    ]
    connector = {"fs.cleanup.policy.class": "DeleteCleanupPolicy", "consumer.max.poll.records": 1}
    result = run("settlefs", "check", fs.configure({**connector, "retention.ms": 5}))
    assert "Retention" not in result.stdout
    assert re.search("fs.cleanup.policy.class: .*retention.keep", result.stderr)
