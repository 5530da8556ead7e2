"""What 0.1.0 left behind opens whole, and what was written against it works."""

import contextlib
import gzip
import itertools
import json
import os
import re
import sqlite3
import subprocess

import pytest
from harness import (
    FLAT,
    NOON,
    STRATEGY,
    anonymous,
    append,
    json_lines,
    run,
    tree,
    wait_for,
)
from servers import services

pytestmark = pytest.mark.services


def old():
    return services() / "release-0.1.0"


def mount_old(fs, config, env=None):
    return fs.mount(config, NOON, env={**(env or {}), "PATH": f"{old()}:{os.environ['PATH']}"})


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_state_folder_of_format_1_after_a_crash(fs, rebooted):
    config = {**FLAT, "sink.record.start.pattern": "^R"}
    far = {"sink.destination": f"rclone::local:{fs.base}/blocked/store"}
    config["sinks"] = {"packed": {"sink.compression": "gzip"}, "far": far}
    fs.put("../blocked", b"a file in the store's way")
    for name in ("read", "half", "held"):
        fs.put(name, b"0123456789")
    assert "server_pid" not in mount_old(fs, config).status()
    fs.shell(
        """cat read held; head -c 4 half; setfattr -n user.completion.override -v PENDING held
        mkdir -m 700 sink/own; echo R-final > sink/final; echo R-queued > sink/far/q
        echo R-open >> sink/packed/p"""
    )
    writer = fs.open(fs.sink / "f")
    writer.write(b"R-written\nR-held\n more\n")
    os.fsync(writer.fileno())
    fs.open(fs.sink / "whole").write(b"\0half")
    wait_for(lambda: fs.status()["uploads"]["failures"] and saved_rows(fs) >= 4)
    fs.crash()
    if rebooted:
        fs.pretend_reboot()
    (fs.base / "blocked").unlink()

    fs.mount({**config, STRATEGY: "eof", "consumers": {"a": {}}}, NOON).flush()
    assert [fs.state(name) for name in ("read", "half", "held")] == ["COMPLETED", *["PENDING"] * 2]
    assert fs.offset("half") == 4 and (fs.sink / "own").stat().st_mode & 0o777 == 0o700
    shown = anonymous(tree(fs.view))
    assert [(n, gzip.decompress(data) if n.endswith(".gz") else data) for n, data in shown] == [
        ("errors/2026-03-12/whole", b"\0half"),
        ("out/f_*", b"R-written\n"),
        ("out/f_*", b"R-held\n more\n"),
        ("out/final_*", b"R-final\n"),
        ("out/p_*.gz", b"R-open\n"),
        ("read", b"0123456789"),
    ]
    assert tree(fs.path / ".outbox/a") == tree(fs.view)
    assert anonymous(tree(fs.base / "blocked/store")) == [("out/q_*", b"R-queued\n")]


def saved_rows(fs):
    with contextlib.closing(sqlite3.connect(fs.state_folder / "state.db")) as database:
        return database.execute("SELECT count(*) FROM files").fetchone()[0]


def test_an_output_that_was_half_closed(new_fs):
    faults = new_fs().base / "faults.so"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", old() / "tests/tools/faults.c", "-o", faults)
    config = {**FLAT, "sink.compression": "gzip"}
    for call in itertools.count(1, 2):
        fs = new_fs()
        kill = {"FAULT_THREADS": "close,compress", "FAULT_AT": call, "FAULT_ERRNO": 0}
        append(mount_old(fs, config, {"LD_PRELOAD": faults, **kill}).sink / "f", b"one\n")
        fs.daemon.terminate()
        fs.reap()
        files = anonymous(fs.mount(config, NOON).files())
        assert [(name, gzip.decompress(data)) for name, data in files] == [("out/f_*.gz", b"one\n")]
        fs.close()
        if "fault injected" not in fs.log:
            assert call > 5
            return


def test_a_plug_in_built_against_its_header_loads(fs):
    plugin = fs.base / "old.so"
    source = old() / "examples/plugin/csv_trailer.c"
    run("cc", "-shared", "-fPIC", "-I", old() / "include", source, "-o", plugin)
    fs.put("open.csv", b"a,b\n")
    fs.put("done.csv", b"a,b\nTRAILER,1\n")
    fs.mount({STRATEGY: str(plugin)})
    assert (fs.state("open.csv"), fs.state("done.csv")) == ("PENDING", "COMPLETED")


def shape(value):
    """With the types of its values in their place."""
    if isinstance(value, dict):
        return {(key, *rest) for key, member in value.items() for rest in shape(member)}
    if isinstance(value, list):
        return {("[]", *rest) for member in value for rest in shape(member)}
    return {(type(value).__name__,)}


def test_its_example_configurations_give_the_same_answers():
    files = list((old() / "examples").glob("*/*.json"))
    line = '192.0.2.1 - - [12/Mar/2026:11:30:00 +0000] "GET / HTTP/1.1" 200 1\n'
    assert len(files) >= 10
    for file, words in itertools.product(
        files, [["explain", "app-2026-03-11.log", "logs-2026-W10.log"], ["route"]]
    ):
        before, now = (
            json_lines(
                run(
                    program, *words, "--json", "-c", file, "--at", NOON, input=line, status=None
                ).stdout
            )
            for program in (old() / "settlefs", "settlefs")
        )
        assert before and len(before) == len(now), file
        assert all(a.items() <= b.items() for a, b in zip(before, now)), (file, before, now)


def test_its_json_fields_and_metrics_are_still_there(new_fs):
    def ask(fs, program):
        fs.put("a")
        follower = fs.spawn(program, "events", fs.path, stdout=subprocess.PIPE)
        fs.opened.append(follower.stdout)
        wait_for(lambda: fs.status()["followers"] == 1)
        fs.shell("cat a; echo open >> sink/f")
        fs.wait_for_records(1)
        commands = [["status", fs.path], ["ls", fs.path / "a"], ["check", fs.config_file]]
        answers = [json_lines(run(program, *words, "--json").stdout) for words in commands]
        answers.append(json.loads(follower.stdout.readline()))
        metrics = run(program, "status", "--prometheus", fs.path).stdout.replace(str(fs.path), "")
        names = {line.rsplit(" ", 1)[0] for line in metrics.splitlines() if "# HELP" not in line}
        return [shape(answer) for answer in answers] + [names, set(re.findall("# TYPE.*", metrics))]

    before = ask(mount_old(new_fs(), FLAT), old() / "settlefs")
    now = ask(new_fs().mount(FLAT, NOON), "settlefs")
    assert all(before) and [a - b for a, b in zip(before, now)] == [set()] * len(before)
