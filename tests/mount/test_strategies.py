"""The built-in strategies and rules."""

import mmap
import os
import time
from datetime import datetime, timedelta

import pytest
from harness import EXAMPLES, NOON, STRATEGY, append, need_program, need_root, run, wait_for

NOON_SECONDS = datetime.fromisoformat(NOON).timestamp()


@pytest.mark.parametrize(
    "example, name, due",
    [
        ("daily", "log-2026-03-25.log", "2026-03-26T01:00:00+01:00"),
        ("legacy-daily", "log-2026-03-10.log", "2026-03-11T01:00:00+01:00"),
        ("weekly", "report-2026-W11.log", "2026-03-16T06:00:00+01:00"),
        ("weekly-sunday", "report-2026-W11.log", "2026-03-15T06:00:00+01:00"),
        ("monthly", "export-2026-03.log", "2026-04-01T02:00:00+02:00"),
    ],
)
def test_each_file_pulse_example_flips_at_its_second(fs, example, name, due):
    fs.put(name)
    before = (datetime.fromisoformat(due) - timedelta(milliseconds=1)).isoformat()
    fs.mount(EXAMPLES / f"file-pulse/{example}.json", before, env={"TZ": "Europe/Paris"})
    fs.read(name)
    assert (fs.state(name), fs.attribute(name, "due")) == ("PENDING", due)
    fs.clock(due)
    assert (fs.state(name), fs.attribute(name, "due")) == ("COMPLETED", due)
    fs.clock(before)
    assert fs.state(name) == "PENDING"
    assert fs.log.count("deprecated") == (example == "legacy-daily")


def test_the_eof_example(fs):
    fs.put("a.log")
    fs.mount(EXAMPLES / "file-pulse/eof.json").read("a.log")
    assert (fs.state("a.log"), fs.attribute("a.log", "strategy")) == ("COMPLETED", "eof")


def test_scheduled_judges_odd_dates(fs):
    expected = {
        "app-2026-03-11.log": "COMPLETED",
        "2026-03-11/app.log": "COMPLETED",
        "app-2030-01-01.log": "PENDING",
        "_tmp_app-2020-01-01.log": "PENDING",
        "app-2026-02-30.log": "INVALID",
        "app.log": "INVALID",
    }
    for name in expected:
        fs.put(name)
    fs.mount({STRATEGY: "scheduled"}, NOON)
    assert {name: fs.state(name) for name in expected} == expected


def test_hourly(fs):
    fs.put("app-2026031211.log")
    schedule = {"period": "hourly", "time": "00:05", "date.pattern": r"\D*(\d+).*"}
    config = {f"completion.schedule.{key}": value for key, value in schedule.items()}
    fs.mount(
        {STRATEGY: "scheduled", "completion.schedule.date.format": "yyyyMMddHH", **config}, NOON
    )
    assert fs.attribute("app-2026031211.log", "due") == "2026-03-12T12:05:00+00:00"


def test_a_pattern_that_backtracks_without_end_gives_invalid(fs):
    name = "a" * 200 + "!b"
    fs.put(name)
    fs.mount({STRATEGY: "scheduled", "completion.schedule.date.pattern": "((?:a+)+)b"})
    assert fs.state(name) == "INVALID"
    assert "match limit" in fs.attribute(name, "reason")


def test_idle(fs):
    path = fs.put("a.log", modified=NOON_SECONDS)
    fs.mount({STRATEGY: "idle", "completion.idle.timeout": "5m"}, "2026-03-12T12:04:59Z")
    assert fs.state("a.log") == "PENDING"
    fs.clock("2026-03-12T12:05:00Z")
    assert fs.state("a.log") == "COMPLETED"
    os.utime(path, (NOON_SECONDS + 1,) * 2)
    assert fs.state("a.log") == "PENDING"


def test_idle_on_the_real_clock(fs):
    fs.put("a.log", modified=time.time() - 59.5)
    run("settlefs", "wait", "--timeout", "20", fs.mount({STRATEGY: "idle"}).path / "a.log")
    assert fs.state("a.log") == "COMPLETED"


@pytest.mark.passthrough
@pytest.mark.parametrize("where", ["path", "source"])
def test_closed_sees_writers_and_their_mappings(fs, where):
    fs.put("a.log")
    path = getattr(fs.mount({STRATEGY: "closed"}), where) / "a.log"
    fs.open(path, "rb")
    assert fs.state("a.log") == "COMPLETED"
    writer = fs.open(path, "r+b")
    assert fs.state("a.log") == "PENDING"
    mapped = mmap.mmap(writer.fileno(), 0)
    writer.close()
    assert fs.state("a.log") == "PENDING"
    mapped.close()
    assert fs.state("a.log") == "COMPLETED"


def test_closed_does_not_disturb_a_writer_underneath(fs):
    path = fs.put("a.log", b"")
    fs.mount({STRATEGY: "closed"})
    writer = fs.spawn("bash", "-ec", f"for n in {{1..3000}}; do echo x >> {path}; done")
    while writer.poll() is None:
        fs.attribute("a.log", "state")
    assert (writer.wait(), fs.read("a.log")) == (0, b"x\n" * 3000)


def test_closed_is_invalid_where_writers_cannot_be_known(fs):
    need_root()
    run("chown", "-R", "nobody:", fs.base)
    fs.put("roots.log")
    fs.mount({STRATEGY: "closed"}, user="nobody")
    assert "INVALID" in run("settlefs", "ls", fs.path, user="nobody").stdout


@pytest.mark.parametrize("setting, marker", [(None, "a.csv.done"), ("_SUCCESS", "_SUCCESS")])
def test_marker(fs, setting, marker):
    fs.put("d/a.csv")
    fs.put(marker)
    fs.mount({STRATEGY: "marker", **({"completion.marker.name": setting} if setting else {})})
    assert fs.state("d/a.csv") == "PENDING"
    path = fs.put(f"d/{marker}")
    assert (fs.state("d/a.csv"), fs.state(f"d/{marker}")) == ("COMPLETED", "PENDING")
    path.unlink()
    assert fs.state("d/a.csv") == "PENDING"


def test_superseded_by_series_and_rule(fs):
    for modified, name in enumerate(["web-1.log", "db-1.log", "web-2.log", "web-notes.txt"]):
        fs.put(name, modified=modified)
    rule = {"match": "*.log", STRATEGY: "superseded", "completion.series.pattern": r"^(\w+)-"}
    assert os.listdir(fs.mount({"rules": [rule]}).view) == ["web-1.log"]
    fs.put("web-1.log", b"written again\n", modified=4)
    assert os.listdir(fs.view) == []
    append(fs.source / "web-2.log", b"still live\n")
    assert os.listdir(fs.view) == ["web-1.log"]
    (fs.source / "web-1.log").unlink()
    assert fs.state("web-2.log") == "PENDING"


@pytest.mark.parametrize("strategy, halfway", [("all", "PENDING"), ("any", "COMPLETED")])
def test_all_and_any(fs, strategy, halfway):
    read, unread = "read-2026-03-12.log", "unread-2026-03-12.log"
    fs.put(read)
    fs.put(unread)
    fs.mount({STRATEGY: strategy, "completion.strategies": ["eof", "scheduled"]}, NOON).read(read)
    assert (fs.state(read), fs.state(unread)) == (halfway, "PENDING")
    fs.clock("2026-03-13T00:01:00Z")
    assert (fs.state(read), fs.state(unread)) == ("COMPLETED", halfway)


def test_the_first_matching_rule_wins_and_inherits(fs):
    expected = {"nginx/keep.log": "eof", "nginx/a.log": "idle", "x/nginx/a.log": "closed"}
    for name in expected:
        fs.put(name, modified=NOON_SECONDS)
    rules = [{"match": "keep.*", STRATEGY: "eof"}, {"match": "nginx/*.log", STRATEGY: "idle"}]
    fs.mount({STRATEGY: "closed", "completion.idle.timeout": "1h", "rules": rules})
    assert {name: fs.attribute(name, "strategy") for name in expected} == expected
    assert fs.attribute("nginx/a.log", "due") == "2026-03-12T13:00:00+00:00"


def test_sink_output_is_judged_by_published_unless_a_rule_matches(fs):
    fs.mount({"rules": [{"match": "ruled_*", STRATEGY: "eof"}]}, NOON)
    fs.shell("echo a > sink/plain; echo b > sink/ruled; echo c >> sink/open")
    temporary, plain, ruled = fs.files()
    fs.read(temporary)
    assert [fs.state(name) for name in (temporary, plain, ruled)] == [
        "PENDING",
        "COMPLETED",
        "PENDING",
    ]
    assert fs.remount().attribute(plain, "strategy") == "published"
    append(fs.path / plain, b"tampered\n")
    wait_for(lambda: not (fs.view / plain).exists())


@pytest.mark.parametrize("how", ["create", "copytruncate", "create\ndateext", "create\ncompress"])
def test_superseded_never_completes_the_live_log(fs, how):
    live = fs.put("app.log", modified=1)
    fs.mount({STRATEGY: "superseded"})
    (fs.base / "rotate.conf").write_text(f"{live} {{\nrotate 2\n{how}\n}}\n")
    run(need_program("logrotate"), "-f", "-s", fs.base / "rotated", fs.base / "rotate.conf")
    (old,) = set(fs.source.iterdir()) - {live}
    for script in ['echo late >> "$0"', 'touch "$0"', 'cp "$0" ../x; rm "$0"; cp ../x "$0"']:
        run("sh", "-ec", script, old, cwd=fs.source)
        assert fs.state("app.log") == "PENDING"
    os.utime(live, (time.time() + 1,) * 2)
    wait_for(lambda: os.listdir(fs.view) == [old.name])


def test_a_rule_with_no_strategy_leaves_the_output_completed(fs):
    fs.mount({"rules": [{"match": "out/**", "on.completed": ["true"]}]}).shell("echo a > sink/a")
    assert [fs.state(name) for name in fs.files()] == ["COMPLETED"]


DATES = {"date.regex.extractor.pattern": r"(\d+-\d+-\d+)", "date.max.date": "2026-03-02"}


@pytest.mark.parametrize(
    "name, keys, kept",
    [
        ("Regex", {"regex.pattern": r"\w\.log"}, ["a.log", "d/b.log"]),
        ("IgnoreHidden", {}, ["a.log", "d/b.log", "2026-03-01", "2026-03-02"]),
        ("Size", {"minimum.size.bytes": 1, "maximum.size.bytes": 2}, ["d/b.log", ".c"]),
        ("LastModified", {"minimum.age.ms": 1000, "maximum.age.ms": 3000}, [".c"]),
        ("DateInFilename", DATES, ["2026-03-01"]),
    ],
)
def test_file_pulse_filters(fs, name, keys, kept):
    names = ["a.log", "d/b.log", ".c", "2026-03-01", "2026-03-02", ".hidden/e.log"]
    for number, path in enumerate(names):
        fs.put(path, b"x" * number, modified=NOON_SECONDS - number)
    package = "io.streamthoughts.kafka.connect.filepulse.fs.filter"
    config = {f"file.filter.{key}": value for key, value in keys.items()}
    config["fs.listing.filters"] = f"{package}.{name}FileListFilter"
    fs.mount({STRATEGY: "closed", **config}, NOON)
    assert [path for path in names if fs.state(path) == "COMPLETED"] == kept


def test_a_flat_listing_and_an_unknown_filter(fs):
    fs.put("a"), fs.put("d/b")
    listing = {"fs.listing.recursive.enabled": False, "fs.listing.filters": "com.example.Mine"}
    fs.mount({STRATEGY: "closed", **listing})
    assert (fs.state("a"), fs.state("d/b")) == ("COMPLETED", "PENDING")
    assert "recursive" in fs.attribute("d/b", "reason")
    assert "com.example.Mine" in fs.log and "widens" in fs.log


def test_superseded_sees_writes_and_new_names_in_a_directory_that_it_remembers(fs):
    for name in ["a-1.log", "a-2.log", "b-1.log"]:
        fs.put(name, modified=NOON_SECONDS)
    fs.mount({STRATEGY: "superseded", "completion.series.pattern": r"^(\w+)-"})
    wait_for(lambda: time.time() - fs.source.stat().st_ctime > 0.05)
    assert [fs.attribute(name, "state") for name in ["a-1.log", "b-1.log"]] == ["PENDING"] * 2
    append(fs.source / "a-2.log", b"more\n")
    assert fs.attribute("a-1.log", "state") == "COMPLETED"
    fs.put("b-2.log")
    assert fs.attribute("b-1.log", "state") == "COMPLETED"
