"""Where output files go on arrival time, and when they close."""

import gzip
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    EXAMPLES,
    FLAT,
    NOON,
    TEMPLATE,
    UUID,
    anonymous,
    append,
    need_program,
    real_log,
    run,
    tree,
    wait_for,
    write_in_pieces,
)

pytestmark = pytest.mark.passthrough


def replay(fs, example, steps):
    """Takes (time, record or None, the files expected afterwards)."""
    fs.mount(EXAMPLES / f"streamsets/{example}.json", "2022-03-12T00:00:00")
    instance = fs.status()["instance"]
    for time, record, expected in steps:
        fs.clock(f"2022-03-12T{time}")
        if record:
            fs.shell(f"echo {record} >> sink/records")
        found = {name.replace(instance, "ID"): data for name, data in fs.files("out").items()}
        assert expected is None or dict(anonymous(found)) == expected, time


def test_the_hourly_worked_example(fs):
    first, second = {"2022-03-12-11/sdc-ID_*": b"a\nb\n"}, {"2022-03-12-12/sdc-ID_*": b"c\nd\n"}
    first_open = {"2022-03-12-11/_tmp_sdc-ID_0": b"a\nb\n"}
    second_open = {"2022-03-12-12/_tmp_sdc-ID_0": b"c\nd\n"}
    steps = [
        ("11:05:00", "a", None),
        ("11:35:00", "b", first_open),
        ("12:01:00", "c", None),
        ("12:55:00", "d", None),
        ("12:59:59.998", None, first_open | second_open),
        ("12:59:59.999", None, first | second_open),
        ("13:59:59.998", None, first | second_open),
        ("13:59:59.999", None, first | second),
    ]
    replay(fs, "hourly", steps)


def test_the_single_file_worked_example(fs):
    first = {"single_output_file": b"a\nb\nc\n"}
    steps = [
        ("02:15:00", "a", None),
        ("02:20:00", "b", None),
        ("03:14:00", "c", None),
        ("03:19:59.999", None, {"_tmp_sdc-ID_0": b"a\nb\nc\n"}),
        ("03:20:00", None, first),
        ("03:21:00", "d", None),
        ("04:25:59.999", None, first | {"_tmp_sdc-ID_0": b"d\n"}),
        ("04:26:00", None, first | {"single_output_file_*": b"d\n"}),
    ]
    replay(fs, "single-file", steps)


def test_with_no_configuration_a_line_is_at_once_in_the_view(fs):
    fs.mount(clock="2026-03-12T11:30:00Z").shell("echo hi > sink/app.log")
    assert anonymous(tree(fs.view)) == [("out/2026-03-12-11/app_*.log", b"hi\n")]


def test_a_deadline_fires_on_the_real_clock(fs):
    fs.mount({TEMPLATE: "out/one", "sink.late.record.time.limit": 1})
    fs.open(fs.sink / "a").write(b"x\n")
    wait_for((fs.source / "out/one").exists)
    assert fs.files() == {"out/one": b"x\n"}


def test_a_thousand_rounds_of_close_then_look_never_miss(fs):
    script = """for n in {1..1000}; do
        echo $n > sink/f; read -r line < out/f_*; [ "$line" = $n ]; mv out/f_* done; done"""
    fs.mount(FLAT).shell(script)
    assert fs.files() == {"done": b"1000\n"}


def test_a_group_of_commands_gives_one_file(fs):
    fs.mount(FLAT).shell("(/bin/echo a; /bin/echo b) > sink/f")
    assert fs.output() == [("out/f_*", b"a\nb\n")]


@pytest.mark.parametrize("log", ["made up", "HDFS.log"])
def test_max_records(fs, log):
    made_up = b"".join(b"%d %s\r\n" % (n, b"x" * (n % 97)) for n in range(2000))
    data = made_up if log == "made up" else real_log(log).read_bytes()
    write_in_pieces(fs.mount({"sink.max.records": 300}, NOON).sink / "in.log", data, 777)
    files = fs.files().values()
    assert [len(content.splitlines()) for content in files] == [300] * 6 + [200]
    assert b"".join(files) == data


def test_max_size_never_splits_a_record(fs):
    large = b"x" * 30 + b"\n"
    fs.mount({"sink.max.file.size": "10B"}, NOON)
    write_in_pieces(fs.sink / "in.log", b"1234\n1234\n123\n123456\n" + large + b"1\n", 3)
    assert list(fs.files().values()) == [b"1234\n1234\n", b"123\n", b"123456\n", large, b"1\n"]


def test_the_idle_timeout_starts_again_with_each_record(fs):
    fs.mount({**FLAT, "sink.idle.timeout": "10s"}, NOON).shell("echo a >> sink/f")
    fs.clock("2026-03-12T12:00:09Z")
    fs.shell("echo b >> sink/f")
    fs.clock("2026-03-12T12:00:18.999Z")
    assert fs.output() == [("out/_tmp_f_0", b"a\nb\n")]
    fs.clock("2026-03-12T12:00:19Z")
    assert fs.output() == [("out/f_*", b"a\nb\n")]


@pytest.mark.parametrize(
    "setting, names",
    [
        ("auto", ["_tmp_a_0", "w_*"]),
        ("always", ["a_*", "w_*"]),
        ("never", ["_tmp_a_0", "_tmp_w_0"]),
    ],
)
def test_publish_on_close_and_flush(fs, setting, names):
    fs.mount({**FLAT, "sink.publish.on.close": setting}).shell("echo 1 >> sink/a; echo 2 > sink/w")
    assert [name for name, _ in fs.output("out")] == names
    fs.flush()
    assert fs.output("out") == [("a_*", b"1\n"), ("w_*", b"2\n")]


def test_a_shared_file_closes_with_its_last_writer(fs):
    fs.mount({**FLAT, "sink.files.prefix": "all"})
    writers = [fs.open(fs.sink / name, "wb") for name in "ab"]
    for writer in writers:
        writer.write(b"x\n")
    writers[0].close()
    assert fs.output() == [("out/_tmp_all_0", b"x\nx\n")]
    writers[1].close()
    assert fs.output() == [("out/all_*", b"x\nx\n")]


def test_a_strangers_temporary_file_is_left_alone(fs):
    fs.put("out/_tmp_f_0", b"theirs")
    fs.mount(FLAT).shell("echo ours >> sink/f")
    assert fs.files("out") == {"_tmp_f_0": b"theirs", "_tmp_f_1": b"ours\n"}


def test_names_sort_in_the_order_written_though_the_clock_steps_back(fs):
    fs.mount(FLAT, NOON)
    for number, hour in enumerate([12, 9, 15, 3]):
        fs.clock(f"2026-03-12T{hour:02}:00:00Z")
        fs.shell(f"echo {number} > sink/f")
        fs.remount()
    assert list(fs.files().values()) == [b"0\n", b"1\n", b"2\n", b"3\n"]


def test_after_a_step_back_a_closed_window_gets_a_new_file(fs):
    fs.mount(clock=NOON).shell("echo a >> sink/f")
    fs.clock("2027-01-01T00:00:00Z")
    fs.clock(NOON)
    fs.shell("echo b >> sink/f")
    assert fs.output("out/2026-03-12-12") == [("_tmp_f_0", b"b\n"), ("f_*", b"a\n")]


def test_the_file_and_host_variables(fs):
    template = "${sdc:hostname()}/${file:dir()}/${YY()}${MM()}${DD()}${hh()}${every(15, mm())}"
    config = {TEMPLATE: template, "sink.files.prefix": "${file:name()}", "sink.files.suffix": "txt"}
    fs.mount({**config, "sink.time.zone": "+05:30"}, "2026-03-12T12:20:00Z")
    fs.shell("mkdir -p sink/a/b; echo x > sink/a/b/c.log")
    assert fs.output() == [(f"{socket.gethostname()}/a/b/2603121745/c.log_*.txt", b"x\n")]


def test_an_absolute_template_outside_the_source(fs):
    fs.mount({TEMPLATE: f"{fs.base}/elsewhere/${{YYYY()}}"}, NOON).shell("echo x > sink/f")
    assert fs.files() == {}
    assert anonymous(tree(fs.base / "elsewhere")) == [("2026/f_*", b"x\n")]


def test_a_name_of_255_bytes(fs):
    append(fs.mount(FLAT).sink / ("é" * 125 + "x.log"), b"x\n")
    fs.flush()
    (name,) = fs.files("out")
    assert re.fullmatch(f"é+_{UUID}\\.log", name)


def test_the_hour_that_occurs_twice_is_one_window(fs):
    fs.mount({"timezone": "Europe/Paris"}, "2026-10-25T02:30:00+02:00").shell("echo a >> sink/f")
    fs.clock("2026-10-25T02:30:00+01:00")
    fs.shell("echo b >> sink/f")
    (file,) = fs.status()["open_files"]
    assert (file["path"], file["records"]) == ("out/2026-10-25-02/_tmp_f_0", 2)
    assert file["closes"] == "2026-10-25T03:59:59.999+01:00"


@pytest.mark.parametrize("compression, extension", [("gzip", "gz"), ("zstd", "zst")])
def test_compression_happens_on_closing(fs, compression, extension):
    data = b"".join(b"line %d\n" % n for n in range(100000))
    append(fs.mount({**FLAT, "sink.compression": compression}).sink / "a.log", data)
    assert fs.files() == {"out/_tmp_a_0.log": data}
    fs.flush()
    (name,) = tree(fs.view)
    assert re.fullmatch(f"out/a_{UUID}.log.{extension}", name) and list(fs.files()) == [name]
    assert run(need_program(compression), "-dc", fs.view / name).stdout == data.decode()


def test_a_success_marker_waits_for_the_deadline_even_over_a_remount(fs):
    config = {"sink.success.marker": "_SUCCESS", "sink.compression": "gzip"}
    fs.mount(config, NOON).shell("echo a > sink/f")
    fs.remount().shell("echo b >> sink/f")
    fs.clock("2026-03-12T13:59:59.998Z")
    assert "_SUCCESS" not in fs.files("out/2026-03-12-12")
    fs.clock("2026-03-12T13:59:59.999Z")
    files = tree(fs.view / "out/2026-03-12-12")
    assert files.pop("_SUCCESS") == b""
    assert [gzip.decompress(data) for data in files.values()] == [b"a\n", b"b\n"]


def test_named_sinks_inherit_and_directories_last(fs):
    sinks = {"web": {TEMPLATE: "www/${file:dir()}/"}}
    fs.mount({**FLAT, "sink.files.suffix": "txt", "sinks": sinks})
    fs.shell("mkdir -p sink/web/a sink/old/b sink/gone; chmod 750 sink/web/a; mv sink/old sink/new")
    fs.shell("rmdir sink/gone; ! rmdir sink/web")
    fs.crash()
    fs.remount().shell("echo 1 > sink/web/a/f; echo 2 > sink/new/b/f")
    assert fs.output() == [("out/f_*.txt", b"2\n"), ("www/a/f_*.txt", b"1\n")]
    assert sorted(os.listdir(fs.sink)) == ["new", "web"]
    assert (fs.sink / "web/a").stat().st_mode & 0o777 == 0o750


def test_an_evicted_descriptor_does_not_close_its_file(fs):
    fs.mount({TEMPLATE: "out/${record:value('/k')}"}, wrapper=["prlimit", "--nofile=100"])
    records = [b'{"k":%d}\n' % n for n in range(300)]
    for _ in range(3):
        append(fs.sink / "f", b"".join(records))
    fs.flush()
    assert sorted(fs.files().values()) == sorted(record * 3 for record in records)


def test_past_the_limit_on_open_files_the_oldest_closes_early(fs):
    fs.mount({**FLAT, "sink.max.open.files": 2}).shell(
        "for f in a b a c; do echo x >> sink/$f; done"
    )
    assert [name for name, _ in fs.output("out")] == ["_tmp_a_0", "_tmp_c_0", "b_*"]
    assert fs.status()["closed_early"] == 1


@pytest.mark.parametrize("names", [1, 16])
def test_lines_of_different_writers_never_mix(fs, names):
    def lines(writer):
        return [b"%d %d %s\n" % (writer, n, b"x" * (n % 50)) for n in range(300)]

    def write(writer):
        data = b"".join(lines(writer))
        with open(fs.sink / str(writer % names), "ab", buffering=0) as file:
            for start in range(0, len(data), 37 + writer):
                file.write(data[start : start + 37 + writer])
            os.fsync(file.fileno())

    fs.mount({**FLAT, "sink.files.prefix": "all", "sink.max.records": 500})
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(write, range(16))
        fs.flush()
        list(results)
    fs.flush()
    found = b"".join(fs.files().values()).splitlines(keepends=True)
    assert len(found) == 16 * 300
    for writer in range(16):
        assert [line for line in found if line.startswith(b"%d " % writer)] == lines(writer)


@pytest.mark.parametrize("interruption", [None, "restart", "kill_server"])
def test_a_file_closes_at_its_greatest_age_however_busy(fs, interruption):
    daily = {TEMPLATE: "out/${YYYY()}${MM()}${DD()}", "sink.idle.timeout": "8s"}
    fs.mount({**daily, "sink.max.file.age": "10s"}, NOON).shell("echo a >> sink/f")
    fs.clock("2026-03-12T12:00:07Z")
    if interruption:
        getattr(fs, interruption)()
    fs.shell("echo b >> sink/f")
    fs.clock("2026-03-12T12:00:09.999Z")
    assert fs.output() == [("out/20260312/_tmp_f_0", b"a\nb\n")]
    fs.clock("2026-03-12T12:00:10Z")
    assert fs.output() == [("out/20260312/f_*", b"a\nb\n")]
    fs.shell("echo c >> sink/f")
    fs.clock("2026-03-12T12:00:17Z")
    assert ("out/20260312/_tmp_f_0", b"c\n") in fs.output()
