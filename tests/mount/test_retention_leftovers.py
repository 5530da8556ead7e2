"""What a crash leaves of a removal, and what becomes of files after they were moved."""

import os
from subprocess import PIPE

import pytest
from harness import STRATEGY, append, run, tree, wait_for
from test_retention import MOVE_TO, OLD, WEEK, sweep


def test_a_moved_file_that_is_compressed_stays_where_it_is(fs):
    fs.put("audit/a.log.1", modified=OLD)
    fs.mount({**WEEK, "rules": [{"match": "audit/", MOVE_TO: "old/"}]})
    wait_for((fs.source / "old/a.log.1").exists)
    run("gzip", fs.source / "old/a.log.1")
    sweep(fs)
    wait_for(lambda: fs.attribute("old/a.log.1.gz", "state") == "PENDING")
    sweep(fs)
    assert list(tree(fs.source)) == ["old/a.log.1.gz"]


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("scans", [False, True])
def test_a_removal_that_a_crash_cut_short_is_finished_unless_the_file_has_changed(
    fs, scans, changes
):
    inode = fs.put("a.1", modified=OLD).stat().st_ino
    fs.mount({STRATEGY: "rotated"})
    os.link(fs.source / "a.1", fs.base / "spare")
    wait_for((fs.view / "a.1").exists)
    watcher = ["inotifywait", "-e", "moved_to", "--format", "%f", fs.source]
    child = fs.spawn(*watcher, stdout=PIPE, stderr=PIPE, text=True)
    assert any("established" in line for line in child.stderr)
    (fs.view / "a.1").read_bytes()
    (fs.view / "a.1").unlink()
    aside = fs.source / child.stdout.readline().strip()
    fs.crash()
    os.rename(fs.base / "spare", aside)  # as if the unlink had not happened
    if changes:
        append(aside, b"more\n")
    fs.mount({**WEEK, STRATEGY: "never"} if scans else {})
    if not scans:
        os.listdir(fs.view)
    expected = {f"kept-{inode}": b"a line\nmore\n"} if changes else {}
    wait_for(
        lambda: os.listdir(fs.source) in ([*expected], [*expected, "sink"], ["sink", *expected])
    )
    assert tree(fs.source) == expected
