"""What loggers and backfills write into the sink: rotated names, stray NULs, and gzip members."""

import gzip
import io
import random
import tarfile

import pytest
from harness import DIRECT, FLAT, NOON, TEMPLATE, append, need_passthrough, wait_for
from servers import Nginx
from test_saved_files import zstd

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


ways = pytest.mark.parametrize("way", ["direct", "journal", "underneath"])


def packed_log(fs, way, config=FLAT):
    if way == "journal":
        need_passthrough()
    fs.mount({**config, **(DIRECT if way == "direct" else {})}, NOON)
    (fs.sink / "web").mkdir()
    return (fs.source if way == "underneath" else fs.path) / "sink/web/access.log.gz"


def published(fs, directory="out"):
    fs.flush()
    return b"".join(fs.files(directory).values())


@ways
@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_members_are_published_once_while_their_writer_runs(fs, way, pack):
    file = fs.open(packed_log(fs, way))
    file.write(pack(b"one\ntw"))
    wait_for(lambda: published(fs) == b"one\n")
    third = pack(b"ee\n")
    file.write(pack(b"o\nthr") + third[:9])
    wait_for(lambda: published(fs) == b"one\ntwo\n")
    fs.kill_server()
    if way != "direct":
        fs.remount()
    file.write(third[9:] + b"plain\n" + pack(b"four\n"))
    wait_for(lambda: b"four" in published(fs))
    assert published(fs) == b"one\ntwo\nthree\nplain\nfour\n"
    assert {name for name, _ in fs.output("out")} == {"access_*.log"}
    assert fs.files("errors") == {}


@pytest.mark.parametrize("way", ["direct", "journal"])
def test_damaged_and_unfinished_members_are_set_aside_as_they_are(fs, way):
    member = gzip.compress(B * 3)
    bad = [member[:-8] + b"XXXX" + member[-4:], b"\x01" + member[1:], member[:-3]]
    with open(packed_log(fs, way), "ab", 0) as file:
        for piece in bad:
            file.write(gzip.compress(A))
            file.write(piece)
    assert published(fs) == A * 3
    assert sorted(fs.files("errors").values()) == sorted(bad)


def test_a_crash_keeps_the_rest_of_a_member_that_is_partly_routed(fs):
    file = fs.open(packed_log(fs, "direct", {**FLAT, "sink.record.start.pattern": "^at"}))
    file.write(gzip.compress(b"at 1\nat 2\n"))
    file.write(gzip.compress(b" more\nat 3\n"))
    assert fs.status()["records"] == 2
    fs.crash()
    fs.remount()
    assert published(fs) == b"at 1\nat 2\n more\nat 3\n"


def test_one_write_may_hold_more_text_than_a_batch(fs):
    text = (b"x" * 9999 + b"\n") * 700
    fs.open(packed_log(fs, "direct")).write(gzip.compress(text, 1) * 6)
    assert fs.status()["records"] == 6 * 700


@pytest.mark.parametrize("way", ["direct", "journal"])
def test_an_appended_archive_of_binary_data_stays_whole(fs, way):
    data = gzip.compress(random.Random(1).randbytes(5000))
    append(packed_log(fs, way), data)
    fs.flush()
    assert fs.files("out") == {"access.log.gz": data}


@ways
def test_nginx_with_gzip(fs, way):
    log = packed_log(fs, way)
    nginx = Nginx(fs, f"log_format short '$uri'; access_log {log} short gzip flush=10ms;")
    expected = []
    for upset in [fs.kill_server, fs.flush if way == "direct" else fs.remount, fs.flush]:
        for _ in range(20):
            nginx.get(f"/{len(expected)}")
            expected.append(b"/%d" % len(expected))
        wait_for(lambda: published(fs).count(b"\n") >= len(expected))
        upset()
    assert sorted(published(fs).splitlines()) == sorted(expected)
