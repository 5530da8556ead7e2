"""Routing by what a record says."""

import json
import os
import random
from collections import Counter

import pytest
from harness import (
    BY_FIELD,
    HOURLY,
    NOON,
    TEMPLATE,
    append,
    json_lines,
    real_log,
    run,
    write_in_pieces,
)

pytestmark = pytest.mark.passthrough

BY_KEY = {TEMPLATE: "out/${record:value('/k')}"}
ERRORS = "errors/2026-03-12/f_*"


def routed(fs, config, data, piece=1 << 20):
    write_in_pieces(fs.mount(config, NOON).sink / "f", data, piece)
    return fs.output()


@pytest.mark.parametrize("name", ["Apache", "HDFS", "Linux", "Zookeeper"])
def test_real_logs_give_the_expected_counts(fs, name):
    log = real_log(f"{name}.log")
    fs.mount(real_log(f"{name}.json"), "2018-01-01T00:00:00Z")
    run("cp", log, fs.sink)
    counts, lines = Counter(), []
    for path, data in fs.files().items():
        counts[os.path.dirname(path)] += len(data.splitlines())
        lines += data.splitlines()
    expected = [
        line.split("\t") for line in real_log(f"{name}.expected.tsv").read_text().splitlines()
    ]
    assert counts == {directory: int(count) for directory, count in expected}
    assert sorted(lines) == sorted(log.read_bytes().splitlines())


def test_text_keeps_its_bytes(fs):
    data = b"\xef\xbb\xbfbom\r\n\n\xff\xfe invalid\nlone\rcr\nunfinished"
    assert routed(fs, {}, data, 3) == [("out/2026-03-12-12/f_*", data)]


def test_an_unfinished_line_gains_a_newline_only_before_another_record(fs):
    fs.mount({TEMPLATE: "out/"}).shell("printf a >> sink/f; printf b >> sink/f")
    fs.flush()
    assert fs.output() == [("out/f_*", b"a\nb")]


def test_on_time_late_and_broken_records_part_ways(fs):
    good = [b'{"t":"2026-03-12T11:00:00Z"}\n', b'{"t":1773313200000}\r\n']
    late = b'{"t":"2026-03-12 10:59:59"}\n'
    broken = [
        b'{"t":\n',
        b'{"other":1}\n',
        b'{"t":"2026-03-13T12:00:01Z"}\n',
        b'{"t":"03/04/2026"}\n',
        b'{"t":null}\n',
        b"[1]\n",
        b'{"t":1773313200,"deep":' + b"[" * 300 + b"]" * 300 + b"}\n",
    ]
    data = b"\xef\xbb\xbf" + good[0] + b"\n \r\n" + late + b"".join(broken) + good[1]
    by_cause = [[0], [1, 4], [2], [3], [5], [6]]
    assert routed(fs, BY_FIELD, data, 7) == [
        *((ERRORS, b"".join(broken[i] for i in alike)) for alike in by_cause),
        ("late/2026-03-12/f_*", late),
        ("out/2026-03-12-11/f_*", b"".join(good)),
    ]
    assert [fs.status()[key] for key in ("records", "late", "errors")] == [10, 1, 7]
    assert "never guessed" in fs.log and "256 deep" in fs.log


def test_the_log_of_errors_is_rate_limited(fs):
    assert routed(fs, BY_FIELD, b"junk\n" * 5000) == [(ERRORS, b"junk\n" * 5000)]
    assert len(fs.log.splitlines()) < 50 and fs.status()["errors"] == 5000


def test_accept_puts_a_late_record_in_a_new_file_of_its_own_directory(fs):
    record = b'{"t":"2020-01-02T03:04:05Z"}\n'
    routed(fs, {**BY_FIELD, "sink.late.record.action": "accept"}, record)
    (fs.sink / "f").write_bytes(record)
    assert fs.output() == [("out/2020-01-02-03/f_*", record)] * 2


@pytest.mark.parametrize(
    "value, place",
    [
        ("../../etc", "out/..%2F..%2Fetc/f_*"),
        ("..", "out/%2E%2E/f_*"),
        ("a\\n\\u0000%b", "out/a%0A%00%25b/f_*"),
        ("", "out/f_*"),
        ("x" * 300, ERRORS),
    ],
)
def test_a_value_never_leaves_or_breaks_the_tree(fs, value, place):
    record = b'{"k":"%s"}\n' % value.encode()
    assert routed(fs, BY_KEY, record) == [(place, record)]


def test_a_value_cannot_take_the_name_of_the_sink(fs):
    assert routed(fs, {TEMPLATE: "${record:value('/k')}"}, b'{"k":"sink"}\n')[0][0] == ERRORS
    fs.remount()


def test_nested_fields(fs):
    record = b'{"a":{"b":[{"c":true},2.5]}}\n'
    template = 'out/${record:value("/a/b[0]/c")}-${record:value(“/a/b[1]”)}'
    assert routed(fs, {TEMPLATE: template}, record) == [("out/true-2.5/f_*", record)]


@pytest.mark.parametrize("separator", [b",", b";", b"\t"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_delimited_rows_go_under_their_header(fs, separator, end):
    header, a, b, broken, c = (
        row.replace(b",", separator).replace(b"\n", end)
        for row in (b"note,K\n", b'"two\nlines, ""quoted""",a\n', b"x,b\n", b'"x"y,a\n', b'y,"a"\n')
    )
    data = b"\xef\xbb\xbf" + header + a + end + b + separator + end + broken + c
    assert routed(fs, {**BY_KEY, "sink.data.format": "delimited"}, data, 5) == [
        (ERRORS, broken),
        ("out/a/f_*", header + a + c),
        ("out/b/f_*", header + b),
        ("out/f_*", header + separator + end),
    ]


def test_the_header_heads_every_file_and_is_remembered_for_an_appender(fs):
    fs.mount({"sink.data.format": "delimited", "sink.max.records": 2}, NOON)
    fs.shell(r"printf 'a,b\n1,2\n' >> sink/f; printf '3,4\n5,6\n' >> sink/f")
    fs.flush()
    assert list(fs.files().values()) == [b"a,b\n1,2\n3,4\n", b"a,b\n5,6\n"]


@pytest.mark.parametrize("end", ["unmount", "crash"])
def test_the_header_is_remembered_over_a_remount_and_past_many_others(fs, end):
    fs.mount({**BY_KEY, "sink.data.format": "delimited"}, NOON)
    append(fs.sink / "f", b"k,n\na,1\n")
    for number in range(1100):
        append(fs.sink / f"other{number}", b"k,m\n")
    getattr(fs, end)()
    append(fs.remount().sink / "f", b"a,2\n")
    fs.flush()
    assert fs.output() == [("out/a/f_*", b"k,n\na,1\n"), ("out/a/f_*", b"k,n\na,2\n")]


def test_rows_of_empty_cells_are_kept(fs):
    data = b'a,b\r\n1,2\r\n,\r\n"",\r\n , \r\n'
    config = {"sink.directory.template": "out/", "sink.data.format": "delimited"}
    assert routed(fs, config, b",\r\n" + data, 5) == [(ERRORS, b",\r\n"), ("out/f_*", data)]


def test_a_stack_trace_stays_with_its_line(fs):
    first, second = b"E failed\n\tat a\n\tat b\n", b"I fine\n"
    patterns = {"sink.record.pattern": r"^(?<k>\w)", "sink.record.start.pattern": r"^\w"}
    assert routed(fs, {**BY_KEY, **patterns}, first + second + first, 4) == [
        ("out/E/f_*", first * 2),
        ("out/I/f_*", second),
    ]


def test_a_quiet_writers_last_multi_line_record_is_written_after_five_seconds(fs):
    fs.open(fs.mount({"sink.record.start.pattern": "^E"}, NOON).sink / "f").write(b"E\n more\n")
    assert fs.files() == {}
    fs.clock("2026-03-12T12:00:05Z")
    assert list(fs.files().values()) == [b"E\n more\n"]


def test_a_record_over_16_mib_is_set_aside_whole(fs):
    largest, over = b"x" * ((16 << 20) - 1) + b"\n", b"y" * (18 << 20) + b"\n"
    found = routed(fs, {TEMPLATE: "out/"}, b"a\n" + largest + over + b"b\n")
    same = found == [(ERRORS, over), ("out/f_*", b"a\n" + largest + b"b\n")]
    assert same, [(name, len(data)) for name, data in found]


def test_attributes_come_from_the_file_or_its_nearest_directory(fs):
    template = "out/${record:attribute('team')}/${YYYY()}"
    config = {TEMPLATE: template, "sink.time.basis": "${record:attribute('day')}"}
    fs.mount({**config, "sink.late.record.action": "accept"}, NOON)
    fs.shell(
        """mkdir -p sink/d/e; setfattr -n user.team -v ops sink/d; echo 0 > sink/d/f
        setfattr -n user.day -v 2020-05-06 sink"""
    )
    fs.remount().shell(
        """echo 1 > sink/d/e/f
        touch sink/d/f; setfattr -n user.team -v web sink/d/f; echo 2 > sink/d/f"""
    )
    expected = [(ERRORS, b"0\n"), ("out/ops/2020/f_*", b"1\n"), ("out/web/2020/f_*", b"2\n")]
    assert fs.output() == expected


def test_route_says_what_the_mount_does(fs):
    data = '{"t":"2026-03-12T11:30:00Z"}\n\n{"t":"2020-01-01T00:00:00Z"}\njunk\n'
    places = [os.path.dirname(name) for name, _ in routed(fs, BY_FIELD, data.encode())]
    result = run("settlefs", "route", "-c", fs.config_file, "--at", NOON, "--json", input=data)
    rows = json_lines(result.stdout)
    assert [(row["line"], row["outcome"]) for row in rows] == [(1, "ok"), (3, "late"), (4, "error")]
    assert sorted(row["directory"] for row in rows) == places
    assert rows[0]["closes"] == "2026-03-12T12:59:59.999+00:00"


def test_status_for_people_and_for_prometheus(fs):
    fs.path = fs.base / 'odd"name'
    fs.path.mkdir()
    append(fs.mount(clock=NOON).sink / "a\x1b[31m", b"one\ntwo\n")
    text = run("settlefs", "status", fs.path).stdout
    assert "_tmp_a%1B[31m_0" in text and "2026-03-12T13:59:59.999+00:00 (in 2h)" in text
    metrics = run("settlefs", "status", "--prometheus", fs.path).stdout.splitlines()
    label = f'{{mount="{fs.base}/odd\\"name"}}'
    assert {f"settlefs_records_total{label} 2", f"settlefs_open_files{label} 1"} <= set(metrics)


@pytest.mark.parametrize("prefix", ["f", "${YYYY()}${MM()}${DD()}${hh()}${mm()}"])
def test_records_that_jump_between_windows_and_values_each_find_their_place(fs, prefix):
    generator, expected, lines = random.Random(1), {}, []
    for _ in range(3000):
        hour, minute = generator.randrange(9, 12), generator.choice(["00", "59"])
        a, b = ("x" * generator.choice([1, 2, 3, 200]) for _ in range(2))
        lines.append(json.dumps({"t": f"2026-03-12T{hour:02}:{minute}Z", "a": a, "b": b}) + "\n")
        name = "f" if prefix == "f" else f"20260312{hour:02}{minute}"
        key = f"out/2026-03-12-{hour:02}/{a}/{b}/{name}_*"
        expected[key] = expected.get(key, b"") + lines[-1].encode()
    config = {**BY_FIELD, "sink.files.prefix": prefix, "sink.late.record.action": "accept"}
    config[TEMPLATE] = HOURLY + "/${record:value('/a')}/${record:value('/b')}"
    (fs.mount(config, NOON).sink / "f").write_text("".join(lines))
    assert dict(fs.output()) == expected
