"""Full disks, and output that is meddled with underneath."""

import contextlib
import os
import shutil

import pytest
from harness import FLAT, NOON, TEMPLATE, append, fails_with, need_root, run

pytestmark = pytest.mark.passthrough


def fill(directory):
    with contextlib.suppress(OSError), open(directory / "ballast", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    return directory / "ballast"


def test_a_full_output_disk_is_the_writers_error_until_it_clears(fs):
    fs.mount_tmpfs(fs.source, "1m")
    writer = fs.open(fs.mount(FLAT).sink / "f")
    writer.write(b"before\nhalf a ")
    ballast = fill(fs.source)
    with fails_with("ENOSPC"):
        writer.write(b"refused\n" * 2000)
    ballast.unlink()
    writer.write(b"line\nafter\n")
    fs.flush()
    assert fs.output() == [("out/f_*", b"before\nhalf a line\nafter\n")]


def test_a_file_with_no_room_to_be_compressed_is_finished_plain(fs):
    fs.mount_tmpfs(fs.source, "1m")
    append(fs.mount({**FLAT, "sink.compression": "gzip"}).sink / "f", b"kept\n")
    fill(fs.source)
    fs.flush()
    assert fs.output("out") == [("f_*", b"kept\n")]
    assert "finished plain" in fs.log


def test_a_whole_file_that_did_not_fit_gets_no_final_name(fs):
    fs.mount_tmpfs(fs.source, "1m")
    with fails_with("ENOSPC"):
        (fs.mount(FLAT, NOON).sink / "a.bin").write_bytes(bytes(2 << 20))
    assert list(fs.files()) == ["errors/2026-03-12/a.bin"]


def test_a_full_state_disk_takes_new_files_and_still_serves_the_mirror(fs):
    fs.mount_tmpfs(fs.state_folder, "2m")
    fs.put("a.log")
    append(fs.mount(FLAT).sink / "open", b"1\n")
    ballast = fill(fs.state_folder)
    append(fs.sink / "new", b"taken\n")
    append(fs.sink / "open", b"2\n")
    fs.read("a.log")
    assert fs.state("a.log") == "COMPLETED"
    ballast.unlink()
    append(fs.sink / "new", b"3\n")
    assert fs.remount().state("a.log") == "COMPLETED"
    assert fs.output("out") == [("new_*", b"taken\n3\n"), ("open_*", b"1\n2\n")]


@pytest.mark.parametrize(
    "meddle",
    [
        lambda out: (out / "_tmp_f_0").unlink(),
        lambda out: (out / "_tmp_f_0").rename(out / "_tmp_moved"),
        lambda out: (out / "_tmp_f_0").chmod(0o444),
        lambda out: shutil.rmtree(out),
        lambda out: out.rename(out.with_name("moved")),
    ],
    ids=["file deleted", "file renamed", "file read-only", "folder deleted", "folder renamed"],
)
@pytest.mark.parametrize("more", [b"", b"after\n"])
def test_records_outlive_meddling(fs, meddle, more):
    writer = fs.open(fs.mount(FLAT).sink / "f")
    writer.write(b"before\n")
    fs.wait_for_records(1)
    meddle(fs.source / "out")
    writer.write(more)
    fs.flush()
    files = fs.files()
    assert all(name.startswith("out/f_") for name in files)
    assert b"".join(files.values()) == b"before\n" + more


def test_a_directory_made_read_only_diverts_new_files_and_delays_open_ones(fs):
    need_root()
    run("chown", "-R", "nobody:", fs.base)
    fs.mount(FLAT, NOON, user="nobody")

    def shell(script, **options):
        return run("bash", "-ec", f"cd {fs.path}; {script}", user="nobody", **options)

    shell("echo 1 >> sink/a; chmod 555 out; echo 2 > sink/b")
    assert "Permission denied" in shell("settlefs flush .", status=1).stderr
    shell("chmod 755 out; settlefs flush .")
    assert fs.output() == [("errors/2026-03-12/b_*", b"2\n"), ("out/a_*", b"1\n")]


def test_a_file_in_the_way_of_a_directory_sends_records_to_errors(fs):
    fs.put("out", b"a file")
    fs.mount(clock=NOON).shell("echo x > sink/f")
    assert fs.output() == [("errors/2026-03-12/f_*", b"x\n"), ("out", b"a file")]


def test_a_lazy_unmount_serves_its_open_writers_to_the_end(fs):
    writer = fs.open(fs.mount(FLAT).sink / "f")
    writer.write(b"before\n")
    assert "busy" in run("fusermount3", "-u", fs.path, status=1).stderr
    run("fusermount3", "-uz", fs.path)
    writer.write(b"after")
    os.fsync(writer.fileno())
    writer.close()
    assert fs.reap() == 0
    assert fs.output() == [("out/f_*", b"before\nafter")]


def test_a_file_that_cannot_be_renamed_fails_no_fsync(fs):
    need_root()
    fs.mount({"sinks": {name: {TEMPLATE: f"{name}/"} for name in "ab"}})
    append(fs.sink / "a/f", b"stuck\n")
    append(fs.sink / "b/f", b"fine\n")
    run("chattr", "+i", fs.source / "a")
    try:
        run("settlefs", "flush", fs.path, status=1)
        run("sync", fs.sink / "b/f", fs.sink / "b", fs.sink / "a/f")
    finally:
        run("chattr", "-i", fs.source / "a")
