"""Compressed output comes in parts that end at records, and other programs read it whole."""

import gzip
import struct
import zlib

import pytest
from harness import FLAT, NOON, PROJECT, need_program, run
from servers import services

KINDS = ["gzip", "zstd"]
BY_FIELD = {"sink.time.basis": "${record:value('/at')}", "sink.late.record.action": "accept"}
AT = 1773316800000  # NOON
ROWS = b"n,text\n" + b"".join(b"%d,%s\n" % (n, b"%x" % n**5 * 20) for n in range(12000))


def packed(fs, kind, data, name="a.log", settings=None):
    fs.mount({**FLAT, "sink.compression": kind, **(settings or {})}, NOON)
    with open(fs.sink / name, "ab") as file:
        file.write(data)
    fs.restart()
    fs.flush()
    (path,) = (fs.source / "out").iterdir()
    return path


def parts_of(path):
    """The text of each, and its earliest and latest time by the table."""
    rest, texts = path.read_bytes(), []
    while not rest[3]:  # no extra field
        member = zlib.decompressobj(31)
        texts.append(member.decompress(rest))
        rest = member.unused_data
    (rules_size,) = struct.unpack_from("<I", rest, 16 + 12)
    rows = struct.iter_unpack("<IIqqq", rest[32 + rules_size :][: 32 * len(texts)])
    return [(text, row[2], row[3]) for text, row in zip(texts, rows, strict=True)]


@pytest.mark.parametrize(
    "name, settings, header, record",
    [
        ("a.json", {}, b"", b'{"time":1773000000,"at":%d,"text":"' + b"x" * 900 + b'"}\n'),
        ("a.csv", {}, b"n,at,text\n", b'1773000000,%d,"' + b"2026-01-01 00:00:00\n" * 45 + b'"\n'),
        (
            "a.log",
            {"sink.record.start.pattern": "^at", "sink.record.pattern": "^at (?<at>\\d+)"},
            b"",
            b"at %d\n" + b"2026-01-01 00:00:00\n" * 45,
        ),
    ],
    ids=["json", "csv", "text"],
)
def test_parts_end_at_records_and_have_the_times_of_the_basis(fs, name, settings, header, record):
    data = header + b"".join(record % (AT + n) for n in range(3000))
    parts = parts_of(packed(fs, "gzip", data, name, {**BY_FIELD, **settings}))
    assert len(parts) == 3 and b"".join(text for text, _, _ in parts) == data
    for text, earliest, latest in parts:
        records = b"".join(record % time for time in range(earliest, latest + 1))
        assert text.removeprefix(header) == records


@pytest.mark.parametrize("kind", KINDS)
def test_the_usual_programs_and_the_sink_read_it(fs, kind):
    path = packed(fs, kind, ROWS)
    assert run(need_program(kind), "-dc", path).stdout == ROWS.decode()
    assert kind != "gzip" or gzip.decompress(path.read_bytes()) == ROWS
    fs.reload({**FLAT, "sink.files.prefix": "again", "sink.data.format": "text"})
    fs.shell(f"cat {path} >> sink/b.log{path.suffix}")
    fs.flush()
    assert [data for name, data in fs.output() if "again" in name] == [ROWS]


@pytest.mark.services
@pytest.mark.parametrize("kind", KINDS)
def test_duckdb_reads_it(fs, kind):
    path = packed(fs, kind, ROWS, "a.csv")
    query = f"SELECT count(*), sum(n) FROM read_csv('{path}')"
    found = run(services() / "duckdb/bin/duckdb", "-csv", "-noheader", "-c", query).stdout
    assert found.strip() == f"12000,{sum(range(12000))}"


@pytest.mark.services
def test_hadoop_reads_it(fs):
    path = packed(fs, "gzip", ROWS)
    (jars,) = (services() / "hadoop").glob("**/pyspark/jars")
    java = [need_program("java"), "-cp", f"{jars}/*", PROJECT / "tests/tools/HadoopCat.java"]
    assert run(*java, path).stdout == ROWS.decode()
