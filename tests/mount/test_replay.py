"""Records that were set aside: settlefs errors and settlefs replay."""

import json
import os
import random
from collections import Counter

import pytest
from harness import BY_FIELD, NOON, TEMPLATE, append, json_lines, run, wait_for
from servers import services
from test_crashes import FAULTS, each_fault

OLD = b'{"t":"2020-01-02T03:04:05Z"}\n'
GERMAN = [b'{"t":"0%d.03.2026 10:00"}\n' % day for day in (1, 2, 2)]
MENDED = {**BY_FIELD, "sink.time.format": "dd.MM.yyyy HH:mm"}
REPLAYED = [("out/2026-03-01-10/f_*", GERMAN[0]), ("out/2026-03-02-10/f_*", GERMAN[1] * 2)]


def groups(fs):
    fs.flush()
    return json_lines(run("settlefs", "errors", "--json", fs.path).stdout)


def aside(fs):
    return [file for group in groups(fs) for file in group["files"]]


def test_each_origin_and_cause_has_its_own_file_and_count(fs):
    fs.mount({**BY_FIELD, "sinks": {"a": {}, "b": {}}}, NOON)
    append(fs.sink / "a/f", b"".join(GERMAN) + OLD + b"{}\n" * 500)
    append(fs.sink / "b/f", b"{}\n")
    found = groups(fs)
    assert [(g["origin"], g["records"], len(g["files"])) for g in found] == [
        ("a/f", 500, 1),
        ("a/f", 3, 1),
        ("a/f", 1, 1),
        ("b/f", 1, 1),
    ]
    assert found[0]["cause"] == "it has no value for the field /t"
    for group in found:
        for key in ("origin", "cause"):
            assert os.getxattr(group["files"][0], f"user.sink.{key}").decode() == group[key]


def test_a_replay_goes_by_todays_settings_and_accepts_late_records(fs):
    append(fs.mount(BY_FIELD, NOON).sink / "f", b"".join(GERMAN))
    files, before = aside(fs), fs.files()
    fs.reload(MENDED)
    plan = json_lines(run("settlefs", "replay", "--dry-run", "--json", *files).stdout)
    assert [(place["directory"], place["records"]) for place in plan] == [
        ("out/2026-03-01-10", 1),
        ("out/2026-03-02-10", 2),
    ]
    assert fs.files() == before
    run("settlefs", "replay", *files)
    assert not os.path.exists(files[0]) and groups(fs) == [] and fs.output() == REPLAYED
    assert "No such file" in run("settlefs", "replay", *files, status=1).stderr


def test_no_consumer_misses_a_file_that_was_replayed(fs):
    consumers = {"consumers": {"c": {}}}
    append(fs.mount({**BY_FIELD, **consumers}, NOON).sink / "f", b"".join(GERMAN))
    append(fs.sink / "g", b"junk\n")
    replayed, deleted = sorted(aside(fs))
    assert fs.status()["consumers"]["c"]["owed_files"] == 2
    fs.reload({**MENDED, **consumers})
    run("settlefs", "replay", replayed)
    fs.flush()
    os.unlink(fs.source / os.path.relpath(deleted, fs.path))
    wait_for(lambda: fs.status()["consumers"]["c"]["held_files"] > 0)
    account = fs.status()["consumers"]["c"]
    assert (account["missed"], account["held_files"], account["owed_files"]) == (0, 1, 3)


def test_what_is_still_wrong_is_set_aside_again_once(fs):
    append(fs.mount(BY_FIELD, NOON).sink / "f", b"junk\n")
    run("settlefs", "replay", *aside(fs))
    fs.flush()
    assert fs.output() == [("errors/2026-03-12/f_*", b"junk\n")]


@pytest.mark.parametrize("column", ["k", "missing"])
def test_rows_come_back_under_their_header_with_their_attributes(fs, column):
    template = "out/${record:attribute('x')}/${record:value('/%s')}"
    fs.mount({TEMPLATE: template % column + "${record:attribute('unset')}"}, NOON)
    with open(fs.sink / "f.csv", "wb", 0) as file:
        os.setxattr(file.fileno(), "user.x", b"X")
        file.write(b"n;k\n1;a\n")
    files = aside(fs)
    fs.reload({TEMPLATE: template % "k"})
    run("settlefs", "replay", *files)
    fs.flush()
    assert fs.output() == [("out/X/a/f_*.csv", b"n;k\n1;a\n")]


def test_a_file_with_no_label_needs_a_name(fs):
    fs.put("errors/2026-03-01/old", b"".join(GERMAN))
    [group] = groups(fs.mount(MENDED, NOON))
    assert (group["origin"], group["records"]) == (None, 3)
    assert "--name" in run("settlefs", "replay", *group["files"], status=1).stderr
    run("settlefs", "replay", "--name", "f", fs.source / "errors/2026-03-01/old")
    fs.flush()
    assert fs.output() == REPLAYED


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_each_call_of_a_replay(new_fs, faults, fault):
    for fs, env in each_fault(new_fs, faults, "backlog", fault, many=fault != "kill"):
        file = fs.put("errors/2026-03-01/f", b"".join(GERMAN))
        os.setxattr(file, "user.sink.origin", b"f")
        if fs.try_mount(MENDED, NOON, env=env):
            run("settlefs", "replay", file, status=None)
            fs.daemon.terminate()
            fs.reap()
        run("settlefs", "replay", fs.mount(MENDED, NOON).path / "errors/2026-03-01/f", status=None)
        wait_for(lambda: not file.exists())
        fs.flush()
        assert b"".join(fs.files("out").values()) == b"".join(GERMAN), fs.log
        assert fs.files("errors") == {}


@pytest.mark.services
def test_duckdb_reads_a_lake_exactly_before_and_after_a_replay(fs):
    duckdb = services() / "duckdb/bin/duckdb"
    values = ["a b", "a=b", "x/y", "50%", "%2F", "..", "é#?", "it's", "a\nb", "[1]*", None, ...]
    generator = random.Random(1)
    rows = [(n, f"2026-03-0{1 + n % 3}", generator.choice(values)) for n in range(900)]

    def records(part, time):
        return [
            {"n": n, "t": time(day), **({} if key is ... else {"key": key})}
            for n, day, key in rows[part::3]
        ]

    def lake():
        fs.flush()
        table = f"read_json('{fs.view}/lake/*/*/*.json', hive_partitioning = true)"
        query = f"SET autoinstall_known_extensions = false; SELECT n, day::TEXT d, k FROM {table}"
        found = json.loads(run(duckdb, "-json", "-c", query).stdout)
        return Counter((row["n"], row["d"], row["k"]) for row in found)

    def expected(wanted):
        return Counter((n, day, None if key is ... else key) for n, day, key in wanted)

    def config(field):
        key = "${record:valueOrDefault('/key', '')}"
        return {
            TEMPLATE: "lake/day=${YYYY()}-${MM()}-${DD()}/k=" + key,
            "sink.late.record.action": "accept",
            "sink.files.suffix": "json",
            **BY_FIELD,
            "sinks": {"export": {"sink.time.basis": "${record:value('/%s')}" % field}},
        }

    fs.mount(config("time"), NOON)
    logger = "import logging, sys; logging.basicConfig(filename=sys.argv[1], format='%(message)s')"
    logger += "\nfor line in sys.stdin: logging.error(line.strip())"
    lines = "".join(json.dumps(r) + "\n" for r in records(0, lambda day: day + "T10:00:00Z"))
    run("python3", "-c", logger, fs.sink / "app.log", input=lines)
    array = json.dumps(records(1, lambda day: day + " 10:00:00 CET"), indent=1)
    fs.shell("gzip > sink/dump.json.gz", input=array)
    (fs.base / "in.json").write_text(json.dumps(records(2, str)))
    run(duckdb, "-c", f"COPY (FROM '{fs.base}/in.json') TO '{fs.sink}/export/part.json'")

    assert lake() == expected(rows[0::3] + rows[1::3])
    assert [(g["origin"], g["records"]) for g in groups(fs)] == [("export/part.json", 300)]
    fs.reload(config("t"))
    run("settlefs", "replay", *aside(fs))
    assert lake() == expected(rows) and groups(fs) == []
