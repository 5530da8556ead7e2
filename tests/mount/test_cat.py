"""settlefs cat: a log from all of its files, by time."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
from harness import BY_FIELD, FLAT, TEMPLATE, append, need_root, real_log, run, wait_for
from test_archive import Archive, day

START = datetime(2026, 3, 12, 10, tzinfo=timezone.utc)


def at(minute):
    return (START + timedelta(minutes=minute)).strftime("%Y-%m-%dT%H:%M:%SZ")


def lines(start, end, name="a"):
    return "".join(f"{at(minute)} {name} {minute}\n" for minute in range(start, end))


def put(path, text, minute, pack=lambda data: data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack(text.encode()))
    os.utime(path, (START.timestamp() + minute * 60,) * 2)
    return path


def cat(*words, **how):
    result = run("settlefs", "cat", *words, **how)
    assert result.stderr == ""
    return result.stdout


def between(start, end):
    return ["--since", at(start), "--until", at(end)]


def refusal(*words, status=1, **how):
    result = run("settlefs", "cat", *words, status=status, **how)
    assert result.stdout == ""
    return result.stderr


def through(*command):
    return lambda data: subprocess.run(command, input=data, capture_output=True, check=True).stdout


@pytest.fixture
def rotated(fs):
    packings = {
        ".lz4": through("lz4"),
        ".bz2": bz2.compress,
        ".xz": lzma.compress,
        ".zst": through("zstd"),
        ".gz": gzip.compress,
        "": bytes,
    }
    for number, (extension, pack) in enumerate(packings.items()):
        end = number * 10 + 10
        put(fs.source / f"app.log.{6 - number}{extension}", lines(end - 10, end), end, pack)
    put(fs.source / "app.log.err", lines(0, 5, "other"), 5)
    return put(fs.source / "app.log", lines(60, 70), 70)


def test_a_log_comes_from_all_its_files_with_no_mount(rotated):
    assert cat(rotated) == cat(f"{rotated}.2.gz") == cat(rotated, rotated) == lines(0, 70)
    assert cat(*between(9, 61), rotated) == lines(9, 61)
    assert cat("--since", at(70), rotated) == ""


@pytest.mark.parametrize("upset", ["touch app.log.4.xz", "cp -r . ../copy"])
def test_a_touch_or_a_copy_changes_no_order(fs, rotated, upset):
    run("sh", "-c", upset, cwd=fs.source)
    assert cat(fs.base / "copy/app.log" if "cp" in upset else rotated) == lines(0, 70)


@pytest.mark.parametrize(
    "names, texts",
    [
        (["app.2.log", "app.1.log"], [lines(0, 1), lines(1, 2)]),
        (["app.log-20260310", "app.log-20260311"], ["no time\n", "none here\n"]),
    ],
)
def test_a_touch_changes_no_order_under_other_names(fs, names, texts):
    put(fs.source / names[0], texts[0], 9)
    put(fs.source / names[1], texts[1], 2)
    assert cat(put(fs.source / "app.log", lines(2, 3), 10)) == "".join(texts) + lines(2, 3)


def test_numbers_that_count_upwards_keep_their_order(fs):
    for number in range(1, 4):
        put(fs.source / f"app.log.{number}", lines(number, number + 1), number)
    assert cat(put(fs.source / "app.log", lines(4, 5), 5)) == lines(1, 5)


def test_logs_are_merged_by_time_and_named_as_they_were_given(fs):
    put(fs.source / "a/x.log", f"{at(0)} one\n\ttrace\n{at(2)} three", 2)
    put(fs.source / "b.log.1", f"{at(0)} two\n", 0)
    put(fs.source / "b.log", f"{at(3)} four\n", 3)
    put(fs.source / "wtmp.1.gz", "\7\0\0\0", 3, gzip.compress)
    assert cat("-H", "source", cwd=fs.base).splitlines() == [
        f"source/a/x.log:{at(0)} one",
        "source/a/x.log:\ttrace",
        f"source/b.log:{at(0)} two",
        f"source/a/x.log:{at(2)} three",
        f"source/b.log:{at(3)} four",
    ]


def test_a_file_that_is_there_twice_is_printed_once(fs):
    put(fs.source / "app.log.1", lines(0, 10), 10)
    put(fs.source / "app.log.1.gz", lines(0, 10), 11, lambda data: gzip.compress(data)[:20])
    live = put(fs.source / "app.log", lines(10, 100), 100)
    wait_for(lambda: fs.put("tick").stat().st_ctime_ns > live.stat().st_ctime_ns)
    shutil.copy(live, f"{live}.0")
    assert cat(live) == lines(0, 100)


def test_the_zeros_of_copytruncate_and_a_byte_order_mark_are_no_records(fs):
    put(fs.source / "app.log.1", "\ufeff" + lines(0, 2), 2)
    put(fs.source / "app.log", "\0" * 700_000 + lines(2, 4), 4)
    assert cat(fs.source / "app.log") == cat(fs.source) == lines(0, 4)


def test_a_directory_has_its_crashed_logs_and_a_log_not_its_neighbours_files(fs):
    crashed = lines(0, 1) + "\0" * 600 + lines(1, 2)
    put(fs.source / "a/crash.log", crashed, 2)
    assert cat(fs.source / "a") == crashed
    for name in ("b/app.log.1", "b/app.log", "b/other/app.log.1"):
        put(fs.source / name, f"{name}\n", 2)
    assert cat(fs.source / "b/app.log") == "b/app.log.1\nb/app.log\n"


def test_times_are_said_as_in_an_incident(fs):
    now = datetime.now(timezone.utc)
    times = [now - timedelta(days=1), now - timedelta(minutes=20), now - timedelta(minutes=5)]
    texts = [f"{time:%Y-%m-%dT%H:%M:%SZ} x\n" for time in times]
    log = fs.put("app.log", "".join(texts).encode())
    assert cat("--since", "15m ago", log) == texts[2]
    assert cat("--since", f"yesterday {now:%H:%M}", "--until", "1h ago", log) == texts[0]


def test_a_log_with_no_times_goes_by_its_files_and_says_so(fs):
    for name, minute in {"a.log.2": 10, "a.log.1": 20, "a.log": 30}.items():
        put(fs.source / name, f"{name}\n", minute)
    result = run("settlefs", "cat", *between(12, 15), fs.source / "a.log")
    assert result.stdout == "a.log.1\n" and "has no times" in result.stderr


def test_mistakes_are_named(fs, rotated):
    assert "is not a time" in refusal("--since", "teatime", rotated, status=2)
    assert "--until is before --since" in refusal(*between(2, 1), rotated, status=2)
    assert "--time-format" in refusal("--time-format", "'", rotated, status=2)
    assert "there is no such log" in refusal(fs.source / "ap.log")
    assert "there is no such log" in refusal("-f", fs.source / "ap.log")
    assert "UTF-16" in refusal(fs.put("wide.log", lines(0, 2).encode("utf-16")))
    old_mac = fs.put("mac.log", lines(0, 2).replace("\n", "\r").encode())
    assert "CR alone" in refusal("--since", "2000-01-01", old_mac)
    for destination in ("s3://logs/web1", "rclone::local:/srv/archive"):
        assert "settlefs restore" in refusal(destination)
    assert "neither a log nor a directory" in refusal("/dev/null")
    fs.mount({"sinks": {"far": {"sink.destination": f"rclone::local:{fs.base}/far"}}})
    assert "there is no such log" in refusal(fs.sink / "nothing.log")
    assert "sink.destination" in refusal(fs.sink / "far/app.log")


def test_a_damaged_file_is_named_and_the_rest_is_printed(fs, rotated):
    put(fs.source / "app.log.2.gz", lines(40, 50), 50, lambda data: gzip.compress(data)[:25])
    result = run("settlefs", "cat", rotated, status=1)
    assert result.stdout == lines(0, 40) + lines(50, 70)
    assert "app.log.2.gz is damaged" in result.stderr


def test_it_is_quiet_on_a_closed_pipe_and_not_on_a_full_disk(fs):
    log = put(fs.source / "app.log", lines(0, 50000), 0)
    assert fs.shell(f"settlefs cat {log} | head -1").stderr == ""
    assert "No space" in fs.shell(f"settlefs cat {log} > /dev/full", status=1).stderr


@pytest.mark.parametrize("packing", ["none", "gzip", "zstd"])
@pytest.mark.parametrize("over", [False, True])
def test_a_name_in_the_sink_gives_closed_and_open_outputs(fs, packing, over):
    fs.path = fs.source if over else fs.path
    fs.mount({**FLAT, "sink.max.records": 7, "sink.compression": packing})
    append(fs.sink / "app.log", lines(0, 30).encode())
    append(fs.sink / "other.log", lines(0, 30, "other").encode())
    assert cat(fs.sink / "app.log") == lines(0, 30)
    fs.flush()
    assert cat(*between(5, 23), fs.sink / "app.log") == lines(5, 23)
    assert len(cat(fs.sink).splitlines()) == len(cat(fs.path).splitlines()) == 60


def test_outputs_are_found_after_their_template_has_changed(fs):
    fs.mount({TEMPLATE: "before/"})
    append(fs.sink / "app.log", lines(0, 3).encode())
    fs.unmount()
    fs.mount({TEMPLATE: f"{fs.base}/after/"})
    append(fs.sink / "app.log", lines(3, 6).encode())
    assert cat(fs.sink / "app.log") == lines(0, 6)


def test_the_sinks_time_basis_decides_and_a_table_gets_one_header(fs):
    fs.mount({**FLAT, **BY_FIELD, "sink.max.records": 2, "sink.late.record.action": "accept"})
    rows = [f"{at(100 - minute)},{at(minute)}\n" for minute in range(7)]
    (fs.sink / "a.csv").write_text("time,t\n" + "".join(rows))
    assert cat(*between(1, 6), fs.sink / "a.csv") == "time,t\n" + "".join(rows[1:6])


def test_a_table_has_one_header_before_its_bad_rows_and_once_restored(fs):
    archive = Archive(fs).mount(
        {**FLAT, **BY_FIELD, "sink.late.record.action": "accept", "sink.max.records": 1}
    )
    table = f"t,v\nbad,0\n{at(1)},1\n{at(2)},2\n"
    (fs.sink / "a.csv").write_text(table)
    archive.flush()
    assert cat(fs.sink / "a.csv") == table
    fs.unmount()
    run("settlefs", "restore", archive.path, fs.base / "restored")
    assert cat(fs.base / "restored") == table
    assert "sha256" not in cat(archive.path)


def test_it_moves_no_offset(fs):
    fs.path = fs.source
    put(fs.source / "app.log", lines(0, 5), 5)
    fs.mount()
    assert cat(fs.path / "app.log") == lines(0, 5)
    assert (fs.offset("app.log"), fs.state("app.log")) == (0, "PENDING")


def test_it_finds_what_the_mount_saw_rotated_under_any_name(fs):
    log = put(fs.source / "web/app.log", lines(0, 5), 5)
    (fs.source / "old").mkdir()
    fs.mount({"consumers": {"a": {}}}).flush()
    log.rename(fs.source / "old/app.log.1")
    put(log, lines(5, 9), 9)
    fs.flush()
    assert cat(log) == cat(fs.path / "web/app.log") == lines(0, 9)


def test_it_has_the_callers_rights(fs):
    need_root()
    put(fs.source / "app.log.1", lines(0, 5), 5).chmod(0o600)
    put(fs.source / "app.log", lines(5, 9), 9)
    fs.mount()
    result = run("settlefs", "cat", fs.path / "app.log", user="nobody", status=1)
    assert result.stdout == lines(5, 9) and "app.log.1: Permission denied" in result.stderr
    os.close(os.open(fs.sink / "secret.log", os.O_WRONLY | os.O_CREAT, 0o600))
    append(fs.sink / "secret.log", lines(0, 2).encode())
    assert "Permission denied" in refusal(fs.sink / "secret.log", user="nobody")


def days(*numbers):
    return b"".join(map(day, numbers)).decode()


@pytest.fixture
def pruned(fs):
    """The first two days are in the archive only."""
    archive = Archive(fs).mount(**{"consumer.compression": "gzip"}).ship(1, 2, 3)
    fs.put("web/app.log", day(4))
    for number in (9, 8):
        (fs.source / f"web/app.log.{number}").unlink()
    return archive


def test_it_reads_from_an_archive_only_what_the_range_needs(fs, pruned):
    log = fs.path / "web/app.log"
    assert cat(log) == cat(log.parent) == days(1, 2, 3, 4)
    pruned.files()[0].unlink()
    assert cat("--since", "2026-03-02", log) == days(2, 3, 4)
    result = run("settlefs", "cat", log, status=1)
    assert result.stdout == days(2, 3, 4) and "missing in the archive" in result.stderr


def test_an_archive_that_cannot_be_reached_is_no_silent_gap(fs, pruned):
    pruned.path.rename(fs.base / "away")
    pruned.path.touch()
    result = run("settlefs", "cat", fs.path / "web/app.log", status=1)
    assert result.stdout == days(3, 4) and "records are left out" in result.stderr


def test_another_user_is_told_of_what_only_the_archive_has(fs, pruned):
    need_root()
    log = fs.path / "web/app.log"
    result = run("settlefs", "cat", "--since", "2026-03-01", log, user="nobody", status=1)
    assert result.stdout == days(3, 4) and "earlier files in an archive" in result.stderr
    assert cat("--since", "2026-03-03", log, user="nobody") == days(3, 4)


def test_outputs_come_back_from_an_archive(fs):
    archive = Archive(fs).mount({**FLAT, "sink.max.records": 4, "sink.compression": "zstd"})
    append(fs.sink / "app.log", lines(0, 14).encode())
    archive.flush()
    for path in sorted((fs.source / "out").iterdir())[:3]:
        path.unlink()
    assert cat(fs.sink / "app.log") == cat(fs.path / "out") == lines(0, 14)
    assert cat(*between(5, 7), fs.sink / "app.log") == lines(5, 7)


def test_a_file_that_is_held_in_an_outage_is_read(fs):
    old = put(fs.source / "app.log.1", lines(0, 5), 5)
    log = put(fs.source / "app.log", lines(5, 9), 9)
    fs.mount({"consumers": {"a": {}}})
    wait_for(lambda: fs.status()["consumers"]["a"]["owed_files"] == 1)
    old.unlink()
    wait_for(lambda: fs.status()["consumers"]["a"]["held_files"] == 1)
    assert cat(log) == lines(0, 9)


@pytest.mark.parametrize(
    "name, width, pattern, options",
    [
        ("Apache", 26, "[%a %b %d %H:%M:%S %Y]", []),
        ("Linux", 15, "%b %d %H:%M:%S", []),
        ("Zookeeper", 19, "%Y-%m-%d %H:%M:%S", []),
        ("HDFS", 13, "%y%m%d %H%M%S", ["--time-format", "yyMMdd HHmmss"]),
    ],
)
def test_real_logs_give_what_a_full_scan_does(fs, name, width, pattern, options):
    text = real_log(f"{name}.log").read_bytes().decode().replace("\r", "").splitlines()
    times = [datetime.strptime(line[:width], pattern) for line in text]
    times = [time.replace(year=2025) if time.year == 1900 else time for time in times]
    for number in range(4):
        part = "\n".join(text[number * 500 :][:500]) + "\n"
        put(fs.source / f"a.log.{4 - number}.gz", part, number, gzip.compress)
    since, until = sorted(times)[300], sorted(times)[1700]
    found = cat(*options, "--since", since, "--until", until, fs.source / "a.log").splitlines()
    assert found == [line for line, time in zip(text, times) if since <= time < until]
    assert 1000 < len(found) < 2000
