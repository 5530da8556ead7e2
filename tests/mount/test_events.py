"""ls, wait, events and on.completed."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import NOON, STRATEGY, append, json_lines, run, wait_for

SCHEDULED = {STRATEGY: "scheduled"}
MIDNIGHT = "2026-03-13T00:01:00+00:00"


def next_event(follower):
    event = json.loads(follower.stdout.readline())
    return event["event"], event["path"]


def recorder(fs, before=""):
    """A command that notes each path, and a function that gives those noted."""
    notes = fs.base / "notes"
    notes.touch()
    command = ["sh", "-c", f'{before}\nprintf "%s\\0" "$1" >> {notes}', "-"]
    return {"on.completed": command}, lambda: notes.read_text().split("\0")[:-1]


def test_ls(fs):
    fs.put("d/app-2026-03-12.log", b"x" * 2048)
    fs.put("old-2026-03-01.log")
    config = {**SCHEDULED, "completion.reader.users": str(os.geteuid())}  # for Linux before 6.6
    fs.mount(config, "2026-03-12T20:49:00Z").shell("head -c 1024 d/*")
    rows = [line.split() for line in fs.shell("settlefs ls .").stdout.splitlines()]
    assert rows[0] == ["PATH", "STATE", "SIZE", "READ", "DUE", "REASON"]
    assert rows[1][:8] == [
        "d/app-2026-03-12.log",
        "PENDING",
        "2.0",
        "KiB",
        "50%",
        "in",
        "3h",
        "12m",
    ]
    (row,) = json_lines(fs.shell("settlefs ls --json --state pending .").stdout)
    assert (row["offset"], row["size"], row["due"]) == (1024, 2048, MIDNIGHT)
    assert "not in a settlefs mount" in run("settlefs", "ls", fs.base, status=1).stderr


def test_wait(fs):
    fs.put("a.log")
    paths = [fs.mount().path / "a.log", fs.path / "later/b.log"]
    assert "PENDING" in run("settlefs", "wait", "--timeout", "0", *paths, status=1).stderr
    waiter = fs.spawn("settlefs", "wait", *paths)
    wait_for(lambda: fs.status()["followers"] == 1)
    fs.read("a.log")
    fs.put("later/b.log")
    assert waiter.poll() is None
    fs.read("later/b.log")
    assert waiter.wait() == 0


def test_events_come_from_reads_timers_the_source_and_the_sink(fs):
    fs.put("done-2020-01-01.log")
    fs.put("today-2026-03-12.log")
    fs.put("read.txt")
    follower = fs.mount({"rules": [{"match": "*.log", **SCHEDULED}]}, NOON).follow_events()
    fs.read("read.txt")
    assert next_event(follower) == ("completed", "read.txt")
    fs.put("../staged/deep/a-2020-01-01.log").parents[1].rename(fs.source / "new")
    assert next_event(follower) == ("completed", "new/deep/a-2020-01-01.log")
    fs.clock(MIDNIGHT)
    expected = {"event": "completed", "path": "today-2026-03-12.log", "size": 7, "time": MIDNIGHT}
    event = json.loads(follower.stdout.readline())
    assert len(event.pop("id")) == 16 and event == expected
    fs.shell("echo hi > sink/f")
    (name,) = fs.files("out")
    assert {next_event(follower), next_event(follower)} == {
        ("published", f"out/{name}"),
        ("completed", f"out/{name}"),
    }
    fs.unmount()
    assert (follower.stdout.read(), follower.wait()) == (b"", 0)


@pytest.mark.parametrize("strategy", ["closed", "marker", "superseded"])
def test_events_follow_what_happens_around_a_file(fs, strategy):
    writer = fs.open(fs.put("a", modified=1))
    follower = fs.mount({STRATEGY: strategy}).follow_events()
    if strategy != "closed":
        fs.put("a.done")
    writer.close()
    assert next_event(follower) == ("completed", "a")


def test_an_overflow_of_inotify_is_followed_by_a_rescan(fs):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 200000:
        pytest.skip("this machine's inotify queue is too long to fill quickly")
    noise = [fs.open(fs.put(name)) for name in ("x", "y")]
    follower = fs.mount(SCHEDULED).follow_events()
    server = fs.freeze_server()
    for number in range(limit + 1):
        noise[number % 2].write(b".")
    fs.put("unseen-2020-01-01.log")
    os.kill(server, signal.SIGCONT)
    assert next_event(follower) == ("completed", "unseen-2020-01-01.log")


def test_without_watches_it_rescans(fs, faults):
    follower = fs.mount(SCHEDULED, env=faults(FAULT_NO_WATCHES=1)).follow_events()
    fs.put("a-2020-01-01.log")
    assert next_event(follower) == ("completed", "a-2020-01-01.log")
    assert "max_user_watches" in fs.log


def test_a_stuck_reader_and_a_hung_command_stall_nothing(fs):
    hung = {"match": "out/", STRATEGY: "published", "on.completed": ["sh", "-c", "sleep 999"]}
    follower = fs.mount({"sink.max.records": 1, "rules": [hung]}).follow_events()
    follower.send_signal(signal.SIGSTOP)
    append(fs.sink / ("long" * 45), b"x\n" * 800)
    fs.flush()
    assert len(fs.files()) == 800
    wait_for(lambda: fs.status()["commands"]["waiting"] == 800)
    fs.unmount()


def test_on_completed_runs_once_for_each_completion_with_the_name_as_text(fs):
    name = "$(touch pwned); -rf\n'a'.log"
    fs.put(name)
    config, noted = recorder(fs)
    fs.mount(config, NOON).read(name)
    wait_for(lambda: noted() == [f"{fs.path}/{name}"])
    wait_for(lambda: fs.status()["commands"]["succeeded"] == 1)
    fs.remount().clock(NOON)
    assert len(noted()) == 1
    append(fs.path / name, b"more\n")
    fs.read(name)
    wait_for(lambda: len(noted()) == 2)
    assert os.listdir(fs.source) == [name]


def test_on_completed_catches_up_with_what_fell_due_while_unmounted(fs):
    fs.put("a-2026-03-12.log")
    config, noted = recorder(fs)
    fs.mount({**SCHEDULED, **config}, NOON).clock(NOON)
    fs.unmount()
    assert noted() == []
    fs.mount({**SCHEDULED, **config}, MIDNIGHT)
    wait_for(lambda: noted() == [f"{fs.path}/a-2026-03-12.log"])


@pytest.mark.parametrize("first_try", ["exit 1", "sleep 999"])
def test_a_command_that_fails_or_hangs_is_tried_again(fs, first_try):
    fs.put("a-2020-01-01.log")
    config, noted = recorder(fs, f"if mkdir {fs.base}/tried; then {first_try}; fi")
    fs.mount({**SCHEDULED, **config, "on.completed.timeout": "1s"})
    wait_for(lambda: fs.status()["commands"]["succeeded"] == 1)
    assert len(noted()) == 1 and fs.status()["commands"]["failures"] >= 1


def test_a_command_that_a_rotation_has_given_another_file_is_run_again(fs):
    fs.put("a.1", b"first\n", 1)
    rotate = f"cd {fs.source}; mv a.1 a.2; echo second > a.1; touch -d @2 a.1"
    script = f'if mkdir {fs.base}/once; then {rotate}; fi; cat "$0" >> {fs.base}/got'
    (fs.base / "got").touch()
    fs.mount({STRATEGY: "rotated", "on.completed": ["sh", "-c", script]})
    wait_for(lambda: "first" in (fs.base / "got").read_text())


def test_a_command_may_work_through_the_mount(fs):
    fs.put("a-2020-01-01.log")
    fs.mount({**SCHEDULED, "on.completed": ["rm"]})
    wait_for(lambda: os.listdir(fs.source) == [])


def test_events_follow_a_renamed_directory_to_its_depths(fs):
    fs.put("old/a/b/first.log")
    follower = fs.mount().follow_events()
    fs.read("old/a/b/first.log")
    assert next_event(follower) == ("completed", "old/a/b/first.log")
    for before, after in [("old", "new"), ("new", "old")]:
        (fs.source / before).rename(fs.source / after)
        assert next_event(follower) == ("completed", f"{after}/a/b/first.log")


@pytest.mark.parametrize(
    "rule, sink, warning",
    [
        ({}, {"sink.destination": "rclone::memory:bucket"}, "the sink: they go to a remote store"),
        ({"match": "out/**"}, {"sink.destination": "rclone::memory:bucket"}, "a remote store"),
        ({"match": "nginx/*.log"}, {"sink.destination": "rclone::memory:bucket"}, None),
        ({}, {"sink.directory.template": "BASE/elsewhere/"}, "for the files of the sink"),
        ({"match": "sink/*.log"}, {}, "for a name in sink/"),
        ({"match": "*.log", STRATEGY: "never"}, {}, "completes no file"),
        ({"match": "out/**"}, {}, None),
    ],
)
def test_a_command_that_can_never_run_gets_a_warning(fs, rule, sink, warning):
    command = {"on.completed": ["true"], **rule}
    config = {key: value.replace("BASE", str(fs.base)) for key, value in sink.items()}
    config.update({"rules": [command]} if rule else command)
    for said in [run("settlefs", "check", fs.configure(config)).stderr, fs.mount(config).log]:
        assert ("it will never run" in said) == bool(warning), said
        assert not warning or warning in said
