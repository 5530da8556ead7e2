"""consumer.sink: logs that stay where they are, and whose records reach a sink once."""

import gzip
import mmap
import os
import pwd
import re
import shutil
import stat
import time

import pytest
from harness import TEMPLATE, append, need_program, need_root, run, thread_statuses, tree, wait_for
from test_cat_following import Follower

OLD = 1_700_000_000


def settings(sink=None, match="logs/*.log", **top):
    return {
        "consumers": {"route": {"match": match, "consumer.sink": "web"}},
        "sinks": {"web": {TEMPLATE: "lake/${file:dir()}/${file:name()}/", **(sink or {})}},
        **top,
    }


def lines(start, end):
    return b"".join(b"line %06d\n" % number for number in range(start, end))


def routed(fs, directory="lake"):
    """Sorted, with all that has been written so far."""
    fs.flush()
    return b"".join(sorted(b"".join(fs.files(directory).values()).splitlines(True)))


def consumer(fs):
    return fs.status()["consumers"]["route"]


def test_a_growing_log_is_routed_and_left_as_it_is(fs):
    fs.mount(settings())
    log = fs.put("logs/app.log", lines(0, 3) + b"line 00")
    fs.put("logs/other.txt", b"not covered\n")
    fs.wait_for_records(3)
    wait_for(lambda: consumer(fs)["unrouted_bytes"] == 7)
    append(log, b"0003\n")
    fs.wait_for_records(4)
    assert routed(fs, "lake/logs/app.log") == routed(fs) == log.read_bytes() == lines(0, 4)
    shown = consumer(fs)
    assert (shown["kind"], shown["sink"], shown["followed_files"]) == ("sink", "web", 1)
    assert "1 files into sink/web for route" in run("settlefs", "status", fs.path).stdout


def test_adding_it_backfills_and_adding_it_again_changes_nothing(fs):
    fs.put("logs/app.log.3.gz", gzip.compress(lines(0, 10)), OLD)
    fs.put("logs/app.log.2", lines(10, 20), OLD + 1)
    fs.put("logs/app.log.2.gz", gzip.compress(lines(10, 20)), OLD + 1)
    fs.put("logs/app.log.1", lines(20, 30)[:-1], OLD + 2)
    log = fs.put("logs/app.log", lines(30, 40))
    without = {**settings(), "consumers": {}}
    fs.mount(without)
    fs.reload(settings())
    fs.wait_for_records(40)
    fs.reload(without)
    append(log, lines(40, 50))
    fs.reload(settings())
    fs.flush()
    found = [line for data in fs.files("lake/logs/app.log").values() for line in data.splitlines()]
    assert sorted(found) == lines(0, 50).splitlines()


def rename(log):
    log.rename(f"{log}.1")
    log.touch()


def compress(log):
    rename(log)
    run("gzip", f"{log}.1")


def copy_and_truncate(log):
    shutil.copyfile(log, f"{log}.1")
    os.truncate(log, 0)


def copy_and_compress(log):
    copy_and_truncate(log)
    run("gzip", f"{log}.1")


@pytest.mark.parametrize("count", [3, 1000])
@pytest.mark.parametrize("meanwhile", ["running", "killed", "unmounted"])
@pytest.mark.parametrize("rotate", [rename, compress, copy_and_truncate, copy_and_compress])
def test_each_record_comes_once_across_a_rotation(fs, rotate, meanwhile, count):
    log = fs.put("logs/app.log", lines(0, count))
    fs.mount(settings())
    fs.wait_for_records(count)
    if meanwhile == "unmounted":
        fs.unmount()
    elif meanwhile == "killed":
        fs.freeze_server()
    append(log, lines(count, 2 * count))
    rotate(log)
    append(log, lines(2 * count, 5 * count))
    if meanwhile == "unmounted":
        fs.remount()
    elif meanwhile == "killed":
        fs.kill_server()
    assert routed(fs) == lines(0, 5 * count)


def test_a_copy_that_lacks_the_last_routed_lines_repeats_nothing(fs):
    log = fs.put("logs/app.log", lines(0, 20))
    fs.mount(settings())
    fs.wait_for_records(20)
    fs.unmount()
    fs.put("logs/app.log.1", lines(0, 15))
    log.write_bytes(lines(20, 25))
    assert routed(fs.remount()) == lines(0, 25)


def test_a_writer_that_does_not_append_leaves_no_nuls_in_the_records(fs):
    fs.mount(settings())
    file = fs.open(fs.put("logs/app.log", b""), "wb")
    for start in range(0, 3000, 1000):
        copy_and_truncate(fs.source / "logs/app.log")
        file.write(lines(start, start + 1000))
        assert routed(fs) == lines(0, start + 1000)
        (fs.source / "logs/app.log.1").rename(fs.source / f"logs/app.log.{9 - start // 1000}")


def test_days_and_logs_that_hold_the_same_bytes_are_all_routed(fs):
    fs.put("logs/app.log.2.gz", gzip.compress(b"started\n"), OLD)
    fs.put("logs/app.log.1", b"started\n", OLD + 86400)
    log = fs.put("logs/app.log", b"started\n")
    fs.put("logs/other.log", b"started\n")
    fs.mount(settings())
    fs.wait_for_records(4)
    log.rename(f"{log}.0")
    log.write_bytes(b"started\n")
    assert routed(fs) == b"started\n" * 5


@pytest.mark.parametrize("killed", [False, True])
def test_the_last_lines_of_a_deleted_log_are_routed(fs, killed):
    log = fs.put("logs/app.log", lines(0, 5))
    fs.mount(settings())
    fs.wait_for_records(5)
    file = fs.open(log)
    pid = fs.freeze_server()
    file.write(lines(5, 10))
    log.unlink()
    fs.kill_server() if killed else run("kill", "-CONT", pid)
    fs.wait_for_records(10)
    file.write(lines(10, 11))
    file.close()
    wait_for(lambda: consumer(fs)["followed_files"] == 0)
    assert routed(fs) == lines(0, 11)


def test_retention_takes_what_is_routed_and_keeps_what_cannot_be(fs):
    good = fs.put("logs/app.log.1", lines(0, 5), OLD)
    damaged = fs.put("logs/app.log.2.gz", gzip.compress(lines(5, 500))[:-9], OLD)
    binary = fs.put("logs/app.log.3", bytes(range(1, 256)) + bytes(300) + b"\1", OLD)
    fs.put("logs/app.log", b"")
    fs.mount(settings(**{"retention.keep": "1s", "fs.completion.strategy.class": "idle"}))
    wait_for(lambda: not good.exists() and consumer(fs)["last_error"])
    assert routed(fs) == lines(0, 5)
    assert damaged.exists() and binary.exists() and consumer(fs)["owed_files"] == 2


def test_it_takes_neither_the_sinks_output_nor_the_sink_underneath(fs):
    fs.put("logs/app.log", lines(0, 5))
    fs.mount(settings(match="**"))
    (fs.source / "sink/web/direct.log").write_bytes(lines(5, 10))
    for _ in range(2):
        assert routed(fs) == lines(0, 10)
        wait_for(lambda: consumer(fs)["owed_files"] == 0)
        fs.remount()


def test_records_land_by_their_time_under_their_header(fs):
    sink = {TEMPLATE: "lake/${YYYY()}", "sink.time.basis": "${record:value('/t')}"}
    log = fs.put("logs/a.csv", b"n,t\n1,2019-05-01T00:00:00Z\n")
    fs.mount(settings(sink, "logs/*.csv"))
    fs.wait_for_records(1)
    fs.remount()
    append(log, b"2,2020-05-01T00:00:00Z\n")
    fs.flush()
    assert {name[:4]: data for name, data in fs.files("lake").items()} == {
        "2019": b"n,t\n1,2019-05-01T00:00:00Z\n",
        "2020": b"n,t\n2,2020-05-01T00:00:00Z\n",
    }


def test_a_record_of_several_lines_stays_whole_between_visits(fs):
    log = fs.put("logs/app.log", b"E one\n at a\nE two\n")
    fs.mount(settings({"sink.record.start.pattern": "^E", "sink.max.records": 1}))
    fs.wait_for_records(1)
    append(log, b" at b\n")
    fs.flush()
    assert sorted(fs.files("lake").values()) == [b"E one\n at a\n", b"E two\n at b\n"]


def test_records_keep_the_owner_and_the_privacy_of_their_file(fs):
    need_root()
    user = pwd.getpwnam("nobody")
    own, hidden = fs.put("logs/own.log"), fs.put("logs/closed/hidden.log")
    os.chown(own, user.pw_uid, user.pw_gid)
    own.chmod(0o640)
    hidden.parent.chmod(0o700)
    fs.mount(settings(match="logs/**"))
    fs.flush()
    found = {name.split("/")[-2]: (fs.source / "lake" / name).stat() for name in fs.files("lake")}
    assert {name: (s.st_uid, stat.S_IMODE(s.st_mode)) for name, s in found.items()} == {
        "own.log": (user.pw_uid, 0o640),
        "hidden.log": (0, 0o600),
    }
    listing = run("find", fs.source / "lake", user="nobody", status=None, cwd="/").stdout
    assert "own.log" in listing and "hidden" not in listing


def test_kills_in_the_middle_of_a_backfill_lose_and_repeat_nothing(fs):
    log = fs.put("logs/app.log", b"")
    fs.mount(settings({"sink.max.records": 5000}))
    for turn in range(8):
        append(log, lines(turn * 20000, (turn + 1) * 20000))
        time.sleep(0.015 * turn)
        fs.kill_server() if turn % 4 else (fs.crash(), fs.remount())
    assert routed(fs) == lines(0, 160000)


@pytest.mark.slow
def test_idle_logs_wake_nothing(fs):
    def switches():
        texts = thread_statuses(fs.server_pid)
        return [line for text in texts for line in text.splitlines() if "ctxt" in line]

    def rests():
        before = switches()
        time.sleep(3)
        return switches() == before

    for number in range(50):
        fs.put(f"logs/{number}x.log", lines(number, number + 1))
    assert routed(fs.mount(settings())) == lines(0, 50)
    wait_for(rests)


@pytest.mark.parametrize(
    "own, sink, message",
    [
        ({"match": "*.log", "consumer.sink": "lake"}, {}, "no sink of that name"),
        ({"consumer.sink": "web"}, {}, "needs a match"),
        ({"match": "*", "consumer.sink": "web", "consumer.command": ["true"]}, {}, "two consumers"),
        ({"match": "*", "consumer.sink": "web"}, {"sink.data.format": "whole_file"}, "whole files"),
    ],
)
def test_mistakes_are_named(fs, own, sink, message):
    assert not fs.try_mount({"consumers": {"route": own}, "sinks": {"web": sink}})
    assert message in fs.log and not tree(fs.source)


def logrotate(fs, *options):
    rules = fs.base / "rules"
    rules.write_text("\n".join([f"{fs.source}/logs/app.log {{", "rotate 9", *options, "}\n"]))
    run(need_program("logrotate"), "-f", "-s", fs.base / "rotated", rules)


def test_what_went_to_an_olddir_unseen_is_routed_and_owed(fs):
    log = fs.put("logs/app.log", lines(0, 10))
    (log.parent / "old").mkdir()
    fs.put("logs/old/other.log.1", lines(90, 99), OLD)
    config = settings(match="logs/*.log")
    config["consumers"]["shipper"] = {"match": "logs/*.log"}
    fs.mount(config).wait_for_records(10)
    fs.unmount()
    for start in (10, 20, 30):
        append(log, lines(start, start + 10))
        os.utime(log, (OLD + start,) * 2)
        logrotate(fs, "create", "olddir old", "compress", "delaycompress")
    assert routed(fs.remount()) == lines(0, 40)
    assert fs.status()["consumers"]["shipper"]["owed_files"] == 3


@pytest.mark.parametrize("count", [2, 1000])
@pytest.mark.parametrize("way", ["create", "copytruncate"])
def test_runs_with_the_same_bytes_are_routed_though_compressed_unseen(fs, way, count):
    log = fs.put("logs/app.log", b"")
    fs.mount(settings())
    for turn in range(1, 5):
        append(log, lines(0, count))
        if turn < 3:
            fs.wait_for_records(turn * count)
        wait_for(lambda: fs.put("tick").stat().st_mtime_ns > log.stat().st_mtime_ns)
        logrotate(fs, way, "compress")
        if turn < 3:
            fs.flush()
        if turn == 2:
            fs.unmount()
    assert routed(fs.remount()).count(b"\n") == 4 * count


@pytest.mark.parametrize("is_truncated", [False, True])
def test_a_copy_that_is_still_open_repeats_nothing_whatever_its_name(fs, is_truncated):
    log = fs.put("logs/app.log", lines(0, 400))
    fs.mount(settings()).wait_for_records(400)
    wait_for(lambda: fs.put("tick").stat().st_mtime > log.stat().st_mtime + 1.1)
    pid = fs.freeze_server()
    with open(fs.source / "logs/app.1.log", "wb", buffering=0) as copy:
        copy.write(log.read_bytes())
        if is_truncated:
            log.write_bytes(b"")
        run("kill", "-CONT", pid)
        assert routed(fs) == lines(0, 400)


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_short_file_that_may_be_a_copy_waits_until_that_is_known(fs, is_copy):
    log = fs.put("logs/app.log", lines(0, 3))
    fs.mount(settings()).wait_for_records(3)
    wait_for(lambda: fs.put("tick").stat().st_mtime > log.stat().st_mtime + 1.1)
    second = fs.put("logs/app.1.log", lines(0, 3))
    assert routed(fs) == lines(0, 3)
    if is_copy:
        log.write_bytes(lines(3, 4))
    else:
        append(second, lines(3, 4))
    wait_for(lambda: lines(3, 4) in routed(fs) and consumer(fs)["unrouted_bytes"] == 0)
    assert routed(fs, "lake/logs/app.log") == lines(0, 4 if is_copy else 3)
    assert routed(fs, "lake/logs/app.1.log") == (b"" if is_copy else lines(0, 4))


@pytest.mark.parametrize("idle", [1, 120])
def test_a_log_that_is_removed_through_the_mount_at_once_is_routed(fs, idle):
    """Also when idle logs have all the descriptors that a user gets for them."""
    for number in range(idle):
        fs.put(f"logs/idle{number}.log", lines(number, number + 1))
    fs.mount(settings(), wrapper=["prlimit", "--nofile=1024"]).wait_for_records(idle)
    for number in range(idle, idle + 40):
        log = fs.path / f"logs/job{number}.log"
        log.write_bytes(lines(number, number + 1)[:-1])
        log.unlink()
    fs.wait_for_records(idle + 40)
    assert sorted(re.findall(rb"line \d+", routed(fs))) == lines(0, idle + 40).splitlines()
    wait_for(lambda: consumer(fs)["followed_files"] == idle)


def test_a_plain_copy_that_is_seen_after_its_archive_passes_for_no_later_day(fs):
    packed = fs.put("logs/app.log.1.gz", gzip.compress(lines(0, 2)), OLD)
    fs.mount(settings()).wait_for_records(2)
    plain = fs.put("copy", lines(0, 2), OLD).rename(packed.with_suffix(""))
    assert routed(fs) == lines(0, 2)
    fs.unmount()
    plain.unlink()
    packed.rename(packed.with_name("app.log.2.gz"))
    fs.put("logs/app.log.1.gz", gzip.compress(lines(0, 2)), OLD + 86400)
    assert routed(fs.remount()).count(b"\n") == 4


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_copy_of_a_file_that_went_on_growing_repeats_nothing(fs, is_deleted):
    log = fs.put("logs/app.log", lines(0, 10))
    fs.mount(settings()).wait_for_records(10)
    file = fs.open(log)
    rename(log)
    packed = fs.base / "packed"
    packed.write_bytes(gzip.compress(lines(0, 10)))
    file.write(lines(10, 20))
    fs.wait_for_records(20)
    if is_deleted:
        os.unlink(f"{log}.1")
    packed.rename(f"{log}.1.gz")
    assert routed(fs) == lines(0, 20)


def test_an_empty_archive_is_acknowledged(fs):
    fs.put("logs/app.log.1.gz", gzip.compress(b""), OLD)
    fs.put("logs/app.log", lines(0, 5))
    run("settlefs", "flush", "--timeout", "20s", fs.mount(settings()).path)
    assert routed(fs) == lines(0, 5) and consumer(fs)["acknowledged"] == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_get_the_header_of_the_file_before_them(fs, encoding):
    sink = {TEMPLATE: "lake/", "sink.time.basis": "${record:value('/t')}"}
    rows = [f"{number},2020-05-01T00:00:00Z\n" for number in range(6)]
    for number, row in enumerate(rows):
        text = "n,t\n" * (number == 0) + row
        fs.put(f"logs/a.csv.{6 - number}", text.encode(encoding), OLD + number)
    fs.mount(settings(sink, "logs/*.csv")).flush()
    found = [line for data in fs.files("lake").values() for line in data.decode().splitlines(True)]
    assert sorted(set(found)) == [*rows, "n,t\n"] and not fs.files("errors")


def test_a_file_that_was_rotated_on_before_it_was_offered_is_not_missed(fs):
    log = fs.put("logs/app.log", lines(0, 5))
    fs.mount(settings()).wait_for_records(5)
    logrotate(fs, "create", "compress", "delaycompress")
    append(log, lines(5, 10))
    fs.flush()
    fs.unmount()
    logrotate(fs, "create", "compress", "delaycompress")
    assert routed(fs.remount()) == lines(0, 10) and consumer(fs)["missed"] == 0


def test_flush_names_a_file_that_cannot_be_routed(fs):
    fs.put("logs/app.log.1.gz", gzip.compress(lines(0, 500))[:-9], OLD)
    fs.mount(settings())
    wait_for(lambda: consumer(fs)["last_error"])
    assert "app.log.1.gz" in run("settlefs", "flush", "--timeout", "1s", fs.path, status=1).stderr


def test_a_mapped_log_is_followed_as_its_room_fills(fs):
    log = fs.put("logs/app.log", b"")
    fs.mount(settings())
    follower = Follower(fs, log)
    file = fs.open(log, "r+b")
    file.truncate(20 << 20)
    with mmap.mmap(file.fileno(), 0) as room:
        for count in (100, 200, 300):
            room.write(lines(count - 100, count))
            fs.wait_for_records(count)
            follower.shows(lines(0, count))
    file.truncate(len(lines(0, 300)))
    assert routed(fs) == lines(0, 300)


@pytest.mark.parametrize("packed_after, copies", [(20, 1), (-20, 2), (3600, 2)])
def test_a_log_that_is_read_only_after_its_packed_copy_is_routed_once(fs, packed_after, copies):
    """log4j2 moves it to a new directory, packs it and removes it, all between two looks."""
    log = fs.put("logs/app.log", b"")
    writer = fs.open(log)
    fs.mount(settings(match="logs/**")).flush()
    assert consumer(fs)["followed_files"] == 1
    log.unlink()
    fs.put("logs/2026-03/app-1.log.gz", gzip.compress(lines(0, 400)), time.time() + packed_after)
    fs.wait_for_records(400)
    writer.write(lines(0, 400))
    writer.close()
    wait_for(lambda: consumer(fs)["followed_files"] <= 1)
    assert routed(fs).splitlines() == sorted(lines(0, 400).splitlines() * copies)
