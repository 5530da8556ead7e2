"""What settlefs takes to consumers itself: when it has arrived, where, and in which order."""

import json

import pytest
from harness import FLAT, TEMPLATE, append, need_program, run, tree, wait_for
from test_consumers import backlog, copier, mount, put


def destination(fs, **more):
    need_program("rclone")
    return {"consumer.destination": f"rclone::local:{fs.base}/far", **more}


def far(fs):
    return tree(fs.base / "far")


def deliver(fs, status=0, timeout="60s"):
    return run("settlefs", "flush", "--timeout", timeout, fs.path, status=status).stderr


def of_kind(fs, kind):
    return destination(fs) if kind == "destination" else copier(fs.base / "far")


@pytest.mark.parametrize("kind", ["destination", "command"])
def test_flush_with_a_timeout_waits_for_consumers_but_not_for_outboxes(fs, kind):
    (fs.base / "far").touch()
    mount(fs, FLAT, a=of_kind(fs, kind), idle={})
    append(fs.sink / "app.log", b"last words\n")
    fs.flush()
    assert "1 to a (11 B)" in deliver(fs, 1, "0.3s")
    (fs.base / "far").unlink()
    (fs.base / "far").mkdir()
    deliver(fs)
    assert list(far(fs).values()) == [b"last words\n"]


@pytest.mark.parametrize(
    "kind, ending", [("destination", "umount"), ("destination", ""), ("command", "")]
)
def test_an_unmount_delivers_the_last_file_of_the_sink(fs, kind, ending):
    (fs.base / "far").mkdir()
    mount(fs, FLAT, a=of_kind(fs, kind))
    for _ in range(5):  # a busy machine may need more than the few seconds
        append(fs.sink / "app.log", b"last words\n")
        if ending:
            run("fusermount3", "-u", fs.path)
            assert fs.reap() == 0
        else:
            fs.unmount()
        if list(far(fs).values()) == list(tree(fs.source / "out").values()) != []:
            return
        fs.remount()
    pytest.fail("the last file was left behind each time")


def test_a_marker_keeps_its_name_after_a_backfill(fs):
    config = {
        TEMPLATE: "dt=${YYYY()}-${MM()}-${DD()}",
        "sink.time.basis": "${record:value('/t')}",
        "sink.late.record.action": "accept",
        "sink.success.marker": "_SUCCESS",
    }
    (fs.base / "far").touch()
    mount(fs, config, a=destination(fs))
    for number in range(3):
        (fs.sink / "app.json").write_text(
            json.dumps({"t": "2020-01-01T10:00:00Z", "n": number}) + "\n"
        )
        fs.flush()
        wait_for((fs.source / "dt=2020-01-01/_SUCCESS").exists)
    (fs.base / "far").unlink()
    deliver(fs)
    assert sorted(far(fs)) == sorted(tree(fs.source)) and len(far(fs)) == 4
    born = {path.name: path.stat().st_ctime_ns for path in (fs.base / "far").glob("*/*")}
    assert born["_SUCCESS"] == max(born.values())
