"""What is owed is kept: held files, consumers that leave, and matches that change."""

import gzip
import os
import shutil
import signal
import time

import pytest
from harness import STRATEGY, need_program, run, tree, wait_for
from test_consumers import MARCH_12, OLD, backlog, mount, outbox, owed, put
from test_retention import KEEP, MAX_SIZE, WEEK, sweep

WAYS = pytest.mark.parametrize("way", ["path", "source"])


def held(fs):
    now = backlog(fs)
    return now["held_files"], now["held_bytes"], now["missed"]


def stored(fs):
    """The contents that are kept for consumers, wherever that is."""
    places = [fs.state_folder / "held", *fs.source.glob(".settlefs*")]
    return [data for place in places for data in tree(place).values() if data]


@WAYS
@pytest.mark.parametrize("then", ["status", "remount", "kill_server", "restart"])
def test_a_removed_file_stays_in_the_outbox_until_all_have_it(fs, way, then):
    put(fs, "web/a.log", b"only copy\n")
    assert list(owed(mount(fs, a={}, b={}))) == ["web/a.log"]
    shutil.rmtree(getattr(fs, way) / "web")
    getattr(fs, then)()
    wait_for(lambda: held(fs) == (1, 10, 0))
    assert "web" not in os.listdir(fs.path)
    assert owed(fs) == {"web/a.log": b"only copy\n"}
    assert os.stat(outbox(fs) / "web/a.log").st_mtime == MARCH_12
    (outbox(fs) / "web/a.log").unlink()
    assert held(fs) == (0, 0, 0) and owed(fs, "b") == {"web/a.log": b"only copy\n"}
    (outbox(fs, "b") / "web/a.log").unlink()
    wait_for(lambda: not stored(fs))


@WAYS
def test_a_file_that_is_replaced_by_a_rename_is_held(fs, way):
    put(fs, "a", b"first\n")
    put(fs, "b", b"second\n")
    assert len(owed(mount(fs))) == 2
    os.rename(getattr(fs, way) / "b", getattr(fs, way) / "a")
    wait_for(lambda: sorted(owed(fs).values()) == [b"first\n", b"second\n"])


@WAYS
def test_logrotates_count_loses_no_day_in_an_outage(fs, way):
    archive, top = fs.base / "archive", getattr(fs, way)
    archive.write_text("in the way")
    rules = fs.base / "logrotate.conf"
    rules.write_text(f"{top}/app.log {{\nrotate 2\ncompress\ndelaycompress\ncreate\n}}\n")
    mount(fs, {STRATEGY: "rotated"}, a={"consumer.destination": f"rclone::local:{archive}/logs"})
    for day in range(6):
        (top / "app.log").write_text(f"day {day}\n")
        os.utime(top / "app.log", (MARCH_12 + day * 86400,) * 2)
        run(need_program("logrotate"), "-f", "-s", fs.base / "rotated", rules)
        wait_for(lambda: backlog(fs)["owed_files"] == day + 1)
    archive.unlink()
    fs.flush()
    wait_for(lambda: backlog(fs)["owed_files"] == 0)
    days = [gzip.decompress(v) if k.endswith(".gz") else v for k, v in tree(archive).items()]
    assert sorted(days) == [b"day %d\n" % day for day in range(6)]
    assert held(fs) == (0, 0, 0)


@WAYS
@pytest.mark.parametrize("change", ["touch a.1", "echo late >> a.1", "mv a.1 bak", "ln a.1 keep"])
def test_an_owed_file_that_has_turned_pending_is_held_too(fs, way, change):
    put(fs, "a.1")
    assert len(owed(mount(fs, {STRATEGY: "rotated"}))) == 1
    run("sh", "-c", change, cwd=getattr(fs, way))
    owed(fs)
    run("sh", "-c", "rm *", cwd=getattr(fs, way))
    content = b"a line\n" + b"late\n" * ("late" in change)
    wait_for(lambda: list(owed(fs).values()) == [content])
    assert held(fs) == (1, len(content), 0)


@WAYS
def test_a_rotated_log_that_goes_before_its_writer_does_is_held_whole(fs, way):
    top = getattr(fs, way)
    mount(fs, {STRATEGY: "rotated"})
    writer = fs.open(top / "app.log")
    writer.write(b"one\n")
    os.rename(top / "app.log", top / "app.log.1")
    assert not owed(fs)
    os.unlink(top / "app.log.1")
    assert not owed(fs)
    writer.write(b"two\n")
    writer.close()
    assert list(wait_for(lambda: owed(fs)).values()) == [b"one\ntwo\n"]


def test_a_compressed_file_keeps_its_marker(fs):
    put(fs, "batch.csv")
    fs.put("batch.csv.done", b"")
    assert list(owed(mount(fs, {STRATEGY: "marker"}))) == ["batch.csv"]
    run("gzip", fs.source / "batch.csv")
    wait_for(lambda: list(owed(fs)) == ["batch.csv.gz"])


def test_a_wider_match_cancels_no_debt_in_a_directory_that_was_renamed(fs):
    put(fs, "new/a.log")
    assert len(owed(mount(fs, a={"match": ["new/*.log"]}))) == 1
    os.rename(fs.source / "new", fs.source / "old")
    assert list(owed(fs)) == ["old/a.log"]
    fs.reload({**OLD, "consumers": {"a": {"match": ["new/*.log", "more/**"]}}})
    assert list(owed(fs)) == ["old/a.log"] and backlog(fs)["owed_files"] == 1


def test_more_files_are_held_than_there_are_descriptors(fs):
    for number in range(600):
        put(fs, f"logs/{number}", b"%d\n" % number)
    fs.mount({**OLD, "consumers": {"a": {}}}, wrapper=["prlimit", "--nofile=256"])
    wait_for(lambda: backlog(fs)["owed_files"] == 600)
    shutil.rmtree(fs.source / "logs")
    wait_for(lambda: held(fs)[0] + held(fs)[2] == 600)
    assert owed(fs) == {f"logs/{number}": b"%d\n" % number for number in range(600)}


@WAYS
def test_held_files_leave_the_last_tenth_of_the_disk(fs, way):
    fs.mount_disk(fs.source, megabytes=32, mkfs=["-m0"])
    for number in range(4):
        fs.put(f"day{number}", bytes([number]) * (2 << 20), MARCH_12 + number)
    mount(fs)
    wait_for(lambda: backlog(fs)["owed_files"] == 4)
    free = os.statvfs(fs.source).f_bavail
    for number in range(4):
        (fs.path / f"day{number}" if way == "path" else fs.source / f"day{number}").unlink()
    wait_for(lambda: held(fs)[0] == 4 and len(stored(fs)) == 4)
    wait_for(lambda: os.statvfs(fs.source).f_bavail > free * 0.97)  # the originals are freed
    disk = os.statvfs(fs.source)
    spare = (disk.f_bavail - disk.f_blocks // 10) * disk.f_frsize
    with open(fs.source / "live", "wb") as live:
        os.posix_fallocate(live.fileno(), 0, spare + (1 << 20))
        wait_for(lambda: held(fs)[2] == 1)
        assert "day0 was removed, and its disk is too full" in fs.log
        assert list(owed(fs)) == ["day1", "day2", "day3"]


def test_a_consumer_that_leaves_is_owed_its_files_until_it_is_forgotten(fs):
    file = fs.put("app.log.1", modified=MARCH_12)
    other = fs.put("other.1", modified=MARCH_12 + 60)
    assert len(owed(mount(fs, {STRATEGY: "rotated"}, a={"match": "app*"}))) == 1
    fs.configure(WEEK)
    assert "forget" in run("settlefs", "reload", fs.path).stderr
    wait_for(lambda: not other.exists())
    fs.last_mount = ((WEEK,), {})
    fs.remount()
    assert file.exists() and backlog(fs)["owed_files"] == 1
    assert "forget" in run("settlefs", "status", fs.path).stdout
    assert "no consumer named b" in run("settlefs", "forget", fs.path, "b", status=1).stderr
    run("settlefs", "forget", fs.path, "a")
    wait_for(lambda: not file.exists())
    assert not fs.status().get("consumers")


def test_what_completes_while_a_consumer_is_commented_out_waits_for_it(fs):
    first = fs.put("app.log.2", modified=MARCH_12 - 60)
    (name,) = owed(mount(fs, {STRATEGY: "rotated"}))
    (outbox(fs) / name).unlink()
    fs.reload({STRATEGY: "rotated"})
    put(fs, "web.log.1", b"new\n", MARCH_12 - 120)
    fs.reload(WEEK)
    wait_for(lambda: not first.exists())
    fs.reload({**WEEK, "consumers": {"a": {}}})
    assert list(owed(fs).values()) == [b"new\n"]


def test_a_consumer_in_the_configuration_cannot_be_forgotten(fs):
    put(fs, "a.log")
    mount(fs)
    assert "take it out" in run("settlefs", "forget", fs.path, "a", status=1).stderr
    assert list(owed(fs)) == ["a.log"]


def test_a_match_covers_rotated_names_and_an_exception_does_not(fs):
    for name in ("app.log.1", "app.log-20260311", "skip.log.1", "other.txt.1"):
        put(fs, name)
    put(fs, "x.log.gz", gzip.compress(b"x\n"))
    mount(fs, a={"match": ["*.log", "!skip.log"]})
    assert len(owed(fs)) == 4 and not any("other" in name for name in owed(fs))


def test_a_changed_match_cancels_only_what_it_leaves_out(fs):
    put(fs, "a.log")
    put(fs, "b.csv")
    assert len(owed(mount(fs, a={"match": ["*.log", "*.csv"]}))) == 2
    os.rename(fs.source / "a.log", fs.source / "a.kept")
    assert len(owed(fs)) == 2
    fs.reload({**OLD, "consumers": {"a": {"match": ["*.log", "*.json"]}}})
    wait_for(lambda: list(owed(fs)) == ["a.kept"])


def test_a_changed_match_reaches_held_files_too(fs):
    put(fs, "a.log", b"a\n")
    put(fs, "b.csv", b"b\n")
    assert len(owed(mount(fs, a={"match": ["*.log", "*.csv"]}))) == 2
    for name in ("a.log", "b.csv"):
        (fs.source / name).unlink()
    wait_for(lambda: held(fs)[0] == 2)
    fs.reload({**OLD, "consumers": {"a": {"match": ["*.log"]}}})
    wait_for(lambda: held(fs)[0] == 1)
    assert owed(fs) == {"a.log": b"a\n"}


def test_a_sparse_file_counts_for_its_blocks(fs):
    others = [fs.put(f"app.log.{number}", modified=MARCH_12 - number) for number in (1, 2)]
    os.truncate(fs.put("lastlog.1"), 2 << 30)
    sweep(
        fs.mount({STRATEGY: "rotated", MAX_SIZE: "1MiB", "rules": [{"match": "bait*", KEEP: "1d"}]})
    )
    assert all(file.exists() for file in others)


def test_a_time_in_the_future_counts_as_when_it_was_first_seen(fs):
    file = fs.put("app.log.1", modified=time.time() + 10 * 365 * 86400)
    fs.mount({STRATEGY: "idle", "completion.idle.timeout": "1s", KEEP: "1s"})
    wait_for(lambda: not file.exists())


def test_a_marker_goes_with_its_file_and_completes_no_later_one(fs):
    config = {STRATEGY: "marker", KEEP: "1d"}
    file = fs.put("batch.csv", modified=MARCH_12)
    marker = fs.put("batch.csv.done", b"", MARCH_12)
    fs.mount(config)
    wait_for(lambda: not file.exists() and not marker.exists())
    fs.put("late.csv.done", b"", MARCH_12)
    fs.put("late.csv")
    assert fs.state("late.csv") == "PENDING"
    writer = fs.open(fs.path / "late.csv")
    os.utime(fs.source / "late.csv.done")
    assert fs.state("late.csv") == "PENDING"
    writer.close()
    wait_for(lambda: fs.attribute("late.csv", "state") == "COMPLETED")


def test_retention_leaves_a_file_that_has_just_been_renamed(fs):
    fs.put("app.log", modified=MARCH_12)
    sweep(fs.mount(WEEK))
    os.rename(fs.source / "app.log", fs.source / "app.log.1")
    renamed = time.monotonic()
    wait_for(lambda: not (fs.source / "app.log.1").exists())
    assert time.monotonic() - renamed > 4.9


@pytest.mark.parametrize("had_it", [False, True])
def test_a_file_that_grows_and_is_compressed_unseen_is_owed_once_as_it_now_is(fs, had_it):
    put(fs, "app.log.1", b"one\n")
    (name,) = owed(mount(fs, a={}, b={}))
    if had_it:
        (outbox(fs) / name).unlink()
    server = fs.freeze_server()
    fs.put("app.log.1", b"one\ntwo\n", MARCH_12 + 60)
    fs.put("app.log.2.gz", gzip.compress(b"one\ntwo\n"), MARCH_12 + 60)
    (fs.source / "app.log.1").unlink()
    os.kill(server, signal.SIGCONT)
    fs.flush()
    for consumer in "ab":
        wait_for(lambda: len(owed(fs, consumer)) == 1)
        ((name, data),) = owed(fs, consumer).items()
        assert (gzip.decompress(data) if name.endswith(".gz") else data) == b"one\ntwo\n"
        (outbox(fs, consumer) / name).unlink()
    wait_for(lambda: stored(fs) == [])
    assert owed(fs, "a") == owed(fs, "b") == {}
