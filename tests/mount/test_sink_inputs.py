"""What loggers and backfills write into the sink: rotated names, stray NULs, and gzip members."""

import gzip
import io
import random
import tarfile

import pytest
from harness import FLAT, NOON, TEMPLATE, append

pytestmark = pytest.mark.passthrough

BY_KEY = {TEMPLATE: "out/${record:value('/k')}"}
A, B = b'{"k":"a"}\n', b'{"k":"b"}\n'


@pytest.mark.parametrize("suffix", [".1", ".2.gz", "-20200101", ".2020-01-01.gz"])
def test_a_rotated_file_keeps_its_extension_and_format(fs, suffix):
    fs.mount(BY_KEY, NOON)
    files = {"app.json": A, "app.csv": b"k,v\nb,1\n"}
    for name, data in files.items():
        (fs.sink / (name + suffix)).write_bytes(gzip.compress(data) if "gz" in suffix else data)
    fs.flush()
    assert fs.output() == [("out/a/app_*.json", A), ("out/b/app_*.csv", files["app.csv"])]


def test_an_address_and_a_whole_file_keep_their_names(fs):
    fs.mount({TEMPLATE: "out/${file:name()}"})
    (fs.sink / "log.192.0.2.7").write_bytes(A)
    (fs.sink / "a.bin.1").write_bytes(b"\0")
    assert [name for name, _ in fs.output()] == [
        "out/a.bin.1/a.bin.1",
        "out/log.192.0.2.7/log.192.0.2_*.7",
    ]


@pytest.mark.parametrize("way", ["copied", "appended", "packed"])
def test_a_nul_concerns_only_its_own_record(fs, way):
    fs.mount(BY_KEY, NOON)
    table, broken = b"k,note\nc,fine\nc,padded\0\nc,fine\n", b'{"k":"a\0"}\n'
    for name, data in {"f.csv": table, "f.json": A + broken + B}.items():
        if way == "appended":
            append(fs.sink / name, data)
        elif way == "packed":
            (fs.sink / f"{name}.gz").write_bytes(gzip.compress(data))
        else:
            (fs.sink / name).write_bytes(data)
    fs.flush()
    assert fs.output() == [
        ("errors/2026-03-12/f_*.json", broken),
        ("out/a/f_*.json", A),
        ("out/b/f_*.json", B),
        ("out/c/f_*.csv", table),
    ]


def test_text_with_a_nul_is_cut_and_binaries_are_not(fs):
    text, archive = b"a line of text\n" * 4000, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("n" * 90)
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text))
    binaries = {
        "a.tar": archive.getvalue(),
        "a.utf16": "a\nb\n".encode("utf-16-le"),
        "a.random": random.Random(1).randbytes(5000),
        "a.list": b"one\0two\0",
    }
    fs.mount(FLAT)
    for name, data in {**binaries, "b.log": b"one\0two\n"}.items():
        (fs.sink / name).write_bytes(data)
    expected = {f"out/{name}": data for name, data in binaries.items()}
    assert dict(fs.output()) == {**expected, "out/b_*.log": b"one\0two\n"}
