"""Files as people and programs save them, written into the sink."""

import bz2
import gzip
import json
import lzma
import os

import pytest
from harness import BY_FIELD, FLAT, NOON, TEMPLATE, append, need_program, run, write_in_pieces

BY_KEY = {TEMPLATE: "out/${record:value('/k')}"}
A, B = b'{"k":"a"}\n', b'{"k":"b"}\n'


def by_directory(fs):
    found = {}
    for name, data in fs.files().items():
        found[os.path.dirname(name)] = found.get(os.path.dirname(name), b"") + data
    return found


def zstd(data):
    return run("zstd", "-c", input=data.decode()).stdout.encode(errors="surrogateescape")


def lz4(data):
    """One frame, with its block stored as it is."""
    block = (len(data) | 1 << 31).to_bytes(4, "little") + data if data else b""
    return b"\x04\x22\x4d\x18\x60\x40\x82" + block + bytes(4)


SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x04\0\0\0size"
PACKERS = {"gz": gzip.compress, "zst": zstd, "xz": lzma.compress, "bz2": bz2.compress, "lz4": lz4}
FORMS = {
    "f.json.xz": lambda: lzma.compress(A) + lzma.compress(B),
    "f.json.bz2": lambda: bz2.compress(A) + bz2.compress(B),
    "f.json.lz4": lambda: lz4(A) + lz4(B),
    "padded.json.gz": lambda: gzip.compress(A + B) + bytes(512),
    "pzstd.json.zst": lambda: SKIPPABLE_FRAME + zstd(A + B),
    "f.json.gz": lambda: gzip.compress(A) + gzip.compress(B),
    "f.json.zst": lambda: zstd(A + B),
    "array.json": lambda: json.dumps([{"k": "a"}, {"k": "b"}], indent=2).encode(),
    "array.json.gz": lambda: gzip.compress(b'[{"k":"a"},{"k":"b"}]'),
    "pretty.json": lambda: b'{\r\n  "k": "a"\r\n}\r\n{\r\n  "k": "b"\r\n}\r\n',
    "powershell.json": lambda: (A + B).decode().encode("utf-16"),
    "copytruncate.json": lambda: bytes(70000) + A + B,
}


@pytest.mark.parametrize("piece", [7, 1 << 20])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_records(fs, name, piece):
    write_in_pieces(fs.mount(BY_KEY, NOON).sink / name, FORMS[name](), piece)
    fs.flush()
    assert {place: data.replace(b" ", b"") for place, data in by_directory(fs).items()} == {
        "out/a": A,
        "out/b": B,
    }
    assert not any(name.endswith(tuple(PACKERS)) for name in fs.files())


def test_in_each_packing_an_empty_file_is_dropped_and_what_is_no_text_is_set_aside(fs):
    fs.mount(BY_KEY, NOON)
    binary = {ending: pack(b"a\0b\0c") for ending, pack in PACKERS.items()}
    for ending, pack in PACKERS.items():
        (fs.sink / f"empty.{ending}").write_bytes(pack(b""))
        (fs.sink / f"binary.{ending}").write_bytes(binary[ending])
    fs.flush()
    assert fs.files() == {f"errors/2026-03-12/binary.{end}": data for end, data in binary.items()}
    assert "NUL bytes" in run("settlefs", "errors", fs.path).stdout


def test_text_that_starts_as_bzip2_does_is_cut_into_records(fs):
    with open(fs.mount({**FLAT, "sink.max.records": 1}).sink / "f.log", "wb", 0) as file:
        file.write(b"BZh9 one\ntwo\n")
    fs.flush()
    assert sorted(fs.files().values()) == [b"BZh9 one\n", b"two\n"]


@pytest.mark.parametrize(
    "data, cause",
    [
        (lambda: gzip.compress(A * 9999)[:-20], "cut short"),
        (lambda: gzip.compress(bytes(80 << 20)), "250 times"),
    ],
    ids=["torn", "bomb"],
)
def test_an_archive_that_cannot_be_unpacked_is_set_aside_whole(fs, data, cause):
    data = data()
    (fs.mount(BY_KEY, NOON).sink / "f.gz").write_bytes(data)
    fs.flush()
    assert by_directory(fs) == {"errors/2026-03-12": data}
    assert cause in run("settlefs", "errors", fs.path).stdout


def test_utf16_is_never_cut_inside_a_character(fs):
    data = "one \u010a\ntwo\n".encode("utf-16")
    with open(fs.mount({**FLAT, "sink.max.records": 1}).sink / "f.log", "wb", 0) as file:
        file.write(data[:2])
        file.write(data[2:])
    fs.flush()
    assert by_directory(fs) == {"out": data}


def test_a_csv_name_needs_no_format_and_its_title_is_counted(fs):
    data = b'sep=;\r\nSales of March\r\n\r\n"a/b c";k\r\n1;x\r\n'
    fs.mount({TEMPLATE: "out/${record:value('/k')}-${record:value(\"/'a/b c'\")}"})
    (fs.sink / "sales.csv").write_bytes(data)
    assert by_directory(fs) == {"out/x-1": b'"a/b c";k\r\n1;x\r\n'}
    assert fs.status()["skipped"] == 3


def test_a_date_and_a_time_in_two_named_columns(fs):
    config = {
        "sink.data.format": "delimited",
        "sink.delimited.header": ["date", "time"],
        "sink.time.basis": "${record:value('/date')} ${record:value('/time')}",
        "sink.record.skip.pattern": "^#",
        "sink.time.zone": "America/Chicago",
    }
    append(fs.mount(config, NOON).sink / "f", b"#Version: 1\n2026-03-12,06:30:00 CDT\n")
    fs.flush()
    assert by_directory(fs) == {"out/2026-03-12-06": b"2026-03-12,06:30:00 CDT\n"}
    assert fs.status()["skipped"] == 1


def test_a_window_closes_on_time_when_the_time_comes_through_functions(fs):
    time = "time:extractDateFromString(record:value('/t'), 'dd.MM.yyyy HH')"
    day = "${time:extractStringFromDateTZ(%s, 'Asia/Tokyo', 'yyyy/MM/dd')}" % time
    config = {"sink.time.basis": "${%s}" % time, TEMPLATE: "${ROOT}/${pipeline:name()}/" + day}
    fs.mount({"parameters": {"ROOT": "a/b"}, "sinks": {"web": config}}, NOON)
    append(fs.sink / "web/f", b'{"t":"12.03.2026 12"}\n')
    fs.wait_for_records(1)
    fs.clock("2026-03-12T15:59:59Z")
    assert [name[:24] for name in fs.files()] == ["a/b/web/2026/03/12/_tmp_"]
    fs.clock("2026-03-12T16:00:00Z")
    assert [name for name, _ in fs.output()] == ["a/b/web/2026/03/12/f_*"]


def test_logrotates_empty_archive_is_not_published_and_tar_reads_the_mount(fs):
    append(fs.mount(FLAT).sink / "a.log", b"one\n")
    run("tar", "-cf", fs.base / "all.tar", "-C", fs.path, "sink")
    rules = fs.base / "rules"
    rules.write_text(f"{fs.sink}/a.log {{\nrotate 3\ncompress\ncreate\n}}\n")
    run(need_program("logrotate"), "-f", "-s", fs.base / "status", rules)
    fs.flush()
    assert by_directory(fs) == {"out": b"one\n"}


def test_what_is_not_json_gets_its_column_and_cause(fs):
    shown = run("settlefs", "route", "-c", fs.configure(BY_FIELD), input='{"t":NaN}\n', status=None)
    assert "at column 6: JSON has no NaN" in shown.stdout


def test_file_pulses_properties_and_commas_in_options(fs):
    config = fs.base / "a.properties"
    config.write_text(
        "errors.log.enable\nfs.completion.strategy.class=scheduled\n"
        "completion.schedule.time=01:00:00\ncompletion.schedule.time.zone=Asia/Tokyo\n"
    )
    fs.put("a-2026-03-12.log")
    pattern = r"completion.schedule.date.pattern=a{1,2}-(\d{4}-\d\d-\d\d)(\.log)"
    fs.mount(config, NOON, options=[pattern])
    assert fs.attribute("a-2026-03-12.log", "due") == "2026-03-12T16:00:00+00:00"
